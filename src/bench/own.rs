//! Times memory and our own CPU kernels, each job in a worker.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::formats::{FORMATS, Format};
use super::layer::{Calls, beyond_caches, repeated};
use super::measurement::{Engine, Kernel, Subject, Timing, best_median};
use super::workload::Heads;
use super::{Bench, Plan, memory};
use crate::arch::CpuLevel;
use crate::kernels::{Cache, Cpu, Layer, Library, Stored};
use crate::process::worker::Worker;
use crate::report::Severity;
use crate::smoke::backend::{Attention, AttentionShape, ExpertsShape, Routing};
use crate::smoke::compare::relative_error;
use crate::smoke::pages::WRONG_OUTPUT;
use crate::smoke::reference::ReferenceAttention;
use crate::smoke::weights::{ExpertWeights, WeightFormat, noise};
use crate::smoke::worker;
use crate::words;

pub const WORKER: Worker = Worker { name: "bench-cpu", serve };

const DEADLINE: Duration = Duration::from_secs(600);
/// Above the rounding of Q4_K's activations to 8 bits.
const TOLERANCE: f64 = 0.04;
const ATTENTION_DECODE_CALLS: usize = 48;
const ATTENTION_PREFILL_CALLS: usize = 3;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Job {
    level: CpuLevel,
    threads: usize,
    work: Work,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Work {
    Memory { bytes: u64 },
    Experts { format: WeightFormat, calls: Calls },
    Attention { heads: Heads, context: usize, bytes: u64 },
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Bandwidth(f64),
    Timed { timing: Timing, kernels: String },
}

pub fn jobs(plan: &Plan, level: CpuLevel, with_kernels: bool, with_install: bool) -> Vec<Job> {
    let mut jobs = Vec::new();
    let mut add = |threads, work| jobs.push(Job { level, threads, work });
    let bytes = |threads| beyond_caches(threads, plan.cpu.memory.available);
    if with_kernels || with_install {
        for &threads in [plan.threads].iter().chain(&plan.other_threads) {
            add(threads, Work::Memory { bytes: bytes(threads) });
        }
    }
    if with_kernels {
        for (format, threads) in plan.runs() {
            if let Some(own) = format.own() {
                add(
                    threads,
                    Work::Experts { format: own, calls: Calls::new(plan, format, threads) },
                );
            }
        }
        let (heads, context) = (plan.workload.attention, plan.workload.lengths.context);
        add(plan.threads, Work::Attention { heads, context, bytes: bytes(plan.threads) });
        // Again, since every bar is drawn against this one figure.
        add(plan.threads, Work::Memory { bytes: bytes(plan.threads) });
    }
    jobs
}

impl Job {
    fn name(&self) -> String {
        let threads = words::count(self.threads, "thread");
        match self.work {
            Work::Memory { .. } => format!("reading memory on {threads}"),
            Work::Experts { format, .. } => format!("kt's {format} experts on {threads}"),
            Work::Attention { .. } => format!("kt's attention on {threads}"),
        }
    }

    fn subject(&self) -> Subject {
        let (kernel, own) = match self.work {
            Work::Experts { format, .. } => (Kernel::Moe, format),
            _ => (Kernel::Attention, WeightFormat::Bf16),
        };
        let is_own = |format: &Format| format.own() == Some(own);
        let format = FORMATS.into_iter().find(is_own).expect("our formats are listed");
        Subject { engine: Engine::Kt, kernel, format, threads: self.threads }
    }
}

/// Stops at the first job that fails, since the rest would fail for the same reason.
pub fn measure(jobs: &[Job], bench: &mut Bench) -> Result<()> {
    for job in jobs {
        let name = job.name();
        bench.progress.set_message(name.clone());
        match worker::ask(WORKER.command()?, job, DEADLINE)? {
            Ok(Answer::Bandwidth(speed)) => {
                let best = bench.results.bandwidths.entry(job.threads).or_default();
                *best = best.max(speed);
            }
            Ok(Answer::Timed { timing, .. }) if timing.error > TOLERANCE => {
                let message = format!("{name} computed wrongly: error {:.3}", timing.error);
                bench.report.add(WRONG_OUTPUT.error(job.level, message));
            }
            Ok(Answer::Timed { timing, kernels }) => {
                bench.results.add(&bench.plan.workload, job.subject(), timing);
                bench.results.kernels = Some(kernels);
            }
            Err(failure) => {
                bench.report.add(failure.finding(
                    Severity::Error,
                    job.level.name(),
                    "the benchmark",
                ));
                break;
            }
        }
        bench.progress.inc(1);
    }
    Ok(())
}

fn serve() -> Result<()> {
    worker::serve(|job: Job, announce| {
        announce(&format!("timing {}", job.name()));
        let timed = |time: &dyn Fn(&Cpu) -> Result<Timing>| {
            let library = Library::linked(job.level)?;
            let cpu = Cpu::new(&library, job.threads)?;
            let kernels = [vec![library.level().name()], cpu.extensions()].concat().join(" + ");
            Ok(Answer::Timed { timing: time(&cpu)?, kernels })
        };
        match job.work {
            Work::Memory { bytes } => {
                Ok(Answer::Bandwidth(memory::read_bandwidth(job.threads, bytes as usize)))
            }
            Work::Experts { format, calls } => timed(&|cpu| time_experts(cpu, format, calls)),
            Work::Attention { heads, context, bytes } => {
                timed(&|cpu| time_attention(cpu, heads, context, bytes as usize))
            }
        }
    })
}

fn seconds_of<E>(call: impl FnOnce() -> Result<(), E>) -> Result<f64, E> {
    let started = Instant::now();
    call().map(|()| started.elapsed().as_secs_f64())
}

fn time_experts(cpu: &Cpu, format: WeightFormat, calls: Calls) -> Result<Timing> {
    let shape @ ExpertsShape { hidden, top_k, .. } = calls.shape;
    let weights =
        ExpertWeights::encode(ExpertsShape { experts: 1, ..shape }, format, &[calls.expert()]);
    let mut layer = Layer::new(cpu, shape, format)?;
    for id in 0..shape.experts {
        layer.load(id, Stored::expert(&weights, 0))?;
    }
    let sample = calls.sample();
    let mut output = repeated(&vec![f32::NAN; hidden], sample.input.len());
    let mut seconds = Vec::new();
    for batch in calls.batches() {
        let slots = batch.start * top_k..batch.end * top_k;
        let routing = Routing {
            experts: sample.routing.experts[slots.clone()].to_vec(),
            weights: sample.routing.weights[slots].to_vec(),
        };
        let values = batch.start * hidden..batch.end * hidden;
        let (input, output) = (&sample.input[values.clone()], &mut output[values]);
        seconds.push(seconds_of(|| layer.forward_into(input, &routing, output))?);
    }
    Ok(calls.timing(&seconds, calls.error(&sample, &weights.decode(0), &output)?))
}

/// Decoding takes caches of `bytes` in all in turn, so that each comes from memory.
fn time_attention(cpu: &Cpu, sizes: Heads, context: usize, bytes: usize) -> Result<Timing> {
    const DISTINCT_TOKENS: usize = 61;
    let Heads { heads, kv_heads, head_size } = sizes;
    let (width, kv_width, tokens) = (heads * head_size, kv_heads * head_size, context / 2);
    let mut rng = fastrand::Rng::with_seed(3);
    let mut random =
        |tokens, width| repeated(&noise(DISTINCT_TOKENS * width, &mut rng), tokens * width);
    let (keys, values) = (random(context, kv_width), random(context, kv_width));
    let queries = random(tokens, width);
    let mut output = queries.clone();

    let mut caches = Vec::new();
    for _ in 0..(bytes / (4 * keys.len())).clamp(1, ATTENTION_DECODE_CALLS) {
        let mut cache =
            Cache::new(cpu, AttentionShape { heads, kv_heads, head_size, capacity: context })?;
        cache.append(&keys, &values)?;
        caches.push(cache);
    }
    let (mut decode, mut prefill, mut error) = (Vec::new(), f64::INFINITY, 0.0f64);

    let expected = last_head(sizes, &queries[..width], &keys, &values)?;
    for index in (0..caches.len()).cycle().take(ATTENTION_DECODE_CALLS) {
        let output = &mut output[..width];
        output.fill(f32::NAN);
        decode.push(seconds_of(|| caches[index].attend_into(&queries[..width], output))?);
        error = error.max(relative_error(&output[width - head_size..], &expected));
    }

    let (keys, values) = (&keys[..tokens * kv_width], &values[..tokens * kv_width]);
    let expected = last_head(sizes, &queries, keys, values)?;
    let (cache, last) = (&mut caches[0], output.len() - head_size);
    for _ in 0..ATTENTION_PREFILL_CALLS {
        cache.truncate(0);
        output[last..].fill(f32::NAN);
        let call =
            || cache.append(keys, values).and_then(|()| cache.attend_into(&queries, &mut output));
        prefill = prefill.min(seconds_of(call)?);
        error = error.max(relative_error(&output[last..], &expected));
    }
    Ok(Timing { decode: best_median(&decode), prefill, error })
}

/// The reference's output for the last head of the last token. All of it would take minutes.
fn last_head(sizes: Heads, queries: &[f32], keys: &[f32], values: &[f32]) -> Result<Vec<f32>> {
    let Heads { kv_heads, head_size, .. } = sizes;
    let [keys, values] = [keys, values].map(|all| {
        all.chunks(head_size).skip(kv_heads - 1).step_by(kv_heads).collect::<Vec<_>>().concat()
    });
    let (capacity, last) = (keys.len() / head_size, keys.len() - head_size);
    let mut reference =
        ReferenceAttention::new(AttentionShape { heads: 1, kv_heads: 1, head_size, capacity });
    reference.attend(&[], &keys[..last], &values[..last])?;
    reference.attend(&queries[queries.len() - head_size..], &keys[last..], &values[last..])
}
