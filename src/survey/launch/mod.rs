//! The launch command, and what on this machine it refers to.

mod ports;
mod user_config;
mod yaml;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, Serializer};

pub use user_config::UserConfig;

use super::model::Model;
use super::{Fact, Snapshot, vars};
use crate::formats::launch::{Argument, Command, flags, parse_script};
use crate::formats::text;
use crate::request::{LaunchSource, Request};

const MAX_SCRIPT_BYTES: u64 = 1 << 20;
/// sglang has about 350 flags in all.
const MAX_ARGUMENTS: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    #[serde(serialize_with = "with_listed_variables")]
    pub command: Command,
    /// What `--kt-weight-path` names, where that is not the model's own folder.
    pub cpu_weights: Option<Model>,
    /// The command's port, if a program listens on it, and the busy ones that follow it.
    pub busy_ports: Vec<u16>,
    /// The old stack's `~/.ktransformers/config.yaml`.
    pub user_config: Option<UserConfig>,
}

/// A script can export anything, and snapshots get pasted in public.
fn with_listed_variables<S: Serializer>(
    command: &Command,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut command = command.clone();
    command.variables.retain(|name, _| vars::is_kept(name));
    command.serialize(serializer)
}

pub fn survey(request: &Request, _snapshot: &Snapshot) -> Result<Fact<Launch>> {
    let Some(mut command) = command(request)? else { return Ok(Fact::Absent) };
    command.from_config = config_arguments(&command)?;

    Ok(Fact::Present(Launch::of(command, request.from.is_none())))
}

impl Launch {
    /// `runs_here` is false for a saved machine, whose ports and home folder are not this one's.
    pub fn of(command: Command, runs_here: bool) -> Self {
        let [model, weights] = [flags::MODEL, flags::WEIGHT_PATH]
            .map(|flag| flag.text(&command).given().map(Path::new));
        let is_old = command.entry.is_old_stack();
        Self {
            cpu_weights: (model != weights)
                .then(|| Model::named_by(&command, flags::WEIGHT_PATH))
                .flatten(),
            busy_ports: if runs_here { ports::busy_ports(&command) } else { Vec::new() },
            user_config: (runs_here && is_old).then(UserConfig::read).flatten(),
            command,
        }
    }
}

/// What a launch command says before its program's own flags.
#[derive(Default)]
pub struct Preamble {
    pub vars: Vec<(String, String)>,
    /// The interpreter, where the command names one by path.
    pub interpreter: Option<PathBuf>,
}

pub fn preamble(request: &Request) -> Result<Preamble> {
    let Some(command) = command(request)? else { return Ok(Preamble::default()) };
    let folder = Path::new(command.directory.as_deref().unwrap_or_default());
    let known = |(name, value): (&String, &Option<String>)| {
        let value = value.as_ref().filter(|value| !command.unexpanded.contains(*value))?;
        Some((name.clone(), value.clone()))
    };
    Ok(Preamble {
        vars: command.variables.iter().filter_map(known).collect(),
        interpreter: command.interpreter().map(|path| folder.join(path)),
    })
}

fn command(request: &Request) -> Result<Option<Command>> {
    let inherited = |name: &str| std::env::var(name).ok();
    let command = match &request.launch {
        None => return Ok(None),
        Some(LaunchSource::Words(words)) => {
            Command::from_words(words, &inherited).context("cannot read the launch command")?
        }
        Some(LaunchSource::File(path)) => {
            let read = || {
                ensure!(path.metadata()?.is_file(), "it is not a regular file");
                let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
                parse_script(&text::read(path, MAX_SCRIPT_BYTES)?, folder, &inherited)
            };
            read().with_context(|| format!("cannot read the launch file {}", path.display()))?
        }
    };
    let count = command.arguments.len();
    ensure!(
        count <= MAX_ARGUMENTS,
        "the launch command has {count} flags, and the limit is {MAX_ARGUMENTS}"
    );
    Ok(Some(command))
}

/// The flags in sglang's `--config FILE`, which is a flat YAML map.
fn config_arguments(command: &Command) -> Result<Vec<Argument>> {
    let Some(file) = flags::CONFIG.text(command).given() else { return Ok(Vec::new()) };
    let path = Path::new(command.directory.as_deref().unwrap_or_default()).join(file);
    let yaml = text::read(&path, MAX_SCRIPT_BYTES)
        .with_context(|| format!("cannot read the launch command's --config {}", path.display()))?;
    let argument = |(key, values): (String, Vec<String>)| {
        let flag = format!("--{key}");
        // Only the flags that are judged are kept, so that an API key is not.
        flags::Flag::typed_as(&flag)?;
        match values.first().map(|value| value.to_lowercase()).as_deref() {
            Some("false") => None,
            Some("true") => Some(Argument { flag, values: Vec::new() }),
            _ => Some(Argument { flag, values }),
        }
    };
    Ok(yaml::entries(&yaml).into_iter().filter_map(argument).take(MAX_ARGUMENTS).collect())
}
