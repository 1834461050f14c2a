//! Both ends of a worker that uses the driver, whose errors keep their cause on the way back.

use std::cell::RefCell;
use std::env;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::{Cause, Error};
use super::pages::{LAUNCH_FAILED, LOAD_REFUSED, NO_DEVICE, NO_DRIVER, OUT_OF_MEMORY};
use crate::formats::text;
use crate::process::worker::Worker;
use crate::report::{Finding, Fix, Severity};
use crate::smoke::failure::Failure;
use crate::smoke::worker;
use crate::survey::Vars;

/// An error of the driver, and the step that met it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    error: Error,
    step: String,
}

/// Why a worker gave no answer.
#[derive(Debug)]
pub enum Stopped {
    Refused(Refusal),
    /// It crashed, hung, or failed outside the driver.
    Failed(Failure),
}

/// In the worker: reads the job and answers it. `work` announces each step before taking it.
pub fn serve<Job: DeserializeOwned, T: Serialize>(
    work: impl FnOnce(Job, &dyn Fn(&str)) -> Result<T>,
) -> Result<()> {
    worker::serve(|job, announce| {
        let step = RefCell::new(String::new());
        let announce = |next: &str| {
            step.replace(next.into());
            announce(next);
        };
        announce("starting the driver");
        match work(job, &announce) {
            Ok(answer) => Ok(Ok(answer)),
            Err(error) => Ok(Err(Refusal { error: error.downcast()?, step: step.take() })),
        }
    })
}

/// In the parent: the worker's answer, or why there is none. `vars` are the snapshot's, so the
/// worker sees the GPUs and the driver that a launch command would.
pub fn ask<T: DeserializeOwned>(
    worker: Worker,
    vars: &Vars,
    job: &impl Serialize,
    deadline: Duration,
) -> Result<Result<T, Stopped>> {
    const SEARCH_PATH: &str = "LD_LIBRARY_PATH";
    let mut command = worker.command()?;
    for name in ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"] {
        command.envs(vars.get_key_value(name));
    }
    if let Some(path) = vars.get(SEARCH_PATH).map(|path| text::to_path(path)) {
        let folders = env::split_paths(&path).filter(|folder| !holds_only_a_link_stub(folder));
        command.env(SEARCH_PATH, env::join_paths(folders)?);
    }
    Ok(match worker::ask::<Result<T, Refusal>>(command, job, deadline)? {
        Ok(answer) => answer.map_err(Stopped::Refused),
        Err(failure) => Err(Stopped::Failed(failure)),
    })
}

/// The toolkit's `stubs` folder has a libcuda.so to link against. torch asks for libcuda.so.1 and
/// never sees it, but cudarc tries the bare name first.
fn holds_only_a_link_stub(folder: &Path) -> bool {
    folder.join("libcuda.so").exists() && !folder.join("libcuda.so.1").exists()
}

impl Stopped {
    /// For a table's last column.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Refused(_) => "failed",
            Self::Failed(failure) => failure.word(),
        }
    }

    /// `who` is the subject of the message's sentence.
    pub fn finding(&self, subject: &str, who: &str) -> Finding {
        let Refusal { error, step } = match self {
            Self::Refused(refusal) => refusal,
            Self::Failed(failure) => return failure.finding(Severity::Error, subject, who),
        };
        let doctor = || Fix::new("see what is wrong").command(["kt-preflight", "doctor"]);
        let others = || Fix::new("stop the process that holds the GPU").command(["nvidia-smi"]);
        let (page, fault, fix) = match error.cause {
            Cause::NoDriver => (NO_DRIVER, "has no working driver", doctor()),
            Cause::NoDevice => (NO_DEVICE, "sees no GPU", doctor()),
            Cause::Busy => (NO_DEVICE, "finds the GPU reserved by another process", others()),
            Cause::OutOfMemory => (OUT_OF_MEMORY, "ran out of GPU memory", others()),
            Cause::LoadRefused => {
                let fix = Fix::new("update the driver, or build with the CUDA that it supports");
                (LOAD_REFUSED, "could not load its kernels", fix)
            }
            Cause::LaunchFailed => {
                let fix = Fix::new("look for Xid errors in the kernel's log");
                (LAUNCH_FAILED, "had a kernel fail", fix.command(["journalctl", "-k", "-g", "Xid"]))
            }
        };
        let finding = page.error(subject, format!("{who} {fault}: {error}"));
        let finding = finding.evidence(format!("it was {step}")).fix(fix);
        match error.cause {
            Cause::NoDriver | Cause::NoDevice => finding
                .caused_by("gpu.driver-dead")
                .caused_by("gpu.driver-mismatch")
                .caused_by("gpu.hidden")
                .caused_by("gpu.none"),
            _ => finding,
        }
    }
}
