//! Cores and NUMA nodes from sysfs, as far as this process may use them.

use std::collections::BTreeSet;
use std::path::Path;

use super::NumaNode;
use crate::survey::kernel_value;

pub struct Topology {
    pub cores: usize,
    pub threads: usize,
    pub machine_cores: usize,
    pub nodes: Vec<NumaNode>,
}

/// The kernel's list form: `0-3,8`.
fn numbers(list: &str) -> BTreeSet<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.trim().parse::<usize>().ok()?..=last.trim().parse().ok()?)
    };
    list.split(',').filter_map(range).flatten().collect()
}

pub fn read(root: &Path) -> Topology {
    let system = root.join("sys/devices/system");
    let listed = |name: &str| kernel_value(system.join(name)).map(|list| numbers(&list));
    let status = kernel_value(root.join("proc/self/status")).unwrap_or_default();
    let permitted = |key: &str| status.lines().find_map(|line| line.strip_prefix(key)).map(numbers);

    let visible = || (0..std::thread::available_parallelism().map_or(1, usize::from)).collect();
    let online = listed("cpu/online").unwrap_or_else(visible);
    let allowed = permitted("Cpus_allowed_list:").map_or(online.clone(), |cpus| &cpus & &online);
    let core_of: std::collections::BTreeMap<_, _> = online
        .iter()
        .map(|&cpu| {
            let siblings = listed(&format!("cpu/cpu{cpu}/topology/thread_siblings_list"));
            (cpu, siblings.and_then(|siblings| siblings.first().copied()).unwrap_or(cpu))
        })
        .collect();
    let cores =
        |cpus: &BTreeSet<usize>| cpus.iter().map(|cpu| core_of[cpu]).collect::<BTreeSet<_>>().len();

    let memory_nodes = permitted("Mems_allowed_list:");
    let node = |id: usize| {
        let cpus = listed(&format!("node/node{id}/cpulist")).unwrap_or_default();
        let meminfo =
            kernel_value(system.join(format!("node/node{id}/meminfo"))).unwrap_or_default();
        let total = meminfo.split_whitespace().skip_while(|word| *word != "MemTotal:").nth(1);
        let may_allocate = memory_nodes.as_ref().is_none_or(|nodes| nodes.contains(&id));
        let kib = total.filter(|_| may_allocate).and_then(|kib| kib.parse::<u64>().ok());
        NumaNode { id, cores: cores(&(&cpus & &allowed)), memory: kib.unwrap_or(0) * 1024 }
    };
    let nodes = listed("node/online").unwrap_or_default().into_iter().map(node);
    Topology {
        cores: cores(&allowed),
        threads: allowed.len(),
        machine_cores: cores(&online),
        nodes: nodes.filter(|node| node.cores > 0 || node.memory > 0).collect(),
    }
}
