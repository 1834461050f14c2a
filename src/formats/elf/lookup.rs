//! Dynamic symbols: those that a file imports, and whether it defines one, by glibc's rules.

use std::collections::BTreeSet;

use object::elf::{self, GnuHashHeader, Rela64, Sym64};
use object::{LittleEndian as LE, U16, U32};

use super::{Error, Image, Library, Source, VersionNeed};

/// libtorch_cpu, the largest in the stack, has about 80,000 symbols and 500,000 relocations.
const MAX_SYMBOLS: u32 = 2_000_000;
const MAX_RELOCATIONS: u64 = 20_000_000;
const MAX_NAME_BYTES: usize = 64 << 20;
/// Linkers keep hash chains to a few dozen entries.
const MAX_CHAIN: u32 = 2048;
/// Set in a symbol's version index when only a request for that very version may bind to it.
const HIDDEN: u16 = 0x8000;

const TOO_LARGE: Error = Error::Malformed("its symbol tables are implausibly large");
const ENDLESS_CHAIN: Error = Error::Malformed("a hash chain has no end");

/// A symbol that must be found in another library for the file to load.
#[derive(Debug)]
pub struct Import<'a> {
    pub name: Vec<u8>,
    pub version: Option<&'a VersionNeed>,
    /// Its place in the importing file's symbol table.
    pub index: u32,
    gnu_hash: u32,
}

impl<'a> Import<'a> {
    pub fn new(name: Vec<u8>, version: Option<&'a VersionNeed>, index: u32) -> Self {
        Self { gnu_hash: elf::gnu_hash(&name), name, version, index }
    }
}

pub(super) struct HashTable {
    symbols: u64,
    symbol_versions: Option<u64>,
    bucket_count: u32,
    buckets: u64,
    chains: u64,
    style: Style,
}

enum Style {
    /// Symbols below `first_hashed` are the undefined ones. The Bloom filter answers most misses.
    Gnu {
        first_hashed: u32,
        bloom: Vec<u64>,
        shift: u32,
    },
    SysV {
        symbol_count: u32,
    },
}

impl HashTable {
    pub(super) fn read<S: Source>(image: &Image<S>) -> Result<Self, Error> {
        let (style, bucket_count, buckets) = if let Some(table) = image.table(elf::DT_GNU_HASH)? {
            let header: GnuHashHeader<LE> = image.pages.element(table, 0)?;
            let words = header.bloom_count.get(LE);
            if !words.is_power_of_two() || words > MAX_SYMBOLS {
                return Err(Error::Malformed("its hash table has a wrong size"));
            }
            let mut bytes = vec![0; words as usize * 8];
            image.pages.fill(&mut bytes, table + 16)?;
            let style = Style::Gnu {
                first_hashed: header.symbol_base.get(LE),
                bloom: bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect(),
                shift: header.bloom_shift.get(LE) % 32,
            };
            (style, header.bucket_count.get(LE), table + 16 + bytes.len() as u64)
        } else if let Some(table) = image.table(elf::DT_HASH)? {
            (Style::SysV { symbol_count: image.word(table, 1)? }, image.word(table, 0)?, table + 8)
        } else {
            return Err(Error::Malformed("it has no symbol hash table"));
        };
        Ok(Self {
            symbols: image
                .table(elf::DT_SYMTAB)?
                .ok_or(Error::Malformed("it has no symbol table"))?,
            symbol_versions: image.table(elf::DT_VERSYM)?,
            bucket_count,
            buckets,
            chains: buckets + u64::from(bucket_count) * 4,
            style,
        })
    }
}

impl<S: Source> Image<S> {
    fn word(&self, table: u64, index: u32) -> Result<u32, Error> {
        Ok(self.pages.element::<U32<LE>>(table, index.into())?.get(LE))
    }
}

