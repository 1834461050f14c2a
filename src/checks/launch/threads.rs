//! Threads against physical cores, and thread pools against NUMA nodes.

use std::collections::BTreeSet;

use super::{Edit, Mend, Plan, Rule, Ruling, choose, fault, sound};
use crate::formats::launch::flags;
use crate::report::{Area, Fix, Page, Skipped, not_applicable};
use crate::survey::cpu::Cpu;
use crate::words::{count, list};

pub const TOO_MANY_THREADS: Rule = Rule {
    page: Page {
        id: "launch.too-many-threads",
        area: Area::Launch,
        summary: "The command asks for more threads than there are physical cores",
        explanation: "The workers spin while they wait, so two on one core slow each other down, by \
            as much as ten times. The cores that count are the physical ones within this process's \
            affinity and CPU quota, on the NUMA nodes that the pools are bound to. The old stack \
            counts its dispatcher among `--cpu_infer`, so one more than the cores is right there.",
    },
    run: too_many_threads,
};

fn too_many_threads(plan: &Plan) -> Ruling {
    plan.any_launch()?;
    let cpu = plan.context.cpu()?;
    let Some(threads) =
        flags::THREADS.number::<usize>(&plan.command).given().filter(|_| plan.offloads())
    else {
        return not_applicable("no count of threads");
    };
    let cores = choose::cores(plan, cpu);
    if threads <= cores.max(choose::least_threads(plan)) + usize::from(plan.is_old_stack()) {
        return sound(format!("{} on {}", count(threads, "thread"), count(cores, "physical core")));
    }
    let message = format!("{threads} threads would share {}", count(cores, "physical core"));
    let mut finding =
        TOO_MANY_THREADS.page.warning(flags::THREADS.spelling(&plan.command), message);
    finding = finding.evidence(format!(
        "{}: {} with {} in all",
        cpu.model,
        count(cpu.cores, "core"),
        count(cpu.threads, "hardware thread")
    ));
    if cores < cpu.usable_cores() {
        finding = finding
            .evidence("only the cores of the NUMA nodes that have a pool count")
            .caused_by(NUMA_NODES.page.id);
    } else if let Some(quota) = cpu.quota.filter(|_| cores < cpu.cores) {
        finding = finding.evidence(format!("the control group allows the time of {quota} CPUs"));
    }
    fault(
        finding.mended_by(choose::threads(plan).map(|threads| Edit::set(flags::THREADS, threads))),
    )
}

pub const NUMA_NODES: Rule = Rule {
    page: Page {
        id: "launch.numa-nodes",
        area: Area::Launch,
        summary: "The thread pools do not match the NUMA nodes",
        explanation: "Pool N binds its threads and its share of each expert to node N, unless \
            `--kt-numa-nodes` lists a node for each pool; a list of another length is refused. The \
            default is 2 pools. A pool whose node does not exist computes correctly but unbound, \
            and a node without a pool lends neither its cores nor its memory. Converted weights fix \
            the number of pools, and their shards come before the nodes.",
    },
    run: numa_nodes,
};

fn numa_nodes(plan: &Plan) -> Ruling {
    plan.offloading_launch()?;
    let cpu = plan.context.cpu()?;
    let unknown = || Skipped::Unknown("the pools or the nodes are not known".into());
    let (pools, bound) = plan
        .pools()
        .zip(plan.pool_nodes())
        .filter(|_| !cpu.nodes.is_empty())
        .ok_or_else(unknown)?;
    let nodes: BTreeSet<_> = choose::working_nodes(cpu).into_iter().collect();
    let subject = flags::POOLS.name();

    if bound.len() != pools as usize {
        let message = format!(
            "--kt-numa-nodes lists {} for {}",
            count(bound.len(), "node"),
            count(pools as usize, "pool")
        );
        return fault(
            NUMA_NODES
                .page
                .error(flags::NUMA_NODES.name(), message)
                .mended_by(choose::placement(plan, pools)),
        );
    }
    let best = choose::pools(plan).unwrap_or(pools);
    let used: BTreeSet<_> = bound.into_iter().collect();
    let absent: Vec<_> = used.difference(&nodes).collect();
    let finding = if !absent.is_empty() {
        let by_default = if plan.has(flags::POOLS) { "" } else { ", the default," };
        let message = format!(
            "{}{by_default} would use NUMA node {}, which this machine does not offer",
            count(pools as usize, "pool"),
            list(absent)
        );
        NUMA_NODES.page.warning(subject, message)
    } else if used.len() < nodes.len() && best > pools && !plan.has(flags::NUMA_NODES) {
        let message = format!(
            "{} would leave {} of the {} NUMA nodes unused",
            count(pools as usize, "pool"),
            nodes.len() - used.len(),
            nodes.len()
        );
        NUMA_NODES.page.warning(subject, message)
    } else {
        return sound(format!(
            "{} on {}",
            count(pools as usize, "pool"),
            count(used.len(), "node")
        ));
    };
    let finding = finding
        .evidence(describe_nodes(cpu))
        .caused_by("method.shard-count")
        .caused_by("method.misaligned");
    match choose::placement(plan, best) {
        edits if edits.is_empty() => fault(finding.fix(Fix::new(
            "convert the weights again for this machine's nodes, or accept the loss of speed",
        ))),
        edits => fault(finding.mended_by(edits)),
    }
}

fn describe_nodes(cpu: &Cpu) -> String {
    let nodes =
        cpu.nodes.iter().map(|node| format!("node {} has {}", node.id, count(node.cores, "core")));
    crate::words::list_some(nodes, 8)
}
