use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

/// Instruction sets, under their /proc/cpuinfo names.
pub type Features = BTreeSet<String>;

fn lacking(needs: Vec<&'static str>, features: &Features) -> Vec<&'static str> {
    needs.into_iter().filter(|name| !features.contains(*name)).collect()
}

/// A level of our own CPU kernels. Each needs everything that the lower ones need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CpuLevel {
    Portable,
    Avx2,
    Avx512,
    Amx,
}

serde_as_text!(CpuLevel);

impl CpuLevel {
    pub const ALL: [Self; 4] = [Self::Portable, Self::Avx2, Self::Avx512, Self::Amx];

    pub fn name(self) -> &'static str {
        ["portable", "avx2", "avx512", "amx"][self as usize]
    }

    pub fn needs(self) -> Vec<&'static str> {
        const ADDED: [&[&str]; 4] = [
            &[],
            &["avx2", "fma", "f16c"],
            &["avx512f", "avx512bw", "avx512vl", "avx512dq"],
            &["avx512_vnni", "avx512_bf16", "amx_tile", "amx_int8", "amx_bf16"],
        ];
        ADDED[..=self as usize].concat()
    }

    pub fn lacking(self, features: &Features) -> Vec<&'static str> {
        lacking(self.needs(), features)
    }

    pub fn best(features: &Features) -> Self {
        let runs = |level: &Self| level.lacking(features).is_empty();
        Self::ALL.into_iter().rfind(runs).unwrap_or(Self::Portable)
    }
}

impl fmt::Display for CpuLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for CpuLevel {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.to_ascii_lowercase().replace(['-', '_'], "");
        let level = Self::ALL.into_iter().find(|level| level.name() == name);
        level.ok_or_else(|| format!("`{text}` is not one of portable, avx2, avx512, amx"))
    }
}

/// A build of kt-kernel's extension, as its `_cpu_detect.py` names and orders them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Variant {
    Avx2,
    Avx512Base,
    Avx512Vnni,
    Avx512Vbmi,
    Avx512Bf16,
    Amx,
}

serde_as_text!(Variant);

impl Variant {
    pub const ALL: [Self; 6] = [
        Self::Avx2,
        Self::Avx512Base,
        Self::Avx512Vnni,
        Self::Avx512Vbmi,
        Self::Avx512Bf16,
        Self::Amx,
    ];

    pub fn name(self) -> &'static str {
        ["avx2", "avx512_base", "avx512_vnni", "avx512_vbmi", "avx512_bf16", "amx"][self as usize]
    }

    pub fn needs(self) -> Vec<&'static str> {
        const ADDED: [&[&str]; 6] = [
            &["avx2"],
            &["avx512f", "avx512bw"],
            &["avx512_vnni"],
            &["avx512vbmi"],
            &["avx512_bf16"],
            &["amx_tile", "amx_int8", "amx_bf16"],
        ];
        ADDED[..=self as usize].concat()
    }

    pub fn lacking(self, features: &Features) -> Vec<&'static str> {
        lacking(self.needs(), features)
    }

    /// The variant that kt-kernel picks by itself; `None` on a CPU that can run none.
    pub fn best(features: &Features) -> Option<Self> {
        Self::ALL.into_iter().rfind(|variant| variant.lacking(features).is_empty())
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Variant {
    type Err = String;

    /// Reads KT_KERNEL_CPU_VARIANT as kt-kernel does: any case, and nothing else forgiven.
    fn from_str(text: &str) -> Result<Self, String> {
        let variant = Self::ALL.into_iter().find(|v| v.name().eq_ignore_ascii_case(text));
        variant.ok_or_else(|| format!("`{text}` is not a kt-kernel CPU variant"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_needs_all_the_earlier_ones() {
        let has = |names: &str| names.split(' ').map(String::from).collect::<Features>();
        let cooper_lake =
            has("avx2 fma f16c avx512f avx512bw avx512vl avx512dq avx512_vnni avx512_bf16");
        assert_eq!(Variant::best(&cooper_lake), Some(Variant::Avx512Vnni));
        assert_eq!(CpuLevel::best(&cooper_lake), CpuLevel::Avx512);
        assert_eq!(Variant::best(&has("avx")), None);
        assert_eq!(CpuLevel::best(&has("avx2")), CpuLevel::Portable);
    }
}
