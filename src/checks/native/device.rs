//! Whether the libraries hold code for the GPUs, and can reach the driver.

use super::libraries::blames_driver;
use crate::arch::{Sm, route};
use crate::checks::integrity::case::{Case, reinstall};
use crate::checks::packages::{install_release, roots};
use crate::checks::{Check, Context};
use crate::knowledge::stack::STACK;
use crate::report::{
    Area, Finding, Fix, Outcome, Page, Severity, Skipped, found, judged, not_applicable, pass,
};
use crate::survey::native::{Cause, DeviceCode, Native, Presence, Rule, SglKernel};
use crate::words::list;

/// Only these run on every GPU. Others, such as flashmla_ops, are for the GPUs that they name.
const ESSENTIAL: [&str; 5] =
    ["torch", "sgl_kernel", "KTransformersOps", "flash_attn_2_cuda", "flashinfer"];
pub const NO_DRIVER_CAUSES: [&str; 5] =
    ["gpu.none", "gpu.driver-dead", "gpu.driver-mismatch", "gpu.hidden", NO_DRIVER_LIBRARY.page.id];

pub const NO_CODE: Check = Check {
    page: Page {
        id: "device.no-code",
        area: Area::Binaries,
        summary: "A library holds no code that this GPU can run",
        explanation: "The import passes, and the first kernel fails with `no kernel image is \
            available`. `kt` reads the headers of the library's fatbins and applies the driver's \
            rule: a cubin runs on its own and later minor versions, an `a` cubin only on its own, \
            and PTX on any later GPU. So SM89 runs torch's sm86 code.\n\n\
            Libraries keep a few kernels for particular GPUs, so a GPU counts as covered when most \
            of the fatbins have code for it.",
    },
    run: no_code,
};

pub const SGL_KERNEL_CHOICE: Check = Check {
    page: Page {
        id: "device.sgl-kernel-choice",
        area: Area::Binaries,
        summary: "Which of sgl_kernel's two builds a GPU gets",
        explanation: "sgl_kernel has `sm90/` and `sm100/` folders, and no `sm89/`. The names say \
            nothing of what the files cover: published wheels give every GPU but SM90 the `sm100/` \
            file, which holds code from SM80 on. `kt` reads the rule from the installed loader, and \
            the coverage from the file.\n\n\
            A file that is still packed in the payload is not unpacked. The `sm90/` build, which is \
            compiled for the same GPUs, is read in its place.",
    },
    run: sgl_kernel_choice,
};

pub const NO_DRIVER_LIBRARY: Check = Check {
    page: Page {
        id: "abi.no-driver-library",
        area: Area::Binaries,
        summary: "The driver's libcuda.so.1 is not found, or is too old for an extension",
        explanation: "sgl_kernel links to libcuda.so.1, which comes with the driver and with no \
            wheel. On a machine with no GPU that is expected, and not reported. With a GPU it means \
            that a container was given only the driver's `utility` part, or that the driver's \
            folder is not known to the loader.",
    },
    run: no_driver_library,
};

fn no_driver_library(cx: &Context) -> Outcome {
    let case = Case::new(cx)?;
    let native = case.imports.native.needed("the loader")?;
    if !cx.intent.judges_local_gpus() || cx.snapshot.visible_gpus().is_empty() {
        return not_applicable("no local GPU is judged");
    }
    if let Some(component) = native.want_driver.first() {
        let message = format!(
            "{} cannot load: the driver's libcuda.so.1 is not found",
            list(&native.want_driver)
        );
        let fix = Fix::new(if cx.snapshot.host.container {
            "start the container with NVIDIA_DRIVER_CAPABILITIES=compute,utility"
        } else {
            "install the driver's compute libraries, then run ldconfig"
        });
        let finding = NO_DRIVER_LIBRARY.page.warning(component, message);
        return found(
            finding.evidence("NVML answers, so the rest of the driver is there").fix(fix),
        );
    }
    let lacking =
        native.failures.iter().filter(|failure| blames_driver(failure)).find_map(|failure| {
            let Cause::UndefinedSymbol { symbol, .. } = &failure.cause else { return None };
            let message =
                format!("{} needs {symbol}, which this driver's libcuda lacks", failure.component);
            let finding = NO_DRIVER_LIBRARY
                .page
                .warning(&failure.component, message)
                .fix(Fix::new("upgrade the NVIDIA driver"));
            Some(
                finding
                    .evidence(format!("{} does not define it", failure.provider.as_ref()?.file))
                    .caused_by("gpu.driver-too-old"),
            )
        });
    lacking.map_or_else(|| pass("libcuda.so.1 has what the extensions need"), found)
}

/// Whether a library that may be one of sgl_kernel's alternative builds is loaded on any judged GPU.
pub fn is_used(case: &Case, native: &Native, build: Option<&str>) -> bool {
    let sms: Vec<_> = case.cx.sms().into_iter().map(Some).collect();
    if sms.is_empty() { vec![None] } else { sms }
        .into_iter()
        .any(|sm| is_used_on(native, build, sm))
}