impl<S: Source> Library<S> {
    /// The undefined symbols that are not weak.
    pub fn imports(&self) -> Result<Vec<Import<'_>>, Error> {
        let end = match &self.hash.style {
            // With nothing exported, GNU ld writes a table that does not count the imports.
            Style::Gnu { bloom, .. } if bloom.iter().all(|&word| word == 0) => {
                self.relocated_symbols()?.last().map_or(0, |last| last.saturating_add(1))
            }
            Style::Gnu { first_hashed, .. } => *first_hashed,
            Style::SysV { symbol_count } => *symbol_count,
        };
        if end > MAX_SYMBOLS {
            return Err(TOO_LARGE);
        }
        let mut imports = Vec::new();
        let mut name_bytes = 0;
        for index in 1..end {
            let symbol = self.symbol(index)?;
            if symbol.st_shndx.get(LE) != elf::SHN_UNDEF || symbol.st_bind() != elf::STB_GLOBAL {
                continue;
            }
            let name = self.image.string(symbol.st_name.get(LE).into())?;
            name_bytes += name.len();
            if name_bytes > MAX_NAME_BYTES {
                return Err(TOO_LARGE);
            }
            let version_index = self.version_index(index)? & !HIDDEN;
            let version =
                self.linkage.version_needs.iter().find(|need| need.index == version_index);
            imports.push(Import::new(name, version, index));
        }
        Ok(imports)
    }

    /// The symbols that relocations refer to. An import that is not among them is never looked up.
    pub fn relocated_symbols(&self) -> Result<BTreeSet<u32>, Error> {
        let mut symbols = BTreeSet::new();
        for (address, size) in [(elf::DT_RELA, elf::DT_RELASZ), (elf::DT_JMPREL, elf::DT_PLTRELSZ)]
        {
            let count = self.image.value(size).unwrap_or(0) / size_of::<Rela64<LE>>() as u64;
            if count > MAX_RELOCATIONS {
                return Err(TOO_LARGE);
            }
            if count > 0
                && let Some(table) = self.image.table(address)?
            {
                for index in 0..count {
                    symbols.insert(
                        self.image.pages.element::<Rela64<LE>>(table, index)?.r_sym(LE, false),
                    );
                }
            }
        }
        Ok(symbols)
    }

    /// Whether the loader would bind `import` to this file.
    pub fn defines(&self, import: &Import<'_>) -> Result<bool, Error> {
        let table = &self.hash;
        if table.bucket_count == 0 {
            return Ok(false);
        }
        match &table.style {
            Style::Gnu { first_hashed, bloom, shift } => {
                let hash = import.gnu_hash;
                let bits = (1 << (hash % 64)) | (1 << ((hash >> shift) % 64));
                if bloom[(hash / 64) as usize % bloom.len()] & bits != bits {
                    return Ok(false);
                }
                let first = self.image.word(table.buckets, hash % table.bucket_count)?;
                if first == 0 || first < *first_hashed {
                    return Ok(false);
                }
                for index in first..first.saturating_add(MAX_CHAIN) {
                    // A chain entry is the symbol's hash, with the low bit marking the last one.
                    let entry = self.image.word(table.chains, index - first_hashed)?;
                    if entry | 1 == hash | 1 && self.binds(index, import)? {
                        return Ok(true);
                    }
                    if entry & 1 == 1 {
                        return Ok(false);
                    }
                }
            }
            Style::SysV { .. } => {
                let mut index =
                    self.image.word(table.buckets, elf::hash(&import.name) % table.bucket_count)?;
                for _ in 0..MAX_CHAIN {
                    if index == 0 {
                        return Ok(false);
                    }
                    if self.binds(index, import)? {
                        return Ok(true);
                    }
                    index = self.image.word(table.chains, index)?;
                }
            }
        }
        Err(ENDLESS_CHAIN)
    }

    /// The defined symbols whose names hold `fragment`. It reads the whole string table, so it
    /// serves only to explain a look-up that failed.
    pub fn exports_containing(&self, fragment: &str) -> Result<Vec<String>, Error> {
        let size = self.image.value(elf::DT_STRSZ).unwrap_or(0).min(self.image.pages.size) as usize;
        if size > MAX_NAME_BYTES {
            return Err(TOO_LARGE);
        }
        let mut strings = vec![0; size];
        self.source().fill(&mut strings, self.image.strings)?;
        let mut exports = Vec::new();
        let mut rest = strings.as_slice();
        while let Some(hit) = memchr::memmem::find(rest, fragment.as_bytes()) {
            let start = memchr::memrchr(0, &rest[..hit]).map_or(0, |nul| nul + 1);
            let Some(length) = memchr::memchr(0, &rest[start..]) else { break };
            let name = &rest[start..start + length];
            if self.defines(&Import::new(name.to_vec(), None, 0))? {
                exports.push(String::from_utf8_lossy(name).into_owned());
            }
            rest = &rest[start + length + 1..];
        }
        Ok(exports)
    }

    fn binds(&self, index: u32, import: &Import<'_>) -> Result<bool, Error> {
        let symbol = self.symbol(index)?;
        if symbol.st_shndx.get(LE) == elf::SHN_UNDEF
            || symbol.st_bind() == elf::STB_LOCAL
            || self.image.string(symbol.st_name.get(LE).into())? != import.name
        {
            return Ok(false);
        }
        let raw = self.version_index(index)?;
        let (version, hidden) = (raw & !HIDDEN, raw & HIDDEN != 0);
        Ok(match import.version {
            // Indexes 0 and 1 mean "no version", which satisfies any request.
            Some(wanted) if version > 1 => {
                self.linkage.versions.get(&version) == Some(&wanted.name)
            }
            Some(_) => !hidden,
            // A request with no version takes the default one, or the oldest (index 2).
            None => !hidden || version <= 2,
        })
    }

    fn symbol(&self, index: u32) -> Result<Sym64<LE>, Error> {
        self.image.pages.element(self.hash.symbols, index.into())
    }

    fn version_index(&self, symbol: u32) -> Result<u16, Error> {
        match self.hash.symbol_versions {
            Some(table) => Ok(self.image.pages.element::<U16<LE>>(table, symbol.into())?.get(LE)),
            None => Ok(1),
        }
    }
}
