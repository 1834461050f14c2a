//! Where reports go.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ValueEnum};

use crate::fleet::Mask;
use crate::fleet::store::write_whole;
use crate::report::{Format, Status, Style, Verdict};
use crate::survey::Snapshot;

#[derive(Args)]
pub struct Output {
    /// The report's format on standard output
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Also write the report to a file, in any format; may be given several times
    #[arg(long, value_name = "FORMAT=FILE", value_parser = OsStringValueParser::new().try_map(report_file))]
    report: Vec<(Format, PathBuf)>,
    /// Show passed checks and their evidence too
    #[arg(short, long)]
    pub verbose: bool,
}

fn report_file(value: OsString) -> Result<(Format, PathBuf), &'static str> {
    let mut parts = value.as_bytes().splitn(2, |&byte| byte == b'=');
    let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
    match (Format::from_str(&name, true), parts.next()) {
        (Ok(format), Some(file @ [_, ..])) => Ok((format, OsStr::from_bytes(file).into())),
        _ => Err("expected table, json, junit, github or markdown, then `=` and a file"),
    }
}

impl Output {
    pub fn emit(&self, verdict: &Verdict) -> Result<Status> {
        let printed = print(&render(self.format, verdict, terminal_style(self.verbose)));
        self.write_files(verdict).and(printed)?;
        Ok(verdict.status)
    }

    /// Writes every `--report`; one that fails does not cost the others.
    pub fn write_files(&self, verdict: &Verdict) -> Result<()> {
        let plain = Style { verbose: self.verbose, ..Style::default() };
        let write = |(format, path): &(Format, PathBuf)| {
            write_whole(path, &render(*format, verdict, plain))
        };
        self.report.iter().map(write).collect::<Vec<_>>().into_iter().collect()
    }
}

fn render(format: Format, verdict: &Verdict, style: Style) -> String {
    let text = format.render(verdict, style);
    // Markdown is what people paste into public trackers.
    if format == Format::Markdown {
        Mask::of_this_machine(&Snapshot::default()).text(&text)
    } else {
        text
    }
}

pub fn terminal_style(verbose: bool) -> Style {
    let columns = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let terminal = || console::Term::stdout().size_checked().map(|(_, columns)| columns.into());
    Style {
        verbose,
        colour: console::colors_enabled(),
        width: columns.or_else(terminal).map(|width: usize| width.max(20)),
    }
}

/// Writes to standard output. A reader that left early must not change the exit status.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes a line to standard error, where `eprintln!` would panic on a closed pipe.
pub fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
