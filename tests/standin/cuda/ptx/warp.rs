//! Runs the 32 lanes of a warp.

use std::{array, mem};

use super::program::{Address, Instruction, Kernel, Operation, Preset, Register, Space, Transfer};
use super::shared::{SEVERAL, Shared, Thread};
use super::{Fault, Global, Lanes, WARP, check_alignment, matrix};

/// One bit a lane.
type Mask = u32;

/// The most bytes that a lane moves in one instruction.
const WIDEST: usize = 16;

pub struct Memories<'a> {
    pub parameters: &'a [u8],
    pub global: &'a mut Global,
    pub shared: Shared,
}

/// Lanes that are at the same instruction.
#[derive(Clone, Copy)]
struct Path {
    position: usize,
    lanes: Mask,
}

struct PendingCopy {
    address: u32,
    bytes: Vec<u8>,
    group: usize,
}

/// One lane's asynchronous copies.
#[derive(Default)]
struct Copies {
    pending: Vec<PendingCopy>,
    committed_groups: usize,
}

pub struct Warp<'a> {
    kernel: &'a Kernel,
    first_thread: usize,
    registers: Vec<Lanes>,
    /// Sorted by position. The one furthest behind runs first, which brings paths together again.
    paths: Vec<Path>,
    copies: [Copies; WARP],
}

fn each(lanes: Mask) -> impl Iterator<Item = usize> {
    (0..WARP).filter(move |lane| lanes >> lane & 1 == 1)
}

impl<'a> Warp<'a> {
    pub fn new(kernel: &'a Kernel, first_thread: usize) -> Self {
        Self {
            kernel,
            first_thread,
            registers: vec![[u64::MAX; WARP]; kernel.registers],
            paths: Vec::new(),
            copies: Default::default(),
        }
    }

    pub fn start(&mut self, threads: usize, value_of: impl Fn(Preset) -> Lanes) {
        for &(register, preset) in &self.kernel.presets {
            self.registers[register] = value_of(preset);
        }
        self.copies = Default::default();
        self.join(0, Mask::MAX >> (WARP - threads));
    }

    /// Returns the PTX line of the barrier reached, or nothing once every lane has exited.
    pub fn run_to_barrier(&mut self, memories: &mut Memories) -> Result<Option<usize>, Fault> {
        while let Some(path) = self.take_path()? {
            let instruction = &self.kernel.code[path.position];
            let lanes = path.lanes & self.guarded(instruction);
            let mut onward = path.lanes;
            match instruction.operation {
                Operation::Exit => onward &= !lanes,
                Operation::Branch(target) => {
                    onward &= !lanes;
                    self.join(target, lanes);
                }
                Operation::Barrier if lanes == path.lanes => {
                    self.join(path.position + 1, lanes);
                    return Ok(Some(instruction.line));
                }
                _ if lanes == 0 => {}
                ref operation => self
                    .execute(operation, lanes, memories)
                    .map_err(|fault| fault.at(&describe(instruction)))?,
            }
            self.join(path.position + 1, onward);
        }
        Ok(None)
    }

    /// The first path that is not waiting for another.
    fn take_path(&mut self) -> Result<Option<Path>, Fault> {
        if self.paths.len() <= 1 {
            return Ok(self.paths.pop());
        }
        let code = &self.kernel.code;
        let is_free = |path: &Path| !code[path.position].operation.is_collective();
        match self.paths.iter().position(is_free) {
            Some(index) => Ok(Some(self.paths.remove(index))),
            None => Err(divergence().at(&describe(&code[self.paths[0].position]))),
        }
    }

    fn join(&mut self, position: usize, lanes: Mask) {
        if lanes == 0 {
            return;
        }
        match self.paths.binary_search_by_key(&position, |path| path.position) {
            Ok(index) => self.paths[index].lanes |= lanes,
            Err(index) => self.paths.insert(index, Path { position, lanes }),
        }
    }

    fn guarded(&self, instruction: &Instruction) -> Mask {
        let Some((predicate, wanted)) = instruction.guard else {
            return Mask::MAX;
        };
        let holds = |lane: usize| self.registers[predicate][lane] & 1 == u64::from(wanted);
        (0..WARP).map(|lane| Mask::from(holds(lane)) << lane).sum()
    }

    fn execute(
        &mut self,
        operation: &Operation,
        lanes: Mask,
        memories: &mut Memories,
    ) -> Result<(), Fault> {
        if operation.is_collective() && lanes != Mask::MAX {
            return Err(divergence());
        }
        match *operation {
            Operation::Compute { to, from, ref function } => {
                let values = function(self.get(from));
                self.set(to, lanes, values);
            }
            Operation::Split { to: [low, high], from, half_bits } => {
                let whole = self.registers[from];
                self.set(low, lanes, whole);
                self.set(high, lanes, whole.map(|value| value >> half_bits));
            }
            Operation::Load(ref transfer) => {
                each(lanes).try_for_each(|lane| self.load(transfer, lane, memories))?;
            }
            Operation::Store(ref transfer) => {
                each(lanes).try_for_each(|lane| self.store(transfer, lane, memories))?;
            }
            Operation::StartCopy { to, from, bytes, present } => {
                for lane in each(lanes) {
                    let present = self.registers[present][lane] as u32 as usize;
                    self.start_copy(lane, [to, from], [bytes, present], memories)?;
                }
            }
            Operation::CommitCopies => {
                each(lanes).for_each(|lane| self.copies[lane].committed_groups += 1);
            }
            Operation::AwaitCopies(left) => self.await_copies(lanes, left, &mut memories.shared),
            Operation::AwaitAllCopies => {
                self.execute(&Operation::CommitCopies, lanes, memories)?;
                self.await_copies(lanes, 0, &mut memories.shared);
            }
            Operation::Shuffle { to, in_range, from, selector, butterfly, extent } => {
                if self.get(extent).map(|values| values[0] as u32) != [31, Mask::MAX] {
                    return Err(Fault::Undefined("unknown shuffle within part of a warp".into()));
                }
                let [values, selectors] = self.get([from, selector]);
                let partner = |lane: usize| {
                    (selectors[lane] as usize ^ if butterfly { lane } else { 0 }) % WARP
                };
                self.registers[to] = array::from_fn(|lane| values[partner(lane)]);
                if let Some(predicate) = in_range {
                    self.registers[predicate] = [1; WARP];
                }
            }
            Operation::LoadMatrices { ref to, address, transposed } => {
                self.load_matrices(to, address, transposed, &mut memories.shared)?;
            }
            Operation::MultiplyMatrices { element, d, a, b, c } => {
                let sums = matrix::multiply(element, self.get(a), self.get(b), self.get(c));
                for (register, values) in d.into_iter().zip(sums) {
                    self.registers[register] = values;
                }
            }
            Operation::Branch(_) | Operation::Barrier | Operation::Exit => {
                unreachable!("`run_to_barrier` follows the control flow")
            }
        }
        Ok(())
    }

