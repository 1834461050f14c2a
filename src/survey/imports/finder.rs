//! Finds modules on the search path as Python's own finder does, without importing them.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use serde::Deserialize;

use super::suspects::read_text;
use crate::process;
use crate::survey::Vars;
use crate::survey::python::Python;

const PROBE: &str = include_str!("../../../probes/find_module.py");
const DEADLINE: Duration = Duration::from_secs(10);
/// Each question starts the interpreter, and a gutted environment could raise hundreds.
const MAX_QUESTIONS: usize = 16;
/// Modules that every interpreter has, with no file and without listing them as built in.
const ALWAYS_THERE: [&str; 3] = ["__main__", "_frozen_importlib", "_frozen_importlib_external"];

#[derive(Clone, Debug, Default)]
pub struct Module {
    pub code: Code,
    /// Where its submodules are; empty if it is not a package.
    pub folders: Vec<PathBuf>,
    /// An import hook supplies it, so its submodules may come from anywhere.
    pub hooked: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Code {
    Source(PathBuf),
    Extension(PathBuf),
    /// Folders without an `__init__.py`.
    Namespace,
    /// Built in, bytecode only, or in an archive.
    #[default]
    Opaque,
}

impl Module {
    pub fn file(&self) -> Option<&Path> {
        match &self.code {
            Code::Source(file) | Code::Extension(file) => Some(file),
            Code::Namespace | Code::Opaque => None,
        }
    }

    /// Its Python source. Cython and mypyc builds ship that beside the extension.
    pub fn source(&self) -> Option<PathBuf> {
        match &self.code {
            Code::Extension(file) => {
                let source = file.with_file_name(file.file_prefix()?).with_extension("py");
                // setuptools' stubs have the same place, and only load the extension.
                let text = read_text(&source);
                (!text.is_empty() && !text.contains("__bootstrap__")).then_some(source)
            }
            _ => self.file().map(Into::into),
        }
    }
}

/// The interpreter's answer about one top-level module.
#[derive(Deserialize)]
struct Spec {
    origin: Option<PathBuf>,
    folders: Vec<PathBuf>,
}

impl From<Spec> for Module {
    fn from(spec: Spec) -> Self {
        let code = match spec.origin.filter(|origin| origin.is_file()) {
            Some(file) if file.extension().is_some_and(|kind| kind == "py") => Code::Source(file),
            Some(file) if file.extension().is_some_and(|kind| kind == "so") => {
                Code::Extension(file)
            }
            _ => Code::Opaque,
        };
        Self { code, folders: spec.folders, hooked: true }
    }
}

pub struct Finder<'a> {
    pub python: &'a Python,
    vars: &'a Vars,
    pub search_path: &'a [PathBuf],
    listings: HashMap<PathBuf, Rc<BTreeSet<String>>>,
    hooked: HashMap<String, Option<Module>>,
    questions: usize,
}

/// `sys.path` as `python -m` has it, with the current folder first.
pub fn search_path(python: &Python, vars: &Vars) -> Vec<PathBuf> {
    let safe = python.minor_version() >= (3, 11)
        && vars.get("PYTHONSAFEPATH").is_some_and(|value| !value.is_empty());
    let mut path: Vec<PathBuf> = python.folders().collect();
    if let (false, Ok(current)) = (safe, std::env::current_dir())
        && !path.iter().any(|entry| entry.canonicalize().is_ok_and(|entry| entry == current))
    {
        path.insert(0, current);
    }
    path
}

impl<'a> Finder<'a> {
    pub fn new(python: &'a Python, vars: &'a Vars, search_path: &'a [PathBuf]) -> Self {
        Self {
            python,
            vars,
            search_path,
            listings: HashMap::new(),
            hooked: HashMap::new(),
            questions: 0,
        }
    }

    pub fn top_level(&mut self, name: &str) -> Option<Module> {
        if ALWAYS_THERE.contains(&name)
            || self.python.builtin_modules.iter().any(|builtin| builtin == name)
        {
            return Some(Module::default());
        }
        self.within(self.search_path, name)
    }

    /// The first real module called `name` in `folders`, else the namespace that they make up.
    pub fn within(&mut self, folders: &[PathBuf], name: &str) -> Option<Module> {
        let mut portions = Vec::new();
        for folder in folders {
            let package = self
                .listing(folder)
                .contains(name)
                .then(|| folder.join(name))
                .filter(|path| path.is_dir());
            if let Some(package) = &package
                && let Some(code) = self.code_in(package, "__init__")
            {
                return Some(Module { code, folders: vec![package.clone()], hooked: false });
            }
            if let Some(code) = self.code_in(folder, name) {
                return Some(Module { code, ..Module::default() });
            }
            portions.extend(package);
        }
        (!portions.is_empty()).then_some(Module {
            code: Code::Namespace,
            folders: portions,
            hooked: false,
        })
    }

    /// An extension called `name` that is for another Python, so that this one does not see it.
    pub fn foreign_extension(&mut self, folders: &[PathBuf], name: &str) -> Option<PathBuf> {
        let prefix = format!("{name}.");
        folders.iter().find_map(|folder| {
            let listing = self.listing(folder);
            let mut candidates =
                listing.range(prefix.clone()..).take_while(|file| file.starts_with(&prefix));
            candidates
                .find(|file| file.ends_with(".so") || file.ends_with(".pyd"))
                .map(|file| folder.join(file))
        })
    }

    /// A top-level module as the interpreter's import hooks find it. They know editable installs,
    /// archives and shims.
    pub fn through_hooks(&mut self, name: &str) -> Option<Module> {
        if !self.hooked.contains_key(name) {
            self.ask_hooks(&[name]);
        }
        // Where the interpreter could not be asked, the module is taken to exist.
        self.hooked.get(name).cloned().unwrap_or(Some(Module { hooked: true, ..Module::default() }))
    }

    pub fn ask_hooks(&mut self, names: &[&str]) {
        self.questions += 1;
        if self.questions > MAX_QUESTIONS {
            return;
        }
        let finished = process::ask(&mut self.python.probe(PROBE, self.vars), &names, DEADLINE);
        let specs: Vec<Option<Spec>> =
            finished.map(|finished| finished.replies()).unwrap_or_default();
        let modules = specs.into_iter().map(|spec| spec.map(Module::from));
        self.hooked.extend(names.iter().map(|name| name.to_string()).zip(modules));
    }

    fn code_in(&mut self, folder: &Path, stem: &str) -> Option<Code> {
        let listing = self.listing(folder);
        let file =
            |suffix: &str| listing.get(&format!("{stem}{suffix}")).map(|name| folder.join(name));
        (self.python.extension_suffixes.iter().find_map(|suffix| file(suffix)).map(Code::Extension))
            .or_else(|| file(".py").map(Code::Source))
            .or_else(|| file(".pyc").map(|_| Code::Opaque))
    }

    fn listing(&mut self, folder: &Path) -> Rc<BTreeSet<String>> {
        if let Some(listing) = self.listings.get(folder) {
            return Rc::clone(listing);
        }
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let listing =
            Rc::new(entries.filter_map(|entry| entry.file_name().into_string().ok()).collect());
        self.listings.insert(folder.into(), Rc::clone(&listing));
        listing
    }
}
