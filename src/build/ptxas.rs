//! Reads the register and spill counts that `ptxas -v` prints, under NVRTC and nvcc alike.

use serde::{Deserialize, Serialize};

/// What one kernel takes of a multiprocessor.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelUsage {
    pub name: String,
    pub registers: u32,
    pub spill_store_bytes: u32,
    pub spill_load_bytes: u32,
}

impl KernelUsage {
    pub fn spills(&self) -> bool {
        self.spill_store_bytes > 0 || self.spill_load_bytes > 0
    }
}

/// The kernels of a compiler's log, by name. What a called function spills counts for its kernel.
pub fn kernels(log: &str) -> Vec<KernelUsage> {
    let mut kernels = Vec::new();
    for line in log.lines() {
        if let Some(name) = entry_name(line) {
            kernels.push(KernelUsage { name: name.to_owned(), ..KernelUsage::default() });
        } else if let Some(kernel) = kernels.last_mut() {
            kernel.registers = count_of(" registers", line).unwrap_or(kernel.registers);
            kernel.spill_store_bytes += count_of(" bytes spill stores", line).unwrap_or(0);
            kernel.spill_load_bytes += count_of(" bytes spill loads", line).unwrap_or(0);
        }
    }
    kernels.sort_by(|a, b| a.name.cmp(&b.name));
    kernels
}

fn entry_name(line: &str) -> Option<&str> {
    let (_, rest) = line.split_once("Compiling entry function '")?;
    Some(rest.split_once('\'')?.0)
}

/// The number written just before `unit`.
fn count_of(unit: &str, line: &str) -> Option<u32> {
    let (before, _) = line.split_once(unit)?;
    before.rsplit(' ').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_registers_and_spills_among_noise() {
        let log = "\
module: 99 registers loaded
ptxas info    : 0 bytes gmem
ptxas info    : Compiling entry function 'wide' for 'sm_89'
ptxas info    : Function properties for wide
    96 bytes stack frame, 92 bytes spill stores, 88 bytes spill loads
ptxas info    : Used 255 registers, used 1 barriers, 360 bytes cmem[0]
ptxas info    : Compiling entry function 'narrow' for 'sm_89'
ptxas info    : Function properties for narrow
ptxas         .     0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 8 registers, 360 bytes cmem[0]
";
        let found = kernels(log);
        let counts: Vec<_> = found
            .iter()
            .map(|k| (&*k.name, k.registers, k.spill_store_bytes, k.spill_load_bytes))
            .collect();
        assert_eq!(counts, [("narrow", 8, 0, 0), ("wide", 255, 92, 88)]);
        assert!(!found[0].spills() && found[1].spills());
    }
}
