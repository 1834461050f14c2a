//! What an installed old stack, KTransformers up to 0.4, can load.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::source::{Package, between, captures, files, literals};
use crate::survey::python::Python;

/// An argument that only the fork of flashinfer takes.
const FORK_ARGUMENT: &str = "bsz_tensor";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OldStack {
    /// The GGUF types that it can dequantise, by name.
    pub ggml_types: BTreeSet<String>,
    /// It can join `attn_k_b` and `attn_v_b` into the `attn_kv_b` that it needs.
    pub joins_kv_b: bool,
    /// It was built with `USE_NUMA=1`, and so keeps a copy of the experts on each node.
    pub copies_per_node: bool,
    /// It was built with `USE_BALANCE_SERVE=1`.
    pub has_scheduler: bool,
    /// It needs its own fork of flashinfer, and the stock package is installed.
    pub wrong_flashinfer: bool,
    /// The sections of config.yaml that it cannot start without.
    pub config_sections: BTreeSet<String>,
}

impl OldStack {
    pub fn read(python: &Python) -> Option<Self> {
        let package = Package::find(python, "ktransformers", "local_chat.py")?;
        let utilities = package.read_all("util");
        let folders = python.search_path.iter().map(Path::new).chain(package.path().parent());
        let extensions: Vec<PathBuf> = folders.flat_map(|folder| files(folder, "so")).collect();
        let extension = |module: &str| {
            let is_named = |path: &&PathBuf| path.file_prefix().is_some_and(|name| name == module);
            extensions.iter().find(is_named)
        };
        let kernels = extension("cpuinfer_ext").and_then(|path| std::fs::read(path).ok());
        Some(Self {
            ggml_types: literals(between(&utilities, "\nGGML_DEQUANTIZE = {", "}")).collect(),
            joins_kv_b: utilities.contains("attn_k_b"),
            copies_per_node: kernels
                .is_some_and(|bytes| memmem::find(&bytes, b"numa_alloc_onnode").is_some()),
            has_scheduler: extension("sched_ext").is_some(),
            wrong_flashinfer: package
                .read("operators/flashinfer_wrapper.py")
                .contains(FORK_ARGUMENT)
                && Package::find(python, "flashinfer", "mla.py")
                    .is_some_and(|flashinfer| !flashinfer.read("mla.py").contains(FORK_ARGUMENT)),
            config_sections: captures(
                r#"(?m)^[^#\n]* cfg\["([a-z0-9_]+)"\]"#,
                &package.read("server/config/config.py"),
            )
            .collect(),
        })
    }
}
