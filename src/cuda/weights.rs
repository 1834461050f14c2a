//! One projection of every expert, on a GPU.

use super::abi::{Address, MATRIX_STEP, UNUSED};
use super::error::Result;
use super::gpu::{Buffer, Gpu};
use super::layout::pad;
use crate::smoke::weights::Projection;

/// `[expert][matrix][width][depth]`, with both sides padded.
pub struct Stack {
    pub values: Buffer,
    scales: Option<Buffer>,
    pub matrices: usize,
    pub width: usize,
    pub depth: usize,
}

impl Stack {
    /// Holds `experts` experts, going round those in `matrices` again if they are fewer.
    pub fn upload(
        gpu: &Gpu,
        matrices: &[&Projection],
        [width, depth]: [usize; 2],
        given: usize,
        experts: usize,
    ) -> Result<Self> {
        let (given_bytes, given_scales) =
            (matrices[0].data.len() / given, matrices[0].scales.len() / given);
        let element = given_bytes / (width * depth);
        let [padded_width, padded_depth] =
            [width, depth].map(|side| side.next_multiple_of(MATRIX_STEP));
        let padded_bytes = padded_width * padded_depth * element;

        let mut values = gpu.allocate::<u8>(experts * matrices.len() * padded_bytes)?;
        let mut scales: Vec<f32> = Vec::new();
        for place in 0..experts * matrices.len() {
            let (expert, matrix) =
                (place / matrices.len() % given, matrices[place % matrices.len()]);
            let bytes = &matrix.data[expert * given_bytes..][..given_bytes];
            let rows = pad(bytes, depth * element, padded_depth * element);
            gpu.write(&mut values, place * padded_bytes, &pad(&rows, rows.len(), padded_bytes))?;
            scales.extend(&matrix.scales[expert * given_scales..][..given_scales]);
        }
        Ok(Self {
            values,
            scales: (!scales.is_empty()).then(|| gpu.upload(&scales)).transpose()?,
            matrices: matrices.len(),
            width: padded_width,
            depth: padded_depth,
        })
    }

    pub fn scales(&self) -> Address {
        self.scales.as_ref().map_or(UNUSED, |scales| scales.address)
    }
}
