//! Writes a matrix as the tensors of a checkpoint, in each layout that kt-kernel loads.

use half::{bf16, f16};
use safetensors::Dtype;

use super::tensor::{Tensor, pack_nibbles, transpose};
use super::tiled::{Element, Tile, Tiled};
use super::{Matrix, floats, largest_magnitude};

/// The tensors of one projection, each under the last part of its name.
pub type Parts = Vec<(&'static str, Tensor)>;

pub fn bf16(matrix: &Matrix) -> Parts {
    let data = floats::encode_bf16(&matrix.values);
    vec![("weight", by_row(matrix, Dtype::BF16, data))]
}

pub fn fp8_block(matrix: &Matrix) -> Parts {
    let tiled = Tiled::encode(matrix, Element::E4M3, Tile::BLOCK_128, |scale| scale);
    let grid = [matrix.rows().div_ceil(128), matrix.columns.div_ceil(128)];
    let scales = Tensor::new(Dtype::F32, &grid, floats::encode_f32(&tiled.scales));
    vec![("weight", by_row(matrix, Dtype::F8_E4M3, tiled.codes)), ("weight_scale_inv", scales)]
}

pub fn fp8_per_channel(matrix: &Matrix) -> Parts {
    let tiled = Tiled::encode(matrix, Element::E4M3, Tile::group(matrix.columns), |scale| scale);
    let scales = floats::encode_f32(&tiled.scales);
    vec![
        ("weight", by_row(matrix, Dtype::F8_E4M3, tiled.codes)),
        ("weight_scale", by_row(matrix, Dtype::F32, scales)),
    ]
}

/// Symmetric GPTQ in groups of 128. Both tensors are stored transposed.
pub fn gptq_int4(matrix: &Matrix) -> Parts {
    let storable = |scale| f16::from_f32(scale).to_f32();
    let tiled = Tiled::encode(matrix, Element::Int4, Tile::group(128), storable);
    let (words, groups) = (matrix.columns / 8, matrix.columns.div_ceil(128));
    let packed = pack_nibbles(&tiled.codes);
    let codes = transpose(packed.as_chunks::<4>().0, words).into_flattened();
    let scales = transpose(&tiled.scales, groups)
        .into_iter()
        .flat_map(|scale| f16::from_f32(scale).to_le_bytes())
        .collect();
    vec![
        ("qweight", Tensor::new(Dtype::I32, &[words, matrix.rows()], codes)),
        ("scales", Tensor::new(Dtype::F16, &[groups, matrix.rows()], scales)),
    ]
}

/// The `pack-quantized` layout of compressed-tensors, in groups of 32.
pub fn packed_int4(matrix: &Matrix) -> Parts {
    let storable = |scale| bf16::from_f32(scale).to_f32();
    let tiled = Tiled::encode(matrix, Element::Int4, Tile::group(32), storable);
    let scales = floats::encode_bf16(&tiled.scales);
    vec![
        ("weight_packed", by_row(matrix, Dtype::I32, pack_nibbles(&tiled.codes))),
        ("weight_scale", by_row(matrix, Dtype::BF16, scales)),
    ]
}

pub fn mxfp4(matrix: &Matrix) -> Parts {
    let (codes, scales) = microscaled(matrix, Element::E2M1);
    vec![("weight", by_row(matrix, Dtype::U8, pack_nibbles(&codes))), ("scale", scales)]
}

pub fn mxfp8(matrix: &Matrix) -> Parts {
    let (codes, scales) = microscaled(matrix, Element::E4M3);
    vec![("weight", by_row(matrix, Dtype::F8_E4M3, codes)), ("weight_scale_inv", scales)]
}

/// ModelOpt's layout: an E4M3 scale for each 16 weights, times one scale for the tensor.
pub fn nvfp4(matrix: &Matrix) -> Parts {
    let global = largest_magnitude(&matrix.values) / (Element::E2M1.largest() * floats::E4M3_MAX);
    let code_of = |scale: f32| floats::encode_e4m3(scale / global);
    let storable = |scale| floats::decode_e4m3(code_of(scale)) * global;
    let tiled = Tiled::encode(matrix, Element::E2M1, Tile::group(16), storable);
    let scales = tiled.scales.into_iter().map(code_of).collect();
    vec![
        ("weight", by_row(matrix, Dtype::U8, pack_nibbles(&tiled.codes))),
        ("weight_scale", by_row(matrix, Dtype::F8_E4M3, scales)),
        ("weight_scale_2", Tensor::new(Dtype::F32, &[], floats::encode_f32(&[global]))),
    ]
}

fn microscaled(matrix: &Matrix, element: Element) -> (Vec<u8>, Tensor) {
    let storable = |scale| floats::decode_e8m0(floats::encode_e8m0(scale));
    let tiled = Tiled::encode(matrix, element, Tile::group(32), storable);
    let scales = tiled.scales.into_iter().map(floats::encode_e8m0).collect();
    (tiled.codes, by_row(matrix, Dtype::U8, scales))
}

/// A tensor with as many rows as `matrix`.
fn by_row(matrix: &Matrix, dtype: Dtype, data: Vec<u8>) -> Tensor {
    let columns = data.len() * 8 / dtype.bitsize() / matrix.rows();
    Tensor::new(dtype, &[matrix.rows(), columns], data)
}
