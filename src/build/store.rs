//! The folder of artifacts.
//!
//! A file is named after its content and never changes, and manifest.json is replaced in one
//! rename after the files that it names are on disk. So readers need no lock, and a build that is
//! killed at any moment leaves the store as it was, or with one more whole artifact.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::compile::Staged;
use super::manifest::{self, Entry, Manifest, Unusable};
use super::pages;
use crate::arch::Target;
use crate::folders;
use crate::formats::text;
use crate::process;
use crate::report::{Finding, Fix, Severity};

const LOCK: &str = ".kt-lock";
const STAGING: &str = ".kt-staging";
const LOCK_PATIENCE: Duration = Duration::from_secs(15 * 60);
const HASH_DIGITS: usize = 16;

#[derive(Clone, Debug)]
pub struct Store {
    /// `None` where the user has no home, and so no cache.
    folder: Option<PathBuf>,
    named: bool,
}

/// The right to change a store, held until it is dropped.
pub(super) struct Writer {
    folder: PathBuf,
    manifest: Manifest,
    remark: Option<Finding>,
    _lock: File,
}

impl Store {
    /// The store of `--artifacts`, or else the user's cache. Nothing is read or made yet.
    pub fn open(named: Option<&Path>) -> Self {
        let folder = match named {
            Some(named) => std::path::absolute(named).ok(),
            None => folders::cache().map(|cache| cache.join("artifacts")),
        };
        Self { folder, named: named.is_some() }
    }

    pub(super) fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    pub(super) fn entries(&self) -> Result<Vec<Entry>, Box<Finding>> {
        let Some(folder) = self.folder() else { return Ok(Vec::new()) };
        match Manifest::read(folder) {
            Ok(manifest) => Ok(manifest.artifacts),
            Err(why) => Err(self.unusable(folder, &why).into()),
        }
    }

    /// The entries for these targets whose files are whole.
    pub(super) fn intact(&self, targets: &[Target]) -> Vec<Entry> {
        let Some(folder) = self.folder() else { return Vec::new() };
        let mut entries = self.entries().unwrap_or_default();
        entries.retain(|entry| targets.contains(&entry.target) && entry.damage(folder).is_none());
        entries
    }

    /// The `kt build` that makes an artifact in this store. The short name may be kt-kernel's.
    pub fn build_command(&self, target: Option<Target>) -> Vec<String> {
        let mut command = vec!["kt-preflight".to_owned(), "build".to_owned()];
        command.extend(target.into_iter().flat_map(|target| ["--arch".into(), target.to_string()]));
        let named = self.folder().filter(|_| self.named);
        command
            .extend(named.into_iter().flat_map(|dir| ["--artifacts".into(), text::of_path(dir)]));
        command
    }

    fn unusable(&self, folder: &Path, why: &Unusable) -> Finding {
        let elsewhere = Fix::new("name another folder with --artifacts");
        let (cause, fix) = match why {
            Unusable::Damaged(cause) => {
                (cause.clone(), Fix::new("build again").command(self.build_command(None)))
            }
            Unusable::Foreign(cause) => (cause.clone(), elsewhere),
            Unusable::Unreadable(error) => (error.to_string(), elsewhere),
        };
        let path = folder.join(manifest::FILE_NAME);
        let message = format!("{} cannot be used: {cause}", path.display());
        pages::BAD_MANIFEST.error(manifest::FILE_NAME, message).fix(fix)
    }

    /// Waits for any other build, then clears away what earlier ones left.
    pub(super) fn lock(&self, on_wait: impl FnOnce()) -> Result<Writer, Box<Finding>> {
        let Some(folder) = self.folder() else {
            let message = "there is no folder for artifacts: HOME and XDG_CACHE_HOME are unset";
            let fix = Fix::new("name a folder with --artifacts");
            return Err(pages::UNWRITABLE.error("artifacts", message).fix(fix).into());
        };
        let failed = |error: io::Error| unwritable(folder, &error);
        let lock = acquire(folder, on_wait).map_err(failed)?;
        let (manifest, remark) = match Manifest::read(folder) {
            Ok(manifest) => (manifest, None),
            Err(why @ Unusable::Damaged(_)) => {
                let aside = folder.join("manifest.damaged");
                fs::rename(folder.join(manifest::FILE_NAME), &aside).map_err(failed)?;
                let remark = self.unusable(folder, &why).fix(None);
                let remark = remark.evidence(format!("it was moved to {}", aside.display()));
                (Manifest::default(), Some(Finding { severity: Severity::Note, ..remark }))
            }
            Err(why) => return Err(self.unusable(folder, &why).into()),
        };
        let writer = Writer { folder: folder.to_owned(), manifest, remark, _lock: lock };
        writer.sweep();
        fs::create_dir_all(writer.staging()).map_err(failed)?;
        Ok(writer)
    }
}

