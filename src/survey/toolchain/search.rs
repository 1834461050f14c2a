//! Finds programs and folders.

use std::ffi::OsStr;
use std::fmt;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::formats::text;
use crate::survey::Snapshot;

/// A path that is saved and shown as `text::of_path` writes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Location(pub PathBuf);

impl From<String> for Location {
    fn from(text: String) -> Self {
        Self(text::to_path(&text))
    }
}

impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.to_string()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::of_path(&self.0).fmt(f)
    }
}

impl Deref for Location {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

/// PATH, then the Python environment's own programs, which activating it would add.
pub struct Search {
    /// The Python environment's prefix.
    pub prefix: Option<PathBuf>,
    /// The conda environment's prefix.
    pub conda: Option<PathBuf>,
    pub folders: Vec<PathBuf>,
}

impl Search {
    pub fn new(snapshot: &Snapshot) -> Self {
        let python = snapshot.python.get();
        let conda = python.filter(|python| python.conda.is_some()).map(|python| &*python.prefix);
        let own = python.filter(|python| python.is_venv() || conda.is_some());
        let prefix = own.map(|python| text::to_path(&python.prefix));
        let mut folders = path_list("PATH");
        folders.extend(prefix.iter().map(|prefix| prefix.join("bin")));
        let conda = conda.or(snapshot.var("CONDA_PREFIX")).map(text::to_path);
        Self { prefix, conda, folders }
    }

    /// A program by name or by path. The result is absolute, since compilers run in other folders.
    pub fn program(&self, name: impl AsRef<OsStr>) -> Option<Location> {
        let folders = std::env::join_paths(&self.folders).ok();
        let found = which::which_in(name, folders, std::env::current_dir().unwrap_or_default());
        std::path::absolute(found.ok()?).ok().map(Location)
    }

    pub fn first(&self, names: &[&str]) -> Option<Location> {
        names.iter().find_map(|name| self.program(name))
    }

    pub fn conda_cxx(&self) -> Option<Location> {
        self.program(self.conda.as_ref()?.join("bin/x86_64-conda-linux-gnu-c++"))
    }
}

/// The folders of a variable such as PATH.
pub fn path_list(name: &str) -> Vec<PathBuf> {
    let value = std::env::var_os(name).unwrap_or_default();
    std::env::split_paths(&value).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

/// What a folder holds under names that begin with `start`, in order, with the rest of each name.
pub fn starting_with(folder: impl AsRef<Path>, start: &str) -> Vec<(PathBuf, String)> {
    let entries = folder.as_ref().read_dir().into_iter().flatten().flatten();
    let mut found: Vec<_> = entries
        .filter_map(|entry| {
            let rest = entry.file_name().to_string_lossy().strip_prefix(start)?.to_owned();
            Some((entry.path(), rest))
        })
        .collect();
    found.sort();
    found
}

/// Drops the paths that are missing, or lead to the same file as an earlier one.
pub fn distinct(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut seen = std::collections::BTreeSet::new();
    let is_new = |path: &PathBuf| path.canonicalize().is_ok_and(|real| seen.insert(real));
    paths.into_iter().filter(is_new).collect()
}
