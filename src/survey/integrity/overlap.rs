//! Distributions that install different files under the same names, and whose files are on disk.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::digest;
use super::records::{Record, Records, top_module};
use crate::formats::record::Entry;
use crate::knowledge::imports::IMPORTS;
use crate::survey::python::Distribution;

/// Files of the same size are told apart by hash only up to this size.
const HASH_LIMIT: u64 = 1 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Overlap {
    /// The contested top-level module that is known to be forked, else the one with most files.
    pub module: String,
    pub shares: Vec<Share>,
}

/// One distribution's part in an overlap.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Share {
    pub package: String,
    pub version: String,
    /// The contested files that are its own on disk.
    pub kept: usize,
    /// Those that are another's.
    pub lost: usize,
    pub example: Option<String>,
}

impl Overlap {
    /// Whether another release of `distribution` was installed over it, leaving its metadata.
    pub fn has_replaced(&self, distribution: &Distribution) -> bool {
        let releases: Vec<_> =
            self.shares.iter().filter(|share| share.package == distribution.name).collect();
        releases.len() > 1
            && releases
                .iter()
                .any(|share| share.version == distribution.version && share.lost > share.kept)
    }
}

/// A file that several distributions list with different contents.
struct Contest<'a> {
    module: &'a str,
    path: String,
    /// Indices of records, each with whether the file on disk is its own.
    claims: Vec<(usize, bool)>,
}

pub fn survey(records: &Records, modules: &BTreeSet<String>) -> Vec<Overlap> {
    let records: Vec<&Record> = records.iter().collect();
    let mut owners: BTreeMap<(&str, &Path), Vec<usize>> = BTreeMap::new();
    for (index, record) in records.iter().enumerate() {
        for module in record.modules.intersection(modules) {
            owners.entry((module, &record.site)).or_default().push(index);
        }
    }
    let shared = owners.iter().filter(|(_, owners)| owners.len() > 1);
    let contests =
        shared.flat_map(|(&(module, site), owners)| contests(&records, owners, module, site));

    // One install can overwrite several modules of several distributions, and is one fault.
    let mut groups: Vec<(BTreeSet<usize>, Vec<Contest>)> = Vec::new();
    for contest in contests {
        let parties: BTreeSet<usize> = contest.claims.iter().map(|&(index, _)| index).collect();
        match groups.iter_mut().find(|(members, _)| !members.is_disjoint(&parties)) {
            Some((members, contests)) => {
                members.extend(parties);
                contests.push(contest);
            }
            None => groups.push((parties, vec![contest])),
        }
    }
    groups.iter().map(|(members, contests)| summarise(&records, members, contests)).collect()
}

fn contests<'a>(
    records: &[&Record],
    owners: &[usize],
    module: &'a str,
    site: &Path,
) -> Vec<Contest<'a>> {
    let mut listings: HashMap<String, Vec<(usize, Entry)>> = HashMap::new();
    for &index in owners {
        for entry in records[index].entries().filter(|entry| top_module(&entry.path) == module) {
            listings.entry(entry.path.to_string()).or_default().push((index, entry));
        }
    }
    let mut contests = Vec::new();
    // A package folder hides a one-file module of its name, though no file is shared.
    let (package, file) = (format!("{module}/__init__.py"), format!("{module}.py"));
    if let (Some([(winner, _), ..]), Some([(loser, _), ..])) =
        (listings.get(&package).map(Vec::as_slice), listings.get(&file).map(Vec::as_slice))
        && winner != loser
    {
        contests.push(Contest {
            module,
            path: file,
            claims: vec![(*winner, true), (*loser, false)],
        });
    }
    for (path, listed) in listings {
        // The `__init__.py` of a namespace that several packages share is nobody's in particular.
        if path == package && owners.len() > 3
            || listed.iter().all(|(_, entry)| entry.hash == listed[0].1.hash)
        {
            continue;
        }
        let claims = claims(&site.join(&path), &listed);
        if claims.iter().any(|&(_, own)| own) && claims.iter().any(|&(_, own)| !own) {
            contests.push(Contest { module, path, claims });
        }
    }
    contests
}

fn claims(path: &Path, listed: &[(usize, Entry)]) -> Vec<(usize, bool)> {
    let size = path.metadata().ok().map(|file| file.len());
    let tied = listed.iter().filter(|(_, entry)| entry.size == size).count() > 1;
    let hash = (tied && size <= Some(HASH_LIMIT)).then(|| digest::sha256(&[path]).ok()).flatten();
    let is_own = |entry: &Entry| entry.size == size && (hash.is_none() || hash == entry.sha256());
    listed.iter().map(|(index, entry)| (*index, is_own(entry))).collect()
}

fn summarise(records: &[&Record], members: &BTreeSet<usize>, contests: &[Contest]) -> Overlap {
    let share = |&index: &usize| {
        let paths =
            |own| contests.iter().filter(move |contest| contest.claims.contains(&(index, own)));
        let Distribution { name, version, .. } = records[index].distribution;
        Share {
            package: name.clone(),
            version: version.clone(),
            kept: paths(true).count(),
            lost: paths(false).count(),
            example: paths(false).map(|contest| contest.path.clone()).min(),
        }
    };
    let by_module = contests.chunk_by(|a, b| a.module == b.module);
    let is_forked = |module| IMPORTS.forks.iter().any(|fork| fork.module == module);
    let module = by_module.max_by_key(|same| (is_forked(same[0].module), same.len()));
    let module = module.map_or("", |same| same[0].module);
    Overlap { module: module.into(), shares: members.iter().map(share).collect() }
}
