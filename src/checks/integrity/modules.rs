//! Import statements that are certain to run, and certain to fail.

use super::case::{Case, Prediction, install, module_of, reinstall};
use super::companions::{REFUSED_VERSION, WRAPPER_MISMATCH};
use super::files::MISSING_FILES;
use crate::checks::Check;
use crate::checks::native::{WRONG_PYTHON, predicted, under_load_failure};
use crate::checks::packages::install_release;
use crate::formats::dist_info::normalise;
use crate::knowledge::imports::IMPORTS;
use crate::report::{Area, Finding, Fix, Page};
use crate::survey::imports::{ImportFault, Problem, top_of};
use crate::survey::integrity::InstalledFile;
use crate::survey::python::Dependency;

/// More missing packages than this are one fault, an install without dependencies.
const MOST_MISSING_APART: usize = 3;

pub const MISSING_MODULE: Check = Check {
    page: Page {
        id: "import.missing-module",
        area: Area::Packages,
        summary: "The stack imports a module that is not installed",
        explanation: "`kt` follows the import statements that are certain to run, from torch, \
            kt_kernel, sglang's server and the other components down, and looks for each module as \
            Python does. This one is not there, so Python will raise ModuleNotFoundError. A package \
            is missing, is of a version without that module, or was built without it.",
    },
    run: |cx| predicted(cx, MISSING_MODULE.page.id),
};

pub const MISSING_NAME: Check = Check {
    page: Page {
        id: "import.missing-name",
        area: Area::Packages,
        summary: "One package imports a name that another does not have",
        explanation: "A `from ... import` that is certain to run asks for a name that the installed \
            module does not define, so Python will raise `cannot import name`. The two packages' \
            versions do not go together, whatever their metadata allows. Modules that can make \
            names at run time are given the benefit of the doubt.",
    },
    run: |cx| predicted(cx, MISSING_NAME.page.id),
};

pub const UNUSABLE_MODULE: Check = Check {
    page: Page {
        id: "import.unusable-module",
        area: Area::Packages,
        summary: "A module that the stack imports cannot be read, or always raises",
        explanation: "The file is there, but this user may not read it, a crash has filled it with \
            NUL bytes, or it has a `raise` that nothing guards.",
    },
    run: |cx| predicted(cx, UNUSABLE_MODULE.page.id),
};

pub fn predictions(case: &Case) -> Vec<Prediction> {
    let faults = &case.imports.faults;
    let absent_packages = faults.iter().filter(|fault| fault.culprit.is_none()).count();
    let mut predictions: Vec<Prediction> = Vec::new();
    for fault in faults {
        let mut finding = finding(case, fault);
        if let Some(statement) = &fault.statement {
            finding.evidence.insert(
                0,
                format!("{}:{} has `{}`", statement.file, statement.line, statement.text),
            );
        }
        finding = case.under_damage(
            finding,
            fault.culprit.iter().chain(fault.statement.iter().map(|statement| &statement.file)),
        );
        let package = fault
            .culprit
            .as_ref()
            .and_then(|file| file.package.clone())
            .unwrap_or_else(|| distribution_of(&fault.module));
        finding = under_load_failure(case, finding, &package)
            .caused_by_subject(REFUSED_VERSION.page.id, &package);
        if top_of(&fault.module) == "kt_kernel" && matches!(fault.problem, Problem::MissingName(_))
        {
            finding = finding.caused_by(WRAPPER_MISMATCH.page.id);
        }
        // A folder with no `__init__.py` is in no RECORD, though its files are.
        if fault.problem == Problem::MissingModule && imports_from_itself(fault) {
            finding = finding.caused_by_subject(MISSING_FILES.page.id, &package);
        }
        if fault.culprit.is_none() && absent_packages > MOST_MISSING_APART {
            finding = finding.caused_by("packages.missing");
        }

        // A real import passes over what is tried, so it cannot overrule that.
        let tried = fault.statement.as_ref().is_some_and(|statement| statement.tried);
        predictions.push(Prediction::new(if tried { "" } else { &fault.component }, finding));
    }
    predictions
}

fn imports_from_itself(fault: &ImportFault) -> bool {
    fault
        .statement
        .as_ref()
        .is_some_and(|statement| top_of(&statement.module) == top_of(&fault.module))
}

fn finding(case: &Case, fault: &ImportFault) -> Finding {
    let ImportFault { component, module, culprit, .. } = fault;
    let importer = match &fault.statement {
        Some(statement) => case
            .owner(&statement.file)
            .map_or_else(|| statement.module.clone(), ToString::to_string),
        None => "the server".into(),
    };
    let new = |page: Page, message| page.finding(case.severity(component), top_of(module), message);
    let provider = culprit.as_ref().map_or_else(|| module.clone(), |file| case.owner_name(file));
    match (&fault.problem, culprit) {
        (Problem::WrongPython, Some(file)) => wrong_python(case, component, file),
        (Problem::Unusable(why), Some(file)) => {
            let fix = case
                .owner(file)
                .map_or_else(|| Fix::new(format!("mend or remove {file}")), reinstall);
            new(UNUSABLE_MODULE.page, format!("{module} cannot be imported: {file} {why}")).fix(fix)
        }
        (Problem::MissingName(name), Some(_)) => new(
            MISSING_NAME.page,
            format!("{importer} imports {name} from {module}, which {provider} does not have"),
        )
        .evidence_from(culprit.iter().map(|file| format!("{file} does not define {name}")))
        .fix(other_version(case, fault)),
        (_, Some(_)) => new(
            MISSING_MODULE.page,
            format!("{importer} imports {module}, which {provider} does not have"),
        )
        .fix(other_version(case, fault)),
        (_, None) => {
            new(MISSING_MODULE.page, format!("{importer} imports {module}, which is not installed"))
                .fix(supply(case, fault))
        }
    }
}

