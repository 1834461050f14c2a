//! Activations and weights as the kernels read them.

use std::borrow::Cow;

use half::bf16;

use super::abi::SCALE_BLOCK;
use crate::formats::quant::floats::{E4M3_MAX, decode_e4m3, encode_e4m3};

/// Rows of `width` values, each filled up with zeros to `padded`.
pub fn pad<T: Clone + Default>(rows: &[T], width: usize, padded: usize) -> Cow<'_, [T]> {
    if width == padded {
        return Cow::Borrowed(rows);
    }
    let mut values = Vec::with_capacity(rows.len() / width * padded);
    for row in rows.chunks(width) {
        values.extend_from_slice(row);
        values.resize(values.len() + padded - width, T::default());
    }
    Cow::Owned(values)
}

/// The reverse of `pad`.
pub fn trim(rows: &[f32], width: usize, padded: usize) -> Vec<f32> {
    rows.chunks(padded).flat_map(|row| &row[..width]).copied().collect()
}

pub fn padded_bf16(rows: &[f32], width: usize, padded: usize) -> Vec<bf16> {
    pad(rows, width, padded).iter().copied().map(bf16::from_f32).collect()
}

pub fn round_to_bf16(values: &mut [f32]) {
    values.iter_mut().for_each(|value| *value = bf16::from_f32(*value).to_f32());
}

/// What `kt_moe_quantise` makes of one row of activations.
pub fn round_to_fp8(row: &mut [f32]) {
    round_to_bf16(row);
    for block in row.chunks_mut(SCALE_BLOCK) {
        let scale = block.iter().fold(1e-20, |largest, value| value.abs().max(largest)) / E4M3_MAX;
        block
            .iter_mut()
            .for_each(|value| *value = decode_e4m3(encode_e4m3(*value / scale)) * scale);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_is_zeros_and_can_be_undone() {
        let padded = pad(&[1.0, 2.0, 3.0, 4.0], 2, 3);
        assert_eq!(*padded, [1.0, 2.0, 0.0, 3.0, 4.0, 0.0]);
        assert_eq!(trim(&padded, 2, 3), [1.0, 2.0, 3.0, 4.0]);
    }

    #[test]
    fn each_block_of_activations_has_its_own_scale() {
        let mut row = [0.0; 3 * SCALE_BLOCK];
        row[..2].copy_from_slice(&[448.0, 17.5]);
        row[SCALE_BLOCK..][..2].copy_from_slice(&[-0.875, 17.5 / 512.0]);
        round_to_fp8(&mut row);
        assert_eq!(row[..2], [448.0, 18.0]);
        assert_eq!(row[SCALE_BLOCK..][..2], [-0.875, 18.0 / 512.0]);
        assert_eq!(row[2 * SCALE_BLOCK..], [0.0; SCALE_BLOCK]);
    }
}
