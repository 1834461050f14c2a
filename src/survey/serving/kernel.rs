//! The methods that the installed kt-kernel offers, and the kernels that each CPU build holds.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use memchr::memmem;
use object::{Object, ObjectSection, ReadCache};
use serde::{Deserialize, Serialize};

use super::source::{Package, between, captures, files, literals};
use crate::survey::python::Python;

/// Parts of tensor names that kt-kernel's loaders learnt in different releases.
const NAME_PARTS: [&str; 3] = ["language_model", "block_sparse_moe", "experts.gate_up_proj"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    pub methods: BTreeSet<String>,
    /// By CPU variant, the kernel classes that its extension holds and the Python side uses.
    /// A build for one CPU is under the empty name.
    pub classes: BTreeMap<String, BTreeSet<String>>,
    /// The GGUF types that its loader knows, by ggml's numbers.
    pub ggml_types: BTreeSet<u32>,
    /// Those of `NAME_PARTS` that its loaders do not know yet.
    pub unknown_name_parts: Vec<String>,
}

impl Kernel {
    pub fn read(python: &Python) -> Option<Self> {
        let package = Package::find(python, "kt_kernel", "experts.py")?;
        let wrappers = package.read_all("utils");
        let used: BTreeSet<_> = captures(r"([A-Z][A-Za-z0-9_]+_MOE)(?-u:\b)", &wrappers).collect();
        let build = |path: &Path| {
            let (_, variant) =
                path.file_name()?.to_str()?.split('.').next()?.split_once("kt_kernel_ext")?;
            Some((variant.trim_start_matches('_').to_owned(), classes_in(path, &used)?))
        };
        let ggml_types = between(&wrappers, "class GGMLQuantizationType", "\n\n\n");
        Some(Self {
            methods: methods(&package.read("experts.py")),
            classes: files(package.path(), "so").iter().filter_map(|path| build(path)).collect(),
            ggml_types: captures(" = ([0-9]+)", ggml_types)
                .filter_map(|number| number.parse().ok())
                .collect(),
            unknown_name_parts: NAME_PARTS
                .into_iter()
                .filter(|part| !wrappers.contains(part))
                .map(str::to_owned)
                .collect(),
        })
        // Without its wrappers the package is broken, which another check reports.
        .filter(|kernel| !kernel.methods.is_empty() && !wrappers.is_empty())
    }
}

fn methods(experts_py: &str) -> BTreeSet<String> {
    let declared: BTreeSet<_> =
        literals(between(experts_py, "INFERENCE_METHODS = frozenset(", "]")).collect();
    if !declared.is_empty() {
        return declared;
    }
    let dispatches =
        |line: &&str| line.contains("if method in [") || line.contains("if method == ");
    experts_py.lines().filter(dispatches).flat_map(literals).collect()
}

/// pybind11 registers each class under a C string, so its name is in the read-only data.
fn classes_in(extension: &Path, wanted: &BTreeSet<String>) -> Option<BTreeSet<String>> {
    let file = ReadCache::new(File::open(extension).ok()?);
    let elf = object::File::parse(&file).ok()?;
    let strings = elf.section_by_name(".rodata")?.data().ok()?;
    let is_held =
        |class: &&String| memmem::find(strings, format!("{class}\0").as_bytes()).is_some();
    Some(wanted.iter().filter(is_held).cloned().collect())
}
