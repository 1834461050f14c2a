//! The `installed` back end: experts through the user's own kt_kernel, its wrapper and its loader.

mod causes;
pub mod checkpoint;
mod embedded;
mod findings;
mod gpus;
pub mod method;
pub mod probe;
mod row;
mod table;
mod user;
mod workload;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};

use self::findings::Judge;
use self::method::{METHODS, Method};
use self::probe::{Case, Halt, Probed, Threads};
use self::row::{Row, Verdict};
use self::workload::Workload;
pub use self::workload::method_for;
use super::Task;
use super::results::Results;
use crate::process::{self, Scratch};
use crate::report::Fix;
use crate::survey::Snapshot;
use crate::survey::python::Python;
use crate::words;

/// More would only slow the small layers down.
const MOST_THREADS: usize = 8;

/// The user's Python, with the variables that the launch command gives it.
#[derive(Clone, Copy)]
pub struct Interpreter<'a> {
    python: &'a Python,
    snapshot: &'a Snapshot,
}

impl<'a> Interpreter<'a> {
    /// `None` unless it has a kt_kernel, installed or on PYTHONPATH.
    pub fn with_kt_kernel(snapshot: &'a Snapshot) -> Option<Self> {
        let python = snapshot.python.get()?;
        let holds_it = |folder: PathBuf| folder.join("kt_kernel/__init__.py").is_file();
        let found = python.distribution("kt-kernel").is_some() || python.folders().any(holds_it);
        found.then_some(Self { python, snapshot })
    }

    pub fn command(&self, probe: &str) -> Command {
        let mut command = process::python(self.python.program(), probe);
        let Some(launch) = self.snapshot.launch.get() else { return command };
        for (name, value) in &launch.command.variables {
            match value {
                Some(value) if launch.command.unexpanded.contains(value) => &mut command,
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }

    /// `kt_kernel 0.7.2`.
    pub fn name(&self) -> String {
        let version =
            self.python.distribution("kt-kernel").map(|found| format!(" {}", found.version));
        format!("kt_kernel{}", version.unwrap_or_default())
    }

    /// A command of ours for this interpreter, as a fix gives it.
    fn kt(&self, command: &'a str) -> [&'a str; 4] {
        ["kt-preflight", command, "--python", &self.python.executable]
    }

    fn see_the_doctor(&self) -> Fix {
        Fix::new("find what is broken").command(self.kt("doctor").into_iter().chain(["--deep"]))
    }

    fn run(&self, cases: &[Case]) -> Result<Result<Probed, Halt>> {
        probe::run(self.command(probe::SOURCE), cases, true)
    }
}

/// How far a check got, once there were weights to run.
enum Progress {
    NotImported(Halt),
    Ran(Probed, Vec<Row>),
}

/// The method that `--method` names for the embedded weights.
pub fn named_method(task: Task) -> Result<Option<Method>> {
    let Some(name) = task.request.intent.method.as_ref().filter(|_| !task.has_weights()) else {
        return Ok(None);
    };
    let name = name.to_uppercase();
    let names = METHODS.map(|method| method.name);
    match (Method::named(&name), words::nearest(&name, names)) {
        (Some(method), _) => Ok(Some(method)),
        (None, Some(near)) => {
            bail!("--method: kt cannot write weights for `{name}`; did you mean {near}?")
        }
        (None, None) => bail!("--method: `{name}` is not one of {}", words::list(names)),
    }
}

pub fn run(task: Task, python: Interpreter, method: Option<Method>, results: &mut Results) {
    // kt_kernel's dispatcher spins on a core of its own.
    let cores = task.snapshot.cpu.get().map_or(1, |cpu| cpu.usable_cores());
    let threads = (cores - 1).clamp(1, MOST_THREADS);
    let progress = if task.has_weights() {
        on_own_weights(python, threads)
    } else {
        on_embedded_weights(python, method, threads)
    };

    let judge = Judge::new(task, python, method.is_some() || task.has_weights());
    match progress {
        Err(reason) => judge.unprepared(&format!("{reason:#}"), results),
        Ok(Progress::NotImported(halt)) => judge.not_imported(&halt, results),
        Ok(Progress::Ran(probed, rows)) => {
            table::show(&python.name(), &probed, &rows, results);
            judge.rows(&probed, &rows, results.report);
            gpus::judge(python, &probed, results.report);
        }
    }
}

fn on_embedded_weights(
    python: Interpreter,
    only: Option<Method>,
    threads: usize,
) -> Result<Progress> {
    let methods = only.map_or(METHODS.to_vec(), |method| vec![method]);
    let scratch = Scratch::new().context("cannot make a temporary folder")?;
    let threads = Threads { count: threads, pools: 1, numa_nodes: Vec::new() };
    let cases = embedded::cases(&methods, &threads, scratch.path())?;
    let mut probed = match python.run(&cases)? {
        Ok(probed) => probed,
        Err(halt) => return Ok(Progress::NotImported(halt)),
    };

    let mut rows = Vec::new();
    for ((method, case), result) in methods.into_iter().zip(&cases).zip(probed.cases.drain(..)) {
        rows.push(embedded::judge(method, case, result)?);
    }
    let is_new = |name: &&String| only.is_none() && Method::named(name).is_none();
    rows.extend(probed.imported.methods.iter().filter(is_new).map(|name| Row {
        method: name.clone(),
        kernel: None,
        verdict: Verdict::Unjudged(
            "this kt cannot write its weights; --model checks real ones".into(),
        ),
    }));
    Ok(Progress::Ran(probed, rows))
}

fn on_own_weights(python: Interpreter, threads: usize) -> Result<Progress> {
    let free = python.snapshot.cpu.get().map_or(u64::MAX, |cpu| cpu.memory.available);
    let workload = Workload::of(python.snapshot, threads)?;
    workload.check_memory(free)?;
    let cases = workload.cases();
    Ok(match python.run(&cases)? {
        Ok(mut probed) => {
            let row = workload.judge(&cases, std::mem::take(&mut probed.cases), &python);
            Progress::Ran(probed, vec![row])
        }
        Err(halt) => Progress::NotImported(halt),
    })
}
