//! Follows the imports that are certain to run, from each component of the stack.
//!
//! An import inside a function, a `try` or an `if` is not followed, so nothing that a package treats
//! as optional can raise an alarm. The exceptions are in `Graph::runs`.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;

use super::finder::{Code, Finder, Module};
use super::optional;
use super::source::{self, Guard, Import, Outline};
use crate::knowledge::imports::{Component, IMPORTS};
use crate::survey::joined;
use crate::survey::native::open_file;

/// The largest sources in the stack are a few megabytes; anything larger is not followed.
const SOURCE_LIMIT: u64 = 32 << 20;

/// Where an import statement is.
#[derive(Clone, Debug)]
pub struct Site {
    pub importer: Rc<str>,
    pub offset: usize,
    /// In a `try`, so that the failure comes only when the name is used.
    pub tried: bool,
}

/// Something that may stop an import. `suspects` decides whether it does.
#[derive(Debug)]
pub struct Suspect {
    pub component: &'static str,
    /// `None` for the entry points themselves.
    pub site: Option<Site>,
    pub module: String,
    pub doubt: Doubt,
}

#[derive(Debug)]
pub enum Doubt {
    NotFound,
    /// The module must define these.
    Names(Vec<String>),
    Unusable(String),
}

pub struct Graph<'a> {
    pub finder: Finder<'a>,
    modules: HashMap<String, Option<Rc<Module>>>,
    reached: HashSet<String>,
    pending: Vec<(Rc<str>, Rc<Module>)>,
    identifiers: HashMap<PathBuf, Rc<HashSet<String>>>,
    /// Whether sglang's `if _is_cuda:` blocks will run.
    on_cuda: bool,
    /// The optional packages that transformers will find.
    available: HashSet<String>,
    /// Whether import hooks may lead to source that is worth following. Asking them costs a process.
    editable: bool,
    component: &'static str,
    extensions: Vec<PathBuf>,
    /// Top-level packages that add to `sys.path` while they are imported.
    pub path_extenders: HashSet<String>,
    pub suspects: Vec<Suspect>,
}

impl<'a> Graph<'a> {
    pub fn new(mut finder: Finder<'a>) -> Self {
        let editable = finder.python.distributions.iter().any(|distribution| distribution.editable);
        if editable {
            let components: Vec<_> =
                IMPORTS.components.iter().map(|component| &*component.module).collect();
            finder.ask_hooks(&components);
        }
        let mut graph = Self {
            editable,
            available: HashSet::new(),
            on_cuda: finder.python.torch.get().is_some_and(|torch| torch.cuda.is_some()),
            finder,
            modules: HashMap::new(),
            reached: HashSet::new(),
            pending: Vec::new(),
            identifiers: HashMap::new(),
            component: "",
            extensions: Vec::new(),
            path_extenders: HashSet::new(),
            suspects: Vec::new(),
        };
        graph.available = optional::available(&mut graph);
        graph
    }

    /// The component's top-level module, if it is installed. A folder left by an uninstall is not.
    pub fn locate(&mut self, name: &str) -> Option<Rc<Module>> {
        self.find(name).filter(|module| module.code != Code::Namespace)
    }

    /// Returns the extension modules that no earlier component reached.
    pub fn walk(&mut self, component: &'static Component) -> Vec<PathBuf> {
        self.component = &component.module;
        for name in component.entry_points().chain(component.lazily.iter().cloned()) {
            self.reach(&name, None);
            while !self.pending.is_empty() {
                let wave = std::mem::take(&mut self.pending);
                let modules: Vec<&Module> = wave.iter().map(|(_, module)| &**module).collect();
                for ((name, module), outline) in wave.iter().zip(outlines(&modules)) {
                    self.follow(name, module, outline);
                }
            }
        }
        std::mem::take(&mut self.extensions)
    }

    pub fn find(&mut self, name: &str) -> Option<Rc<Module>> {
        if let Some(known) = self.modules.get(name) {
            return known.clone();
        }
        let found = match name.rsplit_once('.') {
            None => self
                .finder
                .top_level(name)
                .or_else(|| self.editable.then(|| self.finder.through_hooks(name))?),
            Some((parent, leaf)) => self.find(parent).and_then(|parent| {
                let found = self.finder.within(&parent.folders, leaf)?;
                Some(Module { hooked: parent.hooked, ..found })
            }),
        };
        self.modules.entry(name.into()).or_insert(found.map(Rc::new)).clone()
    }

    pub fn reached(&self) -> impl Iterator<Item = (&str, &Module)> {
        self.reached
            .iter()
            .filter_map(|name| Some((name.as_str(), self.modules.get(name)?.as_deref()?)))
    }

    pub fn has_reached(&self, name: &str) -> bool {
        self.reached.contains(name)
    }

    /// The top-level modules that were asked for, whether or not they were found.
    pub fn top_levels(&self) -> BTreeSet<String> {
        self.modules.keys().filter(|name| !name.contains('.')).cloned().collect()
    }

    /// The identifiers in the module-level statements of a source file.
    pub fn identifiers(&mut self, file: &Path) -> Rc<HashSet<String>> {
        let read = || {
            Rc::new(
                source::identifiers(&read_source(file).unwrap_or_default())
                    .map(String::from)
                    .collect(),
            )
        };
        Rc::clone(self.identifiers.entry(file.into()).or_insert_with(read))
    }

    /// Imports `name` and the packages above it.
    fn reach(&mut self, name: &str, site: Option<&Site>) -> Option<Rc<Module>> {
        if self.reached.contains(name) {
            return self.find(name);
        }
        if let Some((parent, _)) = name.rsplit_once('.') {
            self.reach(parent, site)?;
        }
        let Some(module) = self.find(name) else {
            self.suspect(name, site, Doubt::NotFound);
            return None;
        };
        self.reached.insert(name.into());
        self.pending.push((name.into(), Rc::clone(&module)));
        Some(module)
    }

