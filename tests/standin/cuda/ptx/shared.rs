//! A block's shared memory, which remembers who touched each byte since the last barrier.
//!
//! Only a barrier orders two threads here, even two of one warp.

use std::ops::Range;

use super::{Fault, check_alignment};

/// A thread's index within its block.
pub type Thread = u16;

/// Stands for more than one thread, and so differs from each.
pub const SEVERAL: Thread = Thread::MAX;

#[derive(Clone, Copy, Default)]
struct Access {
    /// Which stretch between barriers it fell in, counted from 1; 0 for never.
    period: u32,
    thread: Thread,
}

#[derive(Clone, Copy, Default)]
struct History {
    write: Access,
    read: Access,
    copy_pending: bool,
}

pub struct Shared {
    data: Vec<u8>,
    history: Vec<History>,
    period: u32,
}

impl Access {
    fn races_with(self, other: Self) -> bool {
        self.period == other.period && (self.thread != other.thread || self.thread == SEVERAL)
    }
}

impl Shared {
    pub fn new(bytes: usize) -> Self {
        Self { data: vec![0; bytes], history: vec![History::default(); bytes], period: 1 }
    }

    pub fn pass_barrier(&mut self) {
        self.period += 1;
    }

    pub fn read(&mut self, thread: Thread, address: u32, length: usize) -> Result<&[u8], Fault> {
        let (range, now) = self.locate(thread, address, length)?;
        for byte in &mut self.history[range.clone()] {
            if byte.copy_pending {
                return Err(race(address, "is read before its copy has been waited for"));
            } else if byte.write.races_with(now) {
                return Err(race(address, "is read with no barrier since another thread wrote it"));
            } else if byte.write.period == 0 {
                return Err(race(address, "is read before any thread has written it"));
            }
            let thread = if byte.read.races_with(now) { SEVERAL } else { thread };
            byte.read = Access { thread, ..now };
        }
        Ok(&self.data[range])
    }

    pub fn write(&mut self, thread: Thread, address: u32, bytes: &[u8]) -> Result<(), Fault> {
        self.start_copy(thread, address, bytes.len())?;
        self.finish_copy(thread, address, bytes);
        Ok(())
    }

    /// Claims bytes that may be written at any moment until `finish_copy`.
    pub fn start_copy(&mut self, thread: Thread, address: u32, length: usize) -> Result<(), Fault> {
        let (range, now) = self.locate(thread, address, length)?;
        for byte in &mut self.history[range] {
            if byte.copy_pending || byte.write.races_with(now) {
                return Err(race(address, "is written twice with no barrier between"));
            } else if byte.read.races_with(now) {
                return Err(race(
                    address,
                    "is written with no barrier since another thread read it",
                ));
            }
            byte.copy_pending = true;
        }
        Ok(())
    }

    pub fn finish_copy(&mut self, thread: Thread, address: u32, bytes: &[u8]) {
        let range = address as usize..address as usize + bytes.len();
        self.data[range.clone()].copy_from_slice(bytes);
        let period = self.period;
        for byte in &mut self.history[range] {
            byte.copy_pending = false;
            byte.write = Access { period, thread };
        }
    }

    fn locate(
        &self,
        thread: Thread,
        address: u32,
        length: usize,
    ) -> Result<(Range<usize>, Access), Fault> {
        check_alignment(address.into(), length)?;
        let (start, size) = (address as usize, self.data.len());
        if start + length > size {
            return Err(Fault::OutOfBounds(format!(
                "out-of-bounds access of {length} bytes at byte {start} of {size} of shared memory"
            )));
        }
        let period = self.period;
        Ok((start..start + length, Access { period, thread }))
    }
}

fn race(address: u32, what: &str) -> Fault {
    Fault::Undefined(format!("shared-memory race: byte {address} {what}"))
}
