//! What the installed packages can serve, read from their own source without importing them.

mod kernel;
mod old_stack;
mod server_flags;
mod sglang;
mod source;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use kernel::Kernel;
pub use old_stack::OldStack;
pub use server_flags::{ServerFlags, Takes};
pub use sglang::Sglang;

use super::python::Python;
use super::{Fact, Snapshot};
use source::{Package, captures};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Serving {
    pub sglang: Option<Sglang>,
    pub kernel: Option<Kernel>,
    /// The `model_type`s that transformers knows; empty if it is not installed.
    pub transformers_types: BTreeSet<String>,
    pub old_stack: Option<OldStack>,
}

pub fn survey(snapshot: &Snapshot) -> Fact<Serving> {
    let serving = |python| Serving {
        sglang: Sglang::read(python),
        kernel: Kernel::read(python),
        transformers_types: transformers_types(python).unwrap_or_default(),
        old_stack: OldStack::read(python),
    };
    snapshot.python.get().map(serving).into()
}

fn transformers_types(python: &Python) -> Option<BTreeSet<String>> {
    const TABLE: &str = "models/auto/configuration_auto.py";
    let package = Package::find(python, "transformers", TABLE)?;
    let source = package.read(TABLE) + &package.read("models/auto/auto_mappings.py");
    Some(captures(r#"\(\s*"([^"]+)",\s*"[A-Za-z0-9_]+Config",?\s*\)"#, &source).collect())
}
