//! The sizes that are timed: the user's model's, or else Qwen3-30B-A3B's.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::Task;
use super::formats::FORMATS;
use crate::smoke::backend::ExpertsShape;
use crate::smoke::installed::method_for;
use crate::survey::model::{Config, Model};
use crate::words;

/// Several times the largest published model's, for each size.
const MOST: usize = 1 << 16;

#[derive(Clone, Copy, Debug, Serialize, Deserialize, clap::Args)]
pub struct Lengths {
    /// The tokens of one prefill of the experts
    #[arg(long = "tokens", value_name = "N", default_value_t = 512, value_parser = length(2))]
    pub prefill_tokens: usize,
    /// The tokens that attention has cached when it decodes; its prefill is half as long
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = length(4))]
    pub context: usize,
}

fn length(least: u64) -> clap::builder::RangedU64ValueParser<usize> {
    (least..=MOST as u64).into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heads {
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Workload {
    pub model: String,
    /// Those that have routed experts.
    pub layers: usize,
    #[serde(flatten)]
    pub shape: ExpertsShape,
    pub attention: Heads,
    #[serde(flatten)]
    pub lengths: Lengths,
    /// The `--kt-method` that the user runs it with, if that is known.
    pub method: Option<&'static str>,
}

impl Workload {
    fn qwen3_30b(lengths: Lengths) -> Self {
        Self {
            model: "Qwen3-30B-A3B".into(),
            layers: 48,
            shape: ExpertsShape { experts: 128, top_k: 8, hidden: 2048, intermediate: 768 },
            attention: Heads { heads: 32, kv_heads: 4, head_size: 128 },
            lengths,
            method: None,
        }
    }

    pub fn of(task: &Task, free_memory: u64) -> Result<Self> {
        let mut workload = Self::qwen3_30b(task.lengths);
        if let Some(model) = task.snapshot.model.get() {
            workload.take_sizes_of(model).with_context(|| format!("--model {}", model.given))?;
        }
        if let Some(name) = &task.request.intent.method {
            let methods = FORMATS.map(|format| format.method);
            let Some(method) = methods.iter().find(|method| method.eq_ignore_ascii_case(name))
            else {
                bail!("--method: `{name}` is not one of {}", words::list(methods));
            };
            workload.method = Some(method);
        }
        let needed = workload.least_memory();
        ensure!(
            needed <= free_memory,
            "timing {} takes {} of memory, and {} is free",
            workload.model,
            words::bytes(needed),
            words::bytes(free_memory)
        );
        Ok(workload)
    }

    fn take_sizes_of(&mut self, model: &Model) -> Result<()> {
        ensure!(model.exists(), "there is no such folder, file or cached model");
        if let (None, Some(file)) = (model.any_config(), model.damaged.first()) {
            bail!("{} cannot be read: {}", file.name, file.damage);
        }
        let config = model.any_config().context("it has no config.json or GGUF file")?;
        ensure!(config.experts.is_some(), "it has no routed experts");
        let size = |value: Option<u32>, what: &str| match value.map(|value| value as usize) {
            Some(size @ 1..=MOST) => Ok(size),
            Some(size) => bail!("its {what} is {size}; kt times 1 to {MOST}"),
            None => bail!("it does not give its {what}"),
        };
        self.shape = ExpertsShape {
            experts: size(config.experts, "number of experts")?,
            top_k: size(config.experts_per_token, "number of experts for each token")?,
            hidden: size(config.hidden_size, "hidden size")?,
            intermediate: size(config.expert_width, "expert width")?,
        };
        ensure!(self.shape.top_k <= self.shape.experts, "it routes to more experts than it has");

        let stored = model.main_weights().and_then(|weights| weights.experts.as_ref());
        self.layers = match stored.filter(|_| !model.is_incomplete()) {
            Some(experts) => experts.layers.len(),
            None => size(config.layers, "number of layers")?,
        };
        self.method = stored.and_then(|experts| method_for(experts.formats.first()?));
        self.attention = grouped_query_heads(config).unwrap_or(self.attention);
        self.model.clone_from(&model.given);
        Ok(())
    }

    /// One token's experts in BF16 twice over, a few as floats, and the activations.
    fn least_memory(&self) -> u64 {
        let ExpertsShape { top_k, hidden, .. } = self.shape;
        let Heads { heads, head_size, .. } = self.attention;
        let activations =
            self.lengths.prefill_tokens * hidden + self.lengths.context * heads * head_size;
        FORMATS[0].expert_bytes(self.shape) * (2 * top_k as u64 + 8) + 16 * activations as u64
    }
}

/// `None` for latent attention, which our kernel does not compute.
fn grouped_query_heads(config: &Config) -> Option<Heads> {
    let given = &config.attention;
    let heads = given.heads? as usize;
    let kv_heads = given.kv_heads.map_or(heads, |count| count as usize);
    let head_size = given.head_size? as usize;
    let is_usual = [heads, kv_heads, head_size].iter().all(|size| (1..=1024).contains(size));
    (given.latent_size.is_none() && is_usual && heads.is_multiple_of(kv_heads)).then_some(Heads {
        heads,
        kv_heads,
        head_size,
    })
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ExpertsShape { experts, top_k, hidden, intermediate } = self.shape;
        write!(
            f,
            "a layer of {}: {top_k} of {experts} experts, {hidden} x {intermediate}",
            self.model
        )
    }
}

#[cfg(test)]
impl Workload {
    pub fn example() -> Self {
        Self::qwen3_30b(Lengths { prefill_tokens: 512, context: 4096 })
    }
}
