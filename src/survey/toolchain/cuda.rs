//! The CUDA toolkits and NVRTC libraries of a machine, and which of them the stack picks.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::thread::scope;

use serde::{Deserialize, Serialize};

use super::Settings;
use super::search::{self, Location, Search};
use super::toolkit::{self, LIBRARY_FOLDERS, Toolkit};
use crate::arch::CudaVersion;
use crate::formats::text;
use crate::survey::python::Python;
use crate::survey::{Fact, Snapshot, joined};

const USUAL_HOME: &str = "/usr/local/cuda";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cuda {
    pub home: Home,
    /// The toolkit that the stack would use.
    pub toolkit: Fact<Toolkit>,
    pub other_toolkits: Vec<Toolkit>,
    /// The environment's own come first.
    pub nvrtcs: Vec<Nvrtc>,
    /// The installed sgl_kernel file that raises unless `home` has a library folder.
    pub strict_loader: Option<Location>,
    /// The wheel's folder that would satisfy it.
    pub runtime_wheel: Option<Location>,
}

/// The toolkit's folder, as torch, flashinfer and sgl_kernel all guess it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Home {
    pub path: Location,
    pub origin: HomeOrigin,
    pub exists: bool,
    pub has_nvcc: bool,
    pub has_headers: bool,
    /// It holds lib, lib64 or a libcudart.so.12.
    pub has_libraries: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HomeOrigin {
    /// CUDA_HOME or CUDA_PATH.
    Variable(String),
    /// Two levels above the nvcc on PATH.
    Nvcc,
    #[default]
    Usual,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Nvrtc {
    pub path: Location,
    /// From the name of the libnvrtc-builtins beside it, so that it need not be loaded.
    pub version: Option<CudaVersion>,
}

impl Cuda {
    /// Every toolkit that works, the one in use first.
    pub fn toolkits(&self) -> impl Iterator<Item = &Toolkit> {
        self.toolkit.get().into_iter().chain(&self.other_toolkits)
    }
}

pub fn survey(snapshot: &Snapshot) -> Cuda {
    let search = Search::new(snapshot);
    let on_path = which::which("nvcc").ok().and_then(|nvcc| std::path::absolute(nvcc).ok());
    let home = home(snapshot, on_path.as_deref());
    let wheels = wheel_folders(snapshot.python.get());

    let named = Settings::survey(snapshot)
        .cmake_value("CMAKE_CUDA_COMPILER")
        .map(|nvcc| text::to_path(&nvcc));
    let choices = [
        named.filter(|_| snapshot.intent.building()),
        Some(home.path.join("bin/nvcc")),
        on_path,
        Some(Path::new(USUAL_HOME).join("bin/nvcc")),
    ];
    let chosen = choices.iter().flatten().find_map(|nvcc| search.program(nvcc));
    let roots = search::distinct(roots(&search, &wheels, &home));
    let elsewhere = roots.iter().map(|root| root.join("bin")).chain(search.folders.clone());
    let elsewhere = elsewhere.filter_map(|folder| search.program(folder.join("nvcc")));
    let nvccs = search::distinct(chosen.iter().cloned().chain(elsewhere).map(|nvcc| nvcc.0));

    let mut described: Vec<_> = scope(|threads| {
        let started: Vec<_> =
            nvccs.iter().map(|nvcc| threads.spawn(|| toolkit::describe(nvcc))).collect();
        started.into_iter().map(joined).collect()
    });
    let in_use = (chosen.is_some() && !described.is_empty()).then(|| described.remove(0));
    let mut cuda = Cuda {
        toolkit: in_use.map_or(Fact::Absent, Fact::from),
        other_toolkits: described.into_iter().flatten().collect(),
        strict_loader: snapshot.python.get().and_then(strict_loader),
        runtime_wheel: wheels
            .iter()
            .find(|wheel| wheel.ends_with("cuda_runtime"))
            .cloned()
            .map(Location),
        nvrtcs: Vec::new(),
        home,
    };
    // The search is slow, and only that loader makes it.
    if cuda.strict_loader.is_some() && !cuda.home.has_libraries {
        cuda.home.has_libraries = holds_runtime(&cuda.home.path, 5);
    }
    let toolkit_roots = cuda.toolkits().map(|toolkit| toolkit.root.0.clone());
    cuda.nvrtcs = nvrtcs(roots.into_iter().chain(toolkit_roots).chain(["/usr".into()]));
    cuda
}

fn home(snapshot: &Snapshot, nvcc_on_path: Option<&Path>) -> Home {
    let named = |name: &str| {
        let value = snapshot.var(name).filter(|value| !value.is_empty())?;
        Some((text::to_path(value), HomeOrigin::Variable(name.into())))
    };
    let (path, origin) = named("CUDA_HOME")
        .or_else(|| named("CUDA_PATH"))
        .or_else(|| Some((toolkit::root_above(nvcc_on_path?), HomeOrigin::Nvcc)))
        .unwrap_or((USUAL_HOME.into(), HomeOrigin::Usual));
    Home {
        exists: path.is_dir(),
        has_nvcc: path.join("bin/nvcc").is_file(),
        has_headers: toolkit::has_headers(&path),
        has_libraries: ["lib", "lib64"].iter().any(|name| path.join(name).is_dir()),
        path: Location(path),
        origin,
    }
}

fn holds_runtime(folder: &Path, depth: u32) -> bool {
    let inside = || folder.read_dir().into_iter().flatten().flatten();
    let is_folder = |entry: &std::fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
    folder.join("libcudart.so.12").exists()
        || (depth > 0
            && inside().filter(is_folder).any(|sub| holds_runtime(&sub.path(), depth - 1)))
}

/// The `nvidia/cu13` and `nvidia/cuda_nvrtc` of the environment: those of torch's CUDA first.
fn wheel_folders(python: Option<&Python>) -> Vec<PathBuf> {
    let Some(python) = python else { return Vec::new() };
    let sites = python.search_path.iter().map(|site| text::to_path(site).join("nvidia"));
    let mut folders: Vec<_> = sites.flat_map(|site| search::starting_with(site, "cu")).collect();
    let torch = python.torch.get().and_then(|torch| torch.cuda).map(|cuda| cuda.major);
    // Up to CUDA 12 each wheel had a folder of its own, without a number.
    folders.sort_by_key(|(_, rest)| Some(rest.parse().unwrap_or(12)) != torch);
    folders.into_iter().map(|(folder, _)| folder).collect()
}

/// Every folder that may be a toolkit's root.
fn roots(search: &Search, wheels: &[PathBuf], home: &Home) -> Vec<PathBuf> {
    let mut roots = wheels.to_vec();
    roots.extend(search.prefix.iter().chain(&search.conda).cloned());
    // A wrong value is often right but for a colon list or a trailing /bin.
    for named in std::env::split_paths(&*home.path).filter(|named| named.is_absolute()) {
        roots.extend(
            named.ancestors().take(3).map(Path::to_owned).filter(|root| root.parent().is_some()),
        );
    }
    for parent in ["/usr/local", "/opt"] {
        let mut installed = search::starting_with(parent, "cuda");
        installed.sort_by_key(|(_, rest)| {
            Reverse(rest.trim_start_matches('-').parse::<CudaVersion>().ok())
        });
        roots.extend(installed.into_iter().map(|(root, _)| root));
    }
    roots
}

fn nvrtcs(roots: impl Iterator<Item = PathBuf>) -> Vec<Nvrtc> {
    let folders = roots.flat_map(|root| LIBRARY_FOLDERS.iter().map(move |name| root.join(name)));
    let folders: Vec<_> = folders.chain(search::path_list("LD_LIBRARY_PATH")).collect();
    let files = search::distinct(folders)
        .into_iter()
        .flat_map(|f| search::starting_with(f, "libnvrtc.so."));
    // The library finds its built-ins beside its real file, and not beside a link.
    let real =
        search::distinct(files.map(|(path, _)| path)).into_iter().flat_map(std::fs::canonicalize);
    real.map(|path| Nvrtc { version: builtins_version(&path), path: Location(path) }).collect()
}

fn builtins_version(nvrtc: &Path) -> Option<CudaVersion> {
    let name = nvrtc.file_name()?.to_string_lossy();
    let major: u32 = name.strip_prefix("libnvrtc.so.")?.split('.').next()?.parse().ok()?;
    let builtins = search::starting_with(nvrtc.parent()?, "libnvrtc-builtins.so.");
    let versions = builtins.iter().filter_map(|(_, rest)| rest.parse::<CudaVersion>().ok());
    versions.filter(|version| version.major == major).max()
}

fn strict_loader(python: &Python) -> Option<Location> {
    let mut packages = python.search_path.iter().map(|site| text::to_path(site).join("sgl_kernel"));
    let package = packages.find(|folder| folder.join("__init__.py").is_file())?;
    let raises = |file: &PathBuf| {
        let source = text::read(file, 1 << 20).unwrap_or_default();
        source.contains("raise RuntimeError(\"Could not find CUDA lib directory")
    };
    let files = ["__init__.py", "load_utils.py"].map(|name| package.join(name));
    files.into_iter().find(raises).map(Location)
}
