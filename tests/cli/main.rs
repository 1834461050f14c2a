//! Tests of the real binary. The harness is our own so that a test can skip, with its reason.

#[macro_use]
mod support;

mod bench;
mod build;
mod buildenv;
mod cure;
mod gpu;
mod imports;
mod kernels;
mod logs;
mod model;
mod smoke;
mod toolchain;

fn main() -> std::process::ExitCode {
    support::run_all([
        bench::tests(),
        build::tests(),
        buildenv::tests(),
        cure::tests(),
        gpu::tests(),
        imports::tests(),
        kernels::tests(),
        logs::tests(),
        model::tests(),
        smoke::tests(),
        toolchain::tests(),
    ])
}
