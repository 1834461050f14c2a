//! Positioned reads of a binary. Nothing is memory-mapped, so a file that is cut short while we
//! read it gives an error rather than SIGBUS.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use object::pod::{self, Pod};

use super::Error;

/// Bytes that can be read at any offset: an open file, or a buffer.
pub trait Source {
    fn size(&self) -> io::Result<u64>;
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

impl Source for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }
}

impl Source for &[u8] {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let bytes = self
            .get(offset as usize..)
            .and_then(|rest| rest.get(..buffer.len()))
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        buffer.copy_from_slice(bytes);
        Ok(())
    }
}

const PAGE: u64 = 8 << 10;
/// The cache starts again when it holds this many pages (32 MB); libtorch_cpu needs a quarter of it.
const MAX_PAGES: usize = 4096;
/// Mangled template names reach tens of kilobytes.
const MAX_STRING: usize = 1 << 20;

/// A source behind a cache of the pages touched, for the many small reads of symbol look-ups.
pub(super) struct Pages<S> {
    pub source: S,
    pub size: u64,
    cache: RefCell<BTreeMap<u64, Box<[u8]>>>,
}

impl<S: Source> Pages<S> {
    pub fn new(source: S) -> io::Result<Self> {
        Ok(Self { size: source.size()?, source, cache: RefCell::default() })
    }

    /// Gives `read` the bytes from `offset` to the end of their page; there is at least one.
    fn with_page<T>(&self, offset: u64, read: impl FnOnce(&[u8]) -> T) -> Result<T, Error> {
        if offset >= self.size {
            return Err(Error::Malformed("a table points past the end of the file"));
        }
        let start = offset - offset % PAGE;
        let mut cache = self.cache.borrow_mut();
        if cache.len() >= MAX_PAGES {
            cache.clear();
        }
        let page = match cache.entry(start) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let mut page = vec![0; PAGE.min(self.size - start) as usize];
                self.source.fill(&mut page, start)?;
                entry.insert(page.into())
            }
        };
        Ok(read(&page[(offset - start) as usize..]))
    }

    pub fn fill(&self, buffer: &mut [u8], offset: u64) -> Result<(), Error> {
        let mut done = 0;
        while done < buffer.len() {
            done += self.with_page(offset.saturating_add(done as u64), |page| {
                let count = page.len().min(buffer.len() - done);
                buffer[done..done + count].copy_from_slice(&page[..count]);
                count
            })?;
        }
        Ok(())
    }

    /// Element `index` of the array of ELF structures, of 64 bytes at most, that starts at `table`.
    pub fn element<T: Pod>(&self, table: u64, index: u64) -> Result<T, Error> {
        let mut buffer = [0; 64];
        let bytes = &mut buffer[..size_of::<T>()];
        self.fill(bytes, table.saturating_add(index.saturating_mul(bytes.len() as u64)))?;
        let (value, _) =
            pod::from_bytes(bytes).map_err(|()| Error::Malformed("a misaligned structure"))?;
        Ok(*value)
    }

    /// The bytes from `offset` up to the next NUL.
    pub fn string(&self, offset: u64) -> Result<Vec<u8>, Error> {
        let mut text = Vec::new();
        while text.len() < MAX_STRING {
            let ended = self.with_page(offset.saturating_add(text.len() as u64), |page| {
                let end = memchr::memchr(0, page);
                text.extend_from_slice(&page[..end.unwrap_or(page.len())]);
                end.is_some()
            })?;
            if ended {
                return Ok(text);
            }
        }
        Err(Error::Malformed("a name has no end"))
    }
}
