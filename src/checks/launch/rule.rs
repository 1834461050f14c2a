//! Checks that can also say how to mend the command, and the one command that mends them all.

use std::fmt;

use super::Plan;
use crate::checks::{Context, model};
use crate::formats::launch::flags::Flag;
use crate::formats::launch::{Argument, Command};
use crate::report::{Finding, Fix, Outcome, Page, Skipped, judged, shell_line};
use crate::words;

/// Each round mends one fault, and no command has nearly as many.
const MAX_ROUNDS: usize = 40;

pub struct Rule {
    pub page: Page,
    pub run: fn(&Plan) -> Ruling,
}

pub type Ruling = Result<Faults, Skipped>;

pub struct Faults {
    pub found: Vec<Fault>,
    /// What was seen, for when nothing was found.
    evidence: String,
}

pub fn faults(
    found: impl IntoIterator<Item = impl Into<Fault>>,
    evidence: impl Into<String>,
) -> Ruling {
    Ok(Faults { found: found.into_iter().map(Into::into).collect(), evidence: evidence.into() })
}

pub fn fault(found: impl Into<Fault>) -> Ruling {
    faults([found], "")
}

pub fn sound(evidence: impl Into<String>) -> Ruling {
    faults(None::<Fault>, evidence)
}

/// A finding and the edits that mend it. Where there are edits, the finding's own fix is the
/// alternative to them.
pub struct Fault {
    pub finding: Finding,
    pub edits: Vec<Edit>,
}

impl From<Finding> for Fault {
    fn from(finding: Finding) -> Self {
        Self { finding, edits: Vec::new() }
    }
}

pub trait Mend {
    fn mended_by(self, edits: impl IntoIterator<Item = Edit>) -> Fault;
}

impl Mend for Finding {
    fn mended_by(self, edits: impl IntoIterator<Item = Edit>) -> Fault {
        Fault { finding: self, edits: edits.into_iter().collect() }
    }
}

#[derive(Clone, Debug)]
pub enum Edit {
    Set(Flag, Vec<String>),
    Remove(Flag),
    /// Replaces an argument as it was typed; with nothing, to drop it.
    Replace(Argument, Vec<Argument>),
    /// Sets a variable, or with `None` unsets it.
    Variable(&'static str, Option<&'static str>),
    /// Nothing but writing the command out again, on one line.
    Rejoin,
}

impl Edit {
    pub fn set(flag: Flag, value: impl ToString) -> Self {
        Self::Set(flag, vec![value.to_string()])
    }

    pub fn apply(&self, command: &mut Command) {
        match self {
            Self::Set(flag, values) => flag.set(command, values.clone()),
            Self::Remove(flag) => flag.remove(command),
            Self::Replace(old, new) => {
                if let Some(at) = command.arguments.iter().position(|argument| argument == old) {
                    command.arguments.splice(at..=at, new.iter().cloned());
                }
            }
            Self::Variable(name, value) => {
                command.variables.insert((*name).to_owned(), value.map(str::to_owned));
            }
            Self::Rejoin => command.cut_at_line = None,
        }
    }

    fn describe(&self, command: &Command) -> impl fmt::Display {
        let line = |arguments: &[Argument]| {
            shell_line(&Command { arguments: arguments.to_vec(), ..Command::default() }.argv())
        };
        match self {
            Self::Set(flag, values) => {
                format!(
                    "use {}",
                    line(&[Argument { flag: flag.spelling(command), values: values.clone() }])
                )
            }
            Self::Remove(flag) => format!("drop {}", flag.spelling(command)),
            Self::Replace(old, new) if new.is_empty() => {
                format!("drop {}", line(std::slice::from_ref(old)))
            }
            Self::Replace(_, new) => format!("use {}", line(new)),
            Self::Variable(name, Some(value)) => format!("set {name}={value}"),
            Self::Variable(name, None) => format!("unset {name}"),
            Self::Rejoin => {
                "end each line but the last with a backslash, with nothing after it".to_owned()
            }
        }
    }
}

/// Declares a module's `RULES`, in the order in which their edits are made, and their `CHECKS`.
macro_rules! rules {
    ($($rule:expr),+ $(,)?) => {
        pub const RULES: &[$crate::checks::launch::Rule] = &[$($rule),+];
        const CHECKS: &[$crate::checks::Check] = &[$(
            $crate::checks::Check { page: $rule.page, run: |context| $rule.judge(context) }
        ),+];
    };
}
pub(crate) use rules;

impl Rule {
    pub fn judge(&self, context: &Context) -> Outcome {
        let plan = Plan::new(context);
        let Faults { found, evidence } = (self.run)(&plan)?;
        let corrected = (plan.launch.is_some()
            && found.iter().any(|fault| !fault.edits.is_empty()))
        .then(|| {
            let mut corrected = plan.clone();
            correct(&mut corrected);
            corrected.command
        });
        judged(found.into_iter().map(|fault| fault.with_fix(&plan, corrected.as_ref())), evidence)
    }
}

impl Fault {
    fn describe_edits(&self, command: &Command) -> String {
        words::list(self.edits.iter().map(|edit| edit.describe(command)))
    }

    fn with_fix(mut self, plan: &Plan, corrected: Option<&Command>) -> Finding {
        if self.edits.is_empty() {
            return self.finding;
        }
        // Mending the other faults can change the best value, and the words must match the command.
        for edit in &mut self.edits {
            if let Edit::Set(flag, values) = edit
                && let Some(argument) = corrected.and_then(|command| flag.find(command))
            {
                values.clone_from(&argument.values);
            }
        }
        let mut summary = self.describe_edits(&plan.command);
        if let Some(alternative) = &self.finding.fix {
            summary = format!("{summary}; or {}", alternative.summary);
        }
        // A command with parts that were not expanded would not mean the same when printed.
        let fix = match corrected.filter(|command| command.unexpanded.is_empty()) {
            Some(command) => Fix::new(summary).command(command.argv()),
            None => self.edits.iter().fold(Fix::new(summary), |fix, edit| match edit {
                Edit::Variable(name, Some(value)) => fix.export(name, value),
                Edit::Variable(name, None) => fix.unset(name),
                _ => fix,
            }),
        };
        self.finding.fix(fix)
    }
}

/// Mends every fault that an edit can mend, including those that edits bring out. Returns what
/// was done, each with the fault that it mends.
pub fn correct(plan: &mut Plan) -> Vec<(String, String)> {
    let (syntax, rest) = super::RULES.split_at(super::SYNTAX_RULES);
    let mut done = Vec::new();
    for _ in 0..MAX_ROUNDS {
        let edited = |rule: &Rule| {
            let mut command = plan.command.clone();
            let found = (rule.run)(plan).ok()?.found;
            found.iter().flat_map(|fault| &fault.edits).for_each(|edit| edit.apply(&mut command));
            (command != plan.command).then_some((command, found))
        };
        let Some((command, found)) = syntax.iter().chain(model::RULES).chain(rest).find_map(edited)
        else {
            break;
        };
        let mended = found.into_iter().filter(|fault| !fault.edits.is_empty());
        done.extend(
            mended.map(|fault| (fault.describe_edits(&plan.command), fault.finding.message)),
        );
        plan.command = command;
    }
    done
}
