//! The Python environment: one short probe of the interpreter, and the rest read from disk.

mod distributions;
mod locate;
mod requirements;
mod torch;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use pep440_rs::Version;
use serde::{Deserialize, Serialize};

pub use crate::formats::requirement::Dependency;
pub use distributions::Distribution;
pub use torch::Torch;

use super::{Fact, Vars};
use crate::formats::text;
use crate::process;
use crate::report::Installer;

const PROBE: &str = include_str!("../../../probes/interpreter.py");
const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Python {
    pub executable: String,
    pub implementation: String,
    /// `3.11.7`.
    pub version: String,
    pub prefix: String,
    pub base_prefix: String,
    /// `sys.path` after PYTHONPATH and .pth files, without the current folder.
    pub search_path: Vec<String>,
    pub stdlib: String,
    pub site_packages: String,
    /// The user's own site folder, where this interpreter reads it.
    pub user_site: Option<String>,
    /// Where Python.h belongs.
    pub include: String,
    pub extension_suffixes: Vec<String>,
    /// The modules that are compiled into the interpreter.
    #[serde(skip_serializing)]
    pub builtin_modules: Vec<String>,
    pub has_pip: bool,
    /// The distribution's own Python, which installers refuse to change (PEP 668).
    pub externally_managed: bool,
    pub installer: Installer,
    /// The program that manages this environment, if it is a conda one.
    pub conda: Option<String>,
    /// In the order of the search path; a name may come twice.
    pub distributions: Vec<Distribution>,
    pub torch: Fact<Torch>,
}

impl Python {
    /// The distribution that Python finds under this normalised name.
    pub fn distribution(&self, name: &str) -> Option<&Distribution> {
        self.distributions.iter().find(|distribution| distribution.name == name)
    }

    pub fn version_of(&self, name: &str) -> Option<Version> {
        self.distribution(name)?.parsed_version()
    }

    /// The installed distribution that meets this requirement.
    pub fn matching(&self, wanted: &Dependency) -> Option<&Distribution> {
        let meets =
            |found: &&Distribution| found.parsed_version().is_some_and(|v| wanted.allows(&v));
        self.distribution(&wanted.name).filter(meets)
    }

    /// `(3, 11)`.
    pub fn minor_version(&self) -> (u32, u32) {
        let mut parts = self.version.split('.').map(|part| part.parse().unwrap_or(0));
        (parts.next().unwrap_or(0), parts.next().unwrap_or(0))
    }

    /// The interpreter, to run.
    pub fn program(&self) -> PathBuf {
        text::to_path(&self.executable)
    }

    /// The search path, to read from.
    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.search_path.iter().map(|entry| text::to_path(entry))
    }

    /// A command that runs a probe in this interpreter, under the variables of the survey.
    pub fn probe(&self, source: &str, vars: &Vars) -> std::process::Command {
        let mut command = process::python(self.program(), source);
        command.envs(vars.iter().map(|(name, value)| (name, text::to_path(value))));
        command
    }

    pub fn is_venv(&self) -> bool {
        self.prefix != self.base_prefix
    }
}

/// `named` is `--python`, and must exist. `launched` is the launch command's own interpreter.
pub fn survey(named: Option<&Path>, launched: Option<&Path>, vars: &Vars) -> Result<Fact<Python>> {
    let Some(interpreter) = locate::interpreter(named, launched)? else { return Ok(Fact::Absent) };
    let described = describe(&interpreter, vars);
    Ok(described.map_err(|cause| format!("{} {cause}", interpreter.display())).into())
}

fn describe(interpreter: &Path, vars: &Vars) -> Result<Python, String> {
    let mut command = process::python(interpreter, PROBE);
    command.envs(vars.iter().map(|(name, value)| (name, text::to_path(value))));
    let finished = process::run(&mut command, DEADLINE);
    let mut python: Python =
        finished.map_err(|error| format!("could not start: {error}"))?.reply()?;
    python.distributions = distributions::installed(&python);
    python.torch = torch::survey(&python);
    python.installer = installer(&python);
    python.conda = conda(&python);
    Ok(python)
}

fn installer(python: &Python) -> Installer {
    let beside = python.program().with_file_name("uv");
    let on_path = which::which("uv").ok().map(|_| "uv".to_owned());
    let uv = on_path.or_else(|| beside.is_file().then(|| text::of_path(beside)));
    let by = |name: &str| python.distributions.iter().filter(|d| d.installer == name).count();
    match uv {
        Some(uv) if !python.has_pip || by("uv") > by("pip") => Installer::Uv(uv),
        _ if python.has_pip => Installer::Pip,
        _ => Installer::Missing,
    }
}

fn conda(python: &Python) -> Option<String> {
    text::to_path(&python.prefix).join("conda-meta").is_dir().then(|| {
        let found =
            ["conda", "mamba", "micromamba"].into_iter().find(|name| which::which(name).is_ok());
        found.unwrap_or("conda").to_owned()
    })
}
