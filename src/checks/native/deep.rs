//! What `--deep` saw when it really imported the stack. A real import outranks the model.

use super::device::NO_DRIVER_CAUSES;
use super::predictions;
use crate::checks::integrity::case::{Case, Prediction};
use crate::checks::{Check, Context};
use crate::report::{
    Area, Block, Finding, Fix, Outcome, Page, Report, Severity, Skipped, judged, not_applicable,
};
use crate::survey::Fact;
use crate::survey::imports::{Attempt, Deep, top_of};
use crate::words::list;

pub const FAILED: Check = Check {
    page: Page {
        id: "import.failed",
        area: Area::Binaries,
        summary: "A component failed when it was really imported",
        explanation: "`--deep` imports each component in a child process, and the evidence is the \
            end of its traceback. kt-kernel's extension is loaded even without `--deep`. A failure \
            that was predicted folds under its cause, and one that comes only of having no NVIDIA \
            driver folds under that.",
    },
    run: failed,
};

pub const OVERRULED: Check = Check {
    page: Page {
        id: "import.overruled",
        area: Area::Binaries,
        summary: "A failure was predicted, and the real import passed",
        explanation: "The package does something at import that `kt` does not model, so the \
            prediction is dropped. Without `--deep` it will be reported again; waive it in kt.toml.",
    },
    run: overruled,
};

/// The prediction with the real import's last words, or `None` if that import passed.
pub fn weigh(case: &Case, prediction: Prediction) -> Option<Finding> {
    let attempts = case.imports.deep.get().into_iter().flat_map(|deep| &deep.attempts);
    let mut failed = attempts
        .filter(|attempt| top_of(&attempt.module) == prediction.component && !attempt.no_driver);
    let said = failed.find_map(|attempt| {
        Some(format!("import {} ends with: {}", attempt.module, last_words(attempt)?))
    });
    (!case.really_imports(&prediction.component)).then(|| prediction.finding.evidence_from(said))
}

fn last_words(attempt: &Attempt) -> Option<&str> {
    Some(attempt.failure.last()?.trim_start_matches("- "))
}

fn attempted<'a>(case: &Case<'a>) -> Result<&'a Deep, Skipped> {
    match &case.imports.deep {
        Fact::Present(deep) => Ok(deep),
        Fact::Failed(cause) => Err(Skipped::Undecided(cause.clone())),
        Fact::Absent | Fact::NotCollected => not_applicable("only --deep imports the packages"),
    }
}

fn failed(cx: &Context) -> Outcome {
    let case = Case::new(cx)?;
    let predictions = predictions(&case);
    let own = predictions.iter().filter(|prediction| {
        prediction.finding.id == FAILED.page.id && !case.really_imports(&prediction.component)
    });
    let mut findings: Vec<Finding> = own.map(|prediction| prediction.finding.clone()).collect();
    let deep = match attempted(&case) {
        Err(_) if !findings.is_empty() => return judged(findings, ""),
        deep => deep?,
    };
    let failures: Vec<&Attempt> =
        deep.attempts.iter().filter(|attempt| !attempt.failure.is_empty()).collect();
    for attempt in &failures {
        let finding = failure(&case, attempt, &predictions);
        // Everything that imports a broken module ends with the same words.
        let first = failures
            .iter()
            .find(|other| last_words(other) == last_words(attempt))
            .unwrap_or(attempt);
        findings.push(finding.caused_by_subject(FAILED.page.id, &first.module));
    }
    judged(
        findings,
        format!("imported {}", list(deep.attempts.iter().map(|attempt| &attempt.module))),
    )
}

fn failure(case: &Case, attempt: &Attempt, predictions: &[Prediction]) -> Finding {
    let Attempt { module, failure, .. } = attempt;
    let component = top_of(module);
    if attempt.no_driver {
        let has_gpu =
            case.cx.intent.judges_local_gpus() && !case.cx.snapshot.visible_gpus().is_empty();
        let severity = if has_gpu { case.severity(component) } else { Severity::Note };
        let finding = FAILED.page.finding(
            severity,
            module,
            format!("import {module} stops for want of NVIDIA's driver"),
        );
        let finding = finding
            .evidence_from(last_words(attempt))
            .fix(Fix::new("check it again on a machine with a GPU"));
        return NO_DRIVER_CAUSES.into_iter().fold(finding, Finding::caused_by);
    }
    let message = format!("import {module} fails: {:.200}", last_words(attempt).unwrap_or(""));
    let fix = Fix::new("`kt explain` on the whole traceback may know this failure");
    let mut finding = FAILED
        .page
        .finding(case.severity(component), module, message)
        .evidence_from(failure)
        .fix(fix);
    let passes_through = |other: &str| {
        !other.is_empty() && failure.iter().any(|line| line.contains(&format!("/{other}/")))
    };
    let causes = predictions.iter().filter(|cause| cause.finding.severity > Severity::Note);
    let own = causes
        .clone()
        .filter(|cause| cause.component == component || cause.finding.subject == component);
    for cause in own.chain(causes.filter(|cause| passes_through(&cause.component))) {
        finding = finding.caused_by_subject(cause.finding.id, &cause.finding.subject);
    }
    match component {
        "kt_kernel" => finding.caused_by(super::cpu::BAD_VARIANT.page.id),
        "tilelang" => finding.caused_by_subject("packages.known-bad", "apache-tvm-ffi"),
        _ => finding,
    }
}

fn overruled(cx: &Context) -> Outcome {
    let case = Case::new(cx)?;
    attempted(&case)?;
    let wrong = predictions(&case)
        .into_iter()
        .filter(|prediction| case.really_imports(&prediction.component));
    let notes = wrong.map(|Prediction { component, finding }| {
        OVERRULED
            .page
            .note(&component, format!("{component} imports, against the prediction"))
            .evidence(finding.headline())
    });
    judged(notes.collect::<Vec<_>>(), "no import that was predicted to fail passed")
}

pub fn describe(case: &Case, report: &mut Report) {
    let Some(deep) = case.imports.deep.get() else { return };
    report.attach("cuda_libraries", &deep.cuda_libraries);
    if !deep.cuda_libraries.is_empty() {
        let site = format!("{}/", case.python.site_packages);
        let lines = deep
            .cuda_libraries
            .iter()
            .map(|path| path.strip_prefix(&site).unwrap_or(path).to_owned());
        report.show(Block::Lines { title: "CUDA libraries mapped".into(), lines: lines.collect() });
    }
}
