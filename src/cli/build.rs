use anyhow::Result;

use super::flags;
use super::output::Output;
use crate::build;
use crate::report::{Report, Status};
use crate::request::Request;
use crate::survey::{self, Snapshot};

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
    let options = build::Options { compiler: args.options.compiler, cpu_is_optional: false };
    build::build(&request, &snapshot, options, &mut report);
    args.output.emit(&report.conclude(&request.policy))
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
