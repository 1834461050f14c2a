//! The GPUs that a library holds code for.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use serde::{Deserialize, Serialize};

use crate::arch::{Code, CudaVersion, Form, GpuTarget};
use crate::formats::elf::{self, Library};
use crate::formats::fatbin;
use crate::survey::integrity::InstalledFile;

/// Real libraries have a handful; the rarest beyond this are left out of a snapshot.
const MAX_GROUPS: usize = 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceCode {
    pub component: String,
    /// Which of sgl_kernel's alternative builds it is.
    pub build: Option<String>,
    pub file: InstalledFile,
    /// The largest first. Their union would overstate: torch has SM89 code in one fatbin of hundreds.
    pub groups: Vec<Group>,
}

/// The fatbins that were compiled for one set of targets.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Group {
    pub fatbins: usize,
    pub cubins: Vec<GpuTarget>,
    /// Each with the CUDA release that a driver needs to compile it.
    pub ptx: Vec<(GpuTarget, CudaVersion)>,
}

impl Group {
    pub fn code(&self) -> Vec<Code> {
        let cubins = self.cubins.iter().map(|&target| Code { target, form: Form::Cubin });
        cubins
            .chain(self.ptx.iter().map(|&(target, cuda)| Code { target, form: Form::Ptx(cuda) }))
            .collect()
    }
}

pub fn read(library: &Library<File>) -> Result<Vec<Group>, elf::Error> {
    let Some(section) = library.section(fatbin::SECTION)? else { return Ok(Vec::new()) };
    let mut counts: BTreeMap<BTreeSet<Code>, usize> = BTreeMap::new();
    for images in
        fatbin::read(library.source(), section)?.into_iter().filter(|images| !images.is_empty())
    {
        *counts.entry(images.into_iter().collect()).or_default() += 1;
    }
    let mut groups = Vec::new();
    for (images, fatbins) in counts {
        let mut group = Group { fatbins, ..Group::default() };
        for Code { target, form } in images {
            match form {
                Form::Cubin => group.cubins.push(target),
                Form::Ptx(cuda) => group.ptx.push((target, cuda)),
            }
        }
        groups.push(group);
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.fatbins));
    groups.truncate(MAX_GROUPS);
    Ok(groups)
}
