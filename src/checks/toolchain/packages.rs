//! What each package manager calls the build tools.

use crate::report::SystemPackage;

pub const C_COMPILER: SystemPackage =
    SystemPackage { apt: "gcc libc6-dev", dnf: "gcc", zypper: "gcc", pacman: "gcc", conda: "gcc" };

pub const CXX_COMPILER: SystemPackage = SystemPackage {
    apt: "build-essential",
    dnf: "gcc-c++ make",
    zypper: "gcc-c++ make",
    pacman: "base-devel",
    conda: "gcc gxx make",
};

pub const BINUTILS: SystemPackage = same("binutils");
pub const CMAKE: SystemPackage = same("cmake");
pub const MAKE: SystemPackage = same("make");
pub const NINJA: SystemPackage =
    SystemPackage { apt: "ninja-build", dnf: "ninja-build", ..same("ninja") };

pub const PKG_CONFIG: SystemPackage =
    SystemPackage { dnf: "pkgconf-pkg-config", pacman: "pkgconf", ..same("pkg-config") };

pub const HWLOC: SystemPackage = SystemPackage {
    apt: "libhwloc-dev",
    dnf: "hwloc-devel",
    zypper: "hwloc-devel",
    pacman: "hwloc",
    conda: "libhwloc",
};

pub const NUMA: SystemPackage = SystemPackage {
    apt: "libnuma-dev",
    dnf: "numactl-devel",
    zypper: "libnuma-devel",
    pacman: "numactl",
    conda: "libnuma",
};

const fn same(name: &'static str) -> SystemPackage {
    SystemPackage { apt: name, dnf: name, zypper: name, pacman: name, conda: name }
}
