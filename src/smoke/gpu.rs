//! The `cuda` and `hybrid` back ends, on every visible GPU.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::hybrid::Hybrid;
use super::results::{Results, Run};
use super::trial::{self, Trial};
use super::weights::WeightFormat;
use super::{Choice, Task, cpu};
use crate::cuda::worker::{self, Stopped};
use crate::cuda::{self, Checked, Code, Site};
use crate::process::worker::Worker;
use crate::report::{Block, Fix};
use crate::request::Requirement;

pub const WORKER: Worker = Worker { name: "smoke-gpu", serve };

/// The driver may have to wake the card and compile PTX first.
const DEADLINE: Duration = Duration::from_secs(120);

const NOT_RUN: &str = "not run";

#[derive(Serialize, Deserialize)]
enum Placement {
    Cuda,
    Hybrid { cpu: cpu::Kernels, gpu_experts: usize },
}

#[derive(Serialize, Deserialize)]
struct Answer {
    trial: Trial,
    /// The kernels at shapes that the model lacks. Hybrid leaves them out.
    cases: Vec<Checked>,
}

impl Placement {
    fn name(&self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Hybrid { .. } => "hybrid",
        }
    }

    fn run_on(&self, site: &Site) -> Run {
        let (device, kernels) = (site.device.label(), site.kernels());
        let (device, kernels) = match self {
            Self::Cuda => (device, kernels),
            Self::Hybrid { cpu, gpu_experts } => (
                format!("{device} with {gpu_experts} of {} experts", super::EXPERTS),
                format!("{kernels} and {cpu}"),
            ),
        };
        Run { backend: self.name(), device, kernels }
    }
}

fn serve() -> Result<()> {
    worker::serve(|(code, placement): (Code, Placement), announce| {
        let gpu = code.open()?;
        Ok(match placement {
            Placement::Cuda => Answer {
                trial: trial::run(&gpu, &[WeightFormat::Fp8], announce)?,
                cases: cuda::check_kernels(&gpu, announce)?,
            },
            Placement::Hybrid { cpu, gpu_experts } => {
                announce("loading the CPU's kernels");
                let hybrid = Hybrid { gpu: &gpu, cpu: &cpu.open()?, gpu_experts };
                Answer { trial: trial::run(&hybrid, &[], announce)?, cases: Vec::new() }
            }
        })
    })
}

/// Runs `cuda` if told to, and `hybrid` if given its CPU half.
pub fn run(
    task: Task,
    cuda: bool,
    cpu_half: Option<cpu::Kernels>,
    results: &mut Results,
) -> Result<()> {
    let hybrid = cpu_half.map(|cpu| Placement::Hybrid { cpu, gpu_experts: task.gpu_experts });
    let placements: Vec<_> = cuda.then_some(Placement::Cuda).into_iter().chain(hybrid).collect();
    if placements.is_empty() {
        return Ok(());
    }
    let asked = task.request.intent.requires(Requirement::Gpu)
        || task.backends.iter().any(|choice| matches!(choice, Choice::Cuda | Choice::Hybrid));
    let sites = cuda::sites(task.request, task.snapshot, asked, results.report)?;
    if sites.is_empty() {
        for placement in &placements {
            without_trial(results, json!({ "backend": placement.name() }), placement, NOT_RUN);
        }
    }

    let mut details = Vec::new();
    for site in &sites {
        let cases = run_on_site(task, site, &placements, results)?;
        show_details(site, &cases, results);
        details.push(
            json!({ "device": site.device.label(), "routing": site.routing, "cases": cases }),
        );
    }
    results.report.attach("gpu_kernels", details);
    Ok(())
}

/// Stops at the first fault, which the next placement would only report again.
fn run_on_site(
    task: Task,
    site: &Site,
    placements: &[Placement],
    results: &mut Results,
) -> Result<Vec<Checked>> {
    let mut cases = Vec::new();
    let mut usable = site.code();
    for placement in placements {
        let Some(code) = &usable else {
            without_trial(results, json!(placement.run_on(site)), placement, NOT_RUN);
            continue;
        };
        let outcome =
            worker::ask::<Answer>(WORKER, &task.snapshot.vars, &(code, placement), DEADLINE)?;
        cases.extend(outcome.iter().flat_map(|answer| answer.cases.clone()));
        if !judge(site, placement, outcome, results) {
            usable = None;
        }
    }
    Ok(cases)
}

/// Reports on one run, and says whether it passed.
fn judge(
    site: &Site,
    placement: &Placement,
    outcome: Result<Answer, Stopped>,
    results: &mut Results,
) -> bool {
    let run = placement.run_on(site);
    let (finding, verdict) = match outcome {
        Ok(answer) => {
            let layers_pass = answer.trial.comparisons.iter().all(|c| c.measured.passes());
            // A wrong layer says more than a wrong case, so it is reported in its place.
            let fault = Checked::fault(&answer.cases, site).filter(|_| layers_pass);
            match fault {
                Some(finding) => (finding, "wrong"),
                None => {
                    results.add(&run, &Ok(answer.trial), Fix::new(cuda::WRONG_OUTPUT_ADVICE));
                    return layers_pass;
                }
            }
        }
        Err(stopped) => {
            let who = format!("the {} back end", run.backend);
            (stopped.finding(&site.device.subject(), &who), stopped.word())
        }
    };
    results.report.add(finding.evidence(format!("it ran {} on {}", run.kernels, run.device)));
    without_trial(results, json!(run), placement, verdict);
    false
}

fn without_trial(
    results: &mut Results,
    mut run: serde_json::Value,
    placement: &Placement,
    verdict: &str,
) {
    run["verdict"] = verdict.into();
    results.describe(format!("{}: {verdict}", placement.name()), run);
}

fn show_details(site: &Site, cases: &[Checked], results: &mut Results) {
    let passed = cases.iter().filter(|case| case.passes()).count();
    let summary = format!("{passed} of {} cases at odd shapes match the reference", cases.len());
    let mut lines = site.routing.clone();
    lines.extend((!cases.is_empty()).then_some(summary));
    if site.artifact.is_some() {
        results
            .report
            .show(Block::Lines { title: format!("kernels of {}", site.device.label()), lines });
    }
}
