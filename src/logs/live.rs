//! Checks a log's guesses against what the doctor finds in the environment.

use super::diagnosis::{Fault, diagnose};
use super::reading::Reading;
use super::tables::Cause;
use super::template::fill;
use crate::checks;
use crate::formats::elf::symbol;
use crate::report::{Area, Finding, Severity, Verdict};

/// A name this long is unlikely to be in two unrelated findings.
const DISTINCTIVE: usize = 10;

pub struct Live {
    /// What the user called the environment or snapshot.
    pub name: String,
    pub doctor: Verdict,
}

/// Whether the doctor should judge the machine for a source build.
pub fn concerns_build(reading: &Reading) -> bool {
    diagnose(reading).first().is_some_and(|fault| fault.guesses[0].id.starts_with("toolchain."))
}

impl Live {
    /// The doctor's finding of the same fault, whose fix fits the installed versions.
    pub(super) fn confirm(&self, fault: &Fault) -> Option<Finding> {
        let names = names(fault);
        let is_same = |finding: &Finding| {
            let text =
                format!("{} {} {}", finding.subject, finding.message, finding.evidence.join(" "));
            let mut shared = names.iter().filter(|name| text.contains(name.as_str()));
            if fault.guesses.iter().any(|cause| cause.id == finding.id) {
                names.is_empty() || shared.next().is_some()
            } else {
                finding.severity == Severity::Error && shared.any(|name| name.len() >= DISTINCTIVE)
            }
        };
        let mut faults =
            self.doctor.findings().iter().filter(|root| root.severity > Severity::Note);
        let root = faults.find(|root| is_same(root) || root.effects.iter().any(is_same))?;
        let confirmed = Finding {
            severity: fault.severity,
            area: Area::Log,
            causes: Vec::new(),
            ..root.clone()
        };
        Some(confirmed.evidence(format!("confirmed in {}", self.name)))
    }

    /// Why an unconfirmed cause is now less likely, if the doctor would have seen it.
    pub(super) fn doubt(&self, cause: &Cause) -> Option<String> {
        let page = checks::pages().find(|page| page.id == cause.id)?;
        (!matches!(page.area, Area::Model | Area::Launch)).then(|| {
            format!(
                "not confirmed in {}: it may be mended, or the log may be from another environment",
                self.name
            )
        })
    }
}

/// What the log's line names, as the doctor would write it.
fn names(fault: &Fault) -> Vec<String> {
    let value = |hole| fill(hole, &fault.hit.values);
    let holes = ["{module}", "{library|name}", "{name}", "{package}", "{found}", "{field}"];
    let function = Some(value("{symbol}"))
        .filter(|name| !name.is_empty())
        .map(|name| symbol::function_name(&name));
    holes.into_iter().map(value).chain(function).filter(|name| !name.is_empty()).collect()
}
