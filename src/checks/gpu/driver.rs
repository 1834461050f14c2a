use super::local;
use crate::checks::packages::torch_builds;
use crate::checks::{Check, Context};
use crate::knowledge::stack::STACK;
use crate::report::{Area, Fix, Outcome, Page, Severity, found, not_applicable, pass};
use crate::survey::gpu::{DriverFault, Gpu};
use crate::survey::host::Host;
use crate::words::count;

pub const DEAD: Check = Check {
    page: Page {
        id: "gpu.driver-dead",
        area: Area::Gpu,
        summary: "There is an NVIDIA GPU or driver, and it does not answer",
        explanation: "The driver's library (NVML) is asked in a child process. This finding means \
            that it is missing beside a card on the PCI bus, that its kernel module is not loaded \
            or refuses this user, that it lost a card, or that it crashed or hung. torch then \
            reports no GPU at all. A module that vanished after a kernel upgrade was not rebuilt \
            by DKMS, or is refused by Secure Boot.",
    },
    run: dead,
};

/// What is wrong with the driver and what to do, unless there is simply no GPU.
pub fn diagnosis(gpu: &Gpu, host: &Host) -> Option<(String, Fix)> {
    // A container sees its host's PCI bus, whether or not it was given the cards.
    let cards = gpu.cards_on_bus > 0 && !host.container;
    let sudo = (!host.root).then_some("sudo");
    Some(match &gpu.fault {
        Some(DriverFault::NoLibrary) if cards => (
            "an NVIDIA card is present, but its driver is not installed".into(),
            install_driver(host, "install the NVIDIA driver"),
        ),
        Some(DriverFault::NotLoaded) => (
            "the NVIDIA driver is installed, but its kernel module is not loaded".into(),
            if host.container || host.wsl {
                Fix::new("make `nvidia-smi` work on the host, then start this environment again")
            } else {
                Fix::new("load it; if that fails, reinstall the driver for this kernel and check Secure Boot")
                    .command(sudo.into_iter().chain(["modprobe", "nvidia"]))
            },
        ),
        Some(DriverFault::NoPermission) => (
            "the system denies this process access to the NVIDIA driver".into(),
            Fix::new(
                "give this user or job access to /dev/nvidia*; restart a container that lost its GPUs",
            ),
        ),
        Some(DriverFault::Other(cause)) => (
            format!("the NVIDIA driver does not work: {cause}"),
            Fix::new("look for Xid errors in `dmesg`, then reboot"),
        ),
        None if cards && gpu.devices.is_empty() && gpu.devices_denied == 0 => (
            "the NVIDIA driver is loaded, but drives none of the cards".into(),
            install_driver(
                host,
                "Blackwell cards need the open kernel modules: install that driver",
            ),
        ),
        _ => return None,
    })
}

fn install_driver(host: &Host, summary: &str) -> Fix {
    if host.wsl {
        return Fix::new(format!("{summary}, in Windows and not inside WSL"));
    }
    if host.container {
        return Fix::new(format!("{summary}, on the container's host"));
    }
    let fix = Fix::new(format!("{summary}, then reboot"));
    // Elsewhere the driver comes from a repository that must be added first.
    if !host.os.starts_with("Ubuntu") {
        return fix;
    }
    let sudo = (!host.root).then_some("sudo");
    let as_root =
        |words: &[&'static str]| sudo.into_iter().chain(words.to_vec()).collect::<Vec<_>>();
    fix.command(as_root(&["apt-get", "update"])).command(as_root(&[
        "apt-get",
        "install",
        "-y",
        "nvidia-driver-580-open",
    ]))
}

fn dead(cx: &Context) -> Outcome {
    let gpu = local(cx)?;
    match (diagnosis(gpu, &cx.snapshot.host), &gpu.driver) {
        (Some((message, fix)), _) => {
            let cards = format!("the PCI bus has {}", count(gpu.cards_on_bus, "NVIDIA card"));
            found(DEAD.page.error("driver", message).evidence(cards).fix(fix))
        }
        (None, Some(driver)) => pass(format!("driver {} answers", driver.version)),
        (None, None) => not_applicable("no driver"),
    }
}

pub const MISMATCH: Check = Check {
    page: Page {
        id: "gpu.driver-mismatch",
        area: Area::Gpu,
        summary: "The driver's libraries and its loaded kernel module differ in version",
        explanation: "An upgrade replaces the driver's libraries at once, and its kernel module \
            only at the next boot. Until then every CUDA program fails. In a container it means \
            that the image holds driver libraries of its own, which hide the host's.",
    },
    run: mismatch,
};

fn mismatch(cx: &Context) -> Outcome {
    let gpu = local(cx)?;
    if gpu.fault != Some(DriverFault::VersionMismatch) {
        return match gpu.driver {
            Some(_) => pass("the library accepts the kernel module"),
            None => not_applicable("no driver"),
        };
    }
    let fix = if cx.snapshot.host.container {
        "remove the driver's packages from the image; if the host has the same fault, reboot it"
    } else {
        "reboot, so that the upgraded kernel module is loaded"
    };
    let message = "the NVIDIA driver's library does not match its loaded kernel module";
    let module = gpu.kernel_module.iter().map(|version| format!("the loaded module is {version}"));
    let finding =
        MISMATCH.page.error("driver", message).evidence("NVML: driver/library version mismatch");
    found(finding.evidence_from(module).fix(Fix::new(fix)))
}

pub const TOO_OLD: Check = Check {
    page: Page {
        id: "gpu.driver-too-old",
        area: Area::Gpu,
        summary: "The driver is too old for torch's CUDA",
        explanation: "A driver runs programs of its own major CUDA release and of earlier ones: \
            CUDA 12 needs driver 525, and CUDA 13 needs 580. A later minor release than the \
            driver's is no fault. Where a torch for the driver's CUDA satisfies the installed \
            packages, the fix installs it, since that needs neither root nor a reboot.",
    },
    run: too_old,
};

fn too_old(cx: &Context) -> Outcome {
    let Some(driver) = &local(cx)?.driver else { return not_applicable("no driver") };
    let python = cx.snapshot.python.get();
    let torch = python.and_then(|python| python.torch.get());
    let (user, needed) = match torch.and_then(|torch| Some((&torch.version, torch.cuda?))) {
        Some((version, cuda)) => (format!("torch {version}"), cuda),
        None => ("the current KTransformers".into(), STACK.release.cuda),
    };
    if driver.cuda.major >= needed.major {
        return pass(format!(
            "{user} uses CUDA {needed}, and the driver supports CUDA {}",
            driver.cuda
        ));
    }
    let upgrade = || {
        let floor = STACK.drivers.iter().find(|row| row.cuda_major == needed.major);
        let wanted =
            floor.map_or(format!("for CUDA {needed}"), |row| format!("{} or later", row.first));
        install_driver(&cx.snapshot.host, &format!("install an NVIDIA driver {wanted}"))
    };
    let fix = python.and_then(|python| torch_builds::replacement(python, Some(driver.cuda)));
    let message =
        format!("driver {} is too old for {user}, which uses CUDA {needed}", driver.version);
    let severity = Severity::error_if(torch.is_some_and(|torch| torch.cuda.is_some()));
    let finding = TOO_OLD.page.finding(severity, "driver", message);
    let ceiling = format!("the driver supports CUDA up to {}", driver.cuda);
    found(finding.evidence(ceiling).fix(fix.unwrap_or_else(upgrade)))
}
