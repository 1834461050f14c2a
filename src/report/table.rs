//! The report for a terminal: a line an area, then detail only where something is wrong.

use std::collections::HashSet;

use comfy_table::{ContentArrangement, Table, presets};
use console::Style as Ink;

use super::{Block, Finding, State, Style, Verdict, printable, shell_line};

const LONG_COMMAND: usize = 160;

pub fn render(verdict: &Verdict, style: Style) -> String {
    let mut paragraphs = vec![areas(verdict, style)];
    paragraphs.extend(verdict.report.blocks.iter().map(|detail| block(detail, style)));
    paragraphs.push(checks(verdict, style));
    let mut shown = HashSet::new();
    paragraphs
        .extend(verdict.findings().iter().map(|f| once(&finding(verdict, f, style), &mut shown)));
    let closing = verdict.closing_line();
    paragraphs.push(paint(&closing, closing.split(':').next().unwrap_or_default(), style));
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    paragraphs.join("\n\n") + "\n"
}

/// Every finding about a launch command carries the whole corrected command; one copy is enough.
fn once(finding: &str, shown: &mut HashSet<String>) -> String {
    let (start, last) = finding.rsplit_once("\n    ").unwrap_or_default();
    if last.len() > LONG_COMMAND && !last.contains('\n') && !shown.insert(last.into()) {
        format!("{start}\n    # the same command as above")
    } else {
        finding.into()
    }
}

/// Colours the first `word` in `text` by its meaning.
fn paint(text: &str, word: &str, style: Style) -> String {
    let ink = match word {
        "ok" | "ready" => Ink::new().green(),
        "error" | "blocked" => Ink::new().red().bold(),
        "warning" | "undecided" => Ink::new().yellow().bold(),
        "note" => Ink::new().cyan(),
        _ => Ink::new().dim(),
    };
    text.replacen(word, &ink.force_styling(style.colour).apply_to(word).to_string(), 1)
}

fn wrapped(start: &str, text: &str, indent: usize, style: Style) -> String {
    let text = printable(text);
    let Some(width) = style.width else { return format!("{start}{text}").trim_end().into() };
    let indent = " ".repeat(indent);
    let options = textwrap::Options::new(width)
        .initial_indent(start)
        .subsequent_indent(&indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&text, options).trim_end().into()
}

fn areas(verdict: &Verdict, style: Style) -> String {
    let areas = verdict.areas();
    let name_width = areas.iter().map(|(area, ..)| area.to_string().len()).max().unwrap_or(0);
    let state_width = areas.iter().map(|(_, state, _)| state.len()).max().unwrap_or(0);
    let lines = areas.iter().map(|(area, state, summary)| {
        let start = format!("{:name_width$}  {state:state_width$}  ", area.to_string());
        let cramped = style.width.is_some_and(|width| width < start.len() + 30);
        paint(&wrapped(&start, summary, if cramped { 2 } else { start.len() }, style), state, style)
    });
    lines.collect::<Vec<_>>().join("\n")
}

pub(super) fn block(block: &Block, style: Style) -> String {
    let (title, lines): (_, Vec<_>) = match block {
        Block::Lines { title, lines } => {
            (title, lines.iter().map(|line| wrapped("  ", line, 4, style)).collect())
        }
        Block::Commands { title, lines } => {
            (title, lines.iter().map(|line| format!("  {}", printable(line))).collect())
        }
        Block::Table { title, header, rows } => {
            let mut table = Table::new();
            table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
            if let Some(width) = style.width {
                table.set_width(u16::try_from(width - 1).unwrap_or(u16::MAX));
            }
            let rows = std::iter::once(header).chain(rows);
            table.add_rows(rows.map(|row| row.iter().map(|cell| printable(cell))));
            (title, table.lines().map(|line| format!(" {}", line.trim_end())).collect())
        }
    };
    [vec![wrapped("", title, 2, style)], lines].concat().join("\n")
}

/// The checks that could not be decided, and under `-v` all that found nothing.
pub(super) fn checks(verdict: &Verdict, style: Style) -> String {
    let lines = verdict.report.checks.iter().filter_map(|check| {
        let word = match check.outcome {
            State::Undecided => "undecided",
            State::Pass if style.verbose => "ok",
            State::Unknown if style.verbose => "unknown",
            State::NotApplicable | State::Blocked if style.verbose => "skipped",
            _ => return None,
        };
        let line = format!("{word}[{}]: {}", check.id, check.detail);
        Some(paint(&wrapped("", &line, 4, style), word, style))
    });
    lines.collect::<Vec<_>>().join("\n")
}

pub(super) fn finding(verdict: &Verdict, finding: &Finding, style: Style) -> String {
    if let Some(reason) = &finding.waived {
        let line = format!("waived[{}]: {} ({reason})", finding.id, finding.message);
        return paint(&wrapped("", &line, 4, style), "waived", style);
    }
    let headline = wrapped("", &finding.headline(), 4, style);
    let mut lines = vec![paint(&headline, &finding.severity.to_string(), style)];
    lines.extend(finding.evidence.iter().map(|line| wrapped("  ", line, 4, style)));
    lines.extend(finding.effects.iter().map(|effect| wrapped("  so: ", &effect.message, 4, style)));
    if let Some(fix) = &finding.fix {
        lines.push(wrapped("  fix: ", &fix.summary, 4, style));
        // Never wrapped, so that they can be pasted.
        lines.extend(verdict.commands(fix).iter().map(|argv| format!("    {}", shell_line(argv))));
    }
    lines.join("\n")
}
