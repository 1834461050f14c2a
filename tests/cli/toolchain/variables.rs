//! Build variables that are ignored or wrong. The cases are saved machines, which need no trials.

use serde_json::{Value, json};

use super::{Machine, NONE, faults, mended};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![each_setting_is_judged, the_settings_of_two_public_reports_are_mended]
}

/// An AVX2 machine with CUDA 12.8, and these settings.
fn judged(settings: &str, arch: &str) -> Vec<String> {
    let pair = |word: &str| word.split_once('=').map(|(name, value)| (name.into(), value.into()));
    let settings: serde_json::Map<String, Value> = settings.split(' ').filter_map(pair).collect();
    let toolkit = json!({"version": "12.8", "sms": ["80", "86", "89", "90", "100", "120"]});
    let home = json!({"origin": {"variable": "CUDA_HOME"}, "has_nvcc": true});
    let cuda = json!({"home": home, "toolkit": {"present": toolkit}});
    let snapshot = json!({
        "cpu": {"present": {"features": ["avx2", "fma", "f16c"]}},
        "toolchain": {"present": {"settings": settings, "cuda": cuda}},
    });
    faults(
        &Sandbox::new()
            .doctor_from(snapshot, &format!("--format json --for build --arch {arch}"))
            .finish(),
    )
}

fn each_setting_is_judged() -> Done {
    for (settings, arch) in [
        ("", "sm120"),
        ("CPUINFER_CUDA_ARCHS=86;90a-real TORCH_CUDA_ARCH_LIST=8.0+PTX", "sm89,sm90"),
        ("CPUINFER_CUDA_ARCHS=native CPUINFER_CPU_INSTRUCT=avx2 CPUINFER_ENABLE_AMX=off", "sm89"),
        ("CPUINFER_CPU_INSTRUCT=AVX512 CPUINFER_ENABLE_AVX512_BF16=ON", "sm89,avx512"),
        ("CPUINFER_VERBOSE=1 CPUINFER_PARALLEL=8", "sm89"),
    ] {
        assert_eq!(judged(settings, arch), NONE, "{settings}");
    }
    for (settings, fault) in [
        ("CPUINFER_NATIVE=ON", "warning ignored-variable"),
        ("CPU_INSTRUCT=AVX2", "warning ignored-variable"),
        ("CUDAARCHS=89", "warning ignored-variable"),
        ("CPUINFER_CPU_INSTRUCT=AMX", "warning wrong-variable"),
        ("CPUINFER_CPU_INSTRUCT=AVX512", "warning wrong-variable"),
        ("CPUINFER_ENABLE_AMX=ON", "warning wrong-variable"),
        ("CPUINFER_ENABLE_LTO=please", "warning wrong-variable"),
        ("CPUINFER_PARALLEL=auto", "error wrong-variable"),
        ("CPUINFER_USE_CUDA=1 CPUINFER_USE_ROCM=1", "error wrong-variable"),
        ("CPUINFER_CUDA_ARCHS=8.9", "error cuda-archs"),
        ("CPUINFER_CUDA_ARCHS=86,89", "error cuda-archs"),
        ("CPUINFER_CUDA_ARCHS=89;121", "error cuda-archs"),
        ("CPUINFER_CUDA_ARCHS=90", "warning cuda-archs"),
        ("CPUINFER_CUDA_ARCHS=89 TORCH_CUDA_ARCH_LIST=9.0", "warning cuda-archs"),
    ] {
        assert_eq!(judged(settings, "sm89"), [fault], "{settings}");
    }
    Ok(())
}

/// The first is https://github.com/kvcache-ai/ktransformers/issues/1956.
fn the_settings_of_two_public_reports_are_mended() -> Done {
    let machine = Machine::new()?;
    let home = machine.pretend_toolkit("12.8", "80 86 89 90 100 120");
    for (arch, settings, expected) in [
        (
            "sm89",
            [("TORCH_CUDA_ARCH_LIST", "8.9"), ("ENABLE_BELOW_SM90", "ON")],
            ["warning ignored-variable", "warning ignored-variable"],
        ),
        (
            "sm120",
            [("CMAKE_ARGS", "-D CMAKE_CUDA_ARCHITECTURES=100"), ("CUDAHOSTCXX", "/gone/g++")],
            ["error wrong-variable", "warning cuda-archs"],
        ),
    ] {
        let mut doctor = machine.doctor(&format!("--for build --arch {arch}"));
        let ran = doctor.env("CUDA_HOME", &home).envs(settings).finish();
        assert_eq!(faults(&ran), expected);
        assert_eq!(faults(&mended(&mut doctor, &ran).finish()), NONE);
    }
    Ok(())
}
