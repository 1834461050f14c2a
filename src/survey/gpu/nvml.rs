//! Asks the driver, in a worker: a sick one hangs or crashes its caller.

use std::time::Duration;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::{Device, Driver, DriverFault, Gpu};
use crate::arch::{CudaVersion, Sm};
use crate::process::worker::Worker;
use crate::process::{self, worker};

/// Eight cards without persistence mode take many seconds to wake.
const DEADLINE: Duration = Duration::from_secs(30);

pub const WORKER: Worker = Worker { name: "nvml", serve };

pub fn query(cuda_order_wanted: bool) -> Gpu {
    let ask = || {
        let mut command = WORKER.command()?;
        command.env_remove("CUDA_VISIBLE_DEVICES").env_remove("CUDA_DEVICE_ORDER");
        process::ask(&mut command, &cuda_order_wanted, DEADLINE)
    };
    let reply =
        ask().map_err(|error| format!("could not start: {error}")).and_then(|ended| ended.reply());
    reply.unwrap_or_else(|cause| Gpu {
        fault: Some(DriverFault::Other(format!("the query of the driver {cause}"))),
        ..Gpu::default()
    })
}

fn serve() -> anyhow::Result<()> {
    let cuda_order_wanted: bool = worker::request()?;
    let mut gpu = Gpu::default();
    if let Err(error) = read(&mut gpu) {
        gpu.fault = Some(match error {
            NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => DriverFault::NoLibrary,
            NvmlError::DriverNotLoaded => DriverFault::NotLoaded,
            NvmlError::LibRmVersionMismatch => DriverFault::VersionMismatch,
            NvmlError::NoPermission | NvmlError::OperatingSystem => DriverFault::NoPermission,
            other => DriverFault::Other(format!("NVML: {other}")),
        });
    }
    worker::reply(&gpu)?;
    // Starting CUDA is slow, and tells nothing new unless the cards differ.
    if cuda_order_wanted && gpu.is_mixed() {
        gpu.cuda_order = cuda_order(&gpu.devices);
        worker::reply(&gpu)?;
    }
    Ok(())
}

fn read(gpu: &mut Gpu) -> Result<(), NvmlError> {
    let nvml = Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init()?;
    gpu.driver = Some(Driver {
        version: nvml.sys_driver_version()?,
        cuda: CudaVersion::from_driver_number(nvml.sys_cuda_driver_version()?.unsigned_abs()),
    });
    for index in 0..nvml.device_count()? {
        match device(&nvml, index) {
            Ok(device) => gpu.devices.push(device),
            Err(NvmlError::NoPermission) => gpu.devices_denied += 1,
            Err(error) => {
                gpu.fault = Some(DriverFault::Other(format!("NVML, GPU {index}: {error}")))
            }
        }
    }
    Ok(())
}

fn device(nvml: &Nvml, index: u32) -> Result<Device, NvmlError> {
    let device = nvml.device_by_index(index)?;
    let capability = device.cuda_compute_capability()?;
    let memory = device.memory_info().ok();
    Ok(Device {
        name: device.name()?,
        uuid: device.uuid()?,
        sm: Sm((capability.major * 10 + capability.minor).unsigned_abs()),
        memory: memory.as_ref().map_or(0, |memory| memory.total),
        free_memory: memory.map(|memory| memory.free),
    })
}

fn cuda_order(devices: &[Device]) -> Option<Vec<usize>> {
    let index = |uuid: crate::cuda::Uuid| devices.iter().position(|device| uuid.is(&device.uuid));
    crate::cuda::visible().ok()?.iter().map(|seen| index(seen.uuid)).collect()
}
