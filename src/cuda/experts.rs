//! A layer of experts on a GPU: picks the kernels for a batch, and launches them.

use anyhow::ensure;
use half::bf16;

use super::abi::{self, Address, Combination, Projection, Quantisation, UNUSED};
use super::error::Result;
use super::gpu::{Buffer, Gpu, TensorCores};
use super::grouping::Grouping;
use super::layout::{padded_bf16, round_to_fp8, trim};
use super::weights::Stack;
use crate::smoke::backend::{Experts, ExpertsShape, Rounding, Routing};
use crate::smoke::weights::{ExpertWeights, WeightFormat};

/// Tensor cores pay once the average expert gets this many tokens.
const PREFILL_ROWS: usize = 2;

/// The kernels that project a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Kernels {
    phase: &'static str,
    variant: &'static str,
}

impl Kernels {
    const QUANTISING: Self = Self { phase: "prefill", variant: "fp8" };

    /// The most rows in a group, and the weight rows in a block.
    fn tile(self) -> (usize, usize) {
        match self.phase {
            "decode" => (1, abi::DECODE_WEIGHT_ROWS),
            _ => (abi::GROUP_ROWS, abi::PREFILL_WEIGHT_ROWS),
        }
    }

    /// `projection` is `gate_up` or `down`, or `*` for both.
    pub fn name(self, projection: &str) -> String {
        format!("kt_moe_{}_{projection}_{}", self.phase, self.variant)
    }
}

pub struct GpuExperts<'a> {
    gpu: &'a Gpu,
    pub shape: ExpertsShape,
    is_fp8: bool,
    gate_up: Stack,
    down: Stack,
}

/// A batch on the GPU, with room for all that is made from it.
pub struct Batch {
    kernels: Kernels,
    token_count: usize,
    group_count: usize,
    groups: Buffer,
    tokens: Buffer,
    rows: Buffer,
    weights: Buffer,
    input: Activations,
    intermediate: Activations,
    projected: Buffer,
    output: Buffer,
}

/// Rows in BF16, and their FP8 form where the kernels want it.
struct Activations {
    values: Buffer,
    quantised: Option<Quantised>,
    rows: usize,
}

struct Quantised {
    codes: Buffer,
    scales: Buffer,
}

impl<'a> GpuExperts<'a> {
    /// A layer of `experts` experts. Where `weights` has fewer, they repeat.
    pub fn new(gpu: &'a Gpu, weights: &ExpertWeights, experts: usize) -> anyhow::Result<Self> {
        let ExpertWeights { shape, format, gate, up, down } = weights;
        let is_fp8 = *format == WeightFormat::Fp8;
        ensure!(is_fp8 || *format == WeightFormat::Bf16, "no GPU kernel takes {format} weights");
        let stack =
            |matrices: &[_], sides| Stack::upload(gpu, matrices, sides, shape.experts, experts);
        Ok(Self {
            gpu,
            shape: ExpertsShape { experts, ..*shape },
            is_fp8,
            gate_up: stack(&[gate, up], [shape.intermediate, shape.hidden])?,
            down: stack(&[down], [shape.hidden, shape.intermediate])?,
        })
    }

    pub fn kernels(&self, tokens: usize) -> Kernels {
        let is_many = tokens > 1 && tokens * self.shape.top_k >= PREFILL_ROWS * self.shape.experts;
        let variant = if self.is_fp8 { "fp8" } else { "bf16" };
        match self.gpu.tensor_cores {
            _ if !is_many => Kernels { phase: "decode", variant },
            TensorCores::Unused => Kernels { phase: "decode", variant },
            TensorCores::Bf16 if self.is_fp8 => {
                Kernels { phase: "prefill", variant: "fp8_widened" }
            }
            TensorCores::Bf16 | TensorCores::Bf16AndFp8 => Kernels { phase: "prefill", variant },
        }
    }

