//! One GPU with an artifact loaded: its memory, its kernels and its clock.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::Pod;
use cudarc::driver::sys::{CUdevice_attribute, CUevent_flags, CUresult};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaModule, CudaSlice, CudaStream, DevicePtr, DriverError,
    LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;

use super::abi::{Address, Arguments, THREADS};
use super::devices::{self, Uuid};
use super::error::{Cause, Error, Result};

/// The matrix instructions that an artifact was compiled with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorCores {
    /// SM75, where the decode kernels serve for prefill too.
    Unused,
    /// FP8 weights are widened.
    Bf16,
    Bf16AndFp8,
}

/// All work goes to one stream, in order. A kernel's fault shows at the next `read`.
pub struct Gpu {
    stream: Arc<CudaStream>,
    module: Arc<CudaModule>,
    functions: Mutex<HashMap<String, CudaFunction>>,
    pub tensor_cores: TensorCores,
    pub multiprocessors: usize,
}

/// Bytes on a GPU.
pub struct Buffer {
    bytes: CudaSlice<u8>,
    pub address: Address,
}

fn failed(error: DriverError) -> Error {
    Cause::LaunchFailed.by_default()(error)
}

impl Gpu {
    /// `artifact` is a cubin or PTX whose hash has been checked: the driver is not told its length.
    pub fn open(uuid: Uuid, artifact: &Path) -> Result<Self> {
        let device = devices::visible()?.into_iter().find(|device| device.uuid == uuid);
        let device = device.ok_or_else(|| Cause::NoDevice.because("the GPU has disappeared"))?;
        let context = CudaContext::new(device.ordinal).map_err(Cause::NoDriver.by_default())?;
        // SAFETY: events order the work of several streams, and there is only one.
        unsafe { context.disable_event_tracking() };

        let mut image = std::fs::read(artifact)
            .map_err(|error| Cause::LoadRefused.because(format!("it cannot be read: {error}")))?;
        // PTX must end in a zero, and a cubin is none the worse for one.
        image.push(0);
        let refused = Cause::LoadRefused.by_default();
        let module = context.load_module(Ptx::from_binary(image)).map_err(&refused)?;
        let has = |name| match module.load_function(name) {
            Ok(_) => Ok(true),
            Err(DriverError(CUresult::CUDA_ERROR_NOT_FOUND)) => Ok(false),
            Err(error) => Err(refused(error)),
        };
        let tensor_cores = match (has("kt_moe_prefill_down_bf16")?, has("kt_moe_quantise")?) {
            (false, _) => TensorCores::Unused,
            (true, false) => TensorCores::Bf16,
            (true, true) => TensorCores::Bf16AndFp8,
        };

        let count = context.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
        Ok(Self {
            multiprocessors: count.map_err(failed)? as usize,
            stream: context.default_stream(),
            module,
            functions: Mutex::default(),
            tensor_cores,
        })
    }

    pub fn free_bytes(&self) -> Result<usize> {
        // Dropped buffers leave the driver's pool only now.
        self.stream.synchronize().map_err(failed)?;
        Ok(self.stream.context().mem_get_info().map_err(failed)?.0)
    }

    /// Room for `count` values, which must be more than none.
    pub fn allocate<T>(&self, count: usize) -> Result<Buffer> {
        // SAFETY: whatever the memory holds, it is valid as bytes.
        let bytes = unsafe { self.stream.alloc(count * size_of::<T>()) }.map_err(failed)?;
        let address = bytes.device_ptr(&self.stream).0;
        Ok(Buffer { bytes, address })
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer> {
        let mut buffer = self.allocate::<T>(values.len())?;
        self.write(&mut buffer, 0, values)?;
        Ok(buffer)
    }

    /// Writes `values` after the first `skipped` of their type. The driver has taken its own copy
    /// of pageable memory by the time it returns.
    pub fn write<T: Pod>(&self, buffer: &mut Buffer, skipped: usize, values: &[T]) -> Result<()> {
        let mut rest = buffer.bytes.slice_mut(skipped * size_of::<T>()..);
        self.stream.memcpy_htod(bytemuck::cast_slice::<T, u8>(values), &mut rest).map_err(failed)
    }

    /// Waits for the work so far, and returns what it left in `buffer`.
    pub fn read(&self, buffer: &Buffer) -> Result<Vec<f32>> {
        let mut values = vec![0.0; buffer.bytes.len() / size_of::<f32>()];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        self.stream.memcpy_dtoh(&buffer.bytes, bytes).map_err(failed)?;
        self.stream.synchronize().map_err(failed)?;
        Ok(values)
    }

    /// The buffers that `arguments` points to may be dropped at once: freeing waits its turn.
    pub fn launch<A: Arguments>(&self, name: &str, grid: [usize; 2], arguments: &A) -> Result<()> {
        assert!(A::FAMILIES.iter().any(|family| name.starts_with(family)), "{name}'s arguments");
        let function = self.function(name)?;
        let config = LaunchConfig {
            grid_dim: (grid[0] as u32, grid[1] as u32, 1),
            block_dim: (THREADS as u32, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: the kernel's only parameter has the layout of `A`, as asserted above, and it is
        // given no address of the host's memory.
        let launched =
            unsafe { self.stream.launch_builder(&function).arg(arguments).launch(config) };
        launched.map(drop).map_err(failed)
    }

    /// How long the GPU takes over what `work` launches, in milliseconds.
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        let mark =
            || self.stream.record_event(Some(CUevent_flags::CU_EVENT_DEFAULT)).map_err(failed);
        let start = mark()?;
        work()?;
        Ok(start.elapsed_ms(&mark()?).map_err(failed)?.into())
    }

    fn function(&self, name: &str) -> Result<CudaFunction> {
        let mut functions = self.functions.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(function) = functions.get(name) {
            return Ok(function.clone());
        }
        // The driver loads code lazily, so an earlier kernel's fault can show here.
        let function = self.module.load_function(name).map_err(failed)?;
        functions.insert(name.into(), function.clone());
        Ok(function)
    }
}
