//! The compilers at hand, each asked what it can make.

use std::fmt;

use super::manifest::Maker;
use super::nvrtc;
use crate::arch::{CudaVersion, GpuTarget, Sm, Target};
use crate::checks::Context;
use crate::survey::toolchain::{self, Compiler, Location, release_compiles};
use crate::survey::{Fact, Snapshot};

/// The first release with `mma` for FP8 on SM89.
pub const FIRST_FP8: CudaVersion = CudaVersion::new(12, 4);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Preference {
    /// NVRTC where one suits the target and the driver, and else nvcc
    #[default]
    Auto,
    Nvrtc,
    Nvcc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Nvrtc,
    Nvcc,
}

#[derive(Clone, Debug)]
pub struct CudaCompiler {
    pub kind: Kind,
    pub path: Location,
    pub version: CudaVersion,
    pub sms: Vec<Sm>,
}

#[derive(Debug, Default)]
pub struct Compilers {
    pub c: Fact<Compiler>,
    /// In order of preference.
    pub cuda: Vec<CudaCompiler>,
    /// Why others that were found cannot be used.
    pub broken: Vec<String>,
    pub preference: Preference,
    /// The CUDA ceiling of the driver that the artifacts are for, where that is known.
    pub driver: Option<CudaVersion>,
}

impl Compilers {
    /// Looks only for the kinds of compiler that these targets need.
    pub fn find(snapshot: &Snapshot, targets: &[Target], preference: Preference) -> Self {
        let driver = Context::new(snapshot).driver_cuda();
        let mut found = Self { preference, driver, ..Self::default() };
        if targets.iter().any(|target| target.cpu().is_some()) {
            found.c = toolchain::c_compiler(snapshot);
        }
        if targets.iter().any(|target| target.gpu().is_some()) {
            found.add_cuda(toolchain::cuda_compilers(snapshot));
            if let Fact::Failed(cause) = &snapshot.python {
                found.broken.push(format!("the environment's wheels were not searched: {cause}"));
            }
        }
        found
    }

    fn add_cuda(&mut self, cuda: toolchain::Cuda) {
        if self.preference != Preference::Nvcc {
            for library in &cuda.nvrtcs {
                match nvrtc::describe(&library.path) {
                    Ok(nvrtc::Description { version, sms }) => {
                        let path = library.path.clone();
                        self.cuda.push(CudaCompiler { kind: Kind::Nvrtc, path, version, sms });
                    }
                    Err(cause) => self.broken.push(format!("{}: {cause}", library.path)),
                }
            }
        }
        if self.preference != Preference::Nvrtc {
            self.cuda.extend(cuda.toolkits().map(|toolkit| CudaCompiler {
                kind: Kind::Nvcc,
                path: toolkit.nvcc.clone(),
                version: toolkit.version,
                sms: toolkit.sms.clone(),
            }));
            if let Fact::Failed(cause) = cuda.toolkit {
                self.broken.push(cause);
            }
        }
    }

    /// The first that can make the target, unless a later one suits the driver or has FP8 too.
    pub fn for_gpu(&self, target: GpuTarget) -> Option<&CudaCompiler> {
        let drawbacks = |compiler: &&CudaCompiler| {
            let outruns_driver =
                self.driver.is_some_and(|cuda| cuda.major < compiler.version.major);
            (outruns_driver, target.sm.has_fp8() && compiler.version < FIRST_FP8)
        };
        let able =
            |compiler: &&CudaCompiler| release_compiles(compiler.version, &compiler.sms, target);
        self.cuda.iter().filter(able).min_by_key(drawbacks)
    }
}

impl CudaCompiler {
    pub fn maker(&self) -> Maker {
        let name = if self.kind == Kind::Nvrtc { "nvrtc" } else { "nvcc" };
        Maker::new(name, self.version, &self.path)
    }
}

impl fmt::Display for CudaCompiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.maker().fmt(f)
    }
}
