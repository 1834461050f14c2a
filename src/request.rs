//! What the user asked for, after flags and kt.toml are resolved.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::arch::{CpuLevel, GpuTarget, Target};
use crate::report::Policy;

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// An interpreter or an environment's folder.
    pub python: Option<PathBuf>,
    /// A model folder, a GGUF file or a cached Hugging Face id.
    pub model: Option<PathBuf>,
    pub launch: Option<LaunchSource>,
    /// A KTransformers checkout that is about to be compiled.
    pub source: Option<PathBuf>,
    /// Where artifacts live; `None` is the XDG cache.
    pub artifacts: Option<PathBuf>,
    /// A snapshot to judge in place of this machine.
    pub from: Option<PathBuf>,
    pub deep: bool,
    pub intent: Intent,
    pub policy: Policy,
}

#[derive(Clone, Debug)]
pub enum LaunchSource {
    Words(Vec<String>),
    File(PathBuf),
}

/// The part of a request that checks read. A snapshot keeps it, so that `--from` judges alike.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Intent {
    /// `None` serves; it is kept apart so that a flag can override a snapshot either way.
    pub purpose: Option<Purpose>,
    pub targets: Vec<Target>,
    pub method: Option<String>,
    pub require: Vec<Requirement>,
    pub python_named: bool,
    pub launch_given: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    /// Run installed packages
    Serve,
    /// Compile the stack from source
    Build,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Requirement {
    /// A usable NVIDIA GPU
    Gpu,
    /// An installed KTransformers
    Install,
}

impl Intent {
    pub fn building(&self) -> bool {
        self.purpose == Some(Purpose::Build)
    }

    pub fn requires(&self, requirement: Requirement) -> bool {
        self.require.contains(&requirement)
    }

    /// Whether having no KTransformers blocks. Nobody has one before building it.
    pub fn needs_install(&self) -> bool {
        self.requires(Requirement::Install)
            || (!self.building() && (self.python_named || self.launch_given))
    }

    /// Whether having no GPU blocks.
    pub fn needs_gpu(&self) -> bool {
        self.requires(Requirement::Gpu) || (self.launch_given && self.gpu_targets().is_empty())
    }

    pub fn gpu_targets(&self) -> Vec<GpuTarget> {
        self.targets.iter().filter_map(|target| target.gpu()).collect()
    }

    pub fn cpu_targets(&self) -> Vec<CpuLevel> {
        self.targets.iter().filter_map(|target| target.cpu()).collect()
    }

    /// Whether this machine's own GPUs and driver are judged, and not only named targets.
    pub fn judges_local_gpus(&self) -> bool {
        self.gpu_targets().is_empty()
            || self.targets.contains(&Target::Native)
            || self.requires(Requirement::Gpu)
    }

    /// This intent, with whatever it leaves open taken from a saved one.
    pub fn over(&self, saved: Intent) -> Intent {
        fn either<T: Clone>(given: &[T], saved: Vec<T>) -> Vec<T> {
            if given.is_empty() { saved } else { given.to_vec() }
        }
        Intent {
            purpose: self.purpose.or(saved.purpose),
            targets: either(&self.targets, saved.targets),
            method: self.method.clone().or(saved.method),
            require: either(&self.require, saved.require),
            python_named: saved.python_named,
            launch_given: self.launch_given || saved.launch_given,
        }
    }
}
