//! What a check may read, and the questions that several checks share.

use crate::arch::{CudaVersion, Sm};
use crate::report::Skipped;
use crate::request::Intent;
use crate::survey::cpu::Cpu;
use crate::survey::python::Python;
use crate::survey::{Fact, Snapshot};

pub struct Context<'a> {
    pub snapshot: &'a Snapshot,
    pub intent: &'a Intent,
}

impl<'a> Context<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, intent: &snapshot.intent }
    }

    pub fn cpu(&self) -> Result<&'a Cpu, Skipped> {
        self.snapshot.cpu.needed("CPU")
    }

    pub fn python(&self) -> Result<&'a Python, Skipped> {
        match &self.snapshot.python {
            Fact::Failed(_) => Err(Skipped::Blocked("python.broken")),
            python => python.needed("Python"),
        }
    }

    /// The distinct GPU architectures to judge: those of `--arch`, else the visible cards'.
    pub fn sms(&self) -> Vec<Sm> {
        let mut sms: Vec<_> = self.intent.gpu_targets().iter().map(|target| target.sm).collect();
        if self.intent.judges_local_gpus() {
            sms.extend(self.snapshot.visible_gpus().iter().map(|device| device.sm));
        }
        sms.sort();
        sms.dedup();
        sms
    }

    /// The local driver's CUDA ceiling, unless only `--arch` targets are judged.
    pub fn driver_cuda(&self) -> Option<CudaVersion> {
        let driver = self.snapshot.gpu.get()?.driver.as_ref()?;
        self.intent.judges_local_gpus().then_some(driver.cuda)
    }
}
