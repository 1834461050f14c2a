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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fmt::Write;

    use super::*;

    fn reference() -> String {
        let mut pages: Vec<_> = pages().collect();
        pages.sort_by_key(|page| (page.area, page.id));
        let mut text = String::from(
            "# Checks\n\nEvery finding that `kt` reports. `kt explain ID` prints the same page.\n\
             This file is generated from the source: `KT_BLESS=1 cargo test --lib catalog` rewrites it.\n",
        );
        for area in pages.chunk_by(|a, b| a.area == b.area) {
            writeln!(text, "\n## {}", area[0].area).unwrap();
            for page in area {
                writeln!(text, "\n### `{}`\n\n{}.\n\n{}", page.id, page.summary, page.explanation)
                    .unwrap();
            }
        }
        text
    }

    #[test]
    fn the_reference_page_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/checks.md");
        if std::env::var_os("KT_BLESS").is_some() {
            std::fs::write(path, reference()).unwrap();
        }
        let current = std::fs::read_to_string(path).unwrap() == reference();
        assert!(current, "docs/checks.md is stale: run KT_BLESS=1 cargo test --lib catalog");
    }

    #[test]
    fn every_id_has_one_page_that_explains_it() {
        let form = regex::Regex::new(r"^[a-z]+\.[a-z0-9]+(-[a-z0-9]+)*$").unwrap();
        let mut seen = BTreeSet::new();
        for page in pages() {
            assert!(form.is_match(page.id) && seen.insert(page.id), "{}", page.id);
            assert!(!page.summary.ends_with('.') && page.explanation.len() > 80, "{}", page.id);
        }
    }
}
