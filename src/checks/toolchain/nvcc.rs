//! nvcc against the GPU, the host compiler, torch and the driver.

use super::{
    choice, cuda_home, failure, for_build, host, is_installed, layout, not_tried, toolchain,
};
use crate::checks::{Check, Context};
use crate::report::{
    Area, Finding, Fix, Outcome, PackageManager, Page, Severity, Skipped, Step, found,
    not_applicable, pass,
};
use crate::survey::Fact;
use crate::survey::toolchain::{Layout, Toolchain, Toolkit, Trial};
use crate::words::list;

/// They run nvcc when they first need a kernel.
const COMPILE_AT_RUN_TIME: &[&str] = &["flashinfer-python", "sglang", "sglang-kt"];

/// The toolchain, if anything is going to call nvcc.
pub fn where_needed<'a>(cx: &Context<'a>) -> Result<&'a Toolchain, Skipped> {
    let tools = toolchain(cx)?;
    if cx.intent.building() && tools.settings.wants_cuda() == Some(false) {
        not_applicable("the build is set up without CUDA")
    } else if cx.intent.building()
        || (is_installed(cx, COMPILE_AT_RUN_TIME) && !cx.sms().is_empty())
    {
        Ok(tools)
    } else {
        not_applicable("no GPU kernel will be compiled")
    }
}

fn in_use<'a>(cx: &Context<'a>) -> Result<(&'a Toolchain, &'a Toolkit), Skipped> {
    let tools = where_needed(cx)?;
    Ok((tools, tools.cuda.toolkit.get().ok_or(Skipped::Blocked(NO_NVCC.page.id))?))
}

/// Serving may get by on kernels that are prebuilt or cached, so only a build is blocked.
fn fault(cx: &Context, page: &Page, message: String) -> Finding {
    page.finding(Severity::error_if(cx.intent.building()), "nvcc", message)
}

pub const NO_NVCC: Check = Check {
    page: Page {
        id: "toolchain.no-nvcc",
        area: Area::Toolchain,
        summary: "nvcc is missing or does not run",
        explanation: "Without nvcc, kt-kernel's setup.py quietly builds without CUDA, and that \
            build cannot share a model with a GPU. When serving, flashinfer and sglang compile \
            with nvcc each kernel that they have not got prebuilt or cached.\n\n\
            It is looked for in `CUDA_HOME`, on PATH and in /usr/local/cuda. The driver does not \
            bring it, and neither does torch.",
    },
    run: no_nvcc,
};

fn no_nvcc(cx: &Context) -> Outcome {
    let tools = where_needed(cx)?;
    let page = &NO_NVCC.page;
    let is_wanted = !cx.sms().is_empty() || tools.settings.wants_cuda() == Some(true);
    let finding = match &tools.cuda.toolkit {
        Fact::Absent if !cx.intent.building() => fault(
            cx,
            page,
            "there is no nvcc for the kernels that are compiled while serving".into(),
        ),
        Fact::Absent if is_wanted => {
            fault(cx, page, "there is no nvcc to build for the GPU with".into())
        }
        Fact::Absent => {
            page.note("nvcc", "there is no nvcc, so kt-kernel will be built without CUDA")
        }
        Fact::Failed(cause) => fault(cx, page, "nvcc does not run".into()).evidence(cause),
        fact => return pass(fact.needed("nvcc")?.nvcc.to_string()),
    };
    let looked = matches!(tools.cuda.toolkit, Fact::Absent).then(|| {
        format!("it is neither in {} nor on PATH", tools.cuda.home.path.join("bin").display())
    });
    let finding = finding.evidence_from(looked).fix(choice::get_toolkit(cx, tools));
    found(finding.caused_by(cuda_home::CUDA_HOME.page.id))
}

pub const LACKS_GPU: Check = Check {
    page: Page {
        id: "toolchain.nvcc-lacks-gpu",
        area: Area::Toolchain,
        summary: "nvcc cannot compile for the GPU",
        explanation: "nvcc stops at \"Unsupported gpu architecture\" for a GPU that is newer than \
            itself, or one that its release has dropped. It is asked which it has. From Hopper on, \
            flashinfer compiles for the `a` target, such as `compute_90a`, which for Hopper came \
            one release after the plain one.",
    },
    run: lacks_gpu,
};

