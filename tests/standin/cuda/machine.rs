//! The pretend machine, described by the same variables as the stand-in NVML's.

use std::cmp::Reverse;
use std::env;

use crate::status::{Code, Result};

/// A major and a minor number.
pub type Version = (u32, u32);

#[derive(Clone)]
pub struct Gpu {
    pub name: String,
    pub uuid: [u8; 16],
    pub sm: Version,
    pub bytes: usize,
}

pub struct Machine {
    /// The newest CUDA that the driver supports.
    pub cuda: Version,
    gpus: Vec<Gpu>,
}

impl Gpu {
    fn parse(number: u32, entry: &str) -> Option<Self> {
        let (sm, mib) = entry.split_once(':').unwrap_or((entry, "24576"));
        let sm: u32 = sm.parse().ok()?;
        Some(Self {
            name: format!("Stand-in SM{sm}"),
            uuid: (u128::from(number) << 96).to_be_bytes(),
            sm: (sm / 10, sm % 10),
            bytes: mib.parse::<usize>().ok()? << 20,
        })
    }

    fn has_uuid_prefix(&self, prefix: &str) -> bool {
        let digits = format!("GPU{:032x}", u128::from_be_bytes(self.uuid));
        prefix.starts_with("GPU-") && digits.starts_with(&prefix.replace('-', ""))
    }
}

impl Machine {
    pub fn from_environment() -> Self {
        let cuda = env::var("KT_STANDIN_CUDA").map_or(Ok(13000), |text| text.parse::<u32>());
        let cuda = cuda.expect("KT_STANDIN_CUDA is a number such as 12080");
        let list = env::var("KT_STANDIN_GPUS").unwrap_or_default();
        let gpus = (1..).zip(list.split_terminator(','));
        let gpus: Option<_> = gpus.map(|(number, entry)| Gpu::parse(number, entry)).collect();
        Self {
            cuda: (cuda / 1000, cuda % 1000 / 10),
            gpus: gpus.expect("KT_STANDIN_GPUS is a list of SM[:MiB]"),
        }
    }

    /// The GPUs in CUDA's order, which is not NVML's: the fastest comes first unless told otherwise.
    pub fn visible_gpus(&self) -> Result<Vec<Gpu>> {
        if env::var("KT_STANDIN_DRIVER").is_ok_and(|fault| fault == "mismatch") {
            return Err(Code::SystemDriverMismatch.because("unsupported display driver"));
        }
        let mut gpus = self.gpus.clone();
        if !env::var("CUDA_DEVICE_ORDER").is_ok_and(|order| order == "PCI_BUS_ID") {
            gpus.sort_by_key(|gpu| Reverse(gpu.sm));
        }
        if let Ok(list) = env::var("CUDA_VISIBLE_DEVICES") {
            let find = |entry: &str| match entry.parse::<usize>() {
                Ok(index) => gpus.get(index).cloned(),
                Err(_) => gpus.iter().find(|gpu| gpu.has_uuid_prefix(entry)).cloned(),
            };
            gpus = list.split(',').map_while(find).collect();
        }
        if gpus.is_empty() {
            return Err(Code::NoDevice.because("no CUDA-capable device is detected"));
        }
        Ok(gpus)
    }
}
