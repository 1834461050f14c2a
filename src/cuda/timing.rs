//! Checks the kernels at real shapes, then times them by the GPU's own clock.
//!
//! Inputs, routing and outputs stay on the GPU, so a figure is that of the kernels alone. Decode
//! goes round several batches or caches, since the L2 cache of a large GPU would hold a single one.

use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::attention::GpuAttention;
use super::check::{Checked, activations, uneven_weights};
use super::experts::GpuExperts;
use super::gpu::Gpu;
use crate::smoke::backend::{Attention, AttentionShape, ExpertsShape, Routing};
use crate::smoke::reference::{ReferenceAttention, ReferenceExperts};
use crate::smoke::weights::WeightFormat;

/// Experts with weights of their own. The others repeat them, at their own addresses.
const DISTINCT_EXPERTS: usize = 3;
/// The last tokens of a batch, which the reference computes too.
const CHECKED_TOKENS: usize = 4;
const DECODE_BATCHES: usize = 16;
/// Long enough for an idle GPU to reach its working clock.
const TIMING_SPAN: Duration = Duration::from_millis(400);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timed {
    /// The median for one batch.
    pub ms: f64,
    pub checked: Checked,
}

/// The most of a layer's experts that fit in three quarters of the free memory.
pub fn experts_that_fit(gpu: &Gpu, shape: ExpertsShape, format: WeightFormat) -> Result<usize> {
    let weight_bytes = if format == WeightFormat::Bf16 { 2 } else { 1 };
    let expert_bytes = 3 * shape.hidden * shape.intermediate * weight_bytes;
    Ok((gpu.free_bytes()? / 4 * 3 / expert_bytes).clamp(shape.top_k, shape.experts))
}

/// One result for each size of batch.
pub fn time_experts(
    gpu: &Gpu,
    shape: ExpertsShape,
    format: WeightFormat,
    batches: &[usize],
) -> Result<Vec<Timed>> {
    let mut rng = Rng::with_seed(90);
    let weights =
        uneven_weights(ExpertsShape { experts: DISTINCT_EXPERTS, ..shape }, format, &mut rng);
    let experts = GpuExperts::new(gpu, &weights, shape.experts)?;
    let reference = ReferenceExperts::new(&weights);
    let all: Vec<usize> = (0..shape.experts).collect();

    let time = |&tokens: &usize| {
        let input = activations(tokens * shape.hidden, &mut rng);
        let routings: Vec<_> = (0..turns(tokens))
            .map(|_| Routing::random(tokens, shape.top_k, &all, &mut rng))
            .collect();
        let batches = routings.iter().map(|routing| experts.prepare(&input, routing));
        let batches = batches.collect::<Result<Vec<_>, _>>()?;
        let ms = median_ms(gpu, &batches, |batch| experts.launch(batch))?;

        let skipped = tokens.saturating_sub(CHECKED_TOKENS);
        let (first_slot, first_value) = (skipped * shape.top_k, skipped * shape.hidden);
        let original = |&expert: &i32| expert % DISTINCT_EXPERTS as i32;
        let routing = Routing {
            experts: routings[0].experts[first_slot..].iter().map(original).collect(),
            weights: routings[0].weights[first_slot..].to_vec(),
        };
        let sample = (&input[first_value..], &routing);
        let output = &experts.result(&batches[0])?[first_value..];
        Ok(Timed { ms, checked: Checked::of_experts(&experts, &reference, sample, output, tokens) })
    };
    batches.iter().map(time).collect()
}

/// Times the last `tokens` of a full cache.
pub fn time_attention(gpu: &Gpu, shape: AttentionShape, tokens: usize) -> Result<Timed> {
    let mut rng = Rng::with_seed(91);
    let (width, kv_width) = (shape.heads * shape.head_size, shape.kv_heads * shape.head_size);
    let queries = activations(tokens * width, &mut rng);
    let [keys, values] = [(); 2].map(|()| activations(shape.capacity * kv_width, &mut rng));

    let mut layers = Vec::new();
    for _ in 0..turns(tokens) {
        let mut attention = GpuAttention::new(gpu, shape)?;
        attention.append(&keys, &values)?;
        let step = attention.prepare(&queries)?;
        layers.push((attention, step));
    }
    let ms = median_ms(gpu, &layers, |(attention, step)| attention.launch(step))?;

    let checked = tokens.min(CHECKED_TOKENS);
    let (first_query, first_key) =
        ((tokens - checked) * width, (shape.capacity - checked) * kv_width);
    let mut reference = ReferenceAttention::new(shape);
    reference.attend(&[], &keys[..first_key], &values[..first_key])?;
    let expected =
        reference.attend(&queries[first_query..], &keys[first_key..], &values[first_key..])?;
    let (attention, step) = &layers[0];
    let output = &attention.result(step)?[first_query..];
    Ok(Timed { ms, checked: Checked::of_attention(attention, output, &expected, tokens) })
}

fn turns(tokens: usize) -> usize {
    if tokens == 1 { DECODE_BATCHES } else { 1 }
}

fn median_ms<T>(
    gpu: &Gpu,
    batches: &[T],
    launch: impl Fn(&T) -> super::error::Result<()>,
) -> Result<f64> {
    let started = Instant::now();
    let mut rounds = Vec::new();
    while rounds.is_empty() || started.elapsed() < TIMING_SPAN {
        rounds.push(gpu.time(|| batches.iter().try_for_each(&launch))?);
    }
    rounds.sort_by(f64::total_cmp);
    Ok(rounds[rounds.len() / 2] / batches.len() as f64)
}