fn acquire(folder: &Path, on_wait: impl FnOnce()) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let lock = File::options().create(true).append(true).open(folder.join(LOCK))?;
    let (started, patience) = (Instant::now(), process::scaled(LOCK_PATIENCE));
    let mut on_wait = Some(on_wait);
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if started.elapsed() > patience => {
                return Err(io::Error::other(format!(
                    "another build has held it for {patience:.0?}"
                )));
            }
            Err(TryLockError::WouldBlock) => on_wait.take().into_iter().for_each(|tell| tell()),
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub(super) fn unwritable(folder: &Path, cause: &dyn std::fmt::Display) -> Box<Finding> {
    let message = format!("cannot write artifacts to {}: {cause}", folder.display());
    let fix = Fix::new("name a writable folder that has room with --artifacts");
    pages::UNWRITABLE.error("artifacts", message).fix(fix).into()
}

/// `sm89-0123456789abcdef`, after the hash of the content.
pub(super) fn stem(target: Target, sha256: &str) -> String {
    format!("{target}-{sha256:.HASH_DIGITS$}")
}

fn is_artifact_name(name: &str) -> bool {
    let parts = name.rsplit_once('.').and_then(|(stem, kind)| Some((stem.split_once('-')?, kind)));
    parts.is_some_and(|((target, hash), kind)| {
        target.parse().is_ok_and(|parsed: Target| parsed.to_string() == target)
            && hash.len() == HASH_DIGITS
            && hash.bytes().all(|digit| digit.is_ascii_hexdigit())
            && ["so", "cubin", "ptx"].contains(&kind)
    })
}

impl Writer {
    /// Where compilers work: inside the store, so that publishing is a rename.
    pub fn staging(&self) -> PathBuf {
        self.folder.join(STAGING)
    }

    pub fn take_remark(&mut self) -> Option<Finding> {
        self.remark.take()
    }

    pub fn publish(&mut self, staged: Staged) -> Result<Entry, Box<Finding>> {
        let mut manifest = self.manifest.clone();
        manifest.insert(staged.entry.clone());
        let write = || {
            for (file, content) in staged.entry.files().zip(&staged.contents) {
                self.replace(&file.name, content)?;
            }
            let json = serde_json::to_string_pretty(&manifest)? + "\n";
            self.replace(manifest::FILE_NAME, json.as_bytes())
        };
        write().map_err(|error| unwritable(&self.folder, &error))?;
        self.manifest = manifest;
        Ok(staged.entry)
    }

    fn replace(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let draft = self.staging().join(name);
        let mut file = File::create(&draft)?;
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(draft, self.folder.join(name))
    }

    /// A replaced artifact stays until the next build, for a reader that has just looked it up.
    fn sweep(&self) {
        let _ = fs::remove_dir_all(self.staging());
        let listed: Vec<_> = self.manifest.artifacts.iter().flat_map(Entry::files).collect();
        for found in self.folder.read_dir().into_iter().flatten().flatten() {
            let name = found.file_name().to_string_lossy().into_owned();
            if is_artifact_name(&name) && !listed.iter().any(|file| file.name == name) {
                let _ = fs::remove_file(found.path());
            }
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.staging());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_names_are_swept() {
        let ours = stem("sm90a".parse().unwrap(), &manifest::sha256(b""));
        assert!(is_artifact_name(&format!("{ours}.cubin")));
        for name in [&format!("{ours}.txt"), "sm89.cubin", "89-0123456789abcdef.so", "avx2-mine.so"]
        {
            assert!(!is_artifact_name(name), "{name}");
        }
    }
}
