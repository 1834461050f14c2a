use serde::{Deserialize, Serialize};

use super::{Fact, Snapshot};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {}

pub fn survey(
    _request: &crate::request::Request,
    _snapshot: &Snapshot,
) -> anyhow::Result<Fact<Launch>> {
    Ok(Fact::Absent)
}

/// What a launch command says before its program's own flags.
#[derive(Default)]
pub struct Preamble {
    pub vars: Vec<(String, String)>,
    /// The interpreter, where the command names one by path.
    pub interpreter: Option<std::path::PathBuf>,
}

pub fn preamble(_request: &crate::request::Request) -> anyhow::Result<Preamble> {
    Ok(Preamble::default())
}
