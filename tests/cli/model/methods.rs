//! Methods against formats, CPUs and pools, on machines that the real kernel cannot be run on.

use serde_json::json;

use super::checkpoint::Checkpoint;
use super::machine::{Judged, Machine, SOUND, Site};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_wrong_method_is_replaced_by_the_one_that_reads_the_experts,
        method_names_are_case_sensitive,
        amx_methods_need_avx512_and_nothing_more,
        a_forced_kernel_that_cannot_run_is_unset,
        formats_without_a_method_say_what_to_use,
        gptq_is_held_to_its_config,
        pools_must_cut_experts_into_whole_blocks,
        llamafile_needs_multiples_of_256,
        converted_weights_fix_the_pools_and_the_bits,
        unmerged_converted_weights_are_read_from_their_names,
        weights_of_another_model_are_refused,
        a_dense_model_needs_no_kt_flags,
        a_cpu_target_is_judged_in_place_of_this_cpu,
        a_conversion_is_judged_before_it_runs,
    ]
}

fn a_wrong_method_is_replaced_by_the_one_that_reads_the_experts() -> Done {
    let site = Site::small("fp8-per-channel")?;
    let ran = site
        .launch(&format!("{SOUND} --kt-method FP8"))
        .has_errors(["method.wrong-format"])
        .says("wrong numbers");
    assert!(site.corrected(&ran, "method.wrong-format").ends_with("--kt-method FP8_PERCHANNEL"));
    site.doctor("--model model --method FP8").exits(1).says("use --kt-method FP8_PERCHANNEL");
    site.doctor("--model model --method FP8_PERCHANNEL").exits(0).has_no_faults();
    site.launch(&SOUND.replace("--kt-method BF16", ""))
        .has_errors(["method.wrong-format"])
        .says("the default method, AMXINT4");
    Ok(())
}

fn method_names_are_case_sensitive() -> Done {
    let site = Site::small("fp8")?;
    for name in ["fp8", "RAWFP8"] {
        let ran =
            site.launch(&format!("{SOUND} --kt-method {name}")).has_errors(["method.unknown"]);
        assert!(site.corrected(&ran, "method.unknown").ends_with("--kt-method FP8"));
    }
    site.doctor("--method llamafile")
        .has_errors(["method.unknown"])
        .says("use --kt-method LLAMAFILE");
    Ok(())
}

fn amx_methods_need_avx512_and_nothing_more() -> Done {
    let mut site = Site::small("bf16")?.with("int4", &Checkpoint::small("converted-int4"));
    let flags = format!("{SOUND} --kt-method AMXINT4 --kt-weight-path int4");
    site.launch(&flags).has_no_faults();
    site.doctor("--method MOE_INT8").has_errors(["method.unavailable"]).says("in no wheel");

    let ran = site.doctor(&format!("-- KT_KERNEL_CPU_VARIANT=avx2 sglang serve {flags}"));
    assert!(
        site.corrected(&ran, "method.unavailable")
            .starts_with("env -u KT_KERNEL_CPU_VARIANT sglang")
    );

    site.move_to(&Machine::workstation().with_cpu("avx2"));
    site.launch(&flags).has_errors(["method.unavailable"]).says("needs AVX-512").says("LLAMAFILE");
    Ok(())
}

fn a_forced_kernel_that_cannot_run_is_unset() -> Done {
    let mut site = Site::small("gptq")?;
    site.snapshot["vars"] = json!({"KT_GPTQ_INT4_BACKEND": "avxvnni"});
    assert_eq!(
        site.doctor("--model model --method GPTQ_INT4").fix("method.unavailable"),
        ["unset KT_GPTQ_INT4_BACKEND"]
    );
    site.move_to(&Machine::workstation().with_cpu("amx"));
    site.doctor("--model model --method GPTQ_INT4").has_no_faults();
    Ok(())
}

