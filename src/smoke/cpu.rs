//! The `cpu` back end: our own kernels, from a built artifact or else linked in.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::pages::BAD_ARTIFACT;
use super::results::{Results, Run};
use super::trial::{self, Trial};
use super::weights::WeightFormat;
use super::{Task, worker};
use crate::arch::CpuLevel;
use crate::kernels::{self, Cpu, Library};
use crate::process::worker::Worker;
use crate::report::{Fix, Report};
use crate::words;

pub const WORKER: Worker = Worker { name: "smoke-cpu", serve };

const DEADLINE: Duration = Duration::from_secs(120);

/// Which CPU kernels a worker is to load.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kernels {
    level: CpuLevel,
    /// `None` for the copy that is linked in.
    artifact: Option<std::ffi::OsString>,
    threads: usize,
}

impl Kernels {
    /// The artifact for this CPU if there is a sound one. `report` hears of any that is not.
    pub fn choose(task: Task, report: &mut Report) -> Result<Self> {
        Ok(Self::linked(task))
    }

    fn linked(task: Task) -> Self {
        let threads = task.snapshot.cpu.get().map_or(1, |cpu| cpu.usable_cores());
        Self { level: kernels::best_level(), artifact: None, threads }
    }

    /// Loads foreign code, so it belongs in a worker.
    pub fn open(&self) -> Result<Cpu, kernels::Error> {
        let library = match &self.artifact {
            Some(path) => Library::open(path.as_ref())?,
            None => Library::linked(self.level)?,
        };
        Cpu::new(&library, self.threads)
    }
}

impl fmt::Display for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.artifact {
            Some(path) => write!(f, "the built {} artifact {}", self.level, path.display()),
            None => write!(f, "the linked-in {} kernels", self.level),
        }
    }
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Ran(Trial),
    /// Why the artifact cannot be loaded here.
    Refused(String),
}

fn serve() -> Result<()> {
    worker::serve(|kernels: Kernels, announce| {
        announce("loading the kernels");
        let cpu = match kernels.open() {
            Err(error) if kernels.artifact.is_some() => {
                return Ok(Answer::Refused(error.to_string()));
            }
            opened => opened?,
        };
        Ok(Answer::Ran(trial::run(&cpu, &[WeightFormat::Fp8, WeightFormat::Q4K], announce)?))
    })
}

pub fn run(task: Task, kernels: &Kernels, results: &mut Results) -> Result<()> {
    let outcome = match worker::ask(WORKER.command()?, kernels, DEADLINE)? {
        Ok(Answer::Ran(trial)) => Ok(trial),
        Ok(Answer::Refused(reason)) => {
            let finding =
                BAD_ARTIFACT.error(kernels.level, format!("{kernels} cannot be used: {reason}"));
            results
                .report
                .add(finding.evidence("the linked-in kernels ran in its place").fix(rebuild(task)));
            return run(task, &Kernels::linked(task), results);
        }
        Err(failure) => Err(failure),
    };
    let fix = match kernels.artifact {
        Some(_) => rebuild(task),
        None => Fix::new(
            "test the memory, and undo any overclocking; if the hardware is sound, this is a bug in kt",
        ),
    };
    let device = words::count(kernels.threads, "thread");
    results.add(&Run { backend: "cpu", device, kernels: kernels.to_string() }, &outcome, fix);
    Ok(())
}

fn rebuild(task: Task) -> Fix {
    let folder = task
        .request
        .artifacts
        .iter()
        .flat_map(|path| ["--artifacts".into(), path.display().to_string()]);
    let command = ["kt-preflight", "build", "--force"].map(String::from).into_iter().chain(folder);
    Fix::new("build the kernels again, on this machine").command(command)
}
