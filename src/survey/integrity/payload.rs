//! sgl_kernel's largest libraries, as kt-kernel ships them: one archive, cut into parts that
//! several distributions carry, and unpacked by `payload_runtime.py` at the first import.

use std::path::{Path, PathBuf};

use regex::Regex;
use rustix::fs::Access;
use serde::{Deserialize, Serialize};

use super::digest::{self, Verified};
use super::records::{InstalledFile, Records};
use crate::formats::text;
use crate::survey::Vars;
use crate::{folders, words};

pub const CACHE_VARIABLE: &str = "SGL_KERNEL_KT_CACHE_DIR";
const SOURCE_LIMIT: u64 = 1 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Payload {
    pub parts: Vec<Part>,
    /// Whether the parts join to the manifest's hash; false if one is absent.
    pub joins: bool,
    /// Whether a sound unpacked copy makes up for parts that do not join.
    pub spared: bool,
    /// The folder that it is, or would be, unpacked into.
    pub folder: Option<String>,
    /// Why each folder before that one cannot be used.
    pub refusals: Vec<String>,
    /// The free bytes that the import asks for.
    pub room_needed: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    pub module: String,
    /// Present even if only a RECORD knows of it.
    pub file: Option<InstalledFile>,
    pub absent: bool,
    /// It has another hash than its own distribution's RECORD gives.
    pub corrupt: bool,
}

/// What `_payload_manifest.py` and `payload_runtime.py` say.
pub struct Manifest {
    package: PathBuf,
    version: String,
    archive_sha256: String,
    modules: Vec<String>,
    /// Each unpacked file, and its hash.
    files: Vec<(String, String)>,
    room_needed: u64,
}

impl Manifest {
    /// `package` is sgl_kernel's folder.
    pub fn read(package: &Path) -> Option<Self> {
        let manifest = text::read(package.join("_payload_manifest.py"), SOURCE_LIMIT).ok()?;
        let runtime = text::read(package.join("payload_runtime.py"), SOURCE_LIMIT).ok()?;
        let strings = |name: &str| {
            let value = manifest.split_once(&format!("{name} = ")).map_or("", |(_, rest)| rest);
            let end =
                if value.starts_with(['(', '[', '{']) { &[')', ']', '}'][..] } else { &['\n'] };
            let value = value.split(end).next().unwrap_or("");
            text::quoted(value).map(String::from).collect::<Vec<_>>()
        };
        let room = Regex::new(r"\.free < ([0-9_]+)").ok()?.captures(&runtime);
        Some(Self {
            package: package.into(),
            version: strings("VERSION").pop()?,
            archive_sha256: strings("ARCHIVE_SHA256")
                .pop()
                .filter(|hash| hash.len() == 64 && hash.is_ascii())?,
            modules: strings("PAYLOAD_MODULES"),
            files: strings("FILES")
                .as_chunks()
                .0
                .iter()
                .map(|[name, hash]| (name.clone(), hash.clone()))
                .collect(),
            room_needed: room.and_then(|found| found[1].replace('_', "").parse().ok()).unwrap_or(0),
        })
    }

    /// The first folder that the import would accept, and why it would refuse those before it.
    pub fn folder(&self, vars: &Vars) -> (Option<PathBuf>, Vec<String>) {
        let bases = match vars.get(CACHE_VARIABLE).filter(|base| !base.is_empty()) {
            Some(base) => match (base.strip_prefix("~/"), std::env::home_dir()) {
                (Some(rest), Some(home)) => vec![home.join(rest)],
                _ => vec![text::to_path(base)],
            },
            None => [
                Some(self.package.join("_payload_cache")),
                user_cache(),
                Some(std::env::temp_dir()),
            ]
            .into_iter()
            .flatten()
            .collect(),
        };
        let mut refusals = Vec::new();
        for base in bases {
            let folder =
                base.join("sgl-kernel-kt").join(&self.version).join(&self.archive_sha256[..16]);
            match obstacle(&folder, self.room_needed) {
                Some(obstacle) => refusals.push(format!("{} {obstacle}", base.display())),
                None => return (Some(folder), refusals),
            }
        }
        (None, refusals)
    }

    /// The unpacked copy of the library whose path ends with `name`, if there is one.
    pub fn unpacked(&self, name: &str, vars: &Vars) -> Option<PathBuf> {
        let (file, _) = self.files.iter().find(|(file, _)| file.ends_with(name))?;
        Some(self.folder(vars).0?.join(file)).filter(|path| path.is_file())
    }

    pub fn survey(&self, search_path: &[PathBuf], records: &Records, vars: &Vars) -> Payload {
        let verified = Verified { folder: folders::cache().map(|cache| cache.join("verified")) };
        let locate = |module: &String| {
            let candidates =
                || search_path.iter().map(|entry| entry.join(module).join("payload.part"));
            let listed = || candidates().find(|path| records.describe(path).package.is_some());
            candidates().find(|path| path.is_file()).or_else(listed)
        };
        let paths: Vec<Option<PathBuf>> = self.modules.iter().map(locate).collect();
        let present: Option<Vec<PathBuf>> =
            paths.iter().map(|path| path.clone().filter(|path| path.is_file())).collect();
        let joins = present
            .as_ref()
            .is_some_and(|paths| verified.matches(paths, &self.archive_sha256).unwrap_or(false));
        let (folder, refusals) = self.folder(vars);
        let is_sound = |folder: &PathBuf| {
            self.files
                .iter()
                .all(|(name, hash)| verified.matches(&[folder.join(name)], hash).unwrap_or(false))
        };
        let spared = !joins && folder.as_ref().is_some_and(is_sound);
        let part = |(module, path): (&String, &Option<PathBuf>)| {
            let file = path.as_ref().map(|path| records.describe(path));
            let suspect = present.is_some() && !joins && !spared;
            Part {
                module: module.clone(),
                absent: !path.as_ref().is_some_and(|path| path.is_file()),
                corrupt: suspect
                    && path.as_ref().is_some_and(|path| differs_from_record(path, records)),
                file,
            }
        };
        Payload {
            parts: self.modules.iter().zip(&paths).map(part).collect(),
            joins,
            spared,
            folder: folder.map(text::of_path),
            refusals,
            room_needed: self.room_needed,
        }
    }
}

fn differs_from_record(path: &Path, records: &Records) -> bool {
    let file = records.describe(path);
    let owners =
        records.iter().filter(|record| Some(&record.distribution.name) == file.package.as_ref());
    let listed = owners.flat_map(|record| record.entries()).find(|entry| entry.path == file.path);
    listed
        .and_then(|entry| entry.sha256())
        .is_some_and(|hash| digest::sha256(&[path]).ok() != Some(hash))
}

/// As sgl_kernel finds it: unlike the XDG rules, it takes a relative folder too.
fn user_cache() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty());
    named.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")))
}

/// Why `folder`, which need not exist yet, cannot take `room` bytes.
pub fn obstacle(folder: &Path, room: u64) -> Option<String> {
    let existing = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    if !existing.is_dir() || rustix::fs::access(existing, Access::WRITE_OK).is_err() {
        return Some("cannot be written".into());
    }
    let volume = rustix::fs::statvfs(existing).ok()?;
    let free = volume.f_bavail.saturating_mul(volume.f_frsize);
    (free < room).then(|| format!("has only {} free", words::bytes(free)))
}
