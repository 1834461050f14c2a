//! Whether a method can load a model's experts, and on how many pools it then computes correctly.

use super::known_faults;
use super::methods::{Kernel, Method, Reads, installed_kernel};
use crate::checks::launch::Plan;
use crate::report::Skipped;
use crate::survey::model::{Experts, FP8_BLOCK, Format, Model};

/// LLAMAFILE shares an expert out in blocks of this many rows.
const GGUF_BLOCK: u32 = 256;
const MOST_POOLS: u32 = 32;

/// A method that has a kernel here, with experts that it reads.
pub struct Loading<'a> {
    pub method: &'static Method,
    pub kernel: &'static Kernel,
    pub experts: &'a Experts,
}

/// Why a method does not read a folder's experts.
pub enum Misfit<'a> {
    /// None are in the kind of file that it opens.
    Container,
    Format(&'a Format),
    /// Its loader looks for other names.
    Naming(&'a Experts),
    /// A later release of its loader knows these names or this GGUF type.
    Release(String),
}

pub struct Misalignment {
    pub reason: String,
    /// The numbers come out wrong, with no error.
    pub silent: bool,
}

/// The experts that `method` would read from `model`.
pub fn experts_for<'a>(
    plan: &Plan,
    method: &Method,
    model: &'a Model,
) -> Result<&'a Experts, Misfit<'a>> {
    let experts = method
        .weights_in(model)
        .and_then(|weights| weights.experts.as_ref())
        .ok_or(Misfit::Container)?;
    if let Some(format) = experts.formats.iter().find(|format| !method.reads.accepts(format)) {
        return Err(Misfit::Format(format));
    }
    if experts.formats.is_empty() || !method.finds(&experts.naming) {
        return Err(Misfit::Naming(experts));
    }
    let Some(installed) = installed_kernel(plan) else { return Ok(experts) };
    let example = &experts.naming.example;
    if installed.unknown_name_parts.iter().any(|part| example.contains(part)) {
        return Err(Misfit::Release(format!("names such as {example}")));
    }
    let is_unknown = |format: &&Format| matches!(format, Format::Gguf(number) if !installed.ggml_types.is_empty() && !installed.ggml_types.contains(number));
    experts
        .formats
        .iter()
        .find(is_unknown)
        .map_or(Ok(experts), |format| Err(Misfit::Release(format.to_string())))
}

impl<'a> Loading<'a> {
    /// The plan's own method or, where it names none, the best one.
    pub fn planned(plan: &Plan<'a>) -> Result<Self, Skipped> {
        plan.new_stack()?;
        let model = plan.cpu_weights()?;
        let Some(name) = plan.method_name() else {
            return Self::usable(plan, model)
                .into_iter()
                .next()
                .ok_or(Skipped::Blocked("model.no-method"));
        };
        let method = Method::named(name).ok_or(Skipped::Blocked("method.unknown"))?;
        let experts = experts_for(plan, method, model)
            .map_err(|_| Skipped::Blocked("method.wrong-format"))?;
        let kernel = method.kernel(plan).map_err(|_| Skipped::Blocked("method.unavailable"))?;
        Ok(Self { method, kernel, experts })
    }

    /// The methods that some command could run correctly with.
    pub fn usable(plan: &Plan, model: &'a Model) -> Vec<Self> {
        let loading = |method: &'static Method| {
            let experts = experts_for(plan, method, model).ok()?;
            Some(Self { method, kernel: method.kernel(plan).ok()?, experts })
        };
        Method::all()
            .iter()
            .filter_map(loading)
            .filter(|loading| loading.obstacle(plan).is_none())
            .collect()
    }

    /// What no flag or variable can get round.
    pub fn obstacle(&self, plan: &Plan) -> Option<String> {
        if self.allowed_pools().is_empty() {
            return self
                .misalignment(self.experts.shards().unwrap_or(1))
                .map(|misalignment| misalignment.reason);
        }
        known_faults::fatal(plan, self)
    }

    pub fn allowed_pools(&self) -> Vec<u32> {
        let candidates = self.experts.shards().map_or(1..=MOST_POOLS, |shards| shards..=shards);
        candidates.filter(|&pools| self.misalignment(pools).is_none()).collect()
    }

    pub fn misalignment(&self, pools: u32) -> Option<Misalignment> {
        let Experts { hidden_size, width, .. } = *self.experts;
        let is_gguf = self.method.reads == Reads::Gguf;
        let stops = |reason| Some(Misalignment { reason, silent: false });

        if is_gguf && width % GGUF_BLOCK != 0 {
            return stops(format!(
                "the experts are {width} wide, which is not a multiple of {GGUF_BLOCK}"
            ));
        }
        if let Some(step) = self.kernel.hidden_step.filter(|step| hidden_size % step != 0) {
            let reason = format!("the hidden size, {hidden_size}, is not a multiple of {step}");
            return Some(Misalignment { reason, silent: is_gguf });
        }
        if self.kernel.one_pool && pools > 1 {
            return stops("its AVX2 kernel runs on one pool only".to_owned());
        }
        if width.checked_rem(pools) != Some(0) {
            return stops(format!("experts {width} wide do not divide among {pools} pools"));
        }
        if is_gguf && width / GGUF_BLOCK < pools {
            return stops(format!(
                "experts {width} wide have fewer blocks of {GGUF_BLOCK} than {pools} pools"
            ));
        }
        let share = width / pools;
        let step = self.steps(pools).find(|&step| !share.is_multiple_of(step))?;
        let reason = match pools {
            1 => format!("the experts are {width} wide, which is not a multiple of {step}"),
            _ => format!(
                "each pool's share of an expert is {width} / {pools} = {share} wide, which is not a multiple of {step}"
            ),
        };
        Some(Misalignment { reason, silent: self.kernel.silent })
    }

    /// What a pool's share must be a multiple of: whole groups of the format, and the kernel's tile.
    fn steps(&self, pools: u32) -> impl Iterator<Item = u32> {
        let group = move |format: &Format| match format {
            // A single pool copes with a last block that is cut short.
            Format::Fp8Blocks { .. } if pools > 1 => Some(FP8_BLOCK),
            Format::PackedInt { group, .. } | Format::Gptq { group, .. } => Some(*group),
            Format::Mxfp4 | Format::Mxfp8 => Some(32),
            Format::Nvfp4 => Some(16),
            _ => None,
        };
        self.kernel
            .step
            .into_iter()
            .chain(self.experts.formats.iter().filter_map(group))
            .filter(|&step| step > 0)
    }
}
