//! Python's side of an import, on small packages. Each verdict is compared with a real import.

use super::env::{Env, SUFFIX, finds, finds_nothing};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        what_is_optional_or_made_at_run_time_raises_no_alarm,
        a_missing_name_moves_the_package_that_breaks_a_pin,
        a_wheel_built_without_a_subpackage_is_named,
        a_patch_is_a_note_and_a_cut_file_an_error,
        a_zero_filled_module_is_unusable,
        an_extension_for_another_python_is_named,
        a_folder_of_stubs_does_not_pass_for_the_extension,
        a_shadow_is_as_grave_as_what_it_breaks,
        an_editable_install_is_followed_through_its_hook,
        a_stale_dist_info_is_an_overlap_and_not_damage,
        ktransformers_stays_whoever_overwrites_it,
        a_source_build_is_not_judged_by_its_imports,
    ]
}

fn with_sglang(source: &str) -> Result<Env, Skip> {
    let env = Env::empty()?;
    env.install("sglang-kt 0.7.2 helper>=2", &[("sglang/__init__.py", source.as_bytes())]);
    Ok(env)
}

fn what_is_optional_or_made_at_run_time_raises_no_alarm() -> Done {
    let env = with_sglang(
        "import os.path, helper.alias\n\
         from helper import plain, starred, by_global, fallback, sub\n\
         from helper.lazy import anything\n\
         from helper.generated import made\n\
         try:\n    import absent\nexcept ImportError:\n    pass\n\
         if False:\n    import absent\n\
         def later():\n    import absent\n",
    )?;
    let helper = "import sys\nfrom .star import *\nplain = 1\nsys.modules[__name__ + '.alias'] = sys\n\
        def bind():\n    global by_global\n    by_global = 1\nbind()\n\
        try:\n    from . import fallback\nexcept ImportError:\n    fallback = None\n";
    env.install(
        "helper 2.0",
        &[
            ("helper/__init__.py", helper.as_bytes()),
            ("helper/star.py", b"starred = 1\n"),
            ("helper/sub.py", b""),
            ("helper/fallback.py", b"import absent\n"),
            ("helper/lazy.py", b"def __getattr__(name):\n    return ()\n"),
            ("helper/generated.py", b"def make():\n    globals()['ma' + 'de'] = 1\nmake()\n"),
        ],
    );
    env.python("import sglang").finish().exits(0);
    finds_nothing(&mut env.doctor(""));
    Ok(())
}

fn a_missing_name_moves_the_package_that_breaks_a_pin() -> Done {
    let env = with_sglang("\nfrom helper import (\n    old,\n    new,\n)\n")?;
    env.install("helper 1.0", &[("helper.py", b"old = 1  # new comes in 2.0\n")]);
    env.import_fails("sglang", "cannot import name 'new'");
    finds(
        &mut env.doctor(""),
        "error import.missing-name",
        &["imports new from helper", "__init__.py:2", "helper>=2"],
    );
    Ok(())
}

