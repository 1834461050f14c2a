//! Generates text with the embedded model on one back end, then compares every layer's output
//! with the reference's for the same input.

use std::fmt;
use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::backend::{Attention, Backend, Rounding};
use super::compare::{Measured, worst_token_error};
use super::model::Model;
use super::reference::{ReferenceAttention, ReferenceExperts};
use super::sample::{BATCHES, Sample};
use super::session::{Session, Step};
use super::weights::{ExpertWeights, WeightFormat};

/// For kernels whose activations and cache have at least the precision of BF16.
const TOLERANCE: f64 = 0.02;
/// For kernels that quantise their activations to 8 bits.
const QUANTISED_TOLERANCE: f64 = 0.06;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kernel", content = "weights", rename_all = "lowercase")]
pub enum Kernel {
    Attention,
    Experts(WeightFormat),
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Attention => f.write_str("attention"),
            Self::Experts(format) => write!(f, "{format} experts"),
        }
    }
}

/// One kernel's worst batch in one layer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Comparison {
    #[serde(flatten)]
    pub kernel: Kernel,
    #[serde(flatten)]
    pub measured: Measured,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    /// What followed the prompt.
    pub text: String,
    pub tokens_per_second: f64,
    /// In the order of the forward pass, so the first to fail is the origin of the rest.
    pub comparisons: Vec<Comparison>,
}

/// Generates with BF16 experts, then sends the same tokens through experts in `other_formats`.
pub fn run(
    backend: &dyn Backend,
    other_formats: &[WeightFormat],
    announce: &dyn Fn(&str),
) -> Result<Trial> {
    let model = Model::embedded();
    let weights = model.expert_weights(WeightFormat::Bf16);
    announce("loading BF16 weights");
    let mut session = Session::new(&model, backend, &weights)?;
    let (text, tokens_per_second) = generate(&model, &mut session, announce)?;

    let mut comparisons = Vec::new();
    for (layer, (kernels, weights)) in session.layers.iter().zip(&weights).enumerate() {
        comparisons.push(compare_attention(&model, layer, &kernels.steps)?);
        let judge = ExpertsJudge::new(layer, weights);
        let measure = |step: &Step| {
            let sample = Sample::recorded(weights.shape, std::slice::from_ref(step));
            judge.measure(
                &sample,
                &step.output,
                kernels.experts.rounding(step.input.len() / weights.shape.hidden),
            )
        };
        comparisons.push(judge.worst_of(kernels.steps.iter().map(measure)));
    }

    // Tokens that a broken layer has spoilt would prove nothing about the other formats.
    if comparisons.iter().all(|comparison| comparison.measured.passes()) {
        for &format in other_formats {
            for (layer, weights) in model.expert_weights(format).iter().enumerate() {
                announce(&format!("running layer {layer} {format} experts"));
                let sample = Sample::recorded(weights.shape, &session.layers[layer].steps);
                comparisons.push(replay(backend, layer, weights, &sample)?);
            }
        }
    }
    Ok(Trial { text, tokens_per_second, comparisons })
}

/// Greedy decoding: the text, and the speed once the prompt has been read.
fn generate(
    model: &Model,
    session: &mut Session,
    announce: &dyn Fn(&str),
) -> Result<(String, f64)> {
    let likeliest = |logits: Vec<f32>| {
        let last = &logits[logits.len() - model.head.rows()..];
        let best = (0..=u8::MAX).zip(last).max_by(|a, b| a.1.total_cmp(b.1));
        best.map_or(0, |(token, _)| token)
    };
    let mut token = likeliest(session.forward(model.text.prompt.as_bytes(), announce)?);
    let mut text = vec![token];
    let started = Instant::now();
    while text.len() < model.text.continuation.len() {
        token = likeliest(session.forward(&[token], announce)?);
        text.push(token);
    }
    let speed = (text.len() - 1) as f64 / started.elapsed().as_secs_f64();
    Ok((text.escape_ascii().to_string(), speed))
}

fn compare_attention(model: &Model, layer: usize, steps: &[Step]) -> Result<Comparison> {
    let shape = model.attention_shape;
    let width = shape.heads * shape.head_size;
    let mut reference = ReferenceAttention::new(shape);
    let mut measures = Vec::new();
    for step in steps {
        let expected = reference.attend(&step.queries, &step.keys, &step.values)?;
        measures.push(Measured {
            layer,
            tokens: expected.len() / width,
            error: worst_token_error(&step.attended, &expected, width),
            tolerance: TOLERANCE,
        });
    }
    Ok(Comparison {
        kernel: Kernel::Attention,
        measured: Measured::worst(measures).expect("the prompt is a step"),
    })
}

fn replay(
    backend: &dyn Backend,
    layer: usize,
    weights: &ExpertWeights,
    sample: &Sample,
) -> Result<Comparison> {
    let judge = ExpertsJudge::new(layer, weights);
    let mut experts = backend.experts(weights)?;
    let mut measures = Vec::new();
    for tokens in BATCHES {
        let batch = sample.resized(tokens);
        let output = experts.forward(&batch.input, &batch.routing)?;
        measures.push(judge.measure(&batch, &output, experts.rounding(tokens)));
    }
    Ok(judge.worst_of(measures))
}

/// The reference for one layer of experts.
struct ExpertsJudge {
    layer: usize,
    format: WeightFormat,
    reference: ReferenceExperts,
}

impl ExpertsJudge {
    fn new(layer: usize, weights: &ExpertWeights) -> Self {
        Self { layer, format: weights.format, reference: ReferenceExperts::new(weights) }
    }

    fn measure(&self, sample: &Sample, output: &[f32], rounding: Option<Rounding>) -> Measured {
        let expected = self.reference.compute(&sample.input, &sample.routing, rounding);
        let quantised = rounding.is_some() || self.format == WeightFormat::Q4K;
        Measured {
            layer: self.layer,
            tokens: expected.len() / sample.shape.hidden,
            error: worst_token_error(output, &expected, sample.shape.hidden),
            tolerance: if quantised { QUANTISED_TOLERANCE } else { TOLERANCE },
        }
    }

    fn worst_of(&self, measures: impl IntoIterator<Item = Measured>) -> Comparison {
        Comparison {
            kernel: Kernel::Experts(self.format),
            measured: Measured::worst(measures).expect("a layer runs at least one batch"),
        }
    }
}
