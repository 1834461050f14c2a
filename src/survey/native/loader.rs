//! A model of glibc's dynamic loader: what `dlopen(path, RTLD_NOW)` would map, and why it would fail.
//!
//! Unlike the real loader it carries on after a failure, so that independent faults all show.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::search::{Route, Search, folders};
use crate::formats::elf::{self, Import, Library, VersionNeed, symbol};

#[derive(Debug)]
pub struct Fault {
    /// The file that is damaged, or whose need is not met.
    pub file: PathBuf,
    pub problem: Problem,
}

#[derive(Debug)]
pub enum Problem {
    Damaged(elf::Error),
    MissingLibrary(String),
    MissingVersion(VersionNeed),
    UndefinedSymbols(Vec<Undefined>),
}

#[derive(Debug)]
pub struct Undefined {
    pub name: String,
    pub version: Option<VersionNeed>,
}

/// A file that the process has mapped.
#[derive(Clone)]
pub struct Object {
    pub path: PathBuf,
    pub library: Rc<Library<File>>,
    pub route: Route,
    identity: (u64, u64),
    /// Its SONAME and the names it was asked for by. A later request for one of them gets this file.
    names: Vec<String>,
    /// The object whose DT_NEEDED brought it in, and whose RPATH it inherits.
    parent: Option<usize>,
    dependencies: Vec<usize>,
    /// Libraries that it needs and did not get.
    lacks: Vec<String>,
}

/// Cloning a process is cheap, and lets a load be tried and forgotten.
#[derive(Clone)]
pub struct Process {
    pub search: Rc<Search>,
    objects: Vec<Object>,
    /// The objects whose symbols every library sees.
    global: Vec<usize>,
}

impl Process {
    /// The process as it is when `program` reaches its `main`.
    pub fn start(program: &Path, search: Search) -> Result<Self, Fault> {
        let mut process = Self { search: Rc::new(search), objects: Vec::new(), global: Vec::new() };
        // For a program, unlike a library, $ORIGIN follows symbolic links.
        let program = program.canonicalize().unwrap_or_else(|_| program.to_owned());
        process.map(&program, Route::Path, None).map_err(|error| damaged(&program, error))?;
        for name in Rc::clone(&process.search).preload.iter() {
            // The loader only warns of a preload that it cannot open.
            if let Ok(index @ 1..) = process.find(name, 0) {
                process.objects[index].route = Route::Preload;
                process.objects[0].dependencies.push(index);
            }
        }
        let mut faults = process.map_dependencies(0);
        process.global = process.scope_of(0);
        faults.pop().map_or(Ok(process), Err)
    }

    /// Opens a library with RTLD_LOCAL, as Python opens an extension.
    pub fn open(&mut self, path: &Path) -> Vec<Fault> {
        let first_new = self.objects.len();
        let root = match self.map(path, Route::Path, None) {
            Ok(root) => root,
            Err(error) => return vec![damaged(path, error)],
        };
        let mut faults = self.map_dependencies(first_new);
        let mut scope = self.scope_of(root);
        scope.extend(&self.global);
        for object in &self.objects[first_new..] {
            let versions = self.missing_versions(object);
            if versions.is_empty() {
                faults.extend(self.undefined_symbols(object, &scope).unwrap_or_else(Some));
            }
            faults.extend(versions);
        }
        faults
    }

    /// Opens a library with RTLD_GLOBAL.
    pub fn open_global(&mut self, path: &Path) -> Vec<Fault> {
        let faults = self.open(path);
        if let Some(root) = self.objects.iter().position(|object| object.path == path) {
            self.global.extend(self.scope_of(root));
        }
        faults
    }

    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    pub fn by_name(&self, name: &str) -> Option<&Object> {
        self.index_of(name).map(|index| &self.objects[index])
    }

    pub fn by_path(&self, path: &Path) -> Option<&Object> {
        self.objects.iter().find(|object| object.path == path)
    }

    fn index_of(&self, name: &str) -> Option<usize> {
        self.objects.iter().position(|object| object.names.iter().any(|known| known == name))
    }

    fn map(
        &mut self,
        path: &Path,
        route: Route,
        parent: Option<usize>,
    ) -> Result<usize, elf::Error> {
        let file = open_file(path)?;
        let metadata = file.metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        if let Some(index) = self.objects.iter().position(|object| object.identity == identity) {
            return Ok(index);
        }
        let library = Rc::new(Library::read(file)?);
        let names = library.linkage.soname.iter().cloned().collect();
        let (dependencies, lacks) = Default::default();
        self.objects.push(Object {
            path: path.into(),
            library,
            route,
            identity,
            names,
            parent,
            dependencies,
            lacks,
        });
        Ok(self.objects.len() - 1)
    }

    /// Maps, breadth first, all that the objects from `first` on need.
    fn map_dependencies(&mut self, first: usize) -> Vec<Fault> {
        let mut faults = Vec::new();
        let mut index = first;
        while let Some(library) = self.objects.get(index).map(|object| Rc::clone(&object.library)) {
            for name in &library.linkage.needed {
                match self.find(name, index) {
                    Ok(found) => self.objects[index].dependencies.push(found),
                    Err(fault) => {
                        self.objects[index].lacks.push(name.clone());
                        faults.push(fault);
                    }
                }
            }
            index += 1;
        }
        faults
    }

