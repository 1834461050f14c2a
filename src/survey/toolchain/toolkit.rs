//! One CUDA toolkit, as its nvcc and its headers describe it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::compiler::answer;
use super::{Compiler, Location};
use crate::arch::{CudaVersion, GpuTarget, Sm};
use crate::formats::text;
use crate::process;

/// Where NVIDIA's installers, conda, the wheels and Debian keep things, under a toolkit's root.
const INCLUDE_FOLDERS: &[&str] = &["include", "targets/x86_64-linux/include"];
pub(super) const LIBRARY_FOLDERS: &[&str] =
    &["lib64", "lib", "targets/x86_64-linux/lib", "lib/x86_64-linux-gnu"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Toolkit {
    pub nvcc: Location,
    /// What CUDA_HOME should be.
    pub root: Location,
    pub version: CudaVersion,
    /// What nvcc lists; empty before CUDA 11.1, which cannot.
    pub sms: Vec<Sm>,
    /// The newest major version of GCC that its headers accept.
    pub newest_gcc: Option<u64>,
    /// The files that it lacks, of those that kt-kernel's build needs.
    pub lacks: Vec<String>,
}

impl Toolkit {
    pub fn compiles(&self, target: GpuTarget) -> bool {
        release_compiles(self.version, &self.sms, target)
    }

    pub fn accepts(&self, host: &Compiler) -> bool {
        let newest = self.newest_gcc.filter(|_| host.name == "gcc");
        newest.zip(host.major()).is_none_or(|(newest, major)| major <= newest)
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&*self.nvcc);
        command.env("LC_ALL", "C");
        command
    }
}

impl fmt::Display for Toolkit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nvcc {}", self.version)
    }
}

/// Whether a compiler of this release, which lists these SMs, takes a target. No list tells of the
/// suffixes, so the release decides those.
pub fn release_compiles(release: CudaVersion, listed: &[Sm], target: GpuTarget) -> bool {
    let new_enough = target.first_cuda().map(|first| first <= release);
    match listed {
        [] => new_enough == Some(true),
        _ => listed.contains(&target.sm) && new_enough != Some(false),
    }
}

pub fn describe(nvcc: &Path) -> Result<Toolkit, String> {
    // nvcc looks for its files beside the name that it was called by, so a link to it is no use.
    let real = nvcc.canonicalize().ok().filter(|real| nvcc.is_symlink() && real.ends_with("nvcc"));
    let nvcc = real.unwrap_or_else(|| nvcc.to_owned());
    let mut toolkit =
        Toolkit { root: Location(root_above(&nvcc)), nvcc: Location(nvcc), ..Toolkit::default() };

    let banner = answer(toolkit.command().arg("--version"))?;
    toolkit.version =
        release(&banner).ok_or_else(|| format!("{} did not tell its version", toolkit.nvcc))?;
    let listed = answer(toolkit.command().arg("--list-gpu-code")).unwrap_or_default();
    let names = listed.lines().filter(|line| line.starts_with("sm_"));
    toolkit.sms = names.filter_map(|name| name.parse().ok()).collect();

    if !has_headers(&toolkit.root)
        && let Some(root) = root_behind_wrapper(&toolkit)
    {
        toolkit.root = Location(root);
    }
    let config = find(&toolkit.root, INCLUDE_FOLDERS, "crt/host_config.h");
    let config = config.and_then(|path| text::read(path, 1 << 20).ok());
    toolkit.newest_gcc = config.as_deref().and_then(newest_gcc);
    toolkit.lacks = lacks(&toolkit.root);
    Ok(toolkit)
}

pub(super) fn root_above(nvcc: &Path) -> PathBuf {
    nvcc.ancestors().nth(2).unwrap_or(Path::new("/")).to_owned()
}

/// Asks as CMake does: given a file that it cannot compile, nvcc prints its settings and fails.
fn root_behind_wrapper(toolkit: &Toolkit) -> Option<PathBuf> {
    let asked = process::run(toolkit.command().args(["-v", "__none"]), Duration::from_secs(10));
    let settings = asked.ok()?.stderr;
    let top = settings.lines().find_map(|line| line.strip_prefix("#$ TOP="))?;
    Path::new(top).canonicalize().ok()
}

pub(super) fn has_headers(root: &Path) -> bool {
    find(root, INCLUDE_FOLDERS, "cuda_runtime.h").is_some()
}

fn find(root: &Path, folders: &[&str], name: &str) -> Option<PathBuf> {
    folders.iter().map(|folder| root.join(folder).join(name)).find(|path| path.exists())
}

/// CMake's FindCUDAToolkit requires libcudart.so, and kt-kernel's vendors/cuda.h the headers.
fn lacks(root: &Path) -> Vec<String> {
    // NVIDIA's HPC SDK keeps cuBLAS in a tree of its own.
    let in_hpc_sdk = root.ancestors().take(3).any(|folder| folder.join("math_libs").is_dir());
    let files = [
        (INCLUDE_FOLDERS, "cuda_runtime.h"),
        (LIBRARY_FOLDERS, "libcudart.so"),
        (INCLUDE_FOLDERS, "cublas_v2.h"),
    ];
    let needed = &files[..if in_hpc_sdk { 2 } else { 3 }];
    let missing = needed.iter().filter(|(folders, name)| find(root, folders, name).is_none());
    missing.map(|(_, name)| name.to_string()).collect()
}

/// From `Cuda compilation tools, release 12.8, V12.8.93`.
fn release(banner: &str) -> Option<CudaVersion> {
    let version = |line: &str| line.split_once("release ")?.1.split_once(',')?.0.parse().ok();
    banner.lines().find_map(version)
}

/// From the `#error` of crt/host_config.h.
fn newest_gcc(host_config: &str) -> Option<u64> {
    host_config.split_once("gcc versions later than ")?.1.split(' ').next()?.parse().ok()
}
