//! kt's own GPU kernels: their source, and the back end that runs them through the CUDA driver.

mod source;

pub use source::{options, source};

pub const PAGES: &[crate::report::Page] = &[];
pub const WORKERS: &[crate::process::worker::Worker] = &[];
