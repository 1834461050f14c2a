//! Launch commands against sglang's flags and the machine.

use std::net::TcpListener;

use serde_json::json;

use super::checkpoint::Checkpoint;
use super::machine::{Judged, Machine, SERVER, SOUND, Site};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_sound_command_has_no_faults_however_it_is_spelt,
        a_script_reads_alike_however_it_was_saved,
        a_script_that_the_shell_would_cut_is_rejoined,
        what_a_script_computes_is_not_guessed,
        flags_may_come_from_a_config_file,
        what_is_not_a_launch_command_is_wrong_usage,
        unknown_flags_get_their_new_name,
        values_are_held_to_their_flags_types,
        each_flag_that_offload_needs_is_supplied,
        flags_must_suit_the_method,
        debugging_variables_are_taken_out,
        threads_count_physical_cores,
        pools_follow_the_numa_nodes,
        tensor_parallelism_follows_gpus_heads_and_blocks,
        gpu_features_are_checked,
        containers_need_shared_memory_and_numa_calls,
        a_port_in_use_is_found,
        an_api_key_is_neither_printed_nor_saved,
        a_saved_command_is_judged_alike,
    ]
}

fn a_sound_command_has_no_faults_however_it_is_spelt() -> Done {
    let site = Site::small("bf16")?;
    site.launch(SOUND).exits(0).has_no_faults();
    site.doctor(
        "-- CUDA_VISIBLE_DEVICES=0,1 numactl --interleave=all python3 -m sglang.launch_server \
         --model-path=model/ --kt-weight model --kt-meth=BF16 --kt-cpu 32 --kt-gpu-experts-ratio 0.5 --tp 2",
    )
    .exits(0)
    .has_no_faults()
    .says("sglang with BF16, 32 threads, 2 pools, 2 GPUs");
    site.kt("doctor", "--format json --")
        .arg(format!("{SERVER} \\\r\n {SOUND}"))
        .finish()
        .exits(0)
        .has_no_faults();
    Ok(())
}

fn a_script_reads_alike_however_it_was_saved() -> Done {
    let site = Site::small("bf16")?;
    let script = format!(
        "#!/bin/bash\nexport CUDA_VISIBLE_DEVICES=1\nTP=2\n{SERVER} \\\n  {SOUND} \\\n  --tp \"$TP\" > log 2>&1\n"
    );
    site.sandbox.write("serve.sh", &script);
    let clean = site
        .doctor("--launch-file serve.sh")
        .has_errors(["launch.tensor-parallel"])
        .says("1 is visible");
    for saved in as_windows_saves(&script) {
        site.sandbox.write("serve.sh", saved);
        assert_eq!(site.doctor("--launch-file serve.sh").stdout, clean.stdout);
    }
    Ok(())
}

fn a_script_that_the_shell_would_cut_is_rejoined() -> Done {
    let site = Site::small("bf16")?;
    site.sandbox.write("serve.sh", format!("{SERVER} \\ \n  {SOUND}\n"));
    let ran = site.doctor("--launch-file serve.sh").has_errors(["launch.cut-short"]).says("line 2");
    assert_eq!(site.corrected(&ran, "launch.cut-short"), format!("{SERVER} {SOUND}"));
    Ok(())
}

fn what_a_script_computes_is_not_guessed() -> Done {
    let site = Site::small("bf16")?;
    site.sandbox
        .write("serve.sh", format!("{SERVER} {SOUND} --kt-cpuinfer $(touch ran; nproc) --tp 3"));
    let ran = site
        .doctor("--launch-file serve.sh")
        .has_errors(["launch.tensor-parallel"])
        .says("use --tp 2");
    assert!(ran.fix("launch.tensor-parallel").is_empty() && !site.sandbox.path("ran").exists());

    site.sandbox.write("serve.sh", format!("{SERVER} {}", SOUND.replace(" model", " \"$1\"")));
    site.doctor("--launch-file serve.sh").exits(3).says("name it with --model");
    site.doctor("--model model --launch-file serve.sh").exits(0).says("8 experts");
    Ok(())
}

