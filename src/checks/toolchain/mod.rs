//! Compilers and development files. They block a source build; when serving, only those that the
//! stack calls at run time are judged.

mod archs;
mod checkout;
pub mod choice;
mod cuda_home;
mod host;
mod libraries;
mod nvcc;
pub mod packages;
mod runtime;
mod variables;

use super::{Context, Group};
use crate::report::{Area, Report, Skipped, not_applicable};
use crate::survey::Fact;
use crate::survey::toolchain::{Compiler, Layout, Library, Toolchain, Trial};

pub const GROUP: Group = Group {
    checks: &[
        checkout::NOT_A_CHECKOUT,
        checkout::EMPTY_SUBMODULE,
        host::NO_COMPILER,
        host::OLD_COMPILER,
        host::CPU_LEVEL,
        host::NO_CMAKE,
        host::OLD_CMAKE,
        libraries::NO_PKG_CONFIG,
        libraries::NO_HWLOC,
        libraries::NO_NUMA,
        runtime::NO_PYTHON_HEADERS,
        runtime::NO_TRITON_COMPILER,
        cuda_home::CUDA_HOME,
        cuda_home::NO_CUDA_LIBRARIES,
        nvcc::NO_NVCC,
        nvcc::LACKS_GPU,
        nvcc::HOST_COMPILER,
        nvcc::TORCH_MISMATCH,
        nvcc::NEWER_THAN_DRIVER,
        nvcc::INCOMPLETE,
        variables::IGNORED,
        variables::WRONG,
        archs::CUDA_ARCHS,
    ],
    describe,
};

fn describe(cx: &Context, report: &mut Report) {
    let Some(tools) = cx.snapshot.toolchain.get() else { return };
    let mut present = Vec::new();
    let mut absent = Vec::new();
    let mut note = |name: &str, found: Option<String>| match found {
        Some(found) => present.push(found),
        None => absent.push(name.to_owned()),
    };
    let compiler = if cx.intent.building() { &tools.cxx } else { &tools.c };
    let library = |name: &str, library: &Library| {
        let version = library.found.get()?.version.as_deref();
        Some(version.map_or(name.into(), |version| format!("{name} {version}")))
    };
    let nvrtc = tools.cuda.nvrtcs.iter().find_map(|nvrtc| nvrtc.version);
    note("compiler", compiler.get().map(Compiler::to_string));
    note("nvcc", tools.cuda.toolkit.get().map(ToString::to_string));
    note("NVRTC", nvrtc.map(|version| format!("NVRTC {version}")));
    note("CMake", tools.cmake.get().map(Compiler::to_string));
    if cx.intent.building() {
        note("pkg-config", tools.pkg_config.get().map(|_| "pkg-config".into()));
        note("hwloc", library("hwloc", &tools.hwloc));
        note("libnuma", library("libnuma", &tools.numa));
    } else {
        absent.retain(|name| name == "compiler" || name == "nvcc");
    }
    let absent = (!absent.is_empty()).then(|| format!("no {}", absent.join(", ")));
    let present = (!present.is_empty()).then(|| present.join(", "));
    report.summarise(
        Area::Toolchain,
        present.into_iter().chain(absent).collect::<Vec<_>>().join("; "),
    );
}

fn toolchain<'a>(cx: &Context<'a>) -> Result<&'a Toolchain, Skipped> {
    match &cx.snapshot.toolchain {
        Fact::NotCollected if cx.intent.building() => {
            Err(Skipped::Undecided("the snapshot says nothing of the toolchain".into()))
        }
        fact => fact.needed("toolchain"),
    }
}

/// The toolchain, for a check that matters only to a source build.
fn for_build<'a>(cx: &Context<'a>) -> Result<&'a Toolchain, Skipped> {
    if cx.intent.building() {
        toolchain(cx)
    } else {
        not_applicable("only a source build needs it")
    }
}

fn for_kt_kernel<'a>(cx: &Context<'a>) -> Result<&'a Toolchain, Skipped> {
    let tools = for_build(cx)?;
    match layout(tools) {
        Some(Layout::Legacy) => not_applicable("this checkout is from before kt-kernel"),
        _ => Ok(tools),
    }
}

fn layout(tools: &Toolchain) -> Option<Layout> {
    tools.checkout.get().map(|checkout| checkout.layout)
}

fn is_installed(cx: &Context, names: &[&str]) -> bool {
    let python = cx.snapshot.python.get();
    python.is_some_and(|python| names.iter().any(|name| python.distribution(name).is_some()))
}

/// The complaints of a trial that failed.
fn failure(trial: &Trial) -> Option<&[String]> {
    match trial {
        Trial::Failed(complaints) => Some(complaints),
        Trial::Passed | Trial::NotRun => None,
    }
}

fn not_tried<T>() -> Result<T, Skipped> {
    Err(Skipped::Unknown("no trial was compiled; save the snapshot with --for build".into()))
}
