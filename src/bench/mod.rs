//! `kt bench`: how fast this machine can run MoE layers, and how close the install comes.

mod advice;
mod chart;
mod formats;
mod gpu;
mod installed;
mod layer;
mod measurement;
mod memory;
mod own;
mod pages;
mod workload;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use self::formats::{FORMATS, Format};
use self::measurement::{Engine, Results};
use self::pages::NOT_TIMED;
pub use self::pages::PAGES;
pub use self::workload::Lengths;
use self::workload::Workload;
use crate::process::worker::Worker;
use crate::report::{Area, Report, Skipped};
use crate::request::{Request, Requirement};
use crate::smoke::installed::Interpreter;
use crate::survey::Snapshot;
use crate::survey::cpu::Cpu;
use crate::{kernels, words};

pub const WORKERS: &[Worker] = &[own::WORKER];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    /// kt's own CPU kernels
    Cpu,
    /// The installed kt_kernel
    Installed,
    /// kt's own GPU kernels
    Cuda,
    /// Whatever this machine has
    All,
}

/// One `kt bench`.
pub struct Task<'a> {
    pub request: &'a Request,
    pub snapshot: &'a Snapshot,
    /// Empty means all.
    pub backends: &'a [Backend],
    pub threads: Option<usize>,
    pub lengths: Lengths,
}

impl Task<'_> {
    fn names(&self, backend: Backend) -> bool {
        self.backends.contains(&backend)
    }

    fn allows(&self, backend: Backend) -> bool {
        self.backends.is_empty() || self.names(Backend::All) || self.names(backend)
    }

    fn asks_for_install(&self) -> bool {
        let intent = &self.request.intent;
        self.names(Backend::Installed)
            || intent.python_named
            || intent.requires(Requirement::Install)
    }
}

/// What is timed on the CPU.
struct Plan {
    workload: Workload,
    formats: Vec<Format>,
    /// Everything runs on this many threads.
    threads: usize,
    /// These counts are tried too, for `main_format` alone.
    other_threads: Vec<usize>,
    main_format: Option<Format>,
    cpu: Cpu,
}

impl Plan {
    fn new(workload: Workload, cpu: Cpu, asked: Option<usize>, with_install: bool) -> Self {
        let cores = cpu.usable_cores();
        // kt_kernel's dispatcher spins, so it needs a hardware thread to itself.
        let is_tight = with_install && cores > 1 && (cpu.threads <= cores || cores < cpu.cores);
        let usual = cores - usize::from(is_tight);
        let threads = asked.unwrap_or(usual);
        let mut other_threads = if asked.is_some() {
            vec![usual]
        } else {
            vec![cores.div_ceil(4), cores.div_ceil(2), cores]
        };
        other_threads.dedup();
        other_threads.retain(|&count| count != threads);

        let formats: Vec<_> =
            FORMATS.into_iter().filter(|format| format.fits(workload.shape)).collect();
        let in_use = formats.iter().find(|format| Some(format.method) == workload.method);
        let main_format = in_use.or(formats.first()).copied();
        Self { workload, formats, threads, other_threads, main_format, cpu }
    }

    /// Each format on the usual threads, then the main one on the others.
    fn runs(&self) -> impl Iterator<Item = (Format, usize)> {
        let usual = self.formats.iter().map(|&format| (format, self.threads));
        let others = self.other_threads.iter();
        usual.chain(others.filter_map(|&threads| Some((self.main_format?, threads))))
    }
}

/// Where the timings go as they are made.
struct Bench<'a> {
    plan: &'a Plan,
    results: Results,
    report: &'a mut Report,
    progress: ProgressBar,
}

