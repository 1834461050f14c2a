//! Groups saved machines by what differs between them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::facets::{self, Facets};
use super::store;
use crate::formats::text;
use crate::report::{Area, Outcome, Page, judged};
use crate::words::{count, list_some};

pub const DIFFERS: Page = Page {
    id: "fleet.differs",
    area: Area::Fleet,
    summary: "Saved machines differ",
    explanation: "`kt diff` groups the machines that agree in hardware, driver, tools, packages, \
        variables and findings, and compares each group with the largest. Free memory, UUIDs and \
        the like are not compared. With `--fail-on warning` a difference gives exit status 1.",
};

/// Machines that are alike in everything compared.
#[derive(Serialize)]
pub struct Group {
    pub machines: Vec<String>,
    /// Against the first group, which has none.
    pub differences: Vec<Difference>,
}

#[derive(Serialize)]
pub struct Difference {
    pub fact: String,
    /// `None` where the machine does not have it.
    pub baseline: Option<String>,
    pub value: Option<String>,
}

/// The largest group comes first, and among equals the one named first: it is the baseline.
pub fn compare(paths: &[PathBuf]) -> Result<Vec<Group>> {
    let mut alike = BTreeMap::<Facets, Vec<usize>>::new();
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let share = paths.len().div_ceil(threads).max(1);
    let read = |start: usize| -> Result<_> {
        let mut alike = BTreeMap::<Facets, Vec<usize>>::new();
        for (index, path) in paths.iter().enumerate().skip(start).take(share) {
            alike.entry(facets::of(&store::load(path)?)).or_default().push(index);
        }
        Ok(alike)
    };
    std::thread::scope(|scope| -> Result<()> {
        let readers: Vec<_> =
            (0..paths.len()).step_by(share).map(|start| scope.spawn(move || read(start))).collect();
        for reader in readers {
            for (facets, members) in crate::survey::joined(reader)? {
                alike.entry(facets).or_default().extend(members);
            }
        }
        Ok(())
    })?;

    let mut groups: Vec<_> = alike.into_iter().collect();
    groups.sort_by_key(|(_, members)| (Reverse(members.len()), members[0]));
    let group = |(facets, members): &(Facets, Vec<usize>)| Group {
        machines: members.iter().map(|&index| text::of_path(&paths[index])).collect(),
        differences: differences(&groups[0].0, facets),
    };
    Ok(groups.iter().map(group).collect())
}

pub fn outcome(groups: &[Group]) -> Outcome {
    let odd = groups.get(1..).unwrap_or_default().iter().flat_map(|group| &group.machines);
    let odd: Vec<_> = odd.collect();
    let facts: BTreeSet<_> =
        groups.iter().flat_map(|group| &group.differences).map(|d| &d.fact).collect();
    let finding = odd.first().map(|first| {
        let message =
            format!("{} unlike the baseline: {}", count(odd.len(), "machine"), list_some(&odd, 4));
        DIFFERS.warning(first, message).evidence(format!("in {}", list_some(facts, 6)))
    });
    judged(finding, "nothing that is compared differs")
}

fn differences(baseline: &Facets, other: &Facets) -> Vec<Difference> {
    let facts: BTreeSet<_> = baseline.keys().chain(other.keys()).collect();
    let differing = facts.into_iter().filter(|fact| baseline.get(*fact) != other.get(*fact));
    differing
        .map(|fact| Difference {
            fact: fact.clone(),
            baseline: baseline.get(fact).cloned(),
            value: other.get(fact).cloned(),
        })
        .collect()
}
