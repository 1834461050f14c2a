//! Sums a set of weight files into what the checks need, one header at a time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::config::Config;
use super::format::{Format, Sample, Stored};
use super::naming::{ExpertName, InLayer, Naming, Projection, Style};

/// More than any expert has; it bounds what a strange file can make us keep.
const MAX_SAMPLE_TENSORS: usize = 32;
const MAX_LAYERS: u32 = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Container {
    #[default]
    Safetensors,
    Gguf,
    /// `_layer_L/_numa_S/*.kt`, from `convert_cpu_weights.py --no-merge-safetensor`.
    KtFolders,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Weights {
    pub container: Container,
    pub files: usize,
    pub tensors: usize,
    /// Everything but the routed experts and the layers that only draft tokens.
    pub dense_bytes: u64,
    pub experts: Option<Experts>,
    /// Of a GGUF file: the types of all its tensors, by ggml's numbers.
    pub ggml_types: Vec<u32>,
    /// It has `attn_k_b` and `attn_v_b`, as newer GGUF files do, and no `attn_kv_b`.
    pub split_kv_b: bool,
}

/// The routed experts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Experts {
    pub naming: Naming,
    /// Distinct formats, in the order of the layers. Empty if none was recognised.
    pub formats: Vec<Format>,
    pub layers: Vec<u32>,
    /// The layers in which some expert lacks one of its three matrices.
    pub ragged_layers: Vec<u32>,
    /// In the layer that has fewest.
    pub count: u32,
    /// This and `width` are 0 if no format was recognised.
    pub hidden_size: u32,
    pub width: u32,
    pub bytes: u64,
}

impl Experts {
    /// The number of pools that converted weights were cut for.
    pub fn shards(&self) -> Option<u32> {
        self.formats.iter().find_map(|format| match format {
            Format::Converted { shards, .. } => Some(*shards).filter(|&shards| shards > 0),
            _ => None,
        })
    }
}

#[derive(Default)]
struct Layer {
    naming: Naming,
    experts: u32,
    /// The weight tensors that belong to one expert each.
    matrices: u64,
    sample: Sample,
}

pub struct Tally<'a> {
    config: Option<&'a Config>,
    weights: Weights,
    layers: BTreeMap<u32, Layer>,
    expert_bytes: u64,
    whole_kv_b: bool,
}

impl<'a> Tally<'a> {
    pub fn new(container: Container, config: Option<&'a Config>) -> Self {
        Self {
            config,
            weights: Weights { container, ..Weights::default() },
            layers: BTreeMap::new(),
            expert_bytes: 0,
            whole_kv_b: false,
        }
    }

    pub fn add_file(&mut self, tensors: impl IntoIterator<Item = Stored>) {
        self.weights.files += 1;
        tensors.into_iter().for_each(|tensor| self.add(&tensor));
    }

    fn add(&mut self, tensor: &Stored) {
        self.weights.tensors += 1;
        let in_layer = InLayer::parse(&tensor.name);
        let layers = self.config.and_then(|config| config.layers).unwrap_or(MAX_LAYERS);
        let only_drafts = in_layer.as_ref().is_some_and(|name| {
            name.layer >= layers.min(MAX_LAYERS) || name.prefix.contains("mtp")
        });
        let only_trains = tensor.name.contains("_bwd_exps.");
        if only_drafts || only_trains {
            return;
        }
        if let Some(in_layer) = &in_layer
            && let Some(name) = in_layer.expert(tensor.shape.len())
        {
            self.expert_bytes = self.expert_bytes.saturating_add(tensor.bytes);
            self.layers.entry(in_layer.layer).or_default().add(in_layer.prefix, &name, tensor);
            return;
        }
        self.weights.dense_bytes = self.weights.dense_bytes.saturating_add(tensor.bytes);
        self.weights.split_kv_b |= tensor.name.ends_with(".attn_k_b.weight");
        self.whole_kv_b |= tensor.name.ends_with(".attn_kv_b.weight");
    }

    /// `None` if no file was added.
    pub fn finish(self) -> Option<Weights> {
        (self.weights.files > 0).then(|| Weights {
            experts: self.experts(),
            split_kv_b: self.weights.split_kv_b && !self.whole_kv_b,
            ..self.weights
        })
    }

    fn experts(&self) -> Option<Experts> {
        let declared = self.config.map(|config| config.quantisation.clone()).unwrap_or_default();
        let mut experts = Experts {
            naming: self.layers.values().next()?.naming.clone(),
            layers: self.layers.keys().copied().collect(),
            ragged_layers: self
                .layers
                .iter()
                .filter(|(_, layer)| layer.is_ragged())
                .map(|(&number, _)| number)
                .collect(),
            count: self.layers.values().map(|layer| layer.experts).min()?,
            bytes: self.expert_bytes,
            ..Experts::default()
        };
        for layer in self.layers.values() {
            let Some(found) = layer.sample.classify(&declared) else { continue };
            if experts.formats.is_empty() {
                let scale = layer.sample.scale_name().map(str::to_owned);
                experts.naming = Naming { scale, ..layer.naming.clone() };
                (experts.hidden_size, experts.width) = (found.hidden_size, found.width);
            }
            for format in found.formats {
                if !experts.formats.contains(&format) {
                    experts.formats.push(format);
                }
            }
        }
        Some(experts)
    }
}

impl Layer {
    fn is_ragged(&self) -> bool {
        let whole = (u64::from(self.experts) * u64::from(self.sample.shards)).saturating_mul(3);
        (1..whole).contains(&self.matrices)
    }

    fn add(&mut self, prefix: &str, name: &ExpertName, tensor: &Stored) {
        let count = match name.expert {
            Some(expert) => expert.saturating_add(1),
            None if tensor.shape.len() >= 3 => u32::try_from(tensor.shape[0]).unwrap_or(0),
            None => 0,
        };
        self.experts = self.experts.max(count);
        self.sample.shards = self.sample.shards.max(name.shard.saturating_add(1));

        let is_sampled = name.expert.unwrap_or(0) == 0 && name.shard == 0;
        let is_matrix = name.projection != Projection::Other
            && matches!(name.part, "" | "weight" | "qweight" | "weight_packed");
        self.matrices += u64::from(is_matrix && name.expert.is_some());
        let is_best_example = is_sampled && is_matrix && name.projection == Projection::Gate;
        if is_best_example || self.naming.example.is_empty() {
            self.naming = Naming {
                style: name.style,
                prefix: format!("{prefix:.200}"),
                block: format!("{:.200}", name.block),
                scale: None,
                example: format!("{:.200}", tensor.name),
            };
        }
        if is_sampled
            && name.style != Style::Unknown
            && self.sample.tensors.len() < MAX_SAMPLE_TENSORS
        {
            self.sample.style = name.style;
            self.sample.tensors.push((name.projection, name.part.to_owned(), tensor.clone()));
        }
    }
}
