//! Which compiler each part of the stack calls, and its version.

use std::cmp::Reverse;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use pep440_rs::Version;
use serde::{Deserialize, Serialize};

use super::Settings;
use super::search::{self, Location, Search};
use crate::process::{self, Finished};
use crate::survey::Fact;

const QUESTION_DEADLINE: Duration = Duration::from_secs(10);

/// A program that tells its version: a C or C++ compiler, or CMake.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Compiler {
    /// `gcc`, `clang`, `cmake`, or else the name that it gives itself.
    pub name: String,
    pub version: Option<Version>,
    pub path: Location,
    /// What follows the program in a value such as `CC="ccache gcc"`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<String>,
}

impl Compiler {
    /// The first GCC with `<barrier>` and AVX-VNNI, which every build of kt-kernel includes.
    pub const OLDEST_GCC: u64 = 11;

    pub fn major(&self) -> Option<u64> {
        self.version.as_ref()?.release().first().copied()
    }

    pub fn is_before(&self, release: &[u64]) -> bool {
        self.version.as_ref().is_some_and(|version| *version < Version::new(release))
    }

    pub fn is_too_old(&self) -> bool {
        self.name == "gcc" && self.is_before(&[Self::OLDEST_GCC])
    }

    /// A command whose messages are in English, so that they can be read here and searched for.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&*self.path);
        command.args(&self.arguments).env("LC_ALL", "C");
        command
    }
}

