//! Runs a grid, one block after another.

use std::array;

use super::program::{Kernel, Preset};
use super::shared::Shared;
use super::warp::{Memories, Warp};
use super::{Fault, Global, WARP};

pub struct Launch {
    pub grid: [usize; 3],
    pub block: [usize; 3],
    pub dynamic_shared_bytes: usize,
    pub parameters: Vec<u8>,
}

impl Launch {
    pub fn threads(&self) -> usize {
        self.block.iter().product()
    }

    fn preset(&self, preset: Preset, block: usize, thread: usize) -> u64 {
        match preset {
            Preset::Constant(value) => value,
            Preset::ThreadIndex(axis) => coordinates(thread, self.block)[axis] as u64,
            Preset::BlockIndex(axis) => coordinates(block, self.grid)[axis] as u64,
            Preset::BlockSize(axis) => self.block[axis] as u64,
            Preset::GridSize(axis) => self.grid[axis] as u64,
        }
    }
}

fn coordinates(index: usize, [x, y, _]: [usize; 3]) -> [usize; 3] {
    [index % x, index / x % y, index / (x * y)]
}

pub fn run(kernel: &Kernel, launch: &Launch, global: &mut Global) -> Result<(), Fault> {
    let mut warps: Vec<Warp> = (0..launch.threads())
        .step_by(WARP)
        .map(|first_thread| Warp::new(kernel, first_thread))
        .collect();

    for block in 0..launch.grid.iter().product() {
        for (warp, first_thread) in warps.iter_mut().zip((0..).step_by(WARP)) {
            warp.start((launch.threads() - first_thread).min(WARP), |preset| {
                array::from_fn(|lane| launch.preset(preset, block, first_thread + lane))
            });
        }
        let mut memories = Memories {
            parameters: &launch.parameters,
            global,
            shared: Shared::new(kernel.shared_bytes + launch.dynamic_shared_bytes),
        };
        run_block(&mut warps, &mut memories).map_err(|fault| {
            let block = coordinates(block, launch.grid);
            fault.at(&format!("block {block:?} of {}", kernel.name))
        })?;
    }
    Ok(())
}

fn run_block(warps: &mut [Warp], memories: &mut Memories) -> Result<(), Fault> {
    loop {
        let mut barriers = Vec::new();
        for warp in warps.iter_mut() {
            barriers.extend(warp.run_to_barrier(memories)?);
        }
        barriers.dedup();
        match barriers[..] {
            [] => return Ok(()),
            [_] => memories.shared.pass_barrier(),
            _ => {
                return Err(Fault::Undefined(format!(
                    "divergent barrier: warps wait at PTX lines {barriers:?}"
                )));
            }
        }
    }
}
