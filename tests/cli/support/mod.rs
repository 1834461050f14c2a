//! What the tests share: the harness, a sandboxed `kt`, and the prerequisites.

#[macro_use]
mod harness;
mod prerequisites;
mod sandbox;

pub use harness::*;
pub use prerequisites::*;
pub use sandbox::*;
