//! The doctor on CPUs under qemu, and on GPUs behind the stand-in NVML.

use std::process::Command;

use serde_json::json;

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        nehalem_has_no_avx2,
        haswell_gets_the_avx2_variant,
        avx2_without_xsave_is_not_usable,
        amx_that_the_kernel_withholds_is_a_warning,
        affinity_limits_the_cores,
        cards_and_driver_are_listed,
        no_gpu_blocks_only_when_one_is_needed,
        each_kind_of_dead_driver_is_one_error,
        a_card_without_a_driver_is_told_from_a_container_without_the_card,
        a_named_target_leaves_the_local_driver_unjudged,
        cuda_visible_devices_is_applied,
        mixed_and_old_cards_get_a_selection,
        the_driver_must_have_the_major_release_of_torchs_cuda,
    ]
}

fn emulated(cpu: &str) -> Result<Ran, Skip> {
    let sandbox = Sandbox::new();
    let mut qemu = sandbox.command(program("qemu-x86_64")?);
    Ok(qemu.args(["-cpu", cpu, KT, "doctor", "--format", "json"]).finish())
}

fn with_gpus(sandbox: &Sandbox, gpus: &str, words: &str) -> Command {
    let mut doctor = sandbox.kt(&format!("doctor --format json {words}"));
    doctor.env("LD_LIBRARY_PATH", standin_nvml()).env("KT_STANDIN_GPUS", gpus);
    doctor
}

fn gpu_ids(ran: &Ran) -> Vec<String> {
    let ids = ["error", "warning", "note"].into_iter().flat_map(|severity| ran.ids(severity));
    ids.filter(|id| id.starts_with("gpu.")).collect()
}

fn nehalem_has_no_avx2() -> Done {
    let ran = emulated("Nehalem")?.exits(1).says("this CPU has no AVX2");
    assert_eq!(ran.ids("error"), ["cpu.no-avx2"]);
    Ok(())
}

fn haswell_gets_the_avx2_variant() -> Done {
    emulated("Haswell")?.exits(0).says("; AVX2; kt-kernel variant avx2");
    Ok(())
}

fn avx2_without_xsave_is_not_usable() -> Done {
    let ran = emulated("Haswell,-xsave")?.exits(1).says("XSAVE is off");
    assert_eq!(ran.ids("error"), ["cpu.no-avx2"]);
    Ok(())
}

fn amx_that_the_kernel_withholds_is_a_warning() -> Done {
    let sandbox = Sandbox::new();
    let mut features =
        vec!["avx2", "avx512f", "avx512bw", "avx512_vnni", "avx512vbmi", "avx512_bf16"];
    let amx = ["amx_tile", "amx_int8", "amx_bf16"];
    let denied = json!({"cpu": {"present": {"features": features, "withheld": amx}}});
    let ran = sandbox.doctor_from(denied, "--format json").finish().exits(0);
    assert_eq!(ran.fix("cpu.amx-denied"), ["export KT_KERNEL_CPU_VARIANT=avx512_bf16"]);

    features.extend(amx);
    let granted = json!({"cpu": {"present": {"features": features}}});
    let ran = sandbox.doctor_from(granted, "--format json").finish().says("variant amx");
    assert!(ran.ids("warning").is_empty(), "{ran}");
    Ok(())
}

fn affinity_limits_the_cores() -> Done {
    let sandbox = Sandbox::new();
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu = (0..).find(|&cpu| allowed.is_set(cpu)).unwrap().to_string();
    sandbox.command(program("taskset")?).args(["-c", &cpu, KT, "doctor"]).finish().says(", 1 core");
    Ok(())
}

fn cards_and_driver_are_listed() -> Done {
    let sandbox = Sandbox::new();
    let ran =
        with_gpus(&sandbox, "89,89", "--require gpu").env("KT_STANDIN_NVML", "noise").finish();
    let ran =
        ran.exits(0).says("2 x Stand-in SM89 (sm89, 24.0 GiB); driver 580.95.05 (up to CUDA 13.0)");
    assert!(gpu_ids(&ran).is_empty(), "{ran}");
    Ok(())
}

fn no_gpu_blocks_only_when_one_is_needed() -> Done {
    let sandbox = Sandbox::new();
    for (words, code, severity) in [
        ("", 0, "warning"),
        ("--fail-on warning", 1, "warning"),
        ("--require gpu", 1, "error"),
        ("--require gpu --arch sm89", 1, "error"),
        ("-- python -m sglang.launch_server", 1, "error"),
    ] {
        let ran = with_gpus(&sandbox, "", words).finish().exits(code);
        assert_eq!(ran.finding("gpu.none")["severity"], severity, "{words}");
    }
    Ok(())
}

