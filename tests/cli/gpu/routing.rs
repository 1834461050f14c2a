//! Which artifact each GPU gets.

use super::rig::{Rig, verdicts, without_toolkit};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        mixed_gpus_each_get_an_artifact_built_on_the_way,
        sm89_runs_sm86_code_and_is_told_that_it_loses_fp8,
        sm89_never_gets_sm90_code,
        a_later_gpu_runs_ptx,
        the_driver_refuses_a_cubin_that_is_labelled_for_the_wrong_gpu,
        a_launch_command_chooses_the_gpus,
        only_visible_gpus_run,
        hybrid_puts_only_the_first_experts_on_the_gpu,
    ]
}

/// CUDA numbers these two in the opposite order to NVML. The compiler is NVRTC 13.
fn mixed_gpus_each_get_an_artifact_built_on_the_way() -> Done {
    let rig = Rig::new("86,120");
    let ran = rig.kt("run").arg("--python").arg(cached("tools")?).finish().exits(0);
    let passes = ["cpu: pass", "cuda: pass", "hybrid: pass", "cuda: pass", "hybrid: pass"];
    assert_eq!(verdicts(&ran), passes);
    for sm in ["sm86", "sm120"] {
        assert_eq!(rig.launched(sm), rig.compiled(sm));
    }
    ran.says("cuda:0 (Stand-in SM120, sm120)").says("cuda:1 (Stand-in SM86, sm86)");
    Ok(())
}

fn sm89_runs_sm86_code_and_is_told_that_it_loses_fp8() -> Done {
    let rig = Rig::with_artifact("89", "sm86")?;
    rig.kt("run --backend hybrid").finish().exits(0).says("the sm86 artifact").says("FP8");
    assert!(rig.launched("sm89").contains("kt_attention_prefill_64"));
    Ok(())
}

fn sm89_never_gets_sm90_code() -> Done {
    without_toolkit()?;
    let rig = Rig::with_artifact("89", "sm90")?;
    let ran = rig.kt("run --backend cuda").finish().exits(1).says("sm90");
    assert_eq!(verdicts(&ran), ["cuda: not run"]);
    assert!(rig.launched("sm89").is_empty());
    Ok(())
}

fn a_later_gpu_runs_ptx() -> Done {
    let rig = Rig::with_artifact("120", "sm89")?;
    let ran = rig.kt("run --backend hybrid").finish().exits(0).says(".ptx");
    assert_eq!(verdicts(&ran), ["hybrid: pass"]);
    Ok(())
}

fn the_driver_refuses_a_cubin_that_is_labelled_for_the_wrong_gpu() -> Done {
    for (device, target) in [("86", "sm89"), ("90", "sm89")] {
        let rig = Rig::with_artifact(device, target)?;
        let mut manifest = rig.manifest();
        manifest["artifacts"][0]["target"] = format!("sm{device}").into();
        rig.sandbox.write("artifacts/manifest.json", manifest.to_string());
        let ran = rig.kt("run --backend cuda").finish().exits(1);
        assert_eq!(ran.ids("error"), ["cuda.load-refused"]);
        ran.says("CUDA_ERROR_NO_BINARY_FOR_GPU");
    }
    Ok(())
}

fn a_launch_command_chooses_the_gpus() -> Done {
    let rig = Rig::with_artifact("86,120", "sm86")?;
    let mut run = rig.kt("run --backend hybrid --gpu-experts 0");
    run.args("-- CUDA_VISIBLE_DEVICES=1 python3 -m sglang.launch_server".split(' '));
    assert_eq!(verdicts(&run.finish()), ["hybrid: pass"]);
    assert!(!rig.launched("sm86").is_empty() && rig.launched("sm120").is_empty());
    Ok(())
}

fn only_visible_gpus_run() -> Done {
    let rig = Rig::with_artifact("86,120", "sm86")?;
    let mut run = rig.kt("run --backend hybrid");
    let ran = run.env("CUDA_VISIBLE_DEVICES", "GPU-00000001").finish().exits(0);
    assert_eq!(verdicts(&ran), ["hybrid: pass"]);
    assert!(!rig.launched("sm86").is_empty() && rig.launched("sm120").is_empty());
    Ok(())
}

fn hybrid_puts_only_the_first_experts_on_the_gpu() -> Done {
    let rig = Rig::with_artifact("89", "sm89")?;
    rig.kt("run --backend hybrid --gpu-experts 0").finish().exits(0);
    let launched = rig.launched("sm89");
    assert!(!launched.is_empty() && launched.iter().all(|name| name.starts_with("kt_attention")));
    Ok(())
}
