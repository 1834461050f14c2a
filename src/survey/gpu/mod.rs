//! NVIDIA GPUs and their driver.

mod nvml;
mod visibility;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub use nvml::WORKER;

use super::{Vars, kernel_value};
use crate::arch::{CudaVersion, Sm};
use crate::words::{bytes, list};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    /// The driver, if it answered.
    pub driver: Option<Driver>,
    /// Why the driver, or one of its devices, did not.
    pub fault: Option<DriverFault>,
    /// In NVML's order, which is the PCI bus's. CUDA_VISIBLE_DEVICES is not applied.
    pub devices: Vec<Device>,
    /// The devices that this process may not open, as a scheduler arranges for other jobs' cards.
    pub devices_denied: usize,
    /// Indices into `devices` in CUDA's default order, where that matters and CUDA told it.
    pub cuda_order: Option<Vec<usize>>,
    /// NVIDIA's cards on the PCI bus, but for those handed to a virtual machine.
    pub cards_on_bus: usize,
    /// The version of the loaded kernel module.
    pub kernel_module: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Driver {
    pub version: String,
    /// The latest CUDA that it supports.
    pub cuda: CudaVersion,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DriverFault {
    NoLibrary,
    NotLoaded,
    VersionMismatch,
    NoPermission,
    Other(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub name: String,
    /// `GPU-8932f937-...`, as NVML writes it.
    pub uuid: String,
    pub sm: Sm,
    /// In bytes; 0 where the driver does not tell, as with unified memory.
    pub memory: u64,
    pub free_memory: Option<u64>,
}

impl Device {
    /// `4 x RTX 3090 (sm86, 24.0 GiB), RTX 5090 (sm120, 32.0 GiB)`.
    pub fn summary(devices: &[&Device]) -> String {
        let mut kinds: Vec<(String, usize)> = Vec::new();
        for device in devices {
            let kind = format!("{} ({}, {})", device.name, device.sm, bytes(device.memory));
            match kinds.iter_mut().find(|(other, _)| *other == kind) {
                Some((_, number)) => *number += 1,
                None => kinds.push((kind, 1)),
            }
        }
        list(kinds.into_iter().map(|(kind, n)| if n == 1 { kind } else { format!("{n} x {kind}") }))
    }
}

pub fn survey(vars: &Vars) -> Gpu {
    Gpu {
        cards_on_bus: cards_on_bus(Path::new("/sys/bus/pci/devices")),
        kernel_module: kernel_value("/sys/module/nvidia/version"),
        ..nvml::query(visibility::depends_on_cuda_order(vars))
    }
}

fn cards_on_bus(devices: &Path) -> usize {
    let is_card = |device: &Path| {
        kernel_value(device.join("vendor")).as_deref() == Some("0x10de")
            && kernel_value(device.join("class")).is_some_and(|class| class.starts_with("0x03"))
            && !device.join("driver").read_link().is_ok_and(|driver| driver.ends_with("vfio-pci"))
    };
    devices
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| is_card(&entry.path()))
        .count()
}
