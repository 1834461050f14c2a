use serde::{Deserialize, Serialize};

use crate::report::Skipped;

/// Something looked for. "Never looked" must not read as "fine", or as "missing".
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact<T> {
    Present(T),
    Absent,
    Failed(String),
    #[default]
    NotCollected,
}

impl<T> Fact<T> {
    pub fn get(&self) -> Option<&T> {
        match self {
            Self::Present(value) => Some(value),
            _ => None,
        }
    }

    /// The value, or the outcome of a check that cannot do without it. `what` is a noun.
    pub fn needed(&self, what: &str) -> Result<&T, Skipped> {
        match self {
            Self::Present(value) => Ok(value),
            Self::Absent => Err(Skipped::NotApplicable(format!("no {what}"))),
            Self::Failed(cause) => Err(Skipped::Unknown(format!("{what}: {cause}"))),
            Self::NotCollected => Err(Skipped::Unknown(format!("{what}: not collected"))),
        }
    }
}

impl<T> From<Option<T>> for Fact<T> {
    fn from(found: Option<T>) -> Self {
        found.map_or(Self::Absent, Self::Present)
    }
}

impl<T, E: std::fmt::Display> From<Result<T, E>> for Fact<T> {
    fn from(read: Result<T, E>) -> Self {
        read.map_or_else(|cause| Self::Failed(format!("{cause:#}")), Self::Present)
    }
}
