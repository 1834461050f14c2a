use anyhow::{Result, ensure};

use super::flags;
use super::output::Output;
use crate::fleet::store;
use crate::report::{Report, Status};
use crate::request::Request;
use crate::survey::{self, Snapshot};
use crate::{checks, cure};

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
    /// Show one plan that mends the Python environment, ask, and apply it
    #[arg(long, conflicts_with = "from")]
    fix: bool,
    /// Apply the plan without asking
    #[arg(short, long, requires = "fix")]
    yes: bool,
    #[command(flatten)]
    saved: flags::Saved,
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
        &args.saved,
        &args.python,
        &args.arch,
        &args.examination,
        &args.model,
        &args.launch,
        &args.strictness,
    ])?;
    let (snapshot, report) = examine("doctor", &request)?;
    args.save.write(&snapshot)?;
    let mut verdict = report.conclude(&request.policy);
    if args.fix {
        let mut again = || {
            let (snapshot, report) = examine("doctor", &request)?;
            Ok((snapshot, report.conclude(&request.policy)))
        };
        verdict = cure::apply(&snapshot, verdict, args.yes, &mut again)?;
    }
    args.output.emit(&verdict)
}

/// The whole snapshot that a request means: this machine's, or the one saved in `--from`.
pub fn snapshot(request: &Request) -> Result<Snapshot> {
    let Some(path) = &request.from else { return survey::everything(request) };
    ensure!(!request.deep, "--deep needs the live machine; give it with --save instead");
    let mut snapshot = store::load(path)?;
    snapshot.intent = request.intent.over(snapshot.intent);
    survey::vars::overlay(&mut snapshot.vars, survey::launch::preamble(request)?.vars);
    survey::add_workload(&mut snapshot, request)?;
    Ok(snapshot)
}

pub fn examine(command: &'static str, request: &Request) -> Result<(Snapshot, Report)> {
    let snapshot = snapshot(request)?;
    let mut report = Report::new(command, snapshot.platform());
    checks::judge(&snapshot, &mut report);
    Ok((snapshot, report))
}
