//! The declared requirements of KTransformers and of all that it pulls in.
//!
//! They are warnings: a broken pin often works, and the import checks tell when it does not.

use std::collections::BTreeMap;

use super::known_bad::KNOWN_BAD;
use super::{ROOTS, install_release, roots};
use crate::checks::{Check, Context};
use crate::knowledge::stack::{STACK, Tolerated};
use crate::report::{Area, Finding, Fix, Outcome, Page, Severity, Skipped, judged, not_applicable};
use crate::survey::python::{Dependency, Distribution, Python};
use crate::words::{count, list_some};

/// More missing packages than this are one fault, an install without dependencies.
const MOST_MISSING_APART: usize = 3;

#[derive(Clone, Copy)]
struct Demand<'a> {
    by: &'a Distribution,
    wants: &'a Dependency,
}

impl Demand<'_> {
    fn is_from_root(&self) -> bool {
        ROOTS.contains(&self.by.name.as_str())
    }

    fn evidence(&self) -> String {
        format!("{} requires {}", self.by, self.wants)
    }
}

/// What is asked of each package, by its name, with the roots' demands first.
type Demands<'a> = BTreeMap<&'a str, Vec<Demand<'a>>>;

fn demands(python: &Python) -> Result<Demands<'_>, Skipped> {
    // Beside its fork, stock sglang is the intruder, and what it asks for does not count.
    let forked = python.distribution("sglang-kt").is_some();
    let mut reached: Vec<_> =
        roots(python).filter(|root| !(forked && root.name == "sglang")).collect();
    if reached.is_empty() {
        return not_applicable("no KTransformers");
    }
    let mut demands = Demands::new();
    let mut next = 0;
    while let Some(&by) = reached.get(next) {
        next += 1;
        for wants in &by.requires {
            let earlier = demands.entry(&wants.name).or_default();
            if earlier.is_empty() && !ROOTS.contains(&wants.name.as_str()) {
                reached.extend(python.distribution(&wants.name));
            }
            earlier.push(Demand { by, wants });
        }
    }
    Ok(demands)
}

/// The range that the demands agree on, earlier ones winning, and those that it leaves out.
fn settle<'a>(demands: &[Demand<'a>]) -> (Dependency, Vec<Demand<'a>>) {
    let mut agreed = demands[0].wants.clone();
    let mut left_out = Vec::new();
    for demand in &demands[1..] {
        match agreed.and(demand.wants) {
            Some(narrower) => agreed = narrower,
            None => left_out.push(*demand),
        }
    }
    (agreed, left_out)
}

/// Folds a finding under the graver ones whose fix moves the same package.
fn under_real_faults(cx: &Context, mut finding: Finding) -> Finding {
    let name = finding.subject.clone();
    if let Some((id, subject)) = crate::checks::native::explains(cx, &name) {
        finding = finding.caused_by_subject(id, subject);
    }
    finding
        .caused_by_subject(KNOWN_BAD.page.id, &name)
        .caused_by_subject(CONFLICTING_PINS.page.id, &name)
}

/// Folds an unmet demand under the conflict of the one package that makes it, since the right
/// release of that package may ask for something else.
fn under_stray_asker(python: &Python, demands: &Demands, finding: Finding) -> Finding {
    let on_it = demands.get(&*finding.subject).into_iter().flatten();
    let unmet: Vec<_> = on_it.filter(|demand| python.matching(demand.wants).is_none()).collect();
    let [Demand { by, .. }] = unmet[..] else { return finding };
    match demands.get(&*by.name).and_then(|demands| conflict_of(python, &by.name, demands)) {
        Some(conflict) if conflict.severity > Severity::Note => {
            finding.caused_by_subject(conflict.id, conflict.subject)
        }
        _ => finding,
    }
}

pub const CONFLICTING_PINS: Check = Check {
    page: Page {
        id: "packages.conflicting-pins",
        area: Area::Packages,
        summary: "Two KTransformers packages ask for versions that exclude each other",
        explanation: "No version of the package can satisfy both, so moving it only changes which \
            one complains. The two come from different releases, or from a release whose parts \
            disagreed. The fix installs one matching release.",
    },
    run: conflicting_pins,
};

fn conflicting_pins(cx: &Context) -> Outcome {
    let python = cx.python()?;
    let conflict = demands(python)?.into_iter().find_map(|(name, mut demands)| {
        demands.retain(Demand::is_from_root);
        let first = *demands.first()?;
        let second = *settle(&demands).1.first()?;
        let message =
            format!("{} and {} require different versions of {name}", first.by, second.by);
        let finding = CONFLICTING_PINS.page.warning(name, message);
        let finding = finding.evidence_from([first.evidence(), second.evidence()]);
        Some(finding.fix(install_release(cx, "install one matching release")))
    });
    judged(conflict, "KTransformers' packages agree with each other")
}

