//! The user's own weights and settings, from `--model` and `--method` or from a launch command.

use anyhow::{Context, Result, bail};

use super::probe::Threads;
use crate::checks::model::Method;
use crate::formats::launch::flags;
use crate::smoke::backend::ExpertsShape;
use crate::survey::Snapshot;
use crate::survey::model::{Container, Experts, Format, Model};

/// With no config.json, nothing says how many experts a token takes.
const FALLBACK_TOP_K: u32 = 2;

#[derive(Clone, Debug)]
pub struct Workload<'a> {
    pub method: String,
    pub threads: Threads,
    /// As the server would give it to kt_kernel: from the config, and failing that from the files.
    pub shape: ExpertsShape,
    /// The first and the last layer that have experts.
    pub layers: Vec<usize>,
    /// What kt_kernel loads.
    pub weights: Source<'a>,
    /// The checkpoint that the command names beside it.
    pub original: Option<Source<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    pub path: &'a str,
    pub container: Container,
    pub experts: Option<&'a Experts>,
}

impl<'a> Source<'a> {
    fn of(model: &'a Model, wants_gguf: bool) -> Self {
        let mut with_experts = model.weights.iter().filter(|weights| weights.experts.is_some());
        let suited =
            with_experts.find(|weights| (weights.container == Container::Gguf) == wants_gguf);
        let weights = suited.or(model.main_weights());
        Self {
            path: &model.path,
            container: weights.map(|weights| weights.container).unwrap_or_default(),
            experts: weights.and_then(|weights| weights.experts.as_ref()),
        }
    }

    /// The bits and the shards of weights in kt-kernel's own layout.
    pub fn conversion(&self) -> Option<(u32, usize)> {
        match *self.experts?.formats.first()? {
            Format::Converted { bits, shards } => Some((bits, shards as usize)),
            _ => None,
        }
    }
}

impl<'a> Workload<'a> {
    /// The error says why there is nothing to run. `threads` serves where no command sets them.
    pub fn of(snapshot: &'a Snapshot, threads: usize) -> Result<Self> {
        let launch = snapshot.launch.get();
        let model = snapshot.model.get();
        let converted = launch.and_then(|launch| launch.cpu_weights.as_ref());
        let loaded =
            converted.or(model).context("the launch command names no weights that kt can find")?;
        if !loaded.exists() {
            bail!("{} is not on this machine", loaded.given);
        }

        let method = method(snapshot, loaded)?;
        let weights = Source::of(loaded, method == "LLAMAFILE");
        let original = converted.and(model).map(|model| Source::of(model, false));
        let config = model.and_then(Model::any_config).or(loaded.any_config());
        let size = |declared: Option<u32>, found: fn(&Experts) -> u32| {
            let size = declared.or(weights.experts.map(found)).filter(|&size| size > 0);
            size.map(|size| size as usize)
                .with_context(|| format!("{} has no experts that kt can read", loaded.given))
        };
        let experts = size(config.and_then(|config| config.experts), |found| found.count)?;
        let top_k = config.and_then(|config| config.experts_per_token).unwrap_or(FALLBACK_TOP_K);
        let shape = ExpertsShape {
            experts,
            top_k: experts.min(top_k as usize),
            hidden: size(config.and_then(|config| config.hidden_size), |found| found.hidden_size)?,
            intermediate: size(config.and_then(|config| config.expert_width), |found| found.width)?,
        };

        let layers = match weights.experts.map(|experts| experts.layers.as_slice()) {
            Some([first, .., last]) => vec![*first, *last],
            Some([only]) => vec![*only],
            _ => vec![config.and_then(|config| config.layers).map_or(0, |layers| layers - 1)],
        };
        Ok(Self {
            method,
            threads: self::threads(snapshot, weights, threads)?,
            shape,
            layers: layers.into_iter().map(|layer| layer as usize).collect(),
            weights,
            original: original.filter(|original| original.experts.is_some()),
        })
    }
}

fn method(snapshot: &Snapshot, model: &Model) -> Result<String> {
    if let Some(method) = &snapshot.intent.method {
        return Ok(method.to_uppercase());
    }
    let method = match snapshot.launch.get() {
        Some(launch) => flags::METHOD.text(&launch.command).or(flags::DEFAULT_METHOD),
        None => model
            .main_weights()
            .and_then(|weights| method_for(weights.experts.as_ref()?.formats.first()?)),
    };
    method.map(String::from).context("no method is known to suit them: name one with --method")
}

pub fn method_for(format: &Format) -> Option<&'static str> {
    Some(&Method::all().iter().find(|method| method.reads.accepts(format))?.name)
}

fn threads(snapshot: &Snapshot, weights: Source, usual: usize) -> Result<Threads> {
    let Some(command) = snapshot.launch.get().map(|launch| &launch.command) else {
        let pools = weights.conversion().map_or(1, |(_, shards)| shards);
        return Ok(Threads { count: usual.max(pools), pools, numa_nodes: Vec::new() });
    };
    let pools = flags::POOLS.number(command).or(flags::DEFAULT_POOLS);
    let pools = pools
        .context("the value of --kt-threadpool-count is not a number that kt can read")?
        as usize;
    Ok(Threads {
        count: flags::THREADS.number(command).given().unwrap_or(usual.max(pools)),
        pools,
        numa_nodes: flags::NUMA_NODES.numbers(command).given().unwrap_or_default(),
    })
}