pub fn run(task: &Task, report: &mut Report) -> Result<()> {
    let Some(cpu) = task.snapshot.cpu.get() else { bail!("the CPU could not be surveyed") };
    let workload = Workload::of(task, cpu.memory.available)?;
    let python =
        Interpreter::with_kt_kernel(task.snapshot).filter(|_| task.allows(Backend::Installed));
    let plan = Plan::new(workload, cpu.clone(), task.threads, python.is_some());
    let level =
        task.request.intent.cpu_targets().into_iter().max().unwrap_or_else(kernels::best_level);
    kernels::Library::linked(level).context("--arch")?;

    let mut bench =
        Bench { plan: &plan, results: Results::default(), report, progress: progress_bar() };
    let jobs = own::jobs(&plan, level, task.allows(Backend::Cpu), python.is_some());
    let runs = python.map_or(0, |_| plan.runs().count());
    bench.progress.set_length(jobs.len() as u64 + runs as u64 * installed::STEPS_PER_RUN);
    if !jobs.is_empty() {
        advice::note_other_work(cpu, bench.report);
    }
    own::measure(&jobs, &mut bench)?;
    match python {
        Some(python) => installed::measure(python, &mut bench)?,
        None if task.allows(Backend::Installed) => no_install(task, bench.report),
        None => {}
    }
    bench.progress.finish_and_clear();

    let Bench { results, report, .. } = bench;
    report.summarise(Area::Bench, summary(&plan, &results));
    chart::show(&plan, &results, report);
    advice::give(&plan, &results, task.snapshot, report);
    let on_gpus = gpu::measure(task, &plan.workload, report)?;
    attach(&plan, &results, on_gpus, report);
    Ok(())
}

fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24} {elapsed:>3} {wide_msg}");
    let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
    bar.enable_steady_tick(Duration::from_secs(1));
    bar
}

fn no_install(task: &Task, report: &mut Report) {
    let reason = "this Python environment has no kt_kernel to time";
    if task.asks_for_install() {
        report.record(&NOT_TIMED, Err(Skipped::Undecided(reason.into())));
    } else {
        report.add(NOT_TIMED.note("kt-kernel", format!("{reason}; --python names another")));
    }
}

fn summary(plan: &Plan, results: &Results) -> String {
    let Some(bandwidth) = results.bandwidth(plan.threads) else { return plan.workload.to_string() };
    let threads = words::count(plan.threads, "thread");
    format!("{}; {threads} can read {bandwidth:.1} GB/s", plan.workload)
}

fn attach(plan: &Plan, results: &Results, on_gpus: Vec<Value>, report: &mut Report) {
    let (usual, others): (Vec<_>, Vec<_>) =
        results.measurements.iter().partition(|measured| measured.threads == plan.threads);
    let bandwidth = results.bandwidths.iter();
    let bandwidth: Vec<_> =
        bandwidth.map(|(threads, speed)| json!({"threads": threads, "gb_per_s": speed})).collect();
    report.attach("workload", &plan.workload);
    report.attach("bandwidth", bandwidth);
    report.attach(
        "engines",
        json!({Engine::Kt.name(): results.kernels, Engine::KtKernel.name(): results.install}),
    );
    let usual = usual.into_iter().map(|measured| json!(measured));
    report.attach("measurements", usual.chain(on_gpus).collect::<Value>());
    report.attach("other_threads", others);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn threads(cpu: Cpu, asked: Option<usize>, with_install: bool) -> (usize, Vec<usize>) {
        let plan = Plan::new(Workload::example(), cpu, asked, with_install);
        (plan.threads, plan.other_threads)
    }

    #[test]
    fn the_install_is_left_a_thread_for_its_dispatcher() {
        let cpu = |cores, threads, quota| Cpu { cores, threads, quota, ..Cpu::default() };
        assert_eq!(threads(cpu(16, 32, None), None, true), (16, vec![4, 8]));
        assert_eq!(threads(cpu(16, 16, None), None, true), (15, vec![4, 8, 16]));
        assert_eq!(threads(cpu(16, 16, None), None, false), (16, vec![4, 8]));
        assert_eq!(threads(cpu(16, 32, Some(4.0)), None, true), (3, vec![1, 2, 4]));
        assert_eq!(threads(cpu(1, 1, None), None, true), (1, vec![]));
        assert_eq!(threads(cpu(16, 32, None), Some(64), true), (64, vec![16]));
    }
}
