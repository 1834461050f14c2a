//! Drives probes/run_kt_kernel.py: hands it cases, and collects what became of each.

use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;

use crate::formats::quant::floats;
use crate::process::{self, End, Finished, Scratch};
use crate::smoke::backend::ExpertsShape;
use crate::smoke::compare::infinite_if_null;
use crate::smoke::failure::{Failure, Stop};
use crate::smoke::sample::Sample;

pub const SOURCE: &str = include_str!("../../../probes/run_kt_kernel.py");

/// For importing torch, perhaps from a cold network disk, and for each step on a GPU.
const START_DEADLINE: Duration = Duration::from_secs(180);
/// Covers the forks that check GPUs, which are not counted beforehand.
const SPARE_TIME: Duration = Duration::from_secs(900);

/// How kt_kernel's threads are arranged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Threads {
    pub count: usize,
    pub pools: usize,
    /// The node of each pool. Empty leaves that to kt_kernel.
    pub numa_nodes: Vec<usize>,
}

/// Layers to load with one method, in one process.
#[derive(Clone, Debug)]
pub struct Case {
    pub method: String,
    pub weights: PathBuf,
    /// Whether `weights` holds BF16, for kt_kernel to quantise first.
    pub convert: bool,
    pub shape: ExpertsShape,
    pub threads: Threads,
    /// Each layer's index, and its tokens.
    pub layers: Vec<(usize, Sample)>,
    /// The tokens of each call.
    pub batches: Vec<Range<usize>>,
    pub deadline: Duration,
}

/// Why a step gave no result.
#[derive(Clone, Debug)]
pub enum Halt {
    Failed(Failure),
    NotOffered(String),
    Unrecognised(String),
}

