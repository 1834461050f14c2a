//! Finds a table of kernels, and lets it out only if this CPU can run it.

use std::path::Path;
use std::sync::Arc;

use super::Error;
use super::abi::{self, Table};
use crate::arch::{CpuLevel, Features};
use crate::survey;

#[derive(Clone)]
pub struct Library {
    pub(super) table: Table,
    level: CpuLevel,
    /// Keeps an artifact's code mapped.
    _file: Option<Arc<libloading::Library>>,
}

impl Library {
    pub fn linked(level: CpuLevel) -> Result<Self, Error> {
        let table = linked_tables().find(|table| table.level() == Some(level));
        Self::checked(table.ok_or(Error::NotLinked(level))?, None, &this_cpu())
    }

    /// Opens an artifact. It is foreign code, so only a worker process may call this.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let unloadable = |error: libloading::Error| {
            Error::Unloadable(format!("{:#}", anyhow::Error::from(error)))
        };
        // Without a folder, the loader would search its own path for the name.
        let path = Path::new(".").join(path);
        // SAFETY: loading runs the file's initialisers, and ours have none.
        let file = unsafe { libloading::Library::new(&path) }.map_err(unloadable)?;
        // SAFETY: the symbol is data, so its address is all that is taken here.
        let table = *unsafe { file.get::<*const Table>(abi::SYMBOL) }.map_err(unloadable)?;
        // SAFETY: the table of every ABI version starts with its number.
        let version = unsafe { table.cast::<u32>().read() };
        if version != abi::VERSION {
            return Err(Error::WrongAbi(version));
        }
        // SAFETY: the version fixes the layout.
        Self::checked(unsafe { table.read() }, Some(Arc::new(file)), &this_cpu())
    }

    fn checked(
        table: Table,
        file: Option<Arc<libloading::Library>>,
        features: &Features,
    ) -> Result<Self, Error> {
        let unknown = || Error::Unloadable("it names no CPU level that this kt knows".into());
        let level = table.level().ok_or_else(unknown)?;
        let lacking = level.lacking(features);
        if !lacking.is_empty() {
            return Err(Error::CpuLacks { level, lacking });
        }
        Ok(Self { table, level, _file: file })
    }

    pub fn level(&self) -> CpuLevel {
        self.level
    }
}

/// The highest level that is linked in and that this CPU runs.
pub fn best_level() -> CpuLevel {
    let most = CpuLevel::best(&this_cpu());
    let linked = linked_tables().filter_map(|table| table.level());
    linked.filter(|level| *level <= most).max().unwrap_or(CpuLevel::Portable)
}

fn this_cpu() -> Features {
    survey::cpu::survey().features
}

fn linked_tables() -> impl Iterator<Item = Table> {
    let tables = include!(concat!(env!("OUT_DIR"), "/linked.rs"));
    // SAFETY: each is a constant compiled from the kt.h that `Table` mirrors.
    tables.into_iter().map(|table: *const Table| unsafe { table.read() })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn open_compiled(source: &str) -> Result<Library, Error> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.c"), source).unwrap();
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "a.c", "-o", "a.so"]).current_dir(folder.path());
        assert!(compile.status().unwrap().success());
        Library::open(&folder.path().join("a.so"))
    }

    #[test]
    fn a_level_is_refused_on_a_cpu_that_lacks_it() {
        let table = Table { level: *b"avx2\0\0\0\0\0\0\0\0", ..linked_tables().next().unwrap() };
        let features = ["avx2", "fma"].map(String::from).into();
        let expected = Error::CpuLacks { level: CpuLevel::Avx2, lacking: vec!["f16c"] };
        assert_eq!(Library::checked(table, None, &features).err(), Some(expected));
    }

    #[test]
    fn other_libraries_are_refused() {
        assert_eq!(open_compiled("const int kt_kernels = 2;").err(), Some(Error::WrongAbi(2)));
        let error = open_compiled("const int other = 1;").err().unwrap();
        assert!(error.to_string().contains("kt_kernels"), "{error}");
    }
}
