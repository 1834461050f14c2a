//! kt.toml.

use serde_json::json;

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        settings_apply_and_flags_override_them,
        paths_are_relative_to_the_file,
        a_launch_command_is_a_string_or_a_list,
        a_waiver_unblocks_its_finding_alone,
        an_unused_waiver_is_reported,
        mistakes_are_refused_by_name,
        windows_editors_change_nothing,
        input_past_the_limits_is_refused,
    ]
}

fn doctor(sandbox: &Sandbox, settings: impl AsRef<[u8]>, words: &str) -> Ran {
    sandbox.write("kt.toml", settings);
    sandbox.kt(&format!("doctor --format json {words}")).finish()
}

fn settings_apply_and_flags_override_them() -> Done {
    let sandbox = Sandbox::new();
    let settings = "schema = 1\narch = [\"8.6\", \"sm_89\"]\nfail-on = \"warning\"\n";
    doctor(&sandbox, settings, "").exits(1).says("judged for sm86, sm89,");
    doctor(&sandbox, settings, "--arch 90a --fail-on error").exits(0).says("judged for sm90a,");
    doctor(&sandbox, "require = \"install\"", "").exits(1);
    doctor(&sandbox, "require = \"install\"", "--no-config").exits(0);
    Ok(())
}

fn paths_are_relative_to_the_file() -> Done {
    let sandbox = Sandbox::new();
    sandbox.venv()?;
    sandbox.write("ci/gpu.toml", "python = \"../env\"");
    sandbox.kt("doctor --config ci/gpu.toml").finish().says("env/bin/python");
    sandbox.kt("doctor --config absent.toml").finish().exits(2).says("absent.toml");
    Ok(())
}

fn a_launch_command_is_a_string_or_a_list() -> Done {
    let sandbox = Sandbox::new();
    sandbox.write("serve.sh", "python -m sglang.launch_server --model '/no such'\n");
    for settings in [
        r#"launch = "python -m sglang.launch_server --model '/no such'""#,
        r#"launch = ["python", "-m", "sglang.launch_server", "--model", "/no such"]"#,
        r#"launch-file = "serve.sh""#,
    ] {
        let finding = doctor(&sandbox, settings, "").exits(1).finding("model.not-found");
        assert!(finding["message"].as_str().unwrap().contains("/no such"), "{finding}");
    }
    Ok(())
}

fn a_waiver_unblocks_its_finding_alone() -> Done {
    let sandbox = Sandbox::new();
    let waiver = "require = [\"install\"]\n[[waive]]\nid = \"packages.not-installed\"\nreason = \"base image\"\n";
    let ran = doctor(&sandbox, waiver, "").exits(0);
    assert_eq!(ran.finding("packages.not-installed")["waived"], "base image");
    assert!(!ran.ids("note").contains(&"config.unused-waiver".into()));
    doctor(&sandbox, format!("{waiver}subject = \"torch\""), "")
        .exits(1)
        .finding("config.unused-waiver");
    Ok(())
}

fn an_unused_waiver_is_reported() -> Done {
    let sandbox = Sandbox::new();
    let waiving =
        |id| doctor(&sandbox, format!("[[waive]]\nid = \"{id}\"\nreason = \"x\""), "").exits(0);
    assert_eq!(
        waiving("cpu.no-avx2").finding("config.unused-waiver")["subject"],
        json!("cpu.no-avx2")
    );
    waiving("gpu.non").says("the nearest is gpu.none");
    // The doctor cannot tell whether `kt run` still needs this one.
    assert!(!waiving("smoke.crash").ids("note").contains(&"config.unused-waiver".into()));
    Ok(())
}

fn mistakes_are_refused_by_name() -> Done {
    let sandbox = Sandbox::new();
    for (settings, complaint) in [
        ("pyhton = \"x\"", "unknown key `pyhton`; did you mean `python`?"),
        ("fail_on = \"warning\"", "did you mean `fail-on`?"),
        ("[[waivers]]\nid = \"a\"", "did you mean `waive`?"),
        ("[[waive]]\nid = \"a\"\nreson = \"b\"", "did you mean `reason`?"),
        ("[[waive]]\nid = \"a\"\nreason = \"b\"\narch = \"89\"", "move it above"),
        ("[[waive]]\nid = \"a\"\nreason = \" \"", "needs a reason"),
        ("arch = 8.9", "a quoted string"),
        ("arch = \"4090\"", "`arch`: `4090` is not a GPU architecture"),
        ("require = \"cpu\"", "not \"cpu\""),
        ("\npython = C:\\env", "line 2"),
        ("schema = 2\nnew-key = 1", "reads schema = 1, not 2"),
    ] {
        doctor(&sandbox, settings, "").exits(2).says("kt.toml").says(complaint);
    }
    Ok(())
}

fn windows_editors_change_nothing() -> Done {
    let sandbox = Sandbox::new();
    let settings = "# 配置\narch = \"sm89\"\n[[waive]]\nid = \"packages.not-installed\"\nreason = \"基础镜像\"\n";
    let clean = doctor(&sandbox, settings, "").exits(0).says("基础镜像").json();
    for saved in as_windows_saves(settings) {
        assert_eq!(doctor(&sandbox, saved, "").json()["findings"], clean["findings"]);
    }
    Ok(())
}

fn input_past_the_limits_is_refused() -> Done {
    let sandbox = Sandbox::new();
    doctor(&sandbox, format!("arch = {}", "[".repeat(100_000)), "").exits(2).says("kt.toml");
    for endless in ["--config /dev/zero", "--no-config --from /dev/zero"] {
        sandbox
            .kt_within_memory(256, &format!("doctor {endless}"))
            .finish()
            .exits(2)
            .says("larger than the limit");
    }
    sandbox.write("deep.json", format!("{{\"schema\": 1, \"cpu\": {}", "[".repeat(1_000_000)));
    sandbox
        .kt_within_memory(256, "doctor --no-config --from deep.json")
        .finish()
        .exits(2)
        .says("deep.json");
    Ok(())
}
