use std::fmt;
use std::str::FromStr;

use super::CudaVersion;

/// A compute capability as one number: 89 is 8.9, and 120 is 12.0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sm(pub u32);

serde_as_text!(Sm);

impl Sm {
    /// KTransformers' kernels need Ampere or later.
    pub const STACK_FLOOR: Sm = Sm(80);

    pub fn major(self) -> u32 {
        self.0 / 10
    }

    pub fn minor(self) -> u32 {
        self.0 % 10
    }

    /// `8.9`, as torch writes it.
    pub fn dotted(self) -> String {
        format!("{}.{}", self.major(), self.minor())
    }

    /// Jetson and DRIVE parts, which share no binaries with other GPUs.
    pub fn is_tegra(self) -> bool {
        matches!(self.0, 32 | 53 | 62 | 72 | 87 | 101 | 110)
    }

    pub fn has_fp8(self) -> bool {
        self.0 >= 89
    }
}

impl fmt::Display for Sm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm{}", self.0)
    }
}

impl FromStr for Sm {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<GpuTarget>().map(|target| target.sm)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Suffix {
    #[default]
    Plain,
    /// `f`: uses the features of its family.
    Family,
    /// `a`: uses the features of this one SM.
    Specific,
}

/// What code is compiled for: `sm89`, `sm90a`, `sm100f`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GpuTarget {
    pub sm: Sm,
    pub suffix: Suffix,
}

serde_as_text!(GpuTarget);

impl GpuTarget {
    /// `90a`: what follows `sm_` or `compute_` in a compiler's flag.
    pub fn code(self) -> String {
        let letter = match self.suffix {
            Suffix::Plain => "",
            Suffix::Family => "f",
            Suffix::Specific => "a",
        };
        format!("{}{letter}", self.sm.0)
    }

    /// The first CUDA release that compiles for this target, where it is known.
    pub fn first_cuda(self) -> Option<CudaVersion> {
        let (major, minor) = match (self.sm.0, self.suffix) {
            (100 | 101 | 103 | 120 | 121, Suffix::Family) | (103 | 121, _) => (12, 9),
            (90, Suffix::Specific) => (12, 0),
            (100 | 101 | 120, _) => (12, 8),
            (88 | 110, _) => (13, 0),
            (89 | 90, _) => (11, 8),
            (87, _) => (11, 4),
            (86, _) => (11, 1),
            (80, _) => (11, 0),
            (..=75, _) => (10, 0),
            _ => return None,
        };
        Some(CudaVersion::new(major, minor))
    }
}

impl From<Sm> for GpuTarget {
    fn from(sm: Sm) -> Self {
        Self { sm, suffix: Suffix::Plain }
    }
}

impl fmt::Display for GpuTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm{}", self.code())
    }
}

impl FromStr for GpuTarget {
    type Err = String;

    /// Reads the spellings of nvcc, CMake and torch: `sm_89`, `compute_90a`, `89-real`, `8.9+PTX`.
    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let bare = ["compute", "sm"].iter().find_map(|prefix| lower.strip_prefix(prefix));
        let bare = bare.unwrap_or(&lower).trim_start_matches(['_', '-']);
        let bare = ["+ptx", "-real", "-virtual"]
            .iter()
            .find_map(|ending| bare.strip_suffix(ending))
            .unwrap_or(bare);
        let (digits, suffix, first) = match (bare.strip_suffix('a'), bare.strip_suffix('f')) {
            (Some(digits), _) => (digits, Suffix::Specific, 90),
            (_, Some(digits)) => (digits, Suffix::Family, 100),
            _ => (bare, Suffix::Plain, 0),
        };
        let digits = match digits.split_once('.') {
            Some((major, minor)) if minor.len() == 1 => format!("{major}{minor}"),
            _ => digits.to_owned(),
        };
        match digits.parse() {
            Ok(number @ 20..=999) if number >= first => Ok(Self { sm: Sm(number), suffix }),
            Ok(20..=999) => Err(format!("`{text}`: that suffix exists only from sm{first} on")),
            _ => Err(format!("`{text}` is not a GPU architecture such as sm89, 8.9 or sm90a")),
        }
    }
}
