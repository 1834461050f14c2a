use std::fmt;

use serde::Serialize;

use super::Fix;

/// A line of the report's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Area {
    Cpu,
    Gpu,
    Toolchain,
    Python,
    Packages,
    Binaries,
    Model,
    Launch,
    Build,
    Run,
    Bench,
    Log,
    Fleet,
    Config,
}

impl fmt::Display for Area {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("CPU"),
            Self::Gpu => f.write_str("GPU"),
            _ => write!(f, "{self:?}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Note,
    Warning,
    Error,
}

impl Severity {
    pub fn error_if(blocks: bool) -> Self {
        if blocks { Self::Error } else { Self::Warning }
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["note", "warning", "error"][*self as usize])
    }
}

/// A kind of finding, and what `kt explain ID` says of it.
#[derive(Clone, Copy, Debug)]
pub struct Page {
    pub id: &'static str,
    pub area: Area,
    /// One line that names the fault.
    pub summary: &'static str,
    /// Why it matters, how it is detected and what to do, in Markdown paragraphs.
    pub explanation: &'static str,
}

impl Page {
    pub fn finding(
        &self,
        severity: Severity,
        subject: impl ToString,
        message: impl Into<String>,
    ) -> Finding {
        Finding {
            id: self.id,
            area: self.area,
            severity,
            subject: subject.to_string(),
            message: message.into(),
            evidence: Vec::new(),
            fix: None,
            causes: Vec::new(),
            effects: Vec::new(),
            waived: None,
        }
    }

    pub fn error(&self, subject: impl ToString, message: impl Into<String>) -> Finding {
        self.finding(Severity::Error, subject, message)
    }

    pub fn warning(&self, subject: impl ToString, message: impl Into<String>) -> Finding {
        self.finding(Severity::Warning, subject, message)
    }

    pub fn note(&self, subject: impl ToString, message: impl Into<String>) -> Finding {
        self.finding(Severity::Note, subject, message)
    }
}

/// Names other findings: all with this id, or those about one subject.
#[derive(Clone, Debug)]
pub struct Cause {
    pub id: &'static str,
    pub subject: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub id: &'static str,
    pub area: Area,
    pub severity: Severity,
    pub subject: String,
    /// One line that names the cause.
    pub message: String,
    /// What was read, and where.
    pub evidence: Vec<String>,
    pub fix: Option<Fix>,
    /// This finding folds under the first of these that the report holds.
    pub causes: Vec<Cause>,
    /// The findings that were folded under this one.
    pub effects: Vec<Finding>,
    /// The reason that kt.toml gives for accepting it.
    pub waived: Option<String>,
}

impl Finding {
    pub fn evidence(mut self, line: impl Into<String>) -> Self {
        self.evidence.push(line.into());
        self
    }

    pub fn evidence_from(mut self, lines: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.evidence.extend(lines.into_iter().map(Into::into));
        self
    }

    pub fn fix(mut self, fix: impl Into<Option<Fix>>) -> Self {
        self.fix = fix.into();
        self
    }

    /// Folds under any finding with this id, if there is one.
    pub fn caused_by(mut self, id: &'static str) -> Self {
        self.causes.push(Cause { id, subject: None });
        self
    }

    /// Folds under the finding with this id and subject, if there is one.
    pub fn caused_by_subject(mut self, id: &'static str, subject: impl ToString) -> Self {
        self.causes.push(Cause { id, subject: Some(subject.to_string()) });
        self
    }

    /// `error[gpu.none]: message`.
    pub fn headline(&self) -> String {
        format!("{}[{}]: {}", self.severity, self.id, self.message)
    }
}
