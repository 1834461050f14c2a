//! Checks the user's own weights: the first and the last layer, a few experts of each.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::Interpreter;
use super::checkpoint::Checkpoint;
use super::method::{COARSE, Method, quantised_by_row};
use super::probe::{Case, Halt, Ran, Threads};
use super::row::{self, Expected, Row, Verdict};
use super::workload::{Source, Workload};
use crate::formats::gguf::GgmlType;
use crate::formats::quant::floats;
use crate::formats::quant::tiled::Element;
use crate::formats::text;
use crate::process::{self, Scratch};
use crate::smoke::backend::ExpertsShape;
use crate::smoke::compare::{Measured, worst_token_error};
use crate::smoke::reference::MOST_THREADS;
use crate::smoke::sample::{BATCHES, Sample, TOKENS};
use crate::smoke::weights::Expert;
use crate::survey::model::Format;
use crate::words;

const DEQUANTISE: &str = include_str!("../../../probes/dequantise_gguf.py");

const FEWEST_EXPERTS: usize = 4;
const LONGEST_BATCH: usize = 512;
const BASE_DEADLINE: Duration = Duration::from_secs(120);
/// A slow network disk.
const SLOWEST_BYTES_A_SECOND: u64 = 20 << 20;
/// Another quantiser's error may be this many times that of ours.
const QUANTISER_MARGIN: f64 = 1.5;
/// An output of zeros has an error of 1.
const LOOSEST_TOLERANCE: f64 = 0.9;
/// kt_kernel computes this GGUF type with up to six times the error of the others.
const IQ4_XS: Format = Format::Gguf(23);
const IQ4_XS_TOLERANCE: f64 = 0.2;

/// The weights are not of the size that kt_kernel was told.
#[derive(Debug)]
struct OtherSize(String);

impl std::fmt::Display for OtherSize {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl Workload<'_> {
    /// Whatever the config claims, a weight takes at least half a byte once it is loaded.
    fn layer_bytes(&self) -> u64 {
        let on_disk = self.weights.experts.map_or(0, |e| e.bytes / e.layers.len().max(1) as u64);
        on_disk.max(self.expert_weights().saturating_mul(self.shape.experts as u64) / 2)
    }

    fn expert_weights(&self) -> u64 {
        (3 * self.shape.hidden as u64).saturating_mul(self.shape.intermediate as u64)
    }

    /// Refuses a layer that would not fit in `available` bytes.
    pub fn check_memory(&self, available: u64) -> Result<()> {
        // kt_kernel stages a layer before it packs it. The reference runs once that has ended.
        let kernel = self.layer_bytes().saturating_mul(2);
        let held = MOST_THREADS.min(self.sampled_experts().len()) as u64;
        let needed = kernel.max(self.expert_weights().saturating_mul(6 * held));
        if needed <= available {
            return Ok(());
        }
        let [needed, available] = [needed, available].map(words::bytes);
        bail!("one layer needs about {needed} of memory, and {available} is free")
    }

    /// Evenly spread from the first expert to the last, and enough for one token.
    fn sampled_experts(&self) -> Vec<usize> {
        let ExpertsShape { experts, top_k, .. } = self.shape;
        let count = top_k.max(FEWEST_EXPERTS).min(experts);
        (0..count).map(|index| index * (experts - 1) / (count - 1).max(1)).collect()
    }

    fn batches(&self) -> Vec<usize> {
        // kt_kernel's AVX-512 and AMX kernels switch to their prefill code past this length.
        let prefill = (4 * self.shape.experts / self.shape.top_k + 1).min(LONGEST_BATCH);
        BATCHES.into_iter().chain((prefill > TOKENS).then_some(prefill)).collect()
    }

    fn tolerance(&self) -> f64 {
        if self.weights.experts.is_some_and(|experts| experts.formats.contains(&IQ4_XS)) {
            return IQ4_XS_TOLERANCE;
        }
        Method::named(&self.method).map_or(COARSE, |method| method.tolerance)
    }

    /// The pools that converted weights were made for, where only that can show a fault.
    fn control_pools(&self) -> Option<usize> {
        let (_, shards) = self.weights.conversion()?;
        (self.original.is_none() && shards != self.threads.pools).then_some(shards)
    }

    /// A case for each layer, so that only one is in memory; then their controls, if any.
    pub fn cases(&self) -> Vec<Case> {
        let batches = self.batches();
        let case = |layer: usize, threads: &Threads| {
            let mut rng = fastrand::Rng::with_seed(layer as u64);
            let sample = Sample::random(self.shape, TOKENS, &self.sampled_experts(), &mut rng);
            Case {
                method: self.method.clone(),
                weights: text::to_path(self.weights.path),
                convert: false,
                shape: self.shape,
                threads: threads.clone(),
                layers: vec![(layer, sample.rounded_to_bf16().resized(batches[batches.len() - 1]))],
                batches: batches.iter().map(|&tokens| 0..tokens).collect(),
                deadline: BASE_DEADLINE
                    + Duration::from_secs(self.layer_bytes() / SLOWEST_BYTES_A_SECOND),
            }
        };
        let control = self.control_pools().map(|pools| Threads {
            count: self.threads.count.max(pools),
            pools,
            numa_nodes: Vec::new(),
        });
        let arrangements = [Some(&self.threads), control.as_ref()].into_iter().flatten();
        arrangements
            .flat_map(|threads| self.layers.iter().map(move |&layer| case(layer, threads)))
            .collect()
    }

