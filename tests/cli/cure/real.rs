//! `kt doctor --fix --yes` on a copy of each real environment. It downloads what the fixes name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::path_with_uv;
use crate::support::*;

/// An environment, further flags for the doctor, and Python that fails in it until it is mended.
const BROKEN: &[(&str, &str, &str)] = &[
    ("readme-install", "", "import sgl_kernel"),
    ("sglkernel-abi", "", "import sgl_kernel"),
    ("sglang062-tf5", "", "import sglang.srt.configs.deepseek_v4"),
    (
        "sglang-over-kt",
        "",
        "from sglang.srt.server_args import ServerArgs as a; a.kt_gpu_prefill_token_threshold",
    ),
    ("missing-subpackage", "", "from kt_kernel import KTMoEWrapper"),
    (
        "old-tokenizers",
        "--model old-tokenizers/model-new",
        "import tokenizers as t, transformers; t.Tokenizer.from_file('old-tokenizers/model-new/tokenizer.json')",
    ),
];

pub fn tests() -> Vec<Test> {
    let broken = BROKEN.iter().map(|&(name, flags, proof)| {
        test(&format!("{}::{name}", module_path!()), move || is_mended(name, flags, proof))
    });
    broken.chain(tests![a_healthy_environment_is_left_alone]).collect()
}

fn doctor(sandbox: &Sandbox, env: &Path, words: &str) -> Command {
    let mut command = sandbox.kt(&format!("doctor --format json {words}"));
    // What uv needs to reach this machine's index.
    let passed = |name: &str| {
        ["UV_", "SSL_"].iter().any(|start| name.starts_with(start))
            || name.to_lowercase().ends_with("_proxy")
    };
    command.envs(std::env::vars().filter(|(name, _)| passed(name)));
    // On the copy's own disk, uv replaces hard links and never writes through them.
    command.env("UV_CACHE_DIR", test_cache().join("uv-cache")).env("UV_LINK_MODE", "hardlink");
    command.env("PATH", path_with_uv()).arg("--python").arg(env);
    command
}

/// The errors and warnings, as severity, id and subject.
fn faults(report: &Value) -> BTreeSet<[String; 3]> {
    let findings = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["severity"] != "note");
    findings
        .map(|finding| {
            ["severity", "id", "subject"].map(|key| finding[key].as_str().unwrap().into())
        })
        .collect()
}

fn is_mended(name: &str, flags: &str, proof: &str) -> Done {
    let sandbox = Sandbox::new();
    let env = sandbox.copy_of_env(name)?;
    let before = faults(&doctor(&sandbox, &env, flags).finish().exits(1).json());
    let ran = doctor(&sandbox, &env, &format!("--fix --yes {flags}")).finish().exits(0);
    assert_eq!(ran.json()["fix"]["state"], "applied", "{ran}");
    let after = faults(&ran.json());
    assert!(after.is_subset(&before), "new: {:?}", after.difference(&before));

    let mut python = sandbox.command(env.join("bin/python"));
    python.args(["-B", "-c", proof]).env("LD_LIBRARY_PATH", driver_stub(&sandbox)?);
    python.finish().exits(0);
    Ok(())
}

/// A libcuda.so.1 whose functions all fail, which is enough for sgl_kernel to load.
fn driver_stub(sandbox: &Sandbox) -> Result<PathBuf, Skip> {
    let header = std::fs::read_to_string(cached(&format!(
        "tools/{SITE_PACKAGES}/nvidia/cu13/include/cuda.h"
    ))?)
    .unwrap();
    let words = header.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let is_function = |word: &&str| {
        word.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase))
    };
    let names: BTreeSet<_> = words.filter(is_function).collect();
    let source: String =
        names.iter().map(|name| format!("int {name}(void) {{ return 100; }}\n")).collect();
    let source = sandbox.write("driver/stub.c", source);
    stdout_of(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-o"])
            .arg(sandbox.path("driver/libcuda.so.1"))
            .arg(source),
    );
    Ok(sandbox.path("driver"))
}

fn a_healthy_environment_is_left_alone() -> Done {
    let sandbox = Sandbox::new();
    let env = sandbox.copy_of_env("healthy")?;
    let fix = doctor(&sandbox, &env, "--fix --yes").finish().exits(0).json()["fix"].take();
    assert_eq!(fix["state"], "nothing-to-do");
    assert!(fix["ran"] == serde_json::json!([]) && fix["saved"].is_null());
    Ok(())
}
