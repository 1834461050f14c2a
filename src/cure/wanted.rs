//! What the fixes want of one Python package, and whether two such wishes can both be met.

use std::collections::BTreeSet;
use std::fmt;

use pep508_rs::{Requirement, VersionOrUrl};

use crate::formats::requirement::Dependency;
use crate::report::Action;

#[derive(Clone, Debug)]
pub struct Wanted {
    pub package: Dependency,
    pub actions: BTreeSet<Action>,
    pub index: Option<String>,
    extras: BTreeSet<String>,
}

impl Wanted {
    /// `None` for what is not a name with versions, such as a path or an address.
    pub fn parse(action: Action, requirement: &str, index: Option<&str>) -> Option<Self> {
        let requirement: Requirement = requirement.parse().ok()?;
        let specifier = match requirement.version_or_url {
            Some(VersionOrUrl::VersionSpecifier(range)) => range.to_string().replace(' ', ""),
            Some(VersionOrUrl::Url(_)) => return None,
            None => String::new(),
        };
        Some(Self {
            package: Dependency { name: requirement.name.to_string(), specifier },
            actions: [action].into(),
            index: index.map(String::from),
            extras: requirement.extras.iter().map(ToString::to_string).collect(),
        })
    }

    pub fn name(&self) -> &str {
        &self.package.name
    }

    /// Whether the package is to be absent in the end.
    pub fn is_removal(&self) -> bool {
        self.actions.iter().all(|&action| action == Action::Uninstall)
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        let two_indexes =
            self.index.is_some() && other.index.is_some() && self.index != other.index;
        let no_version = self.package.and(&other.package).is_none();
        self.name() == other.name()
            && (self.is_removal() != other.is_removal() || two_indexes || no_version)
    }

    pub fn absorb(&mut self, other: Self) {
        self.package = self.package.and(&other.package).unwrap_or(other.package);
        self.actions.extend(other.actions);
        self.extras.extend(other.extras);
        self.index = self.index.take().or(other.index);
        // Either of the other installs already does what this one would.
        if self.actions.contains(&Action::Install) || self.actions.contains(&Action::Reinstall) {
            self.actions.remove(&Action::InstallAlone);
        }
    }
}

/// As a requirement: `ktransformers[sglang]>=0.7,<0.8`.
impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        if !self.extras.is_empty() {
            write!(f, "[{}]", Vec::from_iter(self.extras.iter().cloned()).join(","))?;
        }
        f.write_str(&self.package.specifier)
    }
}
