//! The kernels' arguments and launch geometry. kernels/cuda/ defines the same, and says what each
//! field holds.

use cudarc::driver::DeviceRepr;

/// A place in the GPU's memory.
pub type Address = u64;

/// For an argument that a kernel does not read.
pub const UNUSED: Address = 0;

/// Threads in every block.
pub const THREADS: usize = 128;
/// What the sides of a weight matrix are padded to.
pub const MATRIX_STEP: usize = 16;
/// FP8 values that share a scale, along each side.
pub const SCALE_BLOCK: usize = 128;
/// Activations that one block quantises.
pub const QUANTISED_PER_BLOCK: usize = 8 * THREADS;
/// Weight rows, of all its matrices together, that one block projects onto.
pub const DECODE_WEIGHT_ROWS: usize = 16;
pub const PREFILL_WEIGHT_ROWS: usize = 128;
/// The most rows in one group of the prefill kernels.
pub const GROUP_ROWS: usize = 64;

/// The head sizes that have kernels. Others are padded to the next.
pub const HEAD_SIZES: [usize; 2] = [64, 128];
/// Query heads in one block of the decode kernel.
pub const DECODE_HEADS: usize = 4;
/// Tokens in one block of the prefill kernel.
pub const PREFILL_TOKENS: usize = 64;

#[repr(C)]
pub struct Projection {
    pub groups: Address,
    pub tokens: Address,
    pub input: Address,
    pub input_scales: Address,
    pub weights: Address,
    pub weight_scales: Address,
    pub output: Address,
    pub width: i32,
    pub depth: i32,
}

#[repr(C)]
pub struct Quantisation {
    pub input: Address,
    pub output: Address,
    pub scales: Address,
    pub depth: i32,
}

#[repr(C)]
pub struct Combination {
    pub rows: Address,
    pub weights: Address,
    pub input: Address,
    pub output: Address,
    pub width: i32,
    pub choices: i32,
}

#[repr(C)]
pub struct Attention {
    pub queries: Address,
    pub keys: Address,
    pub values: Address,
    pub output: Address,
    pub partials: Address,
    pub tokens: i32,
    pub past: i32,
    pub heads: i32,
    pub kv_heads: i32,
    pub size: i32,
    pub splits: i32,
    pub split_keys: i32,
    pub scale: f32,
}

/// The one parameter of a family of kernels.
pub trait Arguments: DeviceRepr {
    /// What the names of those kernels, and of no others, start with.
    const FAMILIES: &[&str];
}

macro_rules! arguments {
    ($name:ident, $families:expr) => {
        // SAFETY: the structure is `repr(C)` and holds only numbers.
        unsafe impl DeviceRepr for $name {}

        impl Arguments for $name {
            const FAMILIES: &[&str] = &$families;
        }
    };
}

arguments!(Projection, ["kt_moe_decode_", "kt_moe_prefill_"]);
arguments!(Quantisation, ["kt_moe_quantise"]);
arguments!(Combination, ["kt_moe_combine"]);
arguments!(Attention, ["kt_attention_"]);
