//! SHA-256 of files, and a cache for the few that are too large to hash at every run.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sha2::{Digest, Sha256};

use crate::survey::native::open_file;

/// A file changed this recently could change again without its timestamps moving.
const SETTLED: Duration = Duration::from_secs(2);

/// The hash of the files' contents, one after the other.
pub fn sha256(paths: &[impl AsRef<Path>]) -> io::Result<[u8; 32]> {
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 128 << 10];
    for path in paths {
        let mut file = open_file(path.as_ref())?;
        while let count @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
        }
    }
    Ok(hasher.finalize().into())
}

pub fn hex(digest: &[u8]) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Remembers which files were seen to have which hash, as empty files named for both.
pub struct Verified {
    pub folder: Option<PathBuf>,
}

impl Verified {
    /// Whether the files together have the hash `expected`, which is in hexadecimal.
    pub fn matches(&self, paths: &[PathBuf], expected: &str) -> io::Result<bool> {
        let marker = self.marker(paths, expected)?;
        if marker.as_ref().is_some_and(|marker| marker.exists()) {
            return Ok(true);
        }
        let matches = hex(&sha256(paths)?) == expected;
        if let (true, Some(marker), Some(folder)) = (matches, marker, &self.folder) {
            // Without a cache the next run is only slower.
            let _ = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(marker, ""));
        }
        Ok(matches)
    }

    /// Named for each file's identity and change time, which every write moves and no program can set.
    fn marker(&self, paths: &[PathBuf], expected: &str) -> io::Result<Option<PathBuf>> {
        let settled = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .saturating_sub(SETTLED);
        let mut key = Sha256::new_with_prefix(expected);
        for path in paths {
            let file = path.metadata()?;
            if file.ctime() >= settled.as_secs() as i64 {
                return Ok(None);
            }
            let identity = (
                file.dev(),
                file.ino(),
                file.size(),
                file.mtime(),
                file.ctime(),
                file.ctime_nsec(),
            );
            key.update(format!("{identity:?}"));
        }
        Ok(self.folder.as_ref().map(|folder| folder.join(hex(&key.finalize()))))
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use super::*;

    #[test]
    fn a_change_that_keeps_size_and_modification_time_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, paths) = (folder.path().join("cache"), [folder.path().join("part")]);
        let verified = Verified { folder: Some(cache.clone()) };
        let expected = hex(&Sha256::digest("good"));
        fs::write(&paths[0], "good").unwrap();
        assert!(verified.matches(&paths, &expected).unwrap());
        assert!(!cache.exists(), "a file that has just changed is not remembered");

        std::thread::sleep(SETTLED + Duration::from_secs(1));
        assert!(verified.matches(&paths, &expected).unwrap());
        assert_eq!(cache.read_dir().unwrap().count(), 1);
        let modified = paths[0].metadata().unwrap().modified().unwrap();
        fs::write(&paths[0], "evil").unwrap();
        File::open(&paths[0]).unwrap().set_modified(modified).unwrap();
        std::thread::sleep(SETTLED + Duration::from_secs(1));
        assert!(!verified.matches(&paths, &expected).unwrap());
    }
}
