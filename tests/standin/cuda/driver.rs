//! What the driver keeps for a process: its devices, and each thread's context and last error.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char, c_int};
use std::sync::Mutex;

use crate::device::Device;
use crate::machine::Machine;
use crate::status::{Code, Result};

static DEVICES: Mutex<Vec<Device>> = Mutex::new(Vec::new());

thread_local! {
    /// One more than the ordinal of the current device, or 0 for none.
    pub static CONTEXT: Cell<usize> = const { Cell::new(0) };
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Turns a result into the code that a driver function returns.
pub fn status(result: Result) -> c_int {
    result.map_or_else(
        |failure| {
            LAST_ERROR.set(CString::new(failure.text).unwrap_or_default());
            failure.code as c_int
        },
        |()| 0,
    )
}

/// Valid until this thread's next failure.
pub fn last_error() -> *const c_char {
    LAST_ERROR.with_borrow(|text| text.as_ptr())
}

fn with_devices<T>(action: impl FnOnce(&mut Vec<Device>) -> T) -> T {
    action(&mut DEVICES.lock().expect("a panic aborts the process"))
}

pub fn initialize() -> Result {
    with_devices(|devices| {
        if devices.is_empty() {
            let machine = Machine::from_environment();
            let gpus = machine.visible_gpus()?.into_iter();
            devices.extend(gpus.map(|gpu| Device::new(gpu, machine.cuda)));
        }
        Ok(())
    })
}

pub fn count() -> Result<c_int> {
    match with_devices(|devices| devices.len()) {
        0 => Err(Code::NotInitialized.because("cuInit has not succeeded")),
        count => Ok(count as c_int),
    }
}

pub fn on_device<T>(ordinal: c_int, action: impl FnOnce(&mut Device) -> Result<T>) -> Result<T> {
    count()?;
    with_devices(|devices| match devices.get_mut(ordinal as usize) {
        Some(device) => action(device),
        None => Err(Code::InvalidDevice.because("invalid device ordinal")),
    })
}

pub fn in_context<T>(action: impl FnOnce(&mut Device) -> Result<T>) -> Result<T> {
    let ordinal = CONTEXT.get().checked_sub(1);
    let ordinal = ordinal.ok_or_else(|| Code::InvalidContext.because("no current context"))?;
    on_device(ordinal as c_int, |device| {
        device.check_fault()?;
        action(device)
    })
}
