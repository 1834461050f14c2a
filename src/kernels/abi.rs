//! kernels/kt.h in Rust.

use std::ffi::{CStr, c_void};
use std::ptr;

use super::Error;
use crate::arch::CpuLevel;

pub const VERSION: u32 = 1;
pub const SYMBOL: &CStr = c"kt_kernels";

/// A `kt_pool`, `kt_experts` or `kt_cache`.
pub type Handle = *mut c_void;

#[repr(transparent)]
#[must_use]
pub struct Status(i32);

impl Status {
    pub fn check(self) -> Result<(), Error> {
        match self.0 {
            0 => Ok(()),
            2 => Err(Error::NoMemory),
            3 => Err(Error::AmxRefused),
            _ => Err(Error::Invalid),
        }
    }
}

/// Calls a `_create` function, which is handed the place for its result.
pub fn create(call: impl FnOnce(&mut Handle) -> Status) -> Result<Handle, Error> {
    let mut handle = ptr::null_mut();
    call(&mut handle).check().map(|()| handle)
}

pub fn int(size: usize) -> Result<i32, Error> {
    size.try_into().map_err(|_| Error::Invalid)
}

#[repr(C)]
pub struct Matrix {
    pub data: *const u8,
    pub scales: *const f32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Table {
    pub abi_version: u32,
    pub level: [u8; 12],
    pub pool_create: unsafe extern "C" fn(i32, u32, &mut Handle) -> Status,
    pub pool_extensions: unsafe extern "C" fn(Handle) -> u32,
    pub pool_destroy: unsafe extern "C" fn(Handle),
    pub experts_create: unsafe extern "C" fn(Handle, i32, i32, i32, i32, &mut Handle) -> Status,
    pub experts_load: unsafe extern "C" fn(Handle, i32, &Matrix, &Matrix, &Matrix) -> Status,
    pub experts_forward: unsafe extern "C" fn(
        Handle,
        i32,
        i32,
        *const f32,
        *const i32,
        *const f32,
        *mut f32,
    ) -> Status,
    pub experts_destroy: unsafe extern "C" fn(Handle),
    pub cache_create: unsafe extern "C" fn(Handle, i32, i32, i32, &mut Handle) -> Status,
    pub cache_store: unsafe extern "C" fn(Handle, i32, i32, *const f32, *const f32) -> Status,
    pub cache_attend: unsafe extern "C" fn(Handle, i32, i32, f32, *const f32, *mut f32) -> Status,
    pub cache_destroy: unsafe extern "C" fn(Handle),
}

impl Table {
    pub fn level(&self) -> Option<CpuLevel> {
        CStr::from_bytes_until_nul(&self.level).ok()?.to_str().ok()?.parse().ok()
    }
}
