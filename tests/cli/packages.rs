//! The interpreter, and the versions and declared requirements of its packages.

use serde_json::{Value, json};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        the_healthy_stack_is_listed_and_passes,
        the_environment_is_found_in_the_documented_order,
        no_install_blocks_only_when_one_is_asked_for,
        the_install_command_fits_the_python_and_its_installer,
        a_venv_whose_python_is_gone_is_broken,
        pythonpath_counts_and_the_current_folder_is_not_run,
        broken_pins_move_the_package_that_ktransformers_does_not_pin,
        a_pin_that_users_are_right_to_break_is_a_note,
        pins_that_exclude_each_other_get_a_matching_release,
        missing_packages_are_named_and_forks_count,
        known_bad_combinations_end_where_they_were_verified,
        a_cpu_torch_is_swapped_with_its_companions,
        a_python_that_the_release_refuses_is_a_warning,
        upstreams_kt_on_path_is_noted,
    ]
}

/// Judges a Python 3.11 that holds these packages, each `name version requirement...`.
fn judge(packages: &[&str], more: Value, words: &str) -> Ran {
    let distribution = |line: &&str| {
        let words: Vec<_> = line.split(' ').collect();
        json!({"name": words[0], "version": words[1], "requires": words[2..]})
    };
    let mut python = json!({"version": "3.11.7", "executable": "python", "distributions": packages.iter().map(distribution).collect::<Value>()});
    python.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    Sandbox::new()
        .doctor_from(json!({"python": {"present": python}}), &format!("--format json {words}"))
        .finish()
}

fn clean(ran: &Ran) -> bool {
    ran.json()["findings"] == json!([])
}

fn the_healthy_stack_is_listed_and_passes() -> Done {
    let sandbox = Sandbox::new();
    let ran =
        sandbox.kt("doctor --format json --arch sm89 --python").arg(real_env("healthy")?).finish();
    let ran =
        ran.exits(0).says("sglang-kt 0.7.2, torch 2.9.1 (CUDA 12.8), transformers-kt 5.6.0.post6");
    assert!(!ran.ids("warning").iter().any(|id| id.starts_with("packages.")), "{ran}");
    Ok(())
}

fn the_environment_is_found_in_the_documented_order() -> Done {
    let sandbox = Sandbox::new();
    let (env, _) = sandbox.venv()?;
    std::fs::rename(&env, sandbox.path(".venv")).unwrap();
    sandbox.kt("doctor").finish().says("/.venv/bin/python");
    sandbox.venv()?;
    sandbox.kt("doctor").env("VIRTUAL_ENV", &env).finish().says("/env/bin/python");
    sandbox.kt("doctor").env("CONDA_PREFIX", &env).finish().says("/env/bin/python");
    sandbox
        .kt("doctor --python .venv/bin/python")
        .env("VIRTUAL_ENV", &env)
        .finish()
        .says("/.venv/bin/python");
    sandbox.kt("doctor --python nowhere").finish().exits(2).says("no such interpreter or folder");
    Ok(())
}

fn no_install_blocks_only_when_one_is_asked_for() -> Done {
    let sandbox = Sandbox::new();
    let (env, _) = sandbox.venv()?;
    for (words, code) in [("", 0), ("--python env", 1), ("--require install", 1)] {
        let ran =
            sandbox.kt(&format!("doctor --format json {words}")).env("VIRTUAL_ENV", &env).finish();
        ran.exits(code).finding("packages.not-installed");
    }
    let bare = sandbox.kt("doctor --format json").env("PATH", "").finish().exits(0);
    assert_eq!(bare.fix("packages.not-installed")[0], "python3.11 -m venv kt-env");
    Ok(())
}

