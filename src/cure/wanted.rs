//! What the fixes want of one Python package, and whether two such wishes can both be met.

use std::collections::BTreeSet;
use std::fmt;

use pep440_rs::{Version, VersionSpecifier};
use pep508_rs::{Requirement, VersionOrUrl};

use crate::report::Action;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wanted {
    pub name: String,
    pub actions: BTreeSet<Action>,
    pub index: Option<String>,
    extras: BTreeSet<String>,
    specifiers: Vec<VersionSpecifier>,
}

impl Wanted {
    /// `None` for what is not a name with versions, such as a path or an address.
    pub fn parse(action: Action, requirement: &str, index: Option<&str>) -> Option<Self> {
        let requirement: Requirement = requirement.parse().ok()?;
        let specifiers = match requirement.version_or_url {
            Some(VersionOrUrl::VersionSpecifier(specifiers)) => specifiers.to_vec(),
            Some(VersionOrUrl::Url(_)) => return None,
            None => Vec::new(),
        };
        Some(Self {
            name: requirement.name.to_string(),
            actions: [action].into(),
            index: index.map(String::from),
            extras: requirement.extras.iter().map(ToString::to_string).collect(),
            specifiers,
        })
    }

    /// Whether the package is to be absent in the end.
    pub fn is_removal(&self) -> bool {
        self.actions.iter().all(|&action| action == Action::Uninstall)
    }

    pub fn allows(&self, version: &Version) -> bool {
        self.specifiers.iter().all(|specifier| specifier.contains(version))
    }

    pub fn pin(&mut self, version: Version) {
        self.specifiers = vec![VersionSpecifier::equals_version(version)];
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        let two_indexes =
            self.index.is_some() && other.index.is_some() && self.index != other.index;
        self.name == other.name
            && (self.is_removal() != other.is_removal()
                || two_indexes
                || !self.share_a_version(other))
    }

    /// If two ranges meet, they meet at or just above a version that one of them names, or at 0.
    fn share_a_version(&self, other: &Self) -> bool {
        let named = self.specifiers.iter().chain(&other.specifiers).map(VersionSpecifier::version);
        let just_above = |version: &Version| Version::new([version.release(), &[0, 0, 1]].concat());
        let mut candidates = named
            .flat_map(|version| [version.clone(), just_above(version)])
            .chain([Version::new([0])]);
        candidates.any(|version| self.allows(&version) && other.allows(&version))
    }

    pub fn absorb(&mut self, other: Self) {
        self.actions.extend(other.actions);
        self.extras.extend(other.extras);
        self.index = self.index.take().or(other.index);
        for specifier in other.specifiers {
            if !self.specifiers.contains(&specifier) {
                self.specifiers.push(specifier);
            }
        }
        // Either of the other installs already does what this one would.
        if self.actions.contains(&Action::Install) || self.actions.contains(&Action::Reinstall) {
            self.actions.remove(&Action::InstallAlone);
        }
    }
}

/// As a requirement: `ktransformers[sglang]>=0.7,<0.8`.
impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        if !self.extras.is_empty() {
            write!(f, "[{}]", Vec::from_iter(self.extras.iter().cloned()).join(","))?;
        }
        f.write_str(&self.specifiers.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conflict(a: &str, b: &str) -> bool {
        let wanted = |text| Wanted::parse(Action::Install, text, None).unwrap();
        assert_eq!(wanted(a).conflicts_with(&wanted(b)), wanted(b).conflicts_with(&wanted(a)));
        wanted(a).conflicts_with(&wanted(b))
    }

    #[test]
    fn ranges_conflict_only_where_no_version_fits_both() {
        assert!(conflict("torch==2.9.1", "Torch>=2.10,<2.12"));
        assert!(conflict("a<2", "a>=2"));
        assert!(conflict("a~=4.51.0", "a==5.*"));
        assert!(!conflict("a>1", "a<1.0.1"));
        assert!(!conflict("a<2", "a<1"));
        assert!(!conflict("a>0.6.2.post1", "a!=0.7"));
        assert!(!conflict("torch==2.9.1", "torch==2.9.1+cu128"));
        assert!(!conflict("a==1", "b==2"));
    }
}
