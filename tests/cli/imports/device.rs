//! Device code: the fatbin reader against cuobjdump, and the verdicts for GPUs.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::env::{Env, SUFFIX, finds, finds_nothing, site_of, verdicts};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        healthy_covers_ada_and_agrees_with_cuobjdump,
        ptx_covers_later_gpus_and_a_specific_cubin_does_not,
        the_installed_loader_decides_which_build_counts,
        a_gpu_without_libcuda_is_reported_once,
    ]
}

/// How many images of each target cuobjdump lists, as `sm90a` or `sm80 PTX`.
fn listed_by_cuobjdump(library: &Path) -> Result<BTreeMap<String, u64>, Skip> {
    let listing =
        stdout_of(Command::new(cuda_tool("cuobjdump")?).args(["-lelf", "-lptx"]).arg(library));
    let mut counts = BTreeMap::new();
    for (target, kind) in
        listing.lines().filter_map(|line| line.rsplit_once(".sm_")?.1.split_once('.'))
    {
        *counts
            .entry(format!("sm{target}{}", if kind == "ptx" { " PTX" } else { "" }))
            .or_default() += 1;
    }
    Ok(counts)
}

#[track_caller]
fn assert_agrees(env: &Env, file: &str) -> Done {
    let snapshot: Value =
        serde_json::from_slice(&std::fs::read(env.sandbox.path("saved.json")).unwrap()).unwrap();
    let libraries =
        snapshot["imports"]["present"]["native"]["present"]["device_code"].as_array().unwrap();
    let library = libraries.iter().find(|library| library["file"]["path"] == file).unwrap();
    let mut counts = BTreeMap::new();
    for group in library["groups"].as_array().unwrap() {
        let cubins = group["cubins"]
            .as_array()
            .unwrap()
            .iter()
            .map(|target| target.as_str().unwrap().to_owned());
        let ptx = group["ptx"]
            .as_array()
            .unwrap()
            .iter()
            .map(|pair| format!("{} PTX", pair[0].as_str().unwrap()));
        for target in cubins.chain(ptx) {
            *counts.entry(target).or_default() += group["fatbins"].as_u64().unwrap();
        }
    }
    assert_eq!(counts, listed_by_cuobjdump(&env.site.join(file))?, "{file}");
    Ok(())
}

fn healthy_covers_ada_and_agrees_with_cuobjdump() -> Done {
    let env = Env::healthy()?;
    let texts = [
        "an sm89 card gets sgl_kernel/sm100/common_ops.abi3.so, which holds code for it",
        "judged by the sm90/ build",
    ];
    finds(
        &mut env.doctor("--arch sm89 --save saved.json"),
        "note device.sgl-kernel-choice",
        &texts,
    )
    .exits(0);
    assert!(!env.site.join("sgl_kernel/_payload_cache").exists());
    for file in
        ["sgl_kernel/sm90/common_ops.abi3.so", "torchvision/_C.so", "torch/lib/libtorch_cuda.so"]
    {
        assert_agrees(&env, file)?;
    }
    // sgl_kernel has only sm100a there, which runs on no other GPU; torch's plain sm100 does.
    let mut for_b300 = env.sandbox.kt("doctor --format json --from saved.json --arch sm103");
    finds(&mut for_b300, "error device.no-code", &["sgl_kernel"]).exits(1);
    Ok(())
}

/// A library with one kernel, compiled by nvcc with these `-gencode` values.
fn with_kernels(env: &Env, targets: &[&str]) -> Result<Vec<u8>, Skip> {
    let source = env.sandbox.write("kernel.cu", "__global__ void kernel(int *x) { *x = 1; }");
    let mut nvcc = env.sandbox.command(cuda_tool("nvcc")?);
    nvcc.args(targets.iter().map(|target| format!("-gencode={target}")));
    stdout_of(nvcc.args(["-fatbin", "-o", "kernel.fatbin"]).arg(source));
    let embed =
        r#"__asm__(".section .nv_fatbin,\"a\"\n.balign 8\n.incbin \"kernel.fatbin\"\n.text");"#;
    Ok(env.compile("kernels.so", embed, &[]))
}

fn ptx_covers_later_gpus_and_a_specific_cubin_does_not() -> Done {
    let env = Env::empty()?;
    let file = format!("KTransformersOps{SUFFIX}");
    let library = with_kernels(
        &env,
        &[
            "arch=compute_86,code=sm_86",
            "arch=compute_90a,code=sm_90a",
            "arch=compute_120,code=compute_120",
        ],
    )?;
    env.install("ktransformers 0.2.4", &[(&file, &library)]);
    finds_nothing(&mut env.doctor("--arch sm89,sm90,sm121 --save saved.json"));
    assert_agrees(&env, &file)?;
    for sm in ["sm80", "sm100"] {
        finds(
            &mut env.doctor(&format!("--arch {sm}")),
            "error device.no-code",
            &[sm, "TORCH_CUDA_ARCH_LIST"],
        );
    }
    Ok(())
}

fn the_installed_loader_decides_which_build_counts() -> Done {
    let env = Env::empty()?;
    let ada = with_kernels(&env, &["arch=compute_89,code=sm_89"])?;
    let blackwell = with_kernels(&env, &["arch=compute_100,code=sm_100"])?;
    let published =
        std::fs::read_to_string(site_of("sglkernel-abi")?.join("sgl_kernel/load_utils.py"))
            .unwrap();
    let install = |condition: &str| {
        let loader = published.replace("compute_capability == 90", condition);
        let files: [(&str, &[u8]); 4] = [
            ("sgl_kernel/__init__.py", b""),
            ("sgl_kernel/load_utils.py", loader.as_bytes()),
            ("sgl_kernel/sm90/common_ops.abi3.so", &ada),
            ("sgl_kernel/sm100/common_ops.abi3.so", &blackwell),
        ];
        env.install("sgl-kernel 0.3.21", &files);
    };
    install("compute_capability == 90");
    finds(
        &mut env.doctor("--arch sm89"),
        "error device.no-code",
        &["gets sgl_kernel/sm100/common_ops.abi3.so, which holds no code"],
    );
    install("compute_capability is not None and compute_capability < 100");
    let note = "note device.sgl-kernel-choice";
    finds(
        &mut env.doctor("--arch sm89"),
        note,
        &["gets sgl_kernel/sm90/common_ops.abi3.so, which holds code"],
    );
    env.delete("sgl_kernel/sm90");
    assert!(
        verdicts(&env.doctor("--arch sm89").finish())
            .contains(&"error integrity.missing-files".into())
    );
    install("is_old(compute_capability)");
    finds(&mut env.doctor("--arch sm89"), note, &["is unknown"]);
    Ok(())
}

fn a_gpu_without_libcuda_is_reported_once() -> Done {
    let env = Env::empty()?;
    // No real driver has this library, so the test is the same on a machine with one.
    env.compile("libdriver.so", "void cuLaunch(void) {}", &["-Wl,-soname,libcuda.so.99"]);
    let ops = env.compile(
        "ops.so",
        &super::compiled::extension("KTransformersOps", "cuLaunch"),
        &["-ldriver"],
    );
    env.install("ktransformers 0.2.4", &[(&format!("KTransformersOps{SUFFIX}"), &ops)]);
    finds_nothing(&mut env.doctor("--arch sm89"));
    let mut with_gpu = env.doctor("");
    with_gpu.env("LD_LIBRARY_PATH", standin_nvml()).env("KT_STANDIN_GPUS", "89");
    finds(&mut with_gpu, "warning abi.no-driver-library", &["KTransformersOps"]);
    Ok(())
}