fn formats_without_a_method_say_what_to_use() -> Done {
    for (format, described) in [("f16", "F16"), ("awq", "AWQ"), ("TQ1_0", "GGUF TQ1_0")] {
        let ran =
            Site::small(format)?.doctor("--model model").exits(0).has_warnings(["model.no-method"]);
        ran.says(&format!("loads these {described} experts")).says("--kt-method LLAMAFILE");
    }
    Ok(())
}

fn gptq_is_held_to_its_config() -> Done {
    let mut site = Site::small("gptq")?;
    site.doctor("--model model --method GPTQ_INT4").has_no_faults();
    for (declared, said) in
        [(json!({"sym": false}), "asymmetric"), (json!({"desc_act": true}), "with desc_act")]
    {
        site = site.with("model", &Checkpoint::small("gptq").with("quantization_config", declared));
        site.doctor("--model model --method GPTQ_INT4")
            .has_errors(["method.wrong-format"])
            .says(said);
    }
    Ok(())
}

fn pools_must_cut_experts_into_whole_blocks() -> Done {
    let site = Site::new(&Machine::new("avx2", 32, 4, 512).with_gpus(1, 89, 24))?
        .with("model", &Checkpoint::small("fp8"));
    let ran = site
        .launch(&format!("{SOUND} --kt-method FP8 --kt-threadpool-count 4"))
        .has_errors(["method.misaligned"]);
    let ran = ran.says("wrong numbers with no error").says("768 / 4 = 192");
    assert!(site.corrected(&ran, "method.misaligned").ends_with("--kt-threadpool-count 3"));

    // Without a command nothing is wrong yet, but the default of 2 pools would be.
    let site = site.with("model", &Checkpoint::small("fp8").with("moe_intermediate_size", 384));
    site.doctor("--model model --method FP8").exits(0).has_warnings(["method.misaligned"]);

    // Upstream's issue 1777: 2560 wide, converted for 8 pools.
    let wide = Checkpoint {
        shards: 8,
        ..Checkpoint::small("converted-int4").with("moe_intermediate_size", 2560)
    };
    let site = Site::new(&Machine::workstation())?.with("model", &wide);
    site.doctor("--model model --method AMXINT4")
        .has_errors(["method.misaligned"])
        .says("2560 / 8 = 320");
    Ok(())
}

fn llamafile_needs_multiples_of_256() -> Done {
    let air = Checkpoint::named("glm-4.5-air").with("num_hidden_layers", 2).as_format("Q8_0");
    let site = Site::new(&Machine::workstation())?.with("model", &air);
    site.doctor("--model model --method LLAMAFILE")
        .has_errors(["method.misaligned"])
        .says("1408 wide")
        .says("BF16 or FP8");
    let site = site.with("model", &Checkpoint::small("Q8_0").with("hidden_size", 576));
    site.doctor("--model model --method LLAMAFILE")
        .has_errors(["method.misaligned"])
        .says("wrong numbers");
    Ok(())
}

fn converted_weights_fix_the_pools_and_the_bits() -> Done {
    let site = Site::small("bf16")?.with("cpu", &Checkpoint::small("converted-int8"));
    let flags = format!("{SOUND} --kt-weight-path cpu --kt-method AMXINT8");
    site.launch(&flags).has_no_faults();
    site.launch(&format!("{flags} --kt-threadpool-count 4"))
        .has_errors(["method.shard-count"])
        .says("crashes");
    let ran =
        site.launch(&format!("{flags} --kt-method AMXINT4")).has_errors(["method.wrong-format"]);
    assert!(site.corrected(&ran, "method.wrong-format").ends_with("AMXINT8"));
    Ok(())
}

