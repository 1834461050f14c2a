//! Lists the device code in a library's `.nv_fatbin` section from its headers alone.
//!
//! The section is a run of fatbins, one for each compiled source file. Each holds that file's code
//! as several images: cubins and PTX for different GPUs.

use std::ops::Range;

use super::elf::{Error, Source};
use crate::arch::{Code, CudaVersion, Form, GpuTarget, Sm, Suffix};

pub const SECTION: &str = ".nv_fatbin";

const MAGIC: u64 = 0xBA55_ED50;
const FATBIN_HEADER: usize = 16;
/// The part of an image's header that every toolkit writes.
const IMAGE_HEADER: usize = 48;
const KIND_PTX: u64 = 1;
const KIND_CUBIN: u64 = 2;
const FLAG_SPECIFIC: u64 = 0x10_0000;
const FLAG_FAMILY: u64 = 0x20_0000;
/// libtorch_cuda has about 3,000 headers.
const MAX_READS: u32 = 500_000;

/// The images of each fatbin in `section`.
pub fn read(source: &impl Source, section: Range<u64>) -> Result<Vec<Vec<Code>>, Error> {
    if section.end > source.size()? {
        return Err(Error::Malformed("its device code lies past the end of the file"));
    }
    let mut reader = Reader { source, reads: 0 };
    let mut fatbins = Vec::new();
    let mut offset = section.start;
    while section.end.saturating_sub(offset) >= FATBIN_HEADER as u64 {
        let header: [u8; FATBIN_HEADER] = reader.header(offset..section.end)?;
        // The linker pads between fatbins with zeros.
        if number(&header[..8]) == 0 {
            offset += 8;
            continue;
        }
        let body = offset + number(&header[6..8]);
        let end = body.saturating_add(number(&header[8..16]));
        if number(&header[..4]) != MAGIC
            || body < offset + FATBIN_HEADER as u64
            || end > section.end
        {
            return Err(Error::Malformed("a fatbin has a wrong header"));
        }
        fatbins.push(reader.images(body..end)?);
        offset = end;
    }
    Ok(fatbins)
}

struct Reader<'a, S> {
    source: &'a S,
    reads: u32,
}

impl<S: Source> Reader<'_, S> {
    fn images(&mut self, body: Range<u64>) -> Result<Vec<Code>, Error> {
        let mut images = Vec::new();
        let mut offset = body.start;
        while offset < body.end {
            let header: [u8; IMAGE_HEADER] = self.header(offset..body.end)?;
            let header_size = number(&header[4..8]);
            offset = (offset + header_size).saturating_add(number(&header[8..16]));
            if header_size < IMAGE_HEADER as u64 || offset > body.end {
                return Err(Error::Malformed("a device image overruns its fatbin"));
            }
            images.extend(code(&header));
        }
        Ok(images)
    }

    fn header<const N: usize>(&mut self, within: Range<u64>) -> Result<[u8; N], Error> {
        self.reads += 1;
        if self.reads > MAX_READS || within.end - within.start < N as u64 {
            return Err(Error::Malformed("its fatbin headers do not add up"));
        }
        let mut header = [0; N];
        self.source.fill(&mut header, within.start)?;
        Ok(header)
    }
}

/// `None` for images that no driver loads by itself, such as LTO IR.
fn code(header: &[u8; IMAGE_HEADER]) -> Option<Code> {
    let form = match number(&header[..2]) {
        KIND_CUBIN => Form::Cubin,
        KIND_PTX => {
            let (minor, major) = (number(&header[24..26]), number(&header[26..28]));
            Form::Ptx(CudaVersion::of_ptx_isa(major as u32, minor as u32))
        }
        _ => return None,
    };
    let suffix = match number(&header[40..48]) {
        flags if flags & FLAG_SPECIFIC != 0 => Suffix::Specific,
        flags if flags & FLAG_FAMILY != 0 => Suffix::Family,
        _ => Suffix::Plain,
    };
    let target = GpuTarget { sm: Sm(number(&header[28..32]) as u32), suffix };
    // A target that does not read back from its name is damage, and would spoil a saved snapshot.
    target.to_string().parse().ok().map(|target| Code { target, form })
}

fn number(little_endian: &[u8]) -> u64 {
    little_endian.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(kind: u16, sm: u32, flags: u64) -> Vec<u8> {
        let mut bytes = vec![0; 80 + 24];
        bytes[..2].copy_from_slice(&kind.to_le_bytes());
        bytes[4] = 80;
        bytes[8] = 24;
        (bytes[24], bytes[26]) = (7, 8);
        bytes[28..32].copy_from_slice(&sm.to_le_bytes());
        bytes[40..48].copy_from_slice(&(flags | 0x11).to_le_bytes());
        bytes
    }

    fn fatbin(images: &[Vec<u8>]) -> Vec<u8> {
        let body = images.concat();
        [
            &[0x50, 0xED, 0x55, 0xBA, 1, 0, 16, 0],
            &(body.len() as u64).to_le_bytes(),
            body.as_slice(),
        ]
        .concat()
    }

    fn section() -> Vec<u8> {
        let first = fatbin(&[image(2, 80, 0), image(2, 90, FLAG_SPECIFIC), image(8, 90, 0)]);
        [first, vec![0; 24], fatbin(&[image(2, 100, FLAG_FAMILY), image(1, 120, 0)])].concat()
    }

    fn read_all(bytes: &[u8]) -> Result<Vec<Vec<Code>>, Error> {
        read(&bytes, 0..bytes.len() as u64)
    }

    #[test]
    fn lists_each_fatbin_apart() {
        let fatbins = read_all(&section()).unwrap();
        let names: Vec<_> = fatbins.iter().map(crate::words::list).collect();
        assert_eq!(names, ["sm80, sm90a", "sm100f, sm120 PTX"]);
        assert_eq!(fatbins[1][1].form, Form::Ptx(CudaVersion::new(12, 8)));
    }

    #[test]
    fn damage_is_refused_or_invents_nothing() {
        let mut rng = fastrand::Rng::with_seed(2);
        let original = section();
        let mut refused = 0;
        for _ in 0..5000 {
            let mut bytes = original.clone();
            for _ in 0..rng.usize(1..8) {
                bytes[rng.usize(..original.len())] = [0, 0xff, rng.u8(..)][rng.usize(..3)];
            }
            if rng.bool() {
                bytes.truncate(rng.usize(..original.len()));
            }
            match read_all(&bytes) {
                Ok(fatbins) => assert!(fatbins.concat().len() <= 5),
                Err(_) => refused += 1,
            }
        }
        assert!((500..4500).contains(&refused), "{refused} of 5000 were refused");
    }
}
