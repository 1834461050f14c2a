use anyhow::Result;

use super::flags;
use super::output::Output;
use crate::report::{Report, Status};
use crate::request::Request;
use crate::smoke::{self, Choice, Task};
use crate::survey::{self, Snapshot};

/// The options of this command that `kt preflight` takes too.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The back ends to run, comma-separated [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    backend: Vec<Choice>,
    /// How many of the embedded model's 8 experts the hybrid back end puts on the GPU
    #[arg(long, value_name = "N", default_value_t = smoke::EXPERTS / 2)]
    #[arg(value_parser = clap::value_parser!(u8).range(..=i64::from(smoke::EXPERTS)))]
    gpu_experts: u8,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    python: flags::Python,
    #[command(flatten)]
    model: flags::Model,
    #[command(flatten)]
    launch: flags::Launch,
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
        &args.model,
        &args.launch,
        &args.artifacts,
        &args.strictness,
    ])?;
    let mut snapshot = survey::machine(&request)?;
    survey::add_workload(&mut snapshot, &request)?;
    let mut report = Report::new("run", snapshot.platform());
    add_to(&mut report, &request, &snapshot, &args.options)?;
    args.output.emit(&report.conclude(&request.policy))
}

pub fn add_to(
    report: &mut Report,
    request: &Request,
    snapshot: &Snapshot,
    options: &Options,
) -> Result<()> {
    let gpu_experts = options.gpu_experts.into();
    smoke::run(Task { request, snapshot, backends: &options.backend, gpu_experts }, report)
}
