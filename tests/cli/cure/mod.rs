//! `kt doctor --fix`, with the real pip and uv, on small wheels that the tests make.

mod real;

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

pub fn tests() -> Vec<Test> {
    let own = tests![
        without_a_terminal_it_only_prints,
        on_a_terminal_it_asks,
        uv_mends_and_the_way_back_works,
        pip_mends_and_the_way_back_works,
        a_failed_install_is_reported_and_changes_nothing,
        nothing_changes_unless_the_list_is_saved,
        a_file_that_is_damaged_in_uvs_cache_too_is_restored,
    ];
    own.into_iter().chain(real::tests()).collect()
}

const MAKE_WHEELS: &str = r#"
import base64, hashlib, zipfile
for name, version, requires in [
    ("kt_kernel", "0.7.2", ["helper>=2"]), ("helper", "1.0", []), ("helper", "2.0", ["extra"]), ("extra", "1.0", []),
]:
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": f"VERSION = '{version}'\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            + "".join(f"Requires-Dist: {other}\n" for other in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    digest = lambda text: base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
    record = "".join(f"{path},sha256={digest(text)},{len(text)}\n" for path, text in files.items())
    files[f"{info}/RECORD"] = record + f"{info}/RECORD,,\n"
    with zipfile.ZipFile(f"wheels/{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
"#;

/// An environment whose kt-kernel needs a newer `helper`, and a folder of wheels as its only index.
struct Patient {
    sandbox: Sandbox,
    env: PathBuf,
    site: PathBuf,
    with_uv: bool,
}

impl Patient {
    fn new(with_uv: bool) -> Result<Self, Skip> {
        let sandbox = Sandbox::new();
        let (env, site) = sandbox.venv()?;
        sandbox.write("wheels/.keep", "");
        sandbox.write("uv.toml", "no-index = true\nfind-links = [\"wheels\"]\n");
        let patient = Self { sandbox, env, site, with_uv };
        let python = patient.env.join("bin/python");
        stdout_of(patient.command(&python).args(["-c", MAKE_WHEELS]));
        let mut install = if with_uv {
            let mut uv = patient.command(program("uv")?);
            uv.args(["pip", "install", "--python", "env"]);
            uv
        } else {
            stdout_of(patient.command(&python).args(["-m", "ensurepip"]));
            let mut pip = patient.command(&python);
            pip.args(["-m", "pip", "install"]);
            pip
        };
        stdout_of(install.args(["--no-deps", "kt-kernel", "helper==1.0"]));
        Ok(patient)
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.sandbox.command(program);
        command.env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", self.sandbox.path("wheels"));
        if self.with_uv {
            command.env("PATH", path_with_uv());
        }
        command
    }

    fn fix(&self, words: &str) -> Command {
        let mut command = self.command(KT);
        command.args(["doctor", "--fix", "--python", "env"]).args(words.split_whitespace());
        command
    }

    fn has(&self, distribution: &str) -> bool {
        self.site.join(format!("{distribution}.dist-info")).exists()
    }
}

fn path_with_uv() -> String {
    format!("/usr/bin:/bin:{}", test_cache().join("tools/bin").display())
}

fn commands(list: &Value) -> Vec<Vec<String>> {
    serde_json::from_value(list.clone()).unwrap()
}

fn without_a_terminal_it_only_prints() -> Done {
    let patient = Patient::new(true)?;
    patient.fix("").finish().says("add --yes").says("'helper>=2'");
    let fix = patient.fix("--format json").finish().json()["fix"].take();
    assert_eq!(fix["state"], "planned");
    assert_eq!(commands(&fix["planned"]).len(), 1);
    assert!(patient.has("helper-1.0") && !patient.sandbox.path("home/.local/state").exists());
    Ok(())
}

fn on_a_terminal_it_asks() -> Done {
    const ANSWER: &str = "import os, pty, subprocess, sys; ours, theirs = pty.openpty(); \
        os.write(ours, sys.argv[1].encode() + b'\\n'); subprocess.run(sys.argv[2:], stdin=theirs)";
    let patient = Patient::new(true)?;
    for (answer, version) in [("", "helper-1.0"), ("no", "helper-1.0"), ("Y", "helper-2.0")] {
        let mut terminal = patient.command(patient.env.join("bin/python"));
        terminal.args(["-c", ANSWER, answer, KT, "doctor", "--fix", "--python", "env"]);
        terminal.finish().says("Apply it? [y/N]");
        assert!(patient.has(version), "after {answer:?}");
    }
    Ok(())
}

fn mends_and_goes_back(patient: &Patient) {
    let ran = patient
        .fix("--yes --format json")
        .env("PIP_TARGET", patient.sandbox.path("elsewhere"))
        .finish();
    let fix = ran.json()["fix"].take();
    assert_eq!(fix["state"], "applied", "{ran}");
    assert_eq!(fix["mended"][0]["id"], "packages.version-conflict");
    assert!(
        patient.has("helper-2.0")
            && patient.has("extra-1.0")
            && !patient.sandbox.path("elsewhere").exists()
    );
    assert_eq!(patient.fix("--yes --format json").finish().json()["fix"]["state"], "nothing-to-do");

    for argv in commands(&fix["way_back"]) {
        stdout_of(patient.command(&argv[0]).args(&argv[1..]));
    }
    assert!(patient.has("helper-1.0") && !patient.has("extra-1.0"));
}

fn uv_mends_and_the_way_back_works() -> Done {
    mends_and_goes_back(&Patient::new(true)?);
    Ok(())
}

fn pip_mends_and_the_way_back_works() -> Done {
    mends_and_goes_back(&Patient::new(false)?);
    Ok(())
}

fn a_failed_install_is_reported_and_changes_nothing() -> Done {
    let patient = Patient::new(true)?;
    std::fs::remove_file(patient.sandbox.path("wheels/helper-2.0-py3-none-any.whl")).unwrap();
    let ran =
        patient.fix("--yes").finish().says("The fix failed").says("packages.version-conflict");
    assert!(matches!(ran.code, Some(1 | 3)) && patient.has("helper-1.0"), "{ran}");
    Ok(())
}

fn nothing_changes_unless_the_list_is_saved() -> Done {
    let patient = Patient::new(true)?;
    let file = patient.sandbox.write("state", "");
    patient.fix("--yes").env("XDG_STATE_HOME", file).finish().exits(2).says("nothing was changed");
    assert!(patient.has("helper-1.0"));
    Ok(())
}

fn a_file_that_is_damaged_in_uvs_cache_too_is_restored() -> Done {
    let patient = Patient::new(true)?;
    let module = patient.site.join("kt_kernel/__init__.py");
    std::fs::write(&module, "").unwrap();
    let ran = patient.fix("--yes").finish();
    assert_eq!(std::fs::read_to_string(module).unwrap(), "VERSION = '0.7.2'\n", "{ran}");
    Ok(())
}
