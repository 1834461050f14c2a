//! `kt env`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;
use crate::toolchain::{Machine, NONE, cuda, faults};

pub fn tests() -> Vec<Test> {
    tests![
        the_machines_of_four_public_reports,
        arch_overrides_the_machine,
        each_shell_gets_back_any_path,
        the_output_satisfies_the_doctor_and_cmake,
    ]
}

type Variables = BTreeMap<String, String>;

const AVX2: &str = "avx2 fma f16c";
const ZEN5: &str =
    "avx2 fma f16c avx512f avx512bw avx512vl avx512dq avx512_vnni avx512vbmi avx512_bf16";

fn variables(command: &mut Command) -> Variables {
    let report = command.args(["--format", "json"]).finish().exits(0).json();
    let pair = |variable: &Value| {
        assert_ne!(variable["reason"], "");
        (variable["name"].as_str().unwrap().into(), variable["value"].as_str().unwrap().into())
    };
    report["variables"].as_array().unwrap().iter().map(pair).collect()
}

#[track_caller]
fn assert_holds(variables: &Variables, expected: &str) {
    for (name, value) in expected.split_whitespace().filter_map(|word| word.split_once('=')) {
        assert_eq!(
            variables.get(name).map_or("", String::as_str),
            value,
            "{name} in {variables:#?}"
        );
    }
}

/// A saved machine with CUDA 12.8, and 12.4 in use.
fn machine(features: &str, cores: u32, gib: u64, sms: &[&str]) -> Value {
    let device = |(index, sm): (usize, &&str)| json!({"sm": sm, "uuid": format!("GPU-{index}")});
    let devices: Vec<_> = sms.iter().enumerate().map(device).collect();
    let features: Vec<_> = features.split(' ').collect();
    let toolkit = |version: &str| json!({"version": version, "root": format!("/usr/local/cuda-{version}"), "newest_gcc": 13});
    json!({
        "schema": 1,
        "cpu": {"present": {"features": features, "cores": cores, "memory": {"total": gib << 30}}},
        "gpu": {"present": {"driver": {"cuda": "12.8"}, "devices": devices}},
        "toolchain": {"present": {
            "cxx": {"present": {"name": "gcc", "version": "11.4.0", "path": "/usr/bin/g++"}},
            "cuda": {"toolkit": {"present": toolkit("12.4")}, "other_toolkits": [toolkit("12.8")]},
        }},
    })
}

fn from(snapshot: &Value, words: &str) -> Variables {
    let sandbox = Sandbox::new();
    sandbox.write("saved.json", snapshot.to_string());
    variables(&mut sandbox.kt(&format!("env --from saved.json {words}")))
}

fn the_machines_of_four_public_reports() -> Done {
    // An EPYC 7402P with eight RTX 4000 Ada, and hwloc from conda.
    let mut epyc = machine(AVX2, 24, 512, &["89"; 8]);
    epyc["toolchain"]["present"]["hwloc"] =
        json!({"found": "absent", "out_of_reach": "/conda/lib/pkgconfig"});
    assert_holds(
        &from(&epyc, ""),
        "CPUINFER_CPU_INSTRUCT=AVX2 CPUINFER_ENABLE_AVX512=OFF CPUINFER_ENABLE_AMX=OFF
         CPUINFER_USE_CUDA=1
         CPUINFER_CUDA_ARCHS=89 CUDA_HOME=/usr/local/cuda-12.4 CUDAHOSTCXX=/usr/bin/g++
         PKG_CONFIG_PATH=/conda/lib/pkgconfig CPUINFER_PARALLEL=24",
    );

    // An RTX 4090, whose owner set variables that kt-kernel never reads.
    let mut desktop = machine(ZEN5, 16, 32, &["89"]);
    desktop["toolchain"]["present"]["settings"] = json!({"ENABLE_BELOW_SM90": "ON"});
    assert_holds(
        &from(&desktop, ""),
        "CPUINFER_CUDA_ARCHS=89 TORCH_CUDA_ARCH_LIST=8.9 ENABLE_BELOW_SM90=
         CPUINFER_PARALLEL=8 MAX_JOBS=4",
    );

    // Four RTX 3090 and an RTX 5090, which only the later toolkit knows.
    assert_holds(
        &from(&machine(AVX2, 32, 256, &["86", "86", "86", "86", "120"]), ""),
        "CPUINFER_CUDA_ARCHS=86;120 TORCH_CUDA_ARCH_LIST=8.6;12.0 CUDA_HOME=/usr/local/cuda-12.8",
    );

    // A Threadripper PRO 9995WX with four RTX PRO 6000, once built for the wrong Blackwell.
    let mut threadripper = machine(ZEN5, 96, 1024, &["120"; 4]);
    threadripper["toolchain"]["present"]["settings"] =
        json!({"CMAKE_ARGS": "-DCMAKE_CUDA_ARCHITECTURES=100 -Wno-dev"});
    let found = from(&threadripper, "");
    assert_holds(
        &found,
        "CPUINFER_CPU_INSTRUCT=AVX512 CPUINFER_ENABLE_AVX512=ON CPUINFER_ENABLE_AVX512_VNNI=ON
         CPUINFER_ENABLE_AVX512_VBMI=ON CPUINFER_ENABLE_AVX512_BF16=ON CPUINFER_ENABLE_AMX=OFF
         CPUINFER_CUDA_ARCHS=120 CPUINFER_PARALLEL=96",
    );
    assert_eq!(found["CMAKE_ARGS"], "-Wno-dev -DCUDAToolkit_ROOT=/usr/local/cuda-12.8");
    Ok(())
}

