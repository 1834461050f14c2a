//! Reads what the dynamic loader reads of an x86-64 ELF file, and little else: opening a library of
//! a gigabyte costs a few pages, and a symbol look-up goes through the file's own hash table.

mod lookup;
mod source;
pub mod symbol;
#[cfg(test)]
pub mod tests;
mod versions;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::{fmt, io};

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, DynamicTag, FileHeader64, ProgramHeader64, SectionHeader64};

use lookup::HashTable;
pub use lookup::Import;
use source::Pages;
pub use source::Source;
pub use versions::VersionNeed;

/// Real dynamic sections and version tables have at most a few hundred entries.
const MAX_ENTRIES: u64 = 4096;
/// The longest library or version name; a file name cannot be longer.
const MAX_NAME: usize = 4096;

#[derive(Debug)]
pub enum Error {
    NotElf,
    /// For another processor or word size. The loader passes over such a file.
    Foreign,
    Truncated {
        size: u64,
        expected: u64,
    },
    Malformed(&'static str),
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotElf => write!(f, "is not an ELF library"),
            Self::Foreign => write!(f, "was built for another processor than x86-64"),
            Self::Truncated { size, expected } => {
                write!(f, "is cut short: it has {size} bytes, and its headers describe {expected}")
            }
            Self::Malformed(what) => write!(f, "is malformed: {what}"),
            Self::Io(error) => write!(f, "cannot be read: {error}"),
        }
    }
}

/// What a file's dynamic section asks of the loader.
#[derive(Debug, Default)]
pub struct Linkage {
    pub soname: Option<String>,
    pub needed: Vec<String>,
    /// Absent when there is a `runpath`, which makes the loader ignore it.
    pub rpath: Option<OsString>,
    pub runpath: Option<OsString>,
    pub version_needs: Vec<VersionNeed>,
    /// The symbol versions that the file defines, by index.
    pub versions: BTreeMap<u16, String>,
}

/// A dynamically linked x86-64 library or program.
pub struct Library<S> {
    image: Image<S>,
    hash: HashTable,
    pub linkage: Linkage,
}

impl<S: Source> Library<S> {
    pub fn read(source: S) -> Result<Self, Error> {
        let image = Image::read(Pages::new(source)?)?;
        let string = |tag| image.value(tag).map(|offset| image.string(offset)).transpose();
        let runpath = string(elf::DT_RUNPATH)?;
        let rpath = string(elf::DT_RPATH)?.filter(|_| runpath.is_none());
        let needed = image.dynamic.iter().filter(|(tag, _)| *tag == elf::DT_NEEDED);
        let linkage = Linkage {
            soname: image.value(elf::DT_SONAME).map(|offset| image.name(offset)).transpose()?,
            needed: needed.map(|&(_, offset)| image.name(offset)).collect::<Result<_, _>>()?,
            rpath: rpath.map(OsString::from_vec),
            runpath: runpath.map(OsString::from_vec),
            version_needs: versions::needed(&image)?,
            versions: versions::defined(&image)?,
        };
        Ok(Self { hash: HashTable::read(&image)?, image, linkage })
    }

    pub fn source(&self) -> &S {
        &self.image.pages.source
    }

    /// Where the section called `name` lies in the file.
    pub fn section(&self, name: &str) -> Result<Option<Range<u64>>, Error> {
        let Image { pages, header, .. } = &self.image;
        let count = header.e_shnum.get(LE);
        if count == 0 {
            return Ok(None);
        }
        let section =
            |index: u16| pages.element::<SectionHeader64<LE>>(header.e_shoff.get(LE), index.into());
        let names = section(header.e_shstrndx.get(LE).0)?.sh_offset.get(LE);
        let wanted = [name.as_bytes(), b"\0"].concat();
        let mut found = vec![0; wanted.len()];
        for index in 0..count {
            let section = section(index)?;
            let name_offset = names.saturating_add(section.sh_name.get(LE).into());
            if pages.fill(&mut found, name_offset).is_ok() && found == wanted {
                let start = section.sh_offset.get(LE);
                return Ok(Some(start..start.saturating_add(section.sh_size.get(LE))));
            }
        }
        Ok(None)
    }
}

