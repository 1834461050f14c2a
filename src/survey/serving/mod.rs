use serde::{Deserialize, Serialize};

use super::{Fact, Snapshot};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Serving {}

pub fn survey(_snapshot: &Snapshot) -> Fact<Serving> {
    Fact::NotCollected
}
