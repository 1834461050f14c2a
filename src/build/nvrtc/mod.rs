//! NVRTC, driven in a worker so that a library that crashes or hangs cannot take `kt` with it.

mod library;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, io};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::arch::{CudaVersion, Sm};
use crate::process::worker::{self, Worker};
use crate::process::{self, Finished};
use library::Nvrtc;

pub const WORKER: Worker = Worker { name: "nvrtc", serve };

/// A variable, since JSON cannot carry a path that is not UTF-8.
const LIBRARY_VARIABLE: &str = "KT_WORKER_NVRTC";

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

pub fn describe(library: &Path) -> Result<Description, String> {
    let ask = || process::ask(&mut command(library)?, &None::<Job>, Duration::from_secs(30));
    ask().map_err(|error| format!("could not start: {error}"))?.reply()
}

/// Ends as a compiler would: with its log on standard error, and a status.
pub fn compile(
    library: &Path,
    job: &Job,
    folder: &Path,
    deadline: Duration,
) -> io::Result<Finished> {
    process::ask(command(library)?.current_dir(folder), &Some(job), deadline)
}

fn command(library: &Path) -> io::Result<Command> {
    let mut command = WORKER.command()?;
    // Newer NVRTCs use the driver's cache in the home folder, and the store is cache enough.
    command.env(LIBRARY_VARIABLE, library).env("CUDA_CACHE_DISABLE", "1");
    Ok(command)
}

fn serve() -> anyhow::Result<()> {
    let path = std::env::var_os(LIBRARY_VARIABLE).context("no library was named")?;
    let nvrtc = Nvrtc::open(&PathBuf::from(path))?;
    let Some(job) = worker::request::<Option<Job>>()? else {
        return Ok(worker::reply(&Description { version: nvrtc.version()?, sms: nvrtc.sms()? })?);
    };
    let program = nvrtc.program(&job.source, &fs::read_to_string(&job.source)?)?;
    let compiled = program.compile(&job.flags);
    crate::cli::output::tell(&program.log()?);
    compiled?;
    fs::write(job.cubin, program.cubin()?)?;
    Ok(fs::write(job.ptx, program.ptx()?)?)
}
