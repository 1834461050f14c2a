//! The CPU and its memory, as limited by affinity and control groups.

mod cgroup;
mod features;
pub mod sys;
mod topology;

use std::path::Path;

use serde::{Deserialize, Serialize};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::arch::{CpuLevel, Features, Variant};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cpu {
    pub model: String,
    /// The instruction sets that may be used.
    pub features: Features,
    /// Those that the CPU has and the OS does not allow.
    pub withheld: Features,
    /// Physical cores within the affinity mask.
    pub cores: usize,
    /// Hardware threads within the affinity mask.
    pub threads: usize,
    /// Physical cores of the whole machine.
    pub machine_cores: usize,
    /// The control group's CPU time, in CPUs.
    pub quota: Option<f64>,
    /// The nodes on which this process may run or allocate; never empty on a live machine.
    pub nodes: Vec<NumaNode>,
    pub memory: Memory,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NumaNode {
    pub id: usize,
    pub cores: usize,
    pub memory: u64,
}

/// In bytes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub total: u64,
    pub available: u64,
    pub swap: u64,
    /// What the control group or the allowed nodes leave, when that is less than `total`.
    pub limit: Option<u64>,
}

impl Memory {
    pub fn usable(&self) -> u64 {
        self.limit.unwrap_or(self.total)
    }
}

impl Cpu {
    pub fn level(&self) -> CpuLevel {
        CpuLevel::best(&self.features)
    }

    /// The kt-kernel variant that this CPU selects, before any KT_KERNEL_CPU_VARIANT.
    pub fn variant(&self) -> Option<Variant> {
        Variant::best(&self.features)
    }

    /// The physical cores that can be kept busy at once.
    pub fn usable_cores(&self) -> usize {
        self.quota.map_or(self.cores, |quota| self.cores.min(quota.ceil() as usize)).max(1)
    }
}

pub fn survey() -> Cpu {
    let refresh = RefreshKind::nothing().with_memory(MemoryRefreshKind::everything());
    let memory = System::new_with_specifics(refresh).map_or_else(
        |_| Memory::default(),
        |system| Memory {
            total: system.total_memory(),
            available: system.available_memory(),
            swap: system.total_swap(),
            limit: None,
        },
    );
    let (features, withheld) = features::usable_and_withheld();
    Cpu { model: features::model(), features, withheld, ..resources(Path::new("/"), memory) }
}

fn resources(root: &Path, mut memory: Memory) -> Cpu {
    let topology::Topology { cores, threads, machine_cores, mut nodes } = topology::read(root);
    let limits = cgroup::limits(root);
    let on_nodes: u64 = nodes.iter().map(|node| node.memory).sum();
    if on_nodes == 0 {
        nodes = vec![NumaNode { id: 0, cores, memory: memory.total }];
    }
    // The nodes' sum differs a little from MemTotal even when all of them are allowed.
    let bound = (1..memory.total / 10 * 9).contains(&on_nodes).then_some(on_nodes);
    memory.limit =
        limits.memory.into_iter().chain(bound).min().filter(|limit| *limit < memory.total);
    memory.available = memory.available.min(memory.usable());
    Cpu { cores, threads, machine_cores, quota: limits.cpus, nodes, memory, ..Cpu::default() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::words::GIB;

    /// Two nodes of 64 GiB, each with two cores of two threads, and these files on top.
    fn machine(files: &[(&str, &str)]) -> Cpu {
        let root = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        write("sys/devices/system/cpu/online", "0-7\n");
        write("sys/devices/system/node/online", "0-1\n");
        for cpu in 0..8 {
            let name = format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
            write(&name, &format!("{},{}\n", cpu % 4, cpu % 4 + 4));
        }
        for (node, cpus) in [(0, "0-1,4-5"), (1, "2-3,6-7")] {
            write(&format!("sys/devices/system/node/node{node}/cpulist"), cpus);
            let meminfo = format!("Node {node} MemTotal:       67108864 kB\n");
            write(&format!("sys/devices/system/node/node{node}/meminfo"), &meminfo);
        }
        files.iter().for_each(|(name, text)| write(name, text));
        resources(root.path(), Memory { total: 128 * GIB, ..Memory::default() })
    }

    #[test]
    fn hyperthreads_are_not_cores() {
        let cpu = machine(&[]);
        assert_eq!((cpu.cores, cpu.threads, cpu.nodes.len()), (4, 8, 2));
        assert_eq!((cpu.quota, cpu.memory.limit), (None, None));
    }

    #[test]
    fn a_cpuset_leaves_one_node() {
        let cpu =
            machine(&[("proc/self/status", "Cpus_allowed_list:\t2,6\nMems_allowed_list:\t1\n")]);
        assert_eq!((cpu.cores, cpu.threads, cpu.machine_cores), (1, 2, 4));
        assert_eq!(cpu.nodes, [NumaNode { id: 1, cores: 1, memory: 64 * GIB }]);
        assert_eq!(cpu.memory.usable(), 64 * GIB);
    }

    #[test]
    fn the_tightest_group_of_cgroup_v2_counts() {
        let cpu = machine(&[
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/memory.max", "8589934592\n"),
            ("sys/fs/cgroup/job/cpu.max", "max 100000\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/step/cpu.max", "150000 100000\n"),
        ]);
        assert_eq!((cpu.memory.usable(), cpu.usable_cores()), (8 * GIB, 2));
    }

    #[test]
    fn a_container_on_cgroup_v1_sees_its_group_at_the_mount() {
        let cpu = machine(&[
            ("proc/self/cgroup", "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "4294967296\n"),
            ("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"),
            ("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"),
        ]);
        assert_eq!((cpu.memory.usable(), cpu.quota), (4 * GIB, None));
    }
}
