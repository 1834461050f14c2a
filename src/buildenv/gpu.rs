//! The GPU architectures, the toolkit, and the compiler that its nvcc calls.

use super::{Configuration, Definition};
use crate::arch::GpuTarget;
use crate::checks::Context;
use crate::checks::toolchain::choice;
use crate::survey::Fact;
use crate::survey::toolchain::{Toolchain, Toolkit};
use crate::words::list;

pub fn cuda(
    cx: &Context,
    tools: &Toolchain,
    configuration: &mut Configuration,
) -> Option<Definition> {
    let targets = choice::build_targets(cx);
    let toolkit = choice::best_toolkit(cx, tools);
    if !targets.is_empty() {
        architectures(&targets, configuration);
    } else if toolkit.is_none() && !has_unseen_gpus(cx) {
        let reason = "there is no GPU and no nvcc; name a GPU with --arch to build for one";
        configuration.set("CPUINFER_USE_CUDA", 0, reason);
        return None;
    } else {
        let remark = "no GPU can be seen, so no architecture is set: name one with --arch";
        configuration.remarks.push(remark.into());
    }

    let Some(toolkit) = toolkit else {
        let release = choice::wanted_release(cx);
        configuration
            .remarks
            .push(format!("there is no nvcc: install CUDA Toolkit {release}, and ask again"));
        return None;
    };
    configuration.set("CUDA_HOME", &toolkit.root, format!("the root of {toolkit}"));
    configuration.remarks.extend(drawbacks(cx, toolkit, &targets));
    let limit = toolkit.newest_gcc.map(|newest| format!("GCC up to {newest}"));
    match (choice::host_compiler(tools, toolkit), limit) {
        (Some(cxx), Some(limit)) => {
            configuration.set("CUDAHOSTCXX", &cxx.path, format!("{cxx}; {toolkit} accepts {limit}"))
        }
        (Some(cxx), None) => {
            configuration.set("CUDAHOSTCXX", &cxx.path, format!("{cxx}, for nvcc to call"))
        }
        (None, Some(limit)) if !matches!(tools.cxx, Fact::NotCollected) => {
            configuration.remarks.push(format!("{toolkit} accepts {limit}, and none is installed"));
        }
        (None, _) => {}
    }
    let reason = "CMake does not read CUDA_HOME";
    Some(Definition { name: "CUDAToolkit_ROOT", value: toolkit.root.to_string(), reason })
}

fn architectures(targets: &[GpuTarget], configuration: &mut Configuration) {
    let reason = "so that a missing nvcc stops the build, and does not make it CPU-only";
    configuration.set("CPUINFER_USE_CUDA", 1, reason);
    let reason = format!("{}, for kt-kernel", list(targets));
    configuration.set("CPUINFER_CUDA_ARCHS", choice::cmake_list(targets), reason);
    let reason = "the same for torch extensions, such as flash-attn; kt-kernel does not read it";
    configuration.set("TORCH_CUDA_ARCH_LIST", choice::torch_list(targets), reason);
}

/// Cards that are hidden, or whose driver is dead.
fn has_unseen_gpus(cx: &Context) -> bool {
    cx.snapshot.gpu.get().is_none_or(|gpu| gpu.cards_on_bus > 0 || !gpu.devices.is_empty())
}

/// What is wrong even with the best toolkit.
fn drawbacks(cx: &Context, toolkit: &Toolkit, targets: &[GpuTarget]) -> Vec<String> {
    let major = toolkit.version.major;
    let refused = list(targets.iter().filter(|target| !toolkit.compiles(**target)));
    let torch = choice::torch_cuda(cx).filter(|torch| torch.major != major);
    let driver = cx.driver_cuda().filter(|driver| driver.major < major);
    let faults = [
        (!refused.is_empty()).then(|| format!("cannot compile for {refused}")),
        torch.map(|torch| format!("cannot build extensions for torch, which is for CUDA {torch}")),
        driver.map(|driver| format!("is too new for the driver, which stops at CUDA {driver}")),
        (!toolkit.lacks.is_empty()).then(|| format!("comes without {}", list(&toolkit.lacks))),
    ];
    let advice = format!("install CUDA Toolkit {}", choice::wanted_release(cx));
    faults.into_iter().flatten().map(|fault| format!("{toolkit} {fault}: {advice}")).collect()
}
