//! The functions of cuda.h that kt calls. Work is done at once, so streams mean nothing here.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::time::Instant;
use std::{ptr, slice};

use crate::device::Function;
use crate::driver::{self, CONTEXT, in_context, on_device, status};
use crate::image::Image;
use crate::machine::Machine;
use crate::ptx::Launch;
use crate::status::{Code, Result};

const MULTIPROCESSOR_COUNT: c_int = 16;
const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
const COMPUTE_CAPABILITY_MINOR: c_int = 76;
const MEMORY_POOLS_SUPPORTED: c_int = 115;

type Stream = usize;
type Event = Cell<Instant>;

/// Where a function puts its result.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    fn give(self, result: Result<T>) -> c_int {
        // SAFETY: only C callers make an `Out`, and cuda.h has them pass a writable pointer.
        status(result.map(|value| unsafe { self.0.write(value) }))
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: c_uint) -> c_int {
    status(driver::initialize())
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<c_uint>) -> c_int {
    let (major, minor) = Machine::from_environment().cuda;
    version.give(Ok(major * 1000 + minor * 10))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(_code: c_int, text: Out<*const c_char>) -> c_int {
    text.give(Ok(driver::last_error()))
}

/// NVRTC 13 asks any driver that it finds for a private interface, to cache what it compiles.
#[unsafe(no_mangle)]
extern "C" fn cuGetExportTable(table: Out<usize>, _id: usize) -> c_int {
    table.give(Err(Code::NotFound.because("no private interfaces")))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<c_int>) -> c_int {
    count.give(driver::count())
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<c_int>, ordinal: c_int) -> c_int {
    device.give(on_device(ordinal, |_| Ok(ordinal)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut u8, room: c_int, device: c_int) -> c_int {
    // SAFETY: the caller has `room` bytes at `name`.
    let name = unsafe { slice::from_raw_parts_mut(name, room as usize) };
    status(on_device(device, |device| {
        let length = device.gpu.name.len().min(name.len() - 1);
        name[..length].copy_from_slice(&device.gpu.name.as_bytes()[..length]);
        name[length] = 0;
        Ok(())
    }))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid(uuid: Out<[u8; 16]>, device: c_int) -> c_int {
    cuDeviceGetUuid_v2(uuid, device)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: c_int) -> c_int {
    uuid.give(on_device(device, |device| Ok(device.gpu.uuid)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<c_uint>, attribute: c_int, device: c_int) -> c_int {
    value.give(on_device(device, |device| match attribute {
        MULTIPROCESSOR_COUNT => Ok(8),
        COMPUTE_CAPABILITY_MAJOR => Ok(device.gpu.sm.0),
        COMPUTE_CAPABILITY_MINOR => Ok(device.gpu.sm.1),
        MEMORY_POOLS_SUPPORTED => Ok(0),
        _ => Err(Code::InvalidValue.because(format!("unknown attribute {attribute}"))),
    }))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<usize>, device: c_int) -> c_int {
    context.give(on_device(device, |_| Ok(device as usize + 1)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: c_int) -> c_int {
    status(on_device(device, |_| Ok(())))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<usize>) -> c_int {
    context.give(Ok(CONTEXT.get()))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: usize) -> c_int {
    CONTEXT.set(context);
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Out<usize>, image: *const u8) -> c_int {
    // SAFETY: cuda.h demands the same of the caller.
    let image = unsafe { Image::at(image) };
    module.give(image.and_then(|image| in_context(|device| Ok(device.load(&image)? + 1))))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: Out<&'static Function>,
    module: usize,
    name: *const c_char,
) -> c_int {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    let found = in_context(|device| device.function(module.wrapping_sub(1), &name));
    function.give(found.map(|found| &*Box::leak(Box::new(found))))
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(_module: usize) -> c_int {
    status(in_context(|_| Ok(())))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> c_int {
    free.give(in_context(|device| Ok(device.free_bytes())));
    total.give(in_context(|device| Ok(device.gpu.bytes)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, bytes: usize) -> c_int {
    address.give(in_context(|device| device.allocate(bytes)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> c_int {
    status(in_context(|device| Ok(device.memory.free(address)?)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    to: u64,
    from: *const u8,
    bytes: usize,
    _: Stream,
) -> c_int {
    status(in_context(|device| {
        let to = device.memory.bytes(to, bytes)?;
        // SAFETY: the caller has `bytes` bytes at `from`.
        unsafe { ptr::copy_nonoverlapping(from, to.as_mut_ptr(), bytes) };
        Ok(())
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    to: *mut u8,
    from: u64,
    bytes: usize,
    _: Stream,
) -> c_int {
    status(in_context(|device| {
        device.synchronize();
        let from = device.memory.bytes(from, bytes)?;
        // SAFETY: the caller has room for `bytes` bytes at `to`.
        unsafe { ptr::copy_nonoverlapping(from.as_ptr(), to, bytes) };
        Ok(())
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: &Function,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared_bytes: c_uint,
    _: Stream,
    arguments: *const *const u8,
    _extra: usize,
) -> c_int {
    let mut parameters = Vec::new();
    for (index, place) in function.kernel.parameters.iter().enumerate() {
        parameters.resize(place.start, 0);
        // SAFETY: the caller passes a pointer to a value for each of the kernel's parameters.
        parameters.extend(unsafe { slice::from_raw_parts(*arguments.add(index), place.len()) });
    }
    let launch = Launch {
        grid: [grid_x, grid_y, grid_z].map(|size| size as usize),
        block: [block_x, block_y, block_z].map(|size| size as usize),
        dynamic_shared_bytes: shared_bytes as usize,
        parameters,
    };
    status(in_context(|device| device.launch(function, &launch)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(_: Stream) -> c_int {
    status(in_context(|device| {
        device.synchronize();
        Ok(())
    }))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Box<Event>>, _flags: c_uint) -> c_int {
    event.give(in_context(|_| Ok(Box::new(Cell::new(Instant::now())))))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: &Event, _: Stream) -> c_int {
    event.set(Instant::now());
    status(in_context(|_| Ok(())))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(_: &Event) -> c_int {
    cuStreamSynchronize(0)
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: &Event, end: &Event) -> c_int {
    milliseconds.give(Ok((end.get() - start.get()).as_secs_f32() * 1e3))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(_: Box<Event>) -> c_int {
    0
}
