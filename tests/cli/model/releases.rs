//! What particular releases of the stack cannot do.

use serde_json::json;

use super::checkpoint::Checkpoint;
use super::machine::{Judged, Machine, SOUND, Site};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        methods_are_those_of_the_installed_kt_kernel,
        stock_sglang_has_no_kt_flags,
        a_command_needs_its_program,
        deepseek_v4_needs_its_variables,
        shared_expert_fusion_is_turned_off_where_sglang_does_not,
        multimodal_models_need_a_newer_cudnn,
        known_faults_end_with_their_release,
    ]
}

fn methods_are_those_of_the_installed_kt_kernel() -> Done {
    // kt-kernel 0.5.1 has BF16 for AVX-512 only, no GPTQ, and no packed experts.
    let mut site = Site::with_env("ktkernel-no-hwloc", &Machine::workstation())?
        .with("model", &Checkpoint::small("bf16"));
    site.doctor("--model model --method BF16").has_errors([]);
    site.doctor("--method GPTQ_INT4")
        .has_errors(["method.unavailable"])
        .says("came with kt-kernel 0.5.3");
    site.move_to(&Machine::workstation().with_cpu("avx2"));
    let ran = site.doctor("--model model --method BF16").has_errors(["method.unavailable"]);
    assert!(ran.fix("method.unavailable").concat().contains("ktransformers[sglang]=="));
    site.with("model", &Checkpoint::small("packed"))
        .doctor("--model model --method BF16")
        .says("does not read names such as");
    Ok(())
}

fn stock_sglang_has_no_kt_flags() -> Done {
    let site = Site::with_env("sglang-over-kt", &Machine::workstation())?
        .with("model", &Checkpoint::small("bf16"));
    let ran = site
        .launch(&format!("{SOUND} --kt-gpu-prefill-token-threshold 400"))
        .has_errors(["launch.unknown-flag"]);
    ran.says("no --kt-gpu-prefill-token-threshold").says("sglang-kt");
    Ok(())
}

fn a_command_needs_its_program() -> Done {
    let site = Site::with_env("old-tokenizers", &Machine::workstation())?
        .with("model", &Checkpoint::small("bf16").with("model_type", "mixtral"));
    site.launch(SOUND).has_errors(["launch.program-missing"]).says("sglang is not installed");
    Ok(())
}

fn deepseek_v4_needs_its_variables() -> Done {
    let v4 = Checkpoint::named("deepseek-v4-flash").with("num_hidden_layers", 2);
    let site = Site::new(&Machine::workstation())?.with("model", &v4);
    let ran = site.launch(&format!("{SOUND} --kt-method MXFP4")).has_warnings(["launch.variable"]);
    let corrected = site.corrected(&ran, "launch.variable");
    assert!(
        corrected.starts_with("env SGLANG_DSV4_2604_SUBMODE=2604B SGLANG_DSV4_MODE=2604 python")
    );
    site.doctor(&format!("-- {corrected}")).has_no_faults();

    // The same variables, left in the shell, break the next model.
    let site = site.with("model", &Checkpoint::small("bf16"));
    site.doctor(&format!("-- {corrected} --kt-method BF16"))
        .has_errors(["launch.variable"])
        .says("swiglu_limit");
    Ok(())
}

fn shared_expert_fusion_is_turned_off_where_sglang_does_not() -> Done {
    let mut site = Site::new(&Machine::workstation())?
        .with("model", &Checkpoint::small("bf16").with("n_shared_experts", 1));
    site.launch(SOUND).has_no_faults();
    site.snapshot["serving"]["present"]["sglang"]["turns_fusion_off"] = json!(false);
    assert!(
        site.corrected(&site.launch(SOUND), "launch.shared-expert-fusion")
            .ends_with("--disable-shared-experts-fusion")
    );
    Ok(())
}

fn multimodal_models_need_a_newer_cudnn() -> Done {
    let shortened = |name| Checkpoint::named(name).with("num_hidden_layers", 2);
    let mut site = Site::new(&Machine::workstation())?
        .with("model", &shortened("qwen3.5-35b"))
        .with("kimi", &shortened("kimi-k2.5"));
    assert!(
        site.doctor("--model model")
            .has_errors(["model.old-cudnn"])
            .fix("model.old-cudnn")
            .concat()
            .contains("nvidia-cudnn-cu12==9.16")
    );
    site.doctor("--model kimi").has_no_faults();
    site.doctor(&format!("-- SGLANG_DISABLE_CUDNN_CHECK=1 sglang serve {SOUND} --kt-method FP8"))
        .has_no_faults();
    site.set_version("nvidia-cudnn-cu12", "9.16.0.29");
    site.doctor("--model model").has_no_faults();
    Ok(())
}

fn known_faults_end_with_their_release() -> Done {
    let avx2 = Machine::workstation().with_cpu("avx2");
    let site = |machine: &Machine, model: Checkpoint| Ok(Site::new(machine)?.with("model", &model));
    let v4 = Checkpoint::named("deepseek-v4-flash").with("num_hidden_layers", 2);
    let qwen = Checkpoint::named("qwen3.5-35b").with("num_hidden_layers", 2);
    let mut cascade_lake = site(&Machine::workstation(), Checkpoint::small("bf16"))?;
    cascade_lake.snapshot["cpu"]["present"]["features"] =
        json!(["avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512_vnni"]);

    for (mut site, package, [faulty, mended], flags, said) in [
        (cascade_lake, "kt-kernel", ["0.6.2.post3", "0.6.3"], "", "illegal instruction"),
        (
            site(&avx2, Checkpoint::small("bf16"))?,
            "kt-kernel",
            ["0.7.0", "0.7.2"],
            "--init-expert-location x.pt",
            "fluent but wrong",
        ),
        (
            site(&avx2, Checkpoint::small("packed-int4"))?,
            "kt-kernel",
            ["0.7.2", "0.8.0"],
            "--kt-method RAWINT4",
            "after they are closed",
        ),
        (
            site(&avx2, qwen)?,
            "sglang-kt",
            ["0.6.1.post2", "0.6.3"],
            "--kt-method FP8",
            "text_config",
        ),
        (
            site(&avx2, v4)?,
            "sglang-kt",
            ["0.6.2.post1", "0.6.3"],
            "--kt-method MXFP4 --disable-radix-cache",
            "hangs",
        ),
    ] {
        for (version, is_faulty) in [(faulty, true), (mended, false)] {
            site.set_version(package, version);
            let findings = site.launch(&format!("{SOUND} {flags}")).json()["findings"].to_string();
            assert_eq!(findings.contains(said), is_faulty, "{package} {version}: {findings}");
        }
    }
    Ok(())
}
