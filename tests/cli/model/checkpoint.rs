//! Writes models of any size as sparse files with real headers.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::repository;

/// A model of fixtures/launch/models.toml.
#[derive(Clone, Deserialize)]
pub struct Checkpoint {
    /// One of the names that `matrix` and `write` match, or a GGUF type.
    pub format: String,
    pub dense_gb: f64,
    pub prefix: Option<String>,
    pub block: Option<String>,
    pub config: Value,
    /// The number of pools that converted weights are cut for.
    #[serde(default = "two")]
    pub shards: u64,
}

fn two() -> u64 {
    2
}

struct Tensor {
    name: String,
    dtype: &'static str,
    shape: Vec<u64>,
}

/// Name, ggml's number, values in a block, bytes in a block.
const GGML_TYPES: [(&str, u32, u64, u64); 8] = [
    ("F32", 0, 1, 4),
    ("Q4_1", 3, 32, 20),
    ("Q8_0", 8, 32, 34),
    ("Q4_K", 12, 256, 144),
    ("IQ2_XXS", 16, 256, 66),
    ("IQ1_S", 19, 256, 50),
    ("BF16", 30, 1, 2),
    ("TQ1_0", 34, 256, 54),
];

impl Checkpoint {
    pub fn named(name: &str) -> Self {
        let models: toml::Table =
            fs::read_to_string(repository("fixtures/launch/models.toml")).unwrap().parse().unwrap();
        models[name].clone().try_into().unwrap()
    }

    pub fn small(format: &str) -> Self {
        Self::named("small").as_format(format)
    }

    pub fn as_format(&self, format: &str) -> Self {
        Self { format: format.into(), ..self.clone() }
    }

