//! Which build of `common_ops` the installed sgl_kernel picks for a GPU, and where each one is.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::loader::open_file;
use crate::arch::Sm;
use crate::formats::elf::Library;
use crate::formats::text;
use crate::survey::Vars;
use crate::survey::integrity::payload::Manifest;

const HOPPER: &str = "sm90";
const OTHERS: &str = "sm100";
/// The package's own folder, which every loader falls back on.
const FLAT: &str = ".";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SglKernel {
    pub rule: Rule,
    pub builds: Vec<Build>,
}

/// How the installed loader chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// Exactly SM90 gets `sm90/`, and everything else `sm100/`.
    HopperOnly,
    /// Everything below SM100 gets `sm90/`.
    BelowBlackwell,
    /// There is one build.
    Single,
    #[default]
    Unrecognised,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Build {
    pub folder: String,
    pub presence: Presence,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Installed,
    /// In the payload, and there is a copy from an earlier import.
    Unpacked,
    Packed,
    #[default]
    Absent,
}

impl Build {
    /// The folder of the build that is read for this one: `sm90`, if this one is still packed.
    pub fn judged_by(&self) -> &str {
        if self.presence == Presence::Packed { HOPPER } else { &self.folder }
    }

    pub fn file_name(&self) -> String {
        format!("sgl_kernel/{}/common_ops.abi3.so", self.folder).replace("/./", "/")
    }
}

impl SglKernel {
    /// The build that a GPU, or a machine with none, gets.
    pub fn chosen(&self, sm: Option<Sm>) -> Option<&Build> {
        let folder = match (self.rule, sm) {
            (Rule::Unrecognised, _) => return None,
            (Rule::Single, _) => FLAT,
            (Rule::HopperOnly, Some(Sm(90))) | (Rule::BelowBlackwell, Some(Sm(..100))) => HOPPER,
            _ => OTHERS,
        };
        let present =
            |folder| self.build(folder).filter(|build| build.presence != Presence::Absent);
        present(folder).or_else(|| present(FLAT)).or_else(|| self.build(folder))
    }

    fn build(&self, folder: &str) -> Option<&Build> {
        self.builds.iter().find(|build| build.folder == folder)
    }
}

/// The manifest of the payload, if the loader in `package` would unpack one.
pub fn payload_manifest(package: &Path) -> Option<Manifest> {
    let needed = loader_source(package).contains("materialize_binary")
        && common_ops(&package.join(OTHERS)).is_none();
    needed.then(|| Manifest::read(package))?
}

/// The facts, and the file of each build that can be read.
pub fn survey(
    package: &Path,
    manifest: Option<&Manifest>,
    vars: &Vars,
) -> (SglKernel, Vec<(&'static str, PathBuf)>) {
    let mut facts = SglKernel { rule: rule(&loader_source(package)), builds: Vec::new() };
    let mut files = Vec::new();
    for folder in [OTHERS, HOPPER, FLAT] {
        let installed =
            common_ops(&if folder == FLAT { package.into() } else { package.join(folder) });
        let (presence, file) = match (installed, manifest.filter(|_| folder == OTHERS)) {
            (Some(file), _) => (Presence::Installed, Some(file)),
            (None, None) => (Presence::Absent, None),
            // A damaged copy is of no account, since the import unpacks a new one.
            (None, Some(manifest)) => match manifest
                .unpacked("sm100/common_ops.abi3.so", vars)
                .filter(|file| is_whole(file))
            {
                Some(file) => (Presence::Unpacked, Some(file)),
                None => (Presence::Packed, None),
            },
        };
        facts.builds.push(Build { folder: folder.into(), presence });
        files.extend(file.map(|file| (folder, file)));
    }
    (facts, files)
}

fn is_whole(file: &Path) -> bool {
    open_file(file).is_ok_and(|file| Library::read(file).is_ok())
}

fn common_ops(folder: &Path) -> Option<PathBuf> {
    let names =
        folder.read_dir().ok()?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    names
        .filter(|name| name.starts_with("common_ops.") && name.ends_with(".so"))
        .min()
        .map(|name| folder.join(name))
}

/// Older releases have the loader in `__init__.py`.
fn loader_source(package: &Path) -> String {
    ["__init__.py", "load_utils.py"]
        .map(|name| text::read(package.join(name), 1 << 20).unwrap_or_default())
        .concat()
}

fn rule(source: &str) -> Rule {
    let lines: Vec<&str> = source
        .lines()
        .filter_map(|line| line.split('#').next())
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    let choices: Vec<(&str, &str)> = lines
        .windows(2)
        .filter_map(|pair| {
            Some((pair[0], pair[1].strip_prefix("ops_subdir = ")?.trim_matches(['"', '\''])))
        })
        .collect();
    match choices.as_slice() {
        [] if lines
            .iter()
            .any(|line| line.starts_with("from ") && line.ends_with(" import common_ops")) =>
        {
            Rule::Single
        }
        [(condition, HOPPER), rest @ ..]
            if !rest.is_empty() && rest.iter().all(|(_, folder)| *folder == OTHERS) =>
        {
            match condition.replace("compute_capability is not None and ", "").as_str() {
                "if compute_capability == 90:" => Rule::HopperOnly,
                "if compute_capability < 100:" => Rule::BelowBlackwell,
                _ => Rule::Unrecognised,
            }
        }
        _ => Rule::Unrecognised,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder_for(condition: &str, sm: Option<u32>) -> Option<String> {
        let source = format!(
            "if {condition}:  # why\n    ops_subdir = \"sm90\"\nelse:\n    ops_subdir = \"sm100\"\n"
        );
        let builds = [HOPPER, OTHERS]
            .map(|folder| Build { folder: folder.into(), presence: Presence::Installed });
        let facts = SglKernel { rule: rule(&source), builds: builds.into() };
        facts.chosen(sm.map(Sm)).map(|build| build.folder.clone())
    }

    #[test]
    fn follows_both_historical_rules_and_guesses_no_other() {
        let folders = |condition| {
            [Some(89), Some(90), Some(120), None].map(|sm| folder_for(condition, sm).unwrap())
        };
        assert_eq!(folders("compute_capability == 90"), [OTHERS, HOPPER, OTHERS, OTHERS]);
        assert_eq!(
            folders("compute_capability is not None and compute_capability < 100"),
            [HOPPER, HOPPER, OTHERS, OTHERS]
        );
        assert_eq!(folder_for("compute_capability in (89, 90)", Some(89)), None);
        assert_eq!(rule("from sgl_kernel import common_ops\n"), Rule::Single);
    }
}
