//! The environment doctor and build-configuration CLI for KTransformers.
//!
//! The interface is the command line. docs/architecture.md describes the modules.

mod arch;
mod bench;
mod build;
mod buildenv;
mod catalog;
mod checks;
mod cli;
mod config;
mod cuda;
mod cure;
mod fleet;
mod folders;
mod formats;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod kernels;
mod knowledge;
mod logs;
mod process;
mod report;
mod request;
mod smoke;
mod suggest;
mod survey;
mod words;

use std::process::ExitCode;

/// Runs `kt` with the arguments of this process, and returns its exit status.
pub fn main() -> ExitCode {
    cli::main()
}
