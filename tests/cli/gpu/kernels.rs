//! The compiler's real output, run in the interpreter and compared with the reference.

use std::process::Command;

use serde_json::Value;

use super::rig::{Rig, standin_cuda, verdicts};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    let on_sm = |sm| {
        let name = format!("gpu::kernels::every_kernel_and_the_whole_model_pass_on_sm{sm}");
        test(&name, move || every_kernel_and_the_whole_model_pass(sm))
    };
    let mut tests: Vec<_> = tests![
        only_sm89_has_fp8_tensor_instructions,
        a_compiler_too_old_for_fp8_gets_the_bf16_path,
        no_kernel_spills_on_any_target,
        the_interpreted_ptx_assembles_to_the_cubin,
        the_interpreter_runs_tritons_matrix_products,
    ];
    tests.extend([75, 80, 86, 89, 90, 120].map(on_sm));
    tests
}

fn every_kernel_and_the_whole_model_pass(sm: u32) -> Done {
    let target = format!("sm{sm}");
    let rig = Rig::with_artifact(&sm.to_string(), &target)?;
    let ran = rig.kt("run --backend cuda,hybrid --gpu-experts 3").finish().exits(0);
    assert_eq!(verdicts(&ran), ["cuda: pass", "hybrid: pass"]);
    assert_eq!(rig.launched(&target), rig.compiled(&target));
    assert_eq!(rig.launched(&target).contains("kt_moe_prefill_down_fp8"), sm >= 89);
    assert_eq!(rig.launched(&target).contains("kt_attention_prefill_128"), sm >= 80);
    assert_errors_are_rounding(&ran);
    Ok(())
}

/// The interpreter sums in FP32, so it is held to far less than a GPU's tolerance.
fn assert_errors_are_rounding(ran: &Ran) {
    let report = ran.json();
    let cases = report["gpu_kernels"][0]["cases"].as_array().unwrap();
    assert!(cases.len() > 20);
    for case in cases {
        let rounds_weights = case["kernel"].as_str().unwrap().contains("attention_prefill");
        let limit = if rounds_weights { 0.003 } else { 0.0005 };
        assert!(case["error"].as_f64().unwrap() < limit, "{case}");
    }
}

fn only_sm89_has_fp8_tensor_instructions() -> Done {
    let disassemble = |target| -> Result<String, Skip> {
        let rig = Rig::with_artifact("", target)?;
        Ok(stdout_of(Command::new(cuda_tool("cuobjdump")?).arg("-sass").arg(rig.path_of("file"))))
    };
    let (ada, ampere) = (disassemble("sm89")?, disassemble("sm86")?);
    assert!(ada.contains("QMMA.16832.F32.E4M3.E4M3"));
    assert!(!ampere.contains("QMMA") && ampere.contains("HMMA.16816.F32.BF16"));
    assert!(ada.contains("LDG.E.128") && ampere.contains("LDG.E.128"));
    Ok(())
}

fn a_compiler_too_old_for_fp8_gets_the_bf16_path() -> Done {
    let rig = Rig::new("89");
    let (env, site_packages) = rig.sandbox.venv()?;
    std::os::unix::fs::symlink(cached("nvrtc-12.1/nvidia")?, site_packages.join("nvidia")).unwrap();
    let ran = rig
        .kt("run --backend cuda")
        .arg("--python")
        .arg(env)
        .finish()
        .exits(0)
        .says("build.no-fp8");
    assert!(rig.launched("sm89").contains("kt_moe_prefill_down_fp8_widened"));
    assert_errors_are_rounding(&ran);
    Ok(())
}

fn no_kernel_spills_on_any_target() -> Done {
    let rig = Rig::new("");
    let mut build = rig.kt("build --arch sm75,sm80,sm86,sm89,sm90,sm90a,sm100,sm120");
    build.arg("--python").arg(cached("tools")?).finish().exits(0);
    let manifest = rig.manifest();
    let artifacts = manifest["artifacts"].as_array().unwrap();
    assert_eq!(artifacts.len(), 8);
    for artifact in artifacts {
        let kernels = artifact["kernels"].as_array().unwrap();
        assert!(kernels.len() >= 8, "{artifact}");
        for kernel in kernels {
            let spills = [&kernel["spill_store_bytes"], &kernel["spill_load_bytes"]];
            assert_eq!(spills, [0, 0], "{}: {kernel}", artifact["target"]);
        }
    }
    Ok(())
}

fn the_interpreted_ptx_assembles_to_the_cubin() -> Done {
    let rig = Rig::with_artifact("", "sm89")?;
    // Triton's wheel brings the assembler of the same CUDA release.
    let ptxas = real_env("healthy")?.join(SITE_PACKAGES).join("triton/backends/nvidia/bin/ptxas");
    let again = rig.sandbox.path("again.cubin");
    stdout_of(Command::new(ptxas).args(["-arch=sm_89", "-o"]).arg(&again).arg(rig.path_of("ptx")));
    let cuobjdump = cuda_tool("cuobjdump")?;
    let [shipped, again] = [rig.path_of("file"), again]
        .map(|cubin| stdout_of(Command::new(&cuobjdump).arg("-sass").arg(cubin)));
    assert!(shipped.contains("kt_moe_combine") && shipped == again);
    Ok(())
}

fn the_interpreter_runs_tritons_matrix_products() -> Done {
    let rig = Rig::new("89");
    let mut python = rig.sandbox.command(real_env("healthy")?.join("bin/python"));
    rig.equip(&mut python);
    python.arg("-B").arg(repository("tests/standin/cuda/triton_check.py"));
    let ran = python.arg(standin_cuda().join("libcuda.so.1")).finish().exits(0);
    let cases = ran.json();
    let wrong: Vec<&Value> = cases.as_array().unwrap().iter().map(|case| &case["wrong"]).collect();
    assert_eq!(wrong, [0, 0, 0]);
    ran.says("m16n8k16.row.col.f32.bf16").says("m16n8k32.row.col.f32.e4m3").says("x4.trans");
    Ok(())
}
