//! Finding a model, reading each family, and naming damaged files.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::checkpoint::Checkpoint;
use super::machine::{Judged, Machine, SOUND, Site};
use crate::support::*;

const SHARD: &str = "model/model-00003-of-00005.safetensors";
const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4\n";

pub fn tests() -> Vec<Test> {
    tests![
        each_family_is_read_with_its_method,
        real_downloads_are_read_from_the_cache,
        each_damaged_file_is_named,
        the_index_decides_which_files_belong,
        pointers_in_a_clone_are_fetched_with_git_lfs,
        dangling_links_of_the_cache_are_named,
        a_split_gguf_needs_all_its_parts_and_its_folder,
        bad_headers_are_refused_in_little_memory,
        a_wrong_path_is_an_error_and_an_id_to_download_is_undecided,
        a_folder_without_weights_points_to_its_subfolder,
        a_config_reads_alike_however_it_was_saved,
        code_in_the_folder_needs_consent_and_is_never_run,
        draft_layers_are_not_counted,
    ]
}

fn each_family_is_read_with_its_method() -> Done {
    let mut site = Site::new(&Machine::workstation())?;
    for (name, count, width, methods) in [
        ("deepseek-v3", 256, 2048, json!(["FP8"])),
        ("deepseek-v4-flash", 256, 2048, json!(["MXFP4"])),
        ("kimi-k2.5", 384, 2048, json!(["RAWINT4"])),
        ("qwen3.5-397b", 512, 1024, json!(["BF16"])),
        ("glm-4.7", 160, 1536, json!(["BF16"])),
        ("minimax-m2", 256, 1536, json!(["FP8"])),
        ("minimax-m3", 128, 3072, json!(["MXFP8"])),
        ("mixtral-8x7b", 8, 14336, json!(["BF16"])),
        ("llama-4-scout", 16, 8192, json!([])),
    ] {
        site = site.with("model", &Checkpoint::named(name).with("num_hidden_layers", 4));
        let model = site.doctor("--model model").json()["model"].take();
        let found = [&model["experts"]["count"], &model["experts"]["width"], &model["methods"]];
        assert_eq!(found, [&json!(count), &json!(width), &methods], "{name}");
    }
    site.doctor("--model model")
        .has_warnings(["model.no-method"])
        .says("feed_forward.experts")
        .says("GGUF");
    Ok(())
}

fn real_downloads_are_read_from_the_cache() -> Done {
    cached("hub/READY")?;
    let site = Site::new(&Machine::workstation())?;
    let doctor = |words: &str| {
        let mut command = site.kt("doctor", &format!("--format json --model {words}"));
        command.env("HF_HUB_CACHE", test_cache().join("hub")).finish()
    };
    doctor("HuggingFaceTB/SmolLM2-135M-Instruct")
        .exits(0)
        .has_warnings(["model.dense"])
        .says("llama, 257 MiB");

    let granite = "ibm-granite/granite-3.1-1b-a400m-instruct";
    let ran = doctor(granite)
        .exits(0)
        .has_warnings(["model.no-method"])
        .says("block_sparse_moe.input_linear");
    let experts = &ran.json()["model"]["experts"];
    let bytes = 24_u64 * 32 * 3 * 1024 * 512 * 2;
    assert_eq!(
        [&experts["layers"], &experts["count"], &experts["bytes"]],
        [24, 32, bytes].map(|n| json!(n)).each_ref()
    );
    doctor(&format!("{granite} --method BF16")).exits(1).has_errors(["method.wrong-format"]);
    Ok(())
}

fn each_damaged_file_is_named() -> Done {
    let site = Site::small("bf16")?;
    site.doctor("--model model").exits(0).has_no_faults();

    let shard =
        |number| site.sandbox.path(format!("model/model-0000{number}-of-00005.safetensors"));
    fs::remove_file(shard(1)).unwrap();
    let truncated = fs::File::options().write(true).open(shard(2)).unwrap();
    truncated.set_len(truncated.metadata().unwrap().len() - 1).unwrap();
    site.sandbox.write(SHARD, LFS_POINTER);
    site.sandbox.write("model/model-00004-of-00005.safetensors.aria2", "");
    site.launch(SOUND)
        .exits(1)
        .has_errors(["model.damaged-file"])
        .says("model-00001-of-00005.safetensors is missing")
        .says("model-00002-of-00005.safetensors is truncated")
        .says("model-00003-of-00005.safetensors is a Git LFS pointer")
        .says("model-00004-of-00005.safetensors is an unfinished download");
    Ok(())
}

