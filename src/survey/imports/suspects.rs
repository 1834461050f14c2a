//! Decides which of the graph's suspects really stop an import. Python can make modules and names
//! in many ways, so wherever a package might, the suspect goes free.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::finder::{Code, Module};
use super::graph::{Doubt, Graph, Site, Suspect, absolute, read_source, top_of};
use super::source;
use crate::formats::text;
use crate::knowledge::imports::IMPORTS;
use crate::survey::integrity::{InstalledFile, Records};

const MAX_FAULTS: usize = 40;
/// Module-level use of one of these can bind any name.
const BINDS_ANYTHING: [&str; 8] =
    ["__getattr__", "__dict__", "exec", "globals", "locals", "modules", "setattr", "vars"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ImportFault {
    pub component: String,
    pub module: String,
    pub problem: Problem,
    /// The file that is missing or at fault; for an absent submodule, that of its package.
    pub culprit: Option<InstalledFile>,
    pub statement: Option<Statement>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    #[default]
    MissingModule,
    MissingName(String),
    /// The module is there, compiled for another Python.
    WrongPython,
    Unusable(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Statement {
    pub module: String,
    pub file: InstalledFile,
    pub line: usize,
    pub text: String,
    /// In a `try`, so that the failure comes only when the name is used.
    pub tried: bool,
}

pub struct Court<'a, 'b> {
    pub graph: &'b mut Graph<'a>,
    pub records: &'b Records<'b>,
    pub faults: Vec<ImportFault>,
}

type Conviction = (String, Problem, Option<PathBuf>);

impl Court<'_, '_> {
    /// Judges the suspects, but leaves pending the names that a package imports from itself unless it
    /// is `unsound`: a release that is as it was published agrees with itself.
    pub fn hear(&mut self, unsound: &BTreeSet<String>) {
        let is_due = |suspect: &mut Suspect| match (&suspect.doubt, &suspect.site) {
            (Doubt::Names(_), Some(site)) => {
                let package = top_of(&suspect.module);
                package != top_of(&site.importer) || unsound.contains(package)
            }
            _ => true,
        };
        let due: Vec<Suspect> = self.graph.suspects.extract_if(.., is_due).collect();
        for suspect in due {
            if self.faults.len() == MAX_FAULTS {
                break;
            }
            let Some((module, problem, culprit)) = self.convict(&suspect) else { continue };
            if self.faults.iter().any(|fault| fault.module == module && fault.problem == problem) {
                continue;
            }
            let statement = suspect.site.and_then(|site| self.statement(&site));
            let culprit = culprit.map(|file| self.records.describe(&file));
            let component = suspect.component.into();
            self.faults.push(ImportFault { component, module, problem, culprit, statement });
        }
    }

    fn convict(&mut self, suspect: &Suspect) -> Option<Conviction> {
        let name = &suspect.module;
        match (&suspect.doubt, &suspect.site) {
            (Doubt::Unusable(why), _) => {
                Some((name.clone(), Problem::Unusable(why.clone()), self.file_of(name)))
            }
            (Doubt::NotFound, site) => self.absent_module(name, site.as_ref()),
            (Doubt::Names(names), Some(site)) => {
                names.iter().find_map(|wanted| self.absent_name(name, wanted, site))
            }
            (Doubt::Names(_), None) => None,
        }
    }

    fn absent_module(&mut self, name: &str, site: Option<&Site>) -> Option<Conviction> {
        if let Some(proven) = self.proven_absent(name) {
            return Some(proven);
        }
        // Entry points differ between releases, so only a RECORD can say that one should exist.
        let importer = &site?.importer;
        let Some((parent, leaf)) = name.rsplit_once('.') else {
            let excused = self.graph.path_extenders.contains(top_of(importer))
                || self
                    .sources_above(importer)
                    .iter()
                    .any(|text| registers_module(text, name, false))
                || self.graph.finder.through_hooks(name).is_some();
            return (!excused).then(|| (name.into(), Problem::MissingModule, None));
        };
        let package = self.graph.find(parent)?;
        let excused = package.hooked
            || package.file().is_some_and(|file| self.is_standard(file))
            || matches!(package.code, Code::Extension(_) | Code::Opaque)
            || self.sources_above(parent).iter().any(|text| registers_module(text, leaf, true));
        (!excused).then(|| (name.into(), Problem::MissingModule, package.file().map(Into::into)))
    }

    /// A module that is missing beyond doubt, as a RECORD lists it or it is there for another Python.
    fn proven_absent(&mut self, name: &str) -> Option<Conviction> {
        let (package, leaf) = match name.rsplit_once('.') {
            Some((parent, leaf)) => (Some(self.graph.find(parent)?), leaf),
            None => (None, name),
        };
        let finder = &mut self.graph.finder;
        if let Some(listed) = self.records.file_of_module(name, &finder.python.extension_suffixes) {
            // If the listed file is there, a package of the same name hides it.
            let culprit =
                if listed.exists() { package?.file().map(Into::into) } else { Some(listed) };
            return Some((name.into(), Problem::MissingModule, culprit));
        }
        let folders = package.as_ref().map_or(finder.search_path, |package| &package.folders);
        Some((name.into(), Problem::WrongPython, Some(finder.foreign_extension(folders, leaf)?)))
    }

    fn absent_name(&mut self, name: &str, wanted: &str, site: &Site) -> Option<Conviction> {
        let module = self.graph.find(name)?;
        if wanted.starts_with("__") || module.file().is_some_and(|file| self.is_standard(file)) {
            return None;
        }
        // In `from . import x` the statement itself would pass for a binding of x.
        let own_statement = *site.importer == *name;
        if !own_statement && self.binds(name, &module, wanted, &mut HashSet::new()) {
            return None;
        }
        let submodule = format!("{name}.{wanted}");
        if let Some(proven) = self.proven_absent(&submodule) {
            return Some(proven);
        }
        // A folder of type stubs is imported in place of an extension that is not there.
        if module.code == Code::Namespace
            && let Some(proven) = self.proven_absent(name)
        {
            return Some(proven);
        }
        let excused = match &module.code {
            _ if own_statement || module.hooked && module.code == Code::Namespace => true,
            Code::Namespace => {
                self.sources_above(name).iter().any(|text| registers_module(text, wanted, true))
            }
            _ => {
                self.may_bind(name, &module, wanted, &mut HashSet::new())
                    || self.is_patched_in(wanted, &site.importer)
            }
        };
        (!excused).then(|| {
            (name.into(), Problem::MissingName(wanted.into()), module.file().map(Into::into))
        })
    }

    /// Whether `wanted` is plainly among the names of the module or of those it imports with `*`.
    fn binds(
        &mut self,
        name: &str,
        module: &Module,
        wanted: &str,
        seen: &mut HashSet<String>,
    ) -> bool {
        let Some(file) = &module.source() else { return module.code != Code::Namespace };
        if self.graph.identifiers(file).contains(wanted) {
            return true;
        }
        // Lazy packages import hundreds of modules with `*`, for type checkers only.
        if self.is_dynamic(name, file) {
            return true;
        }
        self.any_star_source(name, module, seen, |court, name, module, seen| {
            court.binds(name, module, wanted, seen)
        })
    }

    fn is_dynamic(&mut self, name: &str, file: &Path) -> bool {
        let identifiers = self.graph.identifiers(file);
        !IMPORTS.lazy_packages.iter().any(|lazy| lazy == name)
            && BINDS_ANYTHING.iter().any(|word| identifiers.contains(*word))
    }

    /// Whether a function of the module, or one that it calls with its own name, could bind `wanted`.
    fn may_bind(
        &mut self,
        name: &str,
        module: &Module,
        wanted: &str,
        seen: &mut HashSet<String>,
    ) -> bool {
        let Some(text) = module.source().map(|file| read_text(&file)) else { return false };
        let may = if IMPORTS.lazy_packages.iter().any(|lazy| lazy == name) {
            text.contains(&format!("\"{wanted}\"")) || text.contains(&format!("'{wanted}'"))
        } else {
            text.lines().map(str::trim_start).any(|line| {
                line.contains("globals()")
                    || (line.starts_with("global ") && line.contains(wanted))
                    || ((line.contains("__name__)") || line.contains("[__name__]"))
                        && !line.contains(".__name__")
                        && !line.contains("ogger("))
            })
        };
        may || self.any_star_source(name, module, seen, |court, name, module, seen| {
            court.may_bind(name, module, wanted, seen)
        })
    }

    /// Whether `test` holds for a module that this one imports with `*`, or one cannot be found.
    fn any_star_source(
        &mut self,
        name: &str,
        module: &Module,
        seen: &mut HashSet<String>,
        test: impl Fn(&mut Self, &str, &Module, &mut HashSet<String>) -> bool,
    ) -> bool {
        const MOST_MODULES: usize = 200;
        let text = module.source().and_then(|file| read_source(&file).ok()).unwrap_or_default();
        let stars =
            source::outline(&text).imports.into_iter().filter(|import| import.names == ["*"]);
        stars.filter_map(|import| absolute(name, module, &import.module)).any(|source| {
            seen.len() > MOST_MODULES
                || seen.insert(source.clone())
                    && self
                        .graph
                        .find(&source)
                        .is_none_or(|module| test(self, &source, &module, seen))
        })
    }

    /// Whether the importing package sets the name on another's module itself, as shims do.
    fn is_patched_in(&self, wanted: &str, importer: &str) -> bool {
        let (assigned, quoted) = (format!(".{wanted} = "), format!("\"{wanted}\""));
        let own = self.graph.reached().filter(|(name, _)| top_of(name) == top_of(importer));
        own.filter_map(|(_, module)| module.file()).map(read_text).any(|text| {
            text.contains(wanted)
                && text.lines().any(|line| {
                    line.contains(&assigned) || line.contains("setattr(") && line.contains(&quoted)
                })
        })
    }

    fn is_standard(&self, file: &Path) -> bool {
        let inside = file.strip_prefix(text::to_path(&self.graph.finder.python.stdlib));
        inside.is_ok_and(|inside| {
            !inside.starts_with("site-packages") && !inside.starts_with("dist-packages")
        })
    }

    fn file_of(&mut self, name: &str) -> Option<PathBuf> {
        self.graph.find(name)?.file().map(Into::into)
    }

    /// The source of the module and of each package above it.
    fn sources_above(&mut self, name: &str) -> Vec<String> {
        let names = std::iter::successors(Some(name), |name| Some(name.rsplit_once('.')?.0));
        names.filter_map(|name| self.file_of(name)).map(|file| read_text(&file)).collect()
    }

    fn statement(&mut self, site: &Site) -> Option<Statement> {
        let file = self.file_of(&site.importer)?;
        let (line, text) = source::line_at(&read_source(&file).ok()?, site.offset);
        let module = site.importer.to_string();
        Some(Statement {
            module,
            file: self.records.describe(&file),
            line,
            text,
            tried: site.tried,
        })
    }
}

/// Whether `source` may put a module called `leaf` into `sys.modules`, or with `computed` one whose
/// name it works out.
fn registers_module(source: &str, leaf: &str, computed: bool) -> bool {
    source.lines().any(|line| {
        let key = line
            .split_once("sys.modules")
            .map(|(_, rest)| rest.split([']', ',']).next().unwrap_or(rest));
        match key.filter(|key| {
            key.starts_with('[') || key.starts_with(".setdefault") || key.starts_with(".update")
        }) {
            Some(key) if key.ends_with(['"', '\'']) && !key[..key.len() - 1].ends_with('}') => {
                key.contains(leaf)
            }
            Some(key) => computed && key != "[__name__",
            None => {
                computed
                    && (line.contains("meta_path") || line.trim_start().starts_with("__path__"))
            }
        }
    })
}

pub fn read_text(file: &Path) -> String {
    let bytes = file.extension().is_some_and(|kind| kind == "py").then(|| read_source(file).ok());
    String::from_utf8_lossy(&bytes.flatten().unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_key_registers_only_itself() {
        let kt_kernel = "sys.modules[f\"{__name__}.kt_kernel_ext\"] = extension";
        assert!(registers_module(kt_kernel, "kt_kernel_ext", true));
        assert!(!registers_module(kt_kernel, "utils", true));
        assert!(!registers_module("sys.modules[__name__] = Lazy()", "utils", true));
        for computed in ["sys.modules[alias] = x", "sys.modules[f'{a}.{b}'] = x", "__path__ = []"] {
            assert!(registers_module(computed, "utils", true));
            assert!(!registers_module(computed, "utils", false));
        }
    }
}
