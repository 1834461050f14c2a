//! Reads a matrix from the tensors of a checkpoint. The layout is told from the tensors' names,
//! types and shapes, never from the method that the user chose, which may be the fault.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use safetensors::Dtype;

use super::Matrix;
use super::tensor::{Tensor, transpose, unpack_nibbles};
use super::tiled::{Element, Tile, Tiled};

/// Where each of the eight nibbles of an AWQ word belongs, from the lowest.
const AWQ_ORDER: [usize; 8] = [0, 2, 4, 6, 1, 3, 5, 7];

/// The tensors of one projection, each under the last part of its name.
pub struct Stored(pub BTreeMap<String, Tensor>);

impl Stored {
    /// The number of outputs, which no layout packs ambiguously. The number of inputs depends on
    /// the width of a code, so `decode` takes it from the projection on the other side.
    pub fn rows(&self) -> Result<usize> {
        match self.0.get("scales") {
            Some(scales) if self.0.contains_key("qweight") => Ok(scales.grid()?.1),
            _ => Ok(self.first(&["weight", "weight_packed"])?.grid()?.0),
        }
    }

    pub fn decode(&self, columns: usize) -> Result<Matrix> {
        let rows = self.rows()?;
        let weight = self.first(&["qweight", "weight_packed", "weight"])?;
        let bits = weight.data.len() * 8 / (rows * columns);
        ensure!(
            bits * rows * columns == weight.data.len() * 8,
            "{} {:?} does not hold {rows} by {columns} weights",
            weight.dtype,
            weight.shape
        );
        match weight.dtype {
            Dtype::F32 | Dtype::F16 | Dtype::BF16 if bits == weight.dtype.bitsize() => {
                Ok(Matrix::new(columns, weight.floats()?))
            }
            _ if self.0.contains_key("qweight") => self.decode_gptq(weight, bits, rows, columns),
            _ => self.decode_tiled(weight, bits, rows, columns),
        }
    }

    fn first(&self, parts: &[&str]) -> Result<&Tensor> {
        let found = parts.iter().find_map(|&part| self.0.get(part));
        found.with_context(|| format!("there is no `{}` tensor", parts.join("` or `")))
    }

    fn decode_tiled(
        &self,
        weight: &Tensor,
        bits: usize,
        rows: usize,
        columns: usize,
    ) -> Result<Matrix> {
        for part in ["weight_zero_point", "weight_g_idx"] {
            ensure!(!self.0.contains_key(part), "weights with a `{part}` tensor are not decoded");
        }
        let scale = self.first(&["weight_scale_inv", "weight_scale", "scale"])?;
        let microscaled = scale.dtype.bitsize() == 8;
        let (element, codes) = match (weight.dtype, bits) {
            (Dtype::F8_E4M3, 8) => (Element::E4M3, weight.data.clone()),
            (Dtype::U8, 8) if microscaled => (Element::E4M3, weight.data.clone()),
            (Dtype::I32, 8) => (Element::Int8, weight.data.clone()),
            (Dtype::I8, 8) => (Element::Int8, weight.data.iter().map(|b| b ^ 0x80).collect()),
            (_, 4) if microscaled => (Element::E2M1, unpack_nibbles(&weight.data)),
            (_, 4) if self.0.contains_key("weight_packed") => {
                (Element::Int4, unpack_nibbles(&weight.data))
            }
            (dtype, _) => bail!("{bits}-bit weights stored as {dtype} are not decoded"),
        };
        let (down, across) = scale.grid()?;
        let global = self.global_scale()?;
        let tiled = Tiled {
            element,
            tile: Tile { rows: tile_side(rows, down)?, columns: tile_side(columns, across)? },
            columns,
            codes,
            scales: scale.floats()?.iter().map(|s| s * global).collect(),
        };
        Ok(tiled.decode())
    }

    /// NVFP4's second level: ModelOpt stores a factor, and compressed-tensors a divisor.
    fn global_scale(&self) -> Result<f32> {
        let value_of = |part| match self.0.get(part) {
            Some(tensor) => tensor.floats()?.first().copied().context("a scale is empty"),
            None => Ok(1.0),
        };
        Ok(value_of("weight_scale_2")? / value_of("weight_global_scale")?)
    }

