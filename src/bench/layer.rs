//! The calls that time one layer of experts, the same for every engine.
//!
//! Every expert has memory of its own but the same values, and the tokens repeat. The right
//! output of any call is then a multiple of a few vectors, so all of them can be checked.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Plan;
use super::formats::Format;
use super::measurement::{Timing, best_median};
use crate::smoke::backend::{ExpertsShape, Routing};
use crate::smoke::compare::worst_token_error;
use crate::smoke::reference::{Batch, add_scaled};
use crate::smoke::sample::Sample;
use crate::smoke::weights::Expert;

const DECODE_CALLS: usize = 48;
/// The first also pays for the engine's buffers.
const PREFILL_CALLS: usize = 3;
const DISTINCT_TOKENS: usize = 2;
/// Enough for a prefill to keep a thread as busy as the whole layer would.
const PREFILL_EXPERTS_PER_THREAD: usize = 32;

/// How much memory must be cycled through for these threads' caches not to matter.
pub fn beyond_caches(threads: usize, free_memory: u64) -> u64 {
    (threads as u64 * (24 << 20)).max(400 << 20).min(free_memory / 6)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calls {
    /// Its `experts` are only those that are loaded.
    pub shape: ExpertsShape,
    /// A prefill goes to this many experts, and gives each as many tokens as a whole one would.
    window: usize,
    tokens: usize,
    /// From the time of such a prefill to that of a whole one.
    scale: f64,
}

impl Calls {
    pub fn new(plan: &Plan, format: Format, threads: usize) -> Self {
        let (whole, whole_tokens) = (plan.workload.shape, plan.workload.lengths.prefill_tokens);
        let (each, free) = (format.expert_bytes(whole), plan.cpu.memory.available);
        let wanted = beyond_caches(threads, free).div_ceil(each).max(2 * whole.top_k as u64);
        let experts = (wanted.min(free / 3 / each) as usize).clamp(whole.top_k, whole.experts);
        let window = (PREFILL_EXPERTS_PER_THREAD * threads).clamp(whole.top_k, experts);
        let tokens = (whole_tokens * window).div_ceil(whole.experts);
        let scale = whole_tokens as f64 / tokens as f64;
        Self { shape: ExpertsShape { experts, ..whole }, window, tokens, scale }
    }

    pub fn expert(&self) -> Expert {
        Expert::random(self.shape, &mut fastrand::Rng::with_seed(1))
    }

    /// The tokens of each call: those that decode, then those that prefill.
    pub fn batches(&self) -> Vec<Range<usize>> {
        let decode = (0..DECODE_CALLS).map(|call| call..call + 1);
        let start = |call| DECODE_CALLS + call * self.tokens;
        decode.chain((0..PREFILL_CALLS).map(|call| start(call)..start(call + 1))).collect()
    }

    /// All the tokens, each with fresh random experts.
    pub fn sample(&self) -> Sample {
        let (shape, mut rng) = (self.shape, fastrand::Rng::with_seed(2));
        let all: Vec<_> = (0..shape.experts).collect();
        let distinct = Sample::random(shape, DISTINCT_TOKENS, &all, &mut rng).rounded_to_bf16();
        let mut routing = Routing::random(DECODE_CALLS, shape.top_k, &all, &mut rng);
        for call in 0..PREFILL_CALLS {
            let window = (0..self.window).map(|index| (call * self.window + index) % shape.experts);
            let more = Routing::random(self.tokens, shape.top_k, &Vec::from_iter(window), &mut rng);
            routing.experts.extend(more.experts);
            routing.weights.extend(more.weights);
        }
        let tokens = routing.experts.len() / shape.top_k;
        Sample { shape, input: repeated(&distinct.input, tokens * shape.hidden), routing }
    }

    /// The error of the worst token of `output`, which is that of all the calls in order.
    pub fn error(&self, sample: &Sample, expert: &Expert, output: &[f32]) -> anyhow::Result<f64> {
        let ExpertsShape { hidden, top_k, .. } = self.shape;
        let routing =
            Routing { experts: vec![0; DISTINCT_TOKENS], weights: vec![1.0; DISTINCT_TOKENS] };
        let batch =
            Batch { input: &sample.input[..DISTINCT_TOKENS * hidden], routing: &routing, hidden };
        let distinct = batch.through(&[0], |_| Ok(expert.clone()))?;
        let mut expected = vec![0.0; sample.input.len()];
        let terms = distinct.chunks(hidden).cycle().zip(sample.routing.weights.chunks(top_k));
        for (sum, (term, weights)) in expected.chunks_mut(hidden).zip(terms) {
            add_scaled(sum, weights.iter().sum(), term);
        }
        Ok(worst_token_error(output, &expected, hidden))
    }

    /// `seconds` has the time of each of `batches`.
    pub fn timing(&self, seconds: &[f64], error: f64) -> Timing {
        let (decode, prefill) = seconds.split_at(DECODE_CALLS.min(seconds.len()));
        let fastest = prefill.iter().copied().fold(f64::INFINITY, f64::min);
        Timing { decode: best_median(decode), prefill: fastest * self.scale, error }
    }
}

pub fn repeated(values: &[f32], length: usize) -> Vec<f32> {
    let mut all = values.repeat(length.div_ceil(values.len()));
    all.truncate(length);
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::formats::FORMATS;
    use crate::bench::workload::Workload;
    use crate::survey::cpu::{Cpu, Memory};

    fn calls(shape: ExpertsShape, threads: usize) -> Calls {
        let cpu =
            Cpu { memory: Memory { available: 64 << 30, ..Memory::default() }, ..Cpu::default() };
        let plan = Plan::new(Workload { shape, ..Workload::example() }, cpu, Some(threads), false);
        Calls::new(&plan, FORMATS[0], threads)
    }

    #[test]
    fn a_part_of_a_layer_gives_each_expert_as_many_tokens_as_the_whole() {
        let deepseek = ExpertsShape { experts: 256, top_k: 8, hidden: 7168, intermediate: 2048 };
        let part = calls(deepseek, 8);
        assert_eq!((part.shape.experts, part.window, part.tokens, part.scale), (16, 16, 32, 16.0));
        let whole = calls(Workload::example().shape, 64);
        assert_eq!((whole.shape.experts, whole.tokens, whole.scale), (128, 512, 1.0));
    }

    #[test]
    fn one_wrong_token_of_any_call_shows() {
        let calls = calls(ExpertsShape { experts: 6, top_k: 2, hidden: 8, intermediate: 4 }, 1);
        let (sample, expert) = (calls.sample(), calls.expert());
        let mut output =
            sample.batch().through(&[0, 1, 2, 3, 4, 5], |_| Ok(expert.clone())).unwrap();
        assert_eq!(calls.batches().last().unwrap().end * 8, output.len());
        assert!(calls.error(&sample, &expert, &output).unwrap() < 1e-5);
        output[8 * 700..][..8].fill(0.0);
        assert!(calls.error(&sample, &expert, &output).unwrap() > 0.1);
    }
}
