//! The driver's rules for loading code, and the way from a cubin to the PTX that it was made from.

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, slice};

use crate::machine::Version;
use crate::ptx;
use crate::status::{Code, Result};

const ELF_HEADER_BYTES: usize = 64;
const EM_CUDA: usize = 190;

pub enum Image<'a> {
    Cubin(&'a [u8]),
    Ptx(&'a str),
}

impl Image<'_> {
    /// # Safety
    /// `start` is a whole ELF file or a C string, as `cuModuleLoadData` demands: it gets no length.
    pub unsafe fn at(start: *const u8) -> Result<Self> {
        // SAFETY: an ELF header has a zero in its padding, so either way this is a C string.
        let text = unsafe { CStr::from_ptr(start.cast()) };
        if !text.to_bytes().starts_with(b"\x7fELF") {
            let text =
                text.to_str().map_err(|_| Code::InvalidImage.because("neither ELF nor text"));
            return text.map(Self::Ptx);
        }
        // SAFETY: an ELF file starts with its header.
        let header = unsafe { slice::from_raw_parts(start, ELF_HEADER_BYTES) };
        let table_end = |offset, entry: usize| {
            field(header, offset, 8) + field(header, entry, 2) * field(header, entry + 2, 2)
        };
        let length = table_end(0x20, 0x36).max(table_end(0x28, 0x3a));
        // SAFETY: the tables of segments and sections lie within the file; a cubin ends with them.
        Ok(Self::Cubin(unsafe { slice::from_raw_parts(start, length) }))
    }

    /// The PTX to interpret, if a driver for this CUDA version would load the image on this device.
    pub fn accept(&self, device: Version, cuda: Version) -> Result<String> {
        match *self {
            Self::Cubin(cubin) => accept_cubin(cubin, device, cuda),
            Self::Ptx(text) => accept_ptx(text, device, cuda).map(|()| text.to_owned()),
        }
    }
}

fn field(bytes: &[u8], offset: usize, size: usize) -> usize {
    let bytes = bytes[offset..][..size].iter();
    bytes.rfold(0, |value, &byte| value << 8 | usize::from(byte))
}

fn accept_cubin(cubin: &[u8], device: Version, cuda: Version) -> Result<String> {
    if field(cubin, 0x12, 2) != EM_CUDA {
        return Err(Code::InvalidImage.because("an ELF file for another machine"));
    }
    // Version 8 of the ABI moved the SM up by one byte of e_flags.
    let sm = u32::from(cubin[if cubin[8] >= 8 { 0x31 } else { 0x30 }]);
    let text = bound_ptx(cubin)?;
    let header = Header::read(&text)?;
    if header.sm != (sm / 10, sm % 10) {
        return Err(Code::InvalidImage.because("the cubin and its PTX are for different SMs"));
    }
    if header.sm.0 != device.0 || !header.reaches(device) {
        return Err(Code::NoBinaryForGpu.because("no kernel image is available for the device"));
    }
    if header.cuda().0 > cuda.0 {
        return Err(Code::InvalidImage.because("a cubin from a newer major version of CUDA"));
    }
    Ok(text)
}

fn accept_ptx(text: &str, device: Version, cuda: Version) -> Result {
    let header = Header::read(text)?;
    if header.cuda() > cuda {
        Err(Code::UnsupportedPtxVersion.because("PTX from an unsupported toolchain"))
    } else if !header.reaches(device) {
        Err(Code::InvalidPtx.because("PTX for an SM that this device cannot stand for"))
    } else {
        Ok(())
    }
}

struct Header {
    isa: Version,
    sm: Version,
    suffix: Option<char>,
}

impl Header {
    fn read(text: &str) -> Result<Self> {
        let read = || {
            let (major, minor) = ptx::directive(text, ".version")?.split_once('.')?;
            let target = ptx::directive(text, ".target")?.strip_prefix("sm_")?;
            let sm: u32 = target.trim_end_matches(['a', 'f']).parse().ok()?;
            Some(Self {
                isa: (major.parse().ok()?, minor.parse().ok()?),
                sm: (sm / 10, sm % 10),
                suffix: target.chars().find(char::is_ascii_alphabetic),
            })
        };
        read().ok_or_else(|| Code::InvalidPtx.because("no .version or no .target"))
    }

    /// The CUDA release that brought this PTX ISA.
    fn cuda(&self) -> Version {
        match self.isa {
            (8, minor @ 6..) => (12, minor + 1),
            (major, minor) => (major + 4, minor),
        }
    }

    fn reaches(&self, device: Version) -> bool {
        match self.suffix {
            Some('a') => device == self.sm,
            Some(_) => device.0 == self.sm.0 && device >= self.sm,
            None => device >= self.sm,
        }
    }
}

/// The PTX that the manifest records together with exactly these bytes.
fn bound_ptx(cubin: &[u8]) -> Result<String> {
    let find = || {
        let folder = PathBuf::from(env::var_os("KT_STANDIN_ARTIFACTS")?);
        let mut files = fs::read_dir(&folder).ok()?.flatten().map(|entry| entry.path());
        let cubin_path = files.find(|path| fs::read(path).is_ok_and(|bytes| bytes == cubin))?;
        let ptx_path = cubin_path.with_extension("ptx");
        let manifest = fs::read_to_string(folder.join("manifest.json")).ok()?;
        let hashes = [sha256(&cubin_path)?, sha256(&ptx_path)?];
        let mut entries = manifest.split("\"target\"");
        entries.find(|entry| hashes.iter().all(|hash| entry.contains(hash)))?;
        fs::read_to_string(ptx_path).ok()
    };
    find().ok_or_else(|| {
        Code::InvalidImage.because("no PTX in KT_STANDIN_ARTIFACTS is bound by hash to this cubin")
    })
}

fn sha256(path: &Path) -> Option<String> {
    let output = Command::new("sha256sum").stdin(fs::File::open(path).ok()?).output().ok()?;
    Some(String::from_utf8(output.stdout).ok()?.get(..64)?.to_owned())
}
