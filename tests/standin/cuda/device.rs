//! The state of one pretend GPU, which is also its primary context.

use std::fs::OpenOptions;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use crate::image::Image;
use crate::machine::{Gpu, Version};
use crate::ptx::{self, Global, Kernel, Launch};
use crate::status::{Code, Failure, Result};

/// The limits that every SM since 7.5 has, unless a kernel asks for more shared memory.
const MOST_SHARED_BYTES: usize = 48 << 10;
const LARGEST_GRID: [usize; 3] = [i32::MAX as usize, 65535, 65535];

pub struct Device {
    pub gpu: Gpu,
    cuda: Version,
    pub memory: Global,
    modules: Vec<Vec<Arc<Kernel>>>,
    /// As on a GPU, a kernel's fault shows only in later calls, and then in all of them.
    fault: Option<Failure>,
    hung: bool,
}

/// A loaded kernel.
pub struct Function {
    pub uuid: [u8; 16],
    pub kernel: Arc<Kernel>,
}

impl Device {
    pub fn new(gpu: Gpu, cuda: Version) -> Self {
        Self { gpu, cuda, memory: Global::default(), modules: Vec::new(), fault: None, hung: false }
    }

    pub fn free_bytes(&self) -> usize {
        self.gpu.bytes - self.memory.used()
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<u64> {
        if bytes == 0 {
            Err(Code::InvalidValue.because("an allocation of no bytes"))
        } else if bytes > self.free_bytes() {
            Err(Code::OutOfMemory.because("out of memory"))
        } else {
            Ok(self.memory.allocate(bytes))
        }
    }

    /// Returns the module's index.
    pub fn load(&mut self, image: &Image) -> Result<usize> {
        let text = image.accept(self.gpu.sm, self.cuda)?;
        let kernels = ptx::parse(&text).map_err(|refusal| Code::InvalidPtx.because(refusal))?;
        self.modules.push(kernels.into_iter().map(Arc::new).collect());
        Ok(self.modules.len() - 1)
    }

    pub fn function(&self, module: usize, name: &str) -> Result<Function> {
        let kernels = self.modules.get(module);
        let kernels = kernels.ok_or_else(|| Code::InvalidHandle.because("no such module"))?;
        let kernel = kernels.iter().find(|kernel| kernel.name == name);
        Ok(Function {
            uuid: self.gpu.uuid,
            kernel: kernel.ok_or_else(|| Code::NotFound.because("named symbol not found"))?.clone(),
        })
    }

    pub fn launch(&mut self, function: &Function, launch: &Launch) -> Result {
        let kernel = &function.kernel;
        if function.uuid != self.gpu.uuid {
            return Err(Code::InvalidHandle.because("a function of another context"));
        }
        let grid_fits =
            launch.grid.iter().zip(LARGEST_GRID).all(|(size, most)| (1..=most).contains(size));
        if !grid_fits
            || !(1..=kernel.most_threads).contains(&launch.threads())
            || kernel.shared_bytes + launch.dynamic_shared_bytes > MOST_SHARED_BYTES
        {
            return Err(Code::InvalidValue.because("a launch beyond the device's limits"));
        }

        self.log(&kernel.name);
        if env::var("KT_STANDIN_HANG").is_ok_and(|name| name == kernel.name) {
            self.hung = true;
        } else if let Err(fault) = ptx::run(kernel, launch, &mut self.memory) {
            self.fault = Some(fault.into());
        }
        Ok(())
    }

    pub fn check_fault(&self) -> Result {
        self.fault.clone().map_or(Ok(()), Err)
    }

    pub fn synchronize(&self) {
        if self.hung {
            thread::sleep(Duration::MAX);
        }
    }

    fn log(&self, kernel: &str) {
        if let Some(path) = env::var_os("KT_STANDIN_LAUNCHES") {
            let (major, minor) = self.gpu.sm;
            let line = format!("sm{major}{minor} {kernel}\n");
            let log = OpenOptions::new().create(true).append(true).open(path);
            log.and_then(|mut log| log.write_all(line.as_bytes()))
                .expect("KT_STANDIN_LAUNCHES is writable");
        }
    }
}
