use serde::{Deserialize, Serialize};

use super::{Fact, Snapshot};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Imports {}

pub fn survey(_request: &crate::request::Request, _snapshot: &Snapshot) -> Fact<Imports> {
    Fact::NotCollected
}
pub const WORKERS: &[crate::process::worker::Worker] = &[];
