//! GPU and CPU architectures, and the one rule for which code runs on which device.

/// Stores a type as the text that its `Display` writes and its `FromStr` reads.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

mod cpu;
mod cuda_version;
mod routing;
mod sm;
mod target;

pub use cpu::{CpuLevel, Features, Variant};
pub use cuda_version::CudaVersion;
pub use routing::{Code, Form, route};
pub use sm::{GpuTarget, Sm, Suffix};
pub use target::{Target, parse_targets};