fn the_install_command_fits_the_python_and_its_installer() -> Done {
    let fix = |packages: &[&str], more| {
        judge(packages, more, "").fix("packages.not-installed").join("; ")
    };
    let release = "ktransformers[sglang]==0.7.2";
    assert_eq!(fix(&[], json!({})), format!("python -m pip install {release}"));
    assert!(fix(&["sglang 0.5.9"], json!({})).starts_with("python3.11 -m venv kt-env; "));
    assert!(
        fix(&[], json!({"externally_managed": true})).starts_with("python3.11 -m venv kt-env; ")
    );
    let uv = fix(&[], json!({"version": "3.13.0", "installer": {"uv": "uv"}}));
    assert_eq!(
        uv,
        format!("uv venv --python 3.11 kt-env; uv pip install --python kt-env {release}")
    );
    assert!(fix(&[], json!({"version": "3.10.9", "conda": "mamba"})).starts_with("mamba create"));
    Ok(())
}

fn a_venv_whose_python_is_gone_is_broken() -> Done {
    let sandbox = Sandbox::new();
    std::fs::create_dir_all(sandbox.path("env/bin")).unwrap();
    std::os::unix::fs::symlink("/removed/python3.11", sandbox.path("env/bin/python")).unwrap();
    let ran = sandbox.kt("doctor --format json --python env").finish().exits(1);
    assert_eq!(ran.ids("error"), ["python.broken"]);
    Ok(())
}

fn pythonpath_counts_and_the_current_folder_is_not_run() -> Done {
    let sandbox = Sandbox::new();
    sandbox.venv()?;
    sandbox.declare("triton 3.5.1", &[]);
    sandbox.write("extra/triton-3.1.0.dist-info/METADATA", "Name: triton\nVersion: 3.1.0\n");
    sandbox.write("json.py", "raise SystemExit('the current folder was imported')");
    sandbox.kt("version --python env").finish().exits(0).says("triton 3.5.1");
    sandbox.kt("version --python env").env("PYTHONPATH", "extra").finish().says("triton 3.1.0");
    Ok(())
}

fn broken_pins_move_the_package_that_ktransformers_does_not_pin() -> Done {
    let stray = ["kt-kernel 0.7.2 torch==2.9.1", "torch 2.9.0 triton==3.5.0", "triton 3.5.1"];
    let ran = judge(&stray, json!({}), "");
    assert_eq!(ran.ids("warning"), ["packages.version-conflict"]);
    assert_eq!(ran.fix("packages.version-conflict"), ["python -m pip install torch==2.9.1"]);

    let stack = |torch, vision| {
        judge(&["kt-kernel 0.7.2 torch==2.9.1 torchvision", torch, vision], json!({}), "")
    };
    assert!(clean(&stack("torch 2.9.1+cu128", "torchvision 0.24.1 torch==2.9.1")));
    for torch in ["torch 2.10.0", "torch 2.9.1"] {
        let ran = stack(torch, "torchvision 0.25.0 torch==2.10.0").exits(0);
        assert_eq!(
            ran.fix("packages.version-conflict"),
            ["python -m pip install torch==2.9.1 torchvision"]
        );
    }
    Ok(())
}

fn a_pin_that_users_are_right_to_break_is_a_note() -> Done {
    let old_stack = |transformers| {
        judge(
            &["ktransformers 0.2.4.post1+cu128torch26avx2 transformers==4.43.2", transformers],
            json!({}),
            "",
        )
    };
    let newer = old_stack("transformers 4.51.0");
    assert_eq!(newer.ids("note"), ["packages.version-conflict"]);
    assert!(newer.fix("packages.version-conflict").is_empty());
    assert_eq!(old_stack("transformers 4.40.0").ids("warning"), ["packages.version-conflict"]);
    Ok(())
}

fn pins_that_exclude_each_other_get_a_matching_release() -> Done {
    let packages =
        ["kt-kernel 0.6.1 torch>=2.10,<2.12", "sglang-kt 0.6.1.post2 torch==2.9.1", "torch 2.9.1"];
    let ran = judge(&packages, json!({}), "");
    assert_eq!(ran.ids("warning"), ["packages.conflicting-pins"]);
    assert_eq!(
        ran.fix("packages.conflicting-pins"),
        ["python -m pip install ktransformers[sglang]==0.7.2"]
    );
    Ok(())
}

