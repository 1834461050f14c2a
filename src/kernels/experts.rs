//! One layer of routed experts.

use super::abi::{self, Handle};
use super::{Cpu, Error};
use crate::smoke::backend::{ExpertsShape, Routing};
use crate::smoke::weights::WeightFormat;

/// One matrix of one expert, as a model file holds it.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub data: &'a [u8],
    /// Empty unless the format is FP8.
    pub scales: &'a [f32],
}

pub struct Layer<'a> {
    cpu: &'a Cpu,
    handle: Handle,
    shape: ExpertsShape,
    format: WeightFormat,
}

// SAFETY: kt.h ties a layer to no thread, and every call holds the pool's turn.
unsafe impl Send for Layer<'_> {}

impl<'a> Layer<'a> {
    /// A layer with no expert loaded yet.
    pub fn new(cpu: &'a Cpu, shape: ExpertsShape, format: WeightFormat) -> Result<Self, Error> {
        let code = match format {
            WeightFormat::Bf16 => 0,
            WeightFormat::Fp8 => 1,
            WeightFormat::Q4K => 2,
        };
        let (count, hidden) = (abi::int(shape.experts)?, abi::int(shape.hidden)?);
        let intermediate = abi::int(shape.intermediate)?;
        // SAFETY: the pool is alive, and the library checks the sizes.
        let handle = abi::create(|layer| unsafe {
            (cpu.table().experts_create)(cpu.turn().0, code, count, hidden, intermediate, layer)
        })?;
        Ok(Self { cpu, handle, shape, format })
    }

    /// Copies in the gate, up and down matrices of one expert.
    pub fn load(&mut self, id: usize, matrices: [Stored; 3]) -> Result<(), Error> {
        let ExpertsShape { hidden, intermediate, .. } = self.shape;
        let (bytes, scales) = match self.format {
            WeightFormat::Bf16 => (hidden * intermediate * 2, 0),
            WeightFormat::Fp8 => {
                (hidden * intermediate, hidden.div_ceil(128) * intermediate.div_ceil(128))
            }
            WeightFormat::Q4K => (hidden * intermediate / 256 * 144, 0),
        };
        if matrices.iter().any(|matrix| (matrix.data.len(), matrix.scales.len()) != (bytes, scales))
        {
            return Err(Error::Invalid);
        }
        let [gate, up, down] = matrices.map(|matrix| abi::Matrix {
            data: matrix.data.as_ptr(),
            scales: matrix.scales.as_ptr(),
        });
        let _turn = self.cpu.turn();
        // SAFETY: each array has the length that the layer's shape and format call for.
        unsafe { (self.cpu.table().experts_load)(self.handle, abi::int(id)?, &gate, &up, &down) }
            .check()
    }

    /// `input` and `output` are `[tokens, hidden]`.
    pub fn forward_into(
        &mut self,
        input: &[f32],
        routing: &Routing,
        output: &mut [f32],
    ) -> Result<(), Error> {
        let ExpertsShape { hidden, top_k, .. } = self.shape;
        let tokens = input.len() / hidden;
        let (count, top_k) = (abi::int(tokens)?, abi::int(top_k)?);
        if [input.len(), output.len()] != [tokens * hidden; 2]
            || [routing.experts.len(), routing.weights.len()] != [tokens * self.shape.top_k; 2]
        {
            return Err(Error::Invalid);
        }
        let (ids, weights) = (routing.experts.as_ptr(), routing.weights.as_ptr());
        let forward = self.cpu.table().experts_forward;
        let _turn = self.cpu.turn();
        // SAFETY: the lengths were just checked, and the library checks the ids.
        unsafe {
            forward(self.handle, count, top_k, input.as_ptr(), ids, weights, output.as_mut_ptr())
        }
        .check()
    }
}

impl Drop for Layer<'_> {
    fn drop(&mut self) {
        let _turn = self.cpu.turn();
        // SAFETY: the handle is ours alone and is not used again.
        unsafe { (self.cpu.table().experts_destroy)(self.handle) }
    }
}
