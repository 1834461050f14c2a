use super::{driver, local};
use crate::arch::Sm;
use crate::checks::packages::is_installed;
use crate::checks::{Check, Context};
use crate::report::{Area, Fix, Outcome, Page, Severity, Skipped, found, not_applicable, pass};
use crate::survey::gpu::{Device, DriverFault};
use crate::words::{count, list};

pub const NONE: Check = Check {
    page: Page {
        id: "gpu.none",
        area: Area::Gpu,
        summary: "There is no NVIDIA GPU",
        explanation: "Serving needs a GPU for attention and the dense layers. This is a warning, \
            since a build machine needs none, and an error with `--require gpu` or a launch \
            command. To check an image on a runner without a GPU, name its target: `--arch sm89`.",
    },
    run: none,
};

fn none(cx: &Context) -> Outcome {
    let (gpu, host) = (local(cx)?, &cx.snapshot.host);
    if !gpu.devices.is_empty() {
        return pass(count(gpu.devices.len(), "GPU"));
    }
    if gpu.fault == Some(DriverFault::VersionMismatch) {
        return Err(Skipped::Blocked(driver::MISMATCH.page.id));
    }
    if driver::diagnosis(gpu, host).is_some() {
        return Err(Skipped::Blocked(driver::DEAD.page.id));
    }
    let fix = if gpu.devices_denied > 0 {
        "ask the scheduler for a GPU, as with `srun --gpus 1`"
    } else if host.container && gpu.cards_on_bus > 0 {
        "start the container with `--gpus all`, which needs the NVIDIA Container Toolkit on the host"
    } else if host.wsl {
        "install the NVIDIA driver in Windows; WSL then has it in /usr/lib/wsl/lib"
    } else {
        "serve on a machine with a GPU, or check this one for a target, as with `--arch sm89`"
    };
    let evidence = match gpu.driver {
        Some(_) => "the driver lists no device that this process may use",
        None => "libnvidia-ml.so.1 was not found",
    };
    let severity = Severity::error_if(cx.intent.needs_gpu());
    let finding =
        NONE.page.finding(severity, "gpu", "no NVIDIA GPU was found, and serving needs one");
    found(finding.evidence(evidence).fix(Fix::new(fix)))
}

pub const HIDDEN: Check = Check {
    page: Page {
        id: "gpu.hidden",
        area: Area::Gpu,
        summary: "CUDA_VISIBLE_DEVICES hides every GPU, or has an entry that CUDA rejects",
        explanation: "The variable takes indices or the starts of UUIDs. CUDA stops reading at the \
            first entry that names no card, so an empty value, `-1` and `all` hide every card, as \
            does a card named twice. `nvidia-smi` ignores the variable and still shows them.",
    },
    run: hidden,
};

fn hidden(cx: &Context) -> Outcome {
    let gpu = local(cx)?;
    let (Some(value), false) = (cx.snapshot.var("CUDA_VISIBLE_DEVICES"), gpu.devices.is_empty())
    else {
        return not_applicable("CUDA_VISIBLE_DEVICES has no GPU to hide");
    };
    let seen = gpu.visibility(&cx.snapshot.vars);
    let left = format!(
        "CUDA_VISIBLE_DEVICES={value} leaves {} of {}",
        seen.devices.len(),
        count(gpu.devices.len(), "GPU")
    );
    let finding = match (&seen.devices[..], &seen.rejected) {
        ([], _) => HIDDEN.page.finding(
            Severity::error_if(cx.intent.needs_gpu()),
            "CUDA_VISIBLE_DEVICES",
            left,
        ),
        (_, Some(_)) => HIDDEN.page.warning("CUDA_VISIBLE_DEVICES", left),
        (_, None) => return pass(left),
    };
    let why = seen.rejected.iter().map(|(entry, why)| format!("its entry `{entry}` {why}"));
    let fix = Fix::new(format!("list indices below {}, or unset it", gpu.devices.len()));
    found(finding.evidence_from(why).fix(fix.unset("CUDA_VISIBLE_DEVICES")))
}

