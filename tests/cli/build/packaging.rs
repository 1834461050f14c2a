//! The GitHub action and the recipes. Installing is tried by packaging/trials, which takes minutes.

use std::fs;

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        the_action_and_its_workflow_pass_actionlint,
        the_action_publishes_reports_and_passes_on_the_verdict,
        the_recipes_commands_are_accepted,
    ]
}

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

fn the_action_and_its_workflow_pass_actionlint() -> Done {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path(".git")).unwrap();
    let action = read("packaging/github-action/action.yml");
    sandbox.write("packaging/github-action/action.yml", &action);
    let workflow = read("packaging/recipes/github-workflow.yml");
    sandbox.write(".github/workflows/recipe.yml", &workflow);

    // actionlint reads an action's inputs and outputs, but its steps only inside a workflow.
    let between = |start: &str, end: &str| action.split(start).nth(1)?.split(end).next();
    let inputs = between("\ninputs:\n", "\noutputs:")
        .unwrap()
        .replace("    default:", "    type: string\n    default:");
    let indented =
        |text: &str| text.lines().map(|line| format!("    {line}\n")).collect::<String>();
    let steps = indented(action.split_once("  steps:\n").unwrap().1);
    let job = format!("jobs:\n  action:\n    runs-on: ubuntu-24.04\n    steps:\n{steps}");
    sandbox.write(
        ".github/workflows/steps.yml",
        format!("on:\n  workflow_call:\n    inputs:\n{}{job}", indented(&inputs)),
    );
    sandbox.command(program("actionlint")?).finish().exits(0);

    sandbox.write(".github/workflows/recipe.yml", workflow.replace("arch:", "arc:"));
    sandbox.command(program("actionlint")?).finish().exits(1).says("input \"arc\" is not defined");
    Ok(())
}

fn the_action_publishes_reports_and_passes_on_the_verdict() -> Done {
    let sandbox = Sandbox::new();
    let step = || {
        let mut command = sandbox.command("bash");
        command.arg(repository("packaging/github-action/preflight.sh"));
        command.env("GITHUB_OUTPUT", sandbox.write("outputs", ""));
        command.env("GITHUB_STEP_SUMMARY", sandbox.write("summary", "earlier\n"));
        command.env("RUNNER_TEMP", sandbox.path("")).env("INPUT_EXECUTABLE", KT);
        command.env("INPUT_ARCH", "portable").env("INPUT_ARGS", "--artifacts\n$(touch run) here\n");
        command
    };
    let written = |name: &str| fs::read_to_string(sandbox.path(name)).unwrap();

    step().finish().exits(0);
    assert!(sandbox.path("$(touch run) here/manifest.json").exists());
    assert!(written("outputs").starts_with("status=ready\n"));

    step().env("INPUT_REQUIRE", "install").finish().exits(1).says("::error");
    let outputs = written("outputs");
    assert!(outputs.starts_with("status=blocked\n"));
    let junit = outputs.lines().find_map(|line| line.strip_prefix("junit=")).unwrap();
    assert!(written(junit).contains("<failure"));
    assert!(
        written("summary").starts_with("earlier\n") && written("summary").contains("not-installed")
    );

    step().env("INPUT_ARCH", "4090").finish().exits(2);
    assert_eq!(written("outputs"), "");
    Ok(())
}

/// No engine runs the recipes here, so at least their flags must be ones that `kt` takes.
fn the_recipes_commands_are_accepted() -> Done {
    for recipe in ["Dockerfile", "gitlab-ci.yml", "kubernetes.yaml"] {
        let plain = read(&format!("packaging/recipes/{recipe}")).replace([',', ']'], "");
        let line =
            plain.lines().find_map(|line| line.split_once("kt-preflight preflight")).unwrap().1;
        let words = format!("preflight {}", line.replace("/opt/venv", "absent"));
        // It gets as far as looking for the image's environment.
        Sandbox::new().kt(&words).finish().exits(2).says("--python absent: there is no such");
    }
    Ok(())
}
