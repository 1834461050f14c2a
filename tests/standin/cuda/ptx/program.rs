//! A kernel in the form that is executed.

use std::ops::Range;

use super::Lanes;
use super::matrix::Element;
use super::numbers::Integer;

/// An index into a warp's registers. Constants are registers too, set before the warp starts.
pub type Register = usize;

pub struct Kernel {
    pub name: String,
    /// Where each parameter lies among the bytes of all of them.
    pub parameters: Vec<Range<usize>>,
    /// Static shared memory. Dynamic shared memory follows it.
    pub shared_bytes: usize,
    pub most_threads: usize,
    pub(super) registers: usize,
    pub(super) presets: Vec<(Register, Preset)>,
    pub(super) code: Vec<Instruction>,
}

/// What a register holds when a warp starts. The numbers are axes: 0 for x, and so on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Preset {
    Constant(u64),
    ThreadIndex(usize),
    BlockIndex(usize),
    BlockSize(usize),
    GridSize(usize),
}

pub struct Instruction {
    /// A predicate, and the value for which a lane takes part.
    pub guard: Option<(Register, bool)>,
    pub operation: Operation,
    pub line: usize,
    pub text: String,
}

/// A result for each lane from up to four operands.
pub type Function = Box<dyn Fn([&Lanes; 4]) -> Lanes + Send + Sync>;

#[derive(Clone, Copy)]
pub struct Address {
    pub base: Register,
    pub offset: u64,
}

#[derive(Clone, Copy)]
pub enum Space {
    Parameter,
    Global,
    Shared,
}

/// A load or a store of one element, or of a vector of them.
pub struct Transfer {
    pub space: Space,
    pub address: Address,
    pub element: Integer,
    pub registers: Vec<Register>,
}

pub enum Operation {
    Compute {
        to: Register,
        from: [Register; 4],
        function: Function,
    },
    /// A register's low and high halves into two registers.
    Split {
        to: [Register; 2],
        from: Register,
        half_bits: u32,
    },
    Load(Transfer),
    Store(Transfer),
    /// `cp.async`: reads `present` of the `bytes`, and fills the rest with zeros.
    StartCopy {
        to: Address,
        from: Address,
        bytes: usize,
        present: Register,
    },
    CommitCopies,
    /// Waits for all committed groups but the newest so many.
    AwaitCopies(usize),
    AwaitAllCopies,
    /// `shfl.sync` across a whole warp.
    Shuffle {
        to: Register,
        in_range: Option<Register>,
        from: Register,
        /// The lane to read or, for a butterfly, the bits in which it differs from the reader.
        selector: Register,
        butterfly: bool,
        /// The clamp and the mask of members.
        extent: [Register; 2],
    },
    LoadMatrices {
        to: Vec<Register>,
        address: Address,
        transposed: bool,
    },
    MultiplyMatrices {
        element: Element,
        d: [Register; 4],
        a: [Register; 4],
        b: [Register; 2],
        c: [Register; 4],
    },
    Branch(usize),
    Barrier,
    Exit,
}

impl Operation {
    /// Whether the lanes of a warp wait for each other here.
    pub fn is_collective(&self) -> bool {
        matches!(
            self,
            Self::Shuffle { .. }
                | Self::LoadMatrices { .. }
                | Self::MultiplyMatrices { .. }
                | Self::Barrier
        )
    }
}