fn the_index_decides_which_files_belong() -> Done {
    let site = Site::small("bf16")?;
    let index = |extra: &[&str]| {
        let names = (1..=5).map(|number| format!("model-0000{number}-of-00005.safetensors"));
        let names = names.chain(extra.iter().map(|name| name.to_string()));
        let map: serde_json::Map<_, _> =
            names.map(|name| (format!("in {name}"), name.into())).collect();
        site.sandbox
            .write("model/model.safetensors.index.json", json!({"weight_map": map}).to_string());
    };
    site.sandbox.write("model/consolidated.safetensors", LFS_POINTER);
    index(&[]);
    site.doctor("--model model").has_no_faults();
    index(&["mtp.safetensors"]);
    site.doctor("--model model")
        .has_errors(["model.damaged-file"])
        .says("mtp.safetensors is missing");
    Ok(())
}

fn pointers_in_a_clone_are_fetched_with_git_lfs() -> Done {
    let site = Site::small("bf16")?;
    site.sandbox.write("model/.git/HEAD", "");
    site.sandbox.write(SHARD, LFS_POINTER);
    site.sandbox.write("model/tokenizer.json", LFS_POINTER);
    let ran = site.doctor("--model model").says("2 files of model are Git LFS pointers");
    assert_eq!(
        ran.fix("model.damaged-file"),
        ["git -C model lfs install --local", "git -C model lfs pull"]
    );
    Ok(())
}

fn dangling_links_of_the_cache_are_named() -> Done {
    let cached = "home/.cache/huggingface/hub/models--org--moe";
    let snapshot = format!("{cached}/snapshots/abc");
    let site = Site::new(&Machine::workstation())?.with(&snapshot, &Checkpoint::small("bf16"));
    site.sandbox.write(format!("{cached}/refs/main"), "abc");
    site.doctor("--model org/moe").has_no_faults();

    // sglang finds an id in the cache, and kt-kernel does not.
    let ran = site.launch(&SOUND.replace(" model", " org/moe")).has_errors(["method.weight-path"]);
    assert!(
        site.corrected(&ran, "method.weight-path")
            .contains("models--org--moe/snapshots/abc --kt-method")
    );

    let link = site.sandbox.path(format!("{snapshot}/model-00002-of-00005.safetensors"));
    fs::remove_file(&link).unwrap();
    symlink("../../blobs/123", link).unwrap();
    let ran =
        site.doctor("--model org/moe").says("model-00002-of-00005.safetensors is a dangling link");
    assert_eq!(ran.fix("model.damaged-file"), ["hf download org/moe"]);
    Ok(())
}

fn a_split_gguf_needs_all_its_parts_and_its_folder() -> Done {
    let site = Site::small("bf16")?.with("gguf", &Checkpoint::small("Q4_K"));
    let first = "gguf/model-00001-of-00005.gguf";
    site.doctor(&format!("--model {first}"))
        .has_no_faults()
        .says("4 layers x 8 experts (GGUF Q4_K)");

    let ran = site.launch(&format!("{SOUND} --kt-method LLAMAFILE --kt-weight-path {first}"));
    assert!(site.corrected(&ran, "method.weight-path").ends_with("--kt-weight-path gguf"));

    fs::remove_file(site.sandbox.path("gguf/model-00004-of-00005.gguf")).unwrap();
    site.doctor(&format!("--model {first}"))
        .has_errors(["model.damaged-file"])
        .says("00004-of-00005.gguf is missing");
    Ok(())
}

