//! `kt build`, with real compilers.

mod gpu;
mod hardening;
mod packaging;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::*;

pub fn tests() -> Vec<Test> {
    let own = tests![
        builds_for_this_cpu_and_then_only_what_changed,
        every_cpu_level_builds_on_any_cpu,
        a_compiler_too_old_for_a_level_is_refused_with_one_that_can,
        no_compiler_blocks_a_build_but_not_a_preflight,
        a_damaged_manifest_is_set_aside_and_a_foreign_one_left_alone,
    ];
    [own, gpu::tests(), hardening::tests(), packaging::tests()].into_iter().flatten().collect()
}

/// `kt build` into the sandbox's `out`, reporting as JSON.
fn build(sandbox: &Sandbox, words: &str) -> Command {
    sandbox.kt(&format!("build --artifacts out --format json {words}"))
}

/// `avx2 built`, for each target of a report.
fn states(ran: &Ran) -> Vec<String> {
    let state = |target: &Value| format!("{} {}", text(&target["target"]), text(&target["state"]));
    ran.json()["build"]["targets"].as_array().unwrap().iter().map(state).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

/// The manifest's entries, after checking each file's hash with another program.
fn verified(folder: &Path) -> Vec<Value> {
    let manifest: Value =
        serde_json::from_slice(&fs::read(folder.join("manifest.json")).unwrap()).unwrap();
    assert_eq!(manifest["schema"], 1);
    let entries = manifest["artifacts"].as_array().unwrap().clone();
    for file in
        entries.iter().flat_map(|entry| [&entry["file"], &entry["ptx"]]).filter(|f| !f.is_null())
    {
        let sum = stdout_of(Command::new("sha256sum").arg(text(&file["name"])).current_dir(folder));
        assert_eq!(sum[..64], *text(&file["sha256"]));
    }
    entries
}

fn file_of(folder: &Path, entry: &Value) -> PathBuf {
    folder.join(text(&entry["file"]["name"]))
}

/// A C compiler that runs `body` before each compilation, and is otherwise the real one.
fn wrapped_cc(sandbox: &Sandbox, name: &str, body: &str) -> PathBuf {
    sandbox.script(name, &format!("[ \"$1\" = --version ] || {{ {body}\n}}\nexec cc \"$@\""))
}

fn builds_for_this_cpu_and_then_only_what_changed() -> Done {
    let sandbox = Sandbox::new();
    let out = sandbox.path("out");
    let first = build(&sandbox, "").finish().exits(0).says("compiling");
    let entry = verified(&out).remove(0);
    let level = text(&entry["target"]);
    assert_eq!(states(&first), [format!("{level} built")]);
    assert_eq!(entry["compiler"]["name"], "gcc");
    assert_eq!(text(&entry["source_sha256"]).len(), 64);
    assert!(entry["flags"].as_array().unwrap().contains(&"-shared".into()));

    let again = build(&sandbox, "--arch native,portable").finish().exits(0);
    assert_eq!(states(&again), [format!("{level} up-to-date"), "portable built".into()]);

    let portable = file_of(&out, &verified(&out)[0]);
    let mut bytes = fs::read(&portable).unwrap();
    bytes[5000] ^= 1;
    fs::write(&portable, bytes).unwrap();
    assert_eq!(states(&build(&sandbox, "--arch portable").finish()), ["portable built"]);

    let other_flags = build(&sandbox, "--arch portable").env("CC", "cc -g").finish().exits(0);
    assert_eq!(states(&other_flags), ["portable built"]);
    assert_eq!(verified(&out)[0]["flags"][0], "-g");
    Ok(())
}

fn every_cpu_level_builds_on_any_cpu() -> Done {
    let sandbox = Sandbox::new();
    let out = sandbox.path("out");
    build(&sandbox, "--arch avx2,AVX-512,amx").finish().exits(0);
    let has = |entry: &Value| {
        let code = stdout_of(Command::new("objdump").arg("-d").arg(file_of(&out, entry)));
        ["%ymm", "%zmm", "%tmm"].map(|register| code.contains(register))
    };
    let found: Vec<_> = verified(&out).iter().map(has).collect();
    assert_eq!(found, [[true, false, false], [true, true, false], [true, true, true]]);
    Ok(())
}

fn a_compiler_too_old_for_a_level_is_refused_with_one_that_can() -> Done {
    let sandbox = Sandbox::new();
    let old = wrapped_cc(
        &sandbox,
        "old-cc",
        r#"case "$*" in *-mamx*) exec cc -mamx-unknown "$@";; esac"#,
    );
    let ran = build(&sandbox, "--arch amx,portable").env("CC", old).finish().exits(1);
    assert_eq!(states(&ran), ["amx failed", "portable built"]);
    assert!(text(&ran.finding("build.unsupported-target")["message"]).contains("GCC 11"));
    Ok(())
}

fn no_compiler_blocks_a_build_but_not_a_preflight() -> Done {
    let sandbox = Sandbox::new();
    let ran = build(&sandbox, "").env("PATH", "/nowhere").finish().exits(1);
    assert!(ran.fix("build.no-compiler").concat().contains("gcc"));
    let preflight = sandbox.kt("preflight --format json").env("PATH", "/nowhere").finish().exits(0);
    assert_eq!(preflight.finding("build.no-compiler")["severity"], "warning");

    build(&sandbox, "--arch portable").finish().exits(0);
    let shipped = build(&sandbox, "--arch portable").env("PATH", "/nowhere").finish().exits(0);
    assert_eq!(states(&shipped), ["portable up-to-date"]);
    Ok(())
}

fn a_damaged_manifest_is_set_aside_and_a_foreign_one_left_alone() -> Done {
    let sandbox = Sandbox::new();
    for foreign in [r#"{"manifest_version": 3}"#, r#"{"schema": 2, "artifacts": []}"#] {
        let manifest = sandbox.write("out/manifest.json", foreign);
        let ran = build(&sandbox, "--arch portable,avx2").finish().exits(1);
        assert_eq!(ran.ids("error"), ["artifact.bad-manifest"]);
        assert_eq!(fs::read_to_string(manifest).unwrap(), foreign);
    }
    sandbox.write("out/manifest.json", r#"{"schema": 1, "art"#);
    let users_own = sandbox.write("out/avx2-mine.so", "");
    let ran = build(&sandbox, "--arch portable").finish().exits(0);
    assert_eq!(ran.ids("note"), ["artifact.bad-manifest"]);
    assert!(users_own.exists() && sandbox.path("out/manifest.damaged").exists());

    let written = fs::read_to_string(sandbox.path("out/manifest.json")).unwrap();
    for saved in as_windows_saves(&written) {
        sandbox.write("out/manifest.json", saved);
        assert_eq!(states(&build(&sandbox, "--arch portable").finish()), ["portable up-to-date"]);
    }
    Ok(())
}
