//! The GNU symbol version tables: which versions a file needs, and which it defines.

use std::collections::BTreeMap;

use object::LittleEndian as LE;
use object::elf::{self, Verdaux, Verdef, Vernaux, Verneed};

use super::{Error, Image, MAX_ENTRIES, Source};

const TOO_MANY: Error = Error::Malformed("a symbol version table has no end");

/// One version, such as `GLIBCXX_3.4.30`, that `library` must define.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VersionNeed {
    pub library: String,
    pub name: String,
    /// The loader only warns when a weak version is absent.
    pub weak: bool,
    pub(super) index: u16,
}

pub(super) fn needed<S: Source>(image: &Image<S>) -> Result<Vec<VersionNeed>, Error> {
    let mut needs = Vec::new();
    let mut next_file = image.table(elf::DT_VERNEED)?;
    while let Some(offset) = next_file {
        let file: Verneed<LE> = image.pages.element(offset, 0)?;
        let library = image.name(file.vn_file.get(LE).into())?;
        let mut next_version = Some(offset + u64::from(file.vn_aux.get(LE)));
        while let Some(offset) = next_version {
            if needs.len() as u64 == MAX_ENTRIES {
                return Err(TOO_MANY);
            }
            let version: Vernaux<LE> = image.pages.element(offset, 0)?;
            needs.push(VersionNeed {
                library: library.clone(),
                name: image.name(version.vna_name.get(LE).into())?,
                weak: version.vna_flags.get(LE).0 & elf::VER_FLG_WEAK.0 != 0,
                index: version.vna_other.get(LE).0,
            });
            next_version = follow(offset, version.vna_next.get(LE));
        }
        next_file = follow(offset, file.vn_next.get(LE));
    }
    Ok(needs)
}

pub(super) fn defined<S: Source>(image: &Image<S>) -> Result<BTreeMap<u16, String>, Error> {
    let mut versions = BTreeMap::new();
    let mut next = image.table(elf::DT_VERDEF)?;
    for _ in 0..MAX_ENTRIES {
        let Some(offset) = next else { return Ok(versions) };
        let version: Verdef<LE> = image.pages.element(offset, 0)?;
        let name: Verdaux<LE> =
            image.pages.element(offset + u64::from(version.vd_aux.get(LE)), 0)?;
        versions.insert(version.vd_ndx.get(LE).0, image.name(name.vda_name.get(LE).into())?);
        next = follow(offset, version.vd_next.get(LE));
    }
    Err(TOO_MANY)
}

/// Entries link by distance, and zero ends the list.
fn follow(offset: u64, distance: u32) -> Option<u64> {
    (distance != 0).then(|| offset + u64::from(distance))
}
