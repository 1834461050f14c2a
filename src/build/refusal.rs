//! Says why no compiler at hand can make a target, and which can.

use super::compilers::{Compilers, FIRST_FP8, Preference};
use super::{Store, pages};
use crate::arch::{CudaVersion, GpuTarget, Sm, Target};
use crate::checks::toolchain::packages;
use crate::report::{Finding, Fix};
use crate::survey::{Fact, Snapshot};
use crate::words::list;

/// CUDA 13 dropped what is older.
const OLDEST_IN_13: Sm = Sm(75);
const OLDEST_IN_12: Sm = Sm(50);

pub fn explain(
    target: Target,
    compilers: &Compilers,
    snapshot: &Snapshot,
    store: &Store,
) -> Finding {
    match target.gpu() {
        Some(target) => for_gpu(target, compilers, snapshot, store),
        None => for_cpu(target, compilers),
    }
}

fn for_cpu(target: Target, compilers: &Compilers) -> Finding {
    let finding = pages::NO_COMPILER.error(target, format!("no working C compiler for {target}"));
    match &compilers.c {
        Fact::Failed(cause) => finding.evidence(cause).fix(Fix::new("name a working one in CC")),
        _ => finding
            .evidence("CC is unset, and PATH has no cc, gcc or clang")
            .fix(Fix::new("install one").system([packages::C_COMPILER])),
    }
}

fn for_gpu(
    target: GpuTarget,
    compilers: &Compilers,
    snapshot: &Snapshot,
    store: &Store,
) -> Finding {
    let able = able_releases(target, compilers);
    let takes = match &able {
        Some(Releases::From(first)) => format!("it takes CUDA {first} or later"),
        Some(Releases::Only12) => "CUDA 13 dropped it, so it takes CUDA 12".into(),
        None => "no CUDA release that kt knows of has it".into(),
    };
    let finding = if compilers.cuda.is_empty() {
        let kind = match compilers.preference {
            Preference::Auto => "NVRTC or nvcc",
            Preference::Nvrtc => "NVRTC",
            Preference::Nvcc => "nvcc",
        };
        pages::NO_COMPILER.error(target, format!("no working {kind} for {target}: {takes}"))
    } else {
        let at_hand = list(&compilers.cuda);
        pages::UNSUPPORTED.error(target, format!("{at_hand} cannot compile for {target}: {takes}"))
    };
    let listings =
        compilers.cuda.iter().map(|cuda| format!("{} lists {}", cuda.path, list(&cuda.sms)));
    let fix = match able {
        _ if compilers.preference == Preference::Nvcc => {
            Fix::new("point CUDA_HOME at a toolkit that has it, or leave out --compiler nvcc")
        }
        Some(releases) => get_nvrtc(target, &releases, snapshot, store),
        None => {
            Fix::new("check the target against `nvidia-smi --query-gpu=compute_cap --format=csv`")
        }
    };
    finding.evidence_from(listings).evidence_from(&compilers.broken).fix(fix)
}

enum Releases {
    From(CudaVersion),
    Only12,
}

fn able_releases(target: GpuTarget, compilers: &Compilers) -> Option<Releases> {
    let first = target.first_cuda().filter(|_| target.sm >= OLDEST_IN_12)?;
    // Thor's sm101 became sm110 in CUDA 13.
    let dropped = target.sm < OLDEST_IN_13 || target.sm == Sm(101);
    let has = |major| compilers.cuda.iter().any(|c| c.version.major == major && c.version >= first);
    match (dropped, has(12)) {
        (true, false) => Some(Releases::Only12),
        // A release that should list it does not, so there is no such GPU.
        (_, true) => None,
        (false, false) => Some(Releases::From(first)),
    }
}

/// The fix for an artifact that an older compiler left without FP8.
pub fn get_fp8(target: GpuTarget, snapshot: &Snapshot, store: &Store) -> Fix {
    get_nvrtc(target, &Releases::From(FIRST_FP8), snapshot, store)
}

fn get_nvrtc(target: GpuTarget, releases: &Releases, snapshot: &Snapshot, store: &Store) -> Fix {
    // CUDA 12's output runs on more drivers than CUDA 13's.
    let requirement = match releases {
        Releases::From(first) if first.major >= 13 => format!("nvidia-cuda-nvrtc>={first}"),
        Releases::From(first) => format!("nvidia-cuda-nvrtc-cu12>={}", FIRST_FP8.max(*first)),
        Releases::Only12 => "nvidia-cuda-nvrtc-cu12".into(),
    };
    let python = snapshot.python.get();
    let is_free = python.is_some_and(|python| {
        (python.is_venv() || python.conda.is_some())
            && !python.distributions.iter().any(|d| d.name.starts_with("nvidia-cuda-nvrtc"))
    });
    if is_free {
        return Fix::new("install NVRTC, which needs no toolkit and no GPU").install([requirement]);
    }
    let with_it = vec!["--python".to_owned(), ".nvrtc".to_owned()];
    // torch pins the NVRTC beside it exactly, and a system's Python is not ours to change.
    Fix::new("install NVRTC in an environment of its own, and build with that")
        .command([python.map_or("python3", |python| &python.executable), "-m", "venv", ".nvrtc"])
        .command([".nvrtc/bin/pip", "install", &requirement])
        .command([store.build_command(Some(Target::Gpu(target))), with_it].concat())
}
