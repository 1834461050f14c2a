//! `kt bench` on small models. Nothing here depends on how long anything takes.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        our_kernels_are_timed_at_the_models_shape,
        the_table_draws_bars_and_tries_other_thread_counts,
        a_format_that_the_shape_rules_out_is_left_out,
        the_install_is_timed_and_a_forced_variant_is_noticed,
        an_install_that_was_asked_for_and_is_missing_is_undecided,
        an_install_that_cannot_be_imported_blocks,
        a_level_that_the_cpu_lacks_is_refused,
        unusable_models_and_options_are_refused,
    ]
}

/// `kt bench` on a small model, whose config.json has these changes.
fn bench(sandbox: &Sandbox, changes: Value, options: &str) -> Command {
    let mut config = json!({
        "model_type": "qwen3_moe", "num_hidden_layers": 10, "hidden_size": 256,
        "moe_intermediate_size": 256, "num_experts": 4, "num_experts_per_tok": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    sandbox.write("model/config.json", config.to_string());
    sandbox.kt(&format!("bench --model model --tokens 16 --context 64 {options}"))
}

fn measurements(report: &Value) -> impl Iterator<Item = &Value> {
    report["measurements"].as_array().unwrap().iter()
}

/// `moe bf16 decode` for each measurement of an engine.
fn timed(report: &Value, engine: &str) -> BTreeSet<String> {
    let name = |entry: &Value| {
        ["kernel", "format", "phase"].map(|key| entry[key].as_str().unwrap()).join(" ")
    };
    measurements(report).filter(|entry| entry["engine"] == engine).map(name).collect()
}

fn in_both_phases(kernels: &[&str]) -> BTreeSet<String> {
    kernels
        .iter()
        .flat_map(|kernel| ["decode", "prefill"].map(|phase| format!("{kernel} {phase}")))
        .collect()
}

fn our_kernels_are_timed_at_the_models_shape() -> Done {
    let sandbox = Sandbox::new();
    let ran = bench(&sandbox, json!({}), "--threads 3 --format json").finish().exits(0);
    let report = ran.json();
    assert_eq!(
        timed(&report, "kt"),
        in_both_phases(&["moe bf16", "moe fp8", "moe q4_k", "attention bf16"])
    );
    assert_eq!(ran.finding("bench.not-timed")["severity"], "note");
    assert_eq!(report["workload"]["attention"]["head_size"], 32);
    for entry in measurements(&report) {
        let number = |key: &str| entry[key].as_f64().unwrap();
        assert!(entry["threads"] == 3 && number("ms") > 0.0 && number("error") < 0.04, "{entry}");
        if entry["kernel"] == "moe" {
            let ten_layers = number("ms") * 10.0 / 1000.0;
            assert!((number("ceiling_tokens_per_s") * ten_layers - number("tokens")).abs() < 1e-6);
        }
    }
    Ok(())
}

fn the_table_draws_bars_and_tries_other_thread_counts() -> Done {
    let sandbox = Sandbox::new();
    let mut command = bench(&sandbox, json!({}), "--backend cpu --arch portable --threads 7");
    let ran = command.env("COLUMNS", "80").finish().exits(0);
    assert_eq!(ran.stdout.lines().filter(|line| line.contains('█')).count(), 8, "{ran}");
    assert!(ran.stdout.lines().all(|line| line.chars().count() <= 80), "{ran}");
    assert_eq!(ran.stderr, "");
    ran.says("2 of 4 experts, 256 x 256").says("portable").says("10 layers").says("By threads");
    Ok(())
}

fn a_format_that_the_shape_rules_out_is_left_out() -> Done {
    let changes = json!({"hidden_size": 200, "moe_intermediate_size": 72});
    let sandbox = Sandbox::new();
    let ran = bench(&sandbox, changes, "--threads 1 --format json").finish().exits(0);
    assert_eq!(
        timed(&ran.json(), "kt"),
        in_both_phases(&["moe bf16", "moe fp8", "attention bf16"])
    );
    Ok(())
}

fn the_install_is_timed_and_a_forced_variant_is_noticed() -> Done {
    let sandbox = Sandbox::new();
    let mut command = bench(&sandbox, json!({}), "--backend installed --threads 1 --format json");
    command.arg("--python").arg(real_env("healthy")?).env("KT_KERNEL_CPU_VARIANT", "avx2");
    let ran = command.finish().exits(0);
    let report = ran.json();
    let expected = in_both_phases(&["moe bf16", "moe fp8", "moe q4_k", "moe mxfp4"]);
    assert!(timed(&report, "kt_kernel").is_superset(&expected), "{ran}");
    assert!(timed(&report, "kt").is_empty());
    assert_eq!(report["engines"]["kt_kernel"]["variant"], "avx2");
    let is_slow = ran.ids("warning") == ["bench.slow-variant"];
    assert_eq!(is_slow, is_x86_feature_detected!("avx512bw"), "{ran}");
    Ok(())
}

fn an_install_that_was_asked_for_and_is_missing_is_undecided() -> Done {
    let sandbox = Sandbox::new();
    sandbox.venv()?;
    let ran = bench(&sandbox, json!({}), "--python env --backend installed").finish();
    ran.exits(3).says("has no kt_kernel");
    Ok(())
}

fn an_install_that_cannot_be_imported_blocks() -> Done {
    let sandbox = Sandbox::new();
    let (_, site_packages) = sandbox.venv()?;
    sandbox.write(site_packages.join("kt_kernel/__init__.py"), "");
    let ran = bench(&sandbox, json!({}), "--python env --backend installed --threads 1").finish();
    ran.exits(1).says("No module named 'torch'");
    Ok(())
}

fn a_level_that_the_cpu_lacks_is_refused() -> Done {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(program("qemu-x86_64")?);
    command.args(["-cpu", "Haswell", KT, "bench", "--arch", "avx512"]);
    command.finish().exits(2).says("avx512f");
    Ok(())
}

fn unusable_models_and_options_are_refused() -> Done {
    let sandbox = Sandbox::new();
    let huge = json!({"hidden_size": 65536, "moe_intermediate_size": 65536, "num_experts": 999, "num_experts_per_tok": 999});
    for (changes, options, message) in [
        (json!({"num_experts": null}), "", "no routed experts"),
        (json!({"num_experts_per_tok": 5}), "", "more experts than it has"),
        (json!({"hidden_size": 1 << 20}), "", "hidden size is 1048576"),
        (huge, "", "of memory"),
        (json!({}), "--threads 0", "--threads"),
        (json!({}), "--method INT3", "not one of BF16"),
    ] {
        bench(&sandbox, changes, options).finish().exits(2).says(message);
    }
    sandbox.kt("bench --model nowhere").finish().exits(2).says("no such folder");
    Ok(())
}
