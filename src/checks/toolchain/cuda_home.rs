//! CUDA_HOME, and the guess that torch, flashinfer and sgl_kernel make without it.

use super::{choice, nvcc, toolchain};
use crate::checks::{Check, Context};
use crate::report::{Area, Fix, Outcome, Page, Severity, found, not_applicable, pass};
use crate::survey::toolchain::{Home, HomeOrigin, Toolchain};

pub const CUDA_HOME: Check = Check {
    page: Page {
        id: "toolchain.cuda-home",
        area: Area::Toolchain,
        summary: "CUDA_HOME is unset, or is not a toolkit's root",
        explanation: "`CUDA_HOME` (or else `CUDA_PATH`) must be one folder, which holds \
            `bin/nvcc`. torch's extension builder and flashinfer trust it without looking \
            further. A common slip is `export CUDA_HOME=$CUDA_HOME:/usr/local/cuda`, which \
            makes a list.\n\n\
            Unset, it is guessed from the nvcc on PATH. That is enough for serving, unless the \
            guess is wrong; for a build it is a warning, since older checkouts then link \
            `/lib64/libcudart.so`.",
    },
    run: cuda_home,
};

fn cuda_home(cx: &Context) -> Outcome {
    let tools = nvcc::where_needed(cx)?;
    let (home, building) = (&tools.cuda.home, cx.intent.building());
    let best = choice::best_toolkit(cx, tools);
    let in_use = tools.cuda.toolkit.get();
    let HomeOrigin::Variable(name) = &home.origin else {
        let Some(toolkit) = in_use else {
            return not_applicable("there is no nvcc to point it at");
        };
        // The guess does not follow a link or a wrapper to the toolkit behind it.
        let is_misled =
            home.origin == HomeOrigin::Nvcc && !home.has_headers && toolkit.root != home.path;
        if !building && !is_misled {
            return pass(format!("unset, and rightly taken to be {}", home.path));
        }
        let finding = CUDA_HOME.page.warning("CUDA_HOME", "CUDA_HOME is unset");
        let finding =
            finding.evidence(origin(home)).evidence(format!("{toolkit} is in {}", toolkit.root));
        return found(
            finding.fix(best.map(choice::use_toolkit)).caused_by(NO_CUDA_LIBRARIES.page.id),
        );
    };
    if home.has_nvcc {
        return pass(format!("{name} is {}", home.path));
    }
    let fault = if !home.exists && home.path.to_string().contains(':') {
        "is a list, and must be one folder"
    } else if !home.exists {
        "names a folder that does not exist"
    } else if best.is_none() {
        // As in NVIDIA's runtime images: the variable is right, and nvcc is not installed.
        return not_applicable("there is no nvcc to point it at");
    } else {
        "names a folder without bin/nvcc"
    };
    let finding =
        CUDA_HOME.page.finding(Severity::error_if(building), name, format!("{name} {fault}"));
    let fix = best.map_or_else(|| choice::get_toolkit(cx, tools), choice::use_toolkit);
    found(finding.evidence(origin(home)).fix(fix).caused_by(NO_CUDA_LIBRARIES.page.id))
}

fn origin(home: &Home) -> String {
    match &home.origin {
        HomeOrigin::Variable(name) => format!("{name}={}", home.path),
        HomeOrigin::Nvcc => {
            format!("it is taken to be {}, two levels above the nvcc on PATH", home.path)
        }
        HomeOrigin::Usual => format!("with no nvcc on PATH, it is taken to be {}", home.path),
    }
}

pub const NO_CUDA_LIBRARIES: Check = Check {
    page: Page {
        id: "toolchain.no-cuda-libraries",
        area: Area::Toolchain,
        summary: "sgl_kernel will raise \"Could not find CUDA lib directory\"",
        explanation: "Some releases of sgl-kernel look for the CUDA runtime under `CUDA_HOME` \
            (else `CUDA_PATH`, else two levels above nvcc, else /usr/local/cuda) when they are \
            imported, and raise if that folder has no `lib`, `lib64` or `libcudart.so.12`. The \
            installed loader's own source tells whether it is such a release. Rebuilding \
            kt-kernel cannot help.",
    },
    run: no_cuda_libraries,
};

fn no_cuda_libraries(cx: &Context) -> Outcome {
    let tools = toolchain(cx)?;
    let home = &tools.cuda.home;
    let has_cpu_torch = cx.python()?.torch.get().is_some_and(|torch| torch.cuda.is_none());
    let Some(loader) = tools.cuda.strict_loader.as_ref().filter(|_| !has_cpu_torch) else {
        return not_applicable("no installed sgl_kernel looks in CUDA_HOME");
    };
    if home.has_libraries {
        return pass(format!("{} has a library folder", home.path));
    }
    let message = format!(
        "importing sgl_kernel will raise \"Could not find CUDA lib directory\": \
         CUDA_HOME ({}) has none",
        home.path
    );
    let finding = NO_CUDA_LIBRARIES.page.error("sgl_kernel", message).evidence(origin(home));
    let finding = finding.evidence(format!("{loader} wants lib, lib64 or libcudart.so.12 there"));
    found(
        finding
            .fix(satisfy_loader(cx, tools))
            .caused_by_subject("integrity.overwritten", "sgl_kernel"),
    )
}

fn satisfy_loader(cx: &Context, tools: &Toolchain) -> Fix {
    let toolkit =
        choice::best_toolkit(cx, tools).filter(|toolkit| toolkit.root != tools.cuda.home.path);
    match (toolkit, &tools.cuda.runtime_wheel) {
        (Some(toolkit), _) => choice::use_toolkit(toolkit),
        (None, Some(wheel)) => {
            Fix::new("point it at torch's own CUDA runtime").export("CUDA_HOME", wheel)
        }
        (None, None) => choice::get_toolkit(cx, tools),
    }
}
