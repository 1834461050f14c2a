//! Which distribution installed which file, from the RECORD files.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::formats::record::{self, Entry};
use crate::formats::text;
use crate::survey::python::{Distribution, Python};

/// torch's, the largest in the stack, is 1.3 MB.
const RECORD_LIMIT: u64 = 64 << 20;

/// A file as findings name it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InstalledFile {
    /// Relative to site-packages if a distribution owns it, else absolute.
    pub path: String,
    pub package: Option<String>,
    /// It is missing, or has another size than its owner's RECORD gives.
    pub altered: bool,
}

impl std::fmt::Display for InstalledFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.path)
    }
}

pub struct Record<'a> {
    pub distribution: &'a Distribution,
    pub site: PathBuf,
    /// The top-level modules and folders that it installs.
    pub modules: BTreeSet<String>,
    text: String,
    sizes: OnceLock<HashMap<String, Option<u64>>>,
}

impl Record<'_> {
    /// The files inside site-packages, without bytecode and the distribution's own metadata.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        record::entries(&self.text).filter(|entry| {
            !entry.path.starts_with(['.', '/'])
                && !entry.path.ends_with(".pyc")
                && !first_component(&entry.path).ends_with(".dist-info")
        })
    }

    /// The size listed for `path`: `None` if it is not listed, `Some(None)` if it has none.
    pub fn size_of(&self, path: &str) -> Option<Option<u64>> {
        if !self.modules.contains(top_module(path)) {
            return None;
        }
        let index = || self.entries().map(|entry| (entry.path.into(), entry.size)).collect();
        self.sizes.get_or_init(index).get(path).copied()
    }

    /// Its listed files that are called `name`, whether or not they exist.
    pub fn files_named(&self, name: &str) -> Vec<PathBuf> {
        if memchr::memmem::find(self.text.as_bytes(), name.as_bytes()).is_none() {
            return Vec::new();
        }
        let named = self.entries().filter(|entry| entry.path.rsplit('/').next() == Some(name));
        named.map(|entry| self.site.join(&*entry.path)).collect()
    }
}

pub struct Records<'a>(Vec<Record<'a>>);

impl<'a> Records<'a> {
    pub fn read(python: &'a Python) -> Self {
        let read = |distribution: &'a Distribution| {
            let path = text::to_path(&distribution.info).join("RECORD");
            let text = path.is_file().then(|| text::read(&path, RECORD_LIMIT).ok())??;
            let mut record = Record {
                distribution,
                site: distribution.site(),
                modules: BTreeSet::new(),
                text,
                sizes: OnceLock::new(),
            };
            let mut modules: Vec<String> = Vec::new();
            for entry in record.entries() {
                let module = top_module(&entry.path);
                if modules.last().is_none_or(|last| last != module) {
                    modules.push(module.into());
                }
            }
            record.modules = modules.into_iter().collect();
            Some(record)
        };
        Self(python.distributions.iter().filter_map(read).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Record<'a>> {
        self.0.iter()
    }

    /// The distributions that list `path`, with the path as they write it and the size they give.
    fn listings(&self, path: &Path) -> Vec<(&Record<'a>, String, Option<u64>)> {
        let path = without_parents(path);
        let listing = |record| {
            let record: &Record = record;
            let relative = path.strip_prefix(&record.site).ok()?.to_str()?;
            Some((record, relative.to_owned(), record.size_of(relative)?))
        };
        self.iter().filter_map(listing).collect()
    }

    /// Of two distributions that list a file, the owner is the one whose size it has.
    pub fn describe(&self, path: &Path) -> InstalledFile {
        let size = path.metadata().ok().map(|metadata| metadata.len());
        let intact = |listed: &Option<u64>| size.is_some() && (listed.is_none() || *listed == size);
        let listings = self.listings(path);
        match listings.iter().find(|(.., listed)| intact(listed)).or(listings.first()) {
            Some((record, relative, listed)) => InstalledFile {
                path: relative.clone(),
                package: Some(record.distribution.name.clone()),
                altered: !intact(listed),
            },
            None => InstalledFile {
                path: text::of_path(without_parents(path)),
                ..InstalledFile::default()
            },
        }
    }

    /// Where a distribution put, or should have put, the source or extension of a dotted module.
    pub fn file_of_module(&self, module: &str, suffixes: &[String]) -> Option<PathBuf> {
        let stem = module.replace('.', "/");
        let endings =
            ["/__init__.py", ".py"].into_iter().chain(suffixes.iter().map(String::as_str));
        endings.map(|ending| format!("{stem}{ending}")).find_map(|path| {
            let owner = self.iter().find(|record| record.size_of(&path).is_some())?;
            Some(owner.site.join(path))
        })
    }

    pub fn files_named(&self, name: &str) -> Vec<PathBuf> {
        self.iter().flat_map(|record| record.files_named(name)).collect()
    }
}

fn first_component(path: &str) -> &str {
    path.split_once('/').map_or(path, |(first, _)| first)
}

/// `torch` for `torch/nn/x.py`, `pynvml` for `pynvml.py`, `kt_kernel` for `kt_kernel.libs/x.so`.
pub fn top_module(path: &str) -> &str {
    &path[..memchr::memchr2(b'/', b'.', path.as_bytes()).unwrap_or(path.len())]
}

/// Resolves the `..` of an RPATH by name alone, as symbolic links may lead out of site-packages.
fn without_parents(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        if component != std::path::Component::ParentDir || !plain.pop() {
            plain.push(component);
        }
    }
    plain
}
