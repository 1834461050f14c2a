//! The embedded model: Qwen3-MoE with two layers and one token a byte, made by
//! fixtures/smoke-model/train.py.

use safetensors::SafeTensors;
use serde::Deserialize;

use super::backend::{AttentionShape, ExpertsShape};
use super::weights::{Expert, ExpertWeights, WeightFormat};
use crate::formats::quant::{Matrix, floats};

static WEIGHTS: &[u8] = include_bytes!("../../fixtures/smoke-model/model.safetensors");
const CONFIG: &str = include_str!("../../fixtures/smoke-model/config.json");
const TEXT: &str = include_str!("../../fixtures/smoke-model/text.json");

#[derive(Deserialize)]
struct Config {
    num_hidden_layers: usize,
    hidden_size: usize,
    moe_intermediate_size: usize,
    num_local_experts: usize,
    num_experts_per_tok: usize,
    num_attention_heads: usize,
    num_key_value_heads: usize,
    head_dim: usize,
    rms_norm_eps: f32,
    rope_parameters: Rope,
}

#[derive(Deserialize)]
struct Rope {
    rope_theta: f32,
}

/// What the model has learnt to say.
#[derive(Deserialize)]
pub struct Text {
    pub prompt: String,
    pub continuation: String,
}

impl Text {
    pub fn embedded() -> Self {
        serde_json::from_str(TEXT).expect("the embedded text is valid")
    }

    pub fn tokens(&self) -> Vec<u8> {
        format!("{}{}", self.prompt, self.continuation).into_bytes()
    }
}

pub struct Model {
    pub text: Text,
    pub experts_shape: ExpertsShape,
    pub attention_shape: AttentionShape,
    pub norm_epsilon: f32,
    pub rope_base: f32,
    pub embedding: Matrix,
    pub layers: Vec<Layer>,
    pub final_norm: Vec<f32>,
    pub head: Matrix,
}

pub struct Layer {
    pub attention_norm: Vec<f32>,
    pub query: Matrix,
    pub query_norm: Vec<f32>,
    pub key: Matrix,
    pub key_norm: Vec<f32>,
    pub value: Matrix,
    pub attention_output: Matrix,
    pub experts_norm: Vec<f32>,
    pub router: Matrix,
    pub experts: Vec<Expert>,
}

impl Model {
    pub fn embedded() -> Self {
        let config: Config = serde_json::from_str(CONFIG).expect("the embedded config is valid");
        let file = SafeTensors::deserialize(WEIGHTS).expect("the embedded weights are valid");
        let text = Text::embedded();
        Self {
            experts_shape: ExpertsShape {
                experts: config.num_local_experts,
                top_k: config.num_experts_per_tok,
                hidden: config.hidden_size,
                intermediate: config.moe_intermediate_size,
            },
            attention_shape: AttentionShape {
                heads: config.num_attention_heads,
                kv_heads: config.num_key_value_heads,
                head_size: config.head_dim,
                capacity: text.tokens().len(),
            },
            text,
            norm_epsilon: config.rms_norm_eps,
            rope_base: config.rope_parameters.rope_theta,
            embedding: weight(&file, "model.embed_tokens"),
            layers: (0..config.num_hidden_layers)
                .map(|index| Layer::read(&file, index, config.num_local_experts))
                .collect(),
            final_norm: weight(&file, "model.norm").values,
            head: weight(&file, "lm_head"),
        }
    }

    /// Each layer's experts, as our kernels take them.
    pub fn expert_weights(&self, format: WeightFormat) -> Vec<ExpertWeights> {
        let encode =
            |layer: &Layer| ExpertWeights::encode(self.experts_shape, format, &layer.experts);
        self.layers.iter().map(encode).collect()
    }
}

impl Layer {
    fn read(file: &SafeTensors, index: usize, experts: usize) -> Self {
        let weight = |name: &str| weight(file, &format!("model.layers.{index}.{name}"));
        let expert = |id| Expert {
            gate: weight(&format!("mlp.experts.{id}.gate_proj")),
            up: weight(&format!("mlp.experts.{id}.up_proj")),
            down: weight(&format!("mlp.experts.{id}.down_proj")),
        };
        Self {
            attention_norm: weight("input_layernorm").values,
            query: weight("self_attn.q_proj"),
            query_norm: weight("self_attn.q_norm").values,
            key: weight("self_attn.k_proj"),
            key_norm: weight("self_attn.k_norm").values,
            value: weight("self_attn.v_proj"),
            attention_output: weight("self_attn.o_proj"),
            experts_norm: weight("post_attention_layernorm").values,
            router: weight("mlp.gate"),
            experts: (0..experts).map(expert).collect(),
        }
    }
}

fn weight(file: &SafeTensors, module: &str) -> Matrix {
    let tensor = file.tensor(&format!("{module}.weight")).expect("the embedded model is whole");
    let columns = *tensor.shape().last().expect("a weight is not a scalar");
    Matrix::new(columns, floats::decode_bf16(tensor.data()))
}
