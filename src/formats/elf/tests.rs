//! The reader against libraries made by the real C compiler.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::*;

/// Compiles C `source` into the library `folder/name`; `flags` follow the source, as `-l` must.
pub fn compile(folder: &Path, name: &str, source: &str, flags: &[&str]) -> PathBuf {
    let output = folder.join(name);
    std::fs::create_dir_all(output.parent().unwrap()).unwrap();
    std::fs::write(folder.join("source.c"), source).unwrap();
    let status = Command::new("cc")
        .current_dir(folder)
        .args(["-shared", "-fPIC", "-Wl,--no-as-needed", "source.c", "-o", name])
        .args(flags)
        .status()
        .unwrap();
    assert!(status.success(), "cannot compile {name}");
    output
}

const SAMPLE: &str = r#"
    #include <stdio.h>
    extern int wanted(void);
    extern int optional(void) __attribute__((weak));
    int offered(void) { return wanted() + optional() + puts("x"); }
"#;

fn sample(flags: &[&str]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::read(compile(folder.path(), "libsample.so", SAMPLE, flags)).unwrap()
}

fn import_names(library: &Library<&[u8]>) -> Vec<String> {
    let mut names: Vec<_> = library
        .imports()
        .unwrap()
        .iter()
        .map(|import| String::from_utf8_lossy(&import.name).into_owned())
        .collect();
    names.sort();
    names
}

fn defines(library: &Library<&[u8]>, name: &str) -> Result<bool, Error> {
    library.defines(&Import::new(name.into(), None, 0))
}

#[test]
fn reads_linkage_and_symbols_through_either_hash_table() {
    for style in ["-Wl,--hash-style=gnu", "-Wl,--hash-style=sysv"] {
        let bytes =
            sample(&[style, "-Wl,-soname,libsample.so.1,--disable-new-dtags,-rpath,$ORIGIN/lib"]);
        let library = Library::read(bytes.as_slice()).unwrap();
        assert_eq!(library.linkage.soname.as_deref(), Some("libsample.so.1"));
        assert!(library.linkage.needed.contains(&"libc.so.6".to_owned()));
        assert_eq!(library.linkage.rpath, Some("$ORIGIN/lib".into()));
        assert_eq!(import_names(&library), ["puts", "wanted"]);
        let imports = library.imports().unwrap();
        let puts = imports.iter().find(|import| import.name == b"puts").unwrap().version.unwrap();
        assert_eq!((puts.library.as_str(), puts.name.as_str()), ("libc.so.6", "GLIBC_2.2.5"));
        assert!(defines(&library, "offered").unwrap());
        assert!(!defines(&library, "wanted").unwrap());
        assert_eq!(library.exports_containing("ed").unwrap(), ["offered"]);
        assert!(library.section(".text").unwrap().is_some());
        assert_eq!(library.section(".tex").unwrap(), None);
    }
}

#[test]
fn finds_the_imports_of_a_library_that_exports_nothing() {
    let bytes = sample(&["-fvisibility=hidden", "-Wl,--hash-style=gnu"]);
    assert_eq!(import_names(&Library::read(bytes.as_slice()).unwrap()), ["puts", "wanted"]);
}

#[test]
fn every_truncation_is_called_one() {
    let bytes = sample(&[]);
    for size in (0..bytes.len()).step_by(7) {
        assert!(
            matches!(Library::read(&bytes[..size]), Err(Error::Truncated { .. })),
            "{size} bytes"
        );
    }
    assert!(matches!(Library::read(b"version https://git-lfs".as_slice()), Err(Error::NotElf)));
}

#[test]
fn corruption_gives_an_error_or_an_answer() {
    let mut rng = fastrand::Rng::with_seed(4);
    for style in ["-Wl,--hash-style=gnu", "-Wl,--hash-style=sysv"] {
        let original = sample(&[style, "-s", "-Wl,-z,noseparate-code,-z,norelro"]);
        let mut refused = 0;
        for _ in 0..2000 {
            let mut bytes = original.clone();
            for _ in 0..rng.usize(1..12) {
                let start = rng.usize(..bytes.len() - 8);
                let value = [0, 0xff, rng.u8(..)][rng.usize(..3)];
                bytes[start..start + rng.usize(1..=8)].fill(value);
            }
            let read_all = || {
                let library = Library::read(bytes.as_slice())?;
                library.imports()?;
                library.relocated_symbols()?;
                library.exports_containing("off")?;
                library.section(".text")?;
                defines(&library, "offered")
            };
            refused += usize::from(read_all().is_err());
        }
        assert!((200..1900).contains(&refused), "{refused} of 2000 were refused");
    }
}
