//! Real cubins from NVRTC 12.1, 12.8 and 13.0 and from nvcc, with cuobjdump as the judge.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{build, file_of, states, text, verified};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        the_environments_nvrtc_makes_sm89_cubins,
        nvrtc_13_0_finds_its_builtins_and_refuses_volta,
        an_old_nvrtc_widens_fp8_and_names_the_release_for_blackwell,
        nvcc_builds_in_a_folder_that_a_shell_would_mangle,
        mixed_gpus_each_get_an_artifact_that_suits_the_driver,
        a_device_is_routed_to_lower_code_and_never_to_damaged_code,
        a_broken_nvrtc_is_named_and_passed_over,
        a_gpu_is_never_left_out_in_silence,
    ]
}

#[track_caller]
fn assert_cubin_for(folder: &Path, entry: &Value, sm: &str) -> Done {
    let dump =
        stdout_of(Command::new(cuda_tool("cuobjdump")?).arg("-elf").arg(file_of(folder, entry)));
    let header = dump.lines().find(|line| line.contains("sm=")).unwrap();
    assert!(header.contains(&format!("sm={sm},")), "{header}");
    let ptx = fs::read_to_string(folder.join(text(&entry["ptx"]["name"]))).unwrap();
    assert!(ptx.contains(&format!(".target sm_{sm}")));
    let kernels = entry["kernels"].as_array().unwrap();
    assert_eq!(kernels.len(), ptx.matches(".entry ").count());
    assert!(kernels.iter().all(|kernel| kernel["registers"].as_u64().unwrap() > 0));
    Ok(())
}

fn the_environments_nvrtc_makes_sm89_cubins() -> Done {
    let sandbox = Sandbox::new();
    let (out, healthy) = (sandbox.path("out"), real_env("healthy")?);
    let ran = build(&sandbox, "--arch sm_89,8.9,SM89 --python").arg(&healthy).finish().exits(0);
    assert_eq!(states(&ran), ["sm89 built"]);
    assert_eq!(ran.json()["findings"], serde_json::json!([]));
    let entry = &verified(&out)[0];
    assert_eq!((&entry["compiler"]["version"], &entry["fp8_mma"]), (&"12.8".into(), &true.into()));

    let again = build(&sandbox, "--arch 89,100f --python").arg(&healthy).finish().exits(1);
    assert_eq!(states(&again), ["sm89 up-to-date", "sm100f failed"]);
    again.says("it takes CUDA 12.9 or later");
    assert_cubin_for(&out, entry, "89")
}

fn nvrtc_13_0_finds_its_builtins_and_refuses_volta() -> Done {
    let sandbox = Sandbox::new();
    let env = real_env("ktkernel-sigill")?;
    let ran = build(&sandbox, "--arch sm75,sm70,sm99 --python").arg(env).finish().exits(1);
    assert_eq!(states(&ran), ["sm75 built", "sm70 failed", "sm99 failed"]);
    assert_eq!(ran.ids("note"), ["build.plain-kernels"]);
    ran.says("so it takes CUDA 12").says("no CUDA release that kt knows of");
    assert_cubin_for(&sandbox.path("out"), &verified(&sandbox.path("out"))[0], "75")
}

fn old_nvrtc() -> Result<std::path::PathBuf, Skip> {
    cached("nvrtc-12.1/nvidia/cuda_nvrtc/lib")
}

fn an_old_nvrtc_widens_fp8_and_names_the_release_for_blackwell() -> Done {
    let sandbox = Sandbox::new();
    let mut command = build(&sandbox, "--arch sm89,sm120 --compiler nvrtc");
    let ran = command.env("LD_LIBRARY_PATH", old_nvrtc()?).finish().exits(1);
    assert!(text(&ran.finding("build.no-fp8")["message"]).contains("12.4"));
    assert!(
        text(&ran.finding("build.unsupported-target")["message"]).contains("CUDA 12.8 or later")
    );
    assert!(ran.fix("build.unsupported-target").concat().contains("nvidia-cuda-nvrtc-cu12>=12.8"));
    assert_eq!(verified(&sandbox.path("out"))[0]["fp8_mma"], false);
    Ok(())
}

