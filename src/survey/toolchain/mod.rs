use serde::{Deserialize, Serialize};

use super::{Fact, Snapshot};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Toolchain {}

pub fn survey(_request: &crate::request::Request, _snapshot: &Snapshot) -> Fact<Toolchain> {
    Fact::NotCollected
}