#[derive(Debug, Deserialize)]
pub struct Imported {
    pub variant: Option<String>,
    /// Empty in releases that keep no list.
    pub methods: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct Ran {
    /// The class of kt_kernel's extension that did the work.
    pub kernel: String,
    /// For each layer, the time of each call.
    pub seconds: Vec<Vec<f64>>,
    /// For each layer, the outputs of its calls, one after another.
    #[serde(skip)]
    pub outputs: Vec<Vec<f32>>,
}

/// A small operation of torch or sgl_kernel on one GPU.
#[derive(Debug)]
pub struct Operation {
    pub gpu: usize,
    pub library: String,
    pub error: Result<f64, Halt>,
}

#[derive(Debug)]
pub struct Probed {
    pub imported: Imported,
    /// The names of the GPUs that torch sees.
    pub gpus: Result<Vec<String>, Halt>,
    pub operations: Vec<Operation>,
    /// The GPU on whose stream the cases ran.
    pub stream: Option<usize>,
    pub cases: Vec<Result<Ran, Halt>>,
}

/// `python` is `process::python` of `SOURCE`. The inner error is a failure to import.
pub fn run(mut python: Command, cases: &[Case], use_gpus: bool) -> Result<Result<Probed, Halt>> {
    let scratch = Scratch::new().context("cannot make a temporary folder")?;
    let folder = |case: usize, layer: usize| scratch.path().join(format!("{case}-{layer}"));
    let mut requests = Vec::new();
    for (number, case) in cases.iter().enumerate() {
        let mut layers = Vec::new();
        for (index, sample) in &case.layers {
            let folder = folder(number, *index);
            write_sample(&folder, sample)
                .with_context(|| format!("cannot write {}", folder.display()))?;
            layers.push(json!({"index": index, "folder": bytes_of(&folder)}));
        }
        requests.push(json!({
            "method": case.method,
            "weights": bytes_of(&case.weights),
            "convert": case.convert,
            "shape": case.shape,
            "threads": case.threads.count,
            "pools": case.threads.pools,
            "numa_nodes": case.threads.numa_nodes,
            "layers": layers,
            "batches": case.batches,
            "seconds": process::scaled(case.deadline).as_secs_f64(),
        }));
    }
    let request = json!({
        "scratch": bytes_of(scratch.path()),
        "seconds": process::scaled(START_DEADLINE).as_secs_f64(),
        "use_gpus": use_gpus,
        "cases": requests,
    });
    let deadline = START_DEADLINE + SPARE_TIME + cases.iter().map(|case| case.deadline).sum();
    let finished = process::ask(&mut python, &request, deadline).context("cannot start Python")?;

    let mut probed = match collect(&finished, cases.len()) {
        Ok(probed) => probed,
        Err(halt) => return Ok(Err(halt)),
    };
    for (number, (case, result)) in cases.iter().zip(&mut probed.cases).enumerate() {
        let Ok(ran) = result else { continue };
        for (index, _) in &case.layers {
            let output = fs::read(folder(number, *index).join("output"))?;
            ran.outputs.push(floats::decode_f32(&output));
        }
    }
    Ok(Ok(probed))
}

/// JSON strings cannot hold every path.
fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

fn write_sample(folder: &Path, sample: &Sample) -> std::io::Result<()> {
    fs::create_dir(folder)?;
    fs::write(folder.join("input"), floats::encode_bf16(&sample.input))?;
    fs::write(folder.join("experts"), bytemuck::cast_slice(&sample.routing.experts))?;
    fs::write(folder.join("weights"), floats::encode_f32(&sample.routing.weights))
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    Step(String),
    Imported(Ending<Imported>),
    Gpus(Fork<Gpus>),
    Operation { gpu: usize, library: String, result: Fork<OperationError> },
    Stream(Option<usize>),
    Case(Fork<Ran>),
}

#[derive(Deserialize)]
struct Gpus {
    gpus: Vec<String>,
}

#[derive(Deserialize)]
struct OperationError {
    #[serde(deserialize_with = "infinite_if_null")]
    error: f64,
}

#[derive(Deserialize)]
struct Fork<T> {
    end: Ending<T>,
    step: String,
    output: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Ending<T> {
    Returned(T),
    NotOffered(String),
    Unrecognised(String),
    Raised(String),
    Signalled(i32),
    Exited(i32),
    TimedOut(f64),
}

impl<T> Fork<T> {
    fn result(self) -> Result<T, Halt> {
        let stop = match self.end {
            Ending::Returned(value) => return Ok(value),
            Ending::NotOffered(reason) => return Err(Halt::NotOffered(reason)),
            Ending::Unrecognised(reason) => return Err(Halt::Unrecognised(reason)),
            Ending::Raised(error) => Stop::Raised(error),
            Ending::Signalled(signal) => Stop::Ended(End::Signalled(signal)),
            Ending::Exited(status) => Stop::Ended(End::Exited(status)),
            Ending::TimedOut(seconds) => {
                Stop::Ended(End::TimedOut(Duration::from_secs_f64(seconds)))
            }
        };
        Err(Halt::Failed(Failure { stop, step: self.step, output: self.output }))
    }
}

fn collect(finished: &Finished, cases: usize) -> Result<Probed, Halt> {
    let mut step = String::from("starting Python");
    let mut probed = None;
    for reply in finished.replies() {
        match (reply, &mut probed) {
            (Reply::Step(next), _) => step = next,
            (Reply::Imported(end), _) => {
                let (step, output) = (step.clone(), finished.stdout.clone());
                probed = Some(Probed {
                    imported: Fork { end, step, output }.result()?,
                    gpus: Ok(Vec::new()),
                    operations: Vec::new(),
                    stream: None,
                    cases: Vec::new(),
                });
            }
            (_, None) => {}
            (Reply::Gpus(fork), Some(probed)) => probed.gpus = fork.result().map(|list| list.gpus),
            (Reply::Operation { gpu, library, result }, Some(probed)) => {
                let error = result.result().map(|measured| measured.error);
                probed.operations.push(Operation { gpu, library, error });
            }
            (Reply::Stream(gpu), Some(probed)) => probed.stream = gpu,
            (Reply::Case(fork), Some(probed)) => probed.cases.push(fork.result()),
        }
    }

    // The probe itself stopped, if anything is still unanswered.
    let end = match finished.end {
        End::Signalled(libc::SIGALRM) => End::TimedOut(process::scaled(START_DEADLINE)),
        end => end,
    };
    let stopped =
        Halt::Failed(Failure { stop: Stop::Ended(end), step, output: finished.stderr.clone() });
    let mut probed = probed.ok_or_else(|| stopped.clone())?;
    probed.cases.resize_with(cases, || Err(stopped.clone()));
    Ok(probed)
}