    fn find(&mut self, name: &str, needed_by: usize) -> Result<usize, Fault> {
        if let Some(index) = self.index_of(name) {
            return Ok(index);
        }
        for (path, route) in self.candidates(name, needed_by) {
            match self.map(&path, route, Some(needed_by)) {
                Ok(index) => {
                    self.objects[index].names.push(name.into());
                    return Ok(index);
                }
                Err(elf::Error::Io(_) | elf::Error::Foreign) => {}
                Err(error) => return Err(damaged(&path, error)),
            }
        }
        Err(Fault {
            file: self.objects[needed_by].path.clone(),
            problem: Problem::MissingLibrary(name.into()),
        })
    }

    fn candidates(&self, name: &str, needed_by: usize) -> Vec<(PathBuf, Route)> {
        let object = &self.objects[needed_by];
        if name.contains('/') {
            return folders(name.as_ref(), &object.path)
                .into_iter()
                .map(|path| (path, Route::Path))
                .collect();
        }
        let runpath = object.library.linkage.runpath.as_ref();
        let mut lists = Vec::new();
        if runpath.is_none() {
            let ancestors =
                std::iter::successors(Some(needed_by), |&index| self.objects[index].parent);
            for ancestor in ancestors.chain([0]).map(|index| &self.objects[index]) {
                lists.extend(
                    ancestor
                        .library
                        .linkage
                        .rpath
                        .as_ref()
                        .map(|list| (list, ancestor, Route::Embedded)),
                );
            }
        }
        lists.push((&self.search.library_path, &self.objects[0], Route::LibraryPath));
        lists.extend(runpath.map(|list| (list, object, Route::Embedded)));
        lists
            .into_iter()
            .flat_map(|(list, origin, route)| {
                folders(list, &origin.path)
                    .into_iter()
                    .map(move |folder| (folder.join(name), route))
            })
            .chain(self.search.system(name).map(|path| (path, Route::System)))
            .collect()
    }

    /// `root` and everything it needs, however indirectly.
    fn scope_of(&self, root: usize) -> Vec<usize> {
        let mut scope = vec![root];
        let mut next = 0;
        while let Some(&index) = scope.get(next) {
            for dependency in &self.objects[index].dependencies {
                if !scope.contains(dependency) {
                    scope.push(*dependency);
                }
            }
            next += 1;
        }
        scope
    }

    fn missing_versions(&self, object: &Object) -> Vec<Fault> {
        let needs = object.library.linkage.version_needs.iter().filter(|need| !need.weak);
        needs
            .filter(|need| {
                // A library that has no versions at all passes, with a warning.
                self.by_name(&need.library).is_some_and(|provider| {
                    let defined = &provider.library.linkage.versions;
                    !defined.is_empty() && !defined.values().any(|name| *name == need.name)
                })
            })
            .map(|need| Fault {
                file: object.path.clone(),
                problem: Problem::MissingVersion(need.clone()),
            })
            .collect()
    }

    /// `Err` is damage that the look-ups came upon.
    fn undefined_symbols(&self, object: &Object, scope: &[usize]) -> Result<Option<Fault>, Fault> {
        let mut providers: Vec<&Object> = scope.iter().map(|&index| &self.objects[index]).collect();
        let mut undefined = Vec::new();
        for import in object.library.imports().map_err(|error| damaged(&object.path, error))? {
            match provider_of(&import, &providers)? {
                // Only whether a symbol is defined matters, so the busy providers may go first.
                Some(position) => providers[..=position].rotate_right(1),
                None => undefined.push(import),
            }
        }
        let absent: Vec<&String> = providers.iter().flat_map(|provider| &provider.lacks).collect();
        undefined.retain(|import| !absent.iter().any(|library| might_define(library, import)));
        if undefined.is_empty() {
            return Ok(None);
        }
        let used =
            object.library.relocated_symbols().map_err(|error| damaged(&object.path, error))?;
        let symbols: Vec<_> = undefined
            .into_iter()
            .filter(|import| used.contains(&import.index))
            .map(|import| Undefined {
                name: String::from_utf8_lossy(&import.name).into_owned(),
                version: import.version.cloned(),
            })
            .collect();
        Ok((!symbols.is_empty()).then(|| Fault {
            file: object.path.clone(),
            problem: Problem::UndefinedSymbols(symbols),
        }))
    }
}

fn provider_of(import: &Import<'_>, providers: &[&Object]) -> Result<Option<usize>, Fault> {
    for (position, provider) in providers.iter().enumerate() {
        if provider.library.defines(import).map_err(|error| damaged(&provider.path, error))? {
            return Ok(Some(position));
        }
    }
    Ok(None)
}

/// Whether a library that could not be mapped may be why `import` is undefined.
fn might_define(library: &str, import: &Import<'_>) -> bool {
    let name = String::from_utf8_lossy(&import.name);
    match import.version {
        Some(version) => version.library == library,
        None if is_torch_library(library) => true,
        None if is_driver_library(library) => name.starts_with("cu") || name.starts_with("nvml"),
        None => !symbol::is_torch(&name),
    }
}

pub fn is_torch_library(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name);
    ["libtorch", "libc10", "libshm"].contains(&stem.split('_').next().unwrap_or(stem))
}

/// The libraries that come with NVIDIA's driver, and with no wheel.
pub fn is_driver_library(name: &str) -> bool {
    name.starts_with("libcuda.so") || name.starts_with("libnvidia-")
}

/// Opens a regular file, without waiting on a FIFO that has taken its name.
pub fn open_file(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(file)
}

fn damaged(file: &Path, error: elf::Error) -> Fault {
    Fault { file: file.into(), problem: Problem::Damaged(error) }
}
