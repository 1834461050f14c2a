//! What stands between a GPU back end and its numbers is a finding, and nothing runs in its place.

use std::fs;
use std::process::Command;

use super::rig::{Rig, standin_cuda, verdicts, without_toolkit};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        no_driver,
        a_driver_that_does_not_start,
        no_visible_gpu,
        out_of_memory_costs_only_that_gpu,
        a_hang,
        no_compiler_blocks_only_when_a_gpu_is_asked_for,
        a_damaged_cubin_never_reaches_the_driver,
        a_link_stub_does_not_hide_the_driver,
        the_standin_refuses_a_cubin_whose_ptx_is_not_bound_to_it,
    ]
}

fn no_driver() -> Done {
    let sandbox = Sandbox::new();
    if stdout_of(Command::new("/sbin/ldconfig").arg("-p")).contains("libcuda.so") {
        return Err(Skip("this machine has a CUDA driver".into()));
    }
    let ran = sandbox.kt("run --backend cuda,hybrid --format json").finish().exits(1);
    assert_eq!(ran.ids("error"), ["cuda.no-driver"]);
    assert_eq!(verdicts(&ran), ["cuda: not run", "hybrid: not run"]);
    Ok(())
}

fn a_driver_that_does_not_start() -> Done {
    let rig = Rig::new("89");
    let ran = rig.kt("run --backend cuda").env("KT_STANDIN_DRIVER", "mismatch").finish().exits(1);
    assert_eq!(ran.ids("error"), ["cuda.no-driver"]);
    ran.says("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH");
    Ok(())
}

fn no_visible_gpu() -> Done {
    let rig = Rig::new("89");
    let ran = rig.kt("run --backend hybrid").env("CUDA_VISIBLE_DEVICES", "").finish().exits(1);
    assert_eq!(ran.ids("error"), ["cuda.no-device"]);
    Ok(())
}

fn out_of_memory_costs_only_that_gpu() -> Done {
    let rig = Rig::with_artifact("89:1,89", "sm89")?;
    let ran = rig.kt("run --backend hybrid").finish().exits(1);
    assert_eq!(ran.ids("error"), ["cuda.out-of-memory"]);
    assert_eq!(ran.finding("cuda.out-of-memory")["subject"], "cuda:0");
    assert_eq!(verdicts(&ran), ["hybrid: failed", "hybrid: pass"]);
    Ok(())
}

fn a_hang() -> Done {
    let rig = Rig::with_artifact("89", "sm89")?;
    let mut run = rig.kt("run --backend cuda,hybrid");
    run.env("KT_STANDIN_HANG", "kt_attention_prefill_64").env("KT_TIMEOUT_SCALE", "0.05");
    let ran = run.finish().exits(1);
    assert_eq!(ran.ids("error"), ["smoke.hang"]);
    assert_eq!(verdicts(&ran), ["cuda: hang", "hybrid: not run"]);
    ran.says("layer 0");
    Ok(())
}

fn no_compiler_blocks_only_when_a_gpu_is_asked_for() -> Done {
    without_toolkit()?;
    let rig = Rig::new("89");
    let ran = rig.kt("run").finish().exits(0).says("smoke.left-out");
    assert_eq!(verdicts(&ran), ["cpu: pass", "cuda: not run", "hybrid: not run"]);
    for words in ["run --backend cuda", "run --backend hybrid --require gpu"] {
        assert_eq!(rig.kt(words).finish().exits(1).ids("error").len(), 1, "{words}");
    }
    Ok(())
}

fn a_damaged_cubin_never_reaches_the_driver() -> Done {
    let rig = Rig::with_artifact("89", "sm89")?;
    let cubin = rig.path_of("file");
    fs::write(&cubin, &fs::read(&cubin).unwrap()[..4096]).unwrap();
    let ran = rig.kt("run --backend cuda").finish().exits(1);
    assert_eq!(verdicts(&ran), ["cuda: not run"]);
    ran.says(cubin.file_name().unwrap().to_str().unwrap());
    Ok(())
}

fn a_link_stub_does_not_hide_the_driver() -> Done {
    let rig = Rig::with_artifact("89", "sm89")?;
    let source = rig.sandbox.write("stubs/stub.c", "int cuInit(unsigned flags) { return 34; }");
    let stub = source.with_file_name("libcuda.so");
    stdout_of(Command::new("cc").args(["-shared", "-o"]).arg(&stub).arg(&source));
    // As a real driver often is: under its versioned name alone.
    let driver = rig
        .sandbox
        .write("lib/libcuda.so.1", fs::read(standin_cuda().join("libcuda.so.1")).unwrap());
    let folders = [&stub, &driver].map(|file| file.parent().unwrap());
    let mut run = rig.kt("run --backend hybrid --gpu-experts 0");
    run.env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap()).finish().exits(0);
    Ok(())
}

fn the_standin_refuses_a_cubin_whose_ptx_is_not_bound_to_it() -> Done {
    let rig = Rig::with_artifact("89", "sm89")?;
    let copy = rig.sandbox.path("copy");
    stdout_of(Command::new("cp").arg("-r").arg(rig.artifacts()).arg(&copy));
    let ptx = copy.join(rig.path_of("ptx").file_name().unwrap());
    fs::write(&ptx, fs::read_to_string(&ptx).unwrap() + "\n").unwrap();
    let ran = rig.kt("run --backend cuda").env("KT_STANDIN_ARTIFACTS", copy).finish().exits(1);
    assert_eq!(ran.ids("error"), ["cuda.load-refused"]);
    ran.says("bound by hash");
    Ok(())
}
