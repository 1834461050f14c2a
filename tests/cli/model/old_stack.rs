//! The old stack's commands. It has no wheels, so the lines of it that are read stand in for it.

use serde_json::json;

use super::checkpoint::Checkpoint;
use super::machine::{Judged, Machine, Site};
use crate::support::*;

const CHAT: &str =
    "python -m ktransformers.local_chat --model_path deepseek-ai/DeepSeek-V3 --gguf_path gguf";
const SERVE: &str = "python ktransformers/server/main.py --model_path deepseek-ai/DeepSeek-V3 --gguf_path gguf --backend_type balance_serve";

pub fn tests() -> Vec<Test> {
    tests![
        todays_package_has_no_local_chat,
        weights_must_be_ones_that_its_loader_reads,
        threads_and_ram_are_judged_too,
        its_build_and_settings_are_read,
    ]
}

/// An environment with an old stack that has these extension modules.
fn install(sandbox: &Sandbox, extensions: &[(&str, &str)]) -> Done {
    sandbox.venv()?;
    sandbox.declare("ktransformers 0.3.2", &[]);
    let write = |name: &str, text: &str| sandbox.write(format!("env/{SITE_PACKAGES}/{name}"), text);
    write("ktransformers/local_chat.py", "");
    write(
        "ktransformers/util/custom_gguf.py",
        "\nGGML_DEQUANTIZE = {\n    \"F32\": a,\n    \"Q8_0\": b,\n    \"Q4_K\": c,\n}\n",
    );
    write(
        "ktransformers/server/config/config.py",
        "a = cfg[\"log\"][\"dir\"]\nb = cfg[\"async_server\"][\"sched_port\"]\n",
    );
    for (module, content) in extensions {
        write(&format!("{module}.cpython-311-x86_64-linux-gnu.so"), content);
    }
    Ok(())
}

fn old_site(machine: &Machine, kernels: &str) -> Result<Site, Skip> {
    let mut site = Site::new(machine)?;
    install(&site.sandbox, &[("cpuinfer_ext", kernels), ("sched_ext", "")])?;
    site.sandbox.kt("doctor --python env --save old.json").finish();
    let old: serde_json::Value =
        serde_json::from_slice(&std::fs::read(site.sandbox.path("old.json")).unwrap()).unwrap();
    site.snapshot["serving"] = old["serving"].clone();
    Ok(site)
}

fn todays_package_has_no_local_chat() -> Done {
    let site = Site::new(&Machine::workstation())?.with("gguf", &Checkpoint::small("Q4_K"));
    site.doctor(&format!("-- {CHAT}")).has_errors(["launch.program-missing"]).says("kt suggest");
    Ok(())
}

fn weights_must_be_ones_that_its_loader_reads() -> Done {
    let mut site = old_site(&Machine::workstation(), "")?.with("gguf", &Checkpoint::small("Q4_K"));
    site.doctor(&format!("-- {CHAT} --cpu_infer 33")).exits(0).has_no_faults();
    let latent = Checkpoint::small("Q4_K").with("kv_lora_rank", 512);
    for (weights, said) in [
        (Checkpoint::small("Q4_1"), "Q4_1 tensors"),
        (Checkpoint::small("IQ1_S"), "IQ1_S tensors"),
        (latent.clone(), "attn_k_b"),
        (Checkpoint::small("fp8"), "merge_safetensor_gguf.py"),
    ] {
        site = site.with("gguf", &weights);
        let rules = "--optimize_config_path DeepSeek-V3-Chat-fp8-linear-ggml-experts.yaml";
        site.doctor(&format!("-- {CHAT} {rules}"))
            .has_errors(["launch.old-stack-weights"])
            .says(said);
    }
    site.snapshot["serving"]["present"]["old_stack"]["joins_kv_b"] = json!(true);
    site.with("gguf", &latent).doctor(&format!("-- {CHAT}")).has_no_faults();
    Ok(())
}

fn threads_and_ram_are_judged_too() -> Done {
    let machine = |nodes, gib| Machine::new("avx2", 64, nodes, gib).with_gpus(1, 86, 24);
    let weights = Checkpoint::named("deepseek-v3").with("kv_lora_rank", 0).as_format("Q4_K");
    let mut site = old_site(&machine(2, 512), "")?.with("gguf", &weights);
    let ran = site.doctor(&format!("-- {CHAT} --cpu_infer 126")).has_errors([]);
    assert!(site.corrected(&ran, "launch.too-many-threads").ends_with("--cpu_infer 64"));
    site.move_to(&machine(1, 128));
    site.doctor(&format!("-- {SERVE}")).has_errors(["fit.ram"]);

    let mut site = old_site(&machine(2, 1024), "numa_alloc_onnode")?.with("gguf", &weights);
    site.doctor(&format!("-- {CHAT}")).has_no_faults();
    for crowded in [machine(2, 512), machine(4, 1200)] {
        site.move_to(&crowded);
        site.doctor(&format!("-- {CHAT}")).has_errors(["fit.ram"]).says("without USE_NUMA=1");
    }
    Ok(())
}

fn its_build_and_settings_are_read() -> Done {
    let sandbox = Sandbox::new();
    Checkpoint::small("Q4_K").write(&sandbox.path("gguf"));
    let doctor =
        || sandbox.kt(&format!("doctor --format json --python env -- {SERVE} --port 0")).finish();
    install(&sandbox, &[])?;
    doctor().has_errors(["launch.old-stack-setup"]).says("USE_BALANCE_SERVE=1");
    install(&sandbox, &[("sched_ext", "")])?;
    doctor().has_errors([]);

    let package =
        |name: &str, text: &str| sandbox.write(format!("env/{SITE_PACKAGES}/{name}"), text);
    package("ktransformers/operators/flashinfer_wrapper.py", "Wrapper(bsz_tensor=sizes)");
    package("flashinfer/mla.py", "def __init__(self): ...");
    doctor().has_errors(["launch.old-stack-setup"]).says("custom_flashinfer");
    package("flashinfer/mla.py", "def __init__(self, bsz_tensor): ...");
    doctor().has_errors([]);

    let settings = "home/.ktransformers/config.yaml";
    sandbox.write(settings, "log:\n  dir: logs\n");
    assert!(
        doctor().says("lacks async_server").fix("launch.old-stack-setup")[0].starts_with("mv ")
    );
    for (folder, is_usable) in [("cache/kvc", true), ("/dev/null/kvc", false)] {
        sandbox.write(
            settings,
            format!("log:\nasync_server:\nkvc2:\n  gpu_only: false\n  disk_path: {folder}\n"),
        );
        assert_eq!(!doctor().stdout.contains("would wait for ever"), is_usable);
    }
    Ok(())
}