fn lacks_gpu(cx: &Context) -> Outcome {
    let (tools, toolkit) = in_use(cx)?;
    let targets = choice::nvcc_targets(cx);
    let lacking: Vec<_> = targets.iter().filter(|target| !toolkit.compiles(**target)).collect();
    if targets.is_empty() {
        return not_applicable("there is no GPU to compile for");
    } else if lacking.is_empty() {
        return pass(format!("{toolkit} has {}", list(targets)));
    }
    let first = lacking.iter().filter_map(|target| target.first_cuda()).max();
    let takes = first.filter(|first| *first > toolkit.version);
    let takes =
        takes.map(|first| format!(", which takes CUDA {first} or later")).unwrap_or_default();
    let finding = fault(
        cx,
        &LACKS_GPU.page,
        format!("{toolkit} cannot compile for {}{takes}", list(lacking)),
    );
    let listed =
        (!toolkit.sms.is_empty()).then(|| format!("{} lists {}", toolkit.nvcc, list(&toolkit.sms)));
    found(finding.evidence_from(listed).fix(choice::get_toolkit(cx, tools)))
}

pub const HOST_COMPILER: Check = Check {
    page: Page {
        id: "toolchain.host-compiler",
        area: Area::Toolchain,
        summary: "nvcc cannot work with the host's compiler",
        explanation: "Each CUDA release accepts GCC up to a version that its `crt/host_config.h` \
            states, and stops at \"unsupported GNU version\" after that. It can also fail on the \
            headers of a newer glibc. A small kernel is compiled as a trial; when serving, only if \
            the versions already disagree.\n\n\
            CMake gives nvcc the compiler in `CUDAHOSTCXX`, and flashinfer the one in `CC`.",
    },
    run: host_compiler,
};

fn host_compiler(cx: &Context) -> Outcome {
    let (tools, toolkit) = in_use(cx)?;
    let refused = tools.host_cxx.get().filter(|host| !toolkit.accepts(host));
    let complaints = failure(&tools.trials.nvcc);
    let finding = match (&tools.trials.nvcc, refused.zip(toolkit.newest_gcc)) {
        (Trial::Passed, _) => return pass("a trial compiled"),
        (Trial::NotRun, None) if cx.intent.building() => return not_tried(),
        (Trial::NotRun, None) => return pass("its headers set no limit that the compiler is past"),
        (_, Some((host, newest))) => {
            let message =
                format!("{toolkit} accepts GCC up to {newest}, and its host compiler is {host}");
            fault(cx, &HOST_COMPILER.page, message).fix(older_compiler(cx, tools, toolkit, newest))
        }
        (Trial::Failed(_), None) => {
            let fix = Fix::new("install a newer toolkit, or name an older GCC in CUDAHOSTCXX");
            fault(cx, &HOST_COMPILER.page, format!("{toolkit} cannot compile a small kernel"))
                .fix(fix)
        }
    };
    let finding = finding.evidence_from(complaints.unwrap_or_default());
    let finding = finding.caused_by_subject(host::NO_COMPILER.page.id, "c++");
    found(finding.caused_by_subject(super::variables::WRONG.page.id, "CUDAHOSTCXX"))
}

fn older_compiler(cx: &Context, tools: &Toolchain, toolkit: &Toolkit, newest: u64) -> Fix {
    // CC must be the C driver, since Triton compiles C with it.
    let name = |fix: Fix, cxx: String| match cx.intent.building() {
        true => fix.export("CUDAHOSTCXX", cxx),
        false => fix.export("CC", cxx.replace("g++", "gcc").replace("-c++", "-cc")),
    };
    if let Some(cxx) = choice::host_compiler(tools, toolkit) {
        return name(Fix::new(format!("give it {cxx}")), cxx.path.to_string());
    }
    let platform = cx.snapshot.platform();
    let fix = Fix::new(format!("install GCC {newest}, and give it that"));
    if let Some((_, prefix)) = platform.conda {
        let fix = fix.step(Step::Conda(vec![format!("gxx_linux-64={newest}")]));
        name(fix, format!("{prefix}/bin/x86_64-conda-linux-gnu-c++"))
    } else if platform.manager == PackageManager::Apt {
        let sudo = (!platform.root).then_some("sudo");
        let fix = fix.command(sudo.into_iter().chain([
            "apt-get",
            "install",
            "-y",
            &format!("g++-{newest}"),
        ]));
        name(fix, format!("/usr/bin/g++-{newest}"))
    } else {
        fix
    }
}

