//! Two distributions that own one module.

use super::case::{Case, reinstall_step};
use super::payload;
use crate::checks::packages::roots;
use crate::checks::{Check, Context, native};
use crate::knowledge::imports::{Fork, IMPORTS};
use crate::report::{Action, Area, Finding, Fix, Outcome, Page, Severity, judged};
use crate::survey::integrity::{Overlap, Share};
use crate::words::{count, list};

pub const OVERWRITTEN: Check = Check {
    page: Page {
        id: "integrity.overwritten",
        area: Area::Packages,
        summary: "Two packages install the same module, and one has overwritten the other",
        explanation: "A fork and its original have different names and the same files, so \
            installers let one overwrite the other. `kt` compares the files on disk with both \
            RECORDs to see whose they are.\n\n\
            Stock sglang over sglang-kt loses the `--kt-*` flags, and stock transformers over \
            transformers-kt loses its model types; those are errors, though imports still pass. \
            Uninstalling either package deletes the shared files, so the one that stays must then \
            be reinstalled by force.",
    },
    run,
};

fn run(cx: &Context) -> Outcome {
    // Which of NVIDIA's wheels should stay is open while torch itself is to be replaced.
    let under_torch = |finding: Finding| {
        if finding.subject == "nvidia"
            && let Some((id, subject)) = native::explains(cx, "torch")
        {
            return finding.caused_by_subject(id, subject);
        }
        finding
    };
    judged(
        findings(&Case::new(cx)?).into_iter().map(under_torch),
        "no two packages install different files under one name",
    )
}

pub fn findings(case: &Case) -> Vec<Finding> {
    case.imports.overlaps.iter().map(|overlap| finding(case, overlap)).collect()
}

/// Whether the overlap has cost a wanted package some files, and `package` is a party to it.
pub fn upsets(case: &Case, overlap: &Overlap, package: &str) -> bool {
    let (wanted, _) = sides(case, overlap);
    wanted.iter().any(|share| share.lost > 0)
        && overlap.shares.iter().any(|share| share.package == package)
}

fn fork_of(overlap: &Overlap) -> Option<&'static Fork> {
    let is_party = |name: &String| overlap.shares.iter().any(|share| share.package == *name);
    IMPORTS.forks.iter().find(|fork| is_party(&fork.wanted) && is_party(&fork.rival))
}

/// The parties that should stay and those that should go. One side is empty if there is no telling.
fn sides<'a>(case: &Case, overlap: &'a Overlap) -> (Vec<&'a Share>, Vec<&'a Share>) {
    if let Some(fork) = fork_of(overlap) {
        let rivals = || IMPORTS.forks.iter().filter(|row| row.wanted == fork.wanted);
        return overlap
            .shares
            .iter()
            .partition(|share| rivals().all(|row| row.rival != share.package));
    }
    let is_required = |share: &&Share| {
        let version = share.version.parse().ok();
        match case.wanted(&share.package) {
            Some(wanted) => version.is_some_and(|version| wanted.allows(&version)),
            None => roots(case.python).any(|root| root.name == share.package),
        }
    };
    let (required, others): (Vec<_>, Vec<_>) = overlap.shares.iter().partition(is_required);
    let one_package = overlap.shares.iter().all(|share| share.package == overlap.shares[0].package);
    if one_package && (required.is_empty() || others.is_empty()) {
        return overlap.shares.iter().partition(|share| share.kept > share.lost);
    }
    (required, others)
}

fn release(share: &&Share) -> String {
    format!("{} {}", share.package, share.version)
}

fn finding(case: &Case, overlap: &Overlap) -> Finding {
    let module = &overlap.module;
    let evidence = overlap.shares.iter().map(|share| match &share.example {
        Some(example) => {
            format!("{} has lost {}, such as {example}", release(&share), count(share.lost, "file"))
        }
        None => {
            format!("{} has all {} of its contested files on disk", release(&share), share.kept)
        }
    });
    let (wanted, unwanted) = sides(case, overlap);
    let all = overlap.shares.iter().map(|share| release(&share)).collect::<Vec<_>>().join(" and ");
    if wanted.is_empty() || unwanted.is_empty() {
        let finding = OVERWRITTEN.page.note(module, format!("{all} both install {module}"));
        let fix = Fix::new("uninstall both, and install the one that you use");
        return finding.evidence_from(evidence).fix(fix);
    }

    let losers: Vec<_> = wanted.iter().filter(|share| share.lost > 0).map(release).collect();
    let overwritten = format!(
        "{} has overwritten {module} of {}",
        list(unwanted.iter().map(release)),
        list(&losers)
    );
    let (severity, message) = match fork_of(overlap).and_then(|fork| fork.loses.as_ref()) {
        _ if losers.is_empty() => (
            Severity::Note,
            format!(
                "{all} both install {module}; the files in use are those of {}",
                list(wanted.iter().map(release))
            ),
        ),
        Some(loses) => (Severity::Error, format!("{overwritten}, which loses {loses}")),
        None => (Severity::Warning, overwritten),
    };
    OVERWRITTEN
        .page
        .finding(severity, module, message)
        .evidence_from(evidence)
        .fix(fix(case, overlap, &wanted, &unwanted))
}

fn fix(case: &Case, overlap: &Overlap, wanted: &[&Share], unwanted: &[&Share]) -> Fix {
    let names =
        |shares: &[&Share]| shares.iter().map(|share| share.package.clone()).collect::<Vec<_>>();
    let summary = format!(
        "uninstall {}, then restore {}",
        list(unwanted.iter().map(release)),
        list(names(wanted))
    );
    let is_wanted = |found: &&crate::survey::python::Distribution| {
        wanted.iter().any(|share| (&share.package, &share.version) == (&found.name, &found.version))
    };
    let restored = case.python.distributions.iter().filter(is_wanted).map(reinstall_step);
    let fix = restored.fold(Fix::new(summary).uninstall(names(unwanted)), Fix::step);
    // PyPI's sgl-kernel may be all that hides a payload with a part missing.
    match payload::missing_carrier(case).filter(|_| overlap.module == "sgl_kernel") {
        Some(carrier) => fix.packages(Action::InstallAlone, [carrier]),
        None => fix,
    }
}