    /// GPTQ packs words along the inputs, and AWQ along the outputs.
    fn decode_gptq(
        &self,
        weight: &Tensor,
        bits: usize,
        rows: usize,
        columns: usize,
    ) -> Result<Matrix> {
        ensure!(
            weight.dtype == Dtype::I32 && matches!(bits, 4 | 8),
            "{bits}-bit GPTQ weights stored as {} are not decoded",
            weight.dtype
        );
        let is_awq = bits == 4 && weight.grid()?.1 * 8 == rows;
        let codes = if is_awq {
            transpose(&unpack_awq(&weight.data), rows)
        } else {
            unpack(&transpose(weight.data.as_chunks::<4>().0, rows).into_flattened(), bits)
        };
        let scales = self.first(&["scales"])?.floats()?;
        let zeros = self.zero_points(bits, is_awq, scales.len())?;
        let groups = self.group_of_each_column(columns, scales.len() / rows)?;

        let mut values = Vec::with_capacity(codes.len());
        for (row, codes) in codes.chunks(columns).enumerate() {
            values.extend(codes.iter().zip(&groups).map(|(&code, group)| {
                let at = group * rows + row;
                (f32::from(code) - zeros[at]) * scales[at]
            }));
        }
        Ok(Matrix::new(columns, values))
    }

    fn zero_points(&self, bits: usize, is_awq: bool, count: usize) -> Result<Vec<f32>> {
        let middle = 1u8 << (bits - 1);
        let stored = match self.0.get("qzeros") {
            Some(zeros) if is_awq => unpack_awq(&zeros.data),
            Some(zeros) => unpack(&zeros.data, bits),
            None => Vec::new(),
        };
        // A symmetric checkpoint holds the middle (GPTQ v2), one less (v1), or a blank.
        let is_all = |value: u8| stored.iter().all(|&zero| zero == value);
        if [middle, middle - 1, 0].into_iter().any(is_all) {
            return Ok(vec![f32::from(middle); count]);
        }
        ensure!(stored.len() == count, "`qzeros` does not match `scales`");
        let bias = if is_awq { 0.0 } else { 1.0 };
        Ok(stored.iter().map(|&zero| f32::from(zero) + bias).collect())
    }

    fn group_of_each_column(&self, columns: usize, groups: usize) -> Result<Vec<usize>> {
        let Some(order) = self.0.get("g_idx") else {
            let size = tile_side(columns, groups)?;
            return Ok((0..columns).map(|column| column / size).collect());
        };
        let words = order.data.as_chunks().0.iter();
        let order: Vec<_> = words.map(|&w| u32::from_le_bytes(w) as usize).collect();
        ensure!(
            order.len() == columns && order.iter().all(|&group| group < groups),
            "`g_idx` does not match `scales`"
        );
        Ok(order)
    }
}

/// The side of a tile, where `tiles` of them cover `length`. Real sides are powers of two, and the
/// last tile may be short: 2 tiles over 192 are 128 wide, not 96.
fn tile_side(length: usize, tiles: usize) -> Result<usize> {
    let least = length.div_ceil(tiles);
    [least.next_power_of_two(), least]
        .into_iter()
        .find(|&side| length.div_ceil(side) == tiles)
        .with_context(|| format!("{tiles} scales cannot cover {length} weights"))
}

fn unpack(bytes: &[u8], bits: usize) -> Vec<u8> {
    if bits == 4 { unpack_nibbles(bytes) } else { bytes.to_vec() }
}

