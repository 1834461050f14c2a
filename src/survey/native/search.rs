//! Where glibc's loader looks for a library that is asked for by name (ld.so(8)).

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use regex::bytes::{NoExpand, Regex};
use serde::{Deserialize, Serialize};

use crate::formats::text;
use crate::survey::Vars;

const DEFAULT_FOLDERS: [&str; 6] = [
    "/lib/x86_64-linux-gnu",
    "/usr/lib/x86_64-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
];

/// How the loader came to a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Route {
    /// Opened by its path.
    #[default]
    Path,
    Preload,
    /// Through an RPATH or RUNPATH.
    Embedded,
    LibraryPath,
    /// Through ld.so.cache or a default folder.
    System,
}

impl Route {
    /// The environment variable that opens this route.
    pub fn variable(self) -> Option<&'static str> {
        match self {
            Self::Preload => Some("LD_PRELOAD"),
            Self::LibraryPath => Some("LD_LIBRARY_PATH"),
            _ => None,
        }
    }
}

/// The loader's inputs that lie outside the files being loaded.
#[derive(Debug, Default)]
pub struct Search {
    pub library_path: OsString,
    pub preload: Vec<String>,
    cache: Vec<u8>,
}

impl Search {
    pub fn new(vars: &Vars) -> Self {
        let listed = std::fs::read_to_string("/etc/ld.so.preload").unwrap_or_default();
        let preload = format!("{} {listed}", vars.get("LD_PRELOAD").map_or("", String::as_str));
        Self {
            library_path: vars
                .get("LD_LIBRARY_PATH")
                .map(|list| text::to_path(list).into())
                .unwrap_or_default(),
            preload: preload
                .split([' ', ':', '\n'])
                .filter(|name| !name.is_empty())
                .map(String::from)
                .collect(),
            cache: std::fs::read("/etc/ld.so.cache").unwrap_or_default(),
        }
    }

    /// The system's candidates for `name`, in the loader's order.
    pub fn system(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        let defaults = DEFAULT_FOLDERS.map(|folder| Path::new(folder).join(name));
        cached(&self.cache, name).into_iter().chain(defaults)
    }
}

/// The folders of a search path, with `$ORIGIN` as the folder of `file`. An empty element is the
/// current folder.
pub fn folders(list: &OsStr, file: &Path) -> Vec<PathBuf> {
    static ORIGIN: std::sync::LazyLock<Regex> = std::sync::LazyLock::new(|| {
        Regex::new(r"\$ORIGIN(?-u:\b)|\$\{ORIGIN\}").expect("a valid pattern")
    });
    if list.is_empty() {
        return Vec::new();
    }
    let origin = file.parent().unwrap_or(file).as_os_str().as_bytes();
    std::env::split_paths(list)
        .map(|folder| {
            ORIGIN.replace_all(folder.as_os_str().as_bytes(), NoExpand(origin)).into_owned()
        })
        .map(|folder| OsString::from_vec(folder).into())
        .collect()
}

/// Looks `name` up in ld.so.cache, in the format that ldconfig has written since glibc 2.2.
fn cached(cache: &[u8], name: &str) -> Option<PathBuf> {
    const HEADER: usize = 48;
    const ENTRY: usize = 24;
    const X86_64_GLIBC: usize = 0x0303;
    // Before glibc 2.32 a table in an older format comes first.
    let cache = &cache[memchr::memmem::find(cache, b"glibc-ld.so.cache1.1")?..];
    let word = |at: usize| Some(u32::from_le_bytes(*cache.get(at..)?.first_chunk()?) as usize);
    let string = |at: usize| std::ffi::CStr::from_bytes_until_nul(cache.get(word(at)?..)?).ok();
    let entries = (HEADER..cache.len()).step_by(ENTRY).take(word(20)?);
    // Entries with hardware capabilities are faster builds of a library that is also listed plain.
    let entry = entries
        .filter(|&at| word(at) == Some(X86_64_GLIBC) && word(at + 20) == Some(0))
        .find(|&at| string(at + 4).is_some_and(|key| key.to_bytes() == name.as_bytes()))?;
    Some(OsStr::from_bytes(string(entry + 8)?.to_bytes()).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn origin_is_the_folder_of_the_file() {
        let found = folders("$ORIGIN/../lib:${ORIGIN}::/$ORIGINAL".as_ref(), "/a $1/x.so".as_ref());
        assert_eq!(found, ["/a $1/../lib", "/a $1", "", "/$ORIGINAL"].map(PathBuf::from));
        assert!(folders("".as_ref(), "/a/x.so".as_ref()).is_empty());
    }

    #[test]
    fn reads_the_real_cache_and_survives_a_damaged_one() {
        let mut cache = Search::new(&Vars::new()).cache;
        assert!(cached(&cache, "libc.so.6").is_some_and(|path| path.is_file()));
        assert_eq!(cached(&cache, "libc.so"), None);
        let mut rng = fastrand::Rng::with_seed(6);
        while !cache.is_empty() {
            let at = rng.usize(..cache.len());
            cache[at] = rng.u8(..);
            cache.truncate(cache.len() * 9 / 10);
            assert_eq!(cached(&cache, "libnothing.so.0"), None);
        }
    }
}
