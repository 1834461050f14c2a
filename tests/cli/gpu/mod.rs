//! The GPU back ends, on the stand-in driver of tests/standin/cuda.

mod faults;
mod interpreter;
mod kernels;
mod planted;
mod rig;
mod routing;
mod timing;

use crate::support::*;

pub fn tests() -> Vec<Test> {
    [
        faults::tests(),
        interpreter::tests(),
        kernels::tests(),
        planted::tests(),
        routing::tests(),
        timing::tests(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
