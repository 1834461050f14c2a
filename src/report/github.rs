//! GitHub Actions workflow commands: an annotation for each finding.

use super::{Severity, State, Style, Verdict, printable, table};

pub fn render(verdict: &Verdict) -> String {
    let findings = verdict.findings().iter().map(|finding| {
        let level = match finding.severity {
            _ if verdict.blocks(finding) => "error",
            Severity::Warning if finding.waived.is_none() => "warning",
            _ => "notice",
        };
        annotation(level, finding.id, &table::finding(verdict, finding, Style::default()))
    });
    let undecided = verdict.report.checks.iter().filter(|check| check.outcome == State::Undecided);
    let undecided = undecided.map(|check| {
        annotation("error", check.id, &format!("undecided: {}", printable(&check.detail)))
    });
    // The runner also obeys an older syntax, anywhere in a line that is not a command already.
    let areas = verdict.areas().into_iter().map(|(area, state, summary)| {
        format!("{area} {state}: {}\n", printable(summary).replace("##[", "## ["))
    });
    let closing = format!("kt {}: {}\n", verdict.report.command, verdict.closing_line());
    areas.chain(findings).chain(undecided).chain([closing]).collect()
}

fn annotation(level: &str, id: &str, text: &str) -> String {
    format!("::{level} title={id}::{}\n", text.replace('%', "%25").replace('\n', "%0A"))
}
