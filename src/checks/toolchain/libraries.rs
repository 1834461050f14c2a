//! pkg-config, hwloc and libnuma, without which kt-kernel's CMake stops.

use super::{failure, for_kt_kernel, host, packages};
use crate::checks::{Check, Context};
use crate::report::{Area, Finding, Fix, Outcome, Page, SystemPackage, found, judged, pass};
use crate::survey::Fact;
use crate::survey::toolchain::Trial;

pub const NO_PKG_CONFIG: Check = Check {
    page: Page {
        id: "toolchain.no-pkg-config",
        area: Area::Toolchain,
        summary: "pkg-config is missing",
        explanation: "kt-kernel's CMakeLists.txt finds hwloc through pkg-config, and stops at \
            \"FindHWLOC needs pkg-config program\" without it. The warnings about clang-format and \
            ccache that come just before are harmless.",
    },
    run: no_pkg_config,
};

fn no_pkg_config(cx: &Context) -> Outcome {
    match &for_kt_kernel(cx)?.pkg_config {
        Fact::Absent => {
            let message = "pkg-config is not installed, and CMake needs it to find hwloc";
            let fix = Fix::new("install it").system([packages::PKG_CONFIG]);
            found(NO_PKG_CONFIG.page.error("pkg-config", message).fix(fix))
        }
        fact => pass(fact.needed("pkg-config")?.to_string()),
    }
}

pub const NO_HWLOC: Check = Check {
    page: Page {
        id: "toolchain.no-hwloc",
        area: Area::Toolchain,
        summary: "hwloc's development files are missing",
        explanation: "kt-kernel pins its threads with hwloc. The build needs `hwloc.pc`, the \
            headers and the linker's `libhwloc.so`, which the run-time package does not have. \
            pkg-config is asked, and a small library is linked with what it answers.\n\n\
            The wheels carry their own hwloc, so this is nothing to those who install them.",
    },
    run: no_hwloc,
};

fn no_hwloc(cx: &Context) -> Outcome {
    let tools = for_kt_kernel(cx)?;
    let (page, settings) = (&NO_HWLOC.page, &tools.settings);
    let reach = |fix: Fix, folder: String| {
        fix.export("PKG_CONFIG_PATH", settings.prepended("PKG_CONFIG_PATH", &folder))
    };
    let install =
        install(cx, packages::HWLOC, |fix, prefix| reach(fix, format!("{prefix}/lib/pkgconfig")));
    let finding = match (&tools.hwloc.found, &tools.hwloc.out_of_reach) {
        (Fact::Absent, Some(folder)) => page
            .error("hwloc", format!("hwloc.pc is in {folder}, where pkg-config does not look"))
            .fix(reach(Fix::new("show it the way"), folder.to_string())),
        (Fact::Absent, None) => page
            .error("hwloc", "hwloc's development files are not installed: there is no hwloc.pc")
            .evidence(format!(
                "PKG_CONFIG_PATH is {}",
                settings.get("PKG_CONFIG_PATH").unwrap_or("unset")
            ))
            .fix(install),
        (Fact::Failed(cause), _) => {
            page.error("hwloc", "pkg-config cannot describe hwloc").evidence(cause).fix(install)
        }
        (fact, _) => {
            let version = fact.needed("hwloc")?.version.as_deref().unwrap_or_default();
            return judged(
                unlinkable(page, "hwloc", &tools.trials.hwloc, install),
                format!("hwloc {version}"),
            );
        }
    };
    found(finding)
}

pub const NO_NUMA: Check = Check {
    page: Page {
        id: "toolchain.no-libnuma",
        area: Area::Toolchain,
        summary: "libnuma's development files are missing",
        explanation: "kt-kernel's CMakeLists.txt stops at \"NUMA library not found\" without the \
            linker's `libnuma.so`, even on a machine with one node. It is looked for where CMake \
            looks, and a small library is linked against it.",
    },
    run: no_numa,
};

fn no_numa(cx: &Context) -> Outcome {
    let tools = for_kt_kernel(cx)?;
    let page = &NO_NUMA.page;
    let reach = |fix: Fix, prefix: &str| {
        fix.export("CMAKE_PREFIX_PATH", tools.settings.prepended("CMAKE_PREFIX_PATH", prefix))
    };
    let install = install(cx, packages::NUMA, reach);
    match (&tools.numa.found, &tools.numa.out_of_reach) {
        (Fact::Absent, Some(prefix)) => found(
            page.error("libnuma", format!("libnuma is in {prefix}, where CMake does not look"))
                .fix(reach(Fix::new("show it the way"), &prefix.to_string())),
        ),
        (Fact::Absent, None) => found(
            page.error(
                "libnuma",
                "libnuma's development files are not installed: there is no libnuma.so",
            )
            .fix(install),
        ),
        (fact, _) => {
            let place = fact.needed("libnuma")?.folders.join(" ");
            // A header beside hwloc's is reached through hwloc's flags.
            let finding = unlinkable(page, "libnuma", &tools.trials.numa, install);
            let finding = finding.map(|finding| finding.caused_by(NO_HWLOC.page.id));
            judged(finding, format!("linked with {place}"))
        }
    }
}

/// Without root the package comes from conda, whose prefix the build must then be shown.
fn install(cx: &Context, package: SystemPackage, reach: impl Fn(Fix, &str) -> Fix) -> Fix {
    let fix = Fix::new("install the development package").system([package]);
    let platform = cx.snapshot.platform();
    match platform.conda.filter(|_| !platform.root) {
        Some((_, prefix)) => reach(fix, &prefix),
        None => fix,
    }
}

fn unlinkable(page: &Page, name: &str, trial: &Trial, install: Fix) -> Option<Finding> {
    let message = format!("{name} was found, but a program cannot be built with it");
    let finding = page.error(name, message).evidence_from(failure(trial)?).fix(install);
    Some(finding.caused_by_subject(host::NO_COMPILER.page.id, "c++"))
}
