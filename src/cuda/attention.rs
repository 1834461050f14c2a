//! A layer of attention on a GPU, with its cache: picks the kernels for a step, and launches them.

use anyhow::{Context, ensure};
use half::bf16;

use super::abi::{self, UNUSED};
use super::error::Result;
use super::gpu::{Buffer, Gpu, TensorCores};
use super::layout::{padded_bf16, trim};
use crate::smoke::backend::{Attention, AttentionShape};

/// With fewer tokens, over half of even one warp's matrix rows would be empty.
const FEWEST_PREFILL_TOKENS: usize = 8;
/// Decode splits the cache until each multiprocessor has this many blocks,
const BLOCKS_PER_MULTIPROCESSOR: usize = 3;
/// in multiples of this many positions.
const SPLIT_STEP: usize = 64;

pub struct GpuAttention<'a> {
    gpu: &'a Gpu,
    pub shape: AttentionShape,
    /// The head size with its padding.
    size: usize,
    keys: Buffer,
    values: Buffer,
    cached: usize,
}

/// The queries of the newest tokens on the GPU, with room for what is made from them.
pub struct Step {
    tokens: usize,
    queries: Buffer,
    output: Buffer,
    /// For the decode kernels.
    split: Option<Split>,
}

struct Split {
    count: usize,
    positions: usize,
    partials: Buffer,
}

/// `None` for heads wider than any kernel takes.
pub fn padded_head_size(head_size: usize) -> Option<usize> {
    abi::HEAD_SIZES.into_iter().find(|&size| size >= head_size)
}

impl<'a> GpuAttention<'a> {
    pub fn new(gpu: &'a Gpu, shape: AttentionShape) -> anyhow::Result<Self> {
        let size = padded_head_size(shape.head_size);
        let size =
            size.with_context(|| format!("no GPU kernel takes heads of {}", shape.head_size))?;
        let cache = || gpu.allocate::<bf16>(shape.capacity * shape.kv_heads * size);
        Ok(Self { gpu, shape, size, keys: cache()?, values: cache()?, cached: 0 })
    }

    pub fn append(&mut self, keys: &[f32], values: &[f32]) -> anyhow::Result<()> {
        let AttentionShape { kv_heads, head_size, capacity, .. } = self.shape;
        let tokens = keys.len() / (kv_heads * head_size);
        ensure!(self.cached + tokens <= capacity, "the cache holds only {capacity} tokens");
        for (cache, new) in [(&mut self.keys, keys), (&mut self.values, values)] {
            let new = padded_bf16(new, head_size, self.size);
            self.gpu.write(cache, self.cached * kv_heads * self.size, &new)?;
        }
        self.cached += tokens;
        Ok(())
    }

    /// The name of the kernel that does the work of a step.
    pub fn kernel(&self, tokens: usize) -> String {
        let phase = if self.is_prefill(tokens) { "prefill" } else { "decode" };
        format!("kt_attention_{phase}_{}", self.size)
    }

    fn is_prefill(&self, tokens: usize) -> bool {
        tokens >= FEWEST_PREFILL_TOKENS && self.gpu.tensor_cores != TensorCores::Unused
    }

    /// Blocks of the decode kernel for one token and one split.
    fn head_blocks(&self) -> usize {
        let AttentionShape { heads, kv_heads, .. } = self.shape;
        kv_heads * (heads / kv_heads).div_ceil(abi::DECODE_HEADS)
    }

    /// `queries` are those of the tokens appended last.
    pub fn prepare(&self, queries: &[f32]) -> Result<Step> {
        let AttentionShape { heads, head_size, .. } = self.shape;
        let tokens = queries.len() / (heads * head_size);
        let split = || {
            let blocks = self.gpu.multiprocessors * BLOCKS_PER_MULTIPROCESSOR;
            let wanted = blocks.div_ceil(tokens * self.head_blocks());
            let positions = self.cached.div_ceil(wanted).next_multiple_of(SPLIT_STEP);
            let count = self.cached.div_ceil(positions);
            let partials = self.gpu.allocate::<f32>(tokens * heads * count * (self.size + 2))?;
            Ok(Split { count, positions, partials })
        };
        Ok(Step {
            tokens,
            queries: self.gpu.upload(&padded_bf16(queries, head_size, self.size))?,
            output: self.gpu.allocate::<f32>(tokens * heads * self.size)?,
            split: (!self.is_prefill(tokens)).then(split).transpose()?,
        })
    }

    pub fn launch(&self, step: &Step) -> Result<()> {
        let AttentionShape { heads, kv_heads, head_size, .. } = self.shape;
        let unsplit = abi::Attention {
            queries: step.queries.address,
            keys: self.keys.address,
            values: self.values.address,
            output: step.output.address,
            partials: UNUSED,
            tokens: step.tokens as i32,
            past: (self.cached - step.tokens) as i32,
            heads: heads as i32,
            kv_heads: kv_heads as i32,
            size: self.size as i32,
            splits: 0,
            split_keys: 0,
            scale: (head_size as f32).sqrt().recip(),
        };
        let kernel = self.kernel(step.tokens);
        let Some(split) = &step.split else {
            let grid = [step.tokens.div_ceil(abi::PREFILL_TOKENS), heads];
            return self.gpu.launch(&kernel, grid, &unsplit);
        };
        let arguments = abi::Attention {
            partials: split.partials.address,
            splits: split.count as i32,
            split_keys: split.positions as i32,
            ..unsplit
        };
        self.gpu.launch(&kernel, [step.tokens * split.count, self.head_blocks()], &arguments)?;
        self.gpu.launch("kt_attention_merge", [step.tokens, heads], &arguments)
    }

    pub fn result(&self, step: &Step) -> Result<Vec<f32>> {
        Ok(trim(&self.gpu.read(&step.output)?, self.shape.head_size, self.size))
    }
}

impl Attention for GpuAttention<'_> {
    fn attend(
        &mut self,
        queries: &[f32],
        keys: &[f32],
        values: &[f32],
    ) -> anyhow::Result<Vec<f32>> {
        self.append(keys, values)?;
        let step = self.prepare(queries)?;
        self.launch(&step)?;
        Ok(self.result(&step)?)
    }
}
