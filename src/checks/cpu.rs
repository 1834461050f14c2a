use super::{Check, Context, Group};
use crate::arch::{CpuLevel, Variant};
use crate::report::{Area, Fix, Outcome, Page, Report, found, not_applicable, pass};
use crate::survey::cpu::Cpu;
use crate::words::{bytes, count, list};

pub const GROUP: Group = Group { checks: &[NO_AVX2, AMX_DENIED], describe };

fn describe(cx: &Context, report: &mut Report) {
    let Ok(cpu) = cx.cpu() else { return };
    let mut cores = count(cpu.usable_cores(), "core");
    if cpu.usable_cores() < cpu.machine_cores {
        cores += &format!(" of {}", cpu.machine_cores);
    }
    let mut memory = bytes(cpu.memory.usable());
    if cpu.memory.limit.is_some() {
        memory += &format!(" of {}", bytes(cpu.memory.total));
    }
    let nodes = count(cpu.nodes.len(), "NUMA node");
    let forced =
        cx.snapshot.var("KT_KERNEL_CPU_VARIANT").and_then(|name| name.parse::<Variant>().ok());
    let variant = match (forced, cpu.variant()) {
        (Some(forced), _) => format!("kt-kernel variant {forced} (forced)"),
        (None, Some(variant)) => format!("kt-kernel variant {variant}"),
        (None, None) => "no kt-kernel variant".into(),
    };
    let sets = instruction_sets(cpu);
    report.summarise(
        Area::Cpu,
        format!("{}, {cores}, {nodes}, {memory}; {sets}; {variant}", cpu.model),
    );
}

fn instruction_sets(cpu: &Cpu) -> String {
    let named = [
        ("avx2", "AVX2"),
        ("avx512f", "AVX-512"),
        ("avx512_vnni", "VNNI"),
        ("avx512vbmi", "VBMI"),
        ("avx512_bf16", "BF16"),
        ("amx_tile", "AMX"),
    ];
    let usable = named.iter().filter(|(flag, _)| cpu.features.contains(*flag));
    let names: Vec<_> = usable.map(|(_, name)| *name).collect();
    if names.is_empty() { "no AVX2".into() } else { names.join(" ") }
}

const NO_AVX2: Check = Check {
    page: Page {
        id: "cpu.no-avx2",
        area: Area::Cpu,
        summary: "The CPU, or the system on it, does not allow AVX2",
        explanation: "Every build of kt-kernel needs AVX2 and FMA, and dies of an illegal \
            instruction without them. A CPU can have them while the system withholds them: the \
            kernel was booted with `noxsave`, or a virtual machine has a generic CPU model such as \
            `qemu64` or `kvm64`. `kt` asks both the CPU and the system.",
    },
    run: no_avx2,
};

fn no_avx2(cx: &Context) -> Outcome {
    let cpu = cx.cpu()?;
    if cpu.variant().is_some() {
        return pass(format!("usable: {}", list(&cpu.features)));
    }
    let (message, fix) = if cpu.withheld.contains("avx2") {
        (
            "this CPU has AVX2, but the system does not allow it: XSAVE is off",
            "boot without `noxsave`; in a virtual machine, pass the host's CPU through (`-cpu host`)",
        )
    } else {
        (
            "this CPU has no AVX2, which every build of kt-kernel needs",
            "use a CPU with AVX2; in a virtual machine, pass the host's CPU through (`-cpu host`)",
        )
    };
    let lacking =
        format!("{} cannot use {}", cpu.model, list(CpuLevel::Avx2.lacking(&cpu.features)));
    found(NO_AVX2.page.error("cpu", message).evidence(lacking).fix(Fix::new(fix)))
}

const AMX_DENIED: Check = Check {
    page: Page {
        id: "cpu.amx-denied",
        area: Area::Cpu,
        summary: "The CPU has AMX, and the kernel does not grant it",
        explanation: "A process must ask Linux before it uses AMX tiles, and kernels before 5.16, \
            some hypervisors and some sandboxes refuse. Where /proc/cpuinfo then hides AMX, \
            kt-kernel loads its slower AVX-512 variant. Where it still lists AMX, kt-kernel loads \
            the AMX variant and dies of an illegal instruction. `kt` makes the same request.",
    },
    run: amx_denied,
};

fn amx_denied(cx: &Context) -> Outcome {
    let cpu = cx.cpu()?;
    if cpu.features.contains("amx_tile") {
        return pass("the kernel grants AMX tile data");
    }
    let (true, Some(variant)) = (cpu.withheld.contains("amx_tile"), cpu.variant()) else {
        return not_applicable("the CPU has no AMX");
    };
    let fix =
        Fix::new("use Linux 5.16 or later, outside any sandbox; until then, name the next variant");
    let finding =
        AMX_DENIED.page.warning("cpu", "this CPU has AMX, but the kernel does not grant it");
    let evidence =
        format!("arch_prctl(ARCH_REQ_XCOMP_PERM) failed on Linux {}", cx.snapshot.host.kernel);
    found(finding.evidence(evidence).fix(fix.export("KT_KERNEL_CPU_VARIANT", variant)))
}
