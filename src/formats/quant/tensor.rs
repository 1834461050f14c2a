//! One tensor of a safetensors file, held in memory.

use anyhow::{Result, bail};
use safetensors::Dtype;

use super::floats;

#[derive(Clone, Debug)]
pub struct Tensor {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub data: Vec<u8>,
}

impl Tensor {
    pub fn new(dtype: Dtype, shape: &[usize], data: Vec<u8>) -> Self {
        Self { dtype, shape: shape.to_vec(), data }
    }

    /// The values of a weight or a scale. Checkpoints store E8M0 scales as plain bytes too.
    pub fn floats(&self) -> Result<Vec<f32>> {
        let bytes = self.data.iter().copied();
        Ok(match self.dtype {
            Dtype::F32 => floats::decode_f32(&self.data),
            Dtype::F16 => floats::decode_f16(&self.data),
            Dtype::BF16 => floats::decode_bf16(&self.data),
            Dtype::F8_E4M3 => bytes.map(floats::decode_e4m3).collect(),
            Dtype::F8_E8M0 | Dtype::U8 => bytes.map(floats::decode_e8m0).collect(),
            other => bail!("{other} is not a floating-point type"),
        })
    }

    /// Rows and columns. A vector is one column, and a scalar one cell.
    pub fn grid(&self) -> Result<(usize, usize)> {
        match self.shape[..] {
            _ if self.data.is_empty() => bail!("a tensor is empty"),
            [] => Ok((1, 1)),
            [rows] => Ok((rows, 1)),
            [rows, columns] => Ok((rows, columns)),
            _ => bail!("a tensor of shape {:?} is not a matrix", self.shape),
        }
    }
}

/// Two codes a byte, the first in the low half.
pub fn pack_nibbles(codes: &[u8]) -> Vec<u8> {
    let (pairs, _) = codes.as_chunks();
    pairs.iter().map(|[low, high]| low | high << 4).collect()
}

pub fn unpack_nibbles(bytes: &[u8]) -> Vec<u8> {
    let pairs: Vec<_> = bytes.iter().map(|byte| [byte & 0xf, byte >> 4]).collect();
    pairs.into_flattened()
}

pub fn transpose<T: Copy>(matrix: &[T], columns: usize) -> Vec<T> {
    let column = |index| matrix.iter().skip(index).step_by(columns).copied();
    (0..columns).flat_map(column).collect()
}
