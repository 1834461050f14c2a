use anyhow::Result;

use super::flags;
use super::output::Output;
use crate::arch::Target;
use crate::report::{Finding, Report, Status};
use crate::request::{Request, Requirement};
use crate::survey::{self, Snapshot};
use crate::{build, checks};

/// The options of this command that `kt preflight` takes too.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// What compiles for GPUs
    #[arg(long, value_enum, default_value_t)]
    compiler: build::Preference,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    python: flags::Python,
    #[command(flatten)]
    arch: flags::Arch,
    #[command(flatten)]
    artifacts: flags::Artifacts,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    strictness: flags::Strictness,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    config: flags::Config,
}

pub fn run(args: &Args) -> Result<Status> {
    let request = flags::resolve(&[
        &args.config,
        &args.python,
        &args.arch,
        &args.artifacts,
        &args.strictness,
    ])?;
    let snapshot = survey::machine(&request)?;
    let mut report = Report::new("build", snapshot.platform());
    add_obstacles(&mut report, &snapshot);
    let options = build::Options { compiler: args.options.compiler, cpu_is_optional: false };
    build::build(&request, &snapshot, options, &mut report);
    args.output.emit(&report.conclude(&request.policy))
}

/// What the doctor finds that hides a GPU from the build, or that the user required not to be so.
fn add_obstacles(report: &mut Report, snapshot: &Snapshot) {
    let intent = &snapshot.intent;
    let requires_gpu = intent.requires(Requirement::Gpu);
    let is_native = intent.targets.is_empty() || intent.targets.contains(&Target::Native);
    let matters = |finding: &&Finding| match finding.id {
        "gpu.driver-dead" | "gpu.driver-mismatch" => is_native || requires_gpu,
        "gpu.none" | "gpu.hidden" => requires_gpu,
        "packages.not-installed" => intent.requires(Requirement::Install),
        _ => false,
    };
    let mut examined = report.clone();
    checks::judge(snapshot, &mut examined);
    examined.findings().iter().filter(matters).for_each(|finding| report.add(finding.clone()));
}

pub fn add_to(
    report: &mut Report,
    request: &Request,
    snapshot: &Snapshot,
    options: &Options,
) -> Result<()> {
    let options = build::Options { compiler: options.compiler, cpu_is_optional: true };
    build::build(request, snapshot, options, report);
    Ok(())
}