    fn get<const N: usize>(&self, registers: [Register; N]) -> [&Lanes; N] {
        registers.map(|register| &self.registers[register])
    }

    fn set(&mut self, register: Register, lanes: Mask, values: Lanes) {
        if lanes == Mask::MAX {
            self.registers[register] = values;
        } else {
            each(lanes).for_each(|lane| self.registers[register][lane] = values[lane]);
        }
    }

    fn address(&self, address: Address, lane: usize) -> u64 {
        self.registers[address.base][lane].wrapping_add(address.offset)
    }

    fn thread(&self, lane: usize) -> Thread {
        (self.first_thread + lane) as Thread
    }

    fn load(&mut self, load: &Transfer, lane: usize, memories: &mut Memories) -> Result<(), Fault> {
        let address = self.address(load.address, lane);
        let length = load.element.bytes() * load.registers.len();
        check_alignment(address, length)?;
        let bytes = match load.space {
            Space::Parameter => &memories.parameters[address as usize..][..length],
            Space::Global => memories.global.bytes(address, length)?,
            Space::Shared => memories.shared.read(self.thread(lane), address as u32, length)?,
        };
        for (&register, bytes) in load.registers.iter().zip(bytes.chunks(load.element.bytes())) {
            let value = bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
            self.registers[register][lane] = load.element.read(value);
        }
        Ok(())
    }

    fn store(&self, store: &Transfer, lane: usize, memories: &mut Memories) -> Result<(), Fault> {
        let size = store.element.bytes();
        let bytes = &mut [0; WIDEST][..size * store.registers.len()];
        for (&register, bytes) in store.registers.iter().zip(bytes.chunks_mut(size)) {
            bytes.copy_from_slice(&self.registers[register][lane].to_le_bytes()[..size]);
        }
        let address = self.address(store.address, lane);
        check_alignment(address, bytes.len())?;
        match store.space {
            Space::Parameter => unreachable!("a store to a parameter is refused when decoded"),
            Space::Global => memories.global.bytes(address, bytes.len())?.copy_from_slice(bytes),
            Space::Shared => memories.shared.write(self.thread(lane), address as u32, bytes)?,
        }
        Ok(())
    }

    fn start_copy(
        &mut self,
        lane: usize,
        [to, from]: [Address; 2],
        [length, present]: [usize; 2],
        memories: &mut Memories,
    ) -> Result<(), Fault> {
        let (address, source) = (self.address(to, lane) as u32, self.address(from, lane));
        check_alignment(source, length)?;
        memories.shared.start_copy(self.thread(lane), address, length)?;
        let mut bytes = match present {
            0 => Vec::new(),
            _ => memories.global.bytes(source, present)?.to_vec(),
        };
        bytes.resize(length, 0);
        let copies = &mut self.copies[lane];
        let group = copies.committed_groups;
        copies.pending.push(PendingCopy { address, bytes, group });
        Ok(())
    }

    fn await_copies(&mut self, lanes: Mask, groups_left: usize, shared: &mut Shared) {
        for lane in each(lanes) {
            for copy in mem::take(&mut self.copies[lane].pending) {
                if copy.group + groups_left < self.copies[lane].committed_groups {
                    shared.finish_copy(self.thread(lane), copy.address, &copy.bytes);
                } else {
                    self.copies[lane].pending.push(copy);
                }
            }
        }
    }

    /// Lanes 0 to 7 give the rows of the first matrix, 8 to 15 those of the second, and so on.
    fn load_matrices(
        &mut self,
        to: &[Register],
        address: Address,
        transposed: bool,
        shared: &mut Shared,
    ) -> Result<(), Fault> {
        let addresses: Lanes = array::from_fn(|lane| self.address(address, lane));
        for (&register, addresses) in to.iter().zip(addresses.chunks(8)) {
            let mut rows = [[0; WIDEST]; 8];
            for (row, &address) in rows.iter_mut().zip(addresses) {
                row.copy_from_slice(shared.read(SEVERAL, address as u32, WIDEST)?);
            }
            self.registers[register] = matrix::distribute(&rows, transposed);
        }
        Ok(())
    }
}

fn divergence() -> Fault {
    Fault::Undefined("divergent warp: not all of its lanes arrive".into())
}

fn describe(instruction: &Instruction) -> String {
    format!("`{}` (PTX line {})", instruction.text, instruction.line)
}
