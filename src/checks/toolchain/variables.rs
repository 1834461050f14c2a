//! Variables that are set for the build, and that it ignores or trips over.

use super::archs::{ARCHS, CMAKE_ARCHS, as_people_write};
use super::{choice, for_kt_kernel};
use crate::checks::{Check, Context};
use crate::report::{Area, Finding, Fix, Outcome, Page, judged};
use crate::survey::toolchain::{Settings, Toolchain};
use crate::words;

/// What follows `CPUINFER_` in the variables of kt-kernel 0.7's setup.py and install.sh.
#[rustfmt::skip]
const SWITCHES: &[&str] = &[
    "BUILD_ALL_VARIANTS", "CUDA_STATIC_RUNTIME", "ENABLE_AMX", "ENABLE_AVX512", "ENABLE_AVX512_BF16",
    "ENABLE_AVX512_VBMI", "ENABLE_AVX512_VNNI", "ENABLE_BLIS", "ENABLE_CPPTRACE", "ENABLE_KML",
    "ENABLE_LTO", "ENABLE_ONEDNN_VNNI", "FORCE_REBUILD", "USE_CUDA", "USE_MACA", "USE_MUSA",
    "USE_ROCM", "USE_SYCL",
];
#[rustfmt::skip]
const VALUES: &[&str] = &[
    "BUILD_TYPE", "CPU_INSTRUCT", "CUDA_ARCHS", "ENABLE_MLA", "LTO_JOBS", "LTO_MODE",
    "ONEDNN_SOURCE_DIR", "PARALLEL", "VERBOSE", "VERSION",
];

pub const IGNORED: Check = Check {
    page: Page {
        id: "toolchain.ignored-variable",
        area: Area::Toolchain,
        summary: "A variable is set that kt-kernel's build does not read",
        explanation: "kt-kernel takes its GPU architectures from `CPUINFER_CUDA_ARCHS`. \
            `TORCH_CUDA_ARCH_LIST` is for torch extensions, and `ENABLE_BELOW_SM90` is a CMake \
            option of sgl-kernel. `CPUINFER_NATIVE` and `CPUINFER_BLIS_ROOT` are documented, but \
            never read. With `--source`, the checkout's own setup.py says which names count.\n\n\
            `kt env` prints the variables that do.",
    },
    run: ignored,
};

fn ignored(cx: &Context) -> Outcome {
    let tools = for_kt_kernel(cx)?;
    let settings = &tools.settings;
    let unread = |name: &str, why: String| {
        let value = settings.get(name).unwrap_or_default();
        IGNORED
            .page
            .warning(name, format!("kt-kernel's build ignores {name}{why}"))
            .evidence(format!("{name}={value}"))
    };
    let mut findings = Vec::new();

    let is_steered = settings.get(ARCHS).is_some() || settings.cmake_value(CMAKE_ARCHS).is_some();
    for name in
        ["TORCH_CUDA_ARCH_LIST", CMAKE_ARCHS, "CUDAARCHS"].into_iter().filter(|_| !is_steered)
    {
        let Some(value) = settings.get(name) else { continue };
        let targets = choice::build_targets(cx);
        let targets = if targets.is_empty() { as_people_write(value) } else { targets };
        let fix = Fix::new(format!("set {ARCHS} too"));
        let fix =
            if targets.is_empty() { fix } else { fix.export(ARCHS, choice::cmake_list(&targets)) };
        findings.push(unread(name, format!(", and reads {ARCHS}")).fix(fix));
    }
    if settings.get("ENABLE_BELOW_SM90").is_some() {
        let fix = Fix::new("unset it").unset("ENABLE_BELOW_SM90");
        findings
            .push(unread("ENABLE_BELOW_SM90", ", a CMake option of sgl-kernel".into()).fix(fix));
    }
    if let (Some(value), None) =
        (settings.get("CPU_INSTRUCT"), settings.get("CPUINFER_CPU_INSTRUCT"))
    {
        let fix = Fix::new("use the new name").export("CPUINFER_CPU_INSTRUCT", value);
        findings.push(unread("CPU_INSTRUCT", ", which was for releases up to 0.3".into()).fix(fix));
    }

    let known = known_names(tools);
    for (name, value) in settings.0.iter().filter(|(name, _)| name.starts_with("CPUINFER_")) {
        if known.contains(name) {
            continue;
        }
        let suffixes = known.iter().map(|known| &known["CPUINFER_".len()..]);
        let fix = match words::nearest(&name["CPUINFER_".len()..], suffixes) {
            Some(near) => {
                Fix::new(format!("unset it; the nearest name that is read is CPUINFER_{near}"))
            }
            None => Fix::new("unset it"),
        };
        findings
            .extend((!value.is_empty()).then(|| unread(name, String::new()).fix(fix.unset(name))));
    }
    findings.extend(ignored_cxx(tools));
    judged(findings, "every build variable that is set is read")
}

