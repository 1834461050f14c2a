//! Times the installed kt_kernel through its own wrapper and loader, one method after another.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::Bench;
use super::formats::{FORMATS, Format};
use super::layer::Calls;
use super::measurement::{Engine, Install, Kernel, Subject};
use super::pages::NOT_TIMED;
use crate::process::Scratch;
use crate::report::{Finding, Fix, Severity, Skipped};
use crate::smoke::installed::Interpreter;
use crate::smoke::installed::checkpoint::Checkpoint;
use crate::smoke::installed::method::Method;
use crate::smoke::installed::probe::{self, Case, Halt, Ran, Threads};
use crate::smoke::weights::Expert;
use crate::words;

/// On the progress bar, beside one for a job of our own.
pub const STEPS_PER_RUN: u64 = 4;

const DEADLINE: Duration = Duration::from_secs(300);
/// Runs share a Python, which takes seconds to start, until their files are this large.
const GROUP_BYTES: u64 = 1300 << 20;
/// kt_kernel's AVX2 kernels corrupt their heap on other sizes.
const SIZE_MULTIPLE: usize = 32;

#[derive(Clone, Copy)]
struct Run {
    format: Format,
    method: Method,
    threads: usize,
    calls: Calls,
}

impl Run {
    fn file_bytes(&self) -> u64 {
        let stored = if self.method.converts() { FORMATS[0] } else { self.format };
        self.calls.shape.experts as u64 * stored.expert_bytes(self.calls.shape)
    }

    fn case(&self, expert: &Expert, folder: &Path, nodes: usize) -> Result<Case> {
        let shape = self.calls.shape;
        let written = self.method.write(folder, &[std::slice::from_ref(expert)], shape.experts);
        written.with_context(|| {
            format!("cannot write {}; TMPDIR names another place", folder.display())
        })?;
        let pools = pools(nodes.min(self.threads), shape.intermediate);
        Ok(Case {
            method: self.method.name.into(),
            weights: folder.into(),
            convert: self.method.converts(),
            shape,
            threads: Threads { count: self.threads, pools, numa_nodes: Vec::new() },
            layers: vec![(0, self.calls.sample())],
            batches: self.calls.batches(),
            deadline: DEADLINE,
        })
    }
}

/// One a NUMA node, as far as every method can cut an expert into that many parts.
fn pools(nodes: usize, width: usize) -> usize {
    let cuts_cleanly = |pools: &usize| width.is_multiple_of(128 * pools) && width / 256 >= *pools;
    (1..=nodes).rfind(cuts_cleanly).unwrap_or(1)
}

fn groups(runs: impl Iterator<Item = Run>) -> Vec<Vec<Run>> {
    let mut groups: Vec<Vec<Run>> = Vec::new();
    for run in runs {
        let bytes = |group: &[Run]| group.iter().chain([&run]).map(Run::file_bytes).sum::<u64>();
        match groups.last_mut() {
            Some(group) if bytes(group) <= GROUP_BYTES => group.push(run),
            _ => groups.push(vec![run]),
        }
    }
    groups
}

pub fn measure(python: Interpreter, bench: &mut Bench) -> Result<()> {
    let plan = bench.plan;
    let shape = plan.workload.shape;
    if [shape.hidden, shape.intermediate].iter().any(|size| !size.is_multiple_of(SIZE_MULTIPLE)) {
        undecided(bench, format!("kt_kernel needs sizes that are multiples of {SIZE_MULTIPLE}"));
        return Ok(());
    }
    let runs = plan.runs().filter_map(|(format, threads)| {
        let calls = Calls::new(plan, format, threads);
        Some(Run { format, method: Method::named(format.method)?, threads, calls })
    });
    let groups = groups(runs);
    let expert = groups[0][0].calls.expert();

    for group in groups {
        let methods = words::list(group.iter().map(|run| run.method.name));
        bench.progress.set_message(format!("{}: {methods}", python.name()));
        let scratch = Scratch::new().context("cannot make a temporary folder")?;
        let mut cases = Vec::new();
        for (index, run) in group.iter().enumerate() {
            let folder = scratch.path().join(index.to_string());
            cases.push(run.case(&expert, &folder, plan.cpu.nodes.len())?);
            bench.progress.inc(1);
        }
        let probed = match probe::run(python.command(probe::SOURCE), &cases, false)? {
            Ok(probed) => probed,
            Err(Halt::Failed(failure)) => {
                let fix =
                    Fix::new("find what is broken").command(["kt-preflight", "doctor", "--deep"]);
                bench.report.add(failure.finding(Severity::Error, "kt-kernel", "Python").fix(fix));
                return Ok(());
            }
            Err(Halt::NotOffered(reason) | Halt::Unrecognised(reason)) => {
                undecided(bench, format!("{} cannot be driven: {reason}", python.name()));
                return Ok(());
            }
        };
        bench.results.install =
            Some(Install { name: python.name(), variant: probed.imported.variant });
        for ((run, case), result) in group.iter().zip(&cases).zip(probed.cases) {
            record(run, case, result, bench)?;
            bench.progress.inc(STEPS_PER_RUN - 1);
        }
    }
    if !bench.results.measurements.iter().any(|measured| measured.engine == Engine::KtKernel) {
        undecided(bench, format!("no method of {} could be timed", python.name()));
    }
    Ok(())
}

fn undecided(bench: &mut Bench, reason: String) {
    bench.report.record(&NOT_TIMED, Err(Skipped::Undecided(reason)));
}

fn record(run: &Run, case: &Case, result: Result<Ran, Halt>, bench: &mut Bench) -> Result<()> {
    let Run { format, method, threads, calls } = *run;
    let is_chosen = bench.plan.workload.method == Some(method.name);
    let reason = match result {
        Ok(ran) => {
            // The values as they read back from the files, so that only the kernel is judged.
            let files = Checkpoint::open(&case.weights, method.container(), &[0])?;
            let expert = files.expert(0, 0, &|kind, _| bail!("{kind} is never written"))?;
            let error = calls.error(&case.layers[0].1, &expert, &ran.outputs[0])?;
            if error <= method.tolerance {
                let engine = Engine::KtKernel;
                let subject = Subject { engine, kernel: Kernel::Moe, format, threads };
                bench.results.add(
                    &bench.plan.workload,
                    subject,
                    calls.timing(&ran.seconds[0], error),
                );
                return Ok(());
            }
            format!("it computed wrongly, with an error of {error:.2}")
        }
        Err(Halt::NotOffered(_)) if !is_chosen => return Ok(()),
        Err(Halt::NotOffered(_)) => "this CPU or build does not offer it".into(),
        Err(Halt::Unrecognised(reason)) => reason,
        Err(Halt::Failed(failure)) => failure.finding(Severity::Note, method.name, "it").message,
    };
    if threads == bench.plan.threads {
        bench.report.add(not_timed(method, &reason, is_chosen));
    }
    Ok(())
}

fn not_timed(method: Method, reason: &str, is_chosen: bool) -> Finding {
    let severity = if is_chosen { Severity::Warning } else { Severity::Note };
    let fix =
        Fix::new("check this method").command(["kt-preflight", "run", "--method", method.name]);
    NOT_TIMED
        .finding(severity, method.name, format!("{} was not timed: {reason}", method.name))
        .fix(fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pools_never_cut_an_expert_where_kt_kernel_goes_wrong() {
        assert_eq!([1, 2, 4, 8].map(|nodes| pools(nodes, 768)), [1, 2, 3, 3]);
        assert_eq!(pools(8, 2048), 8);
        assert_eq!(pools(2, 384), 1);
        assert_eq!(pools(2, 256), 1);
    }
}
