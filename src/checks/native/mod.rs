//! Whether the stack's native libraries will load, and run on this CPU and these GPUs.

mod cpu;
mod deep;
mod device;
mod libraries;
mod pages;
mod torch;

pub use pages::WRONG_PYTHON;
pub use torch::torch_releases_with;

use super::integrity::case::{Case, Prediction};
use super::{Context, Group, integrity};
use crate::report::{Action, Area, Finding, Outcome, Report, Severity, Step, judged};
use crate::survey::python::Dependency;
use crate::words::count;

pub const GROUP: Group = Group {
    checks: &[
        pages::DAMAGED_LIBRARY,
        pages::SHADOWED_LIBRARY,
        pages::WRONG_PYTHON,
        pages::UNDEFINED_SYMBOL,
        pages::OTHER_TORCH,
        pages::WRONG_STRING_ABI,
        pages::CUDA_MISMATCH,
        pages::MISSING_NVIDIA_WHEEL,
        pages::OLD_NVIDIA_WHEEL,
        pages::MISSING_LIBRARY,
        pages::OLD_LIBSTDCXX,
        pages::OLD_GLIBC,
        device::NO_DRIVER_LIBRARY,
        cpu::ILLEGAL_INSTRUCTION,
        cpu::BAD_VARIANT,
        device::NO_CODE,
        device::SGL_KERNEL_CHOICE,
        deep::FAILED,
        deep::OVERRULED,
    ],
    describe,
};

fn describe(cx: &Context, report: &mut Report) {
    let Ok(case) = Case::new(cx) else { return };
    let mut parts = Vec::new();
    if let Some(native) = case.imports.native.get() {
        let abi = native
            .torch_cxx11
            .map(|cxx11| if cxx11 { "C++11 ABI" } else { "pre-C++11 ABI" }.to_owned());
        let torch: Vec<_> = abi.into_iter().chain(device::torch_targets(native)).collect();
        parts.extend((!torch.is_empty()).then(|| format!("torch: {}", torch.join(", "))));
    }
    let variant = case.imports.kt_kernel.as_ref().and_then(|kernel| kernel.variant);
    parts.extend(variant.map(|variant| format!("kt_kernel: {variant}")));
    parts.push(traced(&case));
    report.summarise(Area::Binaries, parts.join("; "));
    deep::describe(&case, report);
}

fn traced(case: &Case) -> String {
    let libraries = case.imports.native.get().map_or(0, |native| native.libraries_loaded);
    format!("{} and {libraries} libraries traced", count(case.imports.modules_followed, "module"))
}

/// Every import failure that the installed files foretell.
fn predictions(case: &Case) -> Vec<Prediction> {
    let lists =
        [libraries::predictions(case), cpu::predictions(case), integrity::predictions(case)];
    let mut all: Vec<Prediction> = Vec::new();
    for Prediction { component, mut finding } in lists.into_iter().flatten() {
        // What one fix mends is one fault.
        let mut earlier = all.iter().map(|earlier| &earlier.finding);
        if let Some(first) =
            earlier.find(|earlier| finding.fix.is_some() && earlier.fix == finding.fix)
        {
            finding = finding.caused_by_subject(first.id, &first.subject);
        }
        all.push(Prediction { component, finding });
    }
    all
}

/// The outcome of the check called `id`: its predictions, but for those that a real import overrules.
pub fn predicted(cx: &Context, id: &str) -> Outcome {
    let case = Case::new(cx)?;
    let own = predictions(&case).into_iter().filter(|prediction| prediction.finding.id == id);
    let findings: Vec<_> = own.filter_map(|prediction| deep::weigh(&case, prediction)).collect();
    if findings.is_empty() && id.starts_with("abi.") {
        case.imports.native.needed("the loader")?;
    }
    judged(findings, traced(&case))
}

/// The id and subject of the finding whose fix moves or restores `distribution`, for a complaint
/// about its version to fold under.
pub fn explains(cx: &Context, distribution: &str) -> Option<(&'static str, String)> {
    let case = Case::new(cx).ok()?;
    let standing =
        predictions(&case).into_iter().filter_map(|prediction| deep::weigh(&case, prediction));
    let mut findings = integrity::root_causes(&case).into_iter().chain(standing);
    let found = findings
        .find(|finding| finding.severity > Severity::Note && moves(&case, finding, distribution))?;
    Some((found.id, found.subject))
}

/// Folds `finding` under a library's failure to load, if the fix for that moves `distribution`.
pub fn under_load_failure(case: &Case, finding: Finding, distribution: &str) -> Finding {
    match libraries::predictions(case)
        .into_iter()
        .find(|root| moves(case, &root.finding, distribution))
    {
        Some(root) => finding.caused_by_subject(root.finding.id, root.finding.subject),
        None => finding,
    }
}

/// Whether the finding's fix changes which version of `distribution` is installed or wanted.
fn moves(case: &Case, finding: &Finding, distribution: &str) -> bool {
    let askers = case.demands(distribution);
    let displeased: Vec<_> =
        askers.iter().filter(|(_, wants)| case.python.matching(wants).is_none()).collect();
    finding.fix.iter().flat_map(|fix| &fix.steps).any(|step| {
        let Step::Packages { action, requirements, .. } = step else { return false };
        requirements.iter().map(|text| Dependency::from(text.clone()).name).any(|name| {
            let only_it_objects =
                !displeased.is_empty() && displeased.iter().all(|(by, _)| by.name == name);
            *action != Action::Reinstall && (name == distribution || only_it_objects)
        })
    })
}
