//! Tests of the real binary. The harness is our own so that a test can skip, with its reason.

#[macro_use]
mod support;

mod bench;
mod build;
mod buildenv;
mod command_line;
mod config;
mod cure;
mod fleet;
mod gpu;
mod hardening;
mod imports;
mod kernels;
mod logs;
mod machine;
mod model;
mod packages;
mod reports;
mod smoke;
mod toolchain;

fn main() -> std::process::ExitCode {
    support::run_all([
        bench::tests(),
        build::tests(),
        buildenv::tests(),
        command_line::tests(),
        config::tests(),
        cure::tests(),
        fleet::tests(),
        gpu::tests(),
        hardening::tests(),
        imports::tests(),
        kernels::tests(),
        logs::tests(),
        machine::tests(),
        model::tests(),
        packages::tests(),
        reports::tests(),
        smoke::tests(),
        toolchain::tests(),
    ])
}
