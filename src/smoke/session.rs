//! The model's forward pass. A back end computes attention and the experts; the rest is plain
//! code, and what passes between them is recorded, to be compared afterwards.

use anyhow::{Result, ensure};

use super::backend::{Attention, Backend, Experts, Routing};
use super::model::{Layer, Model};
use super::reference::{add_scaled, linear, softmax};
use super::weights::ExpertWeights;

/// What one layer's kernels were given, and gave back, for one batch of tokens.
pub struct Step {
    pub queries: Vec<f32>,
    pub keys: Vec<f32>,
    pub values: Vec<f32>,
    pub attended: Vec<f32>,
    pub input: Vec<f32>,
    pub routing: Routing,
    pub output: Vec<f32>,
}

/// One layer's kernels, and every step that they have taken.
pub struct Kernels<'a> {
    attention: Box<dyn Attention + 'a>,
    pub experts: Box<dyn Experts + 'a>,
    pub steps: Vec<Step>,
}

pub struct Session<'a> {
    model: &'a Model,
    pub layers: Vec<Kernels<'a>>,
    position: usize,
}

impl<'a> Session<'a> {
    /// `weights` holds the experts of each layer.
    pub fn new(
        model: &'a Model,
        backend: &'a dyn Backend,
        weights: &'a [ExpertWeights],
    ) -> Result<Self> {
        let load = |weights| {
            Ok(Kernels {
                attention: backend.attention(model.attention_shape)?,
                experts: backend.experts(weights)?,
                steps: Vec::new(),
            })
        };
        Ok(Self { model, layers: weights.iter().map(load).collect::<Result<_>>()?, position: 0 })
    }

    /// Continues the sequence with `tokens`, and gives the logits of each. `announce` hears of
    /// each kernel before it runs, so that a crash can be placed.
    pub fn forward(&mut self, tokens: &[u8], announce: &dyn Fn(&str)) -> Result<Vec<f32>> {
        let model = self.model;
        let hidden = model.experts_shape.hidden;
        let norm = |x: &[f32], weight: &[f32]| rms_norm(x, weight, model.norm_epsilon);

        let mut state = Vec::new();
        for &token in tokens {
            state.extend(&model.embedding.values[usize::from(token) * hidden..][..hidden]);
        }
        for (index, (layer, kernels)) in model.layers.iter().zip(&mut self.layers).enumerate() {
            let normed = norm(&state, &layer.attention_norm);
            let mut queries = norm(&linear(&layer.query, &normed), &layer.query_norm);
            let mut keys = norm(&linear(&layer.key, &normed), &layer.key_norm);
            let values = linear(&layer.value, &normed);
            rotate(model, &mut queries, tokens.len(), self.position);
            rotate(model, &mut keys, tokens.len(), self.position);

            announce(&format!("running layer {index} attention"));
            let attended = kernels.attention.attend(&queries, &keys, &values)?;
            ensure!(attended.len() == queries.len(), "attention lost tokens");
            add_scaled(&mut state, 1.0, &linear(&layer.attention_output, &attended));

            let input = norm(&state, &layer.experts_norm);
            let routing = route(layer, &input, model.experts_shape.top_k);
            announce(&format!("running layer {index} experts"));
            let output = kernels.experts.forward(&input, &routing)?;
            add_scaled(&mut state, 1.0, &output);

            kernels.steps.push(Step { queries, keys, values, attended, input, routing, output });
        }
        self.position += tokens.len();
        Ok(linear(&model.head, &norm(&state, &model.final_norm)))
    }
}

/// Normalises each run of `weight.len()` values: a token, or one head of a token.
fn rms_norm(values: &[f32], weight: &[f32], epsilon: f32) -> Vec<f32> {
    let mut normed = Vec::with_capacity(values.len());
    for row in values.chunks(weight.len()) {
        let mean_square = row.iter().map(|x| x * x).sum::<f32>() / row.len() as f32;
        let scale = (mean_square + epsilon).sqrt().recip();
        normed.extend(row.iter().zip(weight).map(|(x, w)| x * scale * w));
    }
    normed
}

/// Rotary position embedding, pairing the two halves of each head.
fn rotate(model: &Model, heads: &mut [f32], tokens: usize, first_position: usize) {
    let size = model.attention_shape.head_size;
    let width = heads.len() / tokens;
    for (position, token) in (first_position..).zip(heads.chunks_mut(width)) {
        for pair in 0..size / 2 {
            let frequency = model.rope_base.powf(-2.0 * pair as f32 / size as f32);
            let (sin, cos) = (position as f32 * frequency).sin_cos();
            for head in token.chunks_mut(size) {
                let (a, b) = (head[pair], head[pair + size / 2]);
                head[pair] = a * cos - b * sin;
                head[pair + size / 2] = b * cos + a * sin;
            }
        }
    }
}

fn route(layer: &Layer, input: &[f32], top_k: usize) -> Routing {
    let mut routing = Routing::default();
    for scores in linear(&layer.router, input).chunks(layer.experts.len()) {
        let mut ranked: Vec<usize> = (0..scores.len()).collect();
        ranked.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        ranked.truncate(top_k);
        let mut weights: Vec<f32> = ranked.iter().map(|&expert| scores[expert]).collect();
        softmax(&mut weights);
        routing.experts.extend(ranked.iter().map(|&id| id as i32));
        routing.weights.extend(weights);
    }
    routing
}

#[cfg(test)]
mod tests {
    use safetensors::SafeTensors;

    use super::*;
    use crate::formats::quant::floats;
    use crate::smoke::compare::worst_token_error;
    use crate::smoke::reference::Reference;
    use crate::smoke::weights::WeightFormat;

    #[test]
    fn the_reference_gives_the_logits_of_transformers() {
        let file = include_bytes!("../../fixtures/smoke-model/logits.safetensors");
        let file = SafeTensors::deserialize(file).unwrap();
        let expected = floats::decode_f32(file.tensor("logits").unwrap().data());

        let model = Model::embedded();
        let weights = model.expert_weights(WeightFormat::Bf16);
        let mut session = Session::new(&model, &Reference, &weights).unwrap();
        let tokens = model.text.tokens();
        let mut logits = Vec::new();
        for batch in [&tokens[..30], &tokens[30..31], &tokens[31..tokens.len() - 1]] {
            logits.extend(session.forward(batch, &|_| ()).unwrap());
        }
        let error = worst_token_error(&logits, &expected, model.head.rows());
        assert!(error < 1e-5, "{error}");
    }
}
