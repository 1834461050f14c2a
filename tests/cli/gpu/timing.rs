//! `kt bench` on a GPU, and the comparison with PyTorch. The times are the interpreter's.

use std::path::PathBuf;

use serde_json::json;

use super::rig::{Rig, standin_path};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        experts_that_do_not_fit_and_wide_heads_are_left_out,
        the_command_for_real_hardware_runs_from_end_to_end,
    ]
}

fn small_model(rig: &Rig, experts: u32, head_size: u32) -> PathBuf {
    let config = json!({
        "model_type": "qwen3_moe", "num_hidden_layers": 2, "hidden_size": 128,
        "moe_intermediate_size": 128, "num_experts": experts, "num_experts_per_tok": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": head_size,
    });
    rig.sandbox.write("model/config.json", config.to_string());
    rig.sandbox.path("model")
}

fn experts_that_do_not_fit_and_wide_heads_are_left_out() -> Done {
    let rig = Rig::with_artifact("89:4", "sm89")?;
    let mut bench = rig.kt("bench --backend cuda --tokens 8 --context 8");
    let ran = bench.arg("--model").arg(small_model(&rig, 48, 256)).finish().exits(0);
    let report = ran.json();
    let rows = report["measurements"].as_array().unwrap().iter();
    let timed: Vec<_> =
        rows.map(|row| json!([row["format"], row["tokens"], row["experts"]])).collect();
    // Three quarters of 4 MiB hold 32 experts of 96 KiB.
    assert_eq!(
        json!(timed),
        json!([["bf16", 1, 32], ["bf16", 8, 32], ["fp8", 1, 48], ["fp8", 8, 48]])
    );
    ran.says("heads of 256");
    Ok(())
}

fn the_command_for_real_hardware_runs_from_end_to_end() -> Done {
    let rig = Rig::with_artifact("89", "sm89")?;
    let cache = rig.sandbox.path("home/.cache/kt-preflight");
    std::fs::create_dir_all(&cache).unwrap();
    std::os::unix::fs::symlink(rig.artifacts(), cache.join("artifacts")).unwrap();
    // Only kt gets the stand-ins: PyTorch needs far more of a driver than they give.
    let libraries = format!("LD_LIBRARY_PATH=$KT_LIBRARIES exec '{KT}' \"$@\"");
    let kt = rig.sandbox.script("kt", &libraries);

    let mut script = rig.sandbox.command(real_env("healthy")?.join("bin/python"));
    rig.equip(&mut script);
    script.env_remove("LD_LIBRARY_PATH").env("KT_LIBRARIES", standin_path());
    script.arg("-B").arg(repository("tests/bench/gpu.py")).arg("--kt").arg(kt);
    script.args(["--tokens", "16", "--context", "80", "--torch-device", "cpu", "--model"]);
    let ran = script.arg(small_model(&rig, 4, 64)).finish().exits(0).says("hybrid: pass");

    let rows = ran.stdout.lines().filter(|line| line.starts_with("| cuda:0"));
    let kernels: Vec<_> = rows.map(|row| row.split(" | ").nth(1).unwrap()).collect();
    let expected = ["moe bf16", "moe fp8", "attention bf16"]
        .map(|kernel| [format!("{kernel} decode"), format!("{kernel} prefill")]);
    assert_eq!(kernels, expected.concat());
    Ok(())
}
