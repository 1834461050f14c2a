//! The verdict, computed once so that every format and the exit status agree.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::{Area, Finding, Fix, Page, Report, Severity, State, fold, reconcile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ready,
    Blocked,
    Undecided,
}

impl Status {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Ready => 0,
            Self::Blocked => 1,
            Self::Undecided => 3,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub fail_on_warning: bool,
    pub waivers: Vec<Waiver>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Waiver {
    pub id: String,
    pub subject: Option<String>,
    pub reason: String,
    /// Set, with a hint, when no check has this id.
    #[serde(skip)]
    pub unknown: Option<String>,
}

impl Waiver {
    fn covers(&self, finding: &Finding) -> bool {
        self.id == finding.id && self.subject.as_ref().is_none_or(|name| *name == finding.subject)
    }
}

const UNUSED_WAIVER: Page = Page {
    id: "config.unused-waiver",
    area: Area::Config,
    summary: "kt.toml waives a finding that did not occur",
    explanation: "A waiver that matches nothing would hide the fault if it came back. Remove it \
        once the fault is mended. It is a note, so that one kt.toml can serve machines that differ.",
};

pub const PAGES: &[Page] = &[UNUSED_WAIVER];

#[derive(Clone, Debug)]
pub struct Verdict {
    pub status: Status,
    pub(super) report: Report,
    fail_on: Severity,
}

impl Report {
    pub fn conclude(mut self, policy: &Policy) -> Verdict {
        self.waive(&policy.waivers);
        // A waived cause must not take its effects out of the verdict with it.
        let (waived, standing) = self.findings.drain(..).partition(|f| f.waived.is_some());
        self.findings = fold::fold(standing);
        self.findings.sort_by_key(|finding| Reverse(finding.severity));
        reconcile::reconcile(&mut self.findings);
        self.findings.extend::<Vec<_>>(waived);

        let undecided = self.checks.iter().any(|check| check.outcome == State::Undecided);
        let mut verdict = Verdict {
            status: if undecided { Status::Undecided } else { Status::Ready },
            fail_on: if policy.fail_on_warning { Severity::Warning } else { Severity::Error },
            report: self,
        };
        if verdict.findings().iter().any(|finding| verdict.blocks(finding)) {
            verdict.status = Status::Blocked;
        }
        verdict
    }

    fn waive(&mut self, waivers: &[Waiver]) {
        for waiver in waivers {
            let mut used = false;
            for finding in self.findings.iter_mut().filter(|finding| waiver.covers(finding)) {
                finding.waived = Some(waiver.reason.clone());
                used = true;
            }
            // `kt build` cannot tell whether the doctor still needs a waiver.
            let looked =
                self.command == "preflight" || self.checks.iter().any(|c| c.id == waiver.id);
            if !used && (looked || waiver.unknown.is_some()) {
                let message = format!("the waiver of {} matches no finding", waiver.id);
                let unused = UNUSED_WAIVER.note(&waiver.id, message);
                let unused = unused.evidence(format!("its reason: {}", waiver.reason));
                let unused = unused.evidence_from(&waiver.unknown);
                self.add(unused.fix(Fix::new("remove the waiver from kt.toml")));
            }
        }
    }
}

impl Verdict {
    /// The root causes, gravest first, then the waived findings.
    pub fn findings(&self) -> &[Finding] {
        &self.report.findings
    }

    /// For adding blocks and data, which do not bear on the status.
    pub fn report_mut(&mut self) -> &mut Report {
        &mut self.report
    }

    pub fn blocks(&self, finding: &Finding) -> bool {
        finding.waived.is_none() && finding.severity >= self.fail_on
    }

    pub(super) fn commands(&self, fix: &Fix) -> Vec<Vec<String>> {
        self.report.platform.commands(fix)
    }

    /// Each area that has something to say, with a word for its state and its summary.
    pub(super) fn areas(&self) -> Vec<(Area, &'static str, &str)> {
        let mut areas: Vec<_> = self.report.summaries.keys().copied().collect();
        areas.extend(self.findings().iter().map(|finding| finding.area));
        areas.sort();
        areas.dedup();
        let line = |area| self.report.summaries.get(&area).map_or("", String::as_str);
        areas.into_iter().map(|area| (area, self.state_of(area), line(area))).collect()
    }

    fn state_of(&self, area: Area) -> &'static str {
        let standing = self.findings().iter().filter(|finding| finding.waived.is_none());
        let findings = standing.flat_map(|root| {
            let effects = root.effects.iter().map(|e| (e.area, e.severity));
            effects.chain([(root.area, root.severity)])
        });
        let checks = self.report.checks.iter().filter(|check| check.area == area);
        let states: Vec<_> = checks.map(|check| check.outcome).collect();
        let judged = states.iter().any(|state| matches!(state, State::Pass | State::Findings));
        match findings.filter(|(found_in, _)| *found_in == area).map(|(_, severity)| severity).max()
        {
            Some(Severity::Error) => "error",
            Some(Severity::Warning) => "warning",
            _ if states.contains(&State::Undecided) => "undecided",
            _ if judged || states.is_empty() => "ok",
            _ => "skipped",
        }
    }

    /// `blocked: 2 errors, 1 warning`.
    pub(super) fn closing_line(&self) -> String {
        let standing = |severity| {
            let matching = |f: &&Finding| f.waived.is_none() && f.severity == severity;
            self.findings().iter().filter(matching).count()
        };
        let waived = self.findings().iter().filter(|finding| finding.waived.is_some()).count();
        let counts = [
            (standing(Severity::Error), "error"),
            (standing(Severity::Warning), "warning"),
            (waived, "waived finding"),
        ];
        let parts = counts.iter().filter(|(number, _)| *number > 0);
        let parts =
            crate::words::list(parts.map(|(number, noun)| crate::words::count(*number, noun)));
        let status = format!("{:?}", self.status).to_lowercase();
        if parts.is_empty() { status } else { format!("{status}: {parts}") }
    }
}
