//! A pretend machine with GPUs, and real artifacts for it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::support::*;

/// The folder, for LD_LIBRARY_PATH, of the stand-in libcuda.
pub fn standin_cuda() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("standin-cuda");
        fs::create_dir_all(&folder).unwrap();
        let draft = tempfile::tempdir_in(&folder).unwrap();
        let [library, link] = ["libcuda.so.1", "libcuda.so"].map(|name| draft.path().join(name));
        // Cargo would build it unoptimised, and fifty times slower.
        let mut compile = Command::new("rustc");
        compile.args(["-O", "--edition=2024", "--crate-type=cdylib", "-Cpanic=abort", "-o"]);
        stdout_of(compile.arg(&library).arg(repository("tests/standin/cuda/lib.rs")));
        // cudarc tries the bare name first, and must not find a real driver under it.
        std::os::unix::fs::symlink("libcuda.so.1", &link).unwrap();
        for file in [library, link] {
            fs::rename(&file, folder.join(file.file_name().unwrap())).unwrap();
        }
        folder
    });
    &FOLDER
}

/// LD_LIBRARY_PATH for both stand-ins.
pub fn standin_path() -> OsString {
    std::env::join_paths([standin_cuda(), standin_nvml()]).unwrap()
}

pub struct Rig {
    pub sandbox: Sandbox,
    /// As KT_STANDIN_GPUS takes them.
    gpus: String,
}

impl Rig {
    pub fn new(gpus: &str) -> Self {
        Self { sandbox: Sandbox::new(), gpus: gpus.into() }
    }

    /// With a copy of the artifact that NVRTC 12.8 makes for one target, and no compiler.
    pub fn with_artifact(gpus: &str, target: &str) -> Result<Self, Skip> {
        let rig = Self::new(gpus);
        let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join("gpu-artifacts").join(target);
        let mut build = rig.sandbox.kt(&format!("build --arch {target} --artifacts"));
        build.arg(&kept).arg("--python").arg(real_env("healthy")?).finish().exits(0);
        stdout_of(Command::new("cp").arg("-r").arg(kept).arg(rig.artifacts()));
        Ok(rig)
    }

    pub fn artifacts(&self) -> PathBuf {
        self.sandbox.path("artifacts")
    }

    /// `kt` on this machine, reporting in JSON.
    pub fn kt(&self, words: &str) -> Command {
        let mut command = self.sandbox.kt(words);
        command.args(["--format", "json", "--artifacts"]).arg(self.artifacts());
        self.equip(&mut command);
        command
    }

    pub fn equip(&self, command: &mut Command) {
        command
            .env("LD_LIBRARY_PATH", standin_path())
            .env("KT_STANDIN_GPUS", &self.gpus)
            .env("KT_STANDIN_ARTIFACTS", self.artifacts())
            .env("KT_STANDIN_LAUNCHES", self.sandbox.path("launches"));
    }

    pub fn manifest(&self) -> Value {
        serde_json::from_slice(&fs::read(self.artifacts().join("manifest.json")).unwrap()).unwrap()
    }

    /// The `file` or the `ptx` of the first artifact.
    pub fn path_of(&self, part: &str) -> PathBuf {
        self.artifacts().join(self.manifest()["artifacts"][0][part]["name"].as_str().unwrap())
    }

    /// Puts other bytes in that part's place, as though the compiler had made them.
    pub fn replace(&self, part: &str, bytes: &[u8]) {
        fs::write(self.path_of(part), bytes).unwrap();
        let hash: String = Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect();
        let mut manifest = self.manifest();
        let entry = &mut manifest["artifacts"][0][part];
        (entry["size"], entry["sha256"]) = (bytes.len().into(), hash.into());
        self.sandbox.write("artifacts/manifest.json", manifest.to_string());
    }

    /// The kernels that the compiler listed for one target.
    pub fn compiled(&self, target: &str) -> BTreeSet<String> {
        let manifest = self.manifest();
        let mut artifacts = manifest["artifacts"].as_array().unwrap().iter();
        let artifact = artifacts.find(|artifact| artifact["target"] == target).unwrap();
        let kernels = artifact["kernels"].as_array().unwrap().iter();
        kernels.map(|kernel| kernel["name"].as_str().unwrap().into()).collect()
    }

    /// The kernels that the driver ran on GPUs of one SM.
    pub fn launched(&self, sm: &str) -> BTreeSet<String> {
        let log = fs::read_to_string(self.sandbox.path("launches")).unwrap_or_default();
        let prefix = format!("{sm} ");
        log.lines().filter_map(|line| line.strip_prefix(&prefix)).map(String::from).collect()
    }
}

/// Skips a test in which nothing must be built on the way, where kt would find a compiler.
pub fn without_toolkit() -> Done {
    let toolkit = ["/usr/local/cuda", "/opt/cuda", "/usr/bin/nvcc"].map(Path::new);
    match toolkit.iter().find(|path| path.exists()) {
        Some(path) => Err(Skip(format!("this machine has {}", path.display()))),
        None => Ok(()),
    }
}

/// Each back end of a `kt run`, as `cuda: pass`.
pub fn verdicts(ran: &Ran) -> Vec<String> {
    let report = ran.json();
    let line = |run: &Value| format!("{}: {}", run["backend"], run["verdict"]).replace('"', "");
    report["run"]["backends"].as_array().unwrap().iter().map(line).collect()
}