fn arch_overrides_the_machine() -> Done {
    let saved = machine(ZEN5, 2, 2, &["86"]);
    assert_holds(
        &from(&saved, "--arch amx,sm90a,8.9"),
        "CPUINFER_ENABLE_AMX=ON CPUINFER_CUDA_ARCHS=89;90a TORCH_CUDA_ARCH_LIST=8.9;9.0a
         CPUINFER_PARALLEL=1",
    );
    assert_holds(
        &from(&saved, "--arch avx512"),
        "CPUINFER_ENABLE_AVX512_VNNI=OFF CPUINFER_CUDA_ARCHS=86",
    );
    assert_holds(
        &from(&saved, "--arch avx2,amx"),
        "CPUINFER_BUILD_ALL_VARIANTS=1 CPUINFER_CPU_INSTRUCT=",
    );

    let sandbox = Sandbox::new();
    assert_holds(&variables(&mut sandbox.kt("env")), "CPUINFER_USE_CUDA=0 CUDA_HOME=");
    let ran = sandbox.kt("env --arch sm120").finish().exits(0);
    assert!(ran.stderr.contains("install CUDA Toolkit 12.8"), "{ran}");
    Ok(())
}

fn each_shell_gets_back_any_path() -> Done {
    let machine = Machine::new()?;
    let sandbox = &machine.sandbox;
    let fish = cached("build-deps/bin/fish")?;
    let mut root = machine.pretend_toolkit("12.8", "86 89");
    for (name, shells) in [
        (r#"my "cuda" it's $HOME $(touch run) `id` 模型 \"#, &["bash", "fish", "dotenv"][..]),
        ("a $b;c #d", &["bash", "fish", "dotenv"]),
        ("two\nlines \x1b[2J", &["bash", "fish"]),
    ] {
        std::fs::rename(&root, sandbox.path(name)).unwrap();
        root = sandbox.path(name);
        for &shell in shells {
            let mut env = machine.kt(&format!("env --arch 86,89 --shell {shell}"));
            sandbox.write("lines", env.env("CUDA_HOME", &root).finish().exits(0).stdout);
            let (reader, load) = match shell {
                "bash" => (Path::new("bash"), r#"eval "$(cat lines)""#),
                "dotenv" => (Path::new("sh"), "set -a; . ./lines"),
                _ => (fish.as_path(), "source lines"),
            };
            let script = format!("{load}; printenv CUDA_HOME CPUINFER_CUDA_ARCHS CMAKE_ARGS; true");
            let read = stdout_of(sandbox.command(reader).args(["-c", &script]));
            // setup.py would split this path in CMAKE_ARGS, so that is left out.
            assert_eq!(read, format!("{}\n86;89\n", root.display()), "{shell}");
        }
    }
    let raw = sandbox.path(OsStr::from_bytes(b"cuda-\xff"));
    std::fs::rename(&root, &raw).unwrap();
    for (shell, reader) in [("bash", Path::new("bash")), ("fish", fish.as_path())] {
        let mut env = machine.kt(&format!("env --shell {shell}"));
        sandbox.write("lines", env.env("CUDA_HOME", &raw).finish().exits(0).stdout);
        stdout_of(sandbox.command(reader).args(["-c", r#"source lines; test -d "$CUDA_HOME""#]));
    }
    assert!(!sandbox.path("run").exists());
    machine
        .kt("env --shell docker")
        .env("CUDA_HOME", &raw)
        .finish()
        .exits(2)
        .says("control character");
    Ok(())
}

fn the_output_satisfies_the_doctor_and_cmake() -> Done {
    let machine = Machine::new()?;
    let root = machine.toolkit("cuda")?;
    cuda::outdate(&machine, &root);
    let deps = cached("build-deps")?;
    let troubled = |mut command: Command| {
        command.env_remove("CMAKE_PREFIX_PATH").env("CONDA_PREFIX", &deps);
        command.env("CUDA_HOME", format!(":{}", root.display())).env("TORCH_CUDA_ARCH_LIST", "7.5");
        command.env("CMAKE_ARGS", "-DCMAKE_CUDA_ARCHITECTURES=100");
        command
    };
    let doctor = || troubled(machine.doctor("--for build --arch sm120"));
    let env = || troubled(machine.kt("env --arch sm120"));
    doctor().finish().exits(1);
    let found = variables(&mut env());
    assert_eq!(faults(&doctor().envs(&found).finish().exits(0)), NONE);
    assert_eq!(variables(env().envs(&found)), found);

    // The lookups of kt-kernel's CMakeLists.txt, with the arguments that its setup.py makes.
    let sandbox = &machine.sandbox;
    sandbox.write(
        "project/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.18)\nproject(trial CXX)\n\
         find_package(CUDAToolkit REQUIRED)\n\
         find_package(PkgConfig REQUIRED)\npkg_search_module(HWLOC REQUIRED hwloc)\n\
         find_library(NUMA numa REQUIRED)\n",
    );
    let mut cmake = sandbox.command(sandbox.path("bin/cmake"));
    stdout_of(
        cmake
            .envs(&found)
            .args(["-S", "project", "-B", "made"])
            .args(found["CMAKE_ARGS"].split(' ')),
    );
    Ok(())
}
