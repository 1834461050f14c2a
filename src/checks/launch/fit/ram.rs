//! The CPU's experts against RAM, in all and on each NUMA node.

use super::{Estimate, Part, Vram};
use crate::checks::launch::{Edit, Mend, Plan, Rule, Ruling, choose, fault, sound};
use crate::checks::model::Loading;
use crate::formats::launch::flags;
use crate::report::{Area, Fix, Page, Severity, Skipped};
use crate::survey::cpu::{Cpu, NumaNode};
use crate::survey::model::Experts;
use crate::words::{bytes, count};

/// Scales change size as they load, and the last pages of a mapped file can be evicted.
const TOLERANCE: f64 = 0.1;
/// Until this release, the work buffers had room for every token to use every expert.
const POOLED_BUFFERS_SINCE: [u64; 3] = [0, 4, 3];
const MODEST_CHUNK: u32 = 4096;

pub const RAM: Rule = Rule {
    page: Page {
        id: "fit.ram",
        area: Area::Launch,
        summary: "The CPU's experts do not fit in RAM, or on a NUMA node",
        explanation: "The experts' size is the sum of their tensors. Most kernels keep all of them \
            in RAM, even those that are also on the GPU. Each pool binds its share to its own node, \
            so one node can run out while others are empty; an old-stack build with `USE_NUMA=1` \
            keeps a whole copy on every node. Work buffers grow with `--chunked-prefill-size`. \
            Swap is not counted, and a container's limit is. An estimate from 95% to 110% of the \
            memory is a warning.",
    },
    run: ram,
};

fn ram(plan: &Plan) -> Ruling {
    let estimates = estimates(plan)?;
    let gravest = estimates.iter().rev().max_by_key(|estimate| estimate.severity());
    let Some((estimate, severity)) =
        gravest.and_then(|estimate| Some((estimate, estimate.severity()?)))
    else {
        return in_use_by_others(plan, &estimates[0]);
    };
    let is_node = estimate.name != estimates[0].name;
    let is_guess = plan.is_old_stack() && is_node && copies_per_node(plan) != Some(true);
    let severity = if is_guess { Severity::Warning } else { severity };
    let finding = RAM.page.finding(severity, &estimate.name, estimate.headline());
    let finding = finding.evidence_from(estimate.evidence());

    if plan.is_old_stack() && (is_node || copies_per_node(plan) == Some(true)) {
        let advice = "build without USE_NUMA=1, or set the BIOS to one node a socket, so that each node holds the whole model";
        return fault(finding.caused_by("launch.program-missing").fix(Fix::new(advice)));
    }
    let edits = remedies(plan).into_iter().find(|edits| {
        let mut edited = plan.clone();
        edits.iter().for_each(|edit| edit.apply(&mut edited.command));
        self::estimates(&edited)
            .is_ok_and(|after| after.iter().all(|estimate| estimate.severity() < Some(severity)))
    });
    let advice = Fix::new("use a smaller quantisation of the experts, or add RAM");
    fault(finding.fix(advice).mended_by(edits.unwrap_or_default()))
}

/// What might help, mildest first.
fn remedies(plan: &Plan) -> Vec<Vec<Edit>> {
    if plan.launch.is_none() || plan.is_old_stack() {
        return Vec::new();
    }
    let spread = choose::pools(plan).map(|pools| choose::placement(plan, pools));
    let chunk = plan.count(flags::PREFILL_CHUNK, MODEST_CHUNK).unwrap_or(0);
    let smaller =
        (8..=MODEST_CHUNK.ilog2()).rev().map(|power| 1 << power).filter(|&smaller| smaller < chunk);
    let chunks = smaller.take(if has_unpooled_buffers(plan) { usize::MAX } else { 1 });
    spread
        .into_iter()
        .chain(chunks.map(|chunk| vec![Edit::set(flags::PREFILL_CHUNK, chunk)]))
        .collect()
}

fn in_use_by_others(plan: &Plan, estimate: &Estimate) -> Ruling {
    let available = plan.context.cpu()?.memory.available;
    if available == 0 || estimate.total() <= available {
        return sound(estimate.headline());
    }
    let message = format!(
        "about {} of RAM is needed, and only {} is free now",
        bytes(estimate.total()),
        bytes(available)
    );
    fault(RAM.page.warning("RAM", message).fix(Fix::new("stop the programs that hold the rest")))
}

