//! What a model is, from config.json and the headers of its files. None of its code is run.

mod config;
mod files;
mod format;
mod locate;
mod naming;
mod read;
mod tokenizer;
mod weights;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub use config::Config;
pub use files::DamagedFile;
pub use format::{FP8_BLOCK, Format};
pub use locate::Location;
pub use naming::{InLayer, Naming, Projection, Style};
pub use tokenizer::Tokenizer;
pub use weights::{Container, Experts, Weights};

use super::launch::Launch;
use super::{Fact, Snapshot};
use crate::formats::damage::Damage;
use crate::formats::launch::Command;
use crate::formats::launch::flags::{self, Flag};
use crate::formats::text;
use crate::request::Request;
use files::{Folder, MAX_CONFIG_BYTES, MAX_TABLE_BYTES};

/// Keeps a snapshot small, and is still more than the shards of any published model.
const MAX_DAMAGED_FILES: usize = 500;
const MAX_HINTS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Model {
    /// As the user typed it.
    pub given: String,
    pub location: Location,
    /// The folder or file that was read.
    pub path: String,
    pub config: Option<Config>,
    /// What a GGUF file says of itself.
    pub gguf_config: Option<Config>,
    pub tokenizer: Option<Tokenizer>,
    /// One entry for each container in the folder.
    pub weights: Vec<Weights>,
    pub damaged: Vec<DamagedFile>,
    /// How many more files are damaged than `damaged` names.
    pub more_damaged: usize,
    /// The folder is a Git checkout.
    pub git: bool,
    /// It has `.bin` or `.pt` weights, whose pickles cannot be read without running them.
    pub pickles: bool,
    /// Where it holds no weights: the folders in it that do.
    pub subfolders: Vec<String>,
}

/// The model of `--model`, or else of the launch command.
pub fn survey(request: &Request, snapshot: &Snapshot) -> anyhow::Result<Fact<Model>> {
    if let Some(given) = &request.model {
        let hub_cache = locate::hub_cache(&|name| std::env::var(name).ok());
        return Ok(Fact::Present(Model::at(given, Path::new(""), hub_cache.as_deref())));
    }
    let named = |launch: &Launch| Model::named_by(&launch.command, flags::MODEL);
    Ok(snapshot.launch.get().and_then(named).into())
}

impl Model {
    /// What a flag of the command points to, from the command's own folder and variables.
    pub fn named_by(command: &Command, flag: Flag) -> Option<Self> {
        let given = Path::new(flag.text(command).given()?);
        let folder = command.directory.as_deref().unwrap_or_default();
        if given.is_relative() && command.unexpanded.contains(folder) {
            return None;
        }
        let variable = |name: &str| match command.variables.get(name) {
            Some(value) => value.clone(),
            None => std::env::var(name).ok(),
        };
        Some(Self::at(given, Path::new(folder), locate::hub_cache(&variable).as_deref()))
    }

    /// `folder` is what a relative path is relative to.
    fn at(given: &Path, folder: &Path, hub_cache: Option<&Path>) -> Self {
        let (location, path) = locate::locate(given, folder, hub_cache);
        let mut model = Self {
            given: text::of_path(given),
            location,
            path: text::of_path(&path),
            ..Self::default()
        };
        let (folder, file) = match location {
            Location::Folder | Location::Cached => (path.as_path(), None),
            Location::File => {
                (path.parent().unwrap_or(folder), path.file_name().map(text::of_path))
            }
            Location::NotCached | Location::Nowhere => return model,
        };
        match Folder::list(folder) {
            Ok(folder) => model.read(folder, file.as_deref()),
            Err(error) => {
                let (name, damage) = (text::of_path(folder), Damage::from(error));
                model.damaged.push(DamagedFile { name, damage });
            }
        }
        model
    }

    /// Any other file than a GGUF stands for its folder, as it does to kt-kernel.
    fn read(&mut self, mut folder: Folder, file: Option<&str>) {
        let gguf_file = file.filter(|name| name.ends_with(".gguf"));
        self.config = folder.read_json("config.json", MAX_CONFIG_BYTES, Config::parse);
        self.tokenizer = folder.read_json("tokenizer.json", MAX_TABLE_BYTES, Tokenizer::parse);
        if gguf_file.is_none() {
            self.weights.extend(read::safetensors(&mut folder, self.config.as_ref()));
            self.weights.extend(read::kt_folders(&folder, self.config.as_ref()));
        }
        if let Some((weights, config)) = read::gguf(&mut folder, gguf_file) {
            self.weights.push(weights);
            self.gguf_config = config;
        }

        self.git = folder.names.contains(".git");
        let is_pickle = |name: &String| name.ends_with(".bin") || name.ends_with(".pt");
        self.pickles = folder.names.iter().any(is_pickle);
        if self.weights.is_empty() {
            let holds_weights = |name: &&String| has_weight_files(&folder.path.join(name));
            self.subfolders =
                folder.names.iter().filter(holds_weights).take(MAX_HINTS).cloned().collect();
        }
        self.more_damaged = folder.damaged.len().saturating_sub(MAX_DAMAGED_FILES);
        folder.damaged.truncate(MAX_DAMAGED_FILES);
        self.damaged = folder.damaged;
    }

    /// How `--kt-weight-path` must name it: by a path, and a split GGUF file by its folder.
    pub fn location_for_cpu(&self) -> String {
        let is_split = self.weights_in(Container::Gguf).is_some_and(|weights| weights.files > 1);
        match self.location {
            Location::Cached => self.path.clone(),
            Location::File if is_split => {
                let folder = Path::new(&self.given).parent().filter(|folder| *folder != "");
                folder.map_or(".".to_owned(), text::of_path)
            }
            _ => self.given.clone(),
        }
    }

    pub fn exists(&self) -> bool {
        !matches!(self.location, Location::NotCached | Location::Nowhere)
    }

    pub fn weights_in(&self, container: Container) -> Option<&Weights> {
        self.weights.iter().find(|weights| weights.container == container)
    }

    /// The weights that best stand for the model: the first that have routed experts.
    pub fn main_weights(&self) -> Option<&Weights> {
        let with_experts = self.weights.iter().find(|weights| weights.experts.is_some());
        with_experts.or(self.weights.first())
    }

    pub fn any_config(&self) -> Option<&Config> {
        self.config.as_ref().or(self.gguf_config.as_ref())
    }

    /// Whether a file of weights is damaged, so that sizes and counts fall short.
    pub fn is_incomplete(&self) -> bool {
        self.damaged.iter().any(|file| !file.name.ends_with(".json"))
    }
}

fn has_weight_files(folder: &Path) -> bool {
    let is_weights = |name: &String| name.ends_with(".gguf") || name.ends_with(".safetensors");
    Folder::list(folder).is_ok_and(|folder| folder.names.iter().any(is_weights))
}