    fn follow(&mut self, name: &Rc<str>, module: &Module, outline: Result<Outline, String>) {
        if let Code::Extension(file) = &module.code {
            self.extensions.push(file.clone());
        }
        let outline = match outline {
            Ok(outline) => outline,
            Err(why) => return self.suspect(name, None, Doubt::Unusable(why)),
        };
        if outline.extends_path {
            self.path_extenders.insert(top_of(name).into());
        }
        for import in outline.imports {
            if self.runs(name, &import)
                && let Some(target) = absolute(name, module, &import.module)
            {
                let site = Site {
                    importer: Rc::clone(name),
                    offset: import.offset,
                    tried: import.guard == Guard::Tried,
                };
                self.import(&target, import.names, &site);
            }
        }
    }

    fn runs(&mut self, importer: &str, import: &Import) -> bool {
        let in_sglang = top_of(importer) == "sglang";
        let is_available =
            |name| top_of(importer) == "transformers" && self.available.contains(name);
        match import.guard {
            _ if !import.if_available.iter().all(is_available) => false,
            Guard::Always => true,
            Guard::OnCuda => in_sglang && self.on_cuda,
            // sglang hides this failure at first, and later says that kt-kernel is not installed.
            Guard::Tried => {
                in_sglang
                    && top_of(&import.module) == "kt_kernel"
                    && self.locate("kt_kernel").is_some()
            }
            Guard::Conditional => false,
        }
    }

    fn import(&mut self, target: &str, mut names: Vec<String>, site: &Site) {
        let Some(module) = self.reach(target, Some(site)) else { return };
        names.retain(|name| name != "*" && !self.import_submodule(target, &module, name, site));
        if !names.is_empty() {
            self.suspect(target, Some(site), Doubt::Names(names));
        }
    }

    /// Whether `from package import name` names a submodule.
    fn import_submodule(
        &mut self,
        package: &str,
        module: &Module,
        name: &str,
        site: &Site,
    ) -> bool {
        if module.folders.is_empty() {
            return false;
        }
        let submodule = format!("{package}.{name}");
        if self.find(&submodule).is_none() {
            let foreign = self.finder.foreign_extension(&module.folders, name).is_some();
            if foreign {
                self.suspect(&submodule, Some(site), Doubt::NotFound);
            }
            return foreign;
        }
        // A name that the package binds itself, perhaps to a fallback, wins over the submodule.
        let bound = !self.reached.contains(&submodule)
            && *site.importer != *package
            && matches!(&module.code, Code::Source(file) if self.identifiers(file).contains(name));
        if !bound {
            self.reach(&submodule, Some(site));
        }
        true
    }

    fn suspect(&mut self, module: &str, site: Option<&Site>, doubt: Doubt) {
        self.suspects.push(Suspect {
            component: self.component,
            site: site.cloned(),
            module: module.into(),
            doubt,
        });
    }
}

/// The outline of each module, read on several threads when there are enough of them.
fn outlines(modules: &[&Module]) -> Vec<Result<Outline, String>> {
    const FILES_FOR_A_THREAD: usize = 12;
    static THREADS: LazyLock<usize> = LazyLock::new(|| {
        std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4))
    });
    let read =
        |share: &[&Module]| share.iter().map(|module| outline_of(module)).collect::<Vec<_>>();
    let mut shares = modules.chunks(modules.len().div_ceil(*THREADS).max(FILES_FOR_A_THREAD));
    std::thread::scope(|threads| {
        let own = shares.next().unwrap_or_default();
        let others: Vec<_> = shares.map(|share| threads.spawn(move || read(share))).collect();
        read(own).into_iter().chain(others.into_iter().flat_map(joined)).collect()
    })
}

/// `Err` says why the module can never be imported.
fn outline_of(module: &Module) -> Result<Outline, String> {
    let Code::Source(file) = &module.code else { return Ok(Outline::default()) };
    let text = read_source(file).map_err(|error| format!("cannot be read: {error}"))?;
    if memchr::memchr(0, &text).is_some() {
        return Err("holds NUL bytes, which Python refuses".into());
    }
    let outline = source::outline(&text);
    match outline.raises.map(|offset| source::line_at(&text, offset)) {
        Some((line, statement)) => Err(format!("always stops at line {line}: {statement}")),
        None => Ok(outline),
    }
}

pub fn top_of(module: &str) -> &str {
    module.split_once('.').map_or(module, |(top, _)| top)
}

/// The absolute name of `target`, which may be relative to the module `name`.
pub fn absolute(name: &str, module: &Module, target: &str) -> Option<String> {
    const DEEPEST: usize = 32;
    let relative = target.trim_start_matches('.');
    let dots = target.len() - relative.len();
    let mut parts: Vec<&str> = Vec::new();
    if dots > 0 {
        parts.extend(name.split('.'));
        let up = if module.folders.is_empty() { dots } else { dots - 1 };
        parts.truncate(parts.len().checked_sub(up).filter(|&left| left > 0)?);
    }
    parts.extend(relative.split('.').filter(|part| !part.is_empty()));
    (1..=DEEPEST).contains(&parts.len()).then(|| parts.join("."))
}

pub fn read_source(path: &Path) -> io::Result<Vec<u8>> {
    let file = open_file(path)?;
    let size = file.metadata()?.len();
    if size > SOURCE_LIMIT {
        return Ok(Vec::new());
    }
    let mut text = vec![0; size as usize];
    (&file).read_exact(&mut text)?;
    Ok(text)
}
