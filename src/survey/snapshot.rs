//! Everything that the checks know of a machine.

use serde::{Deserialize, Serialize};

use super::cpu::Cpu;
use super::gpu::{Device, Gpu};
use super::host::Host;
use super::imports::Imports;
use super::launch::Launch;
use super::model::Model;
use super::python::Python;
use super::serving::Serving;
use super::toolchain::Toolchain;
use super::{Fact, Vars};
use crate::report::Platform;
use crate::request::Intent;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub intent: Intent,
    /// The allow-listed variables, with those of the launch command on top.
    pub vars: Vars,
    pub host: Host,
    pub cpu: Fact<Cpu>,
    pub gpu: Fact<Gpu>,
    pub toolchain: Fact<Toolchain>,
    pub python: Fact<Python>,
    pub imports: Fact<Imports>,
    pub serving: Fact<Serving>,
    pub launch: Fact<Launch>,
    pub model: Fact<Model>,
}

impl Snapshot {
    pub fn var(&self, name: &str) -> Option<&str> {
        self.vars.get(name).map(String::as_str)
    }

    /// The GPUs that CUDA_VISIBLE_DEVICES leaves, in CUDA's order.
    pub fn visible_gpus(&self) -> Vec<&Device> {
        self.gpu.get().map(|gpu| gpu.visibility(&self.vars).devices).unwrap_or_default()
    }

    /// What the commands of a fix depend on.
    pub fn platform(&self) -> Platform {
        let python = self.python.get();
        Platform {
            system: format!("{}, Linux {}", self.host.os, self.host.kernel),
            manager: self.host.package_manager,
            root: self.host.root,
            python: python.map(|python| python.executable.clone()),
            installer: python.map(|python| python.installer.clone()).unwrap_or_default(),
            conda: python.and_then(|python| Some((python.conda.clone()?, python.prefix.clone()))),
        }
    }
}
