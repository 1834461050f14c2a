//! RAM and VRAM estimates, against sums worked out by hand.

use serde_json::{Value, json};

use super::checkpoint::Checkpoint;
use super::machine::{Judged, Machine, SERVER, SOUND, Site};
use crate::support::*;

const GIB: u64 = 1 << 30;

pub fn tests() -> Vec<Test> {
    tests![
        the_arithmetic_is_that_of_the_model,
        ram_near_the_limit_is_a_warning_and_beyond_it_an_error,
        one_node_can_be_too_small,
        too_many_gpu_experts_are_cut_down,
        a_static_share_too_small_for_the_weights_is_raised,
        a_command_without_offload_gets_it,
        memory_that_others_hold_is_a_warning,
        old_work_buffers_grow_with_the_chunk,
    ]
}

/// Qwen3-30B-A3B's experts take 48 x 128 x 9 MiB = 54 GiB.
fn qwen(machine: &Machine) -> Result<Site, Skip> {
    Ok(Site::new(machine)?.with("model", &Checkpoint::named("qwen3-30b")))
}

fn parts(estimate: &Value) -> Vec<u64> {
    estimate["parts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|part| part["bytes"].as_u64().unwrap())
        .collect()
}

fn the_arithmetic_is_that_of_the_model() -> Done {
    let site = qwen(&Machine::workstation())?;
    let flags = format!(
        "{SOUND} --tp 2 --kt-num-gpu-experts 32 --max-total-tokens 1000 --mem-fraction-static 0.5"
    );
    let fit = site.launch(&flags).has_no_faults().json()["fit"].take();
    assert_eq!((parts(&fit[0])[0], parts(&fit[1])[0]), (54 * GIB, 27 * GIB));
    let kv_cache = 1000 * 48 * 2 * (4 / 2) * 128 * 2;
    assert_eq!(parts(&fit[2]), [1_550_000_000, 54 * GIB / 4 / 2, kv_cache, GIB / 2]);
    assert_eq!(fit[2]["capacity"], 12 * GIB);
    site.kt("doctor", &format!("-- {SERVER} {flags}"))
        .finish()
        .says("[######################........] 73%")
        .says("32 experts x 48 layers x 9.0 MiB");

    // With latent attention, every rank holds the whole cache.
    let site = site.with(
        "model",
        &Checkpoint::small("bf16").with("kv_lora_rank", 512).with("qk_rope_head_dim", 64),
    );
    let fit = site.launch(&format!("{flags} --kv-cache-dtype fp8_e4m3")).json()["fit"].take();
    assert_eq!(parts(&fit[2])[2], 1000 * 4 * 576);
    Ok(())
}

fn ram_near_the_limit_is_a_warning_and_beyond_it_an_error() -> Done {
    let with_ram = |gib| Machine::new("avx512", 32, 1, gib).with_gpus(1, 89, 24);
    let mut site = qwen(&with_ram(64))?;
    site.doctor("--model model").has_no_faults();
    site.move_to(&with_ram(52));
    site.doctor("--model model").exits(0).has_warnings(["fit.ram"]);
    site.move_to(&with_ram(512));
    site.snapshot["cpu"]["present"]["memory"]["limit"] = json!(32 * GIB);
    site.doctor("--model model")
        .exits(1)
        .has_errors(["fit.ram"])
        .says("22.0 GiB short")
        .says("limit");
    Ok(())
}

fn one_node_can_be_too_small() -> Done {
    let site = qwen(&Machine::new("avx512", 32, 4, 128).with_gpus(1, 89, 24))?;
    let ran = site
        .launch(&format!("{SOUND} --kt-threadpool-count 1"))
        .has_errors(["fit.ram"])
        .says("NUMA node 0");
    assert!(site.corrected(&ran, "fit.ram").ends_with("--kt-threadpool-count 4"));
    Ok(())
}

/// sglang's issue 12255: a count that was meant for cards of 48 GB.
fn too_many_gpu_experts_are_cut_down() -> Done {
    let site = Site::new(&Machine::new("amx", 128, 2, 1024).with_gpus(8, 89, 24))?
        .with("model", &Checkpoint::named("deepseek-v3"));
    let ran = site
        .launch(&format!("{SOUND} --kt-method FP8 --tp 8 --kt-num-gpu-experts 200"))
        .has_errors(["fit.vram"]);
    let corrected = site.corrected(&ran, "fit.vram");
    let experts: u32 = corrected.rsplit(' ').next().unwrap().parse().unwrap();
    assert!((30..=60).contains(&experts), "{corrected}");
    Ok(())
}

fn a_static_share_too_small_for_the_weights_is_raised() -> Done {
    let heavy = Checkpoint { dense_gb: 20.0, ..Checkpoint::small("bf16") };
    let mut site =
        Site::new(&Machine::new("avx512", 32, 2, 512).with_gpus(1, 89, 24))?.with("model", &heavy);
    let flags = format!("{SOUND} --mem-fraction-static 0.6");
    assert!(
        site.corrected(&site.launch(&flags), "fit.vram").ends_with("--mem-fraction-static 0.92")
    );

    site.move_to(&Machine::new("avx512", 32, 2, 512).with_gpus(1, 89, 12));
    assert!(
        site.launch(&flags).has_errors(["fit.vram"]).says("more GPUs").fix("fit.vram").is_empty()
    );
    let ran = site.doctor(&format!("--arch sm89 -- {SERVER} {flags}")).exits(0);
    assert_eq!(ran.finding("fit.vram")["severity"], "note");
    Ok(())
}

fn a_command_without_offload_gets_it() -> Done {
    let site = qwen(&Machine::new("avx512", 32, 2, 512).with_gpus(1, 89, 24))?;
    let ran =
        site.launch("--model model").has_errors(["fit.vram"]).says("every expert is on the GPU");
    let corrected = site.corrected(&ran, "fit.vram");
    assert!(
        corrected.contains("--kt-weight-path model") && corrected.contains("--kt-method BF16"),
        "{corrected}"
    );
    Ok(())
}

fn memory_that_others_hold_is_a_warning() -> Done {
    let mut site = qwen(&Machine::new("avx512", 32, 2, 512).with_gpus(1, 89, 24))?;
    site.snapshot["cpu"]["present"]["memory"]["available"] = json!(10 * GIB);
    site.snapshot["gpu"]["present"]["devices"][0]["free_memory"] = json!(2 * GIB);
    site.launch(SOUND).has_errors([]).has_warnings(["fit.ram", "fit.vram"]);
    Ok(())
}

/// Upstream's issue 1676, in which the buffers took 963 GB.
fn old_work_buffers_grow_with_the_chunk() -> Done {
    let kimi = Checkpoint::named("kimi-k2-thinking").with("num_hidden_layers", 3);
    let mut site =
        Site::new(&Machine::new("amx", 32, 1, 768).with_gpus(1, 89, 48))?.with("model", &kimi);
    let flags = format!(
        "{SOUND} --trust-remote-code --kt-method RAWINT4 --kt-threadpool-count 1 \
         --mem-fraction-static 0.9 --chunked-prefill-size 32000"
    );
    site.launch(&flags).has_no_faults();
    site.set_version("kt-kernel", "0.4.2");
    assert!(
        site.corrected(&site.launch(&flags), "fit.ram").ends_with("--chunked-prefill-size 4096")
    );
    Ok(())
}
