//! Experts and attention written plainly in `f32`: what every kernel is compared with.

use std::num::NonZero;
use std::thread;

use anyhow::Result;

use super::backend::{Attention, AttentionShape, Backend, Experts, Rounding, Routing};
use super::weights::{Expert, ExpertWeights};
use crate::formats::quant::Matrix;

/// Each thread holds one dequantised expert, which is 176 MB in the largest models.
pub const MOST_THREADS: usize = 8;

pub struct Reference;

impl Backend for Reference {
    fn experts<'a>(&'a self, weights: &'a ExpertWeights) -> Result<Box<dyn Experts + 'a>> {
        Ok(Box::new(ReferenceExperts::new(weights)))
    }

    fn attention(&self, shape: AttentionShape) -> Result<Box<dyn Attention + '_>> {
        Ok(Box::new(ReferenceAttention::new(shape)))
    }
}

pub struct ReferenceExperts {
    experts: Vec<Expert>,
    hidden: usize,
}

impl ReferenceExperts {
    pub fn new(weights: &ExpertWeights) -> Self {
        let experts = 0..weights.shape.experts;
        Self {
            experts: experts.map(|expert| weights.decode(expert)).collect(),
            hidden: weights.shape.hidden,
        }
    }

    /// The layer's output. `rounding` is applied to each token before each of its matrix products.
    pub fn compute(
        &self,
        input: &[f32],
        routing: &Routing,
        rounding: Option<Rounding>,
    ) -> Vec<f32> {
        let batch = Batch { input, routing, hidden: self.hidden };
        let mut output = vec![0.0; input.len()];
        for (id, expert) in self.experts.iter().enumerate() {
            batch.add_expert(id, expert, rounding, &mut output);
        }
        output
    }
}

impl Experts for ReferenceExperts {
    fn forward(&mut self, input: &[f32], routing: &Routing) -> Result<Vec<f32>> {
        Ok(self.compute(input, routing, None))
    }
}

/// Tokens on their way into a layer of experts.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub input: &'a [f32],
    pub routing: &'a Routing,
    pub hidden: usize,
}

impl Batch<'_> {
    /// The output of a layer too large to hold: each of `experts` is loaded, used and dropped.
    pub fn through(
        self,
        experts: &[usize],
        load: impl Fn(usize) -> Result<Expert> + Sync,
    ) -> Result<Vec<f32>> {
        let threads = thread::available_parallelism().map_or(1, NonZero::get);
        let share = experts.len().div_ceil(threads.min(MOST_THREADS)).max(1);
        let sum_of = |experts: &[usize]| -> Result<Vec<f32>> {
            let mut output = vec![0.0; self.input.len()];
            for &id in experts {
                self.add_expert(id, &load(id)?, None, &mut output);
            }
            Ok(output)
        };
        thread::scope(|scope| {
            let parts: Vec<_> =
                experts.chunks(share).map(|experts| scope.spawn(|| sum_of(experts))).collect();
            let mut output = vec![0.0; self.input.len()];
            for part in parts {
                let part = part.join().expect("the reference does not panic")?;
                add_scaled(&mut output, 1.0, &part);
            }
            Ok(output)
        })
    }

    fn add_expert(
        self,
        id: usize,
        expert: &Expert,
        rounding: Option<Rounding>,
        output: &mut [f32],
    ) {
        let Routing { experts, weights } = self.routing;
        let token_of = |slot: usize| slot / (experts.len() / (self.input.len() / self.hidden));
        let rounded = |mut rows: Vec<f32>, width: usize| {
            if let Some(round) = rounding {
                rows.chunks_mut(width).for_each(round);
            }
            rows
        };

        let slots: Vec<usize> =
            (0..experts.len()).filter(|&slot| experts[slot] == id as i32).collect();
        let mut tokens = Vec::new();
        for &slot in &slots {
            tokens.extend(&self.input[token_of(slot) * self.hidden..][..self.hidden]);
        }
        let tokens = rounded(tokens, self.hidden);

        let gate = linear(&expert.gate, &tokens);
        let up = linear(&expert.up, &tokens);
        let active = gate.iter().zip(up).map(|(&g, u)| silu(g) * u).collect();
        let down = linear(&expert.down, &rounded(active, expert.down.columns));

        for (&slot, row) in slots.iter().zip(down.chunks(self.hidden)) {
            let sum = &mut output[token_of(slot) * self.hidden..][..self.hidden];
            add_scaled(sum, weights[slot], row);
        }
    }
}

pub struct ReferenceAttention {
    shape: AttentionShape,
    keys: Vec<f32>,
    values: Vec<f32>,
}

impl ReferenceAttention {
    pub fn new(shape: AttentionShape) -> Self {
        Self { shape, keys: Vec::new(), values: Vec::new() }
    }
}