fn unmerged_converted_weights_are_read_from_their_names() -> Done {
    let site = Site::new(&Machine::workstation())?;
    for shard in 0..3 {
        for (projection, rows) in [("gate", 256), ("up", 256), ("down", 512)] {
            let stem = format!("model/_layer_0/_numa_{shard}/INT4_{projection}_0");
            site.sandbox.write(format!("{stem}_{}Byte_quant_.kt", 256 * 512 / 2), "");
            site.sandbox.write(format!("{stem}_{}Byte_scale_.kt", rows * 4), "");
        }
    }
    let ran = site.doctor("--model model --method AMXINT4").says("converted INT4 in 3 shards");
    assert_eq!(ran.finding("method.shard-count")["severity"], "warning");
    assert_eq!(ran.json()["model"]["experts"]["width"], 768);

    site.sandbox.write("model/config.json", "{}");
    site.doctor("--model model --method AMXINT4").has_errors([]);
    std::fs::remove_file(site.sandbox.path("model/_layer_0/_numa_1/INT4_up_0_65536Byte_quant_.kt"))
        .unwrap();
    site.doctor("--model model --method AMXINT4")
        .has_errors(["method.shape-mismatch"])
        .says("matrix missing in layer 0");
    Ok(())
}

fn weights_of_another_model_are_refused() -> Done {
    let mut site = Site::small("bf16")?;
    for (key, value, said) in [
        ("moe_intermediate_size", 512, "width of 512, where the model's config has 768"),
        ("num_experts", 4, "count of 4, where the model's config has 8"),
        ("num_hidden_layers", 3, "no experts for layer 3"),
    ] {
        site = site.with("cpu", &Checkpoint::small("Q4_K").with(key, value));
        site.launch(&format!("{SOUND} --kt-method LLAMAFILE --kt-weight-path cpu"))
            .has_errors(["method.shape-mismatch"])
            .says(said);
    }
    Ok(())
}

fn a_dense_model_needs_no_kt_flags() -> Done {
    let site = Site::new(&Machine::workstation())?
        .with("model", &Checkpoint::small("bf16").with("num_experts", 0));
    site.launch("--model model --kt-cpuinfer 8").exits(0).has_warnings(["model.dense"]);
    Ok(())
}

fn a_cpu_target_is_judged_in_place_of_this_cpu() -> Done {
    let site = Site::small("fp8-per-channel")?;
    site.doctor("--model model --method FP8_PERCHANNEL --arch avx512").has_no_faults();
    site.doctor("--model model --method FP8_PERCHANNEL --arch avx2")
        .has_errors(["method.unavailable"]);
    Ok(())
}

/// Upstream's issues 1777 and 1818.
fn a_conversion_is_judged_before_it_runs() -> Done {
    let convert = |site: &Site, flags: &str| {
        site.doctor(&format!(
            "-- python scripts/convert_cpu_weights.py -i model -o out --input-type bf16 {flags}"
        ))
    };
    let wide = Checkpoint::small("bf16").with("moe_intermediate_size", 2560);
    let mut site = Site::new(&Machine::workstation())?.with("model", &wide);
    convert(&site, "").exits(0).has_no_faults();
    convert(&site, "--threadpool-count 8 --quant-method int8").has_no_faults();
    let ran = convert(&site, "--threadpool-count 8").says("2560 / 8 = 320");
    assert!(site.corrected(&ran, "launch.conversion").ends_with("--threadpool-count 5"));

    site = site.with("model", &Checkpoint::small("fp8"));
    assert!(site.corrected(&convert(&site, ""), "launch.conversion").ends_with("--input-type fp8"));
    site.move_to(&Machine::workstation().with_cpu("avx2"));
    convert(&site, "--input-type fp8").has_errors(["launch.conversion"]).says("AVX-512");

    let minimax = Checkpoint::named("minimax-m2").with("num_hidden_layers", 1);
    let site = Site::new(&Machine::workstation())?.with("model", &minimax);
    convert(&site, "--quant-method int8")
        .has_errors(["launch.conversion"])
        .says("num_local_experts")
        .says("--kt-method FP8");
    Ok(())
}