fn nvcc_builds_in_a_folder_that_a_shell_would_mangle() -> Done {
    let sandbox = Sandbox::new();
    let out = sandbox.path("a \"b\" $c `d` 模型");
    fs::create_dir(sandbox.path("bin")).unwrap();
    std::os::unix::fs::symlink(cuda_tool("nvcc")?, sandbox.path("bin/nvcc")).unwrap();
    let mut command = sandbox.kt("build --arch sm90a --compiler nvcc --artifacts");
    command
        .arg(&out)
        .env("PATH", format!("{}:/usr/bin", sandbox.path("bin").display()))
        .finish()
        .exits(0);
    let entry = &verified(&out)[0];
    assert_eq!((&entry["target"], &entry["compiler"]["name"]), (&"sm90a".into(), &"nvcc".into()));
    assert_cubin_for(&out, entry, "90a")
}

fn on_gpus(sandbox: &Sandbox, words: &str, gpus: &str, libraries: &[&Path]) -> Command {
    let mut command = build(sandbox, words);
    let folders = std::iter::once(standin_nvml()).chain(libraries.iter().copied());
    command
        .env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap())
        .env("KT_STANDIN_GPUS", gpus);
    command
}

fn mixed_gpus_each_get_an_artifact_that_suits_the_driver() -> Done {
    let sandbox = Sandbox::new();
    let mut command = on_gpus(&sandbox, "--python", "86,120,86,90", &[&old_nvrtc()?]);
    command.arg(cached("tools")?).env("KT_STANDIN_CUDA", "12080");
    let ran = command
        .env("CUDA_VISIBLE_DEVICES", "GPU-00000001,GPU-00000002,GPU-00000003")
        .finish()
        .exits(0);
    assert_eq!(states(&ran)[1..], ["sm86 built", "sm120 built"]);
    // NVRTC 13 comes first, and only it has sm120; but this driver cannot load what it makes.
    let entries = verified(&sandbox.path("out"));
    assert_eq!(entries[1]["compiler"]["version"], "12.1");
    assert_eq!(ran.finding("build.newer-than-driver")["subject"], "sm120");
    let routes = &ran.json()["build"]["routes"];
    assert!(text(&routes[0]["artifact"]).contains("/sm86-"));
    assert!(text(&routes[1]["artifact"]).ends_with(".ptx"));
    Ok(())
}

fn a_device_is_routed_to_lower_code_and_never_to_damaged_code() -> Done {
    let sandbox = Sandbox::new();
    let route = |words: &str| {
        let ran = on_gpus(&sandbox, words, "89", &[&old_nvrtc()?]).finish().exits(0);
        Ok(ran.json()["build"]["routes"][0].clone())
    };
    let routed = route("--arch sm80,sm90")?;
    assert!(text(&routed["artifact"]).contains("/sm80-"));
    let reasons = routed["reasons"].to_string();
    assert!(
        reasons.contains("loses sm89's FP8") && reasons.contains("sm90 passed over"),
        "{reasons}"
    );

    fs::write(text(&routed["artifact"]), "cut short").unwrap();
    let routed = route("--arch sm90")?;
    assert!(routed["artifact"].is_null());
    assert!(routed["reasons"].to_string().contains("has 9 bytes"));
    Ok(())
}

fn a_broken_nvrtc_is_named_and_passed_over() -> Done {
    let sandbox = Sandbox::new();
    sandbox.write("cut/libnvrtc.so.12", "no library");
    let source = sandbox.write("crash/crash.c", "int nvrtcVersion(void) { __builtin_trap(); }");
    let library = sandbox.path("crash/libnvrtc.so.12");
    stdout_of(Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(library).arg(source));
    let (cut, crash) = (sandbox.path("cut"), sandbox.path("crash"));

    let ran =
        on_gpus(&sandbox, "--arch sm75 --compiler nvrtc", "", &[&cut, &crash]).finish().exits(1);
    let evidence = ran.finding("build.no-compiler")["evidence"].to_string();
    assert!(evidence.contains("cut/libnvrtc.so.12") && evidence.contains("SIGILL"), "{evidence}");
    on_gpus(&sandbox, "--arch sm75", "", &[&crash, &old_nvrtc()?]).finish().exits(0);
    Ok(())
}

fn a_gpu_is_never_left_out_in_silence() -> Done {
    let sandbox = Sandbox::new();
    let with_mismatched_driver =
        |words| on_gpus(&sandbox, words, "89", &[]).env("KT_STANDIN_NVML", "18").finish();
    assert_eq!(with_mismatched_driver("").exits(1).ids("error"), ["gpu.driver-mismatch"]);
    with_mismatched_driver("--arch portable").exits(0);
    let ran = on_gpus(&sandbox, "--require gpu", "", &[]).finish().exits(1);
    assert_eq!(ran.ids("error"), ["gpu.none"]);
    Ok(())
}
