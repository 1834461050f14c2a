//! kt-kernel's methods, and how to write experts in the files that each one loads.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use safetensors::tensor::TensorView;

use crate::formats::quant::encode::{self, Parts};
use crate::formats::quant::tiled::{Element, Tile, Tiled};
use crate::formats::quant::{Matrix, ggml};
use crate::smoke::weights::Expert;
use crate::survey::model::Container;

#[derive(Clone, Copy)]
pub struct Method {
    pub name: &'static str,
    pub tolerance: f64,
    pub storage: Storage,
}

#[derive(Clone, Copy)]
pub enum Storage {
    /// A checkpoint as its makers publish it.
    Safetensors(fn(&Matrix) -> Parts, Naming),
    Gguf,
    /// kt-kernel's own tiles of integers with a scale a row, which only its quantiser writes.
    Converted(Element),
}

/// The module that holds a layer's experts, and what it calls gate, up and down.
#[derive(Clone, Copy)]
pub struct Naming(&'static str, [&'static str; 3]);

const QWEN: Naming = Naming("mlp", ["gate_proj", "up_proj", "down_proj"]);
const DEEPSEEK_V4: Naming = Naming("ffn", ["w1", "w3", "w2"]);
const MINIMAX: Naming = Naming("block_sparse_moe", ["w1", "w3", "w2"]);

/// For kernels that keep activations in BF16.
const FINE: f64 = 0.03;
/// For those that, on some CPU, quantise activations to 8 bits.
pub const COARSE: f64 = 0.08;

const fn method(name: &'static str, tolerance: f64, storage: Storage) -> Method {
    Method { name, tolerance, storage }
}

pub const METHODS: [Method; 14] = [
    method("BF16", FINE, Storage::Safetensors(encode::bf16, QWEN)),
    method("FP8", FINE, Storage::Safetensors(encode::fp8_block, QWEN)),
    method("FP8_PERCHANNEL", FINE, Storage::Safetensors(encode::fp8_per_channel, QWEN)),
    method("GPTQ_INT4", COARSE, Storage::Safetensors(encode::gptq_int4, QWEN)),
    method("RAWINT4", COARSE, Storage::Safetensors(encode::packed_int4, QWEN)),
    method("MXFP4", FINE, Storage::Safetensors(encode::mxfp4, DEEPSEEK_V4)),
    method("MXFP8", FINE, Storage::Safetensors(encode::mxfp8, MINIMAX)),
    method("NVFP4", FINE, Storage::Safetensors(encode::nvfp4, QWEN)),
    method("LLAMAFILE", COARSE, Storage::Gguf),
    method("AMXINT4", COARSE, Storage::Converted(Element::Int4)),
    method("AMXINT8", COARSE, Storage::Converted(Element::Int8)),
    method("MOE_INT4", COARSE, Storage::Converted(Element::Int4)),
    method("MOE_INT8", COARSE, Storage::Converted(Element::Int8)),
    method("SYCL_GPTQ_INT4", COARSE, Storage::Safetensors(encode::gptq_int4, QWEN)),
];

impl Method {
    pub fn named(name: &str) -> Option<Self> {
        METHODS.into_iter().find(|method| method.name == name)
    }

    pub fn converts(self) -> bool {
        matches!(self.storage, Storage::Converted(_))
    }

    pub fn container(self) -> Container {
        match self.storage {
            Storage::Gguf => Container::Gguf,
            _ => Container::Safetensors,
        }
    }

    /// Makes `folder`, with these layers of experts in it, each expert `copies` times in a row.
    pub fn write(self, folder: &Path, layers: &[&[Expert]], copies: usize) -> Result<()> {
        fs::create_dir(folder)?;
        match self.storage {
            Storage::Safetensors(encode, naming) => {
                write_safetensors(folder, layers, copies, naming, encode)
            }
            Storage::Gguf => write_gguf(folder, layers, copies),
            // Weights that already lie on the quantiser's grid come through it unchanged, so the
            // comparison can be as tight as for a format that we decode.
            Storage::Converted(element) => {
                let encode = |matrix: &Matrix| encode::bf16(&quantised_by_row(matrix, element));
                write_safetensors(folder, layers, copies, QWEN, encode)
            }
        }
    }
}

/// What kt-kernel's quantiser leaves of a matrix.
pub fn quantised_by_row(matrix: &Matrix, element: Element) -> Matrix {
    Tiled::encode(matrix, element, Tile::group(matrix.columns), |scale| scale).decode()
}

fn write_safetensors(
    folder: &Path,
    layers: &[&[Expert]],
    copies: usize,
    Naming(module, projections): Naming,
    encode: impl Fn(&Matrix) -> Parts,
) -> Result<()> {
    let mut tensors = Vec::new();
    for (layer, experts) in layers.iter().enumerate() {
        for (index, expert) in experts.iter().enumerate() {
            for (projection, matrix) in projections.into_iter().zip(expert.matrices()) {
                let parts = encode(matrix).into_iter();
                tensors
                    .extend(parts.map(|(part, tensor)| (layer, index, projection, part, tensor)));
            }
        }
    }
    let mut views = Vec::new();
    for (layer, index, projection, part, tensor) in &tensors {
        for id in index * copies..(index + 1) * copies {
            let name = format!("model.layers.{layer}.{module}.experts.{id}.{projection}.{part}");
            views.push((name, TensorView::new(tensor.dtype, tensor.shape.clone(), &tensor.data)?));
        }
    }
    Ok(safetensors::serialize_to_file(views, None, &folder.join("model.safetensors"))?)
}

/// GGUF version 3 with Q4_K experts, and no metadata but the architecture.
fn write_gguf(folder: &Path, layers: &[&[Expert]], copies: usize) -> Result<()> {
    const STRING_TYPE: u32 = 8;
    const ALIGNMENT: usize = 32;
    let size = |value: usize| (value as u64).to_le_bytes().to_vec();
    let word = |value: u32| value.to_le_bytes().to_vec();
    let string = |text: &str| [size(text.len()), text.into()].concat();

    let mut header = vec![b"GGUF".into(), word(3), size(3 * layers.len()), size(1)];
    header.extend([string("general.architecture"), word(STRING_TYPE), string("qwen3moe")]);
    let mut data = Vec::new();
    for (layer, experts) in layers.iter().enumerate() {
        for (index, projection) in ["gate", "up", "down"].into_iter().enumerate() {
            let first = experts[0].matrices()[index];
            header.extend([string(&format!("blk.{layer}.ffn_{projection}_exps.weight")), word(3)]);
            header.extend([first.columns, first.rows(), experts.len() * copies].map(size));
            header.extend([word(ggml::Q4_K.id), size(data.len())]);
            for expert in *experts {
                data.extend(ggml::encode_q4_k(&expert.matrices()[index].values).repeat(copies));
            }
            data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
        }
    }
    let mut header = header.concat();
    header.resize(header.len().next_multiple_of(ALIGNMENT), 0);

    let mut file = BufWriter::new(File::create(folder.join("model.gguf"))?);
    file.write_all(&header)?;
    file.write_all(&data)?;
    Ok(file.flush()?)
}
