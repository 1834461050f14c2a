//! Times, and what follows from them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

use super::formats::Format;
use super::workload::{Heads, Workload};
use crate::smoke::compare::infinite_if_null;

/// Decoding calls are judged in rounds of this many.
const ROUND: usize = 12;

/// The median of the fastest round: others' use of the machine only ever adds time.
pub fn best_median(seconds: &[f64]) -> f64 {
    let median = |round: &[f64]| {
        let mut sorted = round.to_vec();
        sorted.sort_by(f64::total_cmp);
        sorted[sorted.len() / 2]
    };
    seconds.chunks(ROUND).map(median).fold(f64::INFINITY, f64::min)
}

/// The seconds that one call takes, and the error of the worst timed output.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timing {
    pub decode: f64,
    pub prefill: f64,
    #[serde(deserialize_with = "infinite_if_null")]
    pub error: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Kt,
    KtKernel,
}

impl Engine {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kt => "kt",
            Self::KtKernel => "kt_kernel",
        }
    }
}

impl Serialize for Engine {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kernel {
    Moe,
    Attention,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Decode,
    Prefill,
}

/// An entry of the JSON report's `measurements`.
#[derive(Clone, Debug, Serialize)]
pub struct Measurement {
    pub engine: Engine,
    pub device: &'static str,
    pub kernel: Kernel,
    pub format: &'static str,
    pub phase: Phase,
    pub threads: usize,
    pub tokens: usize,
    pub ms: f64,
    pub error: f64,
    /// Of the weights or the cache that decoding must read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gb_per_s: Option<f64>,
    pub gflop_per_s: f64,
    /// The most that the model can do, if all of its experts take this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling_tokens_per_s: Option<f64>,
}

/// What was run, for turning its time into a measurement.
#[derive(Clone, Copy)]
pub struct Subject {
    pub engine: Engine,
    pub kernel: Kernel,
    pub format: Format,
    pub threads: usize,
}

impl Subject {
    pub fn measured(
        self,
        workload: &Workload,
        phase: Phase,
        seconds: f64,
        error: f64,
    ) -> Measurement {
        let Workload { shape, lengths, layers, .. } = *workload;
        let Heads { heads, kv_heads, head_size } = workload.attention;
        let tokens = match (phase, self.kernel) {
            (Phase::Decode, _) => 1,
            (Phase::Prefill, Kernel::Moe) => lengths.prefill_tokens,
            (Phase::Prefill, Kernel::Attention) => lengths.context / 2,
        };
        let (bytes, products_per_token) = match self.kernel {
            Kernel::Moe => (
                shape.top_k as u64 * self.format.expert_bytes(shape),
                3 * shape.top_k * shape.hidden * shape.intermediate,
            ),
            Kernel::Attention => {
                let keys_seen = if phase == Phase::Decode { lengths.context } else { tokens / 2 };
                (
                    4 * (lengths.context * kv_heads * head_size) as u64,
                    2 * keys_seen * heads * head_size,
                )
            }
        };
        let tokens_per_s = tokens as f64 / seconds;
        Measurement {
            engine: self.engine,
            device: "cpu",
            kernel: self.kernel,
            format: self.format.name,
            phase,
            threads: self.threads,
            tokens,
            ms: seconds * 1e3,
            error,
            gb_per_s: (phase == Phase::Decode).then(|| bytes as f64 / seconds / 1e9),
            gflop_per_s: 2.0 * products_per_token as f64 * tokens_per_s / 1e9,
            ceiling_tokens_per_s: (self.kernel == Kernel::Moe)
                .then(|| tokens_per_s / layers as f64),
        }
    }
}

#[derive(Debug, Default)]
pub struct Results {
    /// In GB/s, for each number of threads.
    pub bandwidths: BTreeMap<usize, f64>,
    pub measurements: Vec<Measurement>,
    /// Our CPU level, with the extensions in use.
    pub kernels: Option<String>,
    pub install: Option<Install>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Install {
    pub name: String,
    pub variant: Option<String>,
}

impl Results {
    pub fn add(&mut self, workload: &Workload, subject: Subject, timing: Timing) {
        for (phase, seconds) in [(Phase::Decode, timing.decode), (Phase::Prefill, timing.prefill)] {
            self.measurements.push(subject.measured(workload, phase, seconds, timing.error));
        }
    }

    pub fn bandwidth(&self, threads: usize) -> Option<f64> {
        self.bandwidths.get(&threads).copied()
    }

    /// The milliseconds of one layer of experts.
    pub fn ms(&self, engine: Engine, format: Format, threads: usize, phase: Phase) -> Option<f64> {
        let wanted = (engine, Kernel::Moe, format.name, threads, phase);
        let mut all = self.measurements.iter();
        all.find(|m| (m.engine, m.kernel, m.format, m.threads, m.phase) == wanted).map(|m| m.ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::formats::FORMATS;

    #[test]
    fn a_disturbed_round_and_a_lucky_call_are_both_ignored() {
        let mut seconds = [[9.0; ROUND], [2.0; ROUND]].concat();
        seconds[ROUND] = 0.1;
        assert_eq!(best_median(&seconds), 2.0);
    }

    #[test]
    fn rates_follow_from_the_shape() {
        let workload = Workload::example();
        let measured = |kernel, format, phase, seconds| {
            let subject = Subject { engine: Engine::Kt, kernel, format, threads: 1 };
            subject.measured(&workload, phase, seconds, 0.0)
        };
        // 8 experts of 3 * 2048 * 768 weights, at 144 bytes for 256, in each of 48 layers.
        let decode = measured(Kernel::Moe, FORMATS[2], Phase::Decode, 0.5);
        assert_eq!(decode.gb_per_s, Some(2.0 * 21_233_664.0 / 1e9));
        assert_eq!(decode.ceiling_tokens_per_s, Some(2.0 / 48.0));
        let gflop = |kernel| measured(kernel, FORMATS[0], Phase::Prefill, 1.0).gflop_per_s.round();
        assert_eq!([gflop(Kernel::Moe), gflop(Kernel::Attention)], [39.0, 34.0]);
    }
}