fn is_used_on(native: &Native, build: Option<&str>, sm: Option<Sm>) -> bool {
    let chosen = native.sgl_kernel.as_ref().and_then(|loader| loader.chosen(sm));
    build.is_none() || chosen.is_none_or(|chosen| Some(chosen.judged_by()) == build)
}

/// What most of torch's kernels are compiled for.
pub fn torch_targets(native: &Native) -> Option<String> {
    let torch = native.device_code.iter().find(|code| code.component == "torch")?;
    Some(targets(torch).replace(", ", " "))
}

fn targets(code: &DeviceCode) -> String {
    list(code.groups.iter().take(1).flat_map(|group| group.code()))
}

/// Why the code that most fatbins offer `sm` is the one taken, or `None` if most have nothing for it.
fn coverage(cx: &Context, code: &DeviceCode, sm: Sm) -> Option<String> {
    let routed = code.groups.iter().filter_map(|group| {
        let mut route = route(sm, &group.code(), cx.driver_cuda());
        Some((group.fatbins, route.reasons.swap_remove(route.chosen?)))
    });
    let routed: Vec<_> = routed.collect();
    let (covered, all): (usize, usize) = (
        routed.iter().map(|(fatbins, _)| fatbins).sum(),
        code.groups.iter().map(|group| group.fatbins).sum(),
    );
    routed.into_iter().next().filter(|_| covered * 2 > all).map(|(_, reason)| reason)
}

fn gpus(cx: &Context) -> Result<Vec<Sm>, Skipped> {
    Some(cx.sms())
        .filter(|sms| !sms.is_empty())
        .map_or_else(|| not_applicable("no GPU, and no GPU in --arch"), Ok)
}

fn no_code(cx: &Context) -> Outcome {
    let case = Case::new(cx)?;
    let (sms, native) = (gpus(cx)?, case.imports.native.needed("the loader")?);
    let recognised =
        native.sgl_kernel.as_ref().is_none_or(|loader| loader.rule != Rule::Unrecognised);
    let essential = native.device_code.iter().filter(|code| {
        ESSENTIAL.contains(&&*code.component)
            && (code.component != "sgl_kernel" || code.build.is_some())
    });
    let (mut findings, mut covered): (Vec<Finding>, Vec<String>) = Default::default();
    for sm in sms {
        let served_by_another = || {
            native
                .device_code
                .iter()
                .any(|other| other.build.is_some() && coverage(cx, other, sm).is_some())
        };
        for code in
            essential.clone().filter(|code| is_used_on(native, code.build.as_deref(), Some(sm)))
        {
            match coverage(cx, code, sm) {
                Some(reason) => covered.push(format!("{} on {sm}: {reason}", code.component)),
                None if code.build.is_some() && !recognised && served_by_another() => {}
                None => findings.push(uncovered(&case, code, sm)),
            }
        }
    }
    if findings.is_empty() && covered.is_empty() {
        return not_applicable("no library with device code is loaded");
    }
    judged(findings, covered.join("; "))
}

fn uncovered(case: &Case, code: &DeviceCode, sm: Sm) -> Finding {
    let cx = case.cx;
    let name = case.owner(&code.file).map_or_else(|| code.component.clone(), ToString::to_string);
    let name = if code.build.is_some() && !name.starts_with("sgl") {
        format!("sgl_kernel of {name}")
    } else {
        name
    };
    let reasons = code
        .groups
        .iter()
        .take(1)
        .flat_map(|group| route(sm, &group.code(), cx.driver_cuda()).reasons);
    // Cards that are too old are left to their own finding, which knows whether others can serve.
    let too_old = sm < Sm::STACK_FLOOR && cx.sms().iter().any(|other| *other >= Sm::STACK_FLOOR);
    let severity = if too_old { Severity::Warning } else { case.severity(&code.component) };
    let finding = NO_CODE.page.finding(
        severity,
        &code.component,
        format!("{name} holds no code that an {sm} GPU can run"),
    );
    let finding = finding
        .evidence(format!("{} is compiled for {}", code.file, targets(code)))
        .evidence_from(reasons.last())
        .fix(remedy(case, code, sm));
    match code.component.as_str() {
        _ if sm < Sm::STACK_FLOOR => finding.caused_by("gpu.too-old"),
        "torch" => finding,
        // A new torch means new builds of its extensions too.
        _ => finding.caused_by_subject(NO_CODE.page.id, "torch"),
    }
}

