//! Expert weights as our own kernels take them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::backend::ExpertsShape;
use crate::formats::quant::tiled::{Element, Tile, Tiled};
use crate::formats::quant::{Matrix, floats, ggml};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WeightFormat {
    /// Two little-endian bytes a weight.
    Bf16,
    /// One E4M3 byte a weight, times one `f32` scale for each block of 128 by 128.
    Fp8,
    /// GGUF's Q4_K: 144 bytes for each 256 weights of a row.
    Q4K,
}

impl fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bf16 => "BF16",
            Self::Fp8 => "FP8",
            Self::Q4K => "Q4_K",
        })
    }
}

/// One projection of every expert, stacked as `[experts, rows, columns]`.
#[derive(Clone, Debug, Default)]
pub struct Projection {
    pub data: Vec<u8>,
    /// `[experts, ceil(rows / 128), ceil(columns / 128)]` for FP8, and otherwise empty.
    pub scales: Vec<f32>,
}

impl Projection {
    /// Appends one expert's matrix.
    pub fn push(&mut self, matrix: &Matrix, format: WeightFormat) {
        match format {
            WeightFormat::Bf16 => self.data.extend(floats::encode_bf16(&matrix.values)),
            WeightFormat::Q4K => self.data.extend(ggml::encode_q4_k(&matrix.values)),
            WeightFormat::Fp8 => {
                let tiled = Tiled::encode(matrix, Element::E4M3, Tile::BLOCK_128, |scale| scale);
                self.data.extend(tiled.codes);
                self.scales.extend(tiled.scales);
            }
        }
    }
}

/// One expert, dequantised. Gate and up are `[intermediate, hidden]`; down is the other way.
#[derive(Clone, Debug)]
pub struct Expert {
    pub gate: Matrix,
    pub up: Matrix,
    pub down: Matrix,
}

impl Expert {
    /// Gate, up and down.
    pub fn matrices(&self) -> [&Matrix; 3] {
        [&self.gate, &self.up, &self.down]
    }

    /// Weights that keep inputs of about 1 at about 1.
    pub fn random(shape: ExpertsShape, rng: &mut fastrand::Rng) -> Self {
        let mut matrix = |rows: usize, columns: usize| {
            let mut values = noise(rows * columns, rng);
            let scale = (columns as f32).sqrt().recip();
            values.iter_mut().for_each(|value| *value *= scale);
            Matrix::new(columns, values)
        };
        Self {
            gate: matrix(shape.intermediate, shape.hidden),
            up: matrix(shape.intermediate, shape.hidden),
            down: matrix(shape.hidden, shape.intermediate),
        }
    }
}

/// One layer of experts.
#[derive(Clone, Debug)]
pub struct ExpertWeights {
    pub shape: ExpertsShape,
    pub format: WeightFormat,
    pub gate: Projection,
    pub up: Projection,
    pub down: Projection,
}

impl ExpertWeights {
    /// Q4_K needs `hidden` and `intermediate` to be multiples of 256.
    pub fn encode(shape: ExpertsShape, format: WeightFormat, experts: &[Expert]) -> Self {
        let stack = |matrix: fn(&Expert) -> &Matrix| {
            let mut projection = Projection::default();
            for expert in experts {
                projection.push(matrix(expert), format);
            }
            projection
        };
        Self {
            shape,
            format,
            gate: stack(|expert| &expert.gate),
            up: stack(|expert| &expert.up),
            down: stack(|expert| &expert.down),
        }
    }

    pub fn random(shape: ExpertsShape, format: WeightFormat, rng: &mut fastrand::Rng) -> Self {
        let experts: Vec<_> = (0..shape.experts).map(|_| Expert::random(shape, rng)).collect();
        Self::encode(shape, format, &experts)
    }

    /// The values that the stored bytes of one expert stand for.
    pub fn decode(&self, expert: usize) -> Expert {
        Expert {
            gate: self.matrix(&self.gate, expert, self.shape.hidden),
            up: self.matrix(&self.up, expert, self.shape.hidden),
            down: self.matrix(&self.down, expert, self.shape.intermediate),
        }
    }

    fn matrix(&self, projection: &Projection, expert: usize, columns: usize) -> Matrix {
        let data = share(&projection.data, expert, self.shape.experts);
        match self.format {
            WeightFormat::Bf16 => Matrix::new(columns, floats::decode_bf16(data)),
            WeightFormat::Q4K => Matrix::new(columns, ggml::Q4_K.decode(data)),
            WeightFormat::Fp8 => Tiled {
                element: Element::E4M3,
                tile: Tile::BLOCK_128,
                columns,
                codes: data.to_vec(),
                scales: share(&projection.scales, expert, self.shape.experts).to_vec(),
            }
            .decode(),
        }
    }
}

fn share<T>(whole: &[T], index: usize, parts: usize) -> &[T] {
    let size = whole.len() / parts;
    &whole[index * size..][..size]
}

/// Bell-shaped values with a mean of 0 and a variance of 1.
pub fn noise(count: usize, rng: &mut fastrand::Rng) -> Vec<f32> {
    (0..count).map(|_| 2.0 * (rng.f32() + rng.f32() + rng.f32() - 1.5)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::smoke::compare::relative_error;

    #[test]
    fn each_format_decodes_to_the_expert_that_was_encoded() {
        let shape = ExpertsShape { experts: 2, top_k: 1, hidden: 256, intermediate: 512 };
        let mut rng = fastrand::Rng::with_seed(1);
        let experts = [(); 2].map(|()| Expert::random(shape, &mut rng));
        for (format, limit) in
            [(WeightFormat::Bf16, 0.002), (WeightFormat::Fp8, 0.03), (WeightFormat::Q4K, 0.085)]
        {
            let decoded = ExpertWeights::encode(shape, format, &experts).decode(1);
            assert_eq!(decoded.down.columns, 512);
            for (actual, expected) in [
                (&decoded.gate, &experts[1].gate),
                (&decoded.up, &experts[1].up),
                (&decoded.down, &experts[1].down),
            ] {
                let error = relative_error(&actual.values, &expected.values);
                assert!(error < limit, "{format}: {error}");
            }
        }
    }
}
