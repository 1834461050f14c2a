use serde::{Deserialize, Serialize};

use super::{Fact, Snapshot};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Model {}

pub fn survey(
    _request: &crate::request::Request,
    _snapshot: &Snapshot,
) -> anyhow::Result<Fact<Model>> {
    Ok(Fact::Absent)
}
