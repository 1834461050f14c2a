//! Where reports go.

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::Args;

use crate::report::{Format, Status, Style, Verdict};

#[derive(Args)]
pub struct Output {
    /// The report's format on standard output
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Show passed checks and their evidence too
    #[arg(short, long)]
    pub verbose: bool,
}

impl Output {
    pub fn emit(&self, verdict: &Verdict) -> Result<Status> {
        print(&self.format.render(verdict, terminal_style(self.verbose)))?;
        Ok(verdict.status)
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
