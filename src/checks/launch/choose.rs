//! The best value of each setting on this machine, for corrections and for `kt suggest`.

use super::fit::Vram;
use super::{Edit, Plan, gpus};
use crate::checks::model::Loading;
use crate::formats::launch::flags;
use crate::survey::cpu::Cpu;

/// The nodes that have both cores and memory for this process.
pub fn working_nodes(cpu: &Cpu) -> Vec<usize> {
    let working = cpu.nodes.iter().filter(|node| node.cores > 0 && node.memory > 0);
    Some(working.map(|node| node.id).collect::<Vec<_>>())
        .filter(|nodes| !nodes.is_empty())
        .unwrap_or(vec![0])
}

/// The physical cores that the plan's pools can keep busy.
pub fn cores(plan: &Plan, cpu: &Cpu) -> usize {
    let on_nodes = plan.pool_nodes().filter(|_| !plan.is_old_stack()).and_then(|mut bound| {
        bound.sort_unstable();
        bound.dedup();
        // A pool whose node does not exist runs anywhere.
        bound
            .iter()
            .map(|id| cpu.nodes.iter().find(|node| node.id == *id).map(|node| node.cores))
            .sum()
    });
    cpu.usable_cores().min(on_nodes.unwrap_or(usize::MAX)).max(1)
}

/// One thread a core, in equal pools. The dispatcher spins too, so it needs a hardware thread.
pub fn threads(plan: &Plan) -> Option<usize> {
    let cpu = plan.snapshot.cpu.get()?;
    let cores = cores(plan, cpu);
    let has_spare = cpu.threads > cores && cpu.quota.is_none_or(|quota| quota > cores as f64);
    let workers = (cores - usize::from(!has_spare)).max(1);
    let pools = least_threads(plan);
    Some((workers - workers % pools).max(pools))
}

/// One for each pool.
pub fn least_threads(plan: &Plan) -> usize {
    plan.pools().filter(|_| !plan.is_old_stack()).unwrap_or(1).max(1) as usize
}

/// The count of pools nearest to one for each node, among those that the weights allow.
pub fn pools(plan: &Plan) -> Option<u32> {
    let nodes = plan.snapshot.cpu.get().map_or(1, |cpu| working_nodes(cpu).len()) as u32;
    let Ok(loading) = Loading::planned(plan) else { return Some(nodes) };
    let allowed = loading.allowed_pools();
    allowed.iter().rfind(|&&pools| pools <= nodes).or(allowed.first()).copied()
}

/// The edits that run `pools` pools, each on a node that exists.
pub fn placement(plan: &Plan, pools: u32) -> Vec<Edit> {
    let nodes = plan.snapshot.cpu.get().map_or(vec![0], working_nodes);
    let bound: Vec<_> = nodes.iter().copied().cycle().take(pools as usize).collect();
    let mut edits = Vec::new();
    if plan.pools() != Some(pools) {
        edits.push(Edit::set(flags::POOLS, pools));
    }
    let is_default = bound.iter().copied().eq(0..bound.len());
    if is_default && plan.has(flags::NUMA_NODES) {
        edits.push(Edit::Remove(flags::NUMA_NODES));
    } else if !is_default && plan.launch.is_some() && plan.sglang_has(flags::NUMA_NODES) {
        edits.push(Edit::Set(flags::NUMA_NODES, bound.iter().map(usize::to_string).collect()));
    }
    edits
}

/// The largest size up to `most` that the GPUs and the model allow.
pub fn tensor_parallel(plan: &Plan, most: u32) -> u32 {
    const MOST_RANKS: u32 = 1024;
    let visible = plan.gpus().len();
    let works = |&size: &u32| {
        (visible == 0 || gpus::gpus_needed(plan, size).is_some_and(|needed| needed <= visible))
            && plan
                .config()
                .ok()
                .and_then(|config| gpus::uneven_split(plan, config, size))
                .is_none()
    };
    (1..=most.min(MOST_RANKS)).rev().find(works).unwrap_or(1)
}

/// As many experts in each layer as leave the GPUs comfortable room; 0 where that is not known.
pub fn gpu_experts(plan: &Plan) -> u32 {
    Vram::of(plan).map_or(0, |vram| vram.most_experts())
}

pub fn gpu_expert_edits(plan: &Plan, count: u32) -> Vec<Edit> {
    let ratio =
        plan.has(flags::GPU_EXPERTS_RATIO).then_some(Edit::Remove(flags::GPU_EXPERTS_RATIO));
    ratio.into_iter().chain([Edit::set(flags::GPU_EXPERTS, count)]).collect()
}
