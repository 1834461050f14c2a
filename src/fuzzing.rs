//! Our readers as functions of bytes, for .ci/fuzz. None may panic, hang or run out of memory.

use crate::formats::{elf, fatbin, gguf, launch, safetensors};

pub type Reader = (&'static str, fn(&[u8]));

pub const READERS: [Reader; 6] = [
    ("elf", |bytes| drop(library(bytes))),
    ("fatbin", |bytes| drop(fatbin::read(&bytes, 0..bytes.len() as u64))),
    // A file far longer than its header lets the tensors' checks be reached.
    ("gguf", |bytes| drop(gguf::read_header(bytes, 1 << 40))),
    ("launch", |bytes| {
        let script = [String::from_utf8_lossy(bytes).into_owned()];
        drop(launch::Command::from_words(&script, &|_| None).map(|command| command.argv()));
    }),
    ("log", log),
    ("safetensors", |bytes| drop(safetensors::read_header(bytes, 1 << 40))),
];

fn library(bytes: &[u8]) -> Result<(), elf::Error> {
    let library = elf::Library::read(bytes)?;
    library.section(".nv_fatbin")?;
    for import in library.imports()? {
        library.defines(&import)?;
    }
    library.relocated_symbols()?;
    library.exports_containing("a").map(drop)
}

fn log(bytes: &[u8]) {
    use crate::report::{Platform, Policy, Report};

    let reading = crate::logs::scan(bytes).expect("a slice can be read");
    let mut report = Report::new("explain", Platform::default());
    crate::logs::report("log", &reading, None, true, &mut report);
    report.conclude(&Policy::default());
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_seeds_and_all_that_fuzzing_found_are_survived() {
        for (name, read) in super::READERS {
            let folder = format!("{}/fixtures/fuzz/{name}", env!("CARGO_MANIFEST_DIR"));
            let inputs = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
            assert!(inputs.map(|path| read(&std::fs::read(path).unwrap())).count() > 0, "{name}");
        }
    }
}
