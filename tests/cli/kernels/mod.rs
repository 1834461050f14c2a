//! The CPU kernels through kt.h alone: properties.c holds each level to a reference of its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

const STRICT: [&str; 3] = ["-Wall", "-Wextra", "-Werror"];
const AVX2: [&str; 3] = ["-mavx2", "-mfma", "-mf16c"];

pub fn tests() -> Vec<Test> {
    tests![
        every_artifact_that_this_cpu_runs_matches_the_reference,
        avx512_matches_the_reference_through_simde,
        amx_matches_the_reference_on_emulated_tiles,
        numa_nodes_share_the_work_without_undefined_behaviour,
        the_documented_example_links_an_artifact,
        the_header_is_the_one_that_was_promised,
    ]
}

fn check_properties(sandbox: &Sandbox, library: &Path, cases: usize) {
    let program = sandbox.path("properties");
    if !program.exists() {
        let mut compile = Command::new("cc");
        compile.args(STRICT).args(["-O2", "-I"]).arg(repository("kernels"));
        compile.arg(repository("tests/cli/kernels/properties.c"));
        stdout_of(compile.arg("-o").arg(&program).args(["-lm", "-ldl"]));
    }
    Command::new(program).arg(library).arg(cases.to_string()).finish().exits(0).says("passed");
}

/// The library that `kt build` makes.
fn artifact(sandbox: &Sandbox, level: &str) -> PathBuf {
    sandbox.kt(&format!("build --arch {level} --artifacts {level}")).finish().exits(0);
    let manifest = std::fs::read(sandbox.path(level).join("manifest.json")).unwrap();
    let manifest: serde_json::Value = serde_json::from_slice(&manifest).unwrap();
    sandbox.path(level).join(manifest["artifacts"][0]["file"]["name"].as_str().unwrap())
}

/// The sources, compiled with flags that `kt build` never uses.
fn compile(sandbox: &Sandbox, flags: &[&str]) -> PathBuf {
    let mut compile = Command::new("cc");
    compile.args(STRICT).args(["-O1", "-shared", "-fPIC", "-pthread"]).args(flags);
    stdout_of(
        compile.arg(repository("kernels/cpu/kernels.c")).arg("-o").arg(sandbox.path("kernels.so")),
    );
    sandbox.path("kernels.so")
}

fn every_artifact_that_this_cpu_runs_matches_the_reference() -> Done {
    let sandbox = Sandbox::new();
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    for (level, needs) in
        [("portable", "sse2"), ("avx2", "avx2"), ("avx512", "avx512bw"), ("amx", "amx_bf16")]
    {
        let library = artifact(&sandbox, level);
        if cpuinfo.contains(needs) {
            check_properties(&sandbox, &library, 24);
        }
    }
    Ok(())
}

fn check_emulated(level: &str) -> Done {
    let simde = format!("-isystem{}", cached("conda/include/simde")?.join("..").display());
    let header = format!("-DKT_EMULATION={:?}", repository("tests/standin/x86/emulation.h"));
    let sandbox = Sandbox::new();
    let library = compile(&sandbox, &[&AVX2[..], &[level, &simde, &header, "-Wno-psabi"]].concat());
    check_properties(&sandbox, &library, 12);
    Ok(())
}

fn avx512_matches_the_reference_through_simde() -> Done {
    check_emulated("-DKT_LEVEL_AVX512")
}

fn amx_matches_the_reference_on_emulated_tiles() -> Done {
    check_emulated("-DKT_LEVEL_AMX")
}

fn numa_nodes_share_the_work_without_undefined_behaviour() -> Done {
    // Node 1 has only memory and node 3 is offline; the other three claim every CPU.
    let sandbox = Sandbox::new();
    sandbox.write("nodes/online", "0-2,4\n");
    for (node, cpus) in [(0, "0-1023\n"), (1, "\n"), (2, "0,1-1023\n"), (4, "0-4095\n")] {
        sandbox.write(format!("nodes/node{node}/cpulist"), cpus);
    }
    let nodes = format!("-DKT_NODE_FOLDER={:?}", sandbox.path("nodes"));
    let library =
        compile(&sandbox, &[&nodes, "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]);
    check_properties(&sandbox, &library, 8);
    Ok(())
}

fn the_documented_example_links_an_artifact() -> Done {
    let manual = std::fs::read_to_string(repository("docs/kernels.md")).unwrap();
    let block = |language: &str| {
        let (_, rest) = manual.split_once(&format!("```{language}\n")).unwrap();
        rest.split_once("```").unwrap().0
    };
    let sandbox = Sandbox::new();
    sandbox.write("example.c", block("c"));
    sandbox.write("kernels/kt.h", std::fs::read(repository("kernels/kt.h")).unwrap());
    let script = format!("kt() {{ \"$KT\" \"$@\" >&2; }}\n{}", block("sh"));
    let ran = sandbox.command("sh").args(["-ec", &script]).env("KT", KT).finish().exits(0);
    assert_eq!(ran.stdout, block("text"));
    Ok(())
}

/// Programs compiled against version 1 must keep working, so its layout and numbers are pinned.
fn the_header_is_the_one_that_was_promised() -> Done {
    let mut compile = Command::new("cc");
    compile
        .args(STRICT)
        .args(["-std=c11", "-pedantic", "-fsyntax-only", "-I"])
        .arg(repository("kernels"));
    stdout_of(compile.arg(repository("tests/cli/kernels/version_1.c")));
    Ok(())
}
