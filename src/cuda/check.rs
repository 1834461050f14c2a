//! Every kernel against the reference, at the sizes where kernels go wrong: smaller than a tile,
//! odd, and just past the end of one. The smoke model's sizes are all round.

use anyhow::Result;
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::abi::SCALE_BLOCK;
use super::attention::GpuAttention;
use super::experts::GpuExperts;
use super::gpu::Gpu;
use super::layout::round_to_bf16;
use super::site::Site;
use crate::report::{Finding, Fix};
use crate::smoke::backend::{Attention, AttentionShape, Experts, ExpertsShape, Routing};
use crate::smoke::compare::{figure, infinite_if_null, worst_token_error};
use crate::smoke::pages::WRONG_OUTPUT;
use crate::smoke::reference::{ReferenceAttention, ReferenceExperts};
use crate::smoke::weights::{ExpertWeights, WeightFormat, noise};
use crate::words;

/// The reference rounds activations as the kernels do, which leaves the order of sums, and
/// attention's weights in BF16.
const TOLERANCE: f64 = 0.01;
/// An activation that differs in its last bit can change the scale of its block, and with it how
/// every value in the block is rounded to FP8.
const QUANTISED_TOLERANCE: f64 = 0.06;

pub const WRONG_OUTPUT_ADVICE: &str = "undo any overclocking and test the GPU's memory; if the hardware is sound, the fault is in kt or in the compiler of the artifact";

/// Each shape with the sizes of its batches.
const EXPERTS_CASES: [(ExpertsShape, &[usize]); 3] = [
    (ExpertsShape { experts: 3, top_k: 2, hidden: 24, intermediate: 23 }, &[1, 17]),
    // Several scale blocks each way, and more rows for one expert than a group holds.
    (ExpertsShape { experts: 4, top_k: 2, hidden: 267, intermediate: 139 }, &[1, 3, 101]),
    // More depth than a warp covers in one pass, or a block quantises.
    (ExpertsShape { experts: 3, top_k: 2, hidden: 1043, intermediate: 33 }, &[1, 5]),
];

/// Heads, KV heads and head size, with the steps that fill one cache.
const ATTENTION_CASES: [([usize; 3], &[usize]); 3] = [
    ([1, 1, 64], &[1, 1, 9]),
    // More query heads to a KV head than one block takes; a prefill that starts within a tile.
    ([6, 1, 40], &[21, 3, 67, 1]),
    // A split that some tokens of the step cannot see at all.
    ([4, 2, 101], &[127, 3, 1]),
];

/// One kernel's error on one batch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checked {
    pub kernel: String,
    pub shape: String,
    pub tokens: usize,
    #[serde(deserialize_with = "infinite_if_null")]
    pub error: f64,
    pub tolerance: f64,
}

impl Checked {
    pub fn passes(&self) -> bool {
        self.error <= self.tolerance
    }

    /// `kt_attention_decode_64: error 0.62 with 1 token and 6:1 heads of 40 (tolerance 0.01)`.
    fn describe(&self) -> String {
        let Self { kernel, shape, tolerance, .. } = self;
        let (error, tokens) = (figure(self.error), words::count(self.tokens, "token"));
        format!("{kernel}: error {error} with {tokens} and {shape} (tolerance {tolerance})")
    }

    /// The finding for those of `cases` that fail, if any do.
    pub fn fault<'a>(cases: impl IntoIterator<Item = &'a Self>, site: &Site) -> Option<Finding> {
        let mut wrong = cases.into_iter().filter(|case| !case.passes()).map(Self::describe);
        let message = format!("{} computes wrongly in {}", site.device.label(), wrong.next()?);
        let finding = WRONG_OUTPUT.error(site.device.subject(), message);
        Some(
            finding
                .evidence_from(wrong.map(|case| format!("then {case}")))
                .fix(Fix::new(WRONG_OUTPUT_ADVICE)),
        )
    }

    /// Compares `output` with the reference's for the same tokens, a part of a batch of `tokens`.
    pub(super) fn of_experts(
        experts: &GpuExperts,
        reference: &ReferenceExperts,
        (input, routing): (&[f32], &Routing),
        output: &[f32],
        tokens: usize,
    ) -> Self {
        let ExpertsShape { experts: count, hidden, intermediate, .. } = experts.shape;
        let quantised = experts.rounding(tokens);
        let expected = reference.compute(input, routing, quantised.or(Some(round_to_bf16)));
        Self {
            kernel: experts.kernels(tokens).name("*"),
            shape: format!("{count} experts of {hidden} by {intermediate}"),
            tokens,
            error: worst_token_error(output, &expected, hidden),
            tolerance: if quantised.is_some() { QUANTISED_TOLERANCE } else { TOLERANCE },
        }
    }

    pub(super) fn of_attention(
        attention: &GpuAttention,
        output: &[f32],
        expected: &[f32],
        tokens: usize,
    ) -> Self {
        let AttentionShape { heads, kv_heads, head_size, .. } = attention.shape;
        Self {
            kernel: attention.kernel(tokens),
            shape: format!("{heads}:{kv_heads} heads of {head_size}"),
            tokens,
            error: worst_token_error(output, expected, heads * head_size),
            tolerance: TOLERANCE,
        }
    }
}