fn flags_may_come_from_a_config_file() -> Done {
    let site = Site::small("bf16")?;
    site.sandbox.write("server.yaml", "model-path: model\nkt-weight-path: model\nkt-method: FP8\nkt-cpuinfer: 8\nkt-num-gpu-experts: 0\n");
    site.launch("--config server.yaml").has_errors(["method.wrong-format"]);
    site.launch("--config server.yaml --kt-method BF16").has_no_faults();
    Ok(())
}

fn what_is_not_a_launch_command_is_wrong_usage() -> Done {
    let sandbox = Sandbox::new();
    sandbox.kt("doctor -- touch ran").finish().exits(2).says("sglang.launch_server");
    sandbox.kt("doctor --launch-file missing.sh").finish().exits(2).says("missing.sh");
    sandbox.write("huge.sh", "#".repeat(2 << 20));
    sandbox.kt("doctor --launch-file huge.sh").finish().exits(2).says("limit");
    assert!(!sandbox.path("ran").exists());
    Ok(())
}

fn unknown_flags_get_their_new_name() -> Done {
    let site = Site::small("bf16")?;
    let old = SOUND
        .replace("--kt-weight-path", "--kt-amx-weight-pat")
        .replace("--kt-method", "--kt-amx-method");
    let ran = site.launch(&old).has_errors(["launch.unknown-flag", "launch.unknown-flag"]);
    assert_eq!(site.corrected(&ran, "launch.unknown-flag"), format!("{SERVER} {SOUND}"));

    for slip in ["--kt_cpuinfer", "--kt-cpuinfre"] {
        site.launch(&SOUND.replace("--kt-cpuinfer", slip))
            .has_errors(["launch.unknown-flag"])
            .says("it is called --kt-cpuinfer");
    }
    let ran = site.launch(&format!("{SOUND} --gpu-memory-utilization 0.9"));
    assert_eq!(site.corrected(&ran, "launch.unknown-flag"), format!("{SERVER} {SOUND}"));
    site.launch(&format!("{SOUND} --kt-gpu 1"))
        .has_errors(["launch.unknown-flag"])
        .says("any of several");
    Ok(())
}

fn values_are_held_to_their_flags_types() -> Done {
    let site = Site::small("bf16")?;
    for (flags, said) in [
        ("--port eighty", "a whole number"),
        ("--mem-fraction-static 85", "from 0.01 to 1"),
        ("--kt-threadpool-count 0", "from 1 to"),
        ("--kt-expert-placement-strategy best", "frequency, front-loading"),
        ("--attention-backend flashinfr", "flashinfer"),
        ("--host", "has no value"),
    ] {
        site.launch(&format!("{SOUND} {flags}")).has_errors(["launch.bad-value"]).says(said);
    }
    let ran = site.launch(&format!("{SOUND} —tp 2"));
    assert!(site.corrected(&ran, "launch.bad-value").ends_with("--kt-num-gpu-experts 2 --tp 2"));
    site.launch(&format!("{SOUND} --kt-num-gpu-experts 200"))
        .has_warnings(["launch.bad-value"])
        .says("the model has 8");
    let gpuless = Site::new(&Machine::new("avx2", 32, 2, 512))?;
    gpuless
        .with("model", &Checkpoint::small("bf16"))
        .doctor(&format!("--arch sm89 -- {SERVER} {SOUND} --kt-num-gpu-experts 200"))
        .has_warnings(["launch.bad-value"]);
    Ok(())
}

fn each_flag_that_offload_needs_is_supplied() -> Done {
    let site = Site::small("bf16")?;
    for (left_out, supplied) in [
        ("--kt-weight-path model", "--kt-weight-path model"),
        ("--kt-cpuinfer 32", "--kt-cpuinfer 32"),
        ("--kt-num-gpu-experts 2", "--kt-num-gpu-experts 8"),
    ] {
        let ran = site.launch(&SOUND.replace(left_out, "")).has_errors(["launch.missing-flag"]);
        assert!(site.corrected(&ran, "launch.missing-flag").ends_with(supplied), "{left_out}");
    }
    site.launch("--model model").has_no_faults();
    Ok(())
}

