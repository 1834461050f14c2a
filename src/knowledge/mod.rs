//! Tables of what the installed files cannot tell. Each row cites its source.

pub mod imports;
pub mod stack;

use serde::de::DeserializeOwned;

/// Parses a table that is embedded with `include_str!`, so that a test has parsed it before.
pub fn table<T: DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).expect("an embedded table is valid")
}
