//! nvcc and CUDA_HOME, for a source build.

use std::fs;
use std::process::Command;

use super::{Machine, NONE, faults, mended};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        no_nvcc_blocks_only_a_build_for_a_gpu,
        cuda_home_unset_wrong_or_a_list,
        nvcc_is_held_against_the_gpu_torch_and_the_driver,
        the_wheels_nvcc_is_no_whole_toolkit,
        a_gcc_past_the_toolkits_limit_is_replaced,
    ]
}

fn no_nvcc_blocks_only_a_build_for_a_gpu() -> Done {
    let machine = Machine::new()?;
    let without_gpu = machine.doctor("--for build").finish().exits(0);
    assert_eq!(without_gpu.finding("toolchain.no-nvcc")["severity"], "note");
    let doctor = || machine.doctor("--for build --arch sm121");
    assert_eq!(faults(&doctor().finish().says("CUDA Toolkit 12.9")), ["error no-nvcc"]);
    assert_eq!(faults(&doctor().env("CPUINFER_USE_CUDA", "0").finish()), NONE);
    Ok(())
}

fn cuda_home_unset_wrong_or_a_list() -> Done {
    let machine = Machine::new()?;
    let root = machine.pretend_toolkit("12.8", "80 86 89 90").display().to_string();
    let doctor = |value: &str| {
        let mut command = machine.doctor("--for build --arch sm89");
        command.env("CUDA_HOME", value);
        command
    };
    for (value, told) in
        [(format!(":{root}"), "is a list"), (format!("{root}/bin"), "without bin/nvcc")]
    {
        let ran = doctor(&value).finish().says(told);
        assert_eq!(faults(&ran), ["error cuda-home"]);
        assert_eq!(faults(&mended(&mut doctor(&value), &ran).finish().exits(0)), NONE);
    }
    std::os::unix::fs::symlink(format!("{root}/bin/nvcc"), machine.sandbox.path("bin/nvcc"))
        .unwrap();
    assert_eq!(faults(&doctor("/gone").finish().says("does not exist")), ["error cuda-home"]);
    let unset = doctor("").env_remove("CUDA_HOME").finish().exits(0);
    assert_eq!(unset.fix("toolchain.cuda-home"), [format!("export CUDA_HOME={root}")]);
    Ok(())
}

fn nvcc_is_held_against_the_gpu_torch_and_the_driver() -> Done {
    let machine = Machine::new()?;
    let old = machine.pretend_toolkit("12.4", "80 86 89 90");
    let new = machine.pretend_toolkit("13.0", "80 86 89 90 120");
    let doctor = |home: &std::path::Path, gpus: &str| {
        let mut command = machine.doctor("--for build");
        command
            .env("LD_LIBRARY_PATH", standin_nvml())
            .env("KT_STANDIN_GPUS", gpus)
            .env("CUDA_HOME", home);
        command
    };
    let ran = doctor(&old, "86,120").finish().says("sm120, which takes CUDA 12.8");
    assert_eq!(faults(&ran), ["error nvcc-lacks-gpu"]);
    let ran = doctor(&new, "89").env("KT_STANDIN_CUDA", "12080").finish();
    assert_eq!(faults(&ran), ["error nvcc-newer-than-driver"]);

    machine.torch_for("12.8");
    assert_eq!(faults(&doctor(&old, "89").finish()), NONE);
    let both = format!("{}:{}/bin:/usr/bin", machine.sandbox.path("bin").display(), old.display());
    let ran = doctor(&new, "89").env("PATH", both).finish();
    assert_eq!(faults(&ran), ["error nvcc-torch-mismatch"]);
    assert_eq!(
        ran.fix("toolchain.nvcc-torch-mismatch"),
        [format!("export CUDA_HOME={}", old.display())]
    );
    Ok(())
}

fn the_wheels_nvcc_is_no_whole_toolkit() -> Done {
    let machine = Machine::new()?;
    let wheel = cached(&format!("tools/{SITE_PACKAGES}/nvidia/cu13"))?;
    let ran = machine.doctor("--for build").env("CUDA_HOME", wheel).finish();
    assert_eq!(faults(&ran.says("lacks libcudart.so, cublas_v2.h")), ["error incomplete-cuda"]);
    Ok(())
}

/// Lowers the real toolkit's limit below this GCC, and adds a GCC that passes for the older one.
pub fn outdate(machine: &Machine, root: &std::path::Path) -> u32 {
    let older =
        stdout_of(Command::new("gcc").arg("-dumpversion")).trim().parse::<u32>().unwrap() - 1;
    let config = root.join("include/crt/host_config.h");
    let lowered = fs::read_to_string(&config)
        .unwrap()
        .replace("__GNUC__ > 16", &format!("__GNUC__ > {older}"))
        .replace("later than 16", &format!("later than {older}"));
    machine.sandbox.write(config, lowered);
    for name in ["gcc", "g++"] {
        let body = format!(
            "[ \"$1\" != --version ] || exec echo '{name} (GCC) {older}.1.0'\n\
             exec /usr/bin/{name} -w -U__GNUC__ -D__GNUC__={older} \"$@\""
        );
        machine.sandbox.script(&format!("bin/{name}-{older}"), &body);
    }
    older
}

fn a_gcc_past_the_toolkits_limit_is_replaced() -> Done {
    let machine = Machine::new()?;
    let root = machine.toolkit("cuda")?;
    let older = outdate(&machine, &root);
    machine.sandbox.declare("flashinfer-python 0.6.3", &[]);
    let doctor = |purpose: &str| {
        let mut command = machine.doctor(&format!("--arch sm89 --for {purpose}"));
        command.env("CUDA_HOME", &root);
        command
    };
    for (purpose, fault) in [("build", "error host-compiler"), ("serve", "warning host-compiler")] {
        let ran = doctor(purpose)
            .finish()
            .says("unsupported GNU version")
            .says(&format!("GCC up to {older}"));
        assert_eq!(faults(&ran), [fault]);
        assert_eq!(faults(&mended(&mut doctor(purpose), &ran).finish()), NONE);
    }
    let overridden =
        doctor("serve").env("NVCC_APPEND_FLAGS", "-allow-unsupported-compiler").finish();
    assert_eq!(faults(&overridden), NONE);
    Ok(())
}