    /// `results` are those of `cases`.
    pub fn judge(
        &self,
        cases: &[Case],
        mut results: Vec<Result<Ran, Halt>>,
        python: &Interpreter,
    ) -> Row {
        let controls = results.split_off(self.layers.len());
        let (kernel, verdict) = match results.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(runs) => {
                let kernel = runs[0].kernel.clone();
                let runs: Vec<_> = cases.iter().zip(runs).collect();
                (Some(kernel), self.verdict(&runs, &controls, python))
            }
            Err(halt) => (None, Verdict::Halted(halt)),
        };
        Row { method: self.method.clone(), kernel, verdict }
    }

    fn verdict(
        &self,
        runs: &[(&Case, Ran)],
        controls: &[Result<Ran, Halt>],
        python: &Interpreter,
    ) -> Verdict {
        let reference = |source: Source, requantise| {
            let batches = self.compare_with(source, requantise, runs, python)?;
            let within = if requantise.is_some() { ", within the quantisation error" } else { "" };
            Ok(Verdict::Compared {
                batches,
                against: format!("the reference on {}{within}", source.path),
            })
        };
        let compared = match (self.weights.conversion(), self.original, self.control_pools()) {
            (None, ..) => reference(self.weights, None),
            (Some((4, _)), Some(original), _) => reference(original, Some(Element::Int4)),
            (Some(_), Some(original), _) => reference(original, Some(Element::Int8)),
            (Some(_), None, pools) => disagreement(runs, controls, pools).context(
                "they are in kt-kernel's own layout, and no original checkpoint was named: give it \
                 as --model of a launch command, with these weights as --kt-weight-path",
            ),
        };
        compared.unwrap_or_else(|error: anyhow::Error| {
            let other_size = error.downcast_ref::<OtherSize>().map(OtherSize::to_string);
            match other_size
                .or_else(|| runs.iter().find_map(|(case, ran)| row::degenerate(case, ran)))
            {
                Some(fault) => Verdict::Degenerate(fault),
                None => Verdict::Unjudged(format!("the weights have no reference: {error:#}")),
            }
        })
    }

    /// `requantise` is what `source` was turned into before kt_kernel got it.
    fn compare_with(
        &self,
        source: Source,
        requantise: Option<Element>,
        runs: &[(&Case, Ran)],
        python: &Interpreter,
    ) -> Result<Vec<Measured>> {
        let checkpoint =
            Checkpoint::open(&text::to_path(source.path), source.container, &self.layers)?;
        let tolerance = self.tolerance();
        let (experts, hidden) = (self.sampled_experts(), self.shape.hidden);
        let expected = |layer, sample: &Sample| {
            let load = |id| {
                let expert = checkpoint
                    .expert(layer, id, &|kind, data| decode_with_gguf(python, kind, data));
                let expert = expert.with_context(|| format!("layer {layer}, expert {id}"))?;
                let width = expert.gate.columns;
                ensure!(
                    width == hidden,
                    OtherSize(format!(
                        "it is told a hidden size of {hidden}, and the files have {width}"
                    ))
                );
                Ok(expert)
            };
            let output = sample.batch().through(&experts, load)?;
            let Some(element) = requantise else { return Ok(Expected { output, tolerance }) };
            let lossy =
                sample.batch().through(&experts, |id| Ok(requantised(&load(id)?, element)))?;
            let tolerance =
                tolerance + QUANTISER_MARGIN * worst_token_error(&lossy, &output, hidden);
            ensure!(
                tolerance < LOOSEST_TOLERANCE,
                "quantising loses so much of the original that noise would pass"
            );
            Ok(Expected { output, tolerance })
        };
        let mut batches = Vec::new();
        for (case, ran) in runs {
            batches.extend(row::measure(case, ran, expected)?);
        }
        Ok(batches)
    }
}

fn requantised(expert: &Expert, element: Element) -> Expert {
    let [gate, up, down] = expert.matrices().map(|matrix| quantised_by_row(matrix, element));
    Expert { gate, up, down }
}

/// The same weights must give the same output on any pools. Agreement proves nothing more.
fn disagreement(
    runs: &[(&Case, Ran)],
    controls: &[Result<Ran, Halt>],
    pools: Option<usize>,
) -> Option<Verdict> {
    let mut batches = Vec::new();
    for ((case, ran), control) in runs.iter().zip(controls) {
        let hidden = case.shape.hidden;
        let start = (BATCHES[0] + BATCHES[1]) * hidden;
        let output = control.as_ref().ok()?.outputs[0].get(start..)?.get(..TOKENS * hidden)?;
        let expected = |_, _: &Sample| Ok(Expected { output: output.to_vec(), tolerance: COARSE });
        batches.extend(row::measure(case, ran, expected).ok()?);
    }
    let against = format!(
        "the same weights on the {} that they were converted for",
        words::count(pools?, "pool")
    );
    batches.iter().any(|batch| !batch.passes()).then_some(Verdict::Compared { batches, against })
}

fn decode_with_gguf(python: &Interpreter, kind: GgmlType, data: &[u8]) -> Result<Vec<f32>> {
    let scratch = Scratch::new()?;
    let (blocks, values) = (scratch.path().join("blocks"), scratch.path().join("values"));
    fs::write(&blocks, data)?;
    let mut command = python.command(DEQUANTISE);
    let finished =
        process::run(command.arg(kind.0.to_string()).args([&blocks, &values]), BASE_DEADLINE)?;
    ensure!(
        finished.succeeded(),
        "the gguf package cannot decode {kind}: it {}",
        finished.failure()
    );
    Ok(floats::decode_f32(&fs::read(values)?))
}
