//! The prediction of import failures: on real wheels, and on small packages made here.

mod breakages;
mod compiled;
mod deep;
mod device;
mod env;
mod real;
mod source;

use crate::support::*;

pub fn tests() -> Vec<Test> {
    let groups = [
        real::tests(),
        breakages::tests(),
        source::tests(),
        compiled::tests(),
        device::tests(),
        deep::tests(),
    ];
    groups.into_iter().flatten().collect()
}