fn remedy(case: &Case, code: &DeviceCode, sm: Sm) -> Fix {
    let is_current = || {
        let release = STACK.release.requirement.rsplit("==").next();
        roots(case.python).any(|root| Some(root.version.as_str()) == release)
    };
    // The prescribed release has cubins for these, and no PTX.
    let published = [80, 86, 89, 90, 100, 120].contains(&sm.0);
    let compile = format!("compile {} with TORCH_CUDA_ARCH_LIST={}", code.component, sm.dotted());
    match crate::arch::GpuTarget::from(sm).first_cuda() {
        _ if sm < Sm::STACK_FLOOR => Fix::new("use a GPU of compute capability 8.0 or later"),
        _ if published && case.has("sglang") && !is_current() => {
            install_release(case.cx, "install a release that has code for this GPU")
        }
        Some(cuda) if code.component == "torch" => Fix::new(format!(
            "install a torch built for CUDA {cuda} or later, and extensions built for it; or hide the card with CUDA_VISIBLE_DEVICES"
        )),
        _ if code.build.is_some() => {
            Fix::new(format!("compile sgl-kernel from source with code for {sm}"))
        }
        _ => Fix::new(compile),
    }
}

fn sgl_kernel_choice(cx: &Context) -> Outcome {
    let case = Case::new(cx)?;
    let native = case.imports.native.needed("the loader")?;
    let Some(loader) = &native.sgl_kernel else { return not_applicable("no sgl_kernel") };
    let notes = gpus(cx)?.into_iter().map(|sm| choice(&case, native, loader, sm));
    judged(notes.collect::<Vec<_>>(), "")
}

fn choice(case: &Case, native: &Native, loader: &SglKernel, sm: Sm) -> Finding {
    let note = |message| SGL_KERNEL_CHOICE.page.note("sgl_kernel", message);
    let Some(build) = loader.chosen(Some(sm)) else {
        let builds = native.device_code.iter().filter(|code| code.build.is_some());
        return note(format!(
            "which file sgl_kernel gives an {sm} card is unknown, as its loader is not recognised"
        ))
        .evidence_from(
            builds.map(|code| format!("{} is compiled for {}", code.file, targets(code))),
        );
    };
    let file = build.file_name();
    let read =
        native.device_code.iter().find(|code| code.build.as_deref() == Some(build.judged_by()));
    let covered = read.map(|code| coverage(case.cx, code, sm));
    let verdict = match &covered {
        Some(Some(reason)) => format!("which holds code for it ({reason})"),
        Some(None) => "which holds no code for it".into(),
        None if build.presence == Presence::Absent => "which is not installed".into(),
        None => "whose device code could not be read".into(),
    };
    let rule = match loader.rule {
        Rule::HopperOnly => "its loader gives sm90/ to SM90 alone, and sm100/ to every other GPU",
        Rule::BelowBlackwell => "its loader gives sm90/ to every GPU below SM100",
        Rule::Single | Rule::Unrecognised => "it has one build for all GPUs",
    };
    let finding = note(format!("an {sm} card gets {file}, {verdict}")).evidence(rule);
    let finding = match build.presence {
        Presence::Packed => finding.evidence(
            "that file is still packed in the payload, so it is judged by the sm90/ build",
        ),
        Presence::Unpacked => {
            finding.evidence("it is judged by the copy that an earlier import unpacked")
        }
        Presence::Installed | Presence::Absent => finding,
    };
    let finding = finding
        .evidence_from(read.map(|code| format!("{} is compiled for {}", code.file, targets(code))));
    match covered {
        Some(Some(_)) => finding,
        Some(None) => finding.caused_by_subject(NO_CODE.page.id, "sgl_kernel"),
        None => finding.caused_by("integrity.payload-incomplete"),
    }
}

/// The import fails if the build that the loader picks is not there.
pub fn absent_build(case: &Case) -> Option<Finding> {
    let loader = case.imports.native.get()?.sgl_kernel.as_ref()?;
    let sms: Vec<_> = case.cx.sms().into_iter().map(Some).collect();
    let mut chosen = if sms.is_empty() { vec![None] } else { sms }
        .into_iter()
        .filter_map(|sm| loader.chosen(sm));
    let file = chosen.find(|build| build.presence == Presence::Absent)?.file_name();
    let owners = ["sgl-kernel", "ktransformers", "kt-kernel"];
    let damaged = owners
        .into_iter()
        .find(|owner| case.imports.damage.iter().any(|damage| damage.package == *owner));
    let fix = damaged.and_then(|owner| case.python.distribution(owner)).map(reinstall);
    let finding = case.finding(
        &super::pages::MISSING_LIBRARY.page,
        "sgl_kernel",
        format!("sgl_kernel cannot load: {file} is not there"),
    );
    let finding = finding
        .evidence("its loader never tries the other folder")
        .fix(fix.unwrap_or_else(|| install_release(case.cx, "install one whole release")));
    let finding = finding.caused_by("integrity.payload-incomplete");
    Some(damaged.into_iter().fold(finding, |finding, owner| {
        finding.caused_by_subject("integrity.missing-files", owner)
    }))
}
