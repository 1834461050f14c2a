//! --save, --from and kt diff.

use serde_json::{Value, json};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    tests![
        a_snapshot_gives_the_findings_of_its_machine,
        a_snapshot_is_safe_to_paste,
        the_file_is_named_by_node_without_telling_the_host,
        a_snapshot_of_the_first_release_still_opens,
        what_is_no_snapshot_is_refused_by_its_kind,
        two_snapshots_show_what_changed,
        the_odd_nodes_stand_out_of_hundreds,
    ]
}

const FIRST_RELEASE: &str = "fixtures/snapshots/schema-1.json";

fn a_snapshot_gives_the_findings_of_its_machine() -> Done {
    let sandbox = Sandbox::new();
    let home = regex::Regex::new(r"/home/[\w.-]+").unwrap();
    for env in ["healthy", "readme-install", "sglkernel-abi", "sglang-over-kt"] {
        let mut doctor = sandbox.kt("doctor --format json --arch sm89 --save saved.json --python");
        let live = doctor.arg(real_env(env)?).finish();
        let saved = sandbox.kt("doctor --format json --from saved.json").env("PATH", "").finish();
        let findings =
            |ran: &Ran| home.replace_all(&ran.json()["findings"].to_string(), "").into_owned();
        assert_eq!((saved.code, findings(&saved)), (live.code, findings(&live)), "{env}");
        assert!(sandbox.path("saved.json").metadata().unwrap().len() < 256 << 10);
    }
    Ok(())
}

fn a_snapshot_is_safe_to_paste() -> Done {
    let sandbox = Sandbox::new();
    let (env, _) = sandbox.venv()?;
    sandbox.declare("kt-kernel 0.7.2", &[]);
    let origin = json!({"url": "https://maria:hunter2@example.com/kt.git"}).to_string();
    sandbox.write(format!("env/{SITE_PACKAGES}/kt_kernel-0.7.2.dist-info/direct_url.json"), origin);
    let home = env.parent().unwrap();
    let launch = "-- HF_TOKEN=hunter2 python -m sglang.launch_server --model /scratch/maria/m --api-key hunter2 --host 10.9.8.7";
    let mut doctor = sandbox
        .kt(&format!("doctor --python env --save saved.json --report markdown=bug.md {launch}"));
    doctor.env("HOME", home).env("USER", "maria").env("LD_LIBRARY_PATH", standin_nvml());
    doctor.envs([("KT_STANDIN_GPUS", "86,120"), ("CUDA_VISIBLE_DEVICES", "GPU-00000002")]);
    doctor.envs([
        ("AWS_SESSION", "hunter2"),
        ("SGLANG_API_KEY", "hunter2"),
        ("SGLANG_HOST_IP", "10.9.8.7"),
    ]);
    doctor.finish().exits(1);

    for name in ["saved.json", "bug.md"] {
        let text = std::fs::read_to_string(sandbox.path(name)).unwrap();
        for private in [home.to_str().unwrap(), "maria", "hunter2", "GPU-0000000", "10.9.8.7"] {
            assert!(!text.contains(private), "{private} in {text}");
        }
    }
    sandbox.kt("doctor --from saved.json").finish().says("(sm120, 24.0 GiB); 1 hidden");
    Ok(())
}

fn the_file_is_named_by_node_without_telling_the_host() -> Done {
    let sandbox = Sandbox::new();
    let host = stdout_of(std::process::Command::new("uname").arg("-n"));
    for pattern in ["a/{node}.json", "a/{node}.json", "b/{host}.json"] {
        sandbox.kt(&format!("doctor --save {pattern}")).finish().exits(0);
    }
    let names: Vec<_> =
        sandbox.path("a").read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    let hashed = regex::Regex::new(r"^[0-9a-f]{8}\.json$").unwrap();
    assert!(matches!(&names[..], [name] if hashed.is_match(name.to_str().unwrap())), "{names:?}");
    assert!(sandbox.path(format!("b/{}.json", host.trim())).exists());
    sandbox.kt("diff a b --fail-on warning").finish().exits(0).says("all alike");
    Ok(())
}

/// Whether `new` still holds all that `old` held.
fn keeps(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), _) => {
            old.iter().all(|(key, value)| key == "kt" || keeps(value, &new[key]))
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(a, b)| keeps(a, b))
        }
        _ => old == new,
    }
}

