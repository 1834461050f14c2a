//! Runs the real binary in a folder, home and cache of its own.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

use super::{SITE_PACKAGES, Skip, real_env, stdout_of, test_cache};

pub const KT: &str = env!("CARGO_BIN_EXE_kt-preflight");

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        // Beside the real environments, so that they can be copied as hard links.
        let parent = test_cache().join("scratch");
        std::fs::create_dir_all(&parent).unwrap();
        Self(TempDir::new_in(parent).unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a new file, so that a hard link in its place is left alone.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let _ = std::fs::remove_file(&path);
        std::fs::write(&path, content).unwrap();
        path
    }

    /// An executable shell script.
    pub fn script(&self, name: &str, body: &str) -> PathBuf {
        // Copied by another process: a descriptor of ours, leaked to a fork, would make it busy.
        let draft = self.write(format!("{name}.draft"), format!("#!/bin/sh\n{body}\n"));
        std::fs::set_permissions(&draft, std::fs::Permissions::from_mode(0o755)).unwrap();
        stdout_of(Command::new("cp").arg("--remove-destination").arg(&draft).arg(self.path(name)));
        std::fs::remove_file(draft).unwrap();
        self.path(name)
    }

    /// An empty virtual environment named `env`, and its site-packages.
    pub fn venv(&self) -> Result<(PathBuf, PathBuf), Skip> {
        let env = self.path("env");
        let python = super::cached("tools/bin/python")?;
        stdout_of(Command::new(python).args(["-m", "venv", "--without-pip"]).arg(&env));
        Ok((env.clone(), env.join(SITE_PACKAGES)))
    }

    /// Records a distribution in the `venv`, as `name version` and its Requires-Dist lines.
    pub fn declare(&self, package: &str, requires: &[&str]) {
        let (name, version) = package.split_once(' ').unwrap();
        let requires: String =
            requires.iter().map(|line| format!("Requires-Dist: {line}\n")).collect();
        let info = format!("env/{SITE_PACKAGES}/{}-{version}.dist-info", name.replace('-', "_"));
        self.write(
            format!("{info}/METADATA"),
            format!("Name: {name}\nVersion: {version}\n{requires}"),
        );
        self.write(format!("{info}/RECORD"), "");
    }

    /// Saves a snapshot that has these fields, and returns `kt doctor --from` it with these words.
    pub fn doctor_from(&self, mut snapshot: Value, words: &str) -> Command {
        snapshot["schema"] = 1.into();
        self.write("snapshot.json", snapshot.to_string());
        self.kt(&format!("doctor --from snapshot.json {words}"))
    }

    /// A real environment to break, as hard links: delete or replace its files, never edit them.
    pub fn copy_of_env(&self, name: &str) -> Result<PathBuf, Skip> {
        stdout_of(Command::new("cp").arg("-al").arg(real_env(name)?).arg(self.path(name)));
        Ok(self.path(name))
    }

    /// Any program, with none of the caller's variables and only the system's PATH.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env_clear();
        command.env("HOME", self.path("home")).env("PATH", "/usr/bin:/bin");
        command
    }

    /// `kt` with these words, which are split at spaces. Add paths with `arg`.
    pub fn kt(&self, words: &str) -> Command {
        let mut command = self.command(KT);
        command.args(words.split_whitespace());
        command
    }

    /// As `kt`, under a cap on its address space.
    pub fn kt_within_memory(&self, mib: u64, words: &str) -> Command {
        let mut command = self.command("prlimit");
        command.arg(format!("--as={}", mib << 20)).arg(KT).args(words.split_whitespace());
        command
    }
}

/// The text with CRLF, as UTF-8 with a byte-order mark and as both kinds of UTF-16.
pub fn as_windows_saves(text: &str) -> [Vec<u8>; 3] {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    [text.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
}

pub trait Finish {
    fn finish(&mut self) -> Ran;
}

impl Finish for Command {
    fn finish(&mut self) -> Ran {
        self.output().unwrap().into()
    }
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl std::fmt::Display for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "exit {:?}\n{}\n{}", self.code, self.stdout, self.stderr)
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// Asserts that standard output or error holds this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "no `{text}` in {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }

    /// The ids of the JSON report's findings of one severity.
    #[track_caller]
    pub fn ids(&self, severity: &str) -> Vec<String> {
        let report = self.json();
        let findings = report["findings"].as_array().unwrap().iter();
        let matching = findings.filter(|finding| finding["severity"] == severity);
        matching.map(|finding| finding["id"].as_str().unwrap().into()).collect()
    }

    /// The commands of a finding's fix, each joined by spaces.
    #[track_caller]
    pub fn fix(&self, id: &str) -> Vec<String> {
        let commands: Vec<Vec<String>> =
            serde_json::from_value(self.finding(id)["fix"]["commands"].clone()).unwrap();
        commands.iter().map(|argv| argv.join(" ")).collect()
    }

    /// The JSON report's first finding with this id.
    #[track_caller]
    pub fn finding(&self, id: &str) -> Value {
        let report = self.json();
        let found =
            report["findings"].as_array().unwrap().iter().find(|finding| finding["id"] == id);
        found
            .unwrap_or_else(|| panic!("no {id} in {:#}\n{}", report["findings"], self.stderr))
            .clone()
    }
}
