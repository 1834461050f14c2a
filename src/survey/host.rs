//! The operating system and what it lets this process do.

use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sysinfo::System;

use super::kernel_value;
use crate::formats::text;
use crate::report::PackageManager;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    /// `Ubuntu 22.04`.
    pub os: String,
    pub kernel: String,
    pub package_manager: PackageManager,
    pub root: bool,
    pub container: bool,
    pub wsl: bool,
    /// The size of /dev/shm.
    pub shm_bytes: Option<u64>,
    /// A seccomp filter refuses the memory-policy calls, as Docker's does without SYS_NICE.
    pub numa_calls_blocked: bool,
    /// The IOMMU translates DMA; passthrough mode does not count.
    pub iommu: bool,
    /// The `kt` that comes first on PATH, when that is kt-kernel's own command.
    pub upstream_kt: Option<String>,
}

pub fn survey() -> Host {
    let kernel = System::kernel_version().unwrap_or_default();
    let os = [System::name(), System::os_version()].into_iter().flatten().collect::<Vec<_>>();
    let family = [vec![System::distribution_id()], System::distribution_id_like()].concat();
    let iommu_mode = kernel_value("/sys/kernel/iommu_groups/0/type");
    Host {
        os: os.join(" "),
        package_manager: package_manager(&family),
        root: rustix::process::geteuid().is_root(),
        container: in_container(),
        wsl: kernel.to_lowercase().contains("microsoft"),
        shm_bytes: rustix::fs::statvfs("/dev/shm").ok().map(|shm| shm.f_blocks * shm.f_frsize),
        numa_calls_blocked: super::cpu::sys::numa_calls_blocked(),
        iommu: iommu_mode.is_some_and(|mode| mode.starts_with("DMA")),
        upstream_kt: which::which("kt").ok().filter(|kt| is_upstream(kt)).map(text::of_path),
        kernel,
    }
}

/// From the ID and ID_LIKE of os-release.
fn package_manager(family: &[String]) -> PackageManager {
    let of = |id: &String| match id.to_lowercase().as_str() {
        "debian" | "ubuntu" => Some(PackageManager::Apt),
        "fedora" | "rhel" | "centos" | "amzn" | "openeuler" | "anolis" => Some(PackageManager::Dnf),
        "suse" | "opensuse" | "sles" => Some(PackageManager::Zypper),
        "arch" => Some(PackageManager::Pacman),
        _ => None,
    };
    let installed = || which::which("dnf").ok().map(|_| PackageManager::Dnf);
    family.iter().find_map(of).or_else(installed).unwrap_or_default()
}

fn in_container() -> bool {
    let markers = ["/.dockerenv", "/run/.containerenv", "/.singularity.d"];
    markers.iter().any(|marker| Path::new(marker).exists())
        || ["container", "KUBERNETES_SERVICE_HOST"]
            .iter()
            .any(|name| std::env::var_os(name).is_some())
}

/// kt-kernel's command is a short script, where ours is an executable.
fn is_upstream(program: &Path) -> bool {
    let mut start = Vec::new();
    let read =
        std::fs::File::open(program).and_then(|file| file.take(4096).read_to_end(&mut start));
    read.is_ok() && start.starts_with(b"#!") && memchr::memmem::find(&start, b"kt_kernel").is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derivatives_follow_their_parent() {
        let of = |ids: &str| package_manager(&ids.split(' ').map(String::from).collect::<Vec<_>>());
        assert_eq!(of("rocky rhel centos fedora"), PackageManager::Dnf);
        assert_eq!(of("linuxmint ubuntu debian"), PackageManager::Apt);
        assert_eq!(of("manjaro arch"), PackageManager::Pacman);
        assert_eq!(of("opensuse-leap suse opensuse"), PackageManager::Zypper);
    }
}
