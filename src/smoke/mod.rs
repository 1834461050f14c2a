//! Smoke inference: a small trained model goes through each back end, in a child process, and
//! every layer's output is compared with a plain reference.

pub mod backend;
pub mod compare;
mod cpu;
pub mod failure;
mod gpu;
pub mod hybrid;
pub mod installed;
mod model;
pub mod pages;
mod plan;
pub mod reference;
mod results;
pub mod sample;
mod session;
mod trial;
pub mod weights;
pub mod worker;

use anyhow::Result;

use installed::Interpreter;
pub use pages::PAGES;
pub use plan::Choice;
use plan::Situation;
use results::Results;

use crate::checks::Context;
use crate::checks::packages::install_release;
use crate::formats::launch::Entry;
use crate::process::worker::Worker;
use crate::report::Report;
use crate::request::{Request, Requirement};
use crate::survey::{Fact, Snapshot};

pub const WORKERS: &[Worker] = &[cpu::WORKER, gpu::WORKER];

/// The embedded model's experts in each layer, and so the most that `--gpu-experts` can be.
pub const EXPERTS: u8 = 8;

/// One `kt run`.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub request: &'a Request,
    pub snapshot: &'a Snapshot,
    /// Empty means all.
    pub backends: &'a [Choice],
    /// How many experts of each layer the hybrid back end puts on the GPU.
    pub gpu_experts: usize,
}

impl Task<'_> {
    /// Whether the user's own weights are to be run. The old stack's do not go through kt_kernel.
    fn has_weights(&self) -> bool {
        match self.snapshot.launch.get() {
            Some(launch) => launch.command.entry == Entry::Sglang,
            None => self.request.model.is_some(),
        }
    }
}

pub fn run(task: Task, report: &mut Report) -> Result<()> {
    let Task { request, snapshot, backends, .. } = task;
    let method = installed::named_method(task)?;
    let python = Interpreter::with_kt_kernel(snapshot);
    let is_broken = request.intent.python_named && matches!(snapshot.python, Fact::Failed(_));
    let plan = Situation {
        choices: backends,
        gpu_required: request.intent.requires(Requirement::Gpu),
        install_required: request.intent.requires(Requirement::Install),
        has_workload: method.is_some() || task.has_weights() || is_broken,
        has_gpu: !snapshot.visible_gpus().is_empty(),
        has_install: python.is_some(),
    }
    .plan(install_release(
        &Context::new(snapshot),
        "name its environment with --python, or install it",
    ));

    let mut results = Results::new(report);
    for finding in &plan.findings {
        results.report.add(finding.clone());
    }
    if snapshot.launch.get().is_some() && !task.has_weights() {
        let message =
            "the launch command's weights were not run: its program does not use kt_kernel";
        results.report.add(pages::LEFT_OUT.note("weights", message));
    }
    let mut cpu_half = None;
    if plan.cpu || plan.hybrid {
        let kernels = cpu::Kernels::choose(task, results.report);
        if plan.cpu {
            cpu::run(task, &kernels, &mut results)?;
        }
        cpu_half = plan.hybrid.then_some(kernels);
    }
    gpu::run(task, plan.cuda, cpu_half, &mut results)?;
    if let Some(python) = python.filter(|_| plan.installed) {
        installed::run(task, python, method, &mut results);
    }
    results.finish();
    Ok(())
}
