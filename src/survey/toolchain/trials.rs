//! Trial compilations, which are a surer test than any version number.

use std::collections::BTreeMap;
use std::process::Command;
use std::thread::scope;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Compiler, Library, Toolchain, Toolkit, complaints};
use crate::arch::Variant;
use crate::formats::text;
use crate::process::{self, End, Scratch};
use crate::survey::joined;

const DEADLINE: Duration = Duration::from_secs(60);

/// A file's name and its text.
type Probe = (&'static str, &'static str);

macro_rules! probe {
    ($name:literal) => {
        ($name, include_str!(concat!("../../../probes/toolchain/", $name)))
    };
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trial {
    Passed,
    /// With the compiler's complaints.
    Failed(Vec<String>),
    #[default]
    NotRun,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trials {
    /// A shared library in C++20 with OpenMP.
    pub language: Trial,
    /// Every instruction set that `-march=native` turns on.
    pub native: Trial,
    pub variants: BTreeMap<Variant, Trial>,
    pub hwloc: Trial,
    pub numa: Trial,
    /// nvcc with its host compiler.
    pub nvcc: Trial,
}

pub fn run(toolchain: &Toolchain, building: bool) -> Trials {
    let toolkit = toolchain.cuda.toolkit.get();
    if !building {
        // Flags and wrappers can override the headers' limit, so a suspicion is put to the test.
        let host = toolchain.host_cxx.get();
        let suspect = toolkit.filter(|toolkit| host.is_some_and(|host| !toolkit.accepts(host)));
        let nvcc = suspect.map(|toolkit| nvcc(toolkit, toolchain, "CC", "-E"));
        return Trials { nvcc: nvcc.unwrap_or_default(), ..Trials::default() };
    }
    scope(|threads| {
        let nvcc = threads.spawn(|| toolkit.map(|kit| nvcc(kit, toolchain, "CUDAHOSTCXX", "-c")));
        let host = toolchain.cxx.get().map(|cxx| host_trials(cxx, toolchain));
        Trials { nvcc: joined(nvcc).unwrap_or_default(), ..host.unwrap_or_default() }
    })
}

fn host_trials(cxx: &Compiler, toolchain: &Toolchain) -> Trials {
    let instructions = |flags: &[&str]| {
        attempt(cxx.command().arg("-c").args(flags), probe!("instructions.cpp"), &[])
    };
    // kt-kernel finds numa.h only on the compiler's own path or on hwloc's.
    let of_hwloc = toolchain.hwloc.found.get().map(|flags| &flags.folders[..]).unwrap_or_default();
    let link = |library: &Library, probe, name| {
        let Some(flags) = library.found.get() else { return Trial::NotRun };
        let folders = flags.folders.iter().chain(of_hwloc).map(|flag| text::to_path(flag));
        attempt(cxx.command().args(["-shared", "-fPIC"]).args(folders), probe, &[name])
    };
    let language = ["-std=c++20", "-fopenmp", "-shared", "-fPIC"];
    Trials {
        language: attempt(cxx.command().args(language), probe!("language.cpp"), &[]),
        native: instructions(&["-march=native"]),
        variants: Variant::ALL.map(|variant| (variant, instructions(&flags(variant)))).into(),
        hwloc: link(&toolchain.hwloc, probe!("hwloc.cpp"), "-lhwloc"),
        numa: link(&toolchain.numa, probe!("numa.cpp"), "-lnuma"),
        nvcc: Trial::NotRun,
    }
}

/// The flags that kt-kernel's CMakeLists.txt gives a variant.
fn flags(variant: Variant) -> Vec<&'static str> {
    const ADDED: [&[&str]; 6] = [
        &["-mavx2", "-mfma", "-mf16c"],
        &["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"],
        &["-mavx512vnni"],
        &["-mavx512vbmi"],
        &["-mavx512bf16"],
        &["-mamx-tile", "-mamx-bf16", "-mamx-int8"],
    ];
    ADDED[..=variant as usize].concat()
}

fn nvcc(toolkit: &Toolkit, toolchain: &Toolchain, host_variable: &str, step: &str) -> Trial {
    let mut command = toolkit.command();
    command.args([step, "-std=c++17"]);
    if let (Some(_), Some(host)) = (toolchain.settings.get(host_variable), toolchain.host_cxx.get())
    {
        command.arg("-ccbin").arg(&*host.path);
    }
    attempt(&mut command, probe!("device.cu"), &[])
}

fn attempt(command: &mut Command, (name, source): Probe, libraries: &[&str]) -> Trial {
    let Ok(scratch) = Scratch::new() else { return Trial::NotRun };
    if std::fs::write(scratch.path().join(name), source).is_err() {
        return Trial::NotRun;
    }
    command
        .args([name, "-o", "out"])
        .args(libraries)
        .current_dir(scratch.path())
        .env("TMPDIR", ".");
    match process::run(command, DEADLINE) {
        Ok(finished) if finished.succeeded() => Trial::Passed,
        Ok(finished) => {
            let mut lines = complaints(&finished);
            if lines.is_empty() || !matches!(finished.end, End::Exited(_)) {
                lines.push(format!("the compiler {}", finished.end));
            }
            Trial::Failed(lines)
        }
        Err(error) => Trial::Failed(vec![format!("the compiler could not start: {error}")]),
    }
}
