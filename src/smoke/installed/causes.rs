//! The doctor's findings, as the likely cause of what a run showed.

use std::cell::OnceCell;

use crate::checks;
use crate::report::{Finding, Report, Severity};
use crate::smoke::Task;
use crate::survey::{self, Fact};

const MOST_CITED: usize = 2;

// The ids, or their beginnings, of the doctor's findings that can stop or spoil a run.
const OF_THE_MACHINE: &[&str] = &["cpu.", "python."];
const OF_A_PACKAGE: &[&str] = &["abi.", "import.", "integrity."];
const OF_THE_WEIGHTS: &[&str] = &[
    "method.",
    "model.damaged-file",
    "model.dense",
    "model.no-method",
    "model.no-weights",
    "model.not-found",
];

/// What went wrong, which narrows down what can have caused it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Symptom {
    Import,
    /// Loading or running the weights.
    Weights,
}

impl Symptom {
    fn may_follow_from(self, finding: &Finding) -> bool {
        let is_among = |ids: &[&str]| ids.iter().any(|id| finding.id.starts_with(id));
        match self {
            Self::Import => {
                let subject = finding.subject.to_lowercase().replace('-', "_");
                let is_imported = subject.contains("kt_kernel") || subject == "torch";
                let is_related =
                    is_among(OF_THE_MACHINE) || (is_imported && is_among(OF_A_PACKAGE));
                finding.severity == Severity::Error && is_related
            }
            Self::Weights => finding.severity > Severity::Note && is_among(OF_THE_WEIGHTS),
        }
    }
}

/// Asks the doctor once, and only if something failed: its survey takes longer than a healthy run.
pub struct Doctor<'a> {
    task: Task<'a>,
    findings: OnceCell<Vec<Finding>>,
}

impl<'a> Doctor<'a> {
    pub fn new(task: Task<'a>) -> Self {
        Self { task, findings: OnceCell::new() }
    }

    /// The gravest first.
    pub fn causes(&self, symptom: Symptom) -> Vec<&Finding> {
        let findings = self.findings.get_or_init(|| self.examine());
        findings
            .iter()
            .filter(|finding| symptom.may_follow_from(finding))
            .take(MOST_CITED)
            .collect()
    }

    /// Cites the causes, and takes the first one's fix. Under `kt preflight`, whose report holds
    /// the cause as well, `finding` folds under it.
    pub fn explain(&self, mut finding: Finding, symptom: Symptom) -> Finding {
        let causes = self.causes(symptom);
        if let Some(fix) = causes.iter().find_map(|cause| cause.fix.clone()) {
            finding = finding.fix(fix);
        }
        for cause in causes {
            finding = finding.evidence(format!("likely cause [{}]: {}", cause.id, cause.message));
            if cause.severity >= finding.severity {
                finding = finding.caused_by_subject(cause.id, &cause.subject);
            }
        }
        finding
    }

    fn examine(&self) -> Vec<Finding> {
        let Task { request, snapshot, .. } = self.task;
        let fuller = matches!(snapshot.serving, Fact::NotCollected)
            .then(|| survey::everything(request).ok())
            .flatten();
        let snapshot = fuller.as_ref().unwrap_or(snapshot);
        let mut report = Report::new("doctor", snapshot.platform());
        checks::judge(snapshot, &mut report);
        report.conclude(&Default::default()).findings().to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cause_is_a_check_of_the_doctor() {
        for id in [OF_THE_MACHINE, OF_A_PACKAGE, OF_THE_WEIGHTS].concat() {
            assert!(checks::pages().any(|page| page.id.starts_with(id)), "{id}");
        }
    }
}
