//! manifest.json: what each artifact is, what made it, and how to tell that it is whole.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::ptxas::KernelUsage;
use crate::arch::{CudaVersion, Target};
use crate::formats::text;
use crate::survey::toolchain::Location;

pub const FILE_NAME: &str = "manifest.json";
const SCHEMA: u64 = 1;
const MANIFEST_LIMIT: u64 = 4 << 20;
const ARTIFACT_LIMIT: u64 = 64 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    schema: u64,
    /// At most one for each target.
    pub artifacts: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub target: Target,
    pub file: Stored,
    /// The PTX from which the cubin was assembled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ptx: Option<Stored>,
    pub compiler: Maker,
    pub flags: Vec<String>,
    pub source_sha256: String,
    /// Whether it has FP8 matrix instructions.
    #[serde(default)]
    pub fp8_mma: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernels: Vec<KernelUsage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub name: String,
    pub size: u64,
    pub sha256: String,
}

/// The compiler that made an artifact.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Maker {
    pub name: String,
    pub version: String,
    pub path: String,
}

/// Why a manifest cannot be used.
#[derive(Debug)]
pub enum Unusable {
    Damaged(String),
    /// A later kt wrote it, or another program: it must not be replaced.
    Foreign(String),
    Unreadable(io::Error),
}

impl Default for Manifest {
    fn default() -> Self {
        Self { schema: SCHEMA, artifacts: Vec::new() }
    }
}

impl Manifest {
    /// A folder without one has an empty manifest.
    pub fn read(folder: &Path) -> Result<Self, Unusable> {
        let path = folder.join(FILE_NAME);
        if !path.exists() {
            return Ok(Self::default());
        }
        if !path.is_file() {
            return Err(Unusable::Foreign("it is not a file".into()));
        }
        Self::parse(&text::read(path, MANIFEST_LIMIT).map_err(Unusable::Unreadable)?)
    }

    fn parse(text: &str) -> Result<Self, Unusable> {
        let damaged = |error: serde_json::Error| Unusable::Damaged(error.to_string());
        let value: serde_json::Value = serde_json::from_str(text).map_err(damaged)?;
        let has_keys = value.as_object().is_some_and(|object| !object.is_empty());
        match value["schema"].as_u64() {
            Some(schema) if schema > SCHEMA => Err(Unusable::Foreign(format!(
                "its schema is {schema}, and this kt knows {SCHEMA}"
            ))),
            None if has_keys && value.get("artifacts").is_none() => {
                Err(Unusable::Foreign("it belongs to another program".into()))
            }
            _ => serde_json::from_value(value).map_err(damaged),
        }
    }

    pub fn insert(&mut self, entry: Entry) {
        self.artifacts.retain(|other| other.target != entry.target);
        self.artifacts.push(entry);
        self.artifacts.sort_by_key(|entry| entry.target);
    }
}

impl Entry {
    pub fn files(&self) -> impl Iterator<Item = &Stored> {
        std::iter::once(&self.file).chain(&self.ptx)
    }

    /// Why one of its files is not what was published.
    pub fn damage(&self, folder: &Path) -> Option<String> {
        self.files().find_map(|file| Some(format!("{} {}", file.name, file.damage(folder)?)))
    }

    /// The CUDA release that made a GPU artifact.
    pub fn cuda(&self) -> Option<CudaVersion> {
        self.target.gpu().and(self.compiler.version.parse().ok())
    }
}

impl Stored {
    pub fn of(name: String, content: &[u8]) -> Self {
        Self { name, size: content.len() as u64, sha256: sha256(content) }
    }

    fn damage(&self, folder: &Path) -> Option<String> {
        if self.name.contains('/') || self.size > ARTIFACT_LIMIT {
            return Some("is no artifact of this folder".into());
        }
        let path = folder.join(&self.name);
        let content = match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Some("is missing".into());
            }
            Ok(found) if !found.is_file() => return Some("is not a file".into()),
            Ok(found) if found.len() != self.size => {
                return Some(format!("has {} bytes in place of {}", found.len(), self.size));
            }
            _ => std::fs::read(path),
        };
        match content {
            Ok(content) if sha256(&content) == self.sha256 => None,
            Ok(_) => Some("does not have the SHA-256 that the manifest records".into()),
            Err(error) => Some(format!("cannot be read: {error}")),
        }
    }
}

impl Maker {
    pub fn new(name: &str, version: impl ToString, path: &Location) -> Self {
        Self { name: name.into(), version: version.to_string(), path: path.to_string() }
    }
}

impl std::fmt::Display for Maker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(format!("{} {}", self.name, self.version).trim_end())
    }
}

pub fn sha256(content: &[u8]) -> String {
    Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_damaged_manifest_may_be_replaced() {
        for text in
            ["", "{\"schema\": 1, \"artif", "[]", "{}", r#"{"schema": 1, "artifacts": [7]}"#]
        {
            assert!(matches!(Manifest::parse(text), Err(Unusable::Damaged(_))), "{text}");
        }
        for text in [r#"{"schema": 2}"#, r#"{"manifest_version": 3}"#] {
            assert!(matches!(Manifest::parse(text), Err(Unusable::Foreign(_))), "{text}");
        }
        assert!(Manifest::parse(r#"{"schema": 1, "artifacts": [], "later": true}"#).is_ok());
    }

    #[test]
    fn a_name_cannot_lead_out_of_the_folder() {
        let outside = Stored::of("../Cargo.toml".into(), include_bytes!("../../Cargo.toml"));
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        assert_eq!(outside.damage(&folder).as_deref(), Some("is no artifact of this folder"));
    }
}
