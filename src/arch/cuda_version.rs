use std::fmt;
use std::str::FromStr;

/// A CUDA release, such as 12.8: a toolkit's, a torch build's, or a driver's ceiling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CudaVersion {
    pub major: u32,
    pub minor: u32,
}

serde_as_text!(CudaVersion);

impl CudaVersion {
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// From the driver API's form, in which 12080 is 12.8.
    pub fn from_driver_number(number: u32) -> Self {
        Self::new(number / 1000, number % 1000 / 10)
    }

    /// The first release whose driver compiles this PTX ISA (the PTX manual's release history).
    pub fn of_ptx_isa(major: u32, minor: u32) -> Self {
        match (major, minor) {
            (8, 6..) => Self::new(12, minor.saturating_add(1)),
            (7.., _) => Self::new(major.saturating_add(4), minor),
            _ => Self::new(10, 2),
        }
    }
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

impl FromStr for CudaVersion {
    type Err = String;

    /// Reads `12.8` and `12.8.93`.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.trim().split('.').map(str::parse);
        match (parts.next(), parts.next()) {
            (Some(Ok(major)), Some(Ok(minor))) => Ok(Self::new(major, minor)),
            _ => Err(format!("`{text}` is not a CUDA version such as 12.8")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ptx_versions_map_to_their_toolkits() {
        for (isa, cuda) in [((7, 8), "11.8"), ((8, 1), "12.1"), ((8, 7), "12.8"), ((9, 5), "13.5")]
        {
            assert_eq!(CudaVersion::of_ptx_isa(isa.0, isa.1).to_string(), cuda);
        }
        assert_eq!(CudaVersion::from_driver_number(12080), "12.8.93".parse().unwrap());
    }
}
