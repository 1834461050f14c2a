//! Every kind of finding that `kt` can report.

use crate::report::{self, Page};
use crate::{bench, build, buildenv, checks, cuda, fleet, logs, smoke, suggest};

pub fn pages() -> impl Iterator<Item = &'static Page> {
    let others = [
        build::PAGES,
        buildenv::PAGES,
        smoke::PAGES,
        cuda::PAGES,
        suggest::PAGES,
        bench::PAGES,
        logs::PAGES,
        &[fleet::diff::DIFFERS],
        report::PAGES,
    ];
    checks::pages().chain(others.into_iter().flatten())
}

pub fn page(id: &str) -> Option<&'static Page> {
    pages().find(|page| page.id == id)
}
