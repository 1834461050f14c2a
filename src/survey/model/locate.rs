//! Where a model is: at a path, or in the Hugging Face cache under its id.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Location {
    Folder,
    File,
    /// A Hugging Face id with a snapshot in the local cache.
    Cached,
    /// Shaped like a Hugging Face id, but neither a path nor in the cache.
    NotCached,
    #[default]
    Nowhere,
}

/// The cache of `huggingface_hub`, by its own order of variables.
pub fn hub_cache(variable: &dyn Fn(&str) -> Option<String>) -> Option<PathBuf> {
    [
        ("HF_HUB_CACHE", ""),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HOME", ".cache/huggingface/hub"),
    ]
    .into_iter()
    .find_map(|(name, below)| {
        Some(Path::new(&variable(name).filter(|v| !v.is_empty())?).join(below))
    })
}

/// `folder` is what a relative path is relative to.
pub fn locate(given: &Path, folder: &Path, hub_cache: Option<&Path>) -> (Location, PathBuf) {
    let path = folder.join(given);
    if path.is_dir() {
        return match snapshot(&path) {
            Some(snapshot) => (Location::Cached, snapshot),
            None => (Location::Folder, path),
        };
    }
    if path.is_symlink() || path.exists() {
        return (Location::File, path);
    }
    let Some((owner, name)) = hub_id(given) else {
        return (Location::Nowhere, path);
    };
    match hub_cache.and_then(|cache| snapshot(&cache.join(format!("models--{owner}--{name}")))) {
        Some(snapshot) => (Location::Cached, snapshot),
        // `models/qwen3`, where `models` exists, is a mistyped path sooner than an id.
        None if folder.join(owner).is_dir() => (Location::Nowhere, path),
        None => (Location::NotCached, path),
    }
}

fn hub_id(given: &Path) -> Option<(&str, &str)> {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'))
    };
    given.to_str()?.split_once('/').filter(|(owner, name)| is_part(owner) && is_part(name))
}

/// The snapshot that `main` names in a cached repository, or else any that it has.
fn snapshot(repository: &Path) -> Option<PathBuf> {
    let snapshots = repository.join("snapshots");
    let main = fs::read_to_string(repository.join("refs/main")).ok();
    main.map(|commit| snapshots.join(commit.trim())).filter(|path| path.is_dir()).or_else(|| {
        let is_cache = repository.file_name()?.as_encoded_bytes().starts_with(b"models--");
        let entries = fs::read_dir(snapshots).ok().filter(|_| is_cache)?;
        entries.flatten().map(|entry| entry.path()).max()
    })
}
