//! Compilers, build tools and development files: for building the stack, and for the kernels that
//! it compiles while serving.

mod checkout;
mod compiler;
mod cuda;
mod libraries;
mod search;
mod settings;
mod toolkit;
mod trials;

use std::thread::scope;

use serde::{Deserialize, Serialize};

pub use checkout::{Checkout, Layout};
pub use compiler::{Compiler, complaints};
pub use cuda::{Cuda, Home, HomeOrigin};
pub use libraries::{Library, WORKER};
pub use search::Location;
pub use settings::Settings;
pub use toolkit::{Toolkit, release_compiles};
pub use trials::{Trial, Trials};

use super::{Fact, Snapshot, joined};
use crate::formats::text;
use crate::request::Request;
use search::Search;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Toolchain {
    pub settings: Settings,
    /// The C compiler of `kt build`.
    pub c: Fact<Compiler>,
    /// The C++ compiler that kt-kernel's CMake files choose.
    pub cxx: Fact<Compiler>,
    /// The one that nvcc calls.
    pub host_cxx: Fact<Compiler>,
    /// Other C++ compilers, newest first.
    pub other_cxx: Vec<Compiler>,
    /// Whether conda's own compilers are in the environment.
    pub conda_compilers: bool,
    /// The one that Triton calls.
    pub triton_cc: Fact<Location>,
    /// Those of CC, CXX and CUDAHOSTCXX that name no program.
    pub dangling: Vec<String>,
    pub cmake: Fact<Compiler>,
    /// What CMake's generator runs: make, or ninja.
    pub make: Fact<Location>,
    pub pkg_config: Fact<Location>,
    pub hwloc: Library,
    pub numa: Library,
    pub python_header: Fact<Location>,
    pub cuda: Cuda,
    pub trials: Trials,
    pub checkout: Fact<Checkout>,
}

/// Trial compilations take a second or two, so they are left out unless the purpose is to build.
pub fn survey(request: &Request, snapshot: &Snapshot) -> Fact<Toolchain> {
    let mut toolchain = inventory(snapshot);
    toolchain.checkout = request.source.as_deref().map_or(Fact::Absent, checkout::survey);
    toolchain.trials = trials::run(&toolchain, snapshot.intent.building());
    Fact::Present(toolchain)
}

/// What is installed, without any trial.
pub fn inventory(snapshot: &Snapshot) -> Toolchain {
    let search = Search::new(snapshot);
    let settings = Settings::survey(snapshot);
    let prefixes = libraries::Prefixes::new(&search, &settings);
    let pkg_config = libraries::pkg_config(&search);
    let ninja = settings.get("CMAKE_GENERATOR").is_some_and(|name| name.starts_with("Ninja"));
    let mut toolchain = scope(|threads| {
        let cuda = threads.spawn(|| cuda::survey(snapshot));
        let cmake = threads.spawn(|| compiler::first_of(&search, &["cmake"]));
        let hwloc = threads.spawn(|| libraries::hwloc(pkg_config.as_ref(), &prefixes));
        Toolchain {
            c: c_compiler(snapshot),
            cxx: compiler::for_cmake(&search, &settings),
            conda_compilers: search.conda_cxx().is_some(),
            triton_cc: compiler::for_triton(&search).into(),
            dangling: compiler::dangling(&search),
            make: search.first(if ninja { &["ninja"] } else { &["make", "gmake"] }).into(),
            pkg_config: pkg_config.clone().into(),
            numa: libraries::numa(&prefixes),
            python_header: python_header(snapshot),
            hwloc: joined(hwloc),
            cmake: joined(cmake),
            cuda: joined(cuda),
            settings: settings.clone(),
            ..Toolchain::default()
        }
    });
    let has_nvcc = toolchain.cuda.toolkits().next().is_some();
    if has_nvcc {
        toolchain.host_cxx = compiler::for_nvcc(&search, snapshot.intent.building());
    }
    if has_nvcc || toolchain.cxx.get().is_some_and(Compiler::is_too_old) {
        toolchain.other_cxx = compiler::alternatives(&search);
    }
    toolchain
}

/// The C compiler alone, from the snapshot if it was surveyed.
pub fn c_compiler(snapshot: &Snapshot) -> Fact<Compiler> {
    match snapshot.toolchain.get() {
        Some(toolchain) => toolchain.c.clone(),
        None => compiler::for_c(&Search::new(snapshot)),
    }
}

/// The CUDA compilers alone, from the snapshot if they were surveyed.
pub fn cuda_compilers(snapshot: &Snapshot) -> Cuda {
    match snapshot.toolchain.get() {
        Some(toolchain) => toolchain.cuda.clone(),
        None => cuda::survey(snapshot),
    }
}

fn python_header(snapshot: &Snapshot) -> Fact<Location> {
    let Some(python) = snapshot.python.get() else { return Fact::NotCollected };
    // Users without root unpack the headers elsewhere and put them on the compiler's path.
    let extra = ["CPATH", "C_INCLUDE_PATH"].into_iter().flat_map(search::path_list);
    let folders = std::iter::once(text::to_path(&python.include)).chain(extra);
    folders.map(|folder| Location(folder.join("Python.h"))).find(|file| file.is_file()).into()
}