fn unpack_awq(bytes: &[u8]) -> Vec<u8> {
    let mut codes = unpack_nibbles(bytes);
    for word in codes.as_chunks_mut::<8>().0 {
        for (place, code) in AWQ_ORDER.into_iter().zip(*word) {
            word[place] = code;
        }
    }
    codes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::quant::encode::{self, Parts};
    use crate::smoke::compare::relative_error;
    use crate::smoke::weights::noise;

    fn stored(parts: Parts) -> Stored {
        Stored(parts.into_iter().map(|(n, t)| (n.to_owned(), t)).collect())
    }

    #[test]
    fn each_layout_reads_back_within_its_quantisation_error() {
        type Encode = fn(&Matrix) -> Parts;
        let layouts: [(Encode, f64); 8] = [
            (encode::bf16, 0.002),
            (encode::fp8_block, 0.03),
            (encode::fp8_per_channel, 0.03),
            (encode::mxfp8, 0.03),
            (encode::gptq_int4, 0.12),
            (encode::packed_int4, 0.1),
            (encode::mxfp4, 0.13),
            (encode::nvfp4, 0.11),
        ];
        let matrix = Matrix::new(384, noise(192 * 384, &mut fastrand::Rng::with_seed(4)));
        for (index, (encode, limit)) in layouts.into_iter().enumerate() {
            let stored = stored(encode(&matrix));
            assert_eq!(stored.rows().unwrap(), 192);
            let error = relative_error(&stored.decode(384).unwrap().values, &matrix.values);
            assert!(error < limit, "layout {index}: {error}");
        }
    }

    fn words(shape: &[usize], words: &[u32]) -> Tensor {
        Tensor::new(Dtype::I32, shape, bytemuck::cast_slice(words).to_vec())
    }

    fn numbers(shape: &[usize], values: &[f32]) -> Tensor {
        Tensor::new(Dtype::F32, shape, bytemuck::cast_slice(values).to_vec())
    }

    #[test]
    fn gptq_honours_zero_points_and_the_order_of_groups() {
        // Every output has the codes 0 to 7. Even inputs are in group 0 and odd ones in group 1,
        // whose zero points of 2 and 5 are stored less one.
        let matrix = stored(vec![
            ("qweight", words(&[1, 8], &[0x7654_3210; 8])),
            ("qzeros", words(&[2, 1], &[0x1111_1111, 0x4444_4444])),
            ("scales", numbers(&[2, 8], &[[1.0; 8], [10.0; 8]].concat())),
            ("g_idx", words(&[8], &[0, 1, 0, 1, 0, 1, 0, 1])),
        ]);
        let row = [-2.0, -40.0, 0.0, -20.0, 2.0, 0.0, 4.0, 20.0];
        assert_eq!(matrix.decode(8).unwrap().values, row.repeat(8));
    }

    #[test]
    fn awq_interleaves_the_outputs_of_a_word() {
        let matrix = stored(vec![
            ("qweight", words(&[1, 1], &[0x7654_3210])),
            ("qzeros", words(&[1, 1], &[0x1111_1111])),
            ("scales", numbers(&[1, 8], &[1.0; 8])),
        ]);
        assert_eq!(matrix.decode(1).unwrap().values, [-1.0, 3.0, 0.0, 4.0, 1.0, 5.0, 2.0, 6.0]);
    }

    #[test]
    fn tile_sides_are_powers_of_two_where_they_can_be() {
        for (length, tiles, side) in
            [(192, 2, 128), (576, 5, 128), (96, 3, 32), (768, 768, 1), (480, 5, 96)]
        {
            assert_eq!(tile_side(length, tiles).unwrap(), side);
        }
        assert!(tile_side(4, 9).is_err());
    }

    #[test]
    fn tensors_of_any_type_and_shape_never_panic() {
        let dtypes = [Dtype::F32, Dtype::BF16, Dtype::F8_E4M3, Dtype::U8, Dtype::I8, Dtype::I32];
        let mut rng = fastrand::Rng::with_seed(5);
        let names = "weight weight_packed qweight weight_scale_inv weight_scale scale scales \
            weight_scale_2 weight_global_scale weight_zero_point qzeros g_idx";
        let mut decoded = 0;
        for _ in 0..20_000 {
            let mut parts = Parts::new();
            for part in names.split_whitespace() {
                if rng.u8(..3) == 0 {
                    let dtype = rng.choice(dtypes).unwrap();
                    let side = |_| [0, 1, 1, 2, 3, 8, 8][rng.usize(..7)];
                    let mut shape: Vec<usize> = (0..3).map(side).collect();
                    shape.truncate([0, 1, 2, 2, 2, 2, 2, 3][rng.usize(..8)]);
                    let mut data = vec![0; shape.iter().product::<usize>() * dtype.bitsize() / 8];
                    rng.fill(&mut data);
                    parts.push((part, Tensor::new(dtype, &shape, data)));
                }
            }
            let stored = stored(parts);
            if let Ok(matrix) = stored.decode(8) {
                assert_eq!(matrix.values.len(), 8 * stored.rows().unwrap());
                decoded += 1;
            }
        }
        assert!(decoded > 100, "{decoded}");
    }
}