/// The file's layout: its segments and the raw entries of its dynamic section.
struct Image<S> {
    pages: Pages<S>,
    header: FileHeader64<LE>,
    loads: Vec<ProgramHeader64<LE>>,
    dynamic: Vec<(DynamicTag, u64)>,
    strings: u64,
}

impl<S: Source> Image<S> {
    fn read(pages: Pages<S>) -> Result<Self, Error> {
        let header = read_header(&pages)?;
        let mut loads = Vec::new();
        let mut dynamic_address = None;
        for index in 0..header.e_phnum.get(LE) {
            let segment: ProgramHeader64<LE> =
                pages.element(header.e_phoff.get(LE), index.into())?;
            match segment.p_type.get(LE) {
                elf::PT_LOAD => {
                    require_size(
                        &pages,
                        segment.p_offset.get(LE).saturating_add(segment.p_filesz.get(LE)),
                    )?;
                    loads.push(segment);
                }
                elf::PT_DYNAMIC => dynamic_address = Some(segment.p_vaddr.get(LE)),
                _ => {}
            }
        }

        let mut image = Self { pages, header, loads, dynamic: Vec::new(), strings: 0 };
        let table = image
            .offset_of(dynamic_address.ok_or(Error::Malformed("it has no dynamic section"))?)?;
        for index in 0..MAX_ENTRIES {
            let entry: Dyn64<LE> = image.pages.element(table, index)?;
            match entry.d_tag.get(LE) {
                elf::DT_NULL => break,
                tag => image.dynamic.push((tag, entry.d_val.get(LE))),
            }
        }
        image.strings =
            image.table(elf::DT_STRTAB)?.ok_or(Error::Malformed("it has no string table"))?;
        Ok(image)
    }

    fn offset_of(&self, address: u64) -> Result<u64, Error> {
        self.loads
            .iter()
            .find_map(|segment| {
                let within = address.checked_sub(segment.p_vaddr.get(LE))?;
                (within < segment.p_filesz.get(LE)).then(|| segment.p_offset.get(LE) + within)
            })
            .ok_or(Error::Malformed("a table lies outside every segment"))
    }

    fn value(&self, wanted: DynamicTag) -> Option<u64> {
        self.dynamic.iter().find(|(tag, _)| *tag == wanted).map(|&(_, value)| value)
    }

    /// The file offset of the table whose address is the value of `tag`.
    fn table(&self, tag: DynamicTag) -> Result<Option<u64>, Error> {
        self.value(tag).map(|address| self.offset_of(address)).transpose()
    }

    fn string(&self, offset: u64) -> Result<Vec<u8>, Error> {
        self.pages.string(self.strings.saturating_add(offset))
    }

    fn name(&self, offset: u64) -> Result<String, Error> {
        let name = self.string(offset)?;
        if name.len() > MAX_NAME {
            return Err(Error::Malformed("a library or version name is too long"));
        }
        Ok(String::from_utf8_lossy(&name).into_owned())
    }
}

fn read_header<S: Source>(pages: &Pages<S>) -> Result<FileHeader64<LE>, Error> {
    let mut magic = [0; 4];
    let present = pages.size.min(4) as usize;
    pages.fill(&mut magic[..present], 0)?;
    if magic[..present] != elf::ELFMAG[..present] {
        return Err(Error::NotElf);
    }
    require_size(pages, size_of::<FileHeader64<LE>>() as u64)?;
    let header: FileHeader64<LE> = pages.element(0, 0)?;
    if header.e_ident.class != elf::ELFCLASS64 || header.e_machine.get(LE) != elf::EM_X86_64 {
        return Err(Error::Foreign);
    }
    let table_end = |offset: u64, count: u16, size: usize| {
        offset.saturating_add(u64::from(count) * size as u64)
    };
    let sections =
        table_end(header.e_shoff.get(LE), header.e_shnum.get(LE), size_of::<SectionHeader64<LE>>());
    let segments =
        table_end(header.e_phoff.get(LE), header.e_phnum.get(LE), size_of::<ProgramHeader64<LE>>());
    require_size(pages, sections.max(segments))?;
    Ok(header)
}

fn require_size<S>(pages: &Pages<S>, expected: u64) -> Result<(), Error> {
    if pages.size < expected {
        return Err(Error::Truncated { size: pages.size, expected });
    }
    Ok(())
}
