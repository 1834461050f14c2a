//! Whether the model fits in RAM and in the GPUs' memory, with the arithmetic shown.

mod ram;
mod vram;

use serde::Serialize;

pub use ram::{RAM, estimates as ram_estimates};
pub use vram::{VRAM, Vram};

use crate::report::Severity;
use crate::words::bytes;

const BAR_WIDTH: usize = 30;
/// From this share of the capacity on, an estimate is near the limit.
const NEAR: f64 = 0.95;

#[derive(Clone, Debug, Serialize)]
pub struct Estimate {
    /// Which memory this is.
    pub name: String,
    pub parts: Vec<Part>,
    pub capacity: u64,
    /// Where the capacity comes from.
    pub capacity_reason: String,
    /// By what share of the capacity the estimate may be too high.
    #[serde(skip)]
    pub tolerance: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Part {
    pub what: String,
    pub bytes: u64,
    /// The server cannot start without it. Other parts grow with use, or can be cut down.
    pub fixed: bool,
}

impl Part {
    fn fixed(bytes: f64, what: impl Into<String>) -> Self {
        Self { what: what.into(), bytes: bytes as u64, fixed: true }
    }

    fn flexible(bytes: f64, what: impl Into<String>) -> Self {
        Self { fixed: false, ..Self::fixed(bytes, what) }
    }
}

fn sum_in_words(parts: &[Part]) -> String {
    let parts = parts.iter().filter(|part| part.bytes > 0);
    parts
        .map(|part| format!("{} ({})", bytes(part.bytes), part.what))
        .collect::<Vec<_>>()
        .join(" + ")
}

impl Estimate {
    fn sum(&self, counts: impl Fn(&Part) -> bool) -> u64 {
        self.parts
            .iter()
            .filter(|part| counts(part))
            .fold(0, |sum, part| sum.saturating_add(part.bytes))
    }

    pub fn total(&self) -> u64 {
        self.sum(|_| true)
    }

    fn share(&self) -> f64 {
        self.total() as f64 / self.capacity.max(1) as f64
    }

    /// `None` if it fits with room to spare.
    pub fn severity(&self) -> Option<Severity> {
        let cannot_fit =
            self.sum(|part| part.fixed) as f64 > self.capacity as f64 * (1.0 + self.tolerance);
        (cannot_fit || self.share() >= NEAR).then(|| Severity::error_if(cannot_fit))
    }

    /// `RAM: about 620 GiB is needed of 512 GiB, 108 GiB short`.
    pub fn headline(&self) -> String {
        let (total, capacity) = (self.total(), self.capacity);
        let balance = match total.checked_sub(capacity) {
            Some(excess) => format!("{} short", bytes(excess)),
            None => format!("{} to spare", bytes(capacity - total)),
        };
        format!("{}: about {} is needed of {}, {balance}", self.name, bytes(total), bytes(capacity))
    }

    /// The arithmetic in two lines, for a finding.
    pub fn evidence(&self) -> [String; 2] {
        [sum_in_words(&self.parts), format!("{} is {}", bytes(self.capacity), self.capacity_reason)]
    }

    /// The arithmetic as a column, under the bar.
    pub fn arithmetic(&self) -> Vec<String> {
        let parts = self.parts.iter().filter(|part| part.bytes > 0);
        let lines = parts.map(|part| format!("{:>10}  {}", bytes(part.bytes), part.what));
        lines
            .chain([format!("{:>10}  available: {}", bytes(self.capacity), self.capacity_reason)])
            .collect()
    }

    pub fn bar(&self) -> String {
        let filled = ((self.share() * BAR_WIDTH as f64).ceil() as usize).min(BAR_WIDTH);
        format!("[{:.<BAR_WIDTH$}] {:.0}%", "#".repeat(filled), self.share() * 100.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate(fixed: f64, flexible: f64) -> Estimate {
        Estimate {
            name: "RAM".into(),
            parts: vec![Part::fixed(fixed, "weights"), Part::flexible(flexible, "cache")],
            capacity: 100,
            capacity_reason: String::new(),
            tolerance: 0.1,
        }
    }

    #[test]
    fn only_fixed_parts_beyond_the_tolerance_are_an_error() {
        assert_eq!(estimate(80.0, 10.0).severity(), None);
        assert_eq!(estimate(96.0, 0.0).severity(), Some(Severity::Warning));
        assert_eq!(estimate(108.0, 500.0).severity(), Some(Severity::Warning));
        assert_eq!(estimate(112.0, 0.0).severity(), Some(Severity::Error));
    }

    #[test]
    fn the_bar_fills_in_proportion_and_never_overflows() {
        assert_eq!(estimate(40.0, 10.0).bar(), "[###############...............] 50%");
        assert_eq!(estimate(300.0, 0.0).bar(), "[##############################] 300%");
    }
}