fn bad_headers_are_refused_in_little_memory() -> Done {
    let site = Site::small("bf16")?;
    site.doctor("--model model");
    let huge = [&(1_u64 << 40).to_le_bytes()[..], b"{}"].concat();
    let garbled = [&4_u64.to_le_bytes()[..], b"{\"a\""].concat();
    for (content, reason) in
        [(huge, "the limit is 100000000"), (garbled, "is malformed"), (Vec::new(), "is truncated")]
    {
        site.sandbox.write(SHARD, content);
        let mut doctor =
            site.sandbox.kt_within_memory(300, "doctor --from snapshot.json --model model");
        doctor.finish().exits(1).says(reason);
    }
    fs::remove_file(site.sandbox.path(SHARD)).unwrap();
    stdout_of(site.sandbox.command("mkfifo").arg(SHARD));
    site.doctor("--model model").exits(1).says("not a regular file");
    Ok(())
}

fn a_wrong_path_is_an_error_and_an_id_to_download_is_undecided() -> Done {
    let site = Site::small("bf16")?;
    site.doctor("--model /no/such/model").exits(1).has_errors(["model.not-found"]);
    site.launch(&format!("{SOUND} --kt-weight-path model/typo")).has_errors(["model.not-found"]);
    assert_eq!(site.doctor("--model org/moe").fix("model.not-found"), ["hf download org/moe"]);
    site.launch(&format!("{SOUND} --model org/moe")).exits(3).says("not downloaded yet");
    Ok(())
}

fn a_folder_without_weights_points_to_its_subfolder() -> Done {
    let site = Site::small("bf16")?.with("repository/Q4_K_M", &Checkpoint::small("Q4_K"));
    let ran = site.launch(&format!("{SOUND} --kt-method LLAMAFILE --kt-weight-path repository"));
    assert!(
        site.corrected(&ran, "model.no-weights").ends_with("--kt-weight-path repository/Q4_K_M")
    );

    fs::remove_file(site.sandbox.path("model/config.json")).unwrap();
    site.launch(SOUND).has_errors(["model.no-weights"]).says("has no config.json");
    Ok(())
}

fn a_config_reads_alike_however_it_was_saved() -> Done {
    let folder = "我的 model";
    let site = Site::new(&Machine::workstation())?.with(folder, &Checkpoint::small("bf16"));
    let doctor = || site.kt("doctor", "--format json --model").arg(folder).finish();
    let clean = doctor().says("qwen3_moe").stdout;
    for saved in as_windows_saves(&format!("{:#}\n", Checkpoint::small("bf16").config)) {
        site.sandbox.write(format!("{folder}/config.json"), saved);
        assert_eq!(doctor().stdout, clean);
    }
    site.sandbox.write(format!("{folder}/config.json"), "{\n\"a\": 1,\n}");
    doctor()
        .has_errors(["model.damaged-file"])
        .says("config.json is malformed: trailing comma at line 3");
    Ok(())
}

fn code_in_the_folder_needs_consent_and_is_never_run() -> Done {
    let novel = Checkpoint::small("bf16").with("model_type", "novel_moe");
    let site = Site::new(&Machine::workstation())?.with("model", &novel);
    site.doctor("--model model").has_errors(["model.unknown-type"]).says("novel_moe");

    let site = site.with("model", &novel.with("auto_map", json!({"AutoConfig": "code.Config"})));
    site.sandbox.write("model/code.py", "open('ran', 'w')\n");
    let mut live = site.sandbox.kt("doctor --format json --model model --python");
    live.arg(real_env("healthy")?).finish().has_errors([]);
    assert!(!site.sandbox.path("ran").exists());
    assert!(
        site.corrected(&site.launch(SOUND), "model.unknown-type").ends_with("--trust-remote-code")
    );
    Ok(())
}

fn draft_layers_are_not_counted() -> Done {
    let site = Site::small("bf16")?;
    let shorter = Checkpoint::small("bf16").with("num_hidden_layers", 3);
    site.sandbox.write("model/config.json", shorter.config.to_string());
    assert_eq!(
        site.doctor("--model model").json()["model"]["experts"]["bytes"],
        3 * 8 * 3 * 512 * 768 * 2
    );
    Ok(())
}
