//! Which of a machine's toolkits and compilers suit it best. The fixes and `kt env` both ask.

use std::cmp::Reverse;

use crate::arch::{CudaVersion, GpuTarget, Sm, Suffix};
use crate::checks::Context;
use crate::report::Fix;
use crate::survey::toolchain::{Compiler, Toolchain, Toolkit};

/// The GPU targets of a source build: those of `--arch` as they were given, and the cards' own.
pub fn build_targets(cx: &Context) -> Vec<GpuTarget> {
    let mut targets = cx.intent.gpu_targets();
    let is_new = |sm: &Sm| cx.intent.gpu_targets().iter().all(|target| target.sm != *sm);
    targets.extend(cx.sms().into_iter().filter(is_new).map(GpuTarget::from));
    targets.sort();
    targets
}

/// What nvcc will be asked for. From Hopper on, flashinfer always asks for the `a` target.
pub fn nvcc_targets(cx: &Context) -> Vec<GpuTarget> {
    let at_run_time = |sm: Sm| GpuTarget {
        sm,
        suffix: if sm.major() >= 9 { Suffix::Specific } else { Suffix::Plain },
    };
    if cx.intent.building() {
        build_targets(cx)
    } else {
        cx.sms().into_iter().map(at_run_time).collect()
    }
}

/// `86;90a`, as CMake wants it.
pub fn cmake_list(targets: &[GpuTarget]) -> String {
    targets.iter().map(|target| target.code()).collect::<Vec<_>>().join(";")
}

/// `8.6;9.0a`, as torch wants it. It has no `f` targets.
pub fn torch_list(targets: &[GpuTarget]) -> String {
    let letter = |target: &GpuTarget| if target.suffix == Suffix::Specific { "a" } else { "" };
    let mut words: Vec<_> =
        targets.iter().map(|target| target.sm.dotted() + letter(target)).collect();
    words.dedup();
    words.join(";")
}

pub fn torch_cuda(cx: &Context) -> Option<CudaVersion> {
    cx.snapshot.python.get()?.torch.get()?.cuda
}

/// What is wrong with a toolkit for this machine, worst first.
fn faults(cx: &Context, toolkit: &Toolkit) -> [bool; 4] {
    [
        !nvcc_targets(cx).into_iter().all(|target| toolkit.compiles(target)),
        cx.driver_cuda().is_some_and(|driver| driver.major < toolkit.version.major),
        torch_cuda(cx).is_some_and(|torch| torch.major != toolkit.version.major),
        cx.intent.building() && !toolkit.lacks.is_empty(),
    ]
}

/// The toolkit with the mildest faults. Among equals: the one in use, torch's own, the newest.
pub fn best_toolkit<'a>(cx: &Context, tools: &'a Toolchain) -> Option<&'a Toolkit> {
    tools.cuda.toolkits().min_by_key(|toolkit| {
        let is_in_use = tools.cuda.toolkit.get() == Some(toolkit);
        let is_torchs = torch_cuda(cx) == Some(toolkit.version);
        (faults(cx, toolkit), !is_in_use, !is_torchs, Reverse(toolkit.version))
    })
}

/// The compiler already in use if this toolkit accepts it, or else the newest that it does.
pub fn host_compiler<'a>(tools: &'a Toolchain, toolkit: &Toolkit) -> Option<&'a Compiler> {
    let named = tools.host_cxx.get().filter(|_| tools.settings.get("CUDAHOSTCXX").is_some());
    let mut candidates = named.into_iter().chain(tools.cxx.get()).chain(&tools.other_cxx);
    candidates.find(|compiler| toolkit.accepts(compiler))
}

/// The release to install: torch's own, unless a GPU needs a later one.
pub fn wanted_release(cx: &Context) -> CudaVersion {
    const OF_THE_WHEELS: CudaVersion = CudaVersion::new(12, 8);
    let needed = nvcc_targets(cx).into_iter().filter_map(GpuTarget::first_cuda);
    needed.fold(torch_cuda(cx).unwrap_or(OF_THE_WHEELS), CudaVersion::max)
}

/// Points CUDA_HOME at a faultless toolkit, or says which to install.
pub fn get_toolkit(cx: &Context, tools: &Toolchain) -> Fix {
    match best_toolkit(cx, tools).filter(|toolkit| faults(cx, toolkit) == [false; 4]) {
        Some(toolkit) => use_toolkit(toolkit),
        None => Fix::new(format!(
            "install CUDA Toolkit {} from https://developer.nvidia.com/cuda-toolkit-archive, \
             without its driver, and point CUDA_HOME at it",
            wanted_release(cx)
        )),
    }
}

pub fn use_toolkit(toolkit: &Toolkit) -> Fix {
    Fix::new(format!("use the CUDA {} toolkit", toolkit.version)).export("CUDA_HOME", &toolkit.root)
}
