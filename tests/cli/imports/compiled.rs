//! The loader's side of an import, on small libraries. Each verdict is compared with a real import.

use super::env::{Env, SUFFIX, finds, finds_nothing};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        the_other_string_abi_is_named,
        a_cpu_torch_cannot_serve_a_cuda_extension,
        library_path_shadows_a_wheel,
        an_old_runtime_is_named,
        a_symbol_of_another_python_is_named,
        an_illegal_instruction_is_a_finding,
        a_malformed_library_never_crashes_the_doctor,
    ]
}

const OLD_ERROR: &str = "_ZN3c105ErrorC2ENS_14SourceLocationESs";
const NEW_ERROR: &str =
    "_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";

fn defining(symbol: &str) -> String {
    format!("void {symbol}(void) {{}}\n")
}

/// An empty extension module that refers to `symbol`, written without Python's headers.
pub fn extension(module: &str, symbol: &str) -> String {
    format!(
        "void {symbol}(void); void *used = {symbol};
         void *PyModuleDef_Init(void *);
         static struct {{ long count; void *base[4]; const char *name; void *rest[7]; }} definition =
             {{1, {{0}}, \"{module}\"}};
         void *PyInit_{module}(void) {{ return PyModuleDef_Init(&definition); }}\n"
    )
}

/// A torch whose libc10 has the C++11 string ABI. `cuda` is as version.py writes it.
fn with_torch(cuda: &str) -> Result<Env, Skip> {
    let env = Env::empty()?;
    let c10 = env.compile("libc10.so", &defining(NEW_ERROR), &["-Wl,-soname,libc10.so"]);
    let module =
        env.compile("module.so", &extension("_C", NEW_ERROR), &["-lc10", "-Wl,-rpath,$ORIGIN/lib"]);
    let version = format!("__version__ = '2.7.0'\ncuda = {cuda}\n");
    env.install(
        "torch 2.7.0",
        &[
            ("torch/__init__.py", b"from torch._C import *\n"),
            ("torch/version.py", version.as_bytes()),
            (&format!("torch/_C{SUFFIX}"), &module),
            ("torch/lib/libc10.so", &c10),
        ],
    );
    Ok(env)
}

fn install_ops(env: &Env, version: &str, symbol: &str, flags: &[&str]) {
    let ops = env.compile("ops.so", &extension("KTransformersOps", symbol), flags);
    env.install(
        &format!("ktransformers {version}"),
        &[(&format!("KTransformersOps{SUFFIX}"), &ops)],
    );
}

fn the_other_string_abi_is_named() -> Done {
    let env = with_torch("'12.6'")?;
    install_ops(&env, "0.2.1", NEW_ERROR, &["-lc10"]);
    env.python("import torch, KTransformersOps").finish().exits(0);
    finds_nothing(&mut env.doctor(""));

    env.delete("ktransformers-0.2.1.dist-info");
    install_ops(&env, "0.2.1+cu121torch23avx2", OLD_ERROR, &["-lc10"]);
    env.import_fails("torch, KTransformersOps", OLD_ERROR);
    let texts = [
        "built with the pre-C++11 string ABI",
        "c10::Error::Error(c10::SourceLocation, std::string)",
        "torch==2.3.*",
    ];
    finds(&mut env.doctor(""), "error abi.wrong-string-abi", &texts);
    Ok(())
}

fn a_cpu_torch_cannot_serve_a_cuda_extension() -> Done {
    let env = with_torch("None")?;
    env.compile("libc10_cuda.so", &defining("launch"), &[]);
    install_ops(&env, "0.2.1", "launch", &["-lc10_cuda"]);
    env.import_fails("torch, KTransformersOps", "libc10_cuda.so: cannot open");
    let finding = env.doctor("").finish().exits(1).finding("packages.cpu-torch");
    assert!(finding.to_string().contains("abi.cuda-mismatch"), "{finding}");
    Ok(())
}

fn library_path_shadows_a_wheel() -> Done {
    let env = Env::empty()?;
    let flags = ["-Wl,-soname,libnccl.so.2"];
    let nccl = env.compile("libnccl.so.2", &defining("ncclMemAlloc"), &flags);
    env.install("nvidia-nccl-cu12 2.27.5", &[("nvidia/nccl/lib/libnccl.so.2", &nccl)]);
    install_ops(
        &env,
        "0.2.1",
        "ncclMemAlloc",
        &["-l:libnccl.so.2", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/nvidia/nccl/lib"],
    );
    finds_nothing(&mut env.doctor(""));

    let toolkit = env.sandbox.write("toolkit/libnccl.so.2", &nccl).parent().unwrap().to_owned();
    finds(
        env.doctor("").env("LD_LIBRARY_PATH", &toolkit),
        "note abi.shadowed-library",
        &["they load"],
    );
    env.compile("toolkit/libnccl.so.2", &defining("ncclOld"), &flags);
    env.python("import KTransformersOps")
        .env("LD_LIBRARY_PATH", &toolkit)
        .finish()
        .exits(1)
        .says("ncclMemAlloc");
    let texts = [
        "toolkit/libnccl.so.2 before that of nvidia-nccl-cu12 2.27.5",
        "\"unset\",\"LD_LIBRARY_PATH\"",
    ];
    finds(env.doctor("").env("LD_LIBRARY_PATH", &toolkit), "error abi.shadowed-library", &texts);
    Ok(())
}

fn an_old_runtime_is_named() -> Done {
    let cases = [
        ("libstdc++.so.6", "GLIBCXX_3.4.99", "abi.old-libstdcxx"),
        ("libm.so.6", "GLIBC_2.99", "abi.old-glibc"),
    ];
    for (library, version, id) in cases {
        let env = Env::empty()?;
        env.sandbox.write("versions", format!("{version} {{ future; }};"));
        env.compile(
            "libfuture.so",
            &defining("future"),
            &[&format!("-Wl,-soname,{library},--version-script=versions")],
        );
        install_ops(&env, "0.2.1", "future", &["-lfuture"]);
        env.import_fails("KTransformersOps", &format!("version `{version}' not found"));
        finds(&mut env.doctor(""), &format!("error {id}"), &[version, "stops at GLIBC"]);
        if id == "abi.old-libstdcxx" {
            std::fs::create_dir(env.root.join("conda-meta")).unwrap();
            finds(&mut env.doctor(""), &format!("error {id}"), &["conda-forge", "libstdcxx-ng"]);
        }
    }
    Ok(())
}

fn a_symbol_of_another_python_is_named() -> Done {
    let env = Env::empty()?;
    install_ops(&env, "0.2.1", "PyType_GetDict", &[]);
    env.import_fails("KTransformersOps", "undefined symbol: PyType_GetDict");
    finds(&mut env.doctor(""), "error abi.wrong-python", &["PyType_GetDict"]);
    Ok(())
}

fn an_illegal_instruction_is_a_finding() -> Done {
    let env = Env::empty()?;
    let install = |at_load: &str| {
        let source = extension("kt_kernel_ext", "PyErr_Clear")
            + &format!("__attribute__((constructor)) void start(void) {{ {at_load} }}");
        let library = env.compile("ext.so", &source, &[]);
        env.install(
            "kt-kernel 0.5.0",
            &[
                ("kt_kernel/__init__.py", b""),
                (&format!("kt_kernel/kt_kernel_ext{SUFFIX}"), &library),
            ],
        );
    };
    install("");
    finds_nothing(&mut env.doctor(""));
    install("__builtin_trap();");
    finds(&mut env.doctor(""), "error abi.illegal-instruction", &["SIGILL"]).exits(1);
    install("*(volatile int *)0 = 0;");
    finds(&mut env.doctor(""), "error import.failed", &["SIGSEGV"]);
    Ok(())
}

fn a_malformed_library_never_crashes_the_doctor() -> Done {
    let env = with_torch("'12.6'")?;
    let original = std::fs::read(env.site.join("torch/lib/libc10.so")).unwrap();
    env.write("torch/lib/libc10.so", vec![b'x'; original.len()]);
    finds(
        &mut env.doctor(""),
        "error abi.damaged-library",
        &["is not an ELF library", "torch==2.7.0"],
    );

    let mut rng = fastrand::Rng::with_seed(11);
    for _ in 0..6 {
        env.write("torch/lib/libc10.so", &original[..rng.usize(..original.len())]);
        finds(&mut env.doctor(""), "error integrity.truncated-files", &["libc10.so"]);
    }
    env.delete("torch/lib/libc10.so");
    stdout_of(env.sandbox.command("mkfifo").arg(env.site.join("torch/lib/libc10.so")));
    env.doctor("").finish().exits(1).says("libc10.so");
    Ok(())
}
