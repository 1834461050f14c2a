//! Weight formats: stored bytes into `f32` values, and back.

pub mod decode;
pub mod encode;
pub mod floats;
pub mod ggml;
pub mod tensor;
pub mod tiled;

/// Dequantised weights, row-major.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    pub columns: usize,
    pub values: Vec<f32>,
}

impl Matrix {
    pub fn new(columns: usize, values: Vec<f32>) -> Self {
        Self { columns, values }
    }

    pub fn rows(&self) -> usize {
        self.values.len() / self.columns
    }
}

fn largest_magnitude(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |most, value| value.abs().max(most))
}

/// `1 / scale`, except that a block of zeros, whose scale is 0, stays zeros.
fn inverse(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { scale.recip() }
}
