//! Findings, the verdict, and one file for each output format.

mod finding;
mod fix;
mod fold;
mod github;
mod json;
mod junit;
mod markdown;
mod outcome;
mod platform;
mod reconcile;
mod table;
mod text;
mod verdict;

use std::collections::BTreeMap;

use serde::Serialize;

pub use finding::{Area, Finding, Page, Severity};
pub use fix::{Action, Fix, Step, SystemPackage};
pub use outcome::{Judged, Outcome, Skipped, found, judged, not_applicable, pass};
pub use platform::{Installer, PackageManager, Platform};
pub use text::{printable, shell_line, shell_word};
pub use verdict::{PAGES, Policy, Status, Verdict, Waiver};

/// What a command has found so far. `conclude` makes the verdict of it.
#[derive(Clone, Debug)]
pub struct Report {
    command: &'static str,
    platform: Platform,
    summaries: BTreeMap<Area, String>,
    blocks: Vec<Block>,
    checks: Vec<Checked>,
    findings: Vec<Finding>,
    data: serde_json::Map<String, serde_json::Value>,
}

/// Detail for people, shown between the table and the findings. JSON gets `attach` instead.
#[derive(Clone, Debug)]
pub enum Block {
    /// Lines shown as they are, such as bars or generated text.
    Lines {
        title: String,
        lines: Vec<String>,
    },
    /// Shell lines, which are never wrapped, so that they can be pasted.
    Commands {
        title: String,
        lines: Vec<String>,
    },
    Table {
        title: String,
        header: Vec<String>,
        rows: Vec<Vec<String>>,
    },
}

#[derive(Clone, Debug, Serialize)]
struct Checked {
    id: &'static str,
    area: Area,
    outcome: State,
    detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum State {
    Pass,
    Findings,
    NotApplicable,
    Blocked,
    Unknown,
    Undecided,
}

impl Report {
    pub fn new(command: &'static str, platform: Platform) -> Self {
        Self {
            command,
            platform,
            summaries: BTreeMap::new(),
            blocks: Vec::new(),
            checks: Vec::new(),
            findings: Vec::new(),
            data: serde_json::Map::new(),
        }
    }

    /// Sets an area's line of the table.
    pub fn summarise(&mut self, area: Area, line: impl Into<String>) {
        self.summaries.insert(area, line.into());
    }

    pub fn show(&mut self, block: Block) {
        self.blocks.push(block);
    }

    /// Adds a top-level key to the JSON report.
    pub fn attach(&mut self, key: &str, value: impl Serialize) {
        let value = serde_json::to_value(value).expect("report data has string keys");
        self.data.insert(key.into(), value);
    }

    /// Records one check: a test case in JUnit, and a line under `-v`.
    pub fn record(&mut self, page: &Page, outcome: Outcome) {
        let (outcome, detail) = match outcome {
            Ok(Judged { findings, evidence }) if findings.is_empty() => (State::Pass, evidence),
            Ok(Judged { findings, .. }) => {
                self.findings.extend(findings);
                (State::Findings, String::new())
            }
            Err(Skipped::NotApplicable(reason)) => (State::NotApplicable, reason),
            Err(Skipped::Blocked(id)) => (State::Blocked, format!("blocked by {id}")),
            Err(Skipped::Unknown(reason)) => (State::Unknown, reason),
            Err(Skipped::Undecided(reason)) => (State::Undecided, reason),
        };
        self.checks.push(Checked { id: page.id, area: page.area, outcome, detail });
    }

    /// Adds a finding that belongs to no recorded check.
    pub fn add(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    /// The findings so far, before folding and waivers.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Junit,
    Github,
    Markdown,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub verbose: bool,
    pub colour: bool,
    /// The terminal's columns; `None` in a pipe or a file, where lines are left whole.
    pub width: Option<usize>,
}

impl Format {
    pub fn render(self, verdict: &Verdict, style: Style) -> String {
        match self {
            Self::Table => table::render(verdict, style),
            Self::Json => json::render(verdict),
            Self::Junit => junit::render(verdict),
            Self::Github => github::render(verdict),
            Self::Markdown => markdown::render(verdict, style.verbose),
        }
    }
}