pub const TORCH_MISMATCH: Check = Check {
    page: Page {
        id: "toolchain.nvcc-torch-mismatch",
        area: Area::Toolchain,
        summary: "nvcc and torch are of different major versions of CUDA",
        explanation: "torch refuses to build an extension with an nvcc of another major version: \
            \"The detected CUDA version mismatches the version that was used to compile PyTorch\". \
            Another minor version is fine.\n\n\
            That stops sgl-kernel, flash-attn and KTransformers up to 0.3. kt-kernel itself is no \
            torch extension, so with a `--source` of kt-kernel it is a warning.",
    },
    run: torch_mismatch,
};

fn torch_mismatch(cx: &Context) -> Outcome {
    for_build(cx)?;
    let (tools, toolkit) = in_use(cx)?;
    let Some(torch) = choice::torch_cuda(cx) else {
        return not_applicable("no CUDA torch is installed");
    };
    if torch.major == toolkit.version.major {
        return pass(format!("{toolkit}, and torch for CUDA {torch}"));
    }
    let severity = Severity::error_if(layout(tools) != Some(Layout::KtKernel));
    let message =
        format!("{toolkit} cannot build extensions for this torch, which is for CUDA {torch}");
    let finding =
        TORCH_MISMATCH.page.finding(severity, "nvcc", message).evidence(toolkit.nvcc.to_string());
    let finding = finding.fix(choice::get_toolkit(cx, tools));
    found(if toolkit.version < torch { finding.caused_by(LACKS_GPU.page.id) } else { finding })
}

pub const NEWER_THAN_DRIVER: Check = Check {
    page: Page {
        id: "toolchain.nvcc-newer-than-driver",
        area: Area::Toolchain,
        summary: "nvcc is of a later major version of CUDA than the driver supports",
        explanation: "What it compiles links its own CUDA runtime, which then fails with \"CUDA \
            driver version is insufficient\". A later minor version is fine.",
    },
    run: newer_than_driver,
};

fn newer_than_driver(cx: &Context) -> Outcome {
    let (tools, toolkit) = in_use(cx)?;
    let Some(driver) = cx.driver_cuda() else { return not_applicable("no driver is judged") };
    if toolkit.version.major <= driver.major {
        return pass(format!("{toolkit}, and a driver for CUDA {driver}"));
    }
    let message = format!(
        "what {toolkit} compiles will not run on this driver, which stops at CUDA {driver}"
    );
    let finding = fault(cx, &NEWER_THAN_DRIVER.page, message).fix(choice::get_toolkit(cx, tools));
    found(finding.caused_by("gpu.driver-too-old").caused_by(TORCH_MISMATCH.page.id))
}

pub const INCOMPLETE: Check = Check {
    page: Page {
        id: "toolchain.incomplete-cuda",
        area: Area::Toolchain,
        summary: "The toolkit has nvcc, but not the files that the build needs",
        explanation: "CMake's FindCUDAToolkit needs `libcudart.so`, and kt-kernel includes \
            `cuda_runtime.h` and `cublas_v2.h`. Packages of nvcc alone lack them; the PyPI wheels \
            have the runtime only under its versioned name, which CMake does not look for.",
    },
    run: incomplete,
};

fn incomplete(cx: &Context) -> Outcome {
    for_build(cx)?;
    let (tools, toolkit) = in_use(cx)?;
    if toolkit.lacks.is_empty() {
        return pass(format!("{} has the runtime and cuBLAS", toolkit.root));
    }
    let message = format!("the CUDA toolkit in {} lacks {}", toolkit.root, list(&toolkit.lacks));
    let conda = cx.snapshot.platform().conda;
    let fix = if conda.is_some_and(|(_, prefix)| toolkit.root.starts_with(prefix)) {
        let packages =
            ["cuda-cudart-dev", "libcublas-dev", &format!("cuda-version={}", toolkit.version)];
        Fix::new("install the rest of it").step(Step::Conda(packages.map(String::from).into()))
    } else {
        choice::get_toolkit(cx, tools)
    };
    found(fault(cx, &INCOMPLETE.page, message).fix(fix))
}
