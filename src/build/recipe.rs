//! Everything that decides what an artifact holds.

use super::compilers::{CudaCompiler, Kind};
use super::manifest::{self, Entry, Maker};
use crate::arch::{CpuLevel, CudaVersion, GpuTarget, Target};
use crate::survey::toolchain::{Compiler, Location};
use crate::{cuda, kernels};

pub const CUDA_UNIT: &str = "kt.cu";
const FIRST_WITH_CACHE: CudaVersion = CudaVersion::new(12, 9);

#[derive(Clone, Debug)]
pub struct Recipe {
    pub target: Target,
    pub compiler: Maker,
    pub program: Program,
    /// All but the names of the source and of the output.
    pub flags: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Program {
    C(Location),
    Nvcc(Location),
    Nvrtc(Location),
}

impl Recipe {
    pub fn for_cpu(level: CpuLevel, compiler: &Compiler) -> Self {
        let own = kernels::flags(level).into_iter().chain(["-shared", "-fPIC"]).map(String::from);
        let version = compiler.version.as_ref().map(ToString::to_string).unwrap_or_default();
        Self {
            target: Target::Cpu(level),
            compiler: Maker::new(&compiler.name, version, &compiler.path),
            program: Program::C(compiler.path.clone()),
            flags: compiler.arguments.iter().cloned().chain(own).collect(),
        }
    }

    pub fn for_gpu(target: GpuTarget, compiler: &CudaCompiler) -> Self {
        // Always a real `sm_`: with `compute_`, ptxas never runs and the cubin comes out empty.
        let mut flags = vec![format!("--gpu-architecture=sm_{}", target.code())];
        flags.extend(cuda::options().iter().chain(&["--ptxas-options=-v"]).map(|f| f.to_string()));
        let program = match compiler.kind {
            Kind::Nvrtc => {
                // Its cache starts the driver, and a sick driver would then hang the build.
                flags.extend((compiler.version >= FIRST_WITH_CACHE).then(|| "--no-cache".into()));
                Program::Nvrtc(compiler.path.clone())
            }
            Kind::Nvcc => {
                flags.push("--cubin".into());
                Program::Nvcc(compiler.path.clone())
            }
        };
        Self { target: Target::Gpu(target), compiler: compiler.maker(), program, flags }
    }

    pub fn made(&self, entry: &Entry) -> bool {
        (entry.target, &entry.compiler, &entry.flags) == (self.target, &self.compiler, &self.flags)
            && is_current(entry)
    }
}

/// The name and text of each source file of a target.
pub fn sources(target: Target) -> Vec<(&'static str, String)> {
    match target {
        Target::Gpu(_) => vec![(CUDA_UNIT, cuda::source())],
        _ => kernels::SOURCES.iter().map(|(name, text)| (*name, text.to_string())).collect(),
    }
}

pub fn source_sha256(target: Target) -> String {
    let files = sources(target).into_iter().map(|(name, text)| format!("{name}\0{text}\0"));
    manifest::sha256(files.collect::<String>().as_bytes())
}

/// Whether an artifact was compiled from the kernels of this `kt`.
pub fn is_current(entry: &Entry) -> bool {
    entry.source_sha256 == source_sha256(entry.target)
}
