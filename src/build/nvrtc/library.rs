//! The few NVRTC calls that we need, with the signatures of nvrtc.h.
//!
//! The library is opened by its path. cudarc's loader tries bare names only, and so could not pick
//! an environment's own copy.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr;

use anyhow::{Context, Result, bail};
use libloading::Library;

use crate::arch::{CudaVersion, Sm};

type Status = c_int;
type Handle = *mut c_void;
type Strings = *const *const c_char;

pub struct Nvrtc {
    library: Library,
    _builtins: Vec<Library>,
}

/// Never destroyed: a worker compiles one, and ends.
pub struct Program<'a> {
    nvrtc: &'a Nvrtc,
    handle: Handle,
}

impl Nvrtc {
    pub fn open(path: &Path) -> Result<Self> {
        // NVRTC 13.0 has no RPATH, and finds its built-ins only if they are already mapped.
        let beside = path.parent().unwrap_or(path).read_dir()?.flatten();
        let builtins = beside
            .filter(|file| file.file_name().to_string_lossy().starts_with("libnvrtc-builtins.so."));
        // SAFETY: loading runs the libraries' initialisers, which is why this is a worker.
        let load = |path: &Path| unsafe { Library::new(path) };
        let builtins = builtins.filter_map(|file| load(&file.path()).ok()).collect();
        Ok(Self { _builtins: builtins, library: load(path)? })
    }

    /// # Safety
    /// `F` must be the type that nvrtc.h gives the function.
    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type, and calls it while `self` keeps it mapped.
        let symbol = unsafe { self.library.get::<F>(name.as_bytes()) };
        Ok(*symbol.with_context(|| format!("it has no {name}"))?)
    }

    fn check(&self, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the type is nvrtc.h's, and the function returns a static string for any status.
        let name = unsafe {
            let describe: extern "C" fn(Status) -> *const c_char =
                self.function("nvrtcGetErrorString")?;
            CStr::from_ptr(describe(status))
        };
        bail!("{}", name.to_string_lossy())
    }

    pub fn version(&self) -> Result<CudaVersion> {
        // SAFETY: the type is nvrtc.h's.
        let get: extern "C" fn(&mut c_int, &mut c_int) -> Status =
            unsafe { self.function("nvrtcVersion")? };
        let (mut major, mut minor) = (0, 0);
        self.check(get(&mut major, &mut minor))?;
        Ok(CudaVersion::new(major.try_into()?, minor.try_into()?))
    }

    pub fn sms(&self) -> Result<Vec<Sm>> {
        type Get = unsafe extern "C" fn(*mut c_int) -> Status;
        let mut count = 0;
        // SAFETY: the types are nvrtc.h's, and the array has the length that the library asked for.
        let numbers = unsafe {
            self.check(self.function::<Get>("nvrtcGetNumSupportedArchs")?(&mut count))?;
            let mut numbers = vec![0; count.try_into()?];
            self.check(self.function::<Get>("nvrtcGetSupportedArchs")?(numbers.as_mut_ptr()))?;
            numbers
        };
        Ok(numbers.into_iter().map(|number| Sm(number.unsigned_abs())).collect())
    }

    pub fn program(&self, name: &str, source: &str) -> Result<Program<'_>> {
        type Create = unsafe extern "C" fn(
            *mut Handle,
            *const c_char,
            *const c_char,
            c_int,
            Strings,
            Strings,
        ) -> Status;
        let (name, source) = (CString::new(name)?, CString::new(source)?);
        let mut handle = ptr::null_mut();
        // SAFETY: the type is nvrtc.h's, which copies the strings and allows null with no headers.
        self.check(unsafe {
            let create: Create = self.function("nvrtcCreateProgram")?;
            create(&mut handle, source.as_ptr(), name.as_ptr(), 0, ptr::null(), ptr::null())
        })?;
        Ok(Program { nvrtc: self, handle })
    }
}

impl Program<'_> {
    pub fn compile(&self, flags: &[String]) -> Result<()> {
        type Compile = unsafe extern "C" fn(Handle, c_int, Strings) -> Status;
        let flags =
            flags.iter().map(|flag| CString::new(&**flag)).collect::<Result<Vec<_>, _>>()?;
        let pointers: Vec<_> = flags.iter().map(|flag| flag.as_ptr()).collect();
        // SAFETY: the type is nvrtc.h's, and `flags` outlives the call.
        self.nvrtc.check(unsafe {
            let compile: Compile = self.nvrtc.function("nvrtcCompileProgram")?;
            compile(self.handle, pointers.len().try_into()?, pointers.as_ptr())
        })
    }

    pub fn log(&self) -> Result<String> {
        self.text("nvrtcGetProgramLog")
    }

    pub fn ptx(&self) -> Result<String> {
        self.text("nvrtcGetPTX")
    }

    pub fn cubin(&self) -> Result<Vec<u8>> {
        self.bytes("nvrtcGetCUBIN")
    }

    fn text(&self, getter: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(getter)?).trim_end_matches('\0').to_owned())
    }

    /// Each getter has a twin, ending in `Size`, that tells how much it writes.
    fn bytes(&self, getter: &str) -> Result<Vec<u8>> {
        type Size = unsafe extern "C" fn(Handle, *mut usize) -> Status;
        type Get = unsafe extern "C" fn(Handle, *mut u8) -> Status;
        let nvrtc = self.nvrtc;
        let mut size = 0;
        // SAFETY: all three pairs have these types in nvrtc.h, and the buffer has the size told.
        unsafe {
            nvrtc
                .check(nvrtc.function::<Size>(&format!("{getter}Size"))?(self.handle, &mut size))?;
            let mut bytes = vec![0; size];
            nvrtc.check(nvrtc.function::<Get>(getter)?(self.handle, bytes.as_mut_ptr()))?;
            Ok(bytes)
        }
    }
}
