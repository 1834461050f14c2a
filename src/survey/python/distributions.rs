//! The installed distributions, from their metadata folders on the search path.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use pep440_rs::Version;
use serde::{Deserialize, Serialize};

use super::{Dependency, Python, requirements};
use crate::formats::dist_info::{self, Metadata};
use crate::formats::text;

const METADATA_LIMIT: u64 = 4 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Distribution {
    /// Normalised: `sgl-kernel`.
    pub name: String,
    pub version: String,
    /// The path of its .dist-info or .egg-info.
    pub info: String,
    pub installer: String,
    /// The folder or URL that it was installed from, if not an index.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub editable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requires_python: Option<String>,
    /// The requirements that apply here: markers are evaluated, with the extras that others ask for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<Dependency>,
}

impl Distribution {
    pub fn parsed_version(&self) -> Option<Version> {
        self.version.parse().ok()
    }

    /// The folder of the search path that holds it.
    pub fn site(&self) -> PathBuf {
        text::to_path(&self.info).parent().map(Path::to_owned).unwrap_or_default()
    }

    /// `torch==2.9.1`.
    pub fn pin(&self) -> String {
        format!("{}=={}", self.name, self.version)
    }
}

impl std::fmt::Display for Distribution {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.name, self.version)
    }
}

pub fn installed(python: &Python) -> Vec<Distribution> {
    let mut seen = std::collections::HashSet::new();
    // A venv's lib64 is a link to its lib, and both can be on the path.
    let folders = python.folders();
    let folders =
        folders.filter(|folder| folder.canonicalize().is_ok_and(|real| seen.insert(real)));
    let (mut distributions, declared): (Vec<_>, Vec<_>) =
        folders.flat_map(|folder| info_folders(&folder)).filter_map(|info| read(&info)).unzip();
    requirements::resolve(python, &mut distributions, &declared);
    distributions
}

fn info_folders(site: &Path) -> Vec<PathBuf> {
    let entries = site.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let is_info = |path: &PathBuf| {
        // pip renames a folder to `~name` while it uninstalls, and leaves it when interrupted.
        let abandoned =
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"~"));
        !abandoned && path.extension().is_some_and(|kind| kind == "dist-info" || kind == "egg-info")
    };
    let mut folders: Vec<_> = entries.filter(is_info).collect();
    folders.sort();
    folders
}

fn read(info: &Path) -> Option<(Distribution, Vec<String>)> {
    let candidates = [info.join("METADATA"), info.join("PKG-INFO"), info.to_owned()];
    let file = File::open(candidates.iter().find(|path| path.is_file())?).ok()?;
    let Metadata { name, version, requires_python, requires } =
        dist_info::metadata(BufReader::new(file.take(METADATA_LIMIT)));
    let small = |name: &str| text::read(info.join(name), 64 << 10).unwrap_or_default();
    let direct: serde_json::Value =
        serde_json::from_str(&small("direct_url.json")).unwrap_or_default();
    let distribution = Distribution {
        name: Some(name).filter(|name| !name.is_empty())?,
        version,
        info: text::of_path(info),
        installer: small("INSTALLER").trim().into(),
        origin: direct["url"].as_str().map(Into::into),
        editable: direct["dir_info"]["editable"] == true,
        requires_python,
        requires: Vec::new(),
    };
    Some((distribution, requires))
}