impl Attention for ReferenceAttention {
    fn attend(&mut self, queries: &[f32], keys: &[f32], values: &[f32]) -> Result<Vec<f32>> {
        let AttentionShape { heads, kv_heads, head_size, .. } = self.shape;
        let cached = self.keys.len() / (kv_heads * head_size);
        self.keys.extend(keys);
        self.values.extend(values);

        let scale = (head_size as f32).sqrt().recip();
        let mut output = vec![0.0; queries.len()];
        let rows = queries.chunks(head_size).zip(output.chunks_mut(head_size));
        for (index, (query, sum)) in rows.enumerate() {
            let kv_head = index % heads / (heads / kv_heads);
            let at = |token: usize| (token * kv_heads + kv_head) * head_size;
            let mut scores: Vec<f32> = (0..=cached + index / heads)
                .map(|token| scale * dot(query, &self.keys[at(token)..][..head_size]))
                .collect();
            softmax(&mut scores);
            for (token, score) in scores.into_iter().enumerate() {
                add_scaled(sum, score, &self.values[at(token)..][..head_size]);
            }
        }
        Ok(output)
    }
}

/// `matrix` applied to each token of `input`: `[tokens, columns]` into `[tokens, rows]`.
pub fn linear(matrix: &Matrix, input: &[f32]) -> Vec<f32> {
    let rows = matrix.rows();
    let mut output = vec![0.0; input.len() / matrix.columns * rows];
    for (row, weights) in matrix.values.chunks(matrix.columns).enumerate() {
        for (token, x) in input.chunks(matrix.columns).enumerate() {
            output[token * rows + row] = dot(weights, x);
        }
    }
    output
}

/// Separate partial sums round less than one long sum, and let the compiler use vectors.
fn dot(left: &[f32], right: &[f32]) -> f32 {
    let (left, left_rest) = left.as_chunks::<8>();
    let (right, right_rest) = right.as_chunks::<8>();
    let mut sums = [0.0; 8];
    for (a, b) in left.iter().zip(right) {
        sums = [
            sums[0] + a[0] * b[0],
            sums[1] + a[1] * b[1],
            sums[2] + a[2] * b[2],
            sums[3] + a[3] * b[3],
            sums[4] + a[4] * b[4],
            sums[5] + a[5] * b[5],
            sums[6] + a[6] * b[6],
            sums[7] + a[7] * b[7],
        ];
    }
    let rest = left_rest.iter().zip(right_rest).map(|(a, b)| a * b);
    sums.into_iter().chain(rest).sum()
}

pub fn add_scaled(sum: &mut [f32], scale: f32, term: &[f32]) {
    for (sum, term) in sum.iter_mut().zip(term) {
        *sum += scale * term;
    }
}

pub fn softmax(scores: &mut [f32]) {
    let largest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    for score in scores.iter_mut() {
        *score = (*score - largest).exp();
    }
    let total: f32 = scores.iter().sum();
    for score in scores {
        *score /= total;
    }
}

fn silu(x: f32) -> f32 {
    x / (1.0 + (-x).exp())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::smoke::backend::ExpertsShape;
    use crate::smoke::compare::relative_error;
    use crate::smoke::weights::{WeightFormat, noise};

    const SHAPE: ExpertsShape = ExpertsShape { experts: 5, top_k: 2, hidden: 21, intermediate: 13 };

    #[test]
    fn one_expert_worked_by_hand() {
        let reference = ReferenceExperts {
            experts: vec![Expert {
                gate: Matrix::new(2, vec![1.0, 0.0]),
                up: Matrix::new(2, vec![0.0, 3.0]),
                down: Matrix::new(1, vec![1.0, -2.0]),
            }],
            hidden: 2,
        };
        let routing = Routing { experts: vec![0, Routing::ELSEWHERE], weights: vec![0.5, 0.5] };
        // silu(1) = 0.7310586, times an up of 6 and a weight of 0.5.
        let output = reference.compute(&[1.0, 2.0], &routing, None);
        assert!(relative_error(&output, &[2.193_176, -4.386_352]) < 1e-6);
    }

    #[test]
    fn loading_experts_one_at_a_time_gives_the_same_output() {
        let mut rng = fastrand::Rng::with_seed(2);
        let weights = ExpertWeights::random(SHAPE, WeightFormat::Fp8, &mut rng);
        let input = noise(7 * SHAPE.hidden, &mut rng);
        let routing = Routing::random(7, 2, &[0, 2, 4], &mut rng);
        let batch = Batch { input: &input, routing: &routing, hidden: SHAPE.hidden };
        let streamed = batch.through(&[0, 2, 4], |id| Ok(weights.decode(id)));
        let whole = ReferenceExperts::new(&weights).compute(&input, &routing, None);
        assert!(relative_error(&streamed.unwrap(), &whole) < 1e-6);
    }

    #[test]
    fn decoding_token_by_token_equals_one_prefill() {
        let shape = AttentionShape { heads: 4, kv_heads: 2, head_size: 3, capacity: 5 };
        let mut rng = fastrand::Rng::with_seed(3);
        let [queries, keys, values] = [60, 30, 30].map(|count| noise(count, &mut rng));
        let prefill = ReferenceAttention::new(shape).attend(&queries, &keys, &values);

        let mut attention = ReferenceAttention::new(shape);
        let mut decoded = Vec::new();
        for ((q, k), v) in queries.chunks(12).zip(keys.chunks(6)).zip(values.chunks(6)) {
            decoded.extend(attention.attend(q, k, v).unwrap());
        }
        assert_eq!(decoded, prefill.unwrap());
        // The first token sees only itself, and heads 0 and 1 share a value head.
        assert_eq!(decoded[..6], values[..3].repeat(2));
    }
}
