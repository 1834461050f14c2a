//! The experts' real format and shape, worked out from one expert's tensors.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::config::Quantisation;
use super::naming::{Projection, Style};
use crate::formats::gguf::GgmlType;
use crate::formats::safetensors::Dtype;

/// The side of the only FP8 block that kt-kernel computes correctly.
pub const FP8_BLOCK: u32 = 128;
const SCALE_NAMES: [&str; 4] = ["weight_scale_inv", "weight_scale", "scales", "scale"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// Unquantised.
    Float(Dtype),
    /// E4M3 with one scale for each block of rows and columns.
    Fp8Blocks {
        rows: u32,
        columns: u32,
    },
    Fp8PerChannel,
    Mxfp8,
    Mxfp4,
    Nvfp4,
    /// The `weight_packed` of compressed-tensors.
    PackedInt {
        bits: u32,
        group: u32,
        asymmetric: bool,
        scales: Dtype,
    },
    Gptq {
        bits: u32,
        group: u32,
        asymmetric: bool,
        act_order: bool,
    },
    /// What upstream's `convert_cpu_weights.py` writes: one shard for each thread pool.
    Converted {
        bits: u32,
        shards: u32,
    },
    /// By ggml's number for the type.
    Gguf(u32),
    Other(String),
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |present: &bool, word: &'static str| if *present { word } else { "" };
        match self {
            Self::Float(dtype) => write!(f, "{dtype}"),
            Self::Fp8Blocks { rows, columns } => write!(f, "FP8 in {rows}x{columns} blocks"),
            Self::Fp8PerChannel => f.write_str("per-channel FP8"),
            Self::Mxfp8 => f.write_str("MXFP8"),
            Self::Mxfp4 => f.write_str("MXFP4"),
            Self::Nvfp4 => f.write_str("NVFP4"),
            Self::PackedInt { bits, asymmetric, scales, .. } => {
                write!(
                    f,
                    "{}packed INT{bits} with {scales} scales",
                    word(asymmetric, "asymmetric ")
                )
            }
            Self::Gptq { bits, asymmetric, act_order, .. } => {
                let (kind, order) =
                    (word(asymmetric, "asymmetric "), word(act_order, " with desc_act"));
                write!(f, "{kind}{bits}-bit GPTQ{order}")
            }
            Self::Converted { bits, shards } => {
                write!(
                    f,
                    "converted INT{bits} in {}",
                    crate::words::count(*shards as usize, "shard")
                )
            }
            Self::Gguf(number) => write!(f, "GGUF {}", GgmlType(*number)),
            Self::Other(description) => f.write_str(description),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Plain(Dtype),
    Ggml(GgmlType),
}

/// A tensor of either container.
#[derive(Clone, Debug)]
pub struct Stored {
    pub name: String,
    pub element: Element,
    pub shape: Vec<u64>,
    pub file: Rc<Path>,
    pub offset: u64,
    pub bytes: u64,
}

impl Stored {
    fn dimension(&self, index: usize) -> Option<u32> {
        positive(*self.shape.get(index)?)
    }

    fn dtype(&self) -> Option<Dtype> {
        match self.element {
            Element::Plain(dtype) => Some(dtype),
            Element::Ggml(_) => None,
        }
    }

    /// The first few kilobytes of the tensor's data.
    fn start(&self) -> Option<Vec<u8>> {
        let mut bytes = vec![0; self.bytes.min(4096) as usize];
        File::open(&self.file).ok()?.read_exact_at(&mut bytes, self.offset).ok()?;
        Some(bytes)
    }
}

fn positive(size: u64) -> Option<u32> {
    u32::try_from(size).ok().filter(|&size| size > 0)
}

/// The tensors of a layer's first expert, or those that hold all of its experts.
#[derive(Default)]
pub struct Sample {
    pub style: Style,
    pub shards: u32,
    pub tensors: Vec<(Projection, String, Stored)>,
}

pub struct Classified {
    pub formats: Vec<Format>,
    pub hidden_size: u32,
    pub width: u32,
}

impl Sample {
    fn get(&self, projection: Projection, part: &str) -> Option<&Stored> {
        let found = self.tensors.iter().find(|(p, name, _)| *p == projection && name == part);
        found.map(|(.., tensor)| tensor)
    }

    fn gate(&self, part: &str) -> Option<&Stored> {
        self.get(Projection::Gate, part)
    }

    pub fn scale_name(&self) -> Option<&'static str> {
        SCALE_NAMES.into_iter().find(|name| self.gate(name).is_some())
    }

    /// `None` if the tensors are not a whole expert of any known kind.
    pub fn classify(&self, declared: &Quantisation) -> Option<Classified> {
        let (format, hidden_size, width) = match self.style {
            Style::Stacked => return self.gguf(),
            Style::Converted => self.converted()?,
            Style::Packed => {
                let (gate_up, down) = (self.gate("")?, self.get(Projection::Down, "")?);
                (plain(gate_up.dtype()?), down.dimension(1)?, down.dimension(2)?)
            }
            Style::Projections | Style::Numbered if self.gate("qweight").is_some() => {
                self.gptq(declared)?
            }
            Style::Projections | Style::Numbered => self.rows_of_outputs()?,
            Style::Unknown => return None,
        };
        Some(Classified { formats: vec![format], hidden_size, width })
    }

    fn gguf(&self) -> Option<Classified> {
        let gate = self.gate("weight")?;
        let format = |projection| match self.get(projection, "weight")?.element {
            Element::Ggml(GgmlType(number)) => Some(Format::Gguf(number)),
            Element::Plain(_) => None,
        };
        Some(Classified {
            formats: vec![
                format(Projection::Gate)?,
                format(Projection::Up)?,
                format(Projection::Down)?,
            ],
            hidden_size: gate.dimension(2)?,
            width: gate.dimension(1)?,
        })
    }

    /// The tensors are flat, but each has one f32 scale for each row.
    fn converted(&self) -> Option<(Format, u32, u32)> {
        let shard_width = positive(self.gate("scale")?.bytes / 4)?;
        let hidden_size = positive(self.get(Projection::Down, "scale")?.bytes / 4)?;
        let bits = bits(self.gate("weight")?, hidden_size, shard_width)?;
        let format = Format::Converted { bits, shards: self.shards };
        Some((format, hidden_size, shard_width.checked_mul(self.shards)?))
    }

    fn gptq(&self, declared: &Quantisation) -> Option<(Format, u32, u32)> {
        let (weight, scales) = (self.gate("qweight")?, self.gate("scales")?);
        let width = scales.dimension(1)?;
        let hidden_size = self.get(Projection::Down, "scales")?.dimension(1)?;
        if weight.dimension(1)? != width {
            return Some((Format::Other("AWQ".to_owned()), hidden_size, width));
        }
        // Without config.json, kt-kernel checks neither of these, and the data alone shows them.
        let zeros_vary = self
            .gate("qzeros")
            .and_then(Stored::start)
            .is_some_and(|zeros| zeros.iter().any(|&byte| byte != zeros[0]));
        let groups_are_shuffled =
            self.gate("g_idx").and_then(Stored::start).is_some_and(|groups| {
                !groups.as_chunks().0.iter().map(|&group| i32::from_le_bytes(group)).is_sorted()
            });
        let format = Format::Gptq {
            bits: bits(weight, hidden_size, width)?,
            group: hidden_size / scales.dimension(0)?,
            asymmetric: declared.asymmetric || zeros_vary,
            act_order: declared.act_order || groups_are_shuffled,
        };
        Some((format, hidden_size, width))
    }

    /// Every other format has one row for each output, however it packs the inputs.
    fn rows_of_outputs(&self) -> Option<(Format, u32, u32)> {
        let part =
            ["weight_packed", "weight"].into_iter().find(|part| self.gate(part).is_some())?;
        let weight = self.gate(part)?;
        let width = weight.dimension(0)?;
        let hidden_size = self.get(Projection::Down, part)?.dimension(0)?;
        let bits = bits(weight, hidden_size, width)?;
        let Some(scale) = self.scale_name().and_then(|name| self.gate(name)) else {
            return Some((plain(weight.dtype()?), hidden_size, width));
        };
        let scales = scale.dtype()?;
        let columns = scale.dimension(1).unwrap_or(1);
        let group = hidden_size.div_ceil(columns);
        let is_exponent = matches!(scales, Dtype::U8 | Dtype::F8_E8M0);

        let format = match (part, weight.dtype()?, bits) {
            ("weight_packed", ..) if is_exponent || scales == Dtype::F8_E4M3 => {
                Format::Other("compressed-tensors FP4".to_owned())
            }
            ("weight_packed", ..) => {
                let asymmetric = self.gate("weight_zero_point").is_some();
                Format::PackedInt { bits, group, asymmetric, scales }
            }
            (_, Dtype::F8_E4M3 | Dtype::U8, 8) if is_exponent && group == 32 => Format::Mxfp8,
            (_, Dtype::F8_E4M3, _) if scales != Dtype::U8 => fp8(scale, hidden_size, width),
            (.., 4) if is_exponent => Format::Mxfp4,
            (.., 4) if group == 16 && self.gate("weight_scale_2").is_some() => Format::Nvfp4,
            (_, dtype, _) => Format::Other(format!("{bits}-bit {dtype} with {scales} scales")),
        };
        Some((format, hidden_size, width))
    }
}

fn plain(dtype: Dtype) -> Format {
    match dtype {
        Dtype::BF16 | Dtype::F16 | Dtype::F32 => Format::Float(dtype),
        _ => Format::Other(format!("{dtype} without scales")),
    }
}

fn fp8(scale: &Stored, hidden_size: u32, width: u32) -> Format {
    let usual = [width, hidden_size].map(|size| u64::from(size.div_ceil(FP8_BLOCK)));
    let [rows, columns] = [0, 1].map(|index| scale.dimension(index).unwrap_or(1));
    if scale.shape == usual {
        Format::Fp8Blocks { rows: FP8_BLOCK, columns: FP8_BLOCK }
    } else if (rows, columns) == (width, 1) {
        Format::Fp8PerChannel
    } else if (rows, columns) == (1, 1) {
        Format::Other("per-tensor FP8".to_owned())
    } else {
        Format::Fp8Blocks { rows: width.div_ceil(rows), columns: hidden_size.div_ceil(columns) }
    }
}

/// The bits that one weight takes.
fn bits(weight: &Stored, hidden_size: u32, width: u32) -> Option<u32> {
    positive(weight.bytes.checked_mul(8)? / (u64::from(hidden_size) * u64::from(width)))
}
