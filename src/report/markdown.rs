//! A job summary, or a bug report that is ready to paste.
//!
//! All text from the machine stands in code spans or fences, where nothing in it is markup.

use super::{Style, Verdict, printable, table};

pub fn render(verdict: &Verdict, verbose: bool) -> String {
    let report = &verdict.report;
    let style = Style { verbose, ..Style::default() };
    let mut parts = vec![format!("## kt {}: {}", report.command, verdict.closing_line())];

    let mut rows = vec!["| Area | State | Found |\n|---|---|---|".to_owned()];
    let areas = verdict.areas().into_iter();
    rows.extend(
        areas.map(|(area, state, summary)| format!("| {area} | {state} | {} |", cell(summary))),
    );
    parts.push(rows.join("\n"));

    for finding in verdict.findings() {
        let state =
            if finding.waived.is_some() { "waived".into() } else { finding.severity.to_string() };
        parts.push(format!("### {state}: `{}`", finding.id));
        parts.push(fenced(&table::finding(verdict, finding, style)));
    }
    let details = report.blocks.iter().map(|block| table::block(block, style));
    let details = details.chain([table::checks(verdict, style)]).filter(|text| !text.is_empty());
    parts.extend(details.map(|text| fenced(&text)));

    let footer = format!("kt {}; {}", env!("CARGO_PKG_VERSION"), report.platform.system);
    parts.push(span(footer.trim_end_matches([';', ' '])));
    parts.join("\n\n") + "\n"
}

/// More backticks than any run of them in the text.
fn backticks(text: &str, at_least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(at_least.max(longest + 1))
}

fn fenced(text: &str) -> String {
    let fence = backticks(text, 3);
    format!("{fence}text\n{text}\n{fence}")
}

fn span(text: &str) -> String {
    let ticks = backticks(text, 1);
    format!("{ticks} {} {ticks}", printable(text))
}

/// A pipe ends a table's cell even inside a code span, and parsers differ on its escape.
fn cell(text: &str) -> String {
    if text.is_empty() { String::new() } else { span(&text.replace('|', "¦")) }
}
