//! Which release of a package has a name, and which releases the stack pins.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::pattern::Values;
use super::tables::{Cause, parse};
use super::template::fill;
use crate::report::Fix;

static RELEASES: LazyLock<Releases> =
    LazyLock::new(|| parse(include_str!("../knowledge/logs/releases.toml")));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Releases {
    added: Vec<Release>,
    removed: Vec<Release>,
    advice: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Release {
    package: String,
    version: String,
    names: Vec<String>,
}

/// A name that a release added or removed.
pub struct Change {
    name: String,
    release: &'static Release,
    added: bool,
}

pub fn change(cause: &Cause, values: &Values) -> Option<Change> {
    let name = fill(cause.dated.as_ref()?, values);
    let module = fill("{module|top}", values);
    let has_it = |release: &&Release| {
        release.names.contains(&name) && (module.is_empty() || module == release.package)
    };
    let added = RELEASES.added.iter().find(has_it);
    let release = added.or_else(|| RELEASES.removed.iter().find(has_it))?;
    Some(Change { name, release, added: added.is_some() })
}

/// What is known about the right version of the package that holds this module.
pub fn advice(module: &str) -> Option<&'static str> {
    RELEASES.advice.get(module).map(String::as_str)
}

impl Change {
    pub fn says(&self) -> String {
        let (name, Release { package, version, .. }) = (&self.name, self.release);
        if self.added {
            format!("the installed {package} is too old for this code: {name} came with {version}")
        } else {
            format!("the installed {package} is too new for this code: {version} removed {name}")
        }
    }

    /// It has no command, which could put stock transformers over the stack's fork.
    pub fn fix(&self) -> Fix {
        let Release { package, version, .. } = self.release;
        let pins = advice(package).map(|advice| format!("; {advice}")).unwrap_or_default();
        Fix::new(if self.added {
            format!("install {package}>={version}{pins}")
        } else {
            format!("install {package}<{version}, or update the code that uses it{pins}")
        })
    }
}
