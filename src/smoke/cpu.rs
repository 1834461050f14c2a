//! The `cpu` back end: our own kernels, from a built artifact or else linked in.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::pages::BAD_ARTIFACT;
use super::results::{Results, Run};
use super::trial::{self, Trial};
use super::weights::WeightFormat;
use super::{Task, worker};
use crate::arch::{CpuLevel, Target};
use crate::build::Store;
use crate::formats::text;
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
    artifact: Option<OsString>,
    threads: usize,
}

impl Kernels {
    /// The artifact for this CPU if there is a sound one. `report` hears of any that is not.
    pub fn choose(task: Task, report: &mut Report) -> Self {
        let linked = Self::linked(task);
        let level = task.snapshot.cpu.get().map_or(linked.level, |cpu| cpu.level());
        let lookup = Store::open(task.request.artifacts.as_deref()).for_cpu(level);
        for finding in lookup.findings {
            // `kt preflight` has just built, and may have said the same.
            if !report.findings().iter().any(|said| said.headline() == finding.headline()) {
                report.add(finding);
            }
        }
        match lookup.artifact.and_then(|artifact| Some((artifact.target.cpu()?, artifact.path))) {
            Some((level, path)) => Self { level, artifact: Some(path.into()), ..linked },
            None => linked,
        }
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
    let fix = match &kernels.artifact {
        Some(path) => rebuild(task, kernels.level, path),
        None => Fix::new(
            "test the memory and undo any overclocking; on sound hardware, this is a bug in kt",
        ),
    };
    let outcome = match worker::ask(WORKER.command()?, kernels, DEADLINE)? {
        Ok(Answer::Ran(trial)) => Ok(trial),
        Ok(Answer::Refused(reason)) => {
            let finding =
                BAD_ARTIFACT.error(kernels.level, format!("{kernels} cannot be used: {reason}"));
            results.report.add(finding.evidence("the linked-in kernels ran in its place").fix(fix));
            return run(task, &Kernels::linked(task), results);
        }
        Err(failure) => Err(failure),
    };
    let device = words::count(kernels.threads, "thread");
    results.add(&Run { backend: "cpu", device, kernels: kernels.to_string() }, &outcome, fix);
    Ok(())
}

/// `kt build` would keep a file that matches the manifest, so the file has to go first.
fn rebuild(task: Task, level: CpuLevel, artifact: &OsStr) -> Fix {
    let store = Store::open(task.request.artifacts.as_deref());
    Fix::new("build it again on this machine; if that does not help, set CC to another compiler")
        .command(["rm", "--", &text::of_path(artifact)])
        .command(store.build_command(Some(Target::Cpu(level))))
}
