//! imports.toml: the stack's components, forks and libraries.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::report::SystemPackage;

pub static IMPORTS: LazyLock<Table> = LazyLock::new(|| super::table(include_str!("imports.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    pub lazy_packages: Vec<String>,
    pub imported_if_installed: Vec<String>,
    #[serde(rename = "component")]
    pub components: Vec<Component>,
    #[serde(rename = "fork")]
    pub forks: Vec<Fork>,
    pub built_for: Vec<BuiltFor>,
    pub torch_symbols: BTreeMap<String, String>,
    pub distribution_of: BTreeMap<String, String>,
    nvidia_wheels: BTreeMap<String, String>,
    system_libraries: BTreeMap<String, SystemNames>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Component {
    pub module: String,
    pub entries: Vec<String>,
    pub lazily: Vec<String>,
    pub libraries: Vec<String>,
    pub borrows: bool,
    pub optional: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fork {
    pub module: String,
    pub wanted: String,
    pub rival: String,
    pub loses: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BuiltFor {
    pub package: String,
    pub versions: pep440_rs::VersionSpecifiers,
    pub torch: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SystemNames {
    apt: String,
    dnf: String,
    zypper: String,
    pacman: String,
    conda: String,
}

impl Component {
    /// The module and its entries, by their full names.
    pub fn entry_points(&self) -> impl Iterator<Item = String> {
        let entries = self.entries.iter().map(|entry| format!("{}.{entry}", self.module));
        [self.module.clone()].into_iter().chain(entries)
    }
}

impl Table {
    pub fn component(&self, module: &str) -> Option<&Component> {
        self.components.iter().find(|component| component.module == module)
    }

    pub fn is_component(&self, module: &str) -> bool {
        self.component(module).is_some()
    }

    /// `cuda-runtime` for `libcudart.so.12`.
    pub fn nvidia_wheel(&self, library: &str) -> Option<&str> {
        self.nvidia_wheels.get(library_stem(library)).map(String::as_str)
    }

    pub fn system_package(&'static self, library: &str) -> Option<SystemPackage> {
        let SystemNames { apt, dnf, zypper, pacman, conda } = self.system_libraries.get(library)?;
        Some(SystemPackage { apt, dnf, zypper, pacman, conda })
    }
}

/// `libcudart` for `libcudart.so.12`.
pub fn library_stem(library: &str) -> &str {
    library.split_once(".so").map_or(library, |(stem, _)| stem)
}
