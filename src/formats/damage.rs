//! The ways in which a weight file turns out to be unusable, whatever its container.

use std::fmt;
use std::io::{self, BufRead};

use serde::{Deserialize, Serialize};

/// Why a safetensors or GGUF file cannot be loaded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Damage {
    /// An index, or the numbering of its siblings, names the file, but it is not there.
    Missing,
    /// A symbolic link, as in the Hugging Face cache, whose target is gone.
    DanglingLink,
    /// A download tool's marker says that the file is still being written.
    Unfinished,
    /// The small text file that Git leaves in place of the weights when Git LFS has not run.
    LfsPointer,
    /// The file ends early. `expected` is a lower bound if it ends inside the header.
    Truncated {
        expected: u64,
        found: u64,
    },
    /// The header is larger than any real model's.
    PastLimit(String),
    Malformed(String),
    Unreadable(String),
}

impl Damage {
    pub fn malformed(reason: impl fmt::Display) -> Self {
        Self::Malformed(reason.to_string())
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.write_str("is missing"),
            Self::DanglingLink => f.write_str("is a dangling link: the file it points to is gone"),
            Self::Unfinished => f.write_str("is an unfinished download"),
            Self::LfsPointer => f.write_str("is a Git LFS pointer, not the file itself"),
            Self::Truncated { expected, found } => {
                write!(f, "is truncated: {found} bytes where {expected} are needed")
            }
            Self::PastLimit(reason) => write!(f, "is refused: {reason}"),
            Self::Malformed(reason) => write!(f, "is malformed: {reason}"),
            Self::Unreadable(reason) => write!(f, "cannot be read: {reason}"),
        }
    }
}

impl std::error::Error for Damage {}

impl From<io::Error> for Damage {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::FileTooLarge => Self::PastLimit(error.to_string()),
            _ => Self::Unreadable(error.to_string()),
        }
    }
}

/// Recognises what failed downloads leave under a weight file's name, without consuming input.
pub fn refuse_impostor(reader: &mut impl BufRead) -> Result<(), Damage> {
    let start = reader.fill_buf()?;
    let begins = |text: &str| {
        start.get(..text.len()).is_some_and(|bytes| bytes.eq_ignore_ascii_case(text.as_bytes()))
    };
    if begins("version https://git-lfs") {
        Err(Damage::LfsPointer)
    } else if begins("<!doctype") || begins("<html") || begins("<?xml") {
        Err(Damage::malformed("it holds a web page"))
    } else if start.starts_with(&[0; 16]) {
        // Download managers allocate the whole file before they fill it.
        Err(Damage::Unfinished)
    } else {
        Ok(())
    }
}