/// Leaves only the cards of one kind, by bus position, which does not depend on CUDA's ranking.
fn use_only(cx: &Context, kind: &Device, summary: &str) -> Fix {
    let all = cx.snapshot.gpu.get().map_or(&[][..], |gpu| &gpu.devices);
    let visible = cx.snapshot.visible_gpus();
    let wanted = |device: &Device| {
        device.name == kind.name && visible.iter().any(|seen| std::ptr::eq(*seen, device))
    };
    let indices = all.iter().enumerate().filter(|(_, device)| wanted(device));
    let indices: Vec<_> = indices.map(|(index, _)| index.to_string()).collect();
    Fix::new(summary)
        .export("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        .export("CUDA_VISIBLE_DEVICES", indices.join(","))
}

/// A card of the usable kind that has the most memory in all.
fn best_kind<'a>(visible: &[&'a Device]) -> Option<&'a Device> {
    let memory = |kind: &&Device| -> u64 {
        visible.iter().filter(|device| device.name == kind.name).map(|device| device.memory).sum()
    };
    visible.iter().copied().filter(|device| device.sm >= Sm::STACK_FLOOR).max_by_key(memory)
}

pub const TOO_OLD: Check = Check {
    page: Page {
        id: "gpu.too-old",
        area: Area::Gpu,
        summary: "A GPU is older than Ampere",
        explanation: "KTransformers' GPU kernels are built for compute capability 8.0 and later. \
            On an older card they fail with `no kernel image is available`. It blocks when \
            KTransformers is installed or required and no newer card is visible.",
    },
    run: too_old,
};

fn too_old(cx: &Context) -> Outcome {
    let sms = cx.sms();
    let old: Vec<_> = sms.iter().filter(|sm| **sm < Sm::STACK_FLOOR).collect();
    match (sms.len(), old.len()) {
        (0, _) => return not_applicable("no GPU"),
        (_, 0) => return pass(list(&sms)),
        _ => {}
    }
    let wanted = cx.intent.needs_install() || cx.python().is_ok_and(is_installed);
    let severity = Severity::error_if(wanted && old.len() == sms.len());
    let visible = if local(cx).is_ok() { cx.snapshot.visible_gpus() } else { Vec::new() };
    let fix = match best_kind(&visible) {
        Some(kind) => use_only(cx, kind, "hide the older cards"),
        None => Fix::new("use an Ampere GPU (RTX 30 series, A100) or a later one"),
    };
    let message =
        format!("KTransformers needs a GPU of {} or later, not {}", Sm::STACK_FLOOR, list(&old));
    let cards = visible.iter().filter(|device| device.sm < Sm::STACK_FLOOR);
    let cards = cards
        .map(|device| format!("{} has compute capability {}", device.name, device.sm.dotted()));
    found(TOO_OLD.page.finding(severity, list(&old), message).evidence_from(cards).fix(fix))
}

pub const MIXED: Check = Check {
    page: Page {
        id: "gpu.mixed",
        area: Area::Gpu,
        summary: "The machine has GPUs of different kinds",
        explanation: "CUDA numbers the fastest card first, while `nvidia-smi` numbers them by bus \
            position, so an index copied from one can name another card in the other. Tensor \
            parallelism over different cards is held to the smallest memory, and sglang chooses \
            its kernels by the first card. Setting `CUDA_DEVICE_ORDER=PCI_BUS_ID` makes the two \
            numberings agree.",
    },
    run: mixed,
};

fn mixed(cx: &Context) -> Outcome {
    let gpu = local(cx)?;
    let seen = gpu.visibility(&cx.snapshot.vars);
    let Some(kind) = best_kind(&seen.devices) else { return not_applicable("no usable GPU") };
    let message = if seen.devices.iter().any(|device| device.name != kind.name) {
        format!("the visible GPUs differ: {}", Device::summary(&seen.devices))
    } else if seen.estimated {
        format!(
            "the cards differ, and CUDA_VISIBLE_DEVICES probably leaves {}",
            Device::summary(&seen.devices)
        )
    } else {
        return pass("the visible GPUs are alike");
    };
    let order = format!("by bus position: {}", list(gpu.devices.iter().map(|device| &device.name)));
    let fix = use_only(cx, kind, "choose cards of one kind, numbered as nvidia-smi numbers them");
    found(MIXED.page.note("gpu", message).evidence(order).fix(fix).caused_by(TOO_OLD.page.id))
}
