//! `kt suggest`.

use super::checkpoint::Checkpoint;
use super::machine::{Judged, Machine, SERVER, Site, workload_ids};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        each_setting_comes_with_its_reason,
        converted_weights_decide_the_pools,
        mixed_gpus_give_way_to_the_best_of_them,
        where_nothing_fits_it_says_by_how_much,
        a_model_without_a_method_gets_no_command,
        the_printed_line_is_read_back_by_the_doctor,
        the_doctor_accepts_whatever_is_suggested,
    ]
}

fn suggest(site: &Site, words: &str) -> Ran {
    site.kt("suggest", &format!("--format json {words}")).finish()
}

fn command(ran: &Ran) -> String {
    serde_json::from_value::<Vec<String>>(ran.json()["suggestion"]["command"].take())
        .unwrap()
        .join(" ")
}

fn each_setting_comes_with_its_reason() -> Done {
    let site = Site::new(&Machine::new("avx2", 64, 4, 512).with_gpus(4, 89, 12))?
        .with("model", &Checkpoint::named("qwen3-30b").as_format("fp8"));
    let ran = suggest(&site, "--model model").exits(0).has_no_faults();
    // 768 wide makes whole FP8 blocks on 3 pools and not on 4, and on 2 GPUs and not on 4.
    let expected = "--model-path model --kt-weight-path model --kt-method FP8 --kt-threadpool-count 3 \
        --kt-cpuinfer 48 --tensor-parallel-size 2 --kt-num-gpu-experts 43";
    assert_eq!(command(&ran), format!("{SERVER} {expected}"));
    assert_eq!(ran.json()["suggestion"]["choices"].as_array().unwrap().len(), 5);
    ran.says("the counts that experts 768 wide allow: 1, 2, 3, 6");
    Ok(())
}

fn converted_weights_decide_the_pools() -> Done {
    let site = Site::new(&Machine::new("avx512", 96, 1, 512).with_gpus(1, 120, 96))?;
    let site = site
        .with("model", &Checkpoint::small("bf16"))
        .with("cpu", &Checkpoint::small("converted-int4"));
    let ran =
        suggest(&site, "--model model --weights cpu").exits(0).says("converted into 2 shards");
    assert!(command(&ran).contains(
        "--kt-method AMXINT4 --kt-threadpool-count 2 --kt-numa-nodes 0 0 --kt-cpuinfer 96"
    ));
    Ok(())
}

fn mixed_gpus_give_way_to_the_best_of_them() -> Done {
    let machine = Machine::new("avx512", 32, 1, 512).with_gpus(1, 120, 16).with_gpus(2, 86, 24);
    let site = Site::new(&machine)?.with("model", &Checkpoint::small("bf16"));
    assert!(
        command(&suggest(&site, "--model model"))
            .contains("--base-gpu-id 1 --tensor-parallel-size 2")
    );
    Ok(())
}

fn where_nothing_fits_it_says_by_how_much() -> Done {
    let site = Site::new(&Machine::new("avx2", 16, 1, 32).with_gpus(1, 89, 24))?
        .with("model", &Checkpoint::named("qwen3-30b"));
    let ran =
        suggest(&site, "--model model").exits(1).has_errors(["fit.ram"]).says("23.0 GiB short");
    assert!(ran.json()["suggestion"].is_null());
    Ok(())
}

fn a_model_without_a_method_gets_no_command() -> Done {
    suggest(&Site::small("f16")?, "--model model").exits(1).has_errors(["model.no-method"]);
    suggest(&Site::small("bf16")?, "--model model --method FP8")
        .exits(1)
        .has_errors(["method.wrong-format"]);
    suggest(&Site::small("Q4_K")?, "--model model")
        .exits(1)
        .has_errors(["launch.cpu-weights-as-model"])
        .says("LLAMAFILE");
    suggest(&Site::small("bf16")?, "--model /missing").exits(1).has_errors(["model.not-found"]);
    Sandbox::new().kt("suggest").finish().exits(2).says("--model");
    Ok(())
}

fn the_printed_line_is_read_back_by_the_doctor() -> Done {
    let (sandbox, env) = (Sandbox::new(), real_env("healthy")?);
    let folder = "it's a $model";
    Checkpoint::small("nvfp4").write(&sandbox.path(folder));
    let ran = sandbox
        .kt("suggest --arch sm120 --python")
        .arg(env)
        .args(["--model", folder])
        .env("COLUMNS", "40")
        .finish();
    let ran = ran.exits(0).says("suggest.no-gpu");
    sandbox.write(
        "serve.sh",
        ran.stdout.lines().find(|line| line.contains("-m sglang.launch_server")).unwrap(),
    );
    sandbox
        .kt("doctor --format json --arch sm120 --launch-file serve.sh")
        .finish()
        .exits(0)
        .has_no_faults()
        .says("sglang with NVFP4");
    Ok(())
}

fn the_doctor_accepts_whatever_is_suggested() -> Done {
    const CASES: usize = 80;
    let mut random = fastrand::Rng::with_seed(5);
    let mut pick = |choices: &[u64]| *random.choice(choices).unwrap();
    let formats = [
        "bf16",
        "packed",
        "fp8",
        "fp8-per-channel",
        "packed-int4",
        "gptq",
        "nvfp4",
        "Q4_K",
        "IQ2_XXS",
        "converted-int4",
        "converted-int8",
    ];
    let mut site = Site::new(&Machine::workstation())?;
    let mut suggested = 0;
    for case in 0..CASES {
        let cpu = ["avx2", "avx512", "amx"][pick(&[0, 1, 2]) as usize];
        let machine =
            Machine::new(cpu, pick(&[8, 24, 96]), pick(&[1, 2, 3, 4, 8]), pick(&[2, 8, 64, 512]))
                .with_gpus(
                    pick(&[1, 2, 3, 6, 8]) as usize,
                    pick(&[86, 89, 90, 120]) as u32,
                    pick(&[4, 8, 24]),
                );
        let mut model = Checkpoint {
            dense_gb: pick(&[1, 3, 20]) as f64,
            shards: pick(&[1, 2, 4]),
            ..Checkpoint::small("bf16")
        }
        .with("hidden_size", pick(&[2048, 7168]))
        .with("moe_intermediate_size", pick(&[512, 768, 1408, 2048, 14336]))
        .with("num_attention_heads", pick(&[32, 40, 96]));
        let format = formats[case % formats.len()];
        let is_for_cpu = format.starts_with("converted") || format.starts_with(char::is_uppercase);
        let weights = if is_for_cpu { "cpu" } else { "model" };
        site = site.with("model", &model);
        model.format = format.into();
        site = site.with(weights, &model);
        site.move_to(&machine);

        let ran = suggest(&site, &format!("--model model --weights {weights}"));
        let case = format!("{format} {} on {machine:?}: {}", model.config, ran.json()["findings"]);
        if ran.code == Some(0) {
            suggested += 1;
            let verdict = site.judge(&ran.json()["suggestion"]["command"]);
            assert_eq!(verdict.code, Some(0), "{case}\n{}", verdict.json()["findings"]);
            assert_eq!(workload_ids(&verdict, "warning"), workload_ids(&ran, "warning"), "{case}");
        } else {
            assert!(ran.code == Some(1) && ran.json()["suggestion"].is_null(), "{case}");
        }
    }
    assert!((CASES / 2..CASES).contains(&suggested), "{suggested} of {CASES} got a command");
    Ok(())
}
