//! torch comes in a build for each CUDA, and one for none.

use super::roots;
use crate::arch::CudaVersion;
use crate::checks::{Check, Context};
use crate::knowledge::stack::{STACK, TorchBuild};
use crate::report::{Area, Fix, Outcome, Page, Severity, found, not_applicable, pass};
use crate::survey::python::Python;

pub const CPU_TORCH: Check = Check {
    page: Page {
        id: "packages.cpu-torch",
        area: Area::Packages,
        summary: "torch was built without CUDA",
        explanation: "A `+cpu` build satisfies every pin on torch, so installers leave it in \
            place, and then no GPU can be used and no CUDA extension loads. It must be \
            uninstalled before the CUDA build of the same version can be installed.",
    },
    run: cpu_torch,
};

fn cpu_torch(cx: &Context) -> Outcome {
    let python = cx.python()?;
    let torch = python.torch.needed("torch")?;
    match (torch.cuda, &torch.hip) {
        (Some(cuda), _) => {
            return pass(format!("torch {} is built for CUDA {cuda}", torch.version));
        }
        (None, Some(_)) => {
            return not_applicable("torch is built for ROCm, which `kt` does not judge");
        }
        (None, None) if roots(python).next().is_none() => {
            return not_applicable("no KTransformers");
        }
        (None, None) => {}
    }
    let serves = roots(python).any(|root| root.name.starts_with("sglang")) || !cx.sms().is_empty();
    let message = format!("torch {} was built without CUDA, so it cannot use a GPU", torch.version);
    let fix = replacement(python, cx.driver_cuda())
        .unwrap_or_else(|| Fix::new("uninstall torch, and install its CUDA build"));
    let finding = CPU_TORCH.page.finding(Severity::error_if(serves), "torch", message);
    found(finding.evidence(format!("{}/version.py has cuda = None", torch.folder)).fix(fix))
}

/// Swaps torch for a standard build that the stack's pins allow and this driver runs.
pub fn replacement(python: &Python, driver: Option<CudaVersion>) -> Option<Fix> {
    let installed = python.version_of("torch")?.without_local();
    let pins: Vec<_> =
        roots(python).flat_map(|root| &root.requires).filter(|pin| pin.name == "torch").collect();
    let fits = |build: &&TorchBuild| {
        driver.is_none_or(|driver| build.cuda.major <= driver.major)
            && pins.iter().all(|pin| pin.allows(&build.version))
    };
    let build =
        STACK.torches.iter().filter(fits).max_by_key(|b| (b.version == installed, &b.version))?;
    // These are built for one torch; unpinned, the installer picks the release that fits it.
    let companions = ["torchvision", "torchaudio"]
        .into_iter()
        .filter(|name| python.distribution(name).is_some());
    let pinned = format!("torch=={}", build.version);
    let fix = Fix::new(format!("install torch {} for CUDA {}", build.version, build.cuda));
    let fix = fix.uninstall(["torch"].into_iter().chain(companions.clone()));
    Some(fix.install([pinned].into_iter().chain(companions.map(String::from))))
}