fn flags_must_suit_the_method() -> Done {
    let site = Site::small("bf16")?.with("gguf", &Checkpoint::small("Q4_K"));
    let prefill = "--kt-gpu-prefill-token-threshold 400 --kt-enable-dynamic-expert-update";
    site.launch(&format!("{SOUND} {prefill}")).has_no_faults();
    let ran = site
        .launch(&format!("{SOUND} {prefill} --kt-method LLAMAFILE --kt-weight-path gguf"))
        .has_errors(["launch.unsupported-flag"]);
    assert!(
        site.corrected(&ran, "launch.unsupported-flag")
            .ends_with("--kt-num-gpu-experts 2 --kt-method LLAMAFILE --kt-weight-path gguf")
    );
    site.launch(&format!("{SOUND} --kt-expert-lora-path lora"))
        .has_errors(["launch.unsupported-flag"]);
    site.launch(&format!("{SOUND} --kt-max-deferred-experts-per-token 3"))
        .has_warnings(["launch.unsupported-flag"]);
    Ok(())
}

fn debugging_variables_are_taken_out() -> Done {
    let mut site = Site::small("bf16")?;
    site.snapshot["vars"] = json!({"CUDA_LAUNCH_BLOCKING": "1"});
    let ran = site.doctor(&format!("-- SGLANG_KT_BYPASS_GPU_MOE=1 {SERVER} {SOUND}"));
    let ran = ran.has_errors(["launch.variable"]).has_warnings(["launch.variable"]);
    assert!(
        site.corrected(&ran, "launch.variable")
            .starts_with("env -u CUDA_LAUNCH_BLOCKING -u SGLANG_KT_BYPASS_GPU_MOE python")
    );
    Ok(())
}

fn threads_count_physical_cores() -> Done {
    let mut site = Site::small("bf16")?;
    let ran = site
        .launch(&format!("{SOUND} --kt-cpuinfer 64"))
        .exits(0)
        .has_warnings(["launch.too-many-threads"]);
    assert!(site.corrected(&ran, "launch.too-many-threads").ends_with("--kt-cpuinfer 32"));
    site.snapshot["cpu"]["present"]["quota"] = json!(9.0);
    let ran = site.launch(SOUND).says("control group");
    assert!(site.corrected(&ran, "launch.too-many-threads").contains("--kt-cpuinfer 8 "));
    site.snapshot["cpu"]["present"]["quota"] = json!(2.0);
    let for_each_pool = site.corrected(&site.launch(SOUND), "launch.too-many-threads");
    assert!(for_each_pool.contains("--kt-cpuinfer 2 "), "{for_each_pool}");
    Ok(())
}

fn pools_follow_the_numa_nodes() -> Done {
    let mut site = Site::small("bf16")?;
    let ran = site
        .launch(&format!("{SOUND} --kt-threadpool-count 1"))
        .has_warnings(["launch.numa-nodes"]);
    assert!(site.corrected(&ran, "launch.numa-nodes").ends_with("--kt-threadpool-count 2"));
    site.launch(&format!("{SOUND} --kt-threadpool-count 1 --kt-numa-nodes 1 --kt-cpuinfer 16"))
        .has_no_faults();
    site.launch(&format!("{SOUND} --kt-numa-nodes 0")).has_errors(["launch.numa-nodes"]);

    site.snapshot["cpu"]["present"]["nodes"][1]["id"] = json!(3);
    let ran = site.launch(SOUND).has_warnings(["launch.numa-nodes"]).says("NUMA node 1");
    assert!(site.corrected(&ran, "launch.numa-nodes").ends_with("--kt-numa-nodes 0 3"));
    Ok(())
}

