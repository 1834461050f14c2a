use std::fmt;
use std::str::FromStr;

use super::{CpuLevel, GpuTarget};

/// One entry of `--arch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    Cpu(CpuLevel),
    Gpu(GpuTarget),
    /// This machine's CPU and each of its GPUs.
    Native,
}

serde_as_text!(Target);

impl Target {
    pub fn gpu(self) -> Option<GpuTarget> {
        match self {
            Self::Gpu(target) => Some(target),
            _ => None,
        }
    }

    pub fn cpu(self) -> Option<CpuLevel> {
        match self {
            Self::Cpu(level) => Some(level),
            _ => None,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu(level) => level.fmt(f),
            Self::Gpu(target) => target.fmt(f),
            Self::Native => f.write_str("native"),
        }
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("native") {
            return Ok(Self::Native);
        }
        text.parse().map(Self::Cpu).or_else(|_| {
            let others = "the other targets are portable, avx2, avx512, amx and native";
            text.parse().map(Self::Gpu).map_err(|why| format!("{why}; {others}"))
        })
    }
}

/// Reads lists of targets split by commas, semicolons or spaces, and drops repeats.
pub fn parse_targets(lists: &[impl AsRef<str>]) -> Result<Vec<Target>, String> {
    let separates = |c: char| c.is_whitespace() || ",;，；".contains(c);
    let words = lists.iter().flat_map(|list| list.as_ref().split(separates));
    let mut targets = Vec::new();
    for word in words.filter(|word| !word.is_empty()) {
        let target = word.parse()?;
        if !targets.contains(&target) {
            targets.push(target);
        }
    }
    if targets.is_empty() && !lists.is_empty() {
        return Err("the list of targets is empty".into());
    }
    Ok(targets)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::words::list;

    #[test]
    fn targets_are_read_as_people_type_them() {
        for (typed, read) in [
            ("sm_89,SM89, 89 8.9;compute_89 89-real", "sm89"),
            ("8.6;8.9+PTX;", "sm86, sm89"),
            ("9.0a,sm_100f,12.0", "sm90a, sm100f, sm120"),
            ("AVX-512,avx2,Native", "avx512, avx2, native"),
        ] {
            assert_eq!(list(parse_targets(&[typed]).unwrap()), read);
        }
    }

    #[test]
    fn what_is_no_target_is_refused() {
        for typed in ["", "sm", "8", "8.90", "sm89a", "sm90f", "4090", "neon", "8.9.1"] {
            assert!(parse_targets(&[typed]).is_err(), "{typed}");
        }
    }
}
