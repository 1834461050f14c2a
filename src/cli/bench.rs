use anyhow::Result;

use super::flags;
use super::output::Output;
use crate::bench::{self, Backend, Lengths, Task};
use crate::report::{Report, Status};
use crate::survey;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    python: flags::Python,
    #[command(flatten)]
    model: flags::Model,
    /// The CPU threads of every engine [default: the physical cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// What to time, comma-separated [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    backend: Vec<Backend>,
    #[command(flatten)]
    lengths: Lengths,
    #[command(flatten)]
    arch: flags::Arch,
    #[command(flatten)]
    artifacts: flags::Artifacts,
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
        &args.arch,
        &args.artifacts,
        &args.strictness,
    ])?;
    let mut snapshot = survey::machine(&request)?;
    survey::add_workload(&mut snapshot, &request)?;
    let task = Task {
        request: &request,
        snapshot: &snapshot,
        backends: &args.backend,
        threads: args.threads.map(usize::from),
        lengths: args.lengths,
    };
    let mut report = Report::new("bench", snapshot.platform());
    bench::run(&task, &mut report)?;
    args.output.emit(&report.conclude(&request.policy))
}