fn tensor_parallelism_follows_gpus_heads_and_blocks() -> Done {
    let mut site = Site::small("bf16")?;
    site.launch(&format!("{SOUND} --tp 4")).has_no_faults();
    site.launch(&format!("{SOUND} --tp 8"))
        .has_errors(["launch.tensor-parallel"])
        .says("needs 8 GPUs, and 4 are visible");
    site.launch(&format!("{SOUND} --tp 8 --nnodes 2")).has_no_faults();
    let ran = site.doctor(&format!("--arch sm89 -- {SERVER} {SOUND} --tp 8")).exits(0);
    assert_eq!(ran.finding("launch.tensor-parallel")["severity"], "note");

    site.move_to(&Machine::new("avx512", 32, 2, 512).with_gpus(6, 89, 24));
    let site = site.with(
        "model",
        &Checkpoint::small("bf16").with("num_attention_heads", 40).with("num_key_value_heads", 8),
    );
    let ran = site.launch(&format!("{SOUND} --tp 6")).says("40 attention heads");
    assert!(site.corrected(&ran, "launch.tensor-parallel").ends_with("--tp 4"));

    let site = site.with("model", &Checkpoint::small("fp8"));
    let ran = site.launch(&format!("{SOUND} --kt-method FP8 --tp 4")).says("768 / 4 = 192");
    assert!(site.corrected(&ran, "launch.tensor-parallel").ends_with("--tp 2"));
    Ok(())
}

fn gpu_features_are_checked() -> Done {
    let on = |sm| Machine::new("avx2", 32, 2, 512).with_gpus(1, sm, 24);
    let mut site = Site::new(&on(86))?.with("model", &Checkpoint::small("fp8"));
    let flags = format!("{SOUND} --kt-method FP8 --attention-backend fa3");
    site.launch(&flags).has_errors([]).has_warnings(["launch.gpu-feature"]);
    site.move_to(&on(89));
    site.launch(&flags).has_no_faults();
    site.move_to(&on(120));
    assert!(site.corrected(&site.launch(&flags), "launch.gpu-feature").ends_with("flashinfer"));

    let nvfp4 =
        Checkpoint::small("nvfp4").with("quantization_config", json!({"quant_method": "modelopt"}));
    let mut site = site.with("model", &nvfp4);
    site.doctor("--model model").has_no_faults();
    site.move_to(&on(89));
    site.doctor("--model model").has_errors(["launch.gpu-feature"]).says("sm100");
    Ok(())
}

fn containers_need_shared_memory_and_numa_calls() -> Done {
    let mut site = Site::small("bf16")?;
    site.snapshot["host"] = json!({"container": true, "shm_bytes": 64 << 20, "iommu": true});
    site.launch(SOUND).has_no_faults();
    site.launch(&format!("{SOUND} --tp 2"))
        .has_errors(["launch.small-shm"])
        .has_warnings(["launch.iommu"])
        .says("--ipc=host");
    site.doctor(&format!("-- NCCL_P2P_DISABLE=1 {SERVER} {SOUND} --tp 2")).has_warnings([]);
    site.snapshot["host"]["numa_calls_blocked"] = json!(true);
    site.launch(SOUND).has_warnings(["launch.numa-blocked"]).says("SYS_NICE");
    Ok(())
}

fn a_port_in_use_is_found() -> Done {
    let site = Site::small("bf16")?;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let doctor = |host: &str| {
        site.sandbox
            .kt(&format!("doctor --format json -- {SERVER} {SOUND} --host {host} --port {port}"))
            .finish()
    };
    assert!(!doctor("127.0.0.1").fix("launch.port-in-use")[0].contains(&format!("--port {port}")));
    assert!(!doctor("127.0.0.2").ids("error").contains(&"launch.port-in-use".into()));
    Ok(())
}

fn an_api_key_is_neither_printed_nor_saved() -> Done {
    let site = Site::small("bf16")?;
    let ran = site.doctor(&format!(
        "--save saved.json -- HF_TOKEN=s3cret MINE=n0tlisted {SERVER} {SOUND} --tp 3 --api-key s3cret"
    ));
    let ran = ran.has_errors(["launch.tensor-parallel"]);
    let saved = std::fs::read_to_string(site.sandbox.path("saved.json")).unwrap();
    assert!(
        !saved.contains("s3cret") && !saved.contains("n0tlisted") && !ran.stdout.contains("s3cret")
    );
    Ok(())
}

fn a_saved_command_is_judged_alike() -> Done {
    let site = Site::small("fp8")?;
    let first = site.doctor(&format!("--save saved.json -- {SERVER} {SOUND} --tp 3")).exits(1);
    std::fs::remove_dir_all(site.sandbox.path("model")).unwrap();
    let again = site.sandbox.kt("doctor --format json --from saved.json").finish();
    assert_eq!(again.json()["findings"], first.json()["findings"]);
    Ok(())
}
