//! The GPU architectures that a source build is told to compile for.

use super::{choice, for_kt_kernel, nvcc};
use crate::arch::{Code, Form, GpuTarget, route};
use crate::checks::{Check, Context};
use crate::report::{Area, Finding, Fix, Outcome, Page, judged};
use crate::words::list;

pub const ARCHS: &str = "CPUINFER_CUDA_ARCHS";
const DEFAULT_ARCHS: &str = "80;86;89;90";
pub const CMAKE_ARCHS: &str = "CMAKE_CUDA_ARCHITECTURES";

pub const CUDA_ARCHS: Check = Check {
    page: Page {
        id: "toolchain.cuda-archs",
        area: Area::Toolchain,
        summary: "The build's list of GPU architectures is wrong",
        explanation: "The list is `-DCMAKE_CUDA_ARCHITECTURES` in `CMAKE_ARGS`, else \
            `CPUINFER_CUDA_ARCHS`, else `80;86;89;90`. CMake wants plain numbers between \
            semicolons, and stops if nvcc refuses any of them.\n\n\
            A list that was set, and has no binary code for a GPU, is a warning: `100` is for the \
            B200, and an RTX 5090 or RTX PRO 6000 is `120`. `TORCH_CUDA_ARCH_LIST` is held to the \
            same.",
    },
    run: cuda_archs,
};

fn cuda_archs(cx: &Context) -> Outcome {
    let tools = for_kt_kernel(cx)?;
    nvcc::where_needed(cx)?;
    let (page, settings) = (&CUDA_ARCHS.page, &tools.settings);
    let wanted = choice::build_targets(cx);
    let defined = settings.cmake_value(CMAKE_ARCHS);
    let (name, value) = match (&defined, settings.get(ARCHS)) {
        (Some(value), _) => (CMAKE_ARCHS, &**value),
        (None, value) => (ARCHS, value.unwrap_or(DEFAULT_ARCHS)),
    };
    let is_set = defined.is_some() || settings.get(ARCHS).is_some();
    let toolkit = tools.cuda.toolkit.get();
    let listed = as_people_write(value);

    let mut sound = listed.clone();
    sound.retain(|target| toolkit.is_none_or(|toolkit| toolkit.compiles(*target)));
    let better = if wanted.is_empty() { &sound } else { &wanted };
    let mut fix =
        Fix::new("name the GPUs that it is for").export(ARCHS, choice::cmake_list(better));
    if defined.is_some() {
        fix = fix.export("CMAKE_ARGS", settings.cmake_args_without(&[CMAKE_ARCHS]).join(" "));
    }

    let refused = list(listed.iter().filter(|target| !sound.contains(target)));
    let setting =
        if is_set { format!("{name}={value}") } else { format!("the default {name}, {value},") };
    let finding = if !is_cmake_list(value) {
        Some(page.error(name, format!("{setting} is not a list that CMake reads, such as 86;89")))
    } else if let Some(toolkit) = toolkit.filter(|_| !refused.is_empty()) {
        let finding =
            page.error(name, format!("{setting} names {refused}, which {toolkit} refuses"));
        Some(finding.caused_by(nvcc::LACKS_GPU.page.id))
    } else {
        let also_set = settings.get(CMAKE_ARCHS).filter(|_| !is_set);
        uncovered(name, value, &wanted)
            .filter(|_| is_set)
            .or_else(|| uncovered(CMAKE_ARCHS, also_set?, &wanted))
    };
    let for_torch = settings.get("TORCH_CUDA_ARCH_LIST").and_then(|value| {
        let fix =
            Fix::new("name the GPUs").export("TORCH_CUDA_ARCH_LIST", choice::torch_list(&wanted));
        // torch adds PTX only where the list asks for it, and then the GPU has something to run.
        uncovered("TORCH_CUDA_ARCH_LIST", value, &wanted)
            .filter(|_| !value.contains("+PTX"))
            .map(|f| f.fix(fix))
    });
    judged(
        finding.map(|finding| finding.fix(fix)).into_iter().chain(for_torch),
        format!("{name} is {value}"),
    )
}

fn is_cmake_list(value: &str) -> bool {
    let is_number = |word: &str| {
        let bare = word.strip_suffix("-real").or(word.strip_suffix("-virtual")).unwrap_or(word);
        bare.parse().is_ok_and(|target: GpuTarget| target.code() == bare)
    };
    ["native", "all", "all-major", "OFF"].contains(&value)
        || value.split_terminator(';').all(is_number)
}

fn uncovered(name: &str, value: &str, wanted: &[GpuTarget]) -> Option<Finding> {
    let cubin = |target| Code { target, form: Form::Cubin };
    let codes: Vec<_> = as_people_write(value).into_iter().map(cubin).collect();
    let left_out = wanted.iter().filter(|target| route(target.sm, &codes, None).chosen.is_none());
    let left_out = list(left_out.map(|target| target.sm));
    let message = format!("{name}={value} has no code for {left_out}");
    (!codes.is_empty() && !left_out.is_empty()).then(|| CUDA_ARCHS.page.warning(name, message))
}

pub fn as_people_write(list: &str) -> Vec<GpuTarget> {
    list.split([';', ',', ' ']).filter_map(|word| word.parse().ok()).collect()
}
