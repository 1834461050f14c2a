//! A module that hides the environment's own.

use std::path::Path;

use super::case::{Case, without};
use crate::checks::{Check, Context};
use crate::formats::text;
use crate::knowledge::imports::IMPORTS;
use crate::report::{Area, Finding, Fix, Outcome, Page, Severity, judged};
use crate::survey::imports::{Shadow, Through};
use crate::survey::integrity::{InstalledFile, top_module};
use crate::survey::python::Distribution;

pub const SHADOWED: Check = Check {
    page: Page {
        id: "integrity.shadowed-module",
        area: Area::Packages,
        summary: "A module elsewhere on the search path hides the installed one",
        explanation: "Python looks in the current folder, then PYTHONPATH, then the user site, and \
            only then in the environment. A checkout, an old `pip install --user` or a script that \
            is named like a package is imported in place of what the installer reports.\n\n\
            It may be meant, so it is a warning for the stack's packages and a note for others. It \
            is an error when it breaks an import, or puts an original before its fork.",
    },
    run,
};

fn run(cx: &Context) -> Outcome {
    let case = Case::new(cx)?;
    let mut findings: Vec<Finding> = Vec::new();
    for shadow in &case.imports.shadows {
        // One folder is one fault, however many modules it holds.
        let first = case
            .imports
            .shadows
            .iter()
            .find(|other| other.folder == shadow.folder)
            .unwrap_or(shadow);
        findings.push(finding(&case, shadow).caused_by_subject(SHADOWED.page.id, &first.module));
    }
    judged(findings, "nothing in the current folder, PYTHONPATH or the user site hides a module")
}

/// Whether `file` is part of the module that wins.
pub fn covers(case: &Case, shadow: &Shadow, file: &InstalledFile) -> bool {
    match &file.package {
        Some(package) => {
            top_module(&file.path) == shadow.module
                && installed_in(case, shadow).any(|found| found.name == *package)
        }
        None => Path::new(&file.path).starts_with(&shadow.winner),
    }
}

fn installed_in<'a>(case: &Case<'a>, shadow: &'a Shadow) -> impl Iterator<Item = &'a Distribution> {
    case.python.distributions.iter().filter(|found| found.site() == text::to_path(&shadow.folder))
}

fn finding(case: &Case, shadow: &Shadow) -> Finding {
    let Shadow { module, folder, winner, hidden, .. } = shadow;
    let (place, fix) = match shadow.through {
        Through::CurrentFolder => (
            "the current folder",
            Fix::new(format!("start the server from another folder, or rename {winner}")),
        ),
        Through::PythonPath => ("PYTHONPATH", without(case, "PYTHONPATH", folder)),
        Through::UserSite => (
            "the user site",
            Fix::new("keep the user site out of this environment").export("PYTHONNOUSERSITE", 1),
        ),
    };
    let lost = IMPORTS.forks.iter().find(|fork| {
        fork.module == *module
            && case
                .python
                .distribution(&fork.wanted)
                .is_some_and(|wanted| wanted.site() != text::to_path(folder))
            && installed_in(case, shadow).any(|found| found.name == fork.rival)
    });
    let message = format!("{module} is imported from {place}, which hides the installed one");
    let (severity, message) = match lost.and_then(|fork| fork.loses.as_ref()) {
        Some(loses) => (Severity::Error, format!("{message} and loses {loses}")),
        None if shadow.empty => (Severity::Error, format!("{message} behind an empty package")),
        None if IMPORTS.is_component(module) => (Severity::Warning, message),
        None => (Severity::Note, message),
    };
    SHADOWED
        .page
        .finding(severity, module, message)
        .evidence(format!("{winner} comes before {hidden}"))
        .fix(fix)
}
