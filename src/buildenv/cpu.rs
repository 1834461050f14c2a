//! The instruction sets to compile for, and how many jobs to compile with.

use super::Configuration;
use crate::arch::{CpuLevel, Target, Variant};
use crate::checks::Context;
use crate::words::{self, GIB};

/// Memory allowed for one job: generous, since a killed compiler costs the whole build.
const CXX_JOB: u64 = 4 * GIB;
const NVCC_JOB: u64 = 8 * GIB;

/// Each switch, the first variant that has it on, and what it is for.
const SWITCHES: [(&str, Variant, &str); 5] = [
    ("CPUINFER_ENABLE_AVX512", Variant::Avx512Base, "the kernels of AMXINT4 and AMXINT8"),
    ("CPUINFER_ENABLE_AVX512_VNNI", Variant::Avx512Vnni, "integer dot products"),
    ("CPUINFER_ENABLE_AVX512_VBMI", Variant::Avx512Vbmi, "the byte shuffles that unpack FP8"),
    ("CPUINFER_ENABLE_AVX512_BF16", Variant::Avx512Bf16, "BF16 dot products"),
    ("CPUINFER_ENABLE_AMX", Variant::Amx, "Intel's matrix units"),
];

/// The settings of the wheel's own variant. All are spelled out, since setup.py fills any gap from
/// the CPU that it runs on, and NATIVE can outrun the assembler.
pub fn instructions(cx: &Context, configuration: &mut Configuration) {
    let mut variants: Vec<_> = cx.intent.cpu_targets().into_iter().map(of_level).collect();
    let mut whose = format!("--arch {}", words::list(cx.intent.cpu_targets()));
    if variants.is_empty() || cx.intent.targets.contains(&Target::Native) {
        let Some(cpu) = cx.snapshot.cpu.get() else {
            return configuration
                .remarks
                .push("the CPU is unknown: name its level with --arch".into());
        };
        variants.push(cpu.variant());
        whose = if cpu.model.is_empty() { "this CPU".into() } else { cpu.model.clone() };
    }
    if variants.contains(&None) {
        configuration
            .remarks
            .push("kt-kernel needs AVX2, and will not run on a CPU without".into());
    }
    let variant = variants[0].unwrap_or(Variant::Avx2);
    if variants.iter().any(|other| other.unwrap_or(Variant::Avx2) != variant) {
        let reason = "several CPU levels: all six variants are built, and one is picked at import";
        return configuration.set("CPUINFER_BUILD_ALL_VARIANTS", 1, reason);
    }

    let level = if variant == Variant::Avx2 { "AVX2" } else { "AVX512" };
    configuration.set(
        "CPUINFER_CPU_INSTRUCT",
        level,
        format!("kt-kernel's {variant} variant, for {whose}"),
    );
    for (name, first, purpose) in SWITCHES {
        let (value, reason) = match variant >= first {
            true => ("ON", format!("for {purpose}")),
            false => ("OFF", format!("not in the {variant} variant")),
        };
        configuration.set(name, value, reason);
    }
}

/// The variant that every CPU of a level can run.
fn of_level(level: CpuLevel) -> Option<Variant> {
    match level {
        CpuLevel::Portable => None,
        CpuLevel::Avx2 => Some(Variant::Avx2),
        CpuLevel::Avx512 => Some(Variant::Avx512Base),
        CpuLevel::Amx => Some(Variant::Amx),
    }
}

pub fn jobs(cx: &Context, configuration: &mut Configuration) {
    let Some(cpu) = cx.snapshot.cpu.get() else { return };
    let (cores, memory) = (cpu.usable_cores(), cpu.memory.usable());
    let room = format!("{} and {}", words::count(cores, "core"), words::bytes(memory));
    for (name, each, what) in
        [("CPUINFER_PARALLEL", CXX_JOB, "kt-kernel"), ("MAX_JOBS", NVCC_JOB, "torch extensions")]
    {
        let jobs = (memory / each).clamp(1, cores as u64);
        configuration.set(
            name,
            jobs,
            format!("jobs for {what}: {room}, at {} GiB a job", each / GIB),
        );
    }
}
