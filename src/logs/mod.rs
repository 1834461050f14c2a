pub const PAGES: &[crate::report::Page] = &[];
