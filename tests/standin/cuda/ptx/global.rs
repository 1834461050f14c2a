//! A device's global memory.

use std::ops::Range;

use super::Fault;

/// Allocations lie this far apart, so that no overrun reaches the next one.
const SPACING: u64 = 1 << 40;
/// NaN in every float format, so that a result made from unwritten memory cannot pass.
const UNWRITTEN: u8 = 0xff;

#[derive(Default)]
pub struct Global {
    /// A freed allocation stays, empty, so that its address is never valid again.
    allocations: Vec<Vec<u8>>,
}

impl Global {
    pub fn used(&self) -> usize {
        self.allocations.iter().map(Vec::len).sum()
    }

    pub fn allocate(&mut self, bytes: usize) -> u64 {
        self.allocations.push(vec![UNWRITTEN; bytes]);
        self.allocations.len() as u64 * SPACING
    }

    pub fn free(&mut self, address: u64) -> Result<(), Fault> {
        let (allocation, _) = self.locate(address, 1)?;
        self.allocations[allocation] = Vec::new();
        Ok(())
    }

    pub fn bytes(&mut self, address: u64, length: usize) -> Result<&mut [u8], Fault> {
        let (allocation, range) = self.locate(address, length)?;
        Ok(&mut self.allocations[allocation][range])
    }

    fn locate(&self, address: u64, length: usize) -> Result<(usize, Range<usize>), Fault> {
        let allocation = ((address / SPACING) as usize).wrapping_sub(1);
        let start = (address % SPACING) as usize;
        let size = self.allocations.get(allocation).map_or(0, Vec::len);
        if start + length > size {
            return Err(Fault::OutOfBounds(format!(
                "out-of-bounds access of {length} bytes at byte {start} of an allocation of {size}"
            )));
        }
        Ok((allocation, start..start + length))
    }
}
