//! The optional packages that transformers will import because they are installed.

use std::collections::HashSet;

use pep440_rs::Version;

use super::graph::Graph;
use super::suspects::read_text;
use crate::formats::text::quoted;
use crate::knowledge::imports::IMPORTS;

/// Each `x` whose `is_x_available()` is known to hold.
pub fn available(graph: &mut Graph) -> HashSet<String> {
    let module = graph.find("transformers.utils.import_utils");
    let Some(source) = module.and_then(|module| module.file().map(read_text)) else {
        return HashSet::new();
    };
    let python = graph.finder.python;
    let holds = |name: &&String| {
        let forks = IMPORTS.forks.iter().filter(|fork| fork.module == **name);
        let mut suppliers = forks.map(|fork| &fork.wanted).chain([*name]);
        let installed = suppliers.find_map(|supplier| python.version_of(supplier));
        installed.is_some() && installed >= least_version(&source, name)
    };
    IMPORTS.imported_if_installed.iter().filter(holds).cloned().collect()
}

/// The version below which transformers takes the package to be absent.
fn least_version(source: &str, name: &str) -> Option<Version> {
    let (_, rest) = source.split_once(&format!("\n{}_MIN_VERSION = ", name.to_uppercase()))?;
    quoted(rest).next()?.parse().ok()
}
