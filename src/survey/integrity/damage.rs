//! Files that are missing, cut short or changed since they were installed.

use std::collections::{BTreeSet, HashSet};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::records::{Record, Records, top_module};
use super::{Overlap, digest};
use crate::formats::elf::{self, Library};
use crate::formats::record::Entry;
use crate::knowledge::imports::IMPORTS;
use crate::survey::native::open_file;

const EXAMPLES: usize = 5;
/// Kinds of file that come by the ten thousand and are read only by run-time compilers.
const BULK: [&str; 7] = [".h", ".hpp", ".cuh", ".cu", ".cubin", ".cc", ".pyi"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Damage {
    pub package: String,
    pub missing: Files,
    pub cut: Files,
    /// Of another size or, under `--deep`, another hash; often a deliberate patch.
    pub changed: Files,
    /// A damaged file has other hard links, so uv's cache may hold the same damage.
    pub linked: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Files {
    pub count: usize,
    /// Whether one of them is something that the stack cannot do without.
    pub vital: bool,
    /// A few of them, the vital ones first.
    pub examples: Vec<String>,
}

impl Files {
    fn add(&mut self, example: String, vital: bool) {
        if vital && !self.vital {
            self.examples.clear();
            self.vital = true;
        }
        if vital == self.vital && self.examples.len() < EXAMPLES {
            self.examples.push(example);
        }
        self.count += 1;
    }
}

/// Checks the distributions that provide any of `modules`, or with `deep` the hashes of all of them.
/// Returns the damage and the number of files looked at.
pub fn survey(
    records: &Records,
    modules: &BTreeSet<String>,
    overlaps: &[Overlap],
    deep: bool,
) -> (Vec<Damage>, usize) {
    let mut damages = Vec::new();
    let mut looked_at = 0;
    for record in records.iter() {
        let replaced = overlaps.iter().any(|overlap| overlap.has_replaced(record.distribution));
        // These package managers patch and drop files after the RECORD is written.
        let repackaged =
            ["conda", "debian", "dpkg", "rpm"].contains(&&*record.distribution.installer);
        if replaced || repackaged || (!deep && record.modules.is_disjoint(modules)) {
            continue;
        }
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let Ok(site) = rustix::fs::open(&record.site, flags, Mode::empty()) else {
            continue;
        };
        let inspector = Inspector { records, record, modules, site, deep };
        let mut damage = Damage { package: record.distribution.name.clone(), ..Damage::default() };
        let mut sampled = HashSet::new();
        for entry in record.entries() {
            // One bulk file of each folder is enough to notice that the folder is gone.
            let skipped = !deep && BULK.iter().any(|kind| entry.path.ends_with(kind)) && {
                let folder = entry.path.rsplit_once('/').map_or("", |(folder, _)| folder);
                sampled.contains(folder) || !sampled.insert(folder.to_owned())
            };
            if !skipped {
                inspector.inspect(&entry, &mut damage);
                looked_at += 1;
            }
        }
        if damage.missing.count + damage.cut.count + damage.changed.count > 0 {
            damages.push(damage);
        }
    }
    (damages, looked_at)
}

struct Inspector<'a> {
    records: &'a Records<'a>,
    record: &'a Record<'a>,
    modules: &'a BTreeSet<String>,
    site: OwnedFd,
    deep: bool,
}

impl Inspector<'_> {
    fn inspect(&self, entry: &Entry, damage: &mut Damage) {
        let name = &*entry.path;
        let (size, linked) = match rustix::fs::statat(&self.site, name, AtFlags::empty()) {
            Ok(status) => (status.st_size as u64, status.st_nlink > 1),
            Err(Errno::NOENT | Errno::NOTDIR) if !is_dispensable(name) && !self.is_stray(name) => {
                return damage.missing.add(name.into(), is_stack_source(name) || is_payload(name));
            }
            Err(_) => return,
        };
        let Some(listed) = entry.size else { return };
        if size == listed && !self.deep {
            return;
        }
        let path = self.record.site.join(name);
        if size == listed {
            let found = || digest::sha256(&[&path]).ok();
            if entry.sha256().is_some_and(|hash| found().is_some_and(|found| found != hash))
                && !self.is_shared(name)
            {
                damage.linked |= linked;
                // Nobody edits a binary by hand and keeps its size.
                damage
                    .changed
                    .add(format!("{name} has another hash"), is_library(name) || is_payload(name));
            }
        } else if self.records.describe(&path).altered && !is_dispensable(name) {
            damage.linked |= linked;
            let example = format!("{name} has {size} bytes, not {listed}");
            if size < listed && is_cut(&path, name, size) {
                damage
                    .cut
                    .add(example, is_library(name) || is_stack_source(name) || is_payload(name));
            } else {
                damage.changed.add(example, false);
            }
        }
    }

    /// Files that several wheels carry by accident, and that go when any of them is uninstalled.
    fn is_stray(&self, name: &str) -> bool {
        name == "nvidia/__init__.py"
            || (!name.contains('/') && !self.modules.contains(top_module(name)))
    }

    fn is_shared(&self, name: &str) -> bool {
        self.records.iter().filter(|record| record.size_of(name).is_some()).count() > 1
    }
}

/// Tells a file that lost its end from one that was stripped or edited.
fn is_cut(path: &Path, name: &str, size: u64) -> bool {
    let Ok(file) = open_file(path) else { return false };
    if is_library(name) {
        return matches!(Library::read(file), Err(elf::Error::Truncated { .. }));
    }
    let mut last = [0];
    size == 0
        || (file.read_exact_at(&mut last, size - 1).is_ok() && last != *b"\n")
        || is_payload(name)
}

fn is_library(name: &str) -> bool {
    name.ends_with(".so") || name.contains(".so.")
}

fn is_payload(name: &str) -> bool {
    name.ends_with("/payload.part")
}

fn is_stack_source(name: &str) -> bool {
    name.ends_with(".py") && IMPORTS.is_component(top_module(name))
}

/// What container images delete to save room.
fn is_dispensable(name: &str) -> bool {
    let in_folder = |folder: &str| name.split('/').any(|part| part == folder);
    ["test", "tests", "docs", "examples", "benchmarks"].into_iter().any(in_folder)
        || [".a", ".md", ".pyi"].iter().any(|kind| name.ends_with(kind))
}