/// The whole of RAM first, then the fullest node if memory is bound to nodes.
pub fn estimates(plan: &Plan) -> Result<Vec<Estimate>, Skipped> {
    let model = plan.cpu_weights()?;
    let loading = Loading::planned(plan).ok();
    let experts = loading
        .as_ref()
        .map(|loading| loading.experts)
        .or_else(|| model.main_weights()?.experts.as_ref());
    let experts = experts.ok_or(Skipped::Blocked("model.no-weights"))?;
    if model.is_incomplete() {
        return Err(Skipped::Blocked("model.damaged-file"));
    }
    let cpu = plan.context.cpu()?;
    if cpu.memory.usable() == 0 {
        return Err(Skipped::Unknown("the size of RAM is not known".into()));
    }

    let skips_gpu_experts = loading.is_some_and(|loading| loading.kernel.skips_gpu_experts);
    let on_gpu = match plan.launch {
        _ if !skips_gpu_experts => 0,
        Some(_) => plan.gpu_experts(experts.count).unwrap_or(0),
        None => Vram::of(plan).map_or(0, |vram| vram.most_experts()),
    };
    let held = experts.count.saturating_sub(on_gpu);
    let size = experts.bytes as f64 * f64::from(held.max(1)) / f64::from(experts.count.max(1));
    let weights = format!("{held} experts in each of {}", count(experts.layers.len(), "layer"));
    let mut parts = vec![Part::fixed(size, weights)];
    parts.extend(work_buffers(plan, experts));

    let node = fullest_node(plan, cpu).map(|(node, share, reason)| Estimate {
        name: format!("RAM on NUMA node {}", node.id),
        parts: vec![Part::fixed(size * share, reason)],
        capacity: node.memory,
        capacity_reason: "the node's memory".into(),
        tolerance: TOLERANCE,
    });
    if copies_per_node(plan) == Some(true) && cpu.nodes.len() > 1 {
        let copies = cpu.nodes.len() - 1;
        parts.push(Part::fixed(
            size * copies as f64,
            format!("{copies} more copies: this USE_NUMA build keeps one on each node"),
        ));
    }
    let whole = Estimate {
        name: "RAM".into(),
        parts,
        capacity: cpu.memory.usable(),
        capacity_reason: if cpu.memory.limit.is_some() {
            "this process's limit"
        } else {
            "the machine's memory"
        }
        .into(),
        tolerance: TOLERANCE,
    };
    Ok([whole].into_iter().chain(node).collect())
}

/// Whether the old stack was built with `USE_NUMA=1`, if that is known.
fn copies_per_node(plan: &Plan) -> Option<bool> {
    Some(plan.serving()?.old_stack.as_ref().filter(|_| plan.is_old_stack())?.copies_per_node)
}

/// The node with least room for its share of the experts, that share, and the reason for it.
fn fullest_node<'a>(plan: &Plan, cpu: &'a Cpu) -> Option<(&'a NumaNode, f64, String)> {
    let nodes = cpu.nodes.iter().filter(|node| node.memory > 0 && cpu.nodes.len() > 1);
    if plan.is_old_stack() {
        let smallest = nodes
            .min_by_key(|node| node.memory)
            .filter(|_| copies_per_node(plan) != Some(false))?;
        return Some((smallest, 1.0, "a whole copy of the experts, in a USE_NUMA build".into()));
    }
    let bound = plan.pool_nodes()?;
    let pools_on = |node: &NumaNode| bound.iter().filter(|&&id| id == node.id).count();
    let load = |node: &NumaNode| pools_on(node) as f64 / node.memory as f64;
    let node = nodes.max_by(|a, b| load(a).total_cmp(&load(b)).then(b.id.cmp(&a.id)))?;
    let reason = format!("the share of {} of {}", pools_on(node), count(bound.len(), "pool"));
    Some((node, pools_on(node) as f64 / bound.len().max(1) as f64, reason))
}

fn has_unpooled_buffers(plan: &Plan) -> bool {
    plan.version_of("kt-kernel")
        .is_some_and(|version| version.release() < &POOLED_BUFFERS_SINCE[..])
}

/// Each pool has input and output rows for every expert that a chunk's tokens are routed to.
fn work_buffers(plan: &Plan, experts: &Experts) -> Option<Part> {
    let pools = f64::from(plan.pools().filter(|_| !plan.is_old_stack())?);
    let chunk = plan.count(flags::PREFILL_CHUNK, MODEST_CHUNK)?;
    let row = 10.0 * f64::from(experts.hidden_size) * pools + 14.0 * f64::from(experts.width);
    let size = |routed: u32| f64::from(chunk) * f64::from(routed) * row;
    let what = format!("work buffers for prefill chunks of {chunk} tokens");
    Some(match has_unpooled_buffers(plan) {
        true => Part::fixed(size(experts.count), what),
        false => Part::flexible(size(plan.config().ok()?.experts_per_token?), what),
    })
}
