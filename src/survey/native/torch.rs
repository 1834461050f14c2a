//! What `torch/__init__.py` opens by path before it imports `torch._C`.

use std::path::{Path, PathBuf};

use super::loader::{Fault, Object, Problem, Process};
use crate::formats::elf::Import;
use crate::formats::text;
use crate::knowledge::imports::library_stem;

const PATTERN_END: &str = ".so.*[0-9]\"";

/// An NVIDIA library that torch looks for in `nvidia/FOLDER/lib` on the search path.
struct Preload<'a> {
    folder: &'a str,
    stem: &'a str,
    /// Opened at every import, and not only after the loader has failed to find a CUDA library.
    eager: bool,
}

/// Opens libtorch_global_deps.so and torch's preloads. Returns that file's path, and its faults.
pub fn preload(
    process: &mut Process,
    torch: &Path,
    search_path: &[PathBuf],
) -> (PathBuf, Vec<Fault>) {
    let global_deps = torch.join("lib/libtorch_global_deps.so");
    let source = text::read(torch.join("__init__.py"), 4 << 20).unwrap_or_default();
    if !source.contains("libtorch_global_deps") || source.contains("\nUSE_GLOBAL_DEPS = False") {
        return (global_deps, Vec::new());
    }
    let preloads = preloads(&source);
    let before = process.clone();
    let mut faults = process.open_global(&global_deps);
    let names_cuda = |fault: &Fault| {
        let name = match &fault.problem {
            Problem::MissingLibrary(name) => name.into(),
            _ => fault.file.to_string_lossy(),
        };
        preloads.iter().any(|preload| name.contains(preload.stem))
    };
    let rescue = faults.iter().any(names_cuda);
    if rescue {
        *process = before;
    } else if !process
        .objects()
        .iter()
        .any(|object| object.path.to_string_lossy().contains("libcudart.so"))
    {
        return (global_deps, faults);
    }
    for preload in preloads.iter().filter(|preload| rescue || preload.eager) {
        let before = process.clone();
        if !preload.find(search_path).is_some_and(|path| process.open(&path).is_empty()) {
            // torch gives up its preloads at the first that fails. What that costs shows below.
            *process = before;
            break;
        }
    }
    if rescue {
        faults = process.open_global(&global_deps);
    }
    (global_deps, faults)
}

/// The pairs such as `"cublas", "libcublas.so.*[0-9]"`, in the order of the source.
fn preloads(source: &str) -> Vec<Preload<'_>> {
    let all_eager = source.contains(" _preload_cuda_deps()");
    let lines = source
        .lines()
        .filter(|line| line.contains(PATTERN_END) && !line.contains("required=False"));
    lines
        .filter_map(|line| {
            let mut strings = line.split('"').skip(1).step_by(2);
            let eager = all_eager || line.contains("_preload_cuda_deps(");
            Some(Preload { folder: strings.next()?, stem: library_stem(strings.next()?), eager })
        })
        .collect()
}

impl Preload<'_> {
    fn find(&self, search_path: &[PathBuf]) -> Option<PathBuf> {
        // From CUDA 13 on, the wheels share one folder.
        let folders = [&format!("nvidia/{}", self.folder), "nvidia/cu13", self.folder];
        let prefix = format!("{}.so.", self.stem);
        search_path
            .iter()
            .flat_map(|entry| folders.map(|folder| entry.join(folder).join("lib")))
            .flat_map(|folder| folder.read_dir().into_iter().flatten().flatten())
            .find(|file| file.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()))
            .map(|file| file.path())
    }
}

/// Whether the library imports from torch's `c10` namespace, and not only from its stable C shim.
pub fn uses_cxx_interface(object: &Object) -> bool {
    object
        .library
        .imports()
        .is_ok_and(|imports| imports.iter().any(|import| import.name.starts_with(b"_ZN3c10")))
}

pub fn uses_cxx11_strings(process: &Process) -> Option<bool> {
    const CONSTRUCTOR: &str = "_ZN3c105ErrorC2ENS_14SourceLocationE";
    const CXX11_STRING: &str = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";
    let c10 = &process.by_name("libc10.so")?.library;
    let takes = |string: &str| {
        c10.defines(&Import::new(format!("{CONSTRUCTOR}{string}").into(), None, 0)).unwrap_or(false)
    };
    [(CXX11_STRING, true), ("Ss", false)]
        .into_iter()
        .find(|(string, _)| takes(string))
        .map(|(_, cxx11)| cxx11)
}
