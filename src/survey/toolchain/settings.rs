//! The environment variables that steer a source build, read as kt-kernel's setup.py reads them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::formats::text;
use crate::survey::{Snapshot, vars};

const NAMES: &[&str] = &[
    "CC",
    "CMAKE_ARGS",
    "CMAKE_CUDA_ARCHITECTURES",
    "CMAKE_GENERATOR",
    "CMAKE_PREFIX_PATH",
    "CPU_INSTRUCT",
    "CUDAARCHS",
    "CUDAHOSTCXX",
    "CXX",
    "ENABLE_BELOW_SM90",
    "PKG_CONFIG_PATH",
    "TORCH_CUDA_ARCH_LIST",
    "USE_BALANCE_SERVE",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings(pub BTreeMap<String, String>);

impl Settings {
    pub(super) fn survey(snapshot: &Snapshot) -> Self {
        let live = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, text::of_path(value))));
        let is_kept = |name: &str| {
            NAMES.contains(&name) || (name.starts_with("CPUINFER_") && !vars::is_secret(name))
        };
        Self(live.chain(snapshot.vars.clone()).filter(|(name, _)| is_kept(name)).collect())
    }

    /// A variable's value, unless it is empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// A switch. setup.py takes any other word as if the variable were unset.
    pub fn switch(&self, name: &str) -> Option<bool> {
        truth(self.get(name)?)
    }

    /// A list such as PKG_CONFIG_PATH with one more folder, in front.
    pub fn prepended(&self, name: &str, folder: &str) -> String {
        self.get(name).map_or(folder.into(), |rest| format!("{folder}:{rest}"))
    }

    /// The words of CMAKE_ARGS, with `-D NAME=1` joined. setup.py splits at every space.
    pub fn cmake_args(&self) -> Vec<String> {
        let mut words = self.get("CMAKE_ARGS").unwrap_or_default().split_whitespace();
        let mut arguments = Vec::new();
        while let Some(word) = words.next() {
            let rest = if word == "-D" { words.next().unwrap_or_default() } else { "" };
            arguments.push(format!("{word}{rest}"));
        }
        arguments
    }

    /// The value that CMAKE_ARGS last gives to a CMake variable.
    pub fn cmake_value(&self, name: &str) -> Option<String> {
        let value = |argument: &String| Some(defined_value(argument, name)?.to_owned());
        self.cmake_args().iter().rev().find_map(value)
    }

    /// CMAKE_ARGS without its definitions of these CMake variables.
    pub fn cmake_args_without(&self, names: &[&str]) -> Vec<String> {
        let mut arguments = self.cmake_args();
        arguments.retain(|word| names.iter().all(|name| defined_value(word, name).is_none()));
        arguments
    }

    pub fn uses_conda_toolchain(&self) -> bool {
        self.cmake_value("USE_CONDA_TOOLCHAIN").is_some_and(|value| truth(&value) == Some(true))
    }

    /// The other vendors' back ends that are switched on.
    pub fn other_backends(&self) -> Vec<String> {
        let names = ["SYCL", "ROCM", "MUSA", "MACA"].map(|name| format!("CPUINFER_USE_{name}"));
        names.into_iter().filter(|name| self.switch(name) == Some(true)).collect()
    }

    /// Whether CUDA is asked for or turned down; with `None`, it is used if nvcc is found.
    pub fn wants_cuda(&self) -> Option<bool> {
        self.switch("CPUINFER_USE_CUDA").or((!self.other_backends().is_empty()).then_some(false))
    }
}

fn truth(word: &str) -> Option<bool> {
    match &*word.to_ascii_lowercase() {
        "1" | "on" | "true" | "yes" | "y" | "enable" | "enabled" => Some(true),
        "0" | "off" | "false" | "no" | "n" | "disable" | "disabled" => Some(false),
        _ => None,
    }
}

/// The value in `-DNAME=VALUE` or `-DNAME:TYPE=VALUE`.
fn defined_value<'a>(argument: &'a str, name: &str) -> Option<&'a str> {
    let (target, value) = argument.strip_prefix("-D")?.split_once('=')?;
    (target.split(':').next() == Some(name)).then(|| value.trim_matches(['"', '\'']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_definition_wins_in_any_spelling() {
        let arguments = "-DA=1 -D A:STRING='2;3' -DAB=4 -Wno-dev";
        let settings = Settings([("CMAKE_ARGS".into(), arguments.into())].into());
        assert_eq!(settings.cmake_value("A").as_deref(), Some("2;3"));
        assert_eq!(settings.cmake_value("B"), None);
        assert_eq!(settings.cmake_args_without(&["A"]), ["-DAB=4", "-Wno-dev"]);
    }
}
