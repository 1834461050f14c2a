//! Fuzzes the reader that KT_FUZZ_READER names.

#![no_main]

use std::sync::LazyLock;

static READER: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = std::env::var("KT_FUZZ_READER").expect("KT_FUZZ_READER is set");
    kt::fuzzing::READERS.iter().find(|reader| reader.0 == name).expect("there is such a reader").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| READER(bytes));
