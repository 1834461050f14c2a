use anyhow::Result;

use super::output::Output;
use super::{build, doctor, flags, run};
use crate::report::Status;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    python: flags::Python,
    #[command(flatten)]
    arch: flags::Arch,
    #[command(flatten)]
    examination: flags::Examination,
    #[command(flatten)]
    model: flags::Model,
    #[command(flatten)]
    launch: flags::Launch,
    #[command(flatten)]
    artifacts: flags::Artifacts,
    #[command(flatten)]
    build: build::Options,
    #[command(flatten)]
    run: run::Options,
    #[command(flatten)]
    save: flags::Save,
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
        &args.examination,
        &args.model,
        &args.launch,
        &args.artifacts,
        &args.strictness,
    ])?;
    let (snapshot, mut report) = doctor::examine("preflight", &request)?;
    args.save.write(&snapshot)?;
    build::add_to(&mut report, &request, &snapshot, &args.build)?;
    run::add_to(&mut report, &request, &snapshot, &args.run)?;
    args.output.emit(&report.conclude(&request.policy))
}