impl fmt::Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.version {
            Some(version) => write!(f, "{} {version}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

pub fn for_c(search: &Search) -> Fact<Compiler> {
    named_by(search, "CC").unwrap_or_else(|| first_of(search, &["cc", "gcc", "clang"]))
}

/// kt-kernel's CMakeLists.txt forces the system's GCC where there is one, whatever CXX says.
pub fn for_cmake(search: &Search, settings: &Settings) -> Fact<Compiler> {
    if settings.uses_conda_toolchain() {
        search.conda_cxx().map_or(Fact::Absent, |path| identify(path, Vec::new()))
    } else if Path::new("/usr/bin/gcc").exists() && Path::new("/usr/bin/g++").exists() {
        first_of(search, &["/usr/bin/g++"])
    } else {
        named_by(search, "CXX").unwrap_or_else(|| first_of(search, &["c++", "g++", "clang++"]))
    }
}

/// CMake hands nvcc CUDAHOSTCXX; flashinfer, while serving, hands it CC.
pub fn for_nvcc(search: &Search, building: bool) -> Fact<Compiler> {
    named_by(search, if building { "CUDAHOSTCXX" } else { "CC" })
        .or_else(|| named_by(search, "NVCC_CCBIN"))
        .unwrap_or_else(|| first_of(search, &["gcc"]))
}

/// Triton runs CC as one word, and knows no `cc`.
pub fn for_triton(search: &Search) -> Option<Location> {
    match std::env::var_os("CC") {
        Some(value) => search.program(value),
        None => search.first(&["gcc", "clang"]),
    }
}

pub fn dangling(search: &Search) -> Vec<String> {
    let is_dangling = |name: &&str| setting(search, name).is_some_and(|found| found.is_err());
    ["CC", "CXX", "CUDAHOSTCXX"].into_iter().filter(is_dangling).map(String::from).collect()
}

/// The system's, conda's and Red Hat's side-by-side GCCs, newest first.
pub fn alternatives(search: &Search) -> Vec<Compiler> {
    // WSL puts Windows' folders on PATH, and listing them takes seconds.
    let folders = search.folders.iter().filter(|folder| !folder.starts_with("/mnt/c"));
    let numbered = folders.flat_map(|folder| search::starting_with(folder, "g++-"));
    let numbered = numbered.filter(|(_, rest)| rest.parse::<u32>().is_ok()).map(|(path, _)| path);
    let toolsets = search::starting_with("/opt/rh", "gcc-toolset-").into_iter();
    let paths = numbered
        .chain(toolsets.map(|(folder, _)| folder.join("root/usr/bin/g++")))
        .chain(search.conda_cxx().map(|found| found.0))
        .chain([PathBuf::from("/usr/bin/g++")]);
    let mut compilers: Vec<_> = search::distinct(paths)
        .into_iter()
        .filter_map(|path| identify(search.program(path)?, Vec::new()).get().cloned())
        .collect();
    compilers.sort_by_key(|compiler| Reverse(compiler.version.clone()));
    compilers
}

pub fn first_of(search: &Search, names: &[&str]) -> Fact<Compiler> {
    search.first(names).map_or(Fact::Absent, |path| identify(path, Vec::new()))
}

fn named_by(search: &Search, variable: &str) -> Option<Fact<Compiler>> {
    Some(match setting(search, variable)? {
        Ok((path, arguments)) => identify(path, arguments),
        Err(cause) => Fact::Failed(cause),
    })
}

/// The program and arguments in a variable: a path, spaces and all, or else a command line.
fn setting(search: &Search, variable: &str) -> Option<Result<(Location, Vec<String>), String>> {
    let value = std::env::var_os(variable).filter(|value| !value.is_empty())?;
    let command_line = || {
        let words = shlex::split(value.to_str()?)?;
        let (program, arguments) = words.split_first()?;
        Some((search.program(program)?, arguments.to_vec()))
    };
    let found = search.program(&value).map(|path| (path, Vec::new())).or_else(command_line);
    Some(found.ok_or_else(|| format!("{variable}={} names no program", value.display())))
}

fn identify(path: Location, arguments: Vec<String>) -> Fact<Compiler> {
    let unnamed = Compiler { path, arguments, ..Compiler::default() };
    let identified = answer(unnamed.command().arg("--version")).map(|banner| {
        let file_name = unnamed.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        match banner.lines().find_map(read_banner) {
            Some((name, version)) => Compiler { name, version: Some(version), ..unnamed },
            None => Compiler { name: file_name, ..unnamed },
        }
    });
    identified.into()
}

/// What a program prints when asked a quick question, or a sentence on why it did not.
pub(super) fn answer(command: &mut Command) -> Result<String, String> {
    let program = command.get_program().display().to_string();
    match process::run(command, QUESTION_DEADLINE) {
        Ok(finished) if finished.succeeded() => Ok(finished.stdout),
        Ok(finished) => Err(format!("{program} {}", finished.failure())),
        Err(error) => Err(format!("{program} could not start: {error}")),
    }
}

/// Reads `c++ (Debian 12.2.0-14) 12.2.0` and `Ubuntu clang version 14.0.0-1ubuntu1`.
fn read_banner(line: &str) -> Option<(String, Version)> {
    let (name, rest) = if let Some((before, rest)) = line.split_once(" version ") {
        let program = before.rsplit(' ').next()?;
        (["clang", "cmake"].into_iter().find(|name| program.starts_with(name))?, rest)
    } else {
        let (program, rest) = line.split_once(" (")?;
        let is_gcc = ["cc", "c++", "g++"].iter().any(|name| program.contains(name));
        (is_gcc.then_some("gcc")?, rest.split_once(") ")?.1)
    };
    let digits = rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    Some((name.into(), digits.parse().ok()?))
}

/// The few lines of a compiler's output that say why it failed.
pub fn complaints(finished: &Finished) -> Vec<String> {
    let lines = || finished.stderr.lines().chain(finished.stdout.lines()).map(str::trim);
    let is_complaint = |line: &&str| {
        let line = line.to_ascii_lowercase();
        ["error", "fatal", "cannot", "no such file"].iter().any(|word| line.contains(word))
    };
    let mut shown: Vec<_> = lines().filter(is_complaint).take(3).collect();
    if shown.is_empty() {
        shown.extend(finished.stderr.lines().map(str::trim).rfind(|line| !line.is_empty()));
    }
    shown.into_iter().map(|line| format!("{line:.300}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn banners_of_each_vendor_are_read() {
        for (banner, read) in [
            ("cc (Ubuntu 11.4.0-1ubuntu1~22.04) 11.4.0", Some("gcc 11.4.0")),
            ("g++ (GCC) 8.5.0 20210514 (Red Hat 8.5.0-22)", Some("gcc 8.5.0")),
            ("x86_64-conda-linux-gnu-c++ (conda-forge gcc 14.3.0-4) 14.3.0", Some("gcc 14.3.0")),
            ("Ubuntu clang version 14.0.0-1ubuntu1.1", Some("clang 14.0.0")),
            ("cmake version 3.22.1", Some("cmake 3.22.1")),
            ("cmake3 version 3.17.5", Some("cmake 3.17.5")),
            ("Loading module version 4.2", None),
            ("Copyright (C) 2022 Free Software Foundation, Inc.", None),
        ] {
            let found = read_banner(banner).map(|(name, version)| format!("{name} {version}"));
            assert_eq!(found.as_deref(), read, "{banner}");
        }
    }
}
