//! A run that gave no numbers: how it stopped, and where.

use super::pages::{CRASH, FAILED, HANG};
use crate::process::End;
use crate::report::{Finding, Severity};

const OUTPUT_LINES: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    Ended(End),
    /// An error that the code reported itself.
    Raised(String),
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub stop: Stop,
    /// Completes "while": `loading layer 0`.
    pub step: String,
    pub output: String,
}

impl Failure {
    pub fn signal(&self) -> Option<i32> {
        match self.stop {
            Stop::Ended(End::Signalled(signal)) => Some(signal),
            _ => None,
        }
    }

    /// For a table's last column.
    pub fn word(&self) -> &'static str {
        match self.stop {
            Stop::Ended(End::Signalled(_)) => "crash",
            Stop::Ended(End::TimedOut(_)) => "hang",
            _ => "failed",
        }
    }

    /// `who` is the subject of the message's sentence.
    pub fn finding(&self, severity: Severity, subject: &str, who: &str) -> Finding {
        let step = &self.step;
        let (page, message) = match &self.stop {
            Stop::Ended(end @ End::Signalled(_)) => (CRASH, format!("{who} {end} while {step}")),
            Stop::Ended(end @ End::TimedOut(_)) => (HANG, format!("{who} {end}: it was {step}")),
            Stop::Ended(end) => (FAILED, format!("{who} {end} while {step}")),
            Stop::Raised(error) => (FAILED, format!("{who} failed while {step}: {error:.400}")),
        };
        let lines: Vec<_> = self.output.lines().filter(|line| is_complaint(line)).collect();
        let last = lines[lines.len().saturating_sub(OUTPUT_LINES)..].iter();
        page.finding(severity, subject, message)
            .evidence_from(last.map(|line| format!("it printed: {:.200}", line.trim())))
    }
}

/// kt_kernel prints a page of progress even when all is well.
fn is_complaint(line: &str) -> bool {
    const WORDS: [&str; 12] = [
        "abort",
        "assert",
        "corrupt",
        "error",
        "fail",
        "fatal",
        "invalid",
        "malloc",
        "not supported",
        "panicked",
        "raised at",
        "what()",
    ];
    let line = line.to_lowercase();
    WORDS.iter().any(|word| line.contains(word))
}
