//! The development files of hwloc and libnuma, looked for where CMake would look.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Settings;
use super::search::{self, Location, Search};
use crate::formats::text;
use crate::process;
use crate::process::worker::{self, Worker};
use crate::survey::Fact;

const LIBRARY_FOLDERS: [&str; 4] = ["lib/x86_64-linux-gnu", "lib64", "lib", "share"];
const SYSTEM_PREFIXES: [&str; 2] = ["/usr/local", "/usr"];

/// The pkg-config crate sets no deadline, so it is called in a child that has one.
pub const WORKER: Worker = Worker { name: "pkg-config", serve };

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Library {
    pub found: Fact<Flags>,
    /// Where it is, if the build would not find it: hwloc.pc's folder, or libnuma's prefix.
    pub out_of_reach: Option<Location>,
}

impl Library {
    pub fn is_missing(&self) -> bool {
        matches!(self.found, Fact::Absent) && self.out_of_reach.is_none()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Flags {
    pub version: Option<String>,
    /// The compiler's `-I` and `-L` flags.
    pub folders: Vec<String>,
}

pub struct Prefixes {
    /// CMAKE_PREFIX_PATH, which CMake hands to pkg-config too.
    named: Vec<PathBuf>,
    /// CMake also searches the prefix that it is installed in.
    of_cmake: Option<PathBuf>,
    /// Where users without root have these libraries.
    spare: Vec<PathBuf>,
}

impl Prefixes {
    pub fn new(search: &Search, settings: &Settings) -> Self {
        let defined = settings.cmake_value("CMAKE_PREFIX_PATH").unwrap_or_default();
        let mut named: Vec<_> = defined.split_terminator(';').map(text::to_path).collect();
        named.extend(search::path_list("CMAKE_PREFIX_PATH"));
        named.extend(search.conda.clone().filter(|_| settings.uses_conda_toolchain()));

        let mut spare: Vec<_> = search.conda.iter().chain(&search.prefix).cloned().collect();
        spare.extend(std::env::home_dir().map(|home| home.join(".local")));
        spare.extend(search::starting_with("/opt", "hwloc").into_iter().map(|(folder, _)| folder));
        let cmake = search.program("cmake");
        Self {
            named,
            spare,
            of_cmake: cmake.and_then(|path| Some(path.ancestors().nth(2)?.into())),
        }
    }
}

pub fn pkg_config(search: &Search) -> Option<Location> {
    let named = std::env::var_os("PKG_CONFIG").and_then(|name| search.program(name));
    named.or_else(|| search.first(&["pkg-config", "pkgconf"]))
}

fn pc_folders(prefixes: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<PathBuf> {
    let under = |prefix: &Path| LIBRARY_FOLDERS.map(|folder| prefix.join(folder).join("pkgconfig"));
    prefixes.into_iter().flat_map(|prefix| under(prefix.as_ref())).collect()
}

pub fn hwloc(pkg_config: Option<&Location>, prefixes: &Prefixes) -> Library {
    let holder =
        |folders: &[PathBuf]| folders.iter().find(|f| f.join("hwloc.pc").is_file()).cloned();
    let named = [search::path_list("PKG_CONFIG_PATH"), pc_folders(&prefixes.named)].concat();
    let system = pc_folders(SYSTEM_PREFIXES);
    let found = match pkg_config {
        Some(program) => ask_pkg_config(program, &named),
        // Told from the files, so that one run names both packages.
        None => holder(&named).or_else(|| holder(&system)).map(|_| Flags::default()).into(),
    };
    let spare = || holder(&pc_folders(&prefixes.spare)).or_else(|| holder(&system)).map(Location);
    Library { out_of_reach: matches!(found, Fact::Absent).then(spare).flatten(), found }
}

pub fn numa(prefixes: &Prefixes) -> Library {
    let flags = |prefix: &PathBuf| {
        let holds =
            |folder: &PathBuf| ["libnuma.so", "libnuma.a"].iter().any(|f| folder.join(f).exists());
        let folder = LIBRARY_FOLDERS.map(|name| prefix.join(name)).into_iter().find(holds)?;
        Some(Flags { version: None, folders: vec![flag("-L", &folder)] })
    };
    let system = SYSTEM_PREFIXES.map(PathBuf::from);
    let found = prefixes.named.iter().chain(&system).chain(&prefixes.of_cmake).find_map(flags);
    let spare = prefixes.spare.iter().find(|prefix| found.is_none() && flags(prefix).is_some());
    Library { out_of_reach: spare.cloned().map(Location), found: found.into() }
}

fn flag(option: &str, folder: &Path) -> String {
    format!("{option}{}", text::of_path(folder))
}

fn ask_pkg_config(program: &Location, folders: &[PathBuf]) -> Fact<Flags> {
    let ask = || -> anyhow::Result<Result<Fact<Flags>, String>> {
        let mut command = WORKER.command()?;
        command
            .env("PKG_CONFIG", &**program)
            .env("PKG_CONFIG_PATH", std::env::join_paths(folders)?);
        // The crate takes these for Cargo's, and conda's compilers set HOST.
        command.env_remove("HOST").env_remove("TARGET").env("LC_ALL", "C");
        Ok(process::run(&mut command, Duration::from_secs(10))?.reply())
    };
    let answer = ask().unwrap_or_else(|error| Err(format!("could not start: {error}")));
    answer.unwrap_or_else(|cause| Fact::Failed(format!("{program} {cause}")))
}

fn serve() -> anyhow::Result<()> {
    let probed = pkg_config::Config::new()
        .cargo_metadata(false)
        .env_metadata(false)
        .print_system_cflags(false)
        .print_system_libs(false)
        .probe("hwloc");
    let fact = match probed {
        Ok(hwloc) => {
            let includes = hwloc.include_paths.iter().map(|folder| flag("-I", folder));
            let links = hwloc.link_paths.iter().map(|folder| flag("-L", folder));
            Fact::Present(Flags {
                folders: includes.chain(links).collect(),
                version: Some(hwloc.version),
            })
        }
        Err(pkg_config::Error::ProbeFailure { output, .. }) if output.status.code() == Some(1) => {
            // hwloc.pc may be there, and require a package that is not.
            let said = String::from_utf8_lossy(&output.stderr);
            let unmet = said.lines().find(|line| line.contains("required by 'hwloc'"));
            unmet.map_or(Fact::Absent, |line| Fact::Failed(line.into()))
        }
        Err(pkg_config::Error::ProbeFailure { output, .. }) => {
            Fact::Failed(format!("pkg-config {}", process::End::from(output.status)))
        }
        Err(error) => {
            Fact::Failed(error.to_string().trim().lines().next().unwrap_or_default().into())
        }
    };
    Ok(worker::reply(&fact)?)
}
