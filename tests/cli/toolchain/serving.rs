//! What the stack compiles with while it serves.

use std::fs;

use serde_json::{Value, json};

use super::{Machine, NONE, faults, mended};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_missing_nvcc_is_a_warning_and_only_with_a_gpu,
        flashinfer_needs_hoppers_own_target,
        triton_needs_a_c_compiler_and_python_h,
        a_loader_that_insists_on_cuda_home_is_predicted,
    ]
}

fn a_missing_nvcc_is_a_warning_and_only_with_a_gpu() -> Done {
    let sandbox = Sandbox::new();
    let healthy = real_env("healthy")?;
    let doctor = |words: &str| {
        sandbox.kt(&format!("doctor --format json {words} --python")).arg(&healthy).finish()
    };
    assert_eq!(faults(&doctor("")), NONE);
    assert_eq!(faults(&doctor("--arch sm89")), ["warning no-nvcc"]);
    Ok(())
}

fn flashinfer_needs_hoppers_own_target() -> Done {
    let machine = Machine::new()?;
    machine.sandbox.declare("flashinfer-python 0.3.1", &[]);
    let home = machine.pretend_toolkit("11.8", "80 86 89 90");
    let doctor =
        |arch: &str| machine.doctor(&format!("--arch {arch}")).env("CUDA_HOME", &home).finish();
    assert_eq!(faults(&doctor("sm89")), NONE);
    assert_eq!(
        faults(&doctor("sm90").says("sm90a, which takes CUDA 12.0")),
        ["warning nvcc-lacks-gpu"]
    );
    Ok(())
}

fn triton_needs_a_c_compiler_and_python_h() -> Done {
    let machine = Machine::new()?;
    let sandbox = &machine.sandbox;
    sandbox.declare("triton 3.5.1", &[]);
    assert_eq!(faults(&machine.doctor("--arch sm89").finish()), NONE);
    for (name, value) in [("PATH", "/nowhere"), ("CC", "gcc -O2")] {
        assert_eq!(
            faults(&machine.doctor("--arch sm89").env(name, value).finish()),
            ["warning no-triton-compiler"]
        );
    }

    // The same interpreter, installed without its headers.
    let mut python = sandbox.command(sandbox.path("env/bin/python"));
    let base = stdout_of(python.args(["-c", "import sys; print(sys.base_prefix, end='')"]));
    fs::create_dir(sandbox.path("base")).unwrap();
    std::os::unix::fs::symlink(format!("{base}/lib"), sandbox.path("base/lib")).unwrap();
    let mut doctor = machine.doctor("");
    doctor.env("PYTHONHOME", sandbox.path("base"));
    assert_eq!(faults(&doctor.finish()), ["warning no-python-headers"]);
    assert_eq!(faults(&doctor.env("CPATH", format!("{base}/include/python3.11")).finish()), NONE);

    let python = json!({"version": "3.12.3", "base_prefix": "/usr", "distributions": [
        {"name": "triton", "version": "3.5.1"}, {"name": "sglang-kt", "version": "0.7.2"}]});
    let snapshot: Value = json!({"python": {"present": python}, "toolchain": {"present": {"python_header": "absent"}}});
    let ran = sandbox.doctor_from(snapshot, "--format json").finish().exits(1);
    assert_eq!(ran.fix("toolchain.no-python-headers")[1], "sudo apt-get install -y python3.12-dev");
    Ok(())
}

/// nvcc is on PATH, but through a folder that is not the toolkit's.
fn a_loader_that_insists_on_cuda_home_is_predicted() -> Done {
    let machine = Machine::new()?;
    let sandbox = &machine.sandbox;
    machine.torch_for("12.8");
    let root = machine.pretend_toolkit("12.8", "89");
    std::os::unix::fs::symlink(root.join("bin/nvcc"), sandbox.path("bin/nvcc")).unwrap();
    let loader = format!("env/{SITE_PACKAGES}/sgl_kernel/__init__.py");
    sandbox.write(&loader, "");
    assert_eq!(faults(&machine.doctor("").finish()), NONE);

    sandbox.write(
        &loader,
        "def look():\n    raise RuntimeError(\"Could not find CUDA lib directory.\")\n",
    );
    let ran = machine.doctor("").finish().exits(1).says("two levels above the nvcc on PATH");
    assert_eq!(faults(&ran), ["error no-cuda-libraries"]);
    assert_eq!(faults(&mended(&mut machine.doctor(""), &ran).finish()), NONE);

    // With no toolkit at all, the runtime that comes with torch will do.
    fs::remove_file(sandbox.path("bin/nvcc")).unwrap();
    sandbox.write(format!("env/{SITE_PACKAGES}/nvidia/cuda_runtime/lib/libcudart.so.12"), "");
    let ran = machine.doctor("").env("CUDA_HOME", "/gone").finish().exits(1);
    assert_eq!(faults(&mended(&mut machine.doctor(""), &ran).finish()), NONE);
    Ok(())
}
