//! The options that several commands share, and their resolution into one `Request`.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::Args;

use crate::arch::parse_targets;
use crate::config;
use crate::fleet::store;
use crate::request::{LaunchSource, Purpose, Request, Requirement};
use crate::survey::Snapshot;

/// A group of options, which overrides what kt.toml put in the request.
pub trait Flags {
    fn apply(&self, request: &mut Request) -> Result<()>;
}

/// The request of these groups, applied in order: `Config` goes first, and `Saved` second.
pub fn resolve(groups: &[&dyn Flags]) -> Result<Request> {
    let mut request = Request::default();
    for group in groups {
        group.apply(&mut request)?;
    }
    request.intent.python_named = request.python.is_some();
    request.intent.launch_given = request.launch.is_some();
    Ok(request)
}

fn replace<T: Clone>(slot: &mut Option<T>, flag: &Option<T>) {
    if flag.is_some() {
        slot.clone_from(flag);
    }
}

#[derive(Args)]
pub struct Config {
    /// Read settings from this file [default: ./kt.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Ignore ./kt.toml
    #[arg(long, conflicts_with = "config")]
    no_config: bool,
}

impl Flags for Config {
    fn apply(&self, request: &mut Request) -> Result<()> {
        let usual =
            Some(Path::new(config::FILE_NAME)).filter(|path| !self.no_config && path.exists());
        if let Some(path) = self.config.as_deref().or(usual) {
            *request = config::load(path)?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Python {
    /// An interpreter or an environment's folder [default: the active environment, ./.venv, then PATH]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
}

impl Flags for Python {
    fn apply(&self, request: &mut Request) -> Result<()> {
        replace(&mut request.python, &self.python);
        Ok(())
    }
}

#[derive(Args)]
pub struct Arch {
    /// Targets, comma-separated: sm89, 8.9, sm90a, avx2, avx512, amx, native
    #[arg(long, value_name = "LIST")]
    arch: Vec<String>,
}

impl Flags for Arch {
    fn apply(&self, request: &mut Request) -> Result<()> {
        if !self.arch.is_empty() {
            request.intent.targets =
                parse_targets(&self.arch).map_err(|why| anyhow!("--arch: {why}"))?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Model {
    /// A model folder, a GGUF file, or an id in the local Hugging Face cache
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// The --kt-method to load it with
    #[arg(long, value_name = "NAME")]
    method: Option<String>,
}

impl Flags for Model {
    fn apply(&self, request: &mut Request) -> Result<()> {
        if self.model.is_some() {
            // A model on the command line replaces kt.toml's whole workload.
            request.launch = None;
        }
        replace(&mut request.model, &self.model);
        replace(&mut request.intent.method, &self.method);
        Ok(())
    }
}

#[derive(Args)]
pub struct Launch {
    /// A script that holds the launch command
    #[arg(long, value_name = "FILE", conflicts_with = "launch_command")]
    launch_file: Option<PathBuf>,
    /// The server's launch command. It is parsed, never run
    #[arg(last = true, value_name = "LAUNCH COMMAND")]
    launch_command: Vec<String>,
}

impl Flags for Launch {
    fn apply(&self, request: &mut Request) -> Result<()> {
        let words = (!self.launch_command.is_empty()).then(|| self.launch_command.clone());
        let given =
            self.launch_file.clone().map(LaunchSource::File).or(words.map(LaunchSource::Words));
        replace(&mut request.launch, &given);
        Ok(())
    }
}

#[derive(Args)]
pub struct Artifacts {
    /// Where kernel artifacts and their manifest.json live [default: the XDG cache]
    #[arg(long, value_name = "DIR")]
    artifacts: Option<PathBuf>,
}

impl Flags for Artifacts {
    fn apply(&self, request: &mut Request) -> Result<()> {
        replace(&mut request.artifacts, &self.artifacts);
        Ok(())
    }
}

#[derive(Args)]
pub struct Saved {
    /// Judge a saved snapshot in place of this machine
    #[arg(long, value_name = "FILE", conflicts_with = "python")]
    from: Option<PathBuf>,
}

impl Flags for Saved {
    fn apply(&self, request: &mut Request) -> Result<()> {
        if self.from.is_some() {
            // kt.toml's paths belong to this machine, and the snapshot has its own.
            (request.python, request.model, request.launch, request.source) =
                (None, None, None, None);
            request.deep = false;
            request.from.clone_from(&self.from);
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Save {
    /// Write the snapshot, masked for pasting in public. {host} in the name becomes the host's name, {node} a hash of it
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

impl Save {
    pub fn write(&self, snapshot: &Snapshot) -> Result<()> {
        self.save.as_ref().map_or(Ok(()), |pattern| store::save(snapshot, pattern))
    }
}

#[derive(Args)]
pub struct Examination {
    /// What the machine should be ready for [default: serve]
    #[arg(long = "for", value_name = "PURPOSE")]
    purpose: Option<Purpose>,
    /// The KTransformers checkout that is about to be compiled; implies --for build
    #[arg(long, value_name = "CHECKOUT")]
    source: Option<PathBuf>,
    /// Really import each component in a child, and check every file's hash
    #[arg(long)]
    deep: bool,
}

impl Flags for Examination {
    fn apply(&self, request: &mut Request) -> Result<()> {
        replace(&mut request.source, &self.source);
        let implied = self.source.as_ref().map(|_| Purpose::Build);
        replace(&mut request.intent.purpose, &self.purpose.or(implied));
        request.deep |= self.deep;
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum FailOn {
    Error,
    Warning,
}

#[derive(Args)]
pub struct Strictness {
    /// The mildest finding that blocks [default: error]
    #[arg(long, value_name = "SEVERITY")]
    fail_on: Option<FailOn>,
    /// What must be there, comma-separated
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    require: Vec<Requirement>,
}

impl Flags for Strictness {
    fn apply(&self, request: &mut Request) -> Result<()> {
        if let Some(severity) = self.fail_on {
            request.policy.fail_on_warning = severity == FailOn::Warning;
        }
        if !self.require.is_empty() {
            request.intent.require.clone_from(&self.require);
        }
        Ok(())
    }
}
