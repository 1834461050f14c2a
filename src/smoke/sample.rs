//! Tokens for one layer of experts, with their routing held fixed.

use super::backend::{ExpertsShape, Routing};
use super::reference::Batch;
use super::session::Step;
use super::weights::noise;
use crate::formats::quant::floats;

/// Decoding, a short prefill and a long one: kernels take a different path for each.
pub const BATCHES: [usize; 3] = [1, 7, 64];
pub const TOKENS: usize = BATCHES[2];

#[derive(Clone, Debug)]
pub struct Sample {
    pub shape: ExpertsShape,
    pub input: Vec<f32>,
    pub routing: Routing,
}

impl Sample {
    /// The tokens that a layer met in these steps.
    pub fn recorded(shape: ExpertsShape, steps: &[Step]) -> Self {
        let (mut input, mut routing) = (Vec::new(), Routing::default());
        for step in steps {
            input.extend(&step.input);
            routing.experts.extend(&step.routing.experts);
            routing.weights.extend(&step.routing.weights);
        }
        Self { shape, input, routing }
    }

    /// Noise as large as a normalised hidden state, sent to these experts.
    pub fn random(
        shape: ExpertsShape,
        tokens: usize,
        experts: &[usize],
        rng: &mut fastrand::Rng,
    ) -> Self {
        Self {
            shape,
            input: noise(tokens * shape.hidden, rng),
            routing: Routing::random(tokens, shape.top_k, experts, rng),
        }
    }

    /// The first `tokens`, starting again where there are too few.
    pub fn resized(&self, tokens: usize) -> Self {
        let slots = tokens * self.shape.top_k;
        Self {
            shape: self.shape,
            input: cycled(&self.input, tokens * self.shape.hidden),
            routing: Routing {
                experts: cycled(&self.routing.experts, slots),
                weights: cycled(&self.routing.weights, slots),
            },
        }
    }

    pub fn batch(&self) -> Batch<'_> {
        Batch { input: &self.input, routing: &self.routing, hidden: self.shape.hidden }
    }

    /// As a kernel that takes BF16 activations sees it.
    pub fn rounded_to_bf16(mut self) -> Self {
        self.input = floats::decode_bf16(&floats::encode_bf16(&self.input));
        self
    }
}

pub fn cycled<T: Copy>(values: &[T], length: usize) -> Vec<T> {
    values.iter().copied().cycle().take(length).collect()
}
