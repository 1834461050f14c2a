//! Smoke inference: a small trained model goes through each back end, in a child process, and
//! every layer's output is compared with a plain reference.

pub mod backend;
pub mod compare;
pub mod failure;
pub mod hybrid;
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

pub use pages::PAGES;
pub use plan::Choice;
use plan::Situation;
use results::Results;

use crate::process::worker::Worker;
use crate::report::Report;
use crate::request::{Request, Requirement};
use crate::survey::Snapshot;

pub const WORKERS: &[Worker] = &[];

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

pub fn run(task: Task, report: &mut Report) -> Result<()> {
    let Task { request, snapshot, backends, .. } = task;
    let intent = &request.intent;
    let has_workload = intent.method.is_some() || request.model.is_some() || intent.launch_given;
    let python = snapshot.python.get();
    let plan = Situation {
        choices: backends,
        gpu_required: intent.requires(Requirement::Gpu),
        install_required: intent.requires(Requirement::Install) || has_workload,
        has_gpu: !snapshot.visible_gpus().is_empty(),
        has_install: python.is_some_and(|python| python.distribution("kt-kernel").is_some()),
    }
    .plan();

    let results = Results::new(report);
    for finding in plan.findings {
        results.report.add(finding);
    }
    results.finish();
    Ok(())
}
