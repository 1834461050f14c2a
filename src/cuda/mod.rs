//! kt's own GPU kernels: their source, and the back end that runs them through the CUDA driver.
//!
//! Whatever touches the driver runs in a worker, because a sick one hangs or crashes its caller.

mod abi;
mod attention;
pub mod bench;
mod check;
mod devices;
mod error;
mod experts;
mod gpu;
mod grouping;
mod layout;
mod pages;
mod site;
mod source;
mod timing;
mod weights;
pub mod worker;

use anyhow::Result;

pub use check::{Checked, WRONG_OUTPUT_ADVICE, check_kernels};
pub use devices::{Uuid, visible};
pub use gpu::Gpu;
pub use pages::PAGES;
pub use site::{Code, Site, sites};
pub use source::{options, source};

use crate::process::worker::Worker;
use crate::smoke::backend::{Attention, AttentionShape, Backend, Experts};
use crate::smoke::weights::ExpertWeights;

pub const WORKERS: &[Worker] = &[site::WORKER, bench::WORKER];

impl Backend for Gpu {
    fn experts<'a>(&'a self, weights: &'a ExpertWeights) -> Result<Box<dyn Experts + 'a>> {
        Ok(Box::new(experts::GpuExperts::new(self, weights, weights.shape.experts)?))
    }

    fn attention(&self, shape: AttentionShape) -> Result<Box<dyn Attention + '_>> {
        Ok(Box::new(attention::GpuAttention::new(self, shape)?))
    }
}
