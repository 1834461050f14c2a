//! Snapshots as files: saving them safely, reading them back, and comparing many.

pub mod diff;
mod facets;
mod mask;
pub mod store;

pub use mask::Mask;
