//! The limits of this process's control group and of all those above it, in cgroup v1 or v2.

use std::path::{Path, PathBuf};

use crate::survey::kernel_value;

pub struct Limits {
    pub memory: Option<u64>,
    /// CPU time, in CPUs.
    pub cpus: Option<f64>,
}

pub fn limits(root: &Path) -> Limits {
    let number = |path: PathBuf| kernel_value(path)?.parse::<u64>().ok();
    let memory = |group: PathBuf| {
        number(group.join("memory.max")).or_else(|| number(group.join("memory.limit_in_bytes")))
    };
    let cpus = |group: PathBuf| match kernel_value(group.join("cpu.max")) {
        Some(line) => {
            let (quota, period) = line.split_once(' ')?;
            Some(quota.parse::<f64>().ok()? / period.parse::<f64>().ok()?)
        }
        None => Some(
            number(group.join("cpu.cfs_quota_us"))? as f64
                / number(group.join("cpu.cfs_period_us"))? as f64,
        ),
    };
    Limits {
        memory: groups(root, "memory").into_iter().filter_map(memory).min(),
        cpus: groups(root, "cpu").into_iter().filter_map(cpus).min_by(f64::total_cmp),
    }
}

/// The folders of our group and its ancestors. A container sees only the last, its own root.
fn groups(root: &Path, controller: &str) -> Vec<PathBuf> {
    let membership = kernel_value(root.join("proc/self/cgroup")).unwrap_or_default();
    let mut folders = Vec::new();
    for line in membership.lines() {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let mount = match controllers {
            "" => root.join("sys/fs/cgroup"),
            _ if controllers.split(',').any(|name| name == controller) => {
                root.join("sys/fs/cgroup").join(controller)
            }
            _ => continue,
        };
        folders
            .extend(Path::new(group.trim_start_matches('/')).ancestors().map(|up| mount.join(up)));
    }
    folders
}