    /// Sets a key of the language model's config.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        let nested = self.config.get("text_config").is_some();
        let config = if nested { &mut self.config["text_config"] } else { &mut self.config };
        config[key] = value.into();
        self
    }

    fn size(&self, keys: &[&str]) -> u64 {
        let config = self.config.get("text_config").unwrap_or(&self.config);
        keys.iter().find_map(|key| config[key].as_u64()).unwrap_or(0)
    }

    fn layers(&self) -> std::ops::Range<u64> {
        self.size(&["first_k_dense_replace"])..self.size(&["num_hidden_layers"])
    }

    /// The count of experts, the hidden size and an expert's width.
    fn dimensions(&self) -> [u64; 3] {
        [
            self.size(&["n_routed_experts", "num_experts", "num_local_experts"]),
            self.size(&["hidden_size"]),
            self.size(&["moe_intermediate_size", "intermediate_size"]),
        ]
    }

    /// One file for each layer and one for the rest; with a config and no index, unless it is GGUF.
    pub fn write(&self, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        let files = self.layers().count() + 1;
        let is_gguf = GGML_TYPES.iter().any(|(name, ..)| *name == self.format);
        let extension = if is_gguf { "gguf" } else { "safetensors" };
        let path =
            |number: usize| folder.join(format!("model-{number:05}-of-{files:05}.{extension}"));
        let dense = |dtype, bytes: f64| Tensor {
            name: "lm_head.weight".into(),
            dtype,
            shape: vec![(self.dense_gb * 1e9 / bytes) as u64],
        };

        if is_gguf {
            self.write_gguf(&path(1), &[dense("F32", 4.0)]);
            for (index, layer) in self.layers().enumerate() {
                self.write_gguf(&path(index + 2), &self.gguf_layer(layer));
            }
            return;
        }
        let mut config = self.config.clone();
        if self.format == "fp8" {
            config["quantization_config"] =
                json!({"quant_method": "fp8", "weight_block_size": [128, 128]});
        }
        fs::write(folder.join("config.json"), config.to_string()).unwrap();
        write_safetensors(&path(1), &[dense("BF16", 2.0)]);
        for (index, layer) in self.layers().enumerate() {
            write_safetensors(&path(index + 2), &self.layer(layer));
        }
    }

    fn layer(&self, layer: u64) -> Vec<Tensor> {
        let [experts, hidden, width] = self.dimensions();
        let block = self.block.as_deref().unwrap_or("mlp.experts");
        let stem = format!("{}.{layer}.{block}", self.prefix.as_deref().unwrap_or("model.layers"));
        if self.format == "packed" {
            let packed = [
                ("gate_up_proj", [experts, 2 * width, hidden]),
                ("down_proj", [experts, hidden, width]),
            ];
            return packed
                .map(|(name, shape)| Tensor {
                    name: format!("{stem}.{name}"),
                    dtype: "BF16",
                    shape: shape.into(),
                })
                .into();
        }
        let bits =
            self.format.strip_prefix("converted-int").map(|bits| bits.parse::<u64>().unwrap());
        let mut tensors = Vec::new();
        for expert in 0..experts {
            for (projection, numbered) in [("gate", "w1"), ("up", "w3"), ("down", "w2")] {
                let shape =
                    |width| if projection == "down" { (hidden, width) } else { (width, hidden) };
                let mut add = |name, dtype, shape| tensors.push(Tensor { name, dtype, shape });
                if let Some(bits) = bits {
                    let (rows, columns) = shape(width / self.shards);
                    for shard in 0..self.shards {
                        let stem =
                            format!("blk.{layer}.ffn_{projection}_exps.{expert}.numa.{shard}");
                        add(format!("{stem}.weight"), "I8", vec![rows * columns * bits / 8]);
                        add(format!("{stem}.scale"), "F32", vec![rows]);
                    }
                    continue;
                }
                let matrix = if block == "mlp.experts" {
                    format!("{projection}_proj")
                } else {
                    numbered.into()
                };
                for (part, dtype, shape) in self.matrix(shape(width)) {
                    add(format!("{stem}.{expert}.{matrix}.{part}"), dtype, shape);
                }
            }
        }
        tensors
    }

    fn matrix(&self, (n, k): (u64, u64)) -> Vec<(&'static str, &'static str, Vec<u64>)> {
        let fp8 = ("weight", "F8_E4M3", vec![n, k]);
        match self.format.as_str() {
            "bf16" => vec![("weight", "BF16", vec![n, k])],
            "f16" => vec![("weight", "F16", vec![n, k])],
            "fp8" => vec![fp8, ("weight_scale_inv", "F32", vec![n.div_ceil(128), k.div_ceil(128)])],
            "fp8-per-channel" => vec![fp8, ("weight_scale", "F32", vec![n, 1])],
            "mxfp8" => vec![fp8, ("weight_scale_inv", "U8", vec![n, k / 32])],
            "mxfp4" => {
                vec![("weight", "I8", vec![n, k / 2]), ("scale", "F8_E8M0", vec![n, k / 32])]
            }
            "nvfp4" => vec![
                ("weight", "U8", vec![n, k / 2]),
                ("weight_scale", "F8_E4M3", vec![n, k / 16]),
                ("weight_scale_2", "F32", vec![]),
            ],
            "packed-int4" => vec![
                ("weight_packed", "I32", vec![n, k / 8]),
                ("weight_scale", "BF16", vec![n, k / 32]),
            ],
            "gptq" => vec![("qweight", "I32", vec![k / 8, n]), ("scales", "F16", vec![k / 128, n])],
            "awq" => vec![("qweight", "I32", vec![k, n / 8]), ("scales", "F16", vec![k / 128, n])],
            other => panic!("no format {other}"),
        }
    }

    fn gguf_layer(&self, layer: u64) -> Vec<Tensor> {
        let [experts, hidden, width] = self.dimensions();
        let dtype = GGML_TYPES.iter().find(|(name, ..)| *name == self.format).unwrap().0;
        let tensor = |name: &str, dtype, shape: &[u64]| Tensor {
            name: format!("blk.{layer}.{name}.weight"),
            dtype,
            shape: shape.into(),
        };
        let mut tensors = vec![
            tensor("ffn_gate_exps", dtype, &[experts, width, hidden]),
            tensor("ffn_up_exps", dtype, &[experts, width, hidden]),
            tensor("ffn_down_exps", dtype, &[experts, hidden, width]),
        ];
        if self.size(&["kv_lora_rank"]) > 0 {
            tensors.push(tensor("attn_k_b", "F32", &[8, 8, 8]));
        }
        tensors
    }

    fn write_gguf(&self, path: &Path, tensors: &[Tensor]) {
        let string = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
        let [experts, hidden, _] = self.dimensions();
        let numbers = [
            ("block_count", self.layers().end),
            ("expert_count", experts),
            ("embedding_length", hidden),
        ];

        let mut header = b"GGUF\x03\0\0\0".to_vec();
        header.extend(
            [tensors.len() as u64, numbers.len() as u64 + 1].map(u64::to_le_bytes).concat(),
        );
        header.extend([string("general.architecture"), vec![8, 0, 0, 0], string("moe")].concat());
        for (key, value) in numbers {
            header.extend(
                [string(&format!("moe.{key}")), vec![10, 0, 0, 0], value.to_le_bytes().into()]
                    .concat(),
            );
        }
        let mut offset = 0_u64;
        for Tensor { name, dtype, shape } in tensors {
            let &(_, number, values, bytes) =
                GGML_TYPES.iter().find(|row| row.0 == *dtype).unwrap();
            header.extend(string(name));
            header.extend((shape.len() as u32).to_le_bytes());
            header.extend(shape.iter().rev().flat_map(|size| size.to_le_bytes()));
            header.extend(number.to_le_bytes());
            header.extend(offset.to_le_bytes());
            offset = (offset + shape.iter().product::<u64>() / values * bytes).next_multiple_of(32);
        }
        header.resize(header.len().next_multiple_of(32), 0);
        write_sparse(path, &header, offset);
    }
}

fn write_safetensors(path: &Path, tensors: &[Tensor]) {
    let mut end = 0;
    let entries = tensors.iter().map(|Tensor { name, dtype, shape }| {
        let element_bytes = match *dtype {
            "F32" | "I32" => 4,
            "F16" | "BF16" => 2,
            _ => 1,
        };
        let begin = end;
        end += shape.iter().product::<u64>() * element_bytes;
        format!(
            r#""{name}":{{"dtype":"{dtype}","shape":{shape:?},"data_offsets":[{begin},{end}]}}"#
        )
    });
    let json = format!("{{{}}}", entries.collect::<Vec<_>>().join(","));
    write_sparse(path, &[&(json.len() as u64).to_le_bytes(), json.as_bytes()].concat(), end);
}

fn write_sparse(path: &Path, header: &[u8], data_bytes: u64) {
    let mut file = File::create(path).unwrap();
    file.write_all(header).unwrap();
    file.set_len(header.len() as u64 + data_bytes).unwrap();
}
