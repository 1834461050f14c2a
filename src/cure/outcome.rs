//! What `--fix` planned and did, for people and for JSON.

use serde::Serialize;

use super::plan::Plan;
use crate::report::{Block, Finding, Platform, Report, Step, printable, shell_line};

type Argv = Vec<String>;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    #[default]
    NothingToDo,
    /// A plan exists, and was not applied.
    Planned,
    Applied,
    Failed,
}

#[derive(Default, Serialize)]
pub struct Outcome {
    pub state: State,
    /// Why it was not applied, or what failed.
    pub reason: Option<String>,
    pub ran: Vec<Argv>,
    /// The findings that were there before, and are gone.
    pub mended: Vec<Named>,
    pub planned: Vec<Argv>,
    pub by_hand: Vec<Argv>,
    pub set_aside: Vec<Named>,
    pub saved: Option<String>,
    pub way_back: Vec<Argv>,
}

#[derive(Serialize)]
pub struct Named {
    id: &'static str,
    subject: String,
    detail: String,
}

impl Named {
    pub fn new(finding: &Finding, detail: &str) -> Self {
        Self { id: finding.id, subject: finding.subject.clone(), detail: detail.into() }
    }
}

pub fn commands(steps: &[Step], platform: &Platform) -> Vec<Argv> {
    steps.iter().flat_map(|step| platform.step_commands(step)).collect()
}

/// The plan as it is put to the user.
pub fn proposal(plan: &Plan, environment: &str, platform: &Platform) -> String {
    let mut lines = vec![format!("In {}, to mend", printable(environment))];
    lines.extend(plan.mends.iter().map(|finding| format!("  {}", printable(&finding.headline()))));
    lines.push("the plan is".into());
    lines.extend(
        commands(&plan.steps(), platform).iter().map(|argv| format!("  {}", shell_line(argv))),
    );
    lines.join("\n")
}

impl Outcome {
    pub fn add_to(&self, report: &mut Report) {
        let pasted =
            |commands: &[Argv]| commands.iter().map(|argv| shell_line(argv)).collect::<Vec<_>>();
        let listed = |findings: &[Named]| {
            findings.iter().map(|f| format!("{}: {}", f.id, f.detail)).collect()
        };
        let reason = self.reason.as_deref().unwrap_or_default();
        let headline = match self.state {
            State::NothingToDo => {
                "Nothing was changed: there is nothing that packages can mend".into()
            }
            State::Planned => format!("The plan was not applied: {reason}"),
            State::Applied => "The plan was applied".into(),
            State::Failed => format!("The fix failed: {reason}"),
        };
        let main = if self.state == State::Planned { &self.planned } else { &self.ran };
        report.show(Block::Commands { title: headline, lines: pasted(main) });
        let sections = [
            ("Mended", false, listed(&self.mended)),
            ("Left out of the plan", false, listed(&self.set_aside)),
            (
                "Left for you to run, since these need root, your shell or your judgement",
                true,
                pasted(&self.by_hand),
            ),
            ("To go back", true, pasted(&self.way_back)),
        ];
        for (title, are_commands, lines) in
            sections.into_iter().filter(|(_, _, lines)| !lines.is_empty())
        {
            let title = title.into();
            report.show(if are_commands {
                Block::Commands { title, lines }
            } else {
                Block::Lines { title, lines }
            });
        }
        report.attach("fix", self);
    }
}
