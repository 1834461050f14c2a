//! The doctor's checks: pure functions from a snapshot to outcomes, one module an area.

mod context;
mod cpu;
mod gpu;
pub mod integrity;
pub mod launch;
pub mod model;
pub mod native;
pub mod packages;
mod python;
pub mod toolchain;

pub use context::Context;

use crate::report::{Outcome, Page, Report};
use crate::survey::Snapshot;

/// One kind of fault: its page, and the function that looks for it.
pub struct Check {
    pub page: Page,
    pub run: fn(&Context) -> Outcome,
}

/// A module's checks, and the function that writes its line of the table and any further detail.
pub struct Group {
    pub checks: &'static [Check],
    pub describe: fn(&Context, &mut Report),
}

const GROUPS: &[Group] = &[
    cpu::GROUP,
    gpu::GROUP,
    toolchain::GROUP,
    python::GROUP,
    packages::GROUP,
    integrity::GROUP,
    native::GROUP,
    model::GROUP,
    launch::GROUP,
];

pub fn pages() -> impl Iterator<Item = &'static Page> {
    GROUPS.iter().flat_map(|group| group.checks).map(|check| &check.page)
}

pub fn judge(snapshot: &Snapshot, report: &mut Report) {
    let context = Context::new(snapshot);
    for group in GROUPS {
        (group.describe)(&context, report);
        for check in group.checks {
            report.record(&check.page, (check.run)(&context));
        }
    }
}
