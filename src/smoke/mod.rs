pub const PAGES: &[crate::report::Page] = &[];
pub const WORKERS: &[crate::process::worker::Worker] = &[];
