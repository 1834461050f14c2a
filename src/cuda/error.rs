//! What goes wrong in the driver, sorted by what the user can do about it.

use std::fmt;

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// libcuda is missing, or cannot start.
    NoDriver,
    NoDevice,
    /// Another process holds the GPU in exclusive mode.
    Busy,
    OutOfMemory,
    LoadRefused,
    LaunchFailed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    pub cause: Cause,
    /// The driver's name for the error, and its description.
    pub detail: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Cause {
    pub fn because(self, detail: impl Into<String>) -> Error {
        Error { cause: self, detail: detail.into() }
    }

    /// For `map_err`: this cause, unless the driver's code names a more particular one.
    pub fn by_default(self) -> impl Fn(DriverError) -> Error {
        move |error| {
            let name = format!("{:?}", error.0);
            let detail = match error.error_string() {
                Ok(text) => format!("{name} ({})", text.to_string_lossy()),
                Err(_) => name,
            };
            Self::of(error.0).unwrap_or(self).because(detail)
        }
    }

    fn of(code: CUresult) -> Option<Self> {
        match code {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Some(Self::OutOfMemory),
            CUresult::CUDA_ERROR_NO_DEVICE => Some(Self::NoDevice),
            CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE => Some(Self::Busy),
            _ => None,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for Error {}
