//! Files as text, however an editor saved them.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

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

/// The contents of each pair of quotes, in Python source that has no escapes.
pub fn quoted(source: &str) -> impl Iterator<Item = &str> {
    source.split(['"', '\'']).skip(1).step_by(2)
}

/// Paths travel through JSON, so a byte that is not UTF-8 is held as this private-use
/// character plus the byte. probes/interpreter.py does the same.
const RAW_BYTE: u32 = 0x10_ff00;

/// A path as snapshots and messages hold it. `to_path` undoes it.
pub fn of_path(path: impl AsRef<Path>) -> String {
    let mut text = String::new();
    for chunk in path.as_ref().as_os_str().as_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(
            chunk.invalid().iter().filter_map(|&byte| char::from_u32(RAW_BYTE + u32::from(byte))),
        );
    }
    text
}

pub fn to_path(text: &str) -> PathBuf {
    let mut bytes = Vec::with_capacity(text.len());
    for c in text.chars() {
        match raw_byte(c) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(c.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    OsString::from_vec(bytes).into()
}

/// The byte that `of_path` holds as this character, if it is one of those.
pub fn raw_byte(c: char) -> Option<u8> {
    u8::try_from(u32::from(c).checked_sub(RAW_BYTE)?).ok().filter(|byte| !byte.is_ascii())
}
