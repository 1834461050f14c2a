//! The NumPy releases that compiled modules accept. NumPy's headers put a check into every module
//! that uses its C interface, and the check's messages tell which headers those were.

use std::collections::BTreeSet;
use std::path::Path;

use memchr::memmem;

use super::gates::{Gate, When};
use super::graph::read_source;
use crate::knowledge::imports::IMPORTS;
use crate::survey::integrity::{Record, Records, top_module};

/// A package's modules are compiled together, so the first that has the check speaks for all.
const MOST_FILES: usize = 32;
const LARGEST_FILE: u64 = 4 << 20;

/// Those of the packages that the stack imports, and of those that a component itself requires.
pub fn gates(records: &Records, imported: &BTreeSet<String>) -> Vec<Gate> {
    let requires = |record: &Record, name: &str| {
        record.distribution.requires.iter().any(|wants| wants.name == name)
    };
    let is_component =
        |record: &&Record| record.modules.iter().any(|module| IMPORTS.is_component(module));
    let components: Vec<_> = records.iter().filter(is_component).collect();
    let is_needed = |record: &&Record| {
        !record.modules.is_disjoint(imported)
            || components.iter().any(|component| requires(component, &record.distribution.name))
    };
    let users = records.iter().filter(|record| requires(record, "numpy")).filter(is_needed);
    users
        .filter_map(|record| {
            let extensions = record.entries().filter(|entry| {
                entry.path.contains(".cpython-")
                    && entry.path.ends_with(".so")
                    && entry.size <= Some(LARGEST_FILE)
            });
            let mut paths = extensions.map(|entry| record.site.join(&*entry.path)).take(MOST_FILES);
            let (demand, path) = paths.find_map(|path| Some((demand_of(&path)?, path)))?;
            let file = records.describe(&path);
            Some(Gate {
                module: top_module(&file.path).into(),
                file,
                demands: demand.into(),
                when: When::ImportIfInstalled,
                bypass: None,
            })
        })
        .collect()
}

fn demand_of(extension: &Path) -> Option<String> {
    let bytes = read_source(extension).ok()?;
    let after = |text: &str| Some(&bytes[memmem::find(&bytes, text.as_bytes())? + text.len()..]);
    after("module compiled against ABI version")?;
    if after("numpy._core._multiarray_umath").is_none() {
        return Some("numpy<2".into());
    }
    let least = after("C-API version 0x%x (NumPy ")?.split(|&byte| byte == b')').next()?;
    let least: pep440_rs::Version = str::from_utf8(least).ok()?.parse().ok()?;
    Some(format!("numpy>={least}"))
}
