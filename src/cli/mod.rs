//! The command line: arguments into a resolved request, one file a command.

mod bench;
mod build;
mod diff;
mod doctor;
mod env;
mod explain;
mod flags;
mod manual;
pub mod output;
mod preflight;
mod run;
mod suggest;
mod upstream;
mod version;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};

use crate::process::{self, worker};
use crate::report::{Status, printable};

const USAGE_OR_INTERNAL_ERROR: u8 = 2;

/// The environment doctor and build-configuration tool for KTransformers
#[derive(Parser)]
#[command(name = "kt", version, max_term_width = 100)]
#[command(
    after_help = "Exit status: 0 ready, 1 blocked, 2 wrong usage or internal error, 3 undecided."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Say what will fail, why, and how to fix it
    Doctor(doctor::Args),
    /// Compile the MoE and attention kernels for this machine, or for the named targets
    Build(build::Args),
    /// Prove with numbers that the kernels and the install compute correctly
    Run(run::Args),
    /// Run doctor, build and run, with one report and one exit status
    Preflight(preflight::Args),
    /// Print the variables for compiling KTransformers from source
    Env(env::Args),
    /// Show the page of a check, or diagnose a log
    Explain(explain::Args),
    /// Print a launch command that fits this machine and model
    Suggest(suggest::Args),
    /// Measure how fast this machine runs MoE layers, and how close the install comes
    Bench(bench::Args),
    /// Show what differs between saved machines
    Diff(diff::Args),
    /// Print the version of kt and of the installed stack
    Version(version::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, in roff
    Man,
}

pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    ExitCode::from(match std::panic::catch_unwind(|| dispatch(&arguments)) {
        Ok(Ok(status)) => status.exit_code(),
        Ok(Err(error)) => {
            let lines: Vec<_> = format!("{error:#}").lines().map(printable).collect();
            output::tell(&format!("error: {}", lines.join("\n")));
            USAGE_OR_INTERNAL_ERROR
        }
        Err(_panic) => USAGE_OR_INTERNAL_ERROR,
    })
}

fn dispatch(arguments: &[OsString]) -> Result<Status> {
    if let [_, first, name] = arguments
        && first == worker::ARGUMENT
    {
        return serve(name).map(|()| Status::Ready);
    }
    upstream::refuse_its_commands(arguments)?;
    let cli = Cli::parse_from(arguments);
    process::clean_up_on_signals()?;
    match &cli.command {
        Command::Doctor(args) => doctor::run(args),
        Command::Build(args) => build::run(args),
        Command::Run(args) => run::run(args),
        Command::Preflight(args) => preflight::run(args),
        Command::Env(args) => env::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Suggest(args) => suggest::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Version(args) => version::run(args),
        Command::Completions { shell } => manual::completions(Cli::command(), *shell),
        Command::Man => manual::man(Cli::command()),
    }
}

fn serve(name: &OsString) -> Result<()> {
    let workers = [
        &[crate::survey::gpu::WORKER],
        crate::build::WORKERS,
        crate::smoke::WORKERS,
        crate::cuda::WORKERS,
        crate::bench::WORKERS,
    ];
    let worker = workers.into_iter().flatten().find(|worker| name == worker.name);
    (worker.context("there is no such worker")?.serve)()
}
