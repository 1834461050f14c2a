//! Models, launch commands, fit and `kt suggest`.

mod checkpoint;
mod commands;
mod files;
mod fit;
mod machine;
mod methods;
mod old_stack;
mod real_kernel;
mod releases;
mod reports;
mod suggest;
mod tutorials;

use crate::support::*;

pub fn tests() -> Vec<Test> {
    [
        commands::tests(),
        files::tests(),
        fit::tests(),
        methods::tests(),
        old_stack::tests(),
        real_kernel::tests(),
        releases::tests(),
        reports::tests(),
        suggest::tests(),
        tutorials::tests(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
