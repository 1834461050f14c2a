//! Public failure reports, replayed on the machines that they describe.

use super::checkpoint::Checkpoint;
use super::machine::{Judged, Machine, SOUND, Site};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_gguf_folder_given_as_the_model,
        deepseek_v4_defaults_that_break_qwen,
        a_tokenizer_too_new_for_tokenizers,
        gibberish_from_two_shards_on_one_pool,
    ]
}

fn launch_file(site: &Site, name: &str) -> Ran {
    site.kt("doctor", "--format json --launch-file")
        .arg(repository("fixtures/launch").join(name))
        .finish()
}

fn a_gguf_folder_given_as_the_model() -> Done {
    let original = Checkpoint::named("deepseek-v3");
    let site = Site::new(&Machine::new("avx2", 24, 1, 512).with_gpus(8, 89, 20))?
        .with("DeepSeek-GGUF", &original.as_format("Q4_K"));
    let ran = launch_file(&site, "gguf-as-model.sh").has_errors([
        "fit.vram",
        "launch.cpu-weights-as-model",
        "launch.missing-flag",
        "method.wrong-format",
    ]);

    let corrected = ran.fix("launch.cpu-weights-as-model").remove(0);
    assert!(
        corrected.contains("--kt-weight-path DeepSeek-GGUF")
            && corrected.contains("--kt-method LLAMAFILE"),
        "{corrected}"
    );
    let site = site.with("original", &original);
    site.doctor(&format!("-- {}", corrected.replace("/path/to/original-model", "original")))
        .exits(0)
        .has_no_faults();
    Ok(())
}

/// Upstream's issues 1956 and 1971, on the real sglang-kt 0.6.2.
fn deepseek_v4_defaults_that_break_qwen() -> Done {
    let qwen = Checkpoint::named("qwen3.5-35b").with("num_hidden_layers", 2);
    let mut site = Site::with_env("sglang062-tf5", &Machine::workstation())?.with("model", &qwen);
    site.set_version("nvidia-cudnn-cu12", "9.16.0.29");
    let ran = site.launch(&format!("{SOUND} --kt-method FP8"));
    let ran = ran
        .has_errors(["launch.variable", "launch.variable", "method.known-fault"])
        .says("num_token_non_padded");
    let corrected = ran.fix("launch.variable").remove(0);
    assert!(
        corrected.starts_with(
            "env SGLANG_APPLY_CONFIG_BACKUP=none SGLANG_DSV4_2604_SUBMODE=2604A python"
        )
    );
    site.doctor(&format!("-- {corrected}")).has_errors(["method.known-fault"]);
    assert_eq!(
        site.doctor("--model model").fix("launch.variable"),
        ["export SGLANG_APPLY_CONFIG_BACKUP=none"]
    );
    Ok(())
}

/// Upstream's issue 1113, on the real tokenizers 0.19.1, with folders that hold only a tokenizer.
fn a_tokenizer_too_new_for_tokenizers() -> Done {
    let (old, healthy) = (real_env("old-tokenizers")?, real_env("healthy")?);
    let sandbox = Sandbox::new();
    for (env, model, is_too_new) in
        [(&old, "model-new", true), (&old, "model-old", false), (&healthy, "model-new", false)]
    {
        let folder = old.join(model);
        let mut really = sandbox.command(env.join("bin/python"));
        really.args([
            "-B",
            "-c",
            "import sys, tokenizers; tokenizers.Tokenizer.from_file(sys.argv[1])",
        ]);
        assert_eq!(
            really.arg(folder.join("tokenizer.json")).finish().stderr.contains("untagged enum"),
            is_too_new
        );

        let ran = sandbox
            .kt("doctor --format json --python")
            .arg(env)
            .arg("--model")
            .arg(folder)
            .finish();
        if is_too_new {
            let fix =
                ran.has_errors(["model.tokenizer-too-new"]).fix("model.tokenizer-too-new").concat();
            assert!(
                fix.contains("transformers>=4.51") && fix.contains("tokenizers>=0.20"),
                "{fix}"
            );
        } else {
            ran.has_errors([]);
        }
    }
    let site = Site::with_env("old-tokenizers", &Machine::workstation())?
        .with("model", &Checkpoint::named("llama-4-scout"));
    site.doctor("--model model")
        .has_errors(["model.unknown-type"])
        .says("llama4 is unknown to transformers 4.43.2");
    Ok(())
}

fn gibberish_from_two_shards_on_one_pool() -> Done {
    let kimi = Checkpoint::named("kimi-k2-thinking").with("num_hidden_layers", 8);
    let site = Site::new(&Machine::new("avx512", 96, 1, 1024).with_gpus(4, 120, 96))?;
    let site = site
        .with("Kimi-K2-Thinking", &kimi)
        .with("Kimi-K2-CPU-weight", &kimi.as_format("converted-int4"));
    let ran = launch_file(&site, "gibberish.sh")
        .exits(1)
        .has_errors(["launch.expert-parallel", "method.shard-count"])
        .has_warnings(["launch.too-many-threads"])
        .says("converted into 2 shards, and with 1 pool the output is gibberish");

    let corrected = site.corrected(&ran, "method.shard-count");
    assert!(
        corrected.contains("--kt-cpuinfer 96 --kt-threadpool-count 2")
            && !corrected.contains("--ep"),
        "{corrected}"
    );
    site.doctor(&format!("-- {corrected}")).exits(0).has_no_faults();
    Ok(())
}
