//! What the checks of imports share: the facts, the names for things, and the usual fixes.

use std::path::Path;

use crate::checks::Context;
use crate::checks::packages::roots;
use crate::knowledge::imports::IMPORTS;
use crate::report::{Action, Finding, Fix, Page, Severity, Skipped, Step, not_applicable};
use crate::survey::imports::{Imports, top_of};
use crate::survey::integrity::{InstalledFile, top_module};
use crate::survey::python::{Dependency, Distribution, Python};

use super::{files, overlap, shadow};

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub cx: &'a Context<'a>,
    pub python: &'a Python,
    pub imports: &'a Imports,
}

/// A finding that says that importing `component` will fail, which a real import can overrule.
pub struct Prediction {
    /// Empty where an import that passes proves nothing.
    pub component: String,
    pub finding: Finding,
}

impl<'a> Case<'a> {
    pub fn new(cx: &'a Context<'a>) -> Result<Self, Skipped> {
        let python = cx.python()?;
        let imports = cx.snapshot.imports.needed("survey of the imports")?;
        if cx.intent.building() && !cx.intent.needs_install() && imports.deep.get().is_none() {
            return not_applicable("a source build imports nothing of the stack");
        }
        if imports.components.is_empty() && imports.damage.is_empty() && imports.shadows.is_empty()
        {
            return not_applicable("no package of the stack is installed");
        }
        Ok(Self { cx, python, imports })
    }

    pub fn has(&self, component: &str) -> bool {
        self.imports.components.iter().any(|installed| installed == component)
    }

    /// An error, unless this environment can do its job without the component.
    pub fn severity(&self, component: &str) -> Severity {
        // kt-kernel brings sgl_kernel along, also for those who only fine-tune.
        let unused = component == "sgl_kernel"
            && !self.has("sglang")
            && self.python.distribution("sgl-kernel").is_none();
        Severity::error_if(
            !unused && !IMPORTS.component(component).is_some_and(|known| known.optional),
        )
    }

    /// A finding with the component as its subject.
    pub fn finding(&self, page: &Page, component: &str, message: String) -> Finding {
        page.finding(self.severity(component), component, message)
    }

    pub fn owner(&self, file: &InstalledFile) -> Option<&'a Distribution> {
        self.python.distribution(file.package.as_ref()?)
    }

    /// `torch 2.9.1`, or the path of a file that no distribution owns.
    pub fn owner_name(&self, file: &InstalledFile) -> String {
        self.owner(file).map_or_else(|| file.path.clone(), ToString::to_string)
    }

    /// What the installed packages ask of `name`, KTransformers' own first, with who asks.
    pub fn demands(&self, name: &str) -> Vec<(&'a Distribution, &'a Dependency)> {
        let askers = roots(self.python).chain(&self.python.distributions);
        askers
            .flat_map(|by| by.requires.iter().map(move |wants| (by, wants)))
            .filter(|(_, wants)| wants.name == name)
            .collect()
    }

    /// The range of `name` that the most demands agree on, earlier ones winning.
    pub fn wanted(&self, name: &str) -> Option<Dependency> {
        let demands = self.demands(name).into_iter().map(|(_, wants)| wants.clone());
        demands.reduce(|agreed, next| agreed.and(&next).unwrap_or(agreed))
    }

    /// The range that is wanted of `name`, if no installed version is within it.
    pub fn unmet(&self, name: &str) -> Option<Dependency> {
        self.wanted(name).filter(|wanted| self.python.matching(wanted).is_none())
    }

    /// Folds `finding` under whatever fault of the installed files accounts for one of `files`.
    pub fn under_damage<'f>(
        &self,
        mut finding: Finding,
        files: impl IntoIterator<Item = &'f InstalledFile>,
    ) -> Finding {
        for file in files {
            for shadow in
                self.imports.shadows.iter().filter(|shadow| shadow::covers(self, shadow, file))
            {
                finding = finding.caused_by_subject(shadow::SHADOWED.page.id, &shadow.module);
            }
            let Some(package) = &file.package else { continue };
            for contest in self
                .imports
                .overlaps
                .iter()
                .filter(|contest| overlap::upsets(self, contest, package))
            {
                finding = finding.caused_by_subject(overlap::OVERWRITTEN.page.id, &contest.module);
            }
            if file.altered {
                finding = files::IDS
                    .into_iter()
                    .fold(finding, |finding, id| finding.caused_by_subject(id, package));
            }
        }
        finding
    }

    /// Whether `--deep` imported every entry point of the component.
    pub fn really_imports(&self, component: &str) -> bool {
        let attempts = self.imports.deep.get().into_iter().flat_map(|deep| &deep.attempts);
        let mut own = attempts.filter(|attempt| top_of(&attempt.module) == component).peekable();
        own.peek().is_some() && own.all(|attempt| attempt.failure.is_empty())
    }
}

impl Prediction {
    pub fn new(component: &str, finding: Finding) -> Self {
        Self { component: component.into(), finding }
    }
}

/// The top-level module that an owned file belongs to, else the `component` that reached it.
pub fn module_of<'a>(file: &'a InstalledFile, component: &'a str) -> &'a str {
    if file.package.is_some() { top_module(&file.path) } else { component }
}

/// Writes every file of the same release again, from where it came.
pub fn reinstall(distribution: &Distribution) -> Fix {
    Fix::new(format!("reinstall {distribution}")).step(reinstall_step(distribution))
}

pub fn reinstall_step(distribution: &Distribution) -> Step {
    let Distribution { name, version, origin, .. } = distribution;
    let local = version.split_once('+').map(|(_, local)| local);
    let index = local.filter(|_| name.starts_with("torch") && origin.is_none()).map(torch_index);
    let requirement =
        origin.as_ref().map_or_else(|| distribution.pin(), |url| format!("{name} @ {url}"));
    Step::Packages { action: Action::Reinstall, requirements: vec![requirement], index }
}

/// Where PyTorch publishes its builds for `cu128`, `cpu` and so on.
pub fn torch_index(build: &str) -> String {
    format!("https://download.pytorch.org/whl/{build}")
}

/// Installs a version within `wanted`. Kernels and NVIDIA's wheels come alone, so that nothing
/// else moves.
pub fn install(wanted: &Dependency) -> Fix {
    let alone = wanted.specifier.starts_with("==")
        && (wanted.name.starts_with("nvidia-") || wanted.name.ends_with("-kernel"));
    let action = if alone { Action::InstallAlone } else { Action::Install };
    Fix::new(format!("install {wanted}")).packages(action, [wanted])
}

/// Takes `unwanted` out of a variable that lists folders or files.
pub fn without(case: &Case, variable: &str, unwanted: &str) -> Fix {
    // A relative entry is reported by its absolute path.
    let same = |entry: &&str| {
        *entry == "." || Path::new(unwanted).ends_with(entry.trim_start_matches("./"))
    };
    let separators: &[char] = if variable == "LD_PRELOAD" { &[':', ' '] } else { &[':'] };
    let entries = case.cx.snapshot.var(variable).unwrap_or("").split(separators);
    let kept: Vec<_> = entries.filter(|entry| !entry.is_empty() && !same(entry)).collect();
    let fix = Fix::new(format!("take {unwanted} out of {variable}"));
    if kept.is_empty() { fix.unset(variable) } else { fix.export(variable, kept.join(":")) }
}
