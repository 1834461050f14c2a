use std::path::PathBuf;

use anyhow::{Context, Result};

use super::output::Output;
use super::{doctor, flags};
use crate::formats::text;
use crate::report::Status;
use crate::suggest;
use crate::survey::launch::Launch;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: flags::Model,
    /// GGUF or converted weights for the CPU's experts [default: the model's own]
    #[arg(long, value_name = "DIR", visible_alias = "kt-weight-path")]
    weights: Option<PathBuf>,
    #[command(flatten)]
    python: flags::Python,
    #[command(flatten)]
    arch: flags::Arch,
    #[command(flatten)]
    saved: flags::Saved,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    config: flags::Config,
}

pub fn run(args: &Args) -> Result<Status> {
    let mut request =
        flags::resolve(&[&args.config, &args.saved, &args.python, &args.arch, &args.model])?;
    request.launch = None;
    let snapshot = doctor::snapshot(&request)?;
    let model = snapshot.model.get().context("name the model with --model DIR")?;

    let interpreter = snapshot.python.get().filter(|_| request.python.is_some());
    let python = interpreter.map_or("python", |python| &python.executable);
    let weights = args.weights.as_ref().map(text::of_path);
    let launch = Launch::of(suggest::bare_command(python, model, weights), request.from.is_none());
    args.output.emit(&suggest::report(snapshot, launch).conclude(&request.policy))
}