pub fn check_kernels(gpu: &Gpu, announce: &dyn Fn(&str)) -> Result<Vec<Checked>> {
    let mut rng = Rng::with_seed(89);
    let mut results = Vec::new();
    for (shape, batches) in EXPERTS_CASES {
        for format in [WeightFormat::Bf16, WeightFormat::Fp8] {
            announce(&format!(
                "checking {format} experts of {} by {}",
                shape.hidden, shape.intermediate
            ));
            results.extend(check_experts(
                gpu,
                &uneven_weights(shape, format, &mut rng),
                batches,
                &mut rng,
            )?);
        }
    }
    for ([heads, kv_heads, head_size], steps) in ATTENTION_CASES {
        announce(&format!("checking attention with heads of {head_size}"));
        let shape = AttentionShape { heads, kv_heads, head_size, capacity: steps.iter().sum() };
        results.extend(check_attention(gpu, shape, steps, &mut rng)?);
    }
    Ok(results)
}

/// Random weights get nearly the same scale in every block, which would hide a wrong choice of one.
pub(super) fn uneven_weights(
    shape: ExpertsShape,
    format: WeightFormat,
    rng: &mut Rng,
) -> ExpertWeights {
    let mut weights = ExpertWeights::random(shape, format, rng);
    for projection in [&mut weights.gate, &mut weights.up, &mut weights.down] {
        projection.scales.iter_mut().for_each(|scale| *scale *= 0.5 + rng.f32());
    }
    weights
}

/// Activations that BF16 holds exactly, and whose size differs from block to block.
pub(super) fn activations(count: usize, rng: &mut Rng) -> Vec<f32> {
    let mut values = noise(count, rng);
    for block in values.chunks_mut(SCALE_BLOCK) {
        let size = 0.5 + rng.f32();
        block.iter_mut().for_each(|value| *value *= size);
    }
    round_to_bf16(&mut values);
    values
}

fn check_experts(
    gpu: &Gpu,
    weights: &ExpertWeights,
    batches: &[usize],
    rng: &mut Rng,
) -> Result<Vec<Checked>> {
    const IDLE_EXPERT: usize = 1;
    let shape = weights.shape;
    let mut experts = GpuExperts::new(gpu, weights, shape.experts)?;
    let reference = ReferenceExperts::new(weights);
    let busy: Vec<_> = (0..shape.experts).filter(|&expert| expert != IDLE_EXPERT).collect();

    let check = |&tokens: &usize| {
        let input = activations(tokens * shape.hidden, rng);
        let mut routing = Routing::random(tokens, shape.top_k, &busy, rng);
        routing.experts[0] = Routing::ELSEWHERE;
        let output = experts.forward(&input, &routing)?;
        Ok(Checked::of_experts(&experts, &reference, (&input, &routing), &output, tokens))
    };
    batches.iter().map(check).collect()
}

fn check_attention(
    gpu: &Gpu,
    shape: AttentionShape,
    steps: &[usize],
    rng: &mut Rng,
) -> Result<Vec<Checked>> {
    let mut attention = GpuAttention::new(gpu, shape)?;
    let mut reference = ReferenceAttention::new(shape);
    let check = |&tokens: &usize| {
        let [queries, keys, values] = [shape.heads, shape.kv_heads, shape.kv_heads]
            .map(|heads| activations(tokens * heads * shape.head_size, rng));
        let output = attention.attend(&queries, &keys, &values)?;
        let expected = reference.attend(&queries, &keys, &values)?;
        Ok(Checked::of_attention(&attention, &output, &expected, tokens))
    };
    steps.iter().map(check).collect()
}
