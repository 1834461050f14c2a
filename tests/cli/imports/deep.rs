//! `--deep`: real imports, and hashes.

use super::compiled::extension;
use super::env::{Env, SUFFIX, finds, finds_nothing};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_failure_that_was_not_predicted_shows_its_traceback,
        a_real_import_overrules_the_model,
        a_prediction_gains_the_traceback,
        wanting_only_the_driver_does_not_block,
        hashes_are_checked_and_nothing_is_written,
    ]
}

fn with_package(module: &str, source: &str) -> Result<Env, Skip> {
    let env = Env::empty()?;
    env.install("kt-kernel 0.5.0", &[(&format!("{module}/__init__.py"), source.as_bytes())]);
    Ok(env)
}

fn a_failure_that_was_not_predicted_shows_its_traceback() -> Done {
    let env = with_package("kt_kernel", "import os\nos.abort()\n")?;
    env.install("triton 3.5.1", &[("triton.py", b"int('one')\n")]);
    env.install("sglang-kt 0.5.2", &[("sglang.py", b"import triton\n")]);
    finds_nothing(&mut env.doctor(""));
    let ran = env.doctor("--deep").finish().exits(1);
    assert_eq!(ran.ids("error"), ["import.failed", "import.failed"], "sglang folds under triton");
    ran.says("import kt_kernel fails: Python was killed by SIGABRT")
        .says("import sglang fails: ValueError");
    Ok(())
}

fn a_real_import_overrules_the_model() -> Done {
    let env = with_package(
        "kt_kernel",
        "exec(\"import sys; sys.mod\" + \"ules['made'] = sys\")\nimport made\n",
    )?;
    finds(&mut env.doctor(""), "error import.missing-module", &["made"]).exits(1);
    finds(&mut env.doctor("--deep"), "note import.overruled", &["kt_kernel imports"]).exits(0);
    Ok(())
}

fn a_prediction_gains_the_traceback() -> Done {
    let env = with_package("kt_kernel", "import absent\n")?;
    finds(
        &mut env.doctor("--deep"),
        "error import.missing-module",
        &["ends with: ModuleNotFoundError: No module named 'absent'"],
    );
    Ok(())
}

fn wanting_only_the_driver_does_not_block() -> Done {
    let error = "def load():\n    raise ImportError('libcuda.so.1: cannot open shared object file')\nload()\n";
    let env = with_package("kt_kernel", error)?;
    let ran = finds_nothing(env.doctor("--deep").env("CUDA_VISIBLE_DEVICES", "")).exits(0);
    ran.says("import kt_kernel stops for want of NVIDIA's driver");
    Ok(())
}

fn hashes_are_checked_and_nothing_is_written() -> Done {
    let unpacks = "import os\nopen(os.environ.get('SGL_KERNEL_KT_CACHE_DIR', __path__[0]) + '/unpacked', 'w').close()\n";
    let env = with_package("kt_kernel", unpacks)?;
    let runtime =
        env.compile("libcudart.so.12", "void cudaFree(void) {} char mark[] = \"original\";", &[]);
    let ops = env.compile(
        "ops.so",
        &extension("cpuinfer_ext", "cudaFree"),
        &["-l:libcudart.so.12", "-Wl,-rpath,$ORIGIN/lib"],
    );
    env.install(
        "ktransformers 0.2.4",
        &[(&format!("cpuinfer_ext{SUFFIX}"), &ops), ("lib/libcudart.so.12", &runtime)],
    );
    let listing = || stdout_of(env.sandbox.command("find").arg(&env.root));
    let before = listing();
    let ran = finds_nothing(&mut env.doctor("--deep"));
    assert!(ran.json()["cuda_libraries"][0].as_str().unwrap().ends_with("lib/libcudart.so.12"));
    assert_eq!(listing(), before);

    env.edit("lib/libcudart.so.12", |bytes| {
        let at = memchr::memmem::find(bytes, b"original").unwrap();
        bytes[at] = b'O';
    });
    finds_nothing(&mut env.doctor(""));
    finds(
        &mut env.doctor("--deep"),
        "error integrity.changed-files",
        &["libcudart.so.12 has another hash"],
    );
    Ok(())
}
