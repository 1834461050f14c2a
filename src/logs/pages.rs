//! The pages of the findings that only a log can show. The rest are the doctor's own.

use super::tables::SIGNATURES;
use crate::report::{Area, Page};

const fn page(id: &'static str, summary: &'static str, explanation: &'static str) -> Page {
    Page { id, area: Area::Log, summary, explanation }
}

pub const DIAGNOSIS: Page = page(
    "log.no-cause",
    "the log shows no cause that kt knows",
    "The log ends in success, holds no error, was cut before the error, or holds an error that no \
     signature knows; the message says which, and the exit status is 3. Save standard error too \
     (`2>&1 | tee LOG`), and pass `-v` to pip. A hang or wrong answers leave nothing in a log: use \
     `kt doctor -- LAUNCH COMMAND` and `kt run` for those.",
);

pub const PAGES: &[Page] = &[DIAGNOSIS];

/// What a log's finding is made from: whichever page describes its id, it is reported under Log.
pub fn finding_page(id: &'static str) -> Page {
    page(id, "", "")
}

/// The public reports whose logs lead to this id.
pub fn sources_of(id: &str) -> Vec<String> {
    let signatures =
        SIGNATURES.iter().filter(|signature| signature.causes.iter().any(|cause| cause.id == id));
    let mut sources: Vec<_> = signatures.flat_map(|signature| signature.sources()).collect();
    sources.retain(|source| source.starts_with("https:"));
    sources.sort();
    sources.dedup();
    sources
}
