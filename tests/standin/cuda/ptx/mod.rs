//! An interpreter for the PTX that compilers emit for kt's kernels.
//!
//! It runs a warp at a time, each as far ahead of the others as barriers allow, and delays every
//! asynchronous copy until it is waited for. It stops at an access that is out of bounds or
//! misaligned, at a race or an unwritten byte in shared memory, and at a divergent barrier. An
//! instruction or modifier that it does not know is refused when the module is loaded.

mod arithmetic;
mod block;
mod decode;
mod global;
mod matrix;
mod numbers;
mod parse;
mod program;
mod shared;
mod warp;

pub use block::{Launch, run};
pub use global::Global;
pub use parse::{directive, parse};
pub use program::Kernel;

const WARP: usize = 32;

/// One register of a whole warp. Bits above the register's width mean nothing.
type Lanes = [u64; WARP];

/// Why a kernel was stopped.
#[derive(Clone, Debug)]
pub enum Fault {
    OutOfBounds(String),
    Misaligned(String),
    /// What a GPU would let pass, with results that cannot be relied on.
    Undefined(String),
}

impl Fault {
    fn at(mut self, place: &str) -> Self {
        let (Self::OutOfBounds(text) | Self::Misaligned(text) | Self::Undefined(text)) = &mut self;
        *text = format!("{text}, at {place}");
        self
    }
}

fn check_alignment(address: u64, bytes: usize) -> Result<(), Fault> {
    if address.is_multiple_of(bytes as u64) {
        return Ok(());
    }
    Err(Fault::Misaligned(format!("misaligned access of {bytes} bytes at {address:#x}")))
}
