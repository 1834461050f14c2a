//! Our CPU kernels: their C sources, and a safe interface to a compiled copy.
//!
//! A `Library` is a level linked into `kt` or an artifact of `kt build`; both are used alike.

mod abi;
mod backend;
mod cache;
mod experts;
#[path = "../../kernels/cpu/levels.rs"]
mod levels;
mod library;
mod pool;

use std::fmt;

pub use cache::Cache;
pub use experts::{Layer, Stored};
pub use levels::UNIT;
pub use library::{Library, best_level};
pub use pool::Cpu;

use crate::arch::CpuLevel;
use crate::words;

/// The path under `kernels/` and the text of every file that `UNIT` needs.
pub const SOURCES: &[(&str, &str)] = &include!(concat!(env!("OUT_DIR"), "/sources.rs"));

/// What GCC or Clang needs to compile `UNIT`, apart from the kind of output.
pub fn flags(level: CpuLevel) -> Vec<&'static str> {
    levels::flags(level as usize)
}

pub fn oldest_compilers(level: CpuLevel) -> &'static str {
    match level {
        CpuLevel::Portable | CpuLevel::Avx2 | CpuLevel::Avx512 => "GCC 7 or Clang 6",
        CpuLevel::Amx => "GCC 11 or Clang 12",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The compiler that built `kt` could not make this level.
    NotLinked(CpuLevel),
    /// The file is no kernel library, for this reason.
    Unloadable(String),
    WrongAbi(u32),
    CpuLacks {
        level: CpuLevel,
        lacking: Vec<&'static str>,
    },
    /// A size or an expert id is out of range, or the arrays do not fit each other.
    Invalid,
    NoMemory,
    AmxRefused,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotLinked(level) => write!(f, "this kt was built without the {level} kernels"),
            Self::Unloadable(reason) => write!(f, "not a kernel library: {reason}"),
            Self::WrongAbi(version) => {
                write!(f, "the library has ABI version {version}; this kt needs {}", abi::VERSION)
            }
            Self::CpuLacks { level, lacking } => {
                write!(f, "the {level} kernels need {}, which this CPU lacks", words::list(lacking))
            }
            Self::Invalid => f.write_str("the kernels were given a size or an id out of range"),
            Self::NoMemory => f.write_str("the kernels ran out of memory or threads"),
            Self::AmxRefused => f.write_str("the operating system does not allow AMX"),
        }
    }
}

impl std::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_listed_in_the_order_of_the_levels() {
        assert_eq!(levels::LEVELS.map(|(name, ..)| name), CpuLevel::ALL.map(CpuLevel::name));
    }

    #[test]
    fn no_level_is_compiled_for_more_than_the_cpu_is_checked_for() {
        for level in CpuLevel::ALL {
            for set in flags(level).into_iter().filter_map(|flag| flag.strip_prefix("-m")) {
                assert!(level.needs().contains(&set.replace('-', "_").as_str()), "{level}: {set}");
            }
        }
    }
}
