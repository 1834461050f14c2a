//! Gathers facts into a `Snapshot`. The survey resolves; the checks judge.

pub mod cpu;
mod fact;
pub mod gpu;
pub mod host;
pub mod imports;
pub mod integrity;
pub mod launch;
pub mod model;
pub mod native;
pub mod python;
pub mod serving;
mod snapshot;
pub mod toolchain;
pub mod vars;

use std::path::Path;
use std::thread::{ScopedJoinHandle, scope};

use anyhow::Result;

pub use fact::Fact;
pub use snapshot::Snapshot;
pub use vars::Vars;

use crate::request::Request;

/// The hardware and the Python environment: enough to build and to run kernels.
pub fn machine(request: &Request) -> Result<Snapshot> {
    let preamble = launch::preamble(request)?;
    let mut vars = vars::survey();
    vars::overlay(&mut vars, preamble.vars);
    scope(|threads| {
        let gpu = threads.spawn(|| Fact::Present(gpu::survey(&vars)));
        let named = request.python.as_deref();
        Ok(Snapshot {
            intent: request.intent.clone(),
            host: host::survey(),
            cpu: Fact::Present(cpu::survey()),
            python: python::survey(named, preamble.interpreter.as_deref(), &vars)?,
            gpu: joined(gpu),
            vars: vars.clone(),
            ..Snapshot::default()
        })
    })
}

/// All that the doctor judges.
pub fn everything(request: &Request) -> Result<Snapshot> {
    let mut snapshot = machine(request)?;
    (snapshot.toolchain, snapshot.serving, snapshot.imports) = scope(|threads| {
        let toolchain = threads.spawn(|| toolchain::survey(request, &snapshot));
        let serving = threads.spawn(|| serving::survey(&snapshot));
        let imports = imports::survey(request, &snapshot);
        (joined(toolchain), joined(serving), imports)
    });
    add_workload(&mut snapshot, request)?;
    Ok(snapshot)
}

/// Adds the request's launch command and model, to a live snapshot or a saved one.
pub fn add_workload(snapshot: &mut Snapshot, request: &Request) -> Result<()> {
    if request.launch.is_some() || request.from.is_none() {
        snapshot.launch = launch::survey(request, snapshot)?;
    }
    if request.launch.is_some() || request.model.is_some() || request.from.is_none() {
        snapshot.model = model::survey(request, snapshot)?;
    }
    Ok(())
}

/// A thread's result; its panic becomes ours.
pub fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// A one-value file of /proc or /sys.
fn kernel_value(path: impl AsRef<Path>) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}