fn missing_packages_are_named_and_forks_count() -> Done {
    let packages =
        ["kt-kernel 0.7.2 transformers gguf>=0.17", "transformers-kt 5.6.0", "unrelated 1 absent"];
    let ran = judge(&packages, json!({}), "");
    assert_eq!(ran.ids("warning"), ["packages.missing"]);
    assert_eq!(ran.fix("packages.missing"), ["python -m pip install gguf>=0.17"]);
    let asked_by_a_stray = judge(&["kt-kernel 0.7.2 dsl<4.4", "dsl 4.9 dsl-libs"], json!({}), "");
    assert_eq!(asked_by_a_stray.ids("warning"), ["packages.version-conflict"]);
    let without_dependencies = judge(&["kt-kernel 0.7.2 a b c d<2"], json!({}), "");
    assert_eq!(without_dependencies.fix("packages.missing"), ["python -m pip install a b c d<2"]);
    Ok(())
}

fn known_bad_combinations_end_where_they_were_verified() -> Done {
    let with = |other: &str, words| {
        judge(&["kt-kernel 0.7.2", "tilelang 0.1.10", other], json!({}), words)
    };
    let bad = with("apache-tvm-ffi 0.1.12", "").exits(1);
    assert_eq!(bad.fix("packages.known-bad"), ["python -m pip install apache-tvm-ffi==0.1.11"]);
    assert!(clean(&with("apache-tvm-ffi 0.1.11", "")) && clean(&with("apache-tvm-ffi 0.2.0", "")));
    let hub = |kernels| {
        judge(&["kt-kernel 0.7.2", "transformers-kt 5.6.0.post6", kernels], json!({}), "")
    };
    hub("kernels 0.15.1").exits(1).says("Either a revision or a version");
    assert!(clean(&hub("kernels 0.14.1")));
    with("triton 3.2.0", "--arch sm120").exits(1).says("computeCapability not supported");
    assert!(clean(&with("triton 3.2.0", "--arch sm89")));
    Ok(())
}

fn a_cpu_torch_is_swapped_with_its_companions() -> Done {
    let packages = ["kt-kernel 0.7.2 torch==2.9.1", "torch 2.9.1+cpu", "torchvision 0.24.1+cpu"];
    let built_for = |cuda: Value| {
        judge(&packages, json!({"torch": {"present": {"cuda": cuda}}}), "--arch sm89")
    };
    assert_eq!(
        built_for(Value::Null).exits(1).fix("packages.cpu-torch"),
        [
            "python -m pip uninstall --yes torch torchvision",
            "python -m pip install torch==2.9.1 torchvision"
        ]
    );
    assert!(clean(&built_for("12.8".into())));
    Ok(())
}

fn a_python_that_the_release_refuses_is_a_warning() -> Done {
    let distributions =
        json!([{"name": "ktransformers", "version": "0.7.2", "requires_python": ">=3.11"}]);
    let on = |version| judge(&[], json!({"version": version, "distributions": distributions}), "");
    assert_eq!(on("3.10.13").ids("warning"), ["python.unsupported"]);
    assert!(clean(&on("3.12.1")));
    Ok(())
}

fn upstreams_kt_on_path_is_noted() -> Done {
    let sandbox = Sandbox::new();
    let (theirs, ours) =
        (real_env("old-tokenizers")?.join("bin"), std::path::Path::new(KT).parent().unwrap());
    for (path, noted) in [([&*theirs, ours], true), ([ours, &*theirs], false)] {
        let ran = sandbox
            .kt("doctor --format json")
            .env("PATH", std::env::join_paths(path).unwrap())
            .finish();
        assert_eq!(ran.ids("note").contains(&"python.shadowed-command".into()), noted, "{ran}");
    }
    Ok(())
}
