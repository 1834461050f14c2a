//! The driver's error codes, as numbered in cuda.h.

use crate::ptx::Fault;

#[derive(Clone, Copy, Debug)]
pub enum Code {
    InvalidValue = 1,
    OutOfMemory = 2,
    NotInitialized = 3,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidImage = 200,
    InvalidContext = 201,
    NoBinaryForGpu = 209,
    InvalidPtx = 218,
    UnsupportedPtxVersion = 222,
    InvalidHandle = 400,
    NotFound = 500,
    IllegalAddress = 700,
    MisalignedAddress = 716,
    LaunchFailed = 719,
    SystemDriverMismatch = 803,
}

/// `cuGetErrorString` gives the text, which is how it reaches the report of an unmodified kt.
#[derive(Clone, Debug)]
pub struct Failure {
    pub code: Code,
    pub text: String,
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

impl Code {
    pub fn because(self, text: impl Into<String>) -> Failure {
        Failure { code: self, text: text.into() }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::OutOfBounds(text) => Code::IllegalAddress.because(text),
            Fault::Misaligned(text) => Code::MisalignedAddress.because(text),
            Fault::Undefined(text) => Code::LaunchFailed.because(text),
        }
    }
}