pub const VERSION_CONFLICT: Check = Check {
    page: Page {
        id: "packages.version-conflict",
        area: Area::Packages,
        summary: "An installed version is outside a declared requirement",
        explanation: "KTransformers, or something that it needs, declares another version than the \
            installed one. That often works, so it is a warning; when it breaks an import, that \
            is reported as the error. A few pins are known to be wrong, such as torch's on cuDNN, \
            and breaking those is only a note.",
    },
    run: version_conflict,
};

fn version_conflict(cx: &Context) -> Outcome {
    let python = cx.python()?;
    let demands = demands(python)?;
    let findings = demands.iter().filter_map(|(name, demands)| conflict_of(python, name, demands));
    let findings =
        findings.map(|finding| under_stray_asker(python, &demands, under_real_faults(cx, finding)));
    judged(
        findings,
        format!("{} are within their declared ranges", count(demands.len(), "package")),
    )
}

fn conflict_of(python: &Python, name: &str, demands: &[Demand]) -> Option<Finding> {
    let installed = python.distribution(name)?;
    let version = installed.parsed_version()?;
    let broken: Vec<_> = demands.iter().filter(|demand| !demand.wants.allows(&version)).collect();
    let excuse = |demand: &Demand| {
        let covers = |row: &&Tolerated| {
            row.by.name == demand.by.name
                && row.installed.name == name
                && python.matching(&row.by).and(python.matching(&row.installed)).is_some()
        };
        STACK.tolerated.iter().find(covers)
    };
    let first = broken.iter().find(|demand| excuse(demand).is_none()).or(broken.first())?;
    let message = format!("{installed} is installed, but {}", first.evidence());
    if let Some(row) = excuse(first) {
        let finding = VERSION_CONFLICT.page.note(name, message);
        return Some(
            finding.evidence(format!("{}: {}", row.why, row.source)).fix(Fix::new("keep it")),
        );
    }
    // A package whose pin loses must move instead; named bare, the installer finds it a version.
    let (agreed, left_out) = settle(demands);
    let movers = left_out.iter().filter(|demand| !demand.is_from_root());
    let requirements =
        [agreed.to_string()].into_iter().chain(movers.map(|demand| demand.by.name.clone()));
    let requirements: Vec<_> = requirements.collect();
    let fix = if agreed.allows(&version) && requirements.len() == 1 {
        Fix::new(format!("keep one of {} and {}", demands[0].by.name, first.by.name))
    } else {
        Fix::new(format!("install versions that agree with {agreed}")).install(requirements)
    };
    let others = broken.iter().filter(|demand| demand.by.name != first.by.name).take(3);
    let finding = VERSION_CONFLICT.page.warning(name, message);
    Some(finding.evidence_from(others.map(|demand| demand.evidence())).fix(fix))
}

pub const MISSING: Check = Check {
    page: Page {
        id: "packages.missing",
        area: Area::Packages,
        summary: "A declared requirement is not installed",
        explanation: "KTransformers, or something that it needs, declares a package that is not \
            there. It is a warning, since many are used only by some models; when an import \
            needs it, that is reported as the error. A fork such as transformers-kt counts as \
            its original.",
    },
    run: missing,
};

fn missing(cx: &Context) -> Outcome {
    let python = cx.python()?;
    let supplied = |name: &str| {
        python.distribution(name).is_some()
            || STACK
                .forks
                .iter()
                .any(|row| row.original == name && python.matching(&row.fork).is_some())
    };
    let all = demands(python)?;
    let mut absent = all.clone();
    absent.retain(|name, _| !supplied(name));
    let finding = |demands: &Vec<Demand>| {
        let (wanted, _) = settle(demands);
        let message = format!("{} is not installed, but {}", wanted.name, demands[0].evidence());
        let fix = Fix::new(format!("install {}", wanted.name)).install([&wanted]);
        let finding = under_real_faults(cx, MISSING.page.warning(&wanted.name, message).fix(fix));
        under_stray_asker(python, &all, finding)
    };
    if absent.len() <= MOST_MISSING_APART {
        return judged(absent.values().map(finding), "every declared requirement is installed");
    }
    let message = format!(
        "{} required packages are not installed: {}",
        absent.len(),
        list_some(absent.keys(), 6)
    );
    let first = absent.values().map(|demands| demands[0]);
    let subject = first.clone().next().map_or("", |demand| &demand.by.name);
    let fix = Fix::new("install them").install(absent.values().map(|demands| settle(demands).0));
    let evidence = first.take(3).map(|demand| demand.evidence());
    judged(
        [under_real_faults(
            cx,
            MISSING.page.warning(subject, message).evidence_from(evidence).fix(fix),
        )],
        "",
    )
}
