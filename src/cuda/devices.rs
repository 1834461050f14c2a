//! The GPUs that the driver shows this process, which is how CUDA_VISIBLE_DEVICES and MIG apply.

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
};
use cudarc::driver::{DriverError, result, sys};
use serde::{Deserialize, Serialize};

use super::error::{Cause, Result};
use crate::arch::{CudaVersion, Sm};

/// cudarc panics at a function that the driver lacks, and this is when the last of ours came.
const OLDEST_DRIVER: CudaVersion = CudaVersion::new(11, 4);

/// Names a GPU, or a MIG instance, in any process and under any numbering.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Uuid([u8; 16]);

impl Uuid {
    /// Whether NVML's `GPU-8932f937-...` names this device.
    pub fn is(self, nvml: &str) -> bool {
        let digits = nvml.trim_start_matches("GPU-").replace('-', "");
        u128::from_str_radix(&digits, 16) == Ok(u128::from_be_bytes(self.0))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    pub ordinal: usize,
    pub uuid: Uuid,
    pub name: String,
    pub sm: Sm,
}

impl Device {
    /// `cuda:0`, as torch numbers it.
    pub fn subject(&self) -> String {
        format!("cuda:{}", self.ordinal)
    }

    /// `cuda:0 (NVIDIA GeForce RTX 4090, sm89)`.
    pub fn label(&self) -> String {
        format!("{} ({}, {})", self.subject(), self.name, self.sm)
    }
}

/// Loads the driver, so it belongs in a worker.
pub fn visible() -> Result<Vec<Device>> {
    // SAFETY: this runs the library's initialisers, which is what a worker is for.
    if !unsafe { sys::is_culib_present() } {
        return Err(Cause::NoDriver.because("libcuda.so.1 cannot be found or loaded"));
    }
    let failed = Cause::NoDriver.by_default();
    result::init().map_err(&failed)?;
    let cuda = driver_version().map_err(&failed)?;
    if cuda < OLDEST_DRIVER {
        return Err(Cause::NoDriver.because(format!("the driver supports only CUDA {cuda}")));
    }
    match result::device::get_count().map_err(&failed)? {
        0 => Err(Cause::NoDevice.because("the driver counts no devices")),
        count => (0..count).map(|ordinal| describe(ordinal).map_err(&failed)).collect(),
    }
}

fn driver_version() -> std::result::Result<CudaVersion, DriverError> {
    let mut number = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { sys::cuDriverGetVersion(&mut number) }.result()?;
    Ok(CudaVersion::from_driver_number(number.unsigned_abs()))
}

fn describe(ordinal: i32) -> std::result::Result<Device, DriverError> {
    let device = result::device::get(ordinal)?;
    // SAFETY: the driver has just returned `device`.
    let attribute = |name| unsafe { result::device::get_attribute(device, name) };
    let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;

    let mut uuid = sys::CUuuid { bytes: [0; 16] };
    // cudarc's own wrapper calls the first version, which gives all MIG instances their card's UUID.
    // SAFETY: the driver has just returned `device`, and the pointer is to a live value.
    unsafe { sys::cuDeviceGetUuid_v2(&mut uuid, device) }.result()?;
    Ok(Device {
        ordinal: ordinal as usize,
        uuid: Uuid(bytemuck::cast(uuid.bytes)),
        name: result::device::get_name(device)?,
        sm: Sm((major * 10 + minor).unsigned_abs()),
    })
}
