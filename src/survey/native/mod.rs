//! The stack's native libraries.

mod loader;
#[cfg(test)]
mod loader_tests;
mod search;
