//! The dimensions of a model, from config.json or from a GGUF file's metadata.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::formats::gguf;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    pub model_type: Option<String>,
    pub architecture: Option<String>,
    /// The folder brings its own configuration class, which `--trust-remote-code` would run.
    pub remote_code: bool,
    pub layers: Option<u32>,
    pub hidden_size: Option<u32>,
    pub attention: Attention,
    /// Routed experts in a layer.
    pub experts: Option<u32>,
    /// The key that holds `experts`; upstream's converter knows only some.
    pub experts_key: Option<String>,
    pub experts_per_token: Option<u32>,
    /// An expert's intermediate size.
    pub expert_width: Option<u32>,
    pub shared_experts: u32,
    pub swiglu_limit: bool,
    pub quantisation: Quantisation,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attention {
    pub heads: Option<u32>,
    pub kv_heads: Option<u32>,
    pub head_size: Option<u32>,
    /// With multi-head latent attention, the values cached for one token in one layer.
    pub latent_size: Option<u32>,
    /// The layers that cache every token; linear and sliding-window layers do not.
    pub full_layers: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quantisation {
    pub method: Option<String>,
    /// The rows of a block of FP8 weights that share one scale.
    pub block_rows: Option<u32>,
    pub asymmetric: bool,
    pub act_order: bool,
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, String> {
        // Python writes and reads these two, though JSON has no such words.
        let text = text.replace(" Infinity", " null").replace(" NaN", " null");
        match serde_json::from_str(&text).map_err(|error| error.to_string())? {
            root @ Value::Object(_) => Ok(Self::from_json(&root)),
            _ => Err("it is not a JSON object".to_owned()),
        }
    }

    fn from_json(root: &Value) -> Self {
        let nested = ["text_config", "llm_config", "language_config"]
            .iter()
            .map(|key| &root[key])
            .find(|value| value.is_object());
        let text = nested.unwrap_or(root);
        let first = |keys: &[&str]| keys.iter().find_map(|key| size(&text[key]));
        let experts_key =
            ["n_routed_experts", "num_experts", "num_local_experts", "moe_num_experts"]
                .into_iter()
                .find(|key| size(&text[key]).is_some());
        let quantisation = [root, text]
            .map(|config| &config["quantization_config"])
            .into_iter()
            .find(|value| value.is_object());

        Self {
            model_type: name(&root["model_type"]),
            architecture: name(&root["architectures"][0]),
            remote_code: root["auto_map"]["AutoConfig"].is_string(),
            layers: first(&["num_hidden_layers"]),
            hidden_size: first(&["hidden_size"]),
            attention: Attention::from_json(text),
            experts: experts_key.and_then(|key| size(&text[key])),
            experts_key: experts_key.map(str::to_owned),
            experts_per_token: first(&["num_experts_per_tok", "num_experts_per_token"]),
            expert_width: experts_key
                .and(size(text.get("moe_intermediate_size").unwrap_or(&text["intermediate_size"]))),
            shared_experts: first(&["n_shared_experts"]).unwrap_or(0),
            swiglu_limit: text["swiglu_limit"].is_number(),
            quantisation: quantisation.map(Quantisation::from_json).unwrap_or_default(),
        }
    }

    /// Whether upstream's converter finds the count of experts.
    pub fn suits_converter(&self) -> bool {
        matches!(self.experts_key.as_deref(), Some("n_routed_experts" | "num_experts"))
    }

    pub fn from_gguf(header: &gguf::Header) -> Option<Self> {
        let architecture = header.strings.get("general.architecture")?;
        let get = |key: &str| {
            let value = *header.integers.get(&format!("{architecture}.{key}"))?;
            u32::try_from(value).ok().filter(|&value| value > 0)
        };
        let draft_layers = get("nextn_predict_layers").unwrap_or(0);
        Some(Self {
            architecture: Some(format!("{architecture:.100}")),
            layers: get("block_count").map(|blocks| blocks.saturating_sub(draft_layers)),
            hidden_size: get("embedding_length"),
            experts: get("expert_count"),
            experts_per_token: get("expert_used_count"),
            ..Self::default()
        })
    }
}

impl Attention {
    fn from_json(text: &Value) -> Self {
        let get = |key: &str| size(&text[key]);
        let heads = get("num_attention_heads");
        let layers = get("num_hidden_layers");
        let listed = text["layer_types"].as_array().map(|types| {
            let is_partial = |kind: &str| kind.contains("linear") || kind.contains("sliding");
            types.iter().filter(|kind| !kind.as_str().is_some_and(is_partial)).count() as u32
        });
        Self {
            heads,
            kv_heads: get("num_key_value_heads").or(heads),
            head_size: get("head_dim").or_else(|| Some(get("hidden_size")? / heads?)),
            latent_size: get("kv_lora_rank")
                .map(|rank| rank.saturating_add(get("qk_rope_head_dim").unwrap_or(0))),
            full_layers: listed
                .or_else(|| Some(layers? / get("full_attention_interval").unwrap_or(1))),
        }
    }
}

impl Quantisation {
    fn from_json(config: &Value) -> Self {
        Self {
            method: name(&config["quant_method"]),
            block_rows: size(&config["weight_block_size"][0]),
            asymmetric: config["sym"] == false,
            act_order: config["desc_act"] == true,
        }
    }
}

fn size(value: &Value) -> Option<u32> {
    u32::try_from(value.as_u64()?).ok().filter(|&size| size > 0)
}

fn name(value: &Value) -> Option<String> {
    value.as_str().map(|name| format!("{name:.100}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_nested_hybrid_model() {
        let config = Config::parse(
            r#"{"model_type": "qwen3_5_moe", "quantization_config": {"weight_block_size": [128, 128]},
                "text_config": {"num_hidden_layers": 4, "hidden_size": 2048, "num_experts": 256,
                  "num_attention_heads": 16, "moe_intermediate_size": 512, "intermediate_size": 9,
                  "limit": [0.0, Infinity], "layer_types": ["linear_attention", "full_attention"]}}"#,
        )
        .unwrap();
        assert_eq!((config.experts, config.expert_width), (Some(256), Some(512)));
        assert_eq!(
            (config.attention.head_size, config.attention.full_layers),
            (Some(128), Some(1))
        );
        assert_eq!(config.quantisation.block_rows, Some(128));
    }

    #[test]
    fn a_dense_model_has_no_expert_width_and_nonsense_is_left_unknown() {
        let text = r#"{"intermediate_size": 64, "hidden_size": -1, "num_attention_heads": 0}"#;
        assert_eq!(Config::parse(text), Ok(Config::default()));
        assert!(Config::parse("[1]").is_err());
    }
}
