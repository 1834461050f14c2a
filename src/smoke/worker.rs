//! Both ends of a worker that runs kernels, and says which step it has reached.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::failure::{Failure, Stop};
use crate::process::{self, worker};

#[derive(Serialize, Deserialize)]
enum Reply<T> {
    Step(String),
    Answer(T),
    Raised(String),
}

/// In the worker: reads the job and answers it. `work` announces each step before taking it.
pub fn serve<Job: DeserializeOwned, T: Serialize>(
    work: impl FnOnce(Job, &dyn Fn(&str)) -> Result<T>,
) -> Result<()> {
    // A parent that has gone hears nothing, and the last reply below then ends the worker.
    let announce = |step: &str| drop(worker::reply(&Reply::<T>::Step(step.into())));
    let reply = match work(worker::request()?, &announce) {
        Ok(answer) => Reply::Answer(answer),
        Err(error) => Reply::Raised(format!("{error:#}")),
    };
    Ok(worker::reply(&reply)?)
}

/// In the parent: the worker's answer, or how and where it stopped.
pub fn ask<T: DeserializeOwned>(
    mut worker: Command,
    job: &impl Serialize,
    deadline: Duration,
) -> Result<Result<T, Failure>> {
    let finished = process::ask(&mut worker, job, deadline).context("cannot start a worker")?;
    let mut step = String::from("starting");
    let mut stop = Stop::Ended(finished.end);
    for reply in finished.replies() {
        match reply {
            Reply::Step(next) => step = next,
            Reply::Answer(answer) => return Ok(Ok(answer)),
            Reply::Raised(error) => stop = Stop::Raised(error),
        }
    }
    Ok(Err(Failure { stop, step, output: finished.stderr }))
}
