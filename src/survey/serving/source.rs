//! Finds an installed package's folder, and picks things out of its Python source.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::formats::text;
use crate::survey::python::Python;

const MAX_SOURCE_BYTES: u64 = 16 << 20;

pub struct Package(PathBuf);

impl Package {
    /// The first folder for `module` that holds the file `marker`.
    pub fn find(python: &Python, module: &str, marker: &str) -> Option<Self> {
        let on_path = python.search_path.iter().map(|folder| Path::new(folder).join(module));
        // An editable install may be found through an import hook, and not on the path.
        let checkouts = python
            .distributions
            .iter()
            .filter(|distribution| distribution.editable)
            .filter_map(|distribution| distribution.origin.as_deref()?.strip_prefix("file://"))
            .flat_map(|checkout| [module, "python"].map(|folder| Path::new(checkout).join(folder)));
        on_path.chain(checkouts).find(|folder| folder.join(marker).is_file()).map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// A file's text; empty if there is none.
    pub fn read(&self, file: impl AsRef<Path>) -> String {
        text::read(self.0.join(file), MAX_SOURCE_BYTES).unwrap_or_default()
    }

    /// The Python files of one folder, joined.
    pub fn read_all(&self, folder: &str) -> String {
        files(&self.0.join(folder), "py").iter().map(|file| self.read(file)).collect()
    }
}

pub fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

/// The first group of each match.
pub fn captures(pattern: &str, source: &str) -> impl Iterator<Item = String> + use<> {
    let pattern = Regex::new(pattern).expect("the pattern is valid");
    let found: Vec<_> = pattern.captures_iter(source).map(|groups| groups[1].to_owned()).collect();
    found.into_iter()
}

/// The text after `start`, up to `end`; empty if `start` is not there.
pub fn between<'a>(source: &'a str, start: &str, end: &str) -> &'a str {
    let after = source.split_once(start).map_or("", |(_, after)| after);
    after.split(end).next().unwrap_or_default()
}

/// The double-quoted strings of a piece of source, outside its comments.
pub fn literals(source: &str) -> impl Iterator<Item = String> {
    let code = source.lines().filter_map(|line| line.split('#').next());
    code.flat_map(|line| line.split('"').skip(1).step_by(2)).map(str::to_owned)
}
