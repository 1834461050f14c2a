//! What torch says of its own build, without importing it.

use serde::{Deserialize, Serialize};

use super::Python;
use crate::arch::CudaVersion;
use crate::formats::text;
use crate::survey::Fact;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Torch {
    /// The package's folder.
    pub folder: String,
    /// With its local part: `2.9.1+cu128`.
    pub version: String,
    /// `None` in a CPU or ROCm build.
    pub cuda: Option<CudaVersion>,
    pub hip: Option<String>,
}

pub fn survey(python: &Python) -> Fact<Torch> {
    let mut folders = python.folders().map(|folder| folder.join("torch"));
    let Some(folder) = folders.find(|folder| folder.join("version.py").is_file()) else {
        return Fact::Absent;
    };
    let described = text::read(folder.join("version.py"), 64 << 10).map(|source| Torch {
        folder: text::of_path(&folder),
        version: assigned(&source, "__version__").unwrap_or_default().into(),
        cuda: assigned(&source, "cuda").and_then(|version| version.parse().ok()),
        hip: assigned(&source, "hip").map(Into::into),
    });
    described.into()
}

/// The string in `name = '...'` or `name: Type = '...'`.
fn assigned<'a>(source: &'a str, name: &str) -> Option<&'a str> {
    let assignments = source.lines().filter_map(|line| line.split_once('='));
    let mut values =
        assignments.filter(|(target, _)| target.split(':').next().map(str::trim) == Some(name));
    text::quoted(values.next()?.1).next()
}
