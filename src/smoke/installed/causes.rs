//! The doctor's findings, as the likely cause of what a run showed.

use std::cell::OnceCell;

use crate::checks;
use crate::report::{Area, Finding, Report, Severity};
use crate::smoke::Task;
use crate::survey::{self, Fact, Snapshot};

const MOST_CITED: usize = 2;

/// What went wrong, which narrows down what can have caused it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Symptom {
    Import,
    /// Loading or running the weights.
    Weights,
}

impl Symptom {
    fn may_follow_from(self, finding: &Finding) -> bool {
        match self {
            Self::Import => {
                let is_stack = ["kt-kernel", "kt_kernel", "torch"]
                    .iter()
                    .any(|name| finding.subject.contains(name));
                finding.severity == Severity::Error
                    && (is_stack || matches!(finding.area, Area::Cpu | Area::Python))
            }
            Self::Weights => {
                let files = [
                    "model.not-found",
                    "model.no-weights",
                    "model.damaged-file",
                    "model.dense",
                    "model.no-method",
                ];
                let is_related = finding.id.starts_with("method.") || files.contains(&finding.id);
                finding.severity > Severity::Note && is_related
            }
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
        let fuller: Option<Snapshot> = matches!(snapshot.serving, Fact::NotCollected)
            .then(|| survey::everything(request).ok())
            .flatten();
        let snapshot = fuller.as_ref().unwrap_or(snapshot);
        let mut report = Report::new("doctor", snapshot.platform());
        checks::judge(snapshot, &mut report);
        report.conclude(&Default::default()).findings().to_vec()
    }
}
