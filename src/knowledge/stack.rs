//! Releases, forks and version facts of the KTransformers stack.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::arch::{CudaVersion, Sm};
use crate::formats::requirement::Dependency;
use crate::report::Severity;

pub static STACK: LazyLock<Stack> = LazyLock::new(|| super::table(include_str!("stack.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stack {
    pub release: Release,
    pub forks: Vec<Fork>,
    pub drivers: Vec<DriverFloor>,
    pub torches: Vec<TorchBuild>,
    pub tolerated: Vec<Tolerated>,
    pub known_bad: Vec<KnownBad>,
}

#[derive(Deserialize)]
pub struct Release {
    pub requirement: String,
    pub pythons: Vec<String>,
    pub cuda: CudaVersion,
}

#[derive(Deserialize)]
pub struct Fork {
    pub fork: Dependency,
    pub original: String,
}

#[derive(Deserialize)]
pub struct DriverFloor {
    pub cuda_major: u32,
    pub first: String,
}

#[derive(Deserialize)]
pub struct TorchBuild {
    pub version: pep440_rs::Version,
    pub cuda: CudaVersion,
}

#[derive(Deserialize)]
pub struct Tolerated {
    pub by: Dependency,
    pub installed: Dependency,
    pub why: String,
    pub source: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownBad {
    /// All of these are installed; the first is the one to blame.
    pub when: Vec<Dependency>,
    pub sm_from: Option<Sm>,
    pub cpu_feature: Option<String>,
    /// The first came from a package index, and not from a folder.
    #[serde(default)]
    pub from_index: bool,
    pub severity: Severity,
    pub effect: String,
    pub fix: String,
    #[serde(default)]
    pub install: Vec<String>,
    pub source: String,
}