fn each_kind_of_dead_driver_is_one_error() -> Done {
    let sandbox = Sandbox::new();
    for (fault, id, cause) in [
        ("9", "gpu.driver-dead", "kernel module is not loaded"),
        ("4", "gpu.driver-dead", "denies this process"),
        ("18", "gpu.driver-mismatch", "does not match"),
        ("lost", "gpu.driver-dead", "GPU 1"),
        ("crash", "gpu.driver-dead", "SIGABRT"),
        ("hang", "gpu.driver-dead", "did not finish"),
    ] {
        let mut doctor = with_gpus(&sandbox, "89,89", "");
        doctor
            .env("KT_STANDIN_NVML", fault)
            .env("KT_TIMEOUT_SCALE", if fault == "hang" { "0.05" } else { "1" });
        assert_eq!(gpu_ids(&doctor.finish().exits(1).says(cause)), [id], "{fault}");
    }
    Ok(())
}

fn a_card_without_a_driver_is_told_from_a_container_without_the_card() -> Done {
    let sandbox = Sandbox::new();
    let machine = |container| {
        let gpu = json!({"present": {"fault": "no_library", "cards_on_bus": 1}});
        let snapshot = json!({"host": {"os": "Ubuntu 24.04", "container": container}, "gpu": gpu});
        sandbox.doctor_from(snapshot, "--format json").finish()
    };
    let bare = machine(false).exits(1);
    assert_eq!(bare.fix("gpu.driver-dead")[1], "sudo apt-get install -y nvidia-driver-580-open");
    assert_eq!(gpu_ids(&machine(true).exits(0).says("--gpus all")), ["gpu.none"]);
    Ok(())
}

fn a_named_target_leaves_the_local_driver_unjudged() -> Done {
    let sandbox = Sandbox::new();
    let ran =
        with_gpus(&sandbox, "75", "--arch 8.9").env("KT_STANDIN_NVML", "18").finish().exits(0);
    assert!(gpu_ids(&ran).is_empty(), "{ran}");
    Ok(())
}

fn cuda_visible_devices_is_applied() -> Done {
    let sandbox = Sandbox::new();
    let seen = |list| {
        with_gpus(&sandbox, "89,89,89", "--require gpu").env("CUDA_VISIBLE_DEVICES", list).finish()
    };
    assert!(gpu_ids(&seen("2,0").exits(0).says("1 hidden")).is_empty());
    assert!(gpu_ids(&seen("GPU-00000002").exits(0).says("2 hidden")).is_empty());
    assert_eq!(gpu_ids(&seen("0,3,1").exits(0).says("`3` is past the last card")), ["gpu.hidden"]);
    assert_eq!(gpu_ids(&seen("").exits(1)), ["gpu.hidden"]);
    Ok(())
}

fn mixed_and_old_cards_get_a_selection() -> Done {
    let sandbox = Sandbox::new();
    let selection = |list| {
        [
            "export CUDA_DEVICE_ORDER=PCI_BUS_ID".to_owned(),
            format!("export CUDA_VISIBLE_DEVICES={list}"),
        ]
    };
    let mixed = with_gpus(&sandbox, "86,120:32768,86", "").finish().exits(0);
    assert_eq!(mixed.fix("gpu.mixed"), selection("0,2"));
    let mut selected = with_gpus(&sandbox, "86,120:32768,86", "");
    selected.envs([("CUDA_DEVICE_ORDER", "PCI_BUS_ID"), ("CUDA_VISIBLE_DEVICES", "0,2")]);
    assert!(gpu_ids(&selected.finish()).is_empty());

    let old = with_gpus(&sandbox, "61,89", "").finish().exits(0);
    assert_eq!(
        (gpu_ids(&old), old.fix("gpu.too-old")),
        (vec!["gpu.too-old".into()], selection("1").to_vec())
    );
    let only_old = with_gpus(&sandbox, "75", "--require install").finish();
    assert_eq!(only_old.finding("gpu.too-old")["severity"], "error");
    Ok(())
}

fn the_driver_must_have_the_major_release_of_torchs_cuda() -> Done {
    let sandbox = Sandbox::new();
    let judged = |env: &str, ceiling: &str| -> Result<Ran, Skip> {
        let mut doctor = with_gpus(&sandbox, "89", "--python");
        Ok(doctor.arg(real_env(env)?).env("KT_STANDIN_CUDA", ceiling).finish())
    };
    assert!(gpu_ids(&judged("old-tokenizers", "12020")?).is_empty());
    let ancient = judged("old-tokenizers", "11040")?.exits(1).says("driver 525 or later");
    assert_eq!(gpu_ids(&ancient), ["gpu.driver-too-old"]);

    // kt-kernel 0.6.1 also allows torch 2.10, which is built for CUDA 12.
    let fix = judged("ktkernel-sigill", "12080")?.exits(1).fix("gpu.driver-too-old");
    assert!(fix.last().unwrap().ends_with("install torch==2.10.0"), "{fix:?}");
    Ok(())
}
