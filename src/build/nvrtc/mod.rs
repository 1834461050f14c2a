//! NVRTC, driven in a worker so that a library that crashes or hangs cannot take `kt` with it.

mod library;

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::arch::{CudaVersion, Sm};
use crate::process::worker::{self, Worker};
use crate::process::{self, Finished};
use crate::survey::toolchain::Location;
use library::Nvrtc;

pub const WORKER: Worker = Worker { name: "nvrtc", serve };

#[derive(Serialize, Deserialize)]
struct Question {
    library: Location,
    /// With none, the library describes itself.
    job: Option<Job>,
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub version: CudaVersion,
    pub sms: Vec<Sm>,
}

/// The files are in the worker's own folder.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub source: String,
    pub flags: Vec<String>,
    pub cubin: String,
    pub ptx: String,
}

pub fn describe(library: &Location) -> Result<Description, String> {
    let question = Question { library: library.clone(), job: None };
    let ask = || process::ask(&mut WORKER.command()?, &question, Duration::from_secs(30));
    ask().map_err(|error| format!("could not start: {error}"))?.reply()
}

/// Ends as a compiler would: with its log on standard error, and a status.
pub fn compile(
    library: &Location,
    job: Job,
    folder: &Path,
    deadline: Duration,
) -> io::Result<Finished> {
    let question = Question { library: library.clone(), job: Some(job) };
    process::ask(WORKER.command()?.current_dir(folder), &question, deadline)
}

fn serve() -> anyhow::Result<()> {
    let Question { library, job } = worker::request()?;
    let nvrtc = Nvrtc::open(&library)?;
    let Some(job) = job else {
        return Ok(worker::reply(&Description { version: nvrtc.version()?, sms: nvrtc.sms()? })?);
    };
    let program = nvrtc.program(&job.source, &fs::read_to_string(&job.source)?)?;
    let compiled = program.compile(&job.flags);
    crate::cli::output::tell(&program.log()?);
    compiled?;
    fs::write(job.cubin, program.cubin()?)?;
    Ok(fs::write(job.ptx, program.ptx()?)?)
}
