//! `kt suggest`: chooses a launch command, then holds it to the doctor's own rules.

mod choices;

use serde_json::json;

use crate::checks::launch::{PROGRAM_MISSING, Plan};
use crate::checks::{Context, launch, model};
use crate::formats::launch::{Command, flags};
use crate::report::{Area, Block, Page, Report, Severity, shell_line};
use crate::survey::launch::Launch;
use crate::survey::model::Model;
use crate::survey::{Fact, Snapshot};
use choices::Choice;

const NO_COMMAND: Page = Page {
    id: "suggest.no-command",
    area: Area::Launch,
    summary: "No launch command runs this model on this machine",
    explanation: "`kt suggest` prints a command only if the doctor's checks of the model and the \
        command find no error in it. The other findings of the report say what stands in the way, \
        and for memory, by how much.",
};

const NO_GPU: Page = Page {
    id: "suggest.no-gpu",
    area: Area::Launch,
    summary: "The command was chosen without a GPU to measure",
    explanation: "With no visible GPU, or only `--arch` targets, the command is for one GPU and keeps \
        every expert on the CPU. Run `kt suggest` on the real machine, or give it that machine's \
        snapshot with `--from`, to have the GPUs filled.",
};

pub const PAGES: &[Page] = &[NO_COMMAND, NO_GPU];

/// The command before anything is chosen: the server, and where the weights are.
pub fn bare_command(python: &str, model: &Model, cpu_weights: Option<String>) -> Command {
    let program = [python, "-m", "sglang.launch_server"].map(String::from).into();
    let mut command = Command { program, ..Command::default() };
    flags::MODEL.set(&mut command, vec![model.given.clone()]);
    flags::WEIGHT_PATH.set(&mut command, vec![cpu_weights.unwrap_or_else(|| model.given.clone())]);
    command
}

pub fn report(mut snapshot: Snapshot, launch: Launch) -> Report {
    snapshot.launch = Fact::Present(launch.clone());
    let context = Context::new(&snapshot);
    let mut plan = Plan::new(&context);
    let has_gpu = !plan.gpus().is_empty();
    let choices = choices::choose(&mut plan);
    let mut command = plan.command;
    // A correction may have put a stand-in here, which must not pass for a model that is there.
    flags::MODEL.set(
        &mut command,
        flags::MODEL.find(&launch.command).map_or(Vec::new(), |model| model.values.clone()),
    );

    // With no method to choose, the model is judged alone, and says why there is none.
    let is_bare =
        choices.is_none() && launch.cpu_weights.is_none() && snapshot.intent.method.is_none();
    snapshot.launch = if is_bare {
        Fact::Absent
    } else {
        Fact::Present(Launch { command: command.clone(), ..launch })
    };
    let mut report = judge(&snapshot);

    let blocker = report.findings().iter().find(|finding| finding.severity == Severity::Error);
    match (choices, blocker.map(|finding| finding.id)) {
        (Some(choices), None) => {
            present(&mut report, &command.argv(), &choices);
            if !has_gpu {
                report.add(NO_GPU.warning(
                    "GPU",
                    "no GPU could be measured, so the command is for one GPU with no experts on it",
                ));
            }
        }
        (_, blocker) => {
            let finding = NO_COMMAND.error("launch", "no command runs this model on this machine");
            report.add(
                finding
                    .caused_by(blocker.unwrap_or("model.no-method"))
                    .caused_by("model.no-weights"),
            );
        }
    }
    report
}

/// The model's and the command's checks. Whether the stack is installed yet is the doctor's to say.
fn judge(snapshot: &Snapshot) -> Report {
    let context = Context::new(snapshot);
    let mut report = Report::new("suggest", snapshot.platform());
    for group in [model::GROUP, launch::GROUP] {
        (group.describe)(&context, &mut report);
        for check in group.checks.iter().filter(|check| check.page.id != PROGRAM_MISSING.page.id) {
            report.record(&check.page, (check.run)(&context));
        }
    }
    report
}

fn present(report: &mut Report, argv: &[String], choices: &[Choice]) {
    report.show(Block::Table {
        title: "Choices".into(),
        header: vec!["setting".into(), "why".into()],
        rows: choices
            .iter()
            .map(|choice| vec![choice.setting.clone(), choice.reason.clone()])
            .collect(),
    });
    report.show(Block::Commands { title: "Launch command".into(), lines: vec![shell_line(argv)] });
    report.attach("suggestion", json!({"command": argv, "choices": choices}));
}