    /// At least one slot of `routing` must be this GPU's.
    pub fn prepare(&self, input: &[f32], routing: &Routing) -> Result<Batch> {
        let Self { gpu, shape, gate_up, down, .. } = self;
        let token_count = input.len() / shape.hidden;
        let kernels = self.kernels(token_count);
        let grouping = Grouping::new(routing, shape.top_k, kernels.tile().0);
        let row_count = grouping.tokens.len();

        let activations = |values: Buffer, rows: usize, depth: usize| -> Result<Activations> {
            let room = || {
                let scales = gpu.allocate::<f32>(rows * depth.div_ceil(abi::SCALE_BLOCK))?;
                Ok(Quantised { codes: gpu.allocate::<u8>(rows * depth)?, scales })
            };
            let quantised = (kernels == Kernels::QUANTISING).then(room).transpose()?;
            Ok(Activations { values, quantised, rows })
        };
        let input = gpu.upload(&padded_bf16(input, shape.hidden, gate_up.depth))?;
        let intermediate = gpu.allocate::<bf16>(row_count * down.depth)?;
        Ok(Batch {
            kernels,
            token_count,
            group_count: grouping.groups.len(),
            groups: gpu.upload(&grouping.groups)?,
            tokens: gpu.upload(&grouping.tokens)?,
            rows: gpu.upload(&grouping.rows)?,
            weights: gpu.upload(&routing.weights)?,
            input: activations(input, token_count, gate_up.depth)?,
            intermediate: activations(intermediate, row_count, down.depth)?,
            projected: gpu.allocate::<f32>(row_count * down.width)?,
            output: gpu.allocate::<f32>(token_count * down.width)?,
        })
    }

    pub fn launch(&self, batch: &Batch) -> Result<()> {
        self.project(batch, "gate_up", &self.gate_up, &batch.input, &batch.intermediate.values)?;
        self.project(batch, "down", &self.down, &batch.intermediate, &batch.projected)?;
        let combination = Combination {
            rows: batch.rows.address,
            weights: batch.weights.address,
            input: batch.projected.address,
            output: batch.output.address,
            width: self.down.width as i32,
            choices: self.shape.top_k as i32,
        };
        let grid = [batch.token_count, self.down.width.div_ceil(abi::THREADS)];
        self.gpu.launch("kt_moe_combine", grid, &combination)
    }

    pub fn result(&self, batch: &Batch) -> Result<Vec<f32>> {
        Ok(trim(&self.gpu.read(&batch.output)?, self.shape.hidden, self.down.width))
    }

    fn project(
        &self,
        batch: &Batch,
        name: &str,
        stack: &Stack,
        input: &Activations,
        output: &Buffer,
    ) -> Result<()> {
        let (input, input_scales) = self.operand(input, stack.depth)?;
        let projection = Projection {
            groups: batch.groups.address,
            tokens: batch.tokens.address,
            input,
            input_scales,
            weights: stack.values.address,
            weight_scales: stack.scales(),
            output: output.address,
            width: stack.width as i32,
            depth: stack.depth as i32,
        };
        let blocks = (stack.width * stack.matrices).div_ceil(batch.kernels.tile().1);
        self.gpu.launch(&batch.kernels.name(name), [batch.group_count, blocks], &projection)
    }

    /// The values that a projection reads and their scales, quantised first where need be.
    fn operand(&self, input: &Activations, depth: usize) -> Result<(Address, Address)> {
        let Some(Quantised { codes, scales }) = &input.quantised else {
            return Ok((input.values.address, UNUSED));
        };
        let quantisation = Quantisation {
            input: input.values.address,
            output: codes.address,
            scales: scales.address,
            depth: depth as i32,
        };
        let grid = [input.rows, depth.div_ceil(abi::QUANTISED_PER_BLOCK)];
        self.gpu.launch("kt_moe_quantise", grid, &quantisation)?;
        Ok((codes.address, scales.address))
    }
}

impl Experts for GpuExperts<'_> {
    fn forward(&mut self, input: &[f32], routing: &Routing) -> anyhow::Result<Vec<f32>> {
        if routing.experts.iter().all(|&expert| expert == Routing::ELSEWHERE) {
            return Ok(vec![0.0; input.len()]);
        }
        let batch = self.prepare(input, routing)?;
        self.launch(&batch)?;
        Ok(self.result(&batch)?)
    }

    fn rounding(&self, tokens: usize) -> Option<Rounding> {
        (self.kernels(tokens) == Kernels::QUANTISING).then_some(round_to_fp8)
    }
}