fn known_names(tools: &Toolchain) -> Vec<String> {
    match tools.checkout.get().filter(|checkout| !checkout.variables.is_empty()) {
        Some(checkout) => checkout
            .variables
            .iter()
            .filter(|name| name.starts_with("CPUINFER_"))
            .cloned()
            .collect(),
        None => SWITCHES.iter().chain(VALUES).map(|name| format!("CPUINFER_{name}")).collect(),
    }
}

/// A note, since conda sets CXX for everyone who has its compilers.
fn ignored_cxx(tools: &Toolchain) -> Option<Finding> {
    let (named, used) = (tools.settings.get("CXX")?, tools.cxx.get()?);
    let is_forced = used.path.to_string() == "/usr/bin/g++";
    let message = format!("kt-kernel's build ignores CXX={named}, and uses {} ({used})", used.path);
    let is_same = ["g++", "c++"].contains(&named.trim_start_matches("/usr/bin/"));
    (is_forced && !is_same).then(|| IGNORED.page.note("CXX", message))
}

pub const WRONG: Check = Check {
    page: Page {
        id: "toolchain.wrong-variable",
        area: Area::Toolchain,
        summary: "A build variable has a value that cannot be meant",
        explanation: "setup.py takes an unknown `CPUINFER_CPU_INSTRUCT` as `NATIVE`, and a switch \
            that is neither on nor off as unset, without a word. Instruction sets that this CPU \
            lacks do build, and then die with an illegal instruction; to build for another \
            machine, name its level with `--arch`.",
    },
    run: wrong,
};

fn wrong(cx: &Context) -> Outcome {
    let tools = for_kt_kernel(cx)?;
    let (page, settings) = (&WRONG.page, &tools.settings);
    let mut findings = Vec::new();
    let mut add = |name: &str, blocks: bool, fault: String| {
        let message = format!("{name}={} {fault}", settings.get(name).unwrap_or_default());
        let finding = if blocks { page.error(name, message) } else { page.warning(name, message) };
        findings.push(finding.fix(Fix::new("unset it; `kt env` prints what suits").unset(name)));
    };

    let mode = settings.get("CPUINFER_CPU_INSTRUCT").map(str::to_ascii_uppercase);
    if mode.as_deref().is_some_and(|mode| !["NATIVE", "FANCY", "AVX512", "AVX2"].contains(&mode)) {
        add(
            "CPUINFER_CPU_INSTRUCT",
            false,
            "is none of NATIVE, FANCY, AVX512 and AVX2, so it means NATIVE".into(),
        );
    }
    for name in SWITCHES.iter().map(|name| format!("CPUINFER_{name}")) {
        if settings.get(&name).is_some() && settings.switch(&name).is_none() {
            add(&name, false, "is neither ON nor OFF, so it is ignored".into());
        }
    }
    for (name, feature) in demanded_features(settings, mode.as_deref()) {
        if lacks(cx, feature) {
            add(
                name,
                false,
                format!("builds for {feature}, which the CPU lacks: it will die with SIGILL"),
            );
        }
    }
    if settings.get("CPUINFER_PARALLEL").is_some_and(|jobs| !matches!(jobs.parse(), Ok(1u32..))) {
        add("CPUINFER_PARALLEL", true, "is not a number of jobs".into());
    }
    let others = settings.other_backends();
    if let Some(name) =
        others.last().filter(|_| others.len() > 1 || settings.wants_cuda() == Some(true))
    {
        add(name, true, "turns on a second GPU back end, and they exclude each other".into());
    }
    for name in &tools.dangling {
        let blocks = name == "CUDAHOSTCXX" && tools.cuda.toolkit.get().is_some();
        add(name, blocks, "names no program".into());
    }
    judged(findings, "every build variable that is set has a sound value")
}

/// The variables that turn an instruction set on, each with that set.
fn demanded_features(settings: &Settings, mode: Option<&str>) -> Vec<(&'static str, &'static str)> {
    if settings.switch("CPUINFER_BUILD_ALL_VARIANTS") == Some(true) {
        return Vec::new();
    }
    let mut demanded = vec![
        ("CPUINFER_ENABLE_AVX512", "avx512f"),
        ("CPUINFER_ENABLE_AVX512_VNNI", "avx512_vnni"),
        ("CPUINFER_ENABLE_AVX512_VBMI", "avx512vbmi"),
        ("CPUINFER_ENABLE_AVX512_BF16", "avx512_bf16"),
        ("CPUINFER_ENABLE_AMX", "amx_tile"),
    ];
    demanded.retain(|(name, _)| settings.switch(name) == Some(true));
    demanded.extend(match mode {
        Some("AVX512") => Some(("CPUINFER_CPU_INSTRUCT", "avx512f")),
        Some("FANCY") => Some(("CPUINFER_CPU_INSTRUCT", "avx512_vnni")),
        _ => None,
    });
    demanded
}

/// A level says too little of the extensions to deny them, unless it has no AVX-512 at all.
fn lacks(cx: &Context, feature: &str) -> bool {
    match cx.intent.cpu_targets().into_iter().max() {
        Some(level) => {
            !level.needs().contains(&if feature == "amx_tile" { feature } else { "avx512f" })
        }
        None => cx.snapshot.cpu.get().is_some_and(|cpu| !cpu.features.contains(feature)),
    }
}