fn distribution_of(module: &str) -> String {
    let top = top_of(module);
    IMPORTS.distribution_of.get(top).cloned().unwrap_or_else(|| normalise(top))
}

/// Installs the package of a module that is nowhere. Only a declared requirement is prescribed,
/// since a name guessed from the module's may be a stranger's package.
fn supply(case: &Case, fault: &ImportFault) -> Fix {
    let top = top_of(&fault.module);
    let fork =
        IMPORTS.forks.iter().filter(|fork| fork.module == top).map(|fork| fork.wanted.clone());
    let names = fork.chain([
        normalise(&fault.module),
        distribution_of(top),
        format!("python-{}", normalise(top)),
    ]);
    let importer = fault.statement.as_ref().map(|statement| &statement.file);
    if let Some(wanted) = names
        .filter_map(|name| case.wanted(&name))
        .min_by_key(|wanted| case.python.matching(wanted).is_some())
    {
        return case.python.matching(&wanted).map_or_else(|| install(&wanted), reinstall);
    }
    let owner = importer.and_then(|file| case.owner(file));
    let lacking = owner
        .into_iter()
        .flat_map(|owner| &owner.requires)
        .filter(|wants| case.python.distribution(&wants.name).is_none());
    match lacking.collect::<Vec<_>>() {
        _ if importer.is_some_and(|file| {
            file.package.is_none() && file.path.starts_with(&case.python.stdlib)
        }) =>
        {
            Fix::new(format!("this Python was built without {top}; install one that is complete"))
        }
        _ if ["sgl_kernel", "kt_kernel"].contains(&top) => {
            install_release(case.cx, "install one whole release")
        }
        lacking if lacking.is_empty() => stray_importer(case, fault).map_or_else(
            || Fix::new(format!("install the package that provides {top}")),
            |wanted| install(&wanted),
        ),
        lacking => {
            Fix::new("install the importing package's missing requirements").install(lacking)
        }
    }
}

fn stray_importer(case: &Case, fault: &ImportFault) -> Option<Dependency> {
    case.unmet(fault.statement.as_ref()?.file.package.as_ref()?)
}

/// Moves whichever of the two packages is not at a version that the others ask for.
fn other_version(case: &Case, fault: &ImportFault) -> Fix {
    let top = top_of(&fault.module);
    let Some((file, provider)) =
        fault.culprit.as_ref().and_then(|file| Some((file, case.owner(file)?)))
    else {
        return Fix::new(format!("update the copy of {top} that is imported, or remove it"));
    };
    let importer = fault.statement.as_ref().and_then(|statement| statement.file.package.as_ref());
    let missing_fork = IMPORTS
        .forks
        .iter()
        .find(|fork| fork.rival == provider.name)
        .and_then(|fork| case.unmet(&fork.wanted));
    if file.altered {
        reinstall(provider)
    } else if let Some(fork) = missing_fork {
        Fix::new(format!("replace {provider} with {fork}"))
            .uninstall([&provider.name])
            .install([fork])
    } else if let Some(wanted) = case.unmet(&provider.name).or_else(|| stray_importer(case, fault))
    {
        install(&wanted)
    } else if importer == Some(&provider.name) && provider.origin.is_some() {
        Fix::new(format!(
            "{provider} was built without it; update the checkout and build again, or install the published wheel"
        ))
    } else if importer == Some(&provider.name) {
        reinstall(provider)
    } else if ["sgl_kernel", "kt_kernel"].contains(&top) {
        install_release(case.cx, "install one matching release")
    } else {
        Fix::new(format!(
            "no requirement says which release of {} has it; try the latest, then an earlier one",
            provider.name
        ))
    }
}

/// An extension that was compiled for another Python than this one.
pub fn wrong_python(case: &Case, component: &str, file: &InstalledFile) -> Finding {
    let (major, minor) = case.python.minor_version();
    let tag = file
        .path
        .split_once(".cpython-")
        .and_then(|(_, rest)| rest.split('-').next()?.strip_prefix('3'));
    let built = tag
        .filter(|tag| *tag != minor.to_string())
        .map_or("another Python".into(), |minor| format!("Python 3.{minor}"));
    let subject = module_of(file, component);
    let name = case.owner(file).map_or_else(|| subject.into(), ToString::to_string);
    let message = format!("{name} was built for {built}, and this is Python {major}.{minor}");
    let fix = case
        .owner(file)
        .map_or_else(|| Fix::new(format!("build {subject} again with this Python")), reinstall);
    let suffix = case.python.extension_suffixes.first().map_or("", String::as_str);
    let finding = WRONG_PYTHON.page.finding(case.severity(component), subject, message);
    finding
        .evidence(format!("it has {file}, and this Python's extensions end in {suffix}"))
        .fix(fix)
}