fn a_snapshot_of_the_first_release_still_opens() -> Done {
    let sandbox = Sandbox::new();
    let text = std::fs::read_to_string(repository(FIRST_RELEASE)).unwrap();
    let pasted = format!("```json\n{text}```\n");
    for saved in as_windows_saves(&text).into_iter().chain([text.clone().into(), pasted.into()]) {
        sandbox.write("old.json", saved);
        let ran =
            sandbox.kt("doctor --format json --from old.json --save new.json").finish().exits(1);
        assert!(ran.ids("error").contains(&"abi.undefined-symbol".into()), "{ran}");
        let rewritten =
            serde_json::from_slice(&std::fs::read(sandbox.path("new.json")).unwrap()).unwrap();
        assert!(keeps(&serde_json::from_str(&text).unwrap(), &rewritten));
    }
    Ok(())
}

fn what_is_no_snapshot_is_refused_by_its_kind() -> Done {
    let sandbox = Sandbox::new();
    let report = sandbox.kt("doctor --format json").finish().stdout;
    for (content, complaint) in [
        (&*report, "it is a report"),
        (r#"{"schema": 2, "cpu": 7}"#, "a later kt wrote it"),
        (r#"{"schema": 1, "artifacts": []}"#, "it is not a snapshot"),
        (r#"{"schema": 1, "cpu": {"pres"#, "not a whole JSON object"),
        (r#"{"schema": 1, "cpu": {"present": {"cores": "many"}}}"#, "line 1"),
    ] {
        sandbox.write("bad.json", content);
        sandbox.kt("doctor --from bad.json").finish().exits(2).says("bad.json").says(complaint);
    }
    Ok(())
}

fn node(torch: &str, driver: &str, jitter: u64) -> String {
    let memory = json!({"total": (512u64 << 30) + jitter * 4096, "available": jitter << 30});
    let card = json!({"name": "RTX 4090", "sm": "sm89", "uuid": format!("GPU-{jitter}"), "free_memory": jitter});
    let packages = json!([{"name": "kt-kernel", "version": "0.7.2", "requires": ["torch==2.9.1"]}, {"name": "torch", "version": torch}]);
    json!({
        "schema": 1,
        "cpu": {"present": {"features": ["avx2"], "memory": memory}},
        "gpu": {"present": {"driver": {"version": driver, "cuda": "12.8"}, "devices": [card]}},
        "python": {"present": {"distributions": packages}},
    })
    .to_string()
}

fn two_snapshots_show_what_changed() -> Done {
    let sandbox = Sandbox::new();
    sandbox.write("yesterday.json", node("2.9.1", "570.1", 1));
    sandbox.write("today.json", node("2.10.0", "570.1", 2));
    let report =
        sandbox.kt("diff yesterday.json today.json --format json").finish().exits(0).json();
    assert_eq!(
        report["groups"][1]["differences"],
        json!([
            {"fact": "finding packages.version-conflict", "baseline": null, "value": "warning (torch)"},
            {"fact": "package torch", "baseline": "2.9.1", "value": "2.10.0"},
        ])
    );
    sandbox.kt("diff yesterday.json today.json --fail-on warning").finish().exits(1).says("2.10.0");
    sandbox.kt("diff today.json").finish().exits(2).says("at least two");
    sandbox.kt("diff today.json absent.json").finish().exits(2).says("absent.json");
    Ok(())
}

fn the_odd_nodes_stand_out_of_hundreds() -> Done {
    let sandbox = Sandbox::new();
    for index in 0..200 {
        let driver = if index % 150 == 0 { "535.1" } else { "570.1" };
        let torch = if index == 77 { "2.10.0" } else { "2.9.1" };
        sandbox.write(format!("fleet/{index:03}.json"), node(torch, driver, index));
    }
    let groups = &sandbox.kt("diff fleet --format json").finish().exits(0).json()["groups"];
    assert_eq!(groups[0]["machines"].as_array().unwrap().len(), 197);
    assert_eq!(groups[1]["machines"], json!(["fleet/000.json", "fleet/150.json"]));
    assert_eq!(groups[1]["differences"][0]["fact"], "gpu driver");
    assert_eq!((&groups[2]["machines"], &groups[3]), (&json!(["fleet/077.json"]), &Value::Null));
    Ok(())
}
