//! A launch as the rules see it: a command, with the machine and the files that it would use.

use pep440_rs::Version;

use crate::arch::{CpuLevel, Variant};
use crate::checks::Context;
use crate::formats::launch::flags::{self, DEFAULT_METHOD, DEFAULT_POOLS, Flag};
use crate::formats::launch::{Command, Entry};
use crate::report::{Skipped, not_applicable};
use crate::survey::Snapshot;
use crate::survey::gpu::Device;
use crate::survey::launch::Launch;
use crate::survey::model::{Config, Model};
use crate::survey::serving::{Serving, Sglang};

#[derive(Clone)]
pub struct Plan<'a> {
    pub context: &'a Context<'a>,
    pub snapshot: &'a Snapshot,
    /// `None` where only a model is judged.
    pub launch: Option<&'a Launch>,
    /// The launch's command, as far as it has been corrected.
    pub command: Command,
}

impl<'a> Plan<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        let launch = context.snapshot.launch.get();
        let mut command = launch.map(|launch| launch.command.clone()).unwrap_or_default();
        if let Some(method) =
            context.intent.method.as_ref().filter(|_| command.entry == Entry::Sglang)
        {
            flags::METHOD.set(&mut command, vec![method.clone()]);
        }
        Self { context, snapshot: context.snapshot, launch, command }
    }

    pub fn is_old_stack(&self) -> bool {
        self.command.entry.is_old_stack()
    }

    /// Leaves a rule that is about a command.
    pub fn any_launch(&self) -> Result<&'a Launch, Skipped> {
        self.launch.map_or_else(|| not_applicable("no launch command"), Ok)
    }

    /// Leaves a rule that is about sglang's command.
    pub fn sglang_launch(&self) -> Result<&'a Launch, Skipped> {
        self.new_stack()?;
        self.any_launch()
    }

    /// Leaves a rule that is about kt-kernel or sglang.
    pub fn new_stack(&self) -> Result<(), Skipped> {
        match self.command.entry {
            Entry::Sglang => Ok(()),
            _ => not_applicable("the command is not sglang's"),
        }
    }

    /// Leaves a rule that is about serving the model, with either stack.
    pub fn serves(&self) -> Result<(), Skipped> {
        match self.command.entry {
            Entry::Converter => not_applicable("the command only converts weights"),
            _ => Ok(()),
        }
    }

    /// Leaves a rule that is about a command's experts on the CPU.
    pub fn offloading_launch(&self) -> Result<&'a Launch, Skipped> {
        let launch = self.sglang_launch()?;
        if self.offloads() { Ok(launch) } else { not_applicable("no experts run on the CPU") }
    }

    /// Whether experts are meant to run on the CPU, even if a flag that it takes was left out.
    pub fn offloads(&self) -> bool {
        let mut arguments = self.command.arguments.iter().chain(&self.command.from_config);
        let asks = arguments.any(|argument| argument.flag.starts_with("--kt"));
        (asks || self.launch.is_none() || self.is_old_stack()) && !self.is_dense()
    }

    pub fn is_dense(&self) -> bool {
        let says_dense = |model: &Model| {
            model.any_config().is_none_or(|config| config.experts.is_none())
                && model.weights.iter().all(|weights| weights.experts.is_none())
        };
        self.models().any(|model| !model.weights.is_empty() && !model.is_incomplete())
            && self.models().all(says_dense)
    }

    pub fn has(&self, flag: Flag) -> bool {
        flag.is_in(&self.command)
    }

    /// A count, or its default; `None` if it is not known or not positive.
    pub fn count(&self, flag: Flag, default: u32) -> Option<u32> {
        flag.number(&self.command).or(default).filter(|&count| count > 0)
    }

    /// A variable as the server would see it.
    pub fn variable(&self, name: &str) -> Option<&str> {
        match self.command.variables.get(name) {
            Some(value) => {
                value.as_deref().filter(|value| !self.command.unexpanded.contains(*value))
            }
            None => self.snapshot.var(name),
        }
    }

    pub fn model(&self) -> Result<&'a Model, Skipped> {
        match self.snapshot.model.needed("model")? {
            model if model.exists() => Ok(model),
            _ => Err(Skipped::Blocked("model.not-found")),
        }
    }

    /// The model, and the CPU's weights where they are elsewhere.
    pub fn models(&self) -> impl Iterator<Item = &'a Model> + use<'a> {
        let cpu_weights = self.launch.and_then(|launch| launch.cpu_weights.as_ref());
        self.snapshot.model.get().into_iter().chain(cpu_weights)
    }

    pub fn config(&self) -> Result<&'a Config, Skipped> {
        self.model()?.any_config().map_or_else(|| not_applicable("no config.json"), Ok)
    }

    /// The folder or file from which the CPU's experts would be loaded.
    pub fn cpu_weights(&self) -> Result<&'a Model, Skipped> {
        if !self.offloads() {
            return not_applicable("no experts run on the CPU");
        }
        match self.launch.and_then(|launch| launch.cpu_weights.as_ref()) {
            Some(weights) if weights.exists() => Ok(weights),
            Some(_) => Err(Skipped::Blocked("model.not-found")),
            None if self.weight_path_is_unknown() => Err(Skipped::Undecided(
                "the path of the CPU's weights is only known by running the script".into(),
            )),
            None => self.model(),
        }
    }

    /// A path that is spelt like the model's is the model's, even where a script computes it.
    fn weight_path_is_unknown(&self) -> bool {
        let typed = |flag: Flag| flag.find(&self.command).map(|argument| &argument.values);
        flags::WEIGHT_PATH.text(&self.command) == flags::Setting::Unknown
            && typed(flags::WEIGHT_PATH) != typed(flags::MODEL)
    }

    pub fn method_name(&self) -> Option<&str> {
        let named = flags::METHOD.text(&self.command);
        if self.launch.is_some() { named.or(DEFAULT_METHOD) } else { named.given() }
    }

    pub fn pools(&self) -> Option<u32> {
        self.launch.and(self.count(flags::POOLS, DEFAULT_POOLS))
    }

    /// The NUMA node that each pool binds itself to.
    pub fn pool_nodes(&self) -> Option<Vec<usize>> {
        const MOST_POOLS: u32 = 1024;
        let in_order = (0..self.pools()?.min(MOST_POOLS) as usize).collect();
        flags::NUMA_NODES.numbers(&self.command).or(in_order)
    }

    /// The routed experts of each layer that stay on the GPU.
    pub fn gpu_experts(&self, all: u32) -> Option<u32> {
        if !self.offloads() {
            return Some(all);
        }
        let count = match flags::GPU_EXPERTS_RATIO.number::<f64>(&self.command) {
            flags::Setting::Absent => flags::GPU_EXPERTS.number(&self.command).or(0)?,
            ratio => (ratio.given()? * f64::from(all)) as u32,
        };
        Some(count.min(all))
    }

    /// The visible GPUs from `--base-gpu-id` on; none if only `--arch` targets are judged.
    pub fn gpus(&self) -> Vec<&'a Device> {
        let first = flags::FIRST_GPU.number(&self.command).given().unwrap_or(0);
        let visible = self.snapshot.visible_gpus().into_iter().skip(first);
        visible.filter(|_| self.context.intent.judges_local_gpus()).collect()
    }

    pub fn serving(&self) -> Option<&'a Serving> {
        self.snapshot.serving.get()
    }

    pub fn sglang(&self) -> Option<&'a Sglang> {
        self.serving()?.sglang.as_ref()
    }

    /// Whether the installed sglang has this flag, as far as is known.
    pub fn sglang_has(&self, flag: Flag) -> bool {
        let known = self.sglang().and_then(|sglang| sglang.flags.as_ref());
        known.is_none_or(|known| known.names().any(|name| name == flag.name()))
    }

    pub fn version_of(&self, distribution: &str) -> Option<Version> {
        self.snapshot.python.get()?.version_of(distribution)
    }

    /// The build of kt-kernel that would be asked for.
    pub fn variant(&self) -> Option<Variant> {
        let forced = self.variable("KT_KERNEL_CPU_VARIANT").and_then(|name| name.parse().ok());
        forced.or_else(|| self.cpu_variant())
    }

    /// The best build for the CPU that is judged.
    pub fn cpu_variant(&self) -> Option<Variant> {
        match self.target_level() {
            Some(CpuLevel::Amx) => Some(Variant::Amx),
            Some(CpuLevel::Avx512) => Some(Variant::Avx512Base),
            Some(_) => Some(Variant::Avx2),
            None => self.snapshot.cpu.get()?.variant(),
        }
    }

    pub fn cpu_has(&self, feature: &str) -> bool {
        match self.target_level() {
            Some(level) => level.needs().contains(&feature),
            None => self.snapshot.cpu.get().is_some_and(|cpu| cpu.features.contains(feature)),
        }
    }

    /// The lowest CPU level that `--arch` names, which is then judged in place of this CPU.
    fn target_level(&self) -> Option<CpuLevel> {
        self.context.intent.cpu_targets().into_iter().min()
    }
}
