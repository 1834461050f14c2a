use anyhow::Result;

use super::flags;
use super::output::Output;
use crate::report::{Report, Status};
use crate::request::Request;
use crate::survey::{self, Snapshot};

/// The options of this command that `kt preflight` takes too.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    python: flags::Python,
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
    let request = flags::resolve(&[&args.config, &args.python, &args.artifacts, &args.strictness])?;
    let snapshot = survey::machine(&request)?;
    let mut report = Report::new("build", snapshot.platform());
    add_to(&mut report, &request, &snapshot, &args.options)?;
    args.output.emit(&report.conclude(&request.policy))
}

pub fn add_to(
    _report: &mut Report,
    _request: &Request,
    _snapshot: &Snapshot,
    _options: &Options,
) -> Result<()> {
    Ok(())
}
