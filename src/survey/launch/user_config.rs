//! The settings that the old stack copies to the home folder once, and never updates.

use std::path::Path;

use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};

use super::yaml;
use crate::formats::text;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UserConfig {
    pub path: String,
    pub sections: Vec<String>,
    /// The folder of the prefix cache, if it is in use and cannot be written to.
    pub unusable_cache_folder: Option<String>,
}

impl UserConfig {
    pub fn read() -> Option<Self> {
        let path = std::env::home_dir()?.join(".ktransformers/config.yaml");
        let entries = yaml::entries(&text::read(&path, 1 << 20).ok()?);
        let value = |wanted: &str| entries.iter().find(|(key, _)| key == wanted)?.1.first();
        let on_disk =
            value("kvc2.gpu_only").is_none_or(|value| !value.eq_ignore_ascii_case("true"));
        let cache_folder =
            value("kvc2.disk_path").filter(|folder| on_disk && !can_fill(Path::new(folder)));
        Some(Self {
            path: text::of_path(path),
            unusable_cache_folder: cache_folder.cloned(),
            sections: entries
                .iter()
                .map(|(key, _)| key)
                .filter(|key| !key.contains('.'))
                .take(100)
                .cloned()
                .collect(),
        })
    }
}

/// Whether the folder can be written to, or made.
fn can_fill(folder: &Path) -> bool {
    let existing = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    existing.is_dir() && access(existing, Access::WRITE_OK).is_ok()
}
