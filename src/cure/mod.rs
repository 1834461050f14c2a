//! `kt doctor --fix`: plan, ask, save the way back, apply, and examine again.

mod installer;
mod outcome;
mod plan;
mod wanted;
mod way_back;

use std::io::{self, IsTerminal, Write};

use anyhow::Result;

use crate::cli::output::tell;
use crate::formats::text;
use crate::report::{Action, Finding, Installer, Platform, Status, Verdict, shell_line};
use crate::survey::Snapshot;
use crate::survey::python::Python;
use installer::Runner;
use outcome::{Named, Outcome, State};
use plan::Plan;
use wanted::Wanted;
use way_back::WayBack;

/// Mending one fault can uncover the next.
const MOST_ROUNDS: usize = 3;

type Examine<'a> = &'a mut dyn FnMut() -> Result<(Snapshot, Verdict)>;

/// Cures what it can of `verdict`, and returns the doctor's last word. `examine` runs the doctor.
pub fn apply(
    snapshot: &Snapshot,
    verdict: Verdict,
    yes: bool,
    examine: Examine,
) -> Result<Verdict> {
    let before = verdict.findings().to_vec();
    let mut cure = Cure {
        python: snapshot.python.get().cloned().unwrap_or_default(),
        platform: snapshot.platform(),
        verdict,
        installed: Vec::new(),
        tried: Vec::new(),
        way_back: None,
        outcome: Outcome::default(),
    };
    for _ in 0..MOST_ROUNDS {
        if !cure.round(yes, examine)? {
            break;
        }
    }
    Ok(cure.conclude(&before))
}

struct Cure {
    python: Python,
    platform: Platform,
    verdict: Verdict,
    /// What earlier rounds asked for, and the findings that they were for.
    installed: Vec<Wanted>,
    tried: Vec<Finding>,
    way_back: Option<WayBack>,
    outcome: Outcome,
}

impl Cure {
    /// Returns whether another round may help.
    fn round(&mut self, yes: bool, examine: Examine) -> Result<bool> {
        let findings = self.verdict.findings().iter();
        let worth_trying = |finding: &&Finding| self.tries(finding) < self.most_tries(finding);
        let plan = Plan::new(findings.filter(worth_trying), &self.python, &self.installed);
        if !plan.changes_anything() {
            return Ok(false);
        }
        let steps = plan.steps();
        let again = plan.mends.iter().any(|finding| self.tries(finding) > 0);
        if let Some(reason) = self.objection(&plan, yes) {
            self.outcome.planned = outcome::commands(&steps, &self.platform);
            (self.outcome.state, self.outcome.reason) = (State::Planned, Some(reason));
            return Ok(false);
        }
        if self.way_back.is_none() {
            let way_back = WayBack::save(&self.python)?;
            // Said now as well, since the installer may be interrupted.
            let restore = way_back.commands(&self.python, &self.platform);
            tell(&format!(
                "The package list is saved. To go back:\n  {}",
                restore.iter().map(|argv| shell_line(argv)).collect::<Vec<_>>().join("\n  ")
            ));
            self.way_back = Some(way_back);
        }

        let mut runner = Runner { platform: &self.platform, ran: Vec::new() };
        let failure = runner.run(&steps, again).err();
        self.outcome.ran.extend(runner.ran);
        self.outcome.state = if failure.is_some() { State::Failed } else { State::Applied };
        self.outcome.reason = failure;
        self.tried.extend(plan.mends.into_iter().cloned());
        self.installed.extend(plan.packages);

        let (snapshot, verdict) = examine()?;
        self.verdict = verdict;
        if let Some(python) = snapshot.python.get() {
            (self.python, self.platform) = (python.clone(), snapshot.platform());
        }
        Ok(self.outcome.state == State::Applied)
    }

    fn tries(&self, finding: &Finding) -> usize {
        self.tried
            .iter()
            .filter(|tried| is_same(tried, finding) && tried.fix == finding.fix)
            .count()
    }

    /// uv links files to its cache, so one that was damaged in place is damaged there too, and
    /// only a second reinstall, without the cache, restores it.
    fn most_tries(&self, finding: &Finding) -> usize {
        let plan = Plan::new([finding], &self.python, &[]);
        let reinstalls =
            plan.packages.iter().any(|wanted| wanted.actions.contains(&Action::Reinstall));
        1 + usize::from(reinstalls && matches!(self.platform.installer, Installer::Uv(_)))
    }

    /// Shows the plan and asks. Returns why it is not to be applied, if so.
    fn objection(&self, plan: &Plan, yes: bool) -> Option<String> {
        if self.python.executable.is_empty() {
            return Some("there is no working Python environment".into());
        }
        if let Some(refusal) = installer::refusal(&self.python) {
            return Some(refusal);
        }
        if !yes && !io::stdin().is_terminal() {
            return Some("there is no terminal to ask on; add --yes".into());
        }
        tell(&outcome::proposal(plan, &self.python.prefix, &self.platform));
        (!yes && !agrees()).then(|| "it was declined".into())
    }

    fn conclude(mut self, before: &[Finding]) -> Verdict {
        let now = self.verdict.findings();
        let remains = |old: &Finding| {
            now.iter()
                .flat_map(|root| root.effects.iter().chain([root]))
                .any(|new| is_same(old, new))
        };
        let gone = before.iter().filter(|old| !remains(old));
        self.outcome.mended = gone.map(|old| Named::new(old, &old.message)).collect();

        let left = Plan::new(now, &self.python, &self.installed);
        self.outcome.by_hand = outcome::commands(&left.by_hand, &self.platform);
        self.outcome.set_aside =
            left.set_aside.iter().map(|(finding, why)| Named::new(finding, why)).collect();
        let uncured = left.mends.iter().find(|finding| self.tries(finding) > 0);
        if let Some(finding) = uncured.filter(|_| self.outcome.state == State::Applied) {
            self.outcome.state = State::Failed;
            self.outcome.reason =
                Some(format!("its commands ran, but {} is still there", finding.id));
        }
        if let Some(way_back) = &self.way_back {
            self.outcome.saved = Some(text::of_path(&way_back.file));
            self.outcome.way_back = way_back.commands(&self.python, &self.platform);
        }
        if self.outcome.state == State::Failed && self.verdict.status == Status::Ready {
            self.verdict.status = Status::Undecided;
        }
        self.outcome.add_to(self.verdict.report_mut());
        self.verdict
    }
}

fn is_same(a: &Finding, b: &Finding) -> bool {
    a.id == b.id && a.subject == b.subject
}

fn agrees() -> bool {
    let _ = write!(io::stderr(), "Apply it? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).is_ok()
        && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
}
