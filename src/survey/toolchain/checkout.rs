//! A KTransformers checkout that is about to be compiled.

use std::collections::BTreeSet;
use std::path::Path;

use pep440_rs::Version;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::Location;
use crate::formats::text;
use crate::survey::Fact;

const FILE_LIMIT: u64 = 4 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Checkout {
    pub root: Location,
    pub layout: Layout,
    /// It is a clone, and not a downloaded archive.
    pub has_git: bool,
    /// The submodules without files that the build compiles.
    pub empty_needed: Vec<String>,
    pub empty_others: Vec<String>,
    pub oldest_cmake: Option<Version>,
    /// The CPUINFER_ variables that its setup.py or install.sh reads.
    pub variables: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    #[default]
    KtKernel,
    /// Releases up to 0.3, which are torch extensions.
    Legacy,
}

/// `named` is the repository's root, or its kt-kernel or archive folder.
pub fn survey(named: &Path) -> Fact<Checkout> {
    let described = match named.canonicalize() {
        Ok(folder) => describe(&folder).ok_or("it holds no kt-kernel/setup.py".to_owned()),
        Err(error) => Err(error.to_string()),
    };
    described.map_err(|cause| format!("{}: {cause}", named.display())).into()
}

fn describe(named: &Path) -> Option<Checkout> {
    let read = |path: &Path| text::read(path, FILE_LIMIT).unwrap_or_default();
    let is_kt_kernel = |folder: &Path| {
        read(&folder.join("CMakeLists.txt")).contains("kt_kernel")
            || (folder.ends_with("kt-kernel") && folder.join("setup.py").is_file())
    };
    let (layout, package) = if is_kt_kernel(&named.join("kt-kernel")) {
        (Layout::KtKernel, named.join("kt-kernel"))
    } else if is_kt_kernel(named) {
        (Layout::KtKernel, named.to_owned())
    } else {
        let extension = ["csrc/ktransformers_ext", "ktransformers/ktransformers_ext"];
        extension.iter().find(|folder| named.join(folder).is_dir())?;
        (Layout::Legacy, named.to_owned())
    };
    let above = package.parent().unwrap_or(&package);
    let root = match layout {
        Layout::Legacy if !above.join(".gitmodules").is_file() || !package.ends_with("archive") => {
            &package
        }
        _ => above,
    };

    let cmake_lists = read(&package.join("CMakeLists.txt"));
    let compiled = compiled_submodules(&cmake_lists);
    let mut submodules = captures(r"(?m)^\s*path\s*=\s*(.*\S)", &read(&root.join(".gitmodules")));
    if submodules.is_empty() {
        submodules.clone_from(&compiled);
    }
    let is_empty = |path: &String| {
        let mut entries = root.join(path).read_dir().into_iter().flatten().flatten();
        entries.all(|entry| entry.file_name() == ".git")
    };
    let is_needed = |path: &String| match layout {
        Layout::KtKernel if !compiled.is_empty() => compiled.iter().any(|end| path.ends_with(end)),
        _ => path.ends_with("llama.cpp") || path.ends_with("pybind11"),
    };
    let (empty_needed, empty_others) = submodules.into_iter().filter(is_empty).partition(is_needed);

    let oldest = captures(r"(?i)cmake_minimum_required\s*\(\s*VERSION\s+(\d+\.\d+)", &cmake_lists);
    let mut variables = captures(r#"["'](CPUINFER_\w+)["']"#, &read(&package.join("setup.py")));
    variables.extend(captures(r"\$\{?(CPUINFER_\w+)", &read(&package.join("install.sh"))));
    Some(Checkout {
        has_git: root.join(".git").exists(),
        oldest_cmake: oldest.first().and_then(|version| version.parse().ok()),
        root: Location(root.to_owned()),
        layout,
        empty_needed,
        empty_others,
        variables,
    })
}

fn compiled_submodules(cmake_lists: &str) -> BTreeSet<String> {
    captures(r"(?m)^\s*add_subdirectory\(\$\{\w+\}/(?:\.\./)?(third_party/[\w.-]+)", cmake_lists)
}

fn captures(pattern: &str, text: &str) -> BTreeSet<String> {
    let pattern = Regex::new(pattern).expect("the pattern is valid");
    pattern.captures_iter(text).map(|found| found[1].to_owned()).collect()
}
