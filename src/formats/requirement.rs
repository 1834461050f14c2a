//! A package name with a range of versions.

use std::fmt;

use pep440_rs::{Version, VersionSpecifiers};
use serde::{Deserialize, Serialize};
use version_ranges::Ranges;

/// A requirement without its extras and marker. It is stored as `torch==2.9.1`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Dependency {
    pub name: String,
    /// `>=2.10,<2.12`, or empty.
    pub specifier: String,
}

impl Dependency {
    pub fn allows(&self, version: &Version) -> bool {
        self.specifier.parse::<VersionSpecifiers>().ok().is_none_or(|range| range.contains(version))
    }

    /// What satisfies both, or `None` where no version does.
    pub fn and(&self, other: &Self) -> Option<Self> {
        let (Ok(ours), Ok(theirs)) = (
            self.specifier.parse::<VersionSpecifiers>(),
            other.specifier.parse::<VersionSpecifiers>(),
        ) else {
            return Some(self.clone());
        };
        // `==2.9.1` admits 2.9.1+cu128, which its range does not.
        for (pinned, other) in [(other, self), (self, other)] {
            let version = pinned.specifier.strip_prefix("==").and_then(|text| text.parse().ok());
            if version.is_some_and(|version| other.allows(&version)) {
                return Some(pinned.clone());
            }
        }
        let (ours, theirs) = (Ranges::from(ours), Ranges::from(theirs));
        let specifier = match ours.intersection(&theirs) {
            both if both.is_empty() => return None,
            both if both == ours => self.specifier.clone(),
            both if both == theirs => other.specifier.clone(),
            _ => without_redundancy(&format!("{},{}", self.specifier, other.specifier)),
        };
        Some(Self { name: self.name.clone(), specifier })
    }
}

/// `>=2,<3` for `>=1,<3,>=2`.
fn without_redundancy(specifier: &str) -> String {
    let range =
        |clauses: &[&str]| clauses.join(",").parse::<VersionSpecifiers>().ok().map(Ranges::from);
    let mut kept: Vec<_> = specifier.split(',').collect();
    let whole = range(&kept);
    for index in (0..kept.len()).rev() {
        let others = [&kept[..index], &kept[index + 1..]].concat();
        if range(&others) == whole {
            kept = others;
        }
    }
    kept.sort_by_key(|clause| !clause.starts_with('>'));
    kept.join(",")
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, self.specifier)
    }
}

impl From<String> for Dependency {
    fn from(text: String) -> Self {
        let (name, specifier) =
            text.split_at(text.find(['<', '>', '=', '!', '~']).unwrap_or(text.len()));
        Self { name: name.into(), specifier: specifier.into() }
    }
}

impl From<Dependency> for String {
    fn from(dependency: Dependency) -> Self {
        dependency.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_intersect() {
        for (a, b, both) in [
            ("t>=2", "t==2.9.1", Some("t==2.9.1")),
            ("t", "t<3", Some("t<3")),
            ("t>=2", "t<3", Some("t>=2,<3")),
            ("t>=1.26,<2.7", "t>=2.0.2", Some("t>=2.0.2,<2.7")),
            ("t==2.9.1", "t==2.9.1+cu128", Some("t==2.9.1+cu128")),
            ("t>=2.10,<2.12", "t==2.9.1", None),
            ("t==5.6.0.post5", "t==5.6.0.post6", None),
        ] {
            let merged = Dependency::from(a.to_owned()).and(&b.to_owned().into());
            assert_eq!(merged.map(String::from).as_deref(), both, "{a} and {b}");
        }
    }
}