fn a_wheel_built_without_a_subpackage_is_named() -> Done {
    let env = Env::empty()?;
    let init = b"import sys\nsys.modules['kt_kernel_ext'] = sys\nimport kt_kernel_ext\nfrom .utils.amx import Wrapper\n";
    env.install("kt-kernel 0.1.0", &[("kt_kernel/__init__.py", init)]);
    env.write("kt_kernel-0.1.0.dist-info/direct_url.json", r#"{"url": "file:///src/kt-kernel"}"#);
    env.import_fails("kt_kernel", "No module named 'kt_kernel.utils'");
    finds(
        &mut env.doctor(""),
        "error import.missing-module",
        &["kt_kernel.utils", "was built without it"],
    );
    Ok(())
}

fn a_patch_is_a_note_and_a_cut_file_an_error() -> Done {
    let env = Env::empty()?;
    let files: [(&str, &[u8]); 3] = [
        ("sglang/__init__.py", b"from .args import second\n"),
        ("sglang/args.py", b"first = 1\nsecond = [2, 3]\n"),
        ("sglang/tests/test_args.py", b"\n"),
    ];
    env.install("sglang-kt 0.7.2", &files);
    env.delete("sglang/tests");
    finds_nothing(&mut env.doctor(""));
    env.write("sglang/args.py", "second = 2\n");
    finds(&mut env.doctor(""), "note integrity.changed-files", &["sglang/args.py"]);
    env.write("sglang/args.py", "first = 1\n");
    finds(&mut env.doctor(""), "error integrity.changed-files", &["imports second"]);
    env.write("sglang/args.py", "first = 1\nsecond = [2");
    finds(&mut env.doctor(""), "error integrity.truncated-files", &["--force-reinstall"]);
    Ok(())
}

fn a_zero_filled_module_is_unusable() -> Done {
    let env = with_sglang("x = 1\n")?;
    env.edit("sglang/__init__.py", |bytes| bytes.fill(0));
    env.import_fails("sglang", "null bytes");
    finds(&mut env.doctor(""), "error import.unusable-module", &["NUL bytes", "sglang-kt==0.7.2"]);
    Ok(())
}

fn an_extension_for_another_python_is_named() -> Done {
    let env = with_sglang("import helper\n")?;
    let foreign = format!("helper/_core{}", SUFFIX.replace("311", "312"));
    env.install("helper 2.0", &[("helper/__init__.py", b"from . import _core\n"), (&foreign, b"")]);
    env.import_fails("sglang", "_core");
    finds(
        &mut env.doctor(""),
        "error abi.wrong-python",
        &["built for Python 3.12, and this is Python 3.11"],
    );
    Ok(())
}

fn a_folder_of_stubs_does_not_pass_for_the_extension() -> Done {
    let env = with_sglang("from helper._core import Thing\n")?;
    let files = ["__init__.py", "_core/__init__.pyi", "_core.cpython-312-x86_64-linux-gnu.so"];
    let files = files.map(|name| format!("helper/{name}"));
    env.install("helper 2.0", &files.each_ref().map(|name| (&**name, &b""[..])));
    env.import_fails("sglang", "unknown location");
    finds(&mut env.doctor(""), "error abi.wrong-python", &["built for Python 3.12"]);
    Ok(())
}

fn a_shadow_is_as_grave_as_what_it_breaks() -> Done {
    let env = with_sglang("from helper import tool\n")?;
    env.install("helper 2.0", &[("helper.py", b"tool = 1\n")]);
    let checkout = env.sandbox.path("checkout");
    let with_path = || {
        let mut doctor = env.doctor("");
        doctor.env("PYTHONPATH", format!("/kept:{}", checkout.display()));
        doctor
    };
    finds_nothing(&mut with_path());
    env.sandbox.write("checkout/sglang/__init__.py", "");
    finds(&mut with_path(), "warning integrity.shadowed-module", &["PYTHONPATH=/kept\""]);

    env.sandbox.write("helper.py", "tool = 2\n");
    finds(&mut env.doctor(""), "note integrity.shadowed-module", &["the current folder"]);
    let script = env.sandbox.write("helper.py", "print('a script of my own')\n");
    env.import_fails("sglang", "cannot import name 'tool'");
    finds(&mut env.doctor(""), "error integrity.shadowed-module", &["imports tool from helper"]);

    std::fs::remove_file(script).unwrap();
    env.sandbox.write(format!("home/.local/{SITE_PACKAGES}/sglang/__init__.py"), "import absent\n");
    finds_nothing(&mut env.doctor(""));
    // Without this a venv ignores the user site, and PYTHONPATH gives conda's order of the two.
    let settings = env.root.join("pyvenv.cfg");
    let open =
        std::fs::read_to_string(&settings).unwrap().replace("packages = false", "packages = true");
    std::fs::write(settings, open).unwrap();

    let user_site = env.sandbox.path(format!("home/.local/{SITE_PACKAGES}"));
    let both = format!("{}:{}", user_site.display(), env.site.display());
    let ran = env.doctor("").env("PYTHONPATH", both).finish();
    assert!(ran.finding("integrity.shadowed-module").to_string().contains("PYTHONNOUSERSITE=1"));
    Ok(())
}

fn an_editable_install_is_followed_through_its_hook() -> Done {
    let env = Env::empty()?;
    let package = env.sandbox.write("src/python/__init__.py", "import json\n");
    let hook = format!(
        "import importlib.util, sys\nclass Finder:\n    def find_spec(name, *rest):\n        \
         return importlib.util.spec_from_file_location(name, {package:?}) if name == 'sglang' else None\n\
         sys.meta_path.append(Finder)\n"
    );
    env.install("sglang-kt 0.7.2", &[("hook.py", hook.as_bytes()), ("hook.pth", b"import hook\n")]);
    env.write(
        "sglang_kt-0.7.2.dist-info/direct_url.json",
        r#"{"url": "file:///src", "dir_info": {"editable": true}}"#,
    );
    finds_nothing(&mut env.doctor(""));
    env.sandbox.write(&package, "import absent\n");
    finds(&mut env.doctor(""), "error import.missing-module", &["imports absent"]);

    // The clone's own top folder, seen from its parent, wins over the hook.
    env.sandbox.write("sglang/README.md", "");
    env.python("import sglang; assert sglang.__file__ is None").finish().exits(0);
    finds(&mut env.doctor(""), "error integrity.shadowed-module", &["empty package"]);
    Ok(())
}

fn a_stale_dist_info_is_an_overlap_and_not_damage() -> Done {
    let env = with_sglang("import helper\n")?;
    env.install("helper 1.0", &[("helper/__init__.py", b"old = 1\n"), ("helper/gone.py", b"\n")]);
    env.install("helper 2.0", &[("helper/__init__.py", b"new = 2\n")]);
    env.delete("helper/gone.py");
    finds(
        &mut env.doctor(""),
        "note integrity.overwritten",
        &["the files in use are those of helper 2.0"],
    );
    Ok(())
}

fn ktransformers_stays_whoever_overwrites_it() -> Done {
    for rival in ["sglang-kernel", "kernels-of-a-stranger"] {
        let env = Env::empty()?;
        env.install("kt-kernel 0.7.2", &[("sgl_kernel/__init__.py", b"")]);
        env.install("ktransformers 0.7.2 kt-kernel", &[("sgl_kernel/ops.py", b"")]);
        let files: [(&str, &[u8]); 2] =
            [("sgl_kernel/__init__.py", b"a = 1\n"), ("sgl_kernel/ops.py", b"b = 1\n")];
        env.install(&format!("{rival} 0.4.10"), &files);
        let ran = finds(&mut env.doctor(""), "warning integrity.overwritten", &[]);
        let fix = ran.fix("integrity.overwritten").join("\n");
        assert!(fix.contains(&format!("uninstall --yes {rival}\n")), "{fix}");
        assert!(fix.contains("--no-deps ktransformers==0.7.2"), "{fix}");
    }
    Ok(())
}

fn a_source_build_is_not_judged_by_its_imports() -> Done {
    let env = with_sglang("import helper\n")?;
    finds(&mut env.doctor(""), "error import.missing-module", &["helper>=2"]);
    finds_nothing(&mut env.doctor("--for build"));
    Ok(())
}
