//! What a back end provides: routed experts and attention. Activations are row-major `f32`.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::weights::ExpertWeights;

/// The sizes of one layer of routed SwiGLU experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExpertsShape {
    pub experts: usize,
    pub top_k: usize,
    pub hidden: usize,
    pub intermediate: usize,
}

/// Which experts each token goes to. Both lists are `[tokens, top_k]`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routing {
    pub experts: Vec<i32>,
    pub weights: Vec<f32>,
}

impl Routing {
    /// Marks a slot that another device serves. It adds nothing to the output.
    pub const ELSEWHERE: i32 = -1;

    /// Sends each token to `top_k` different experts among `candidates`.
    pub fn random(
        tokens: usize,
        top_k: usize,
        candidates: &[usize],
        rng: &mut fastrand::Rng,
    ) -> Self {
        let mut routing = Self::default();
        let mut candidates = candidates.to_vec();
        for _ in 0..tokens {
            rng.shuffle(&mut candidates);
            for &expert in &candidates[..top_k] {
                routing.experts.push(expert as i32);
                routing.weights.push((0.5 + rng.f32()) / top_k as f32);
            }
        }
        routing
    }

    /// The same routing, with the experts that `keep` rejects left to another device.
    pub fn only(&self, keep: impl Fn(i32) -> bool) -> Self {
        let place = |&expert: &i32| if keep(expert) { expert } else { Self::ELSEWHERE };
        Self { experts: self.experts.iter().map(place).collect(), weights: self.weights.clone() }
    }
}

/// Rounds one token's activations in place, as a kernel does before a matrix product.
pub type Rounding = fn(&mut [f32]);

/// One layer of experts with its weights loaded. It is `Send`, so that two devices can work at once.
pub trait Experts: Send {
    /// For each token `x` of `input` (`[tokens, hidden]`), the sum over its slots of
    /// `weight * down(silu(gate(x)) * up(x))`.
    fn forward(&mut self, input: &[f32], routing: &Routing) -> Result<Vec<f32>>;

    /// How this kernel quantises a batch of `tokens`, where that is too coarse to pass for
    /// rounding noise. The reference then does the same.
    fn rounding(&self, _tokens: usize) -> Option<Rounding> {
        None
    }
}

/// The sizes of one layer of grouped-query attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttentionShape {
    pub heads: usize,
    /// Query head `h` reads key and value head `h / (heads / kv_heads)`.
    pub kv_heads: usize,
    pub head_size: usize,
    /// The most tokens that the cache will hold.
    pub capacity: usize,
}

/// One layer of causal attention with its own cache, which starts empty.
pub trait Attention {
    /// Appends `keys` and `values` (`[tokens, kv_heads, head_size]`) to the cache, then attends
    /// with `queries` (`[tokens, heads, head_size]`), scaled by `1 / sqrt(head_size)`. Each query
    /// sees the cache up to and including its own token.
    fn attend(&mut self, queries: &[f32], keys: &[f32], values: &[f32]) -> Result<Vec<f32>>;
}

/// A device that makes layers.
pub trait Backend {
    fn experts<'a>(&'a self, weights: &'a ExpertWeights) -> Result<Box<dyn Experts + 'a>>;
    fn attention(&self, shape: AttentionShape) -> Result<Box<dyn Attention + '_>>;
}
