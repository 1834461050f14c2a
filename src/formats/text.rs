//! Files as text, however an editor saved them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// UTF-8 from a stream that may start with a UTF-8 or UTF-16 byte-order mark.
pub fn decoding(reader: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader)
}

/// A whole file of at most `limit` bytes. What is not UTF-8 becomes U+FFFD.
pub fn read(path: impl AsRef<Path>, limit: u64) -> io::Result<String> {
    let file = File::open(path)?;
    let too_large = || {
        let message = format!("it is larger than the limit of {}", crate::words::bytes(limit));
        io::Error::new(io::ErrorKind::FileTooLarge, message)
    };
    let size = file.metadata()?.len();
    if size > limit {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(size as usize);
    let mut capped = file.take(limit + 1);
    decoding(&mut capped).read_to_end(&mut bytes)?;
    if capped.limit() == 0 {
        return Err(too_large());
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A path as snapshots and messages hold it.
pub fn of_path(path: impl AsRef<Path>) -> String {
    path.as_ref().to_string_lossy().into_owned()
}
