//! Dense weights, GPU experts and the KV cache against each GPU's memory.

use super::{Estimate, Part, sum_in_words};
use crate::checks::launch::{Edit, Mend, Plan, Rule, Ruling, choose, fault, gpus, required, sound};
use crate::formats::launch::flags;
use crate::report::{Area, Fix, Page, Severity, Skipped, not_applicable};
use crate::survey::gpu::Device;
use crate::survey::model::{Container, Experts, Weights};
use crate::words::{GIB, bytes, count};

const MIB: f64 = (1 << 20) as f64;
const CUDA_CONTEXT: f64 = 512.0 * MIB;
/// The weights' sizes are exact, but not how evenly sglang shares them out.
const TOLERANCE: f64 = 0.05;
/// The share of the static memory that a chosen number of experts may fill it to.
const COMFORTABLE: f64 = 0.9;
const HIGHEST_FRACTION: f64 = 0.92;
/// The KV cache that is counted where the command sets no length.
const DEFAULT_TOKENS: u32 = 16384;

pub const VRAM: Rule = Rule {
    page: Page {
        id: "fit.vram",
        area: Area::Launch,
        summary: "The GPU's part of the model does not fit in its memory",
        explanation: "sglang keeps weights and the KV cache within `--mem-fraction-static` of each \
            GPU. The weights are those of `--model`: everything but the routed experts, and \
            `--kt-num-gpu-experts` of those in every layer, shared among the ranks. With latent \
            attention every rank holds the whole cache. Weights beyond 105% of the share are an \
            error; a cache that does not fit is a warning, since sglang shortens it. With `--arch` \
            and no real GPU, the need is a note.",
    },
    run: vram,
};

/// What the estimate for one GPU depends on.
pub struct Vram<'a> {
    plan: &'a Plan<'a>,
    weights: &'a Weights,
    /// The weights are the CPU's, standing in for an original checkpoint that is no smaller.
    stands_in: bool,
    tensor_parallel: u32,
    stages: u32,
    /// Of the GPUs that the command takes, the one with least memory.
    gpu: Option<&'a Device>,
}

impl<'a> Vram<'a> {
    pub fn of(plan: &'a Plan<'a>) -> Result<Self, Skipped> {
        plan.new_stack()?;
        let model = plan.model()?;
        if model.is_incomplete() {
            return Err(Skipped::Blocked("model.damaged-file"));
        }
        let weights = model.weights_in(Container::Safetensors).or(model.main_weights());
        let unknown = || Skipped::Unknown("the number of ranks is not known".into());
        let tensor_parallel = plan.count(flags::TENSOR_PARALLEL, 1).ok_or_else(unknown)?;
        let taken = plan
            .gpus()
            .into_iter()
            .take(gpus::gpus_needed(plan, tensor_parallel).ok_or_else(unknown)?);
        Ok(Self {
            plan,
            weights: weights.ok_or(Skipped::Blocked("model.no-weights"))?,
            stands_in: required::only_for_cpu(model).is_some(),
            tensor_parallel,
            stages: plan.count(flags::PIPELINE_PARALLEL, 1).ok_or_else(unknown)?,
            gpu: taken.min_by_key(|gpu| gpu.memory).filter(|gpu| gpu.memory > 0),
        })
    }

    fn experts(&self) -> Option<&Experts> {
        self.weights.experts.as_ref()
    }

    fn planned_experts(&self) -> Option<u32> {
        self.plan.gpu_experts(self.experts().map_or(0, |experts| experts.count))
    }

    /// The estimate for the command as it stands, if a real GPU is judged.
    pub fn planned(&self) -> Option<Estimate> {
        self.estimate(self.planned_experts()?)
    }

    fn estimate(&self, gpu_experts: u32) -> Option<Estimate> {
        let gpu = self.gpu?;
        let fraction =
            flags::MEM_FRACTION.number(&self.plan.command).or(self.default_fraction(gpu))?;
        Some(Estimate {
            name: format!(
                "VRAM on {}",
                if self.tensor_parallel > 1 { "each GPU" } else { "the GPU" }
            ),
            parts: self.parts(gpu_experts),
            capacity: (gpu.memory as f64 * fraction) as u64,
            capacity_reason: format!(
                "{} of {fraction:.2} x {} ({})",
                if self.plan.has(flags::MEM_FRACTION) {
                    "the static share"
                } else {
                    "sglang's default static share"
                },
                bytes(gpu.memory),
                gpu.name
            ),
            tolerance: TOLERANCE,
        })
    }

    /// sglang's own rule, with a middling allowance for CUDA graphs.
    fn default_fraction(&self, gpu: &Device) -> f64 {
        let default_chunk = match gpu.memory / GIB {
            ..35 => 2048,
            35..60 => 4096,
            _ => 8192,
        };
        let chunk = self.plan.count(flags::PREFILL_CHUNK, default_chunk).unwrap_or(16384).max(2048);
        let reserved =
            512.0 + 1.5 * f64::from(chunk) + 160.0 + 128.0 * f64::from(self.tensor_parallel);
        let least = if gpu.memory > 60 * GIB { 10240.0 } else { 0.0 };
        (1.0 - reserved.max(least) * MIB / gpu.memory as f64).max(0.0)
    }

    fn parts(&self, gpu_experts: u32) -> Vec<Part> {
        let ranks = f64::from(self.tensor_parallel) * f64::from(self.stages);
        let shared = if ranks > 1.0 { format!(", over {ranks} GPUs") } else { String::new() };
        let offloaded = flags::CPU_OFFLOAD.number::<f64>(&self.plan.command).given().unwrap_or(0.0)
            * GIB as f64;
        let dense = (self.weights.dense_bytes as f64 / ranks - offloaded).max(0.0);
        let mut parts = vec![Part::fixed(
            dense,
            format!("{} of dense weights{shared}", bytes(self.weights.dense_bytes)),
        )];
        if let Some(experts) = self.experts() {
            let layers = experts.layers.len();
            let one = experts.bytes as f64 / layers.max(1) as f64 / f64::from(experts.count.max(1));
            let what = format!(
                "{} x {} x {}{shared}",
                count(gpu_experts as usize, "expert"),
                count(layers, "layer"),
                bytes(one as u64)
            );
            parts.push(Part::fixed(one * layers as f64 * f64::from(gpu_experts) / ranks, what));
            if self.plan.count(flags::PREFILL_THRESHOLD, 0).is_some() {
                let layer = one * f64::from(experts.count) / f64::from(self.tensor_parallel);
                parts.push(Part::flexible(layer, "one whole layer for layerwise prefill"));
            }
        }
        parts.extend(self.kv_cache());
        parts.push(Part::fixed(CUDA_CONTEXT, "the CUDA context"));
        parts
    }

    fn kv_cache(&self) -> Option<Part> {
        let attention = &self.plan.config().ok()?.attention;
        let (kind, values) = match attention.latent_size {
            Some(latent) => ("latent KV cache", f64::from(latent)),
            None => {
                let heads = attention.kv_heads?.div_ceil(self.tensor_parallel);
                ("KV cache", 2.0 * f64::from(heads) * f64::from(attention.head_size?))
            }
        };
        let is_fp8 = flags::KV_DTYPE
            .text(&self.plan.command)
            .given()
            .is_some_and(|dtype| dtype.starts_with("fp8"));
        let layers = f64::from(attention.full_layers?) / f64::from(self.stages);
        let per_token = values * layers * if is_fp8 { 1.0 } else { 2.0 };
        let length = |flag| self.plan.count(flag, 0);
        let tokens =
            length(flags::MAX_TOKENS).or(length(flags::CONTEXT_LENGTH)).unwrap_or(DEFAULT_TOKENS);
        Some(Part::flexible(
            per_token * f64::from(tokens),
            format!("{kind}: {tokens} tokens x {}", bytes(per_token as u64)),
        ))
    }

    /// The most experts in a layer that leave comfortable room.
    pub fn most_experts(&self) -> u32 {
        let all = self.experts().filter(|_| !self.stands_in).map_or(0, |experts| experts.count);
        let (Some(none), Some(every)) = (self.estimate(0), self.estimate(all)) else { return 0 };
        let room = none.capacity as f64 * COMFORTABLE - none.total() as f64;
        let share = room / (every.total() - none.total()).max(1) as f64;
        (f64::from(all) * share.min(1.0)) as u32
    }
}

fn vram(plan: &Plan) -> Ruling {
    plan.sglang_launch()?;
    let vram = Vram::of(plan)?;
    if plan.has(flags::QUANTIZATION)
        && plan.config().is_ok_and(|config| config.quantisation.method.is_none())
    {
        return not_applicable("the weights change size as they are quantised on loading");
    }
    let gpu_experts = vram
        .planned_experts()
        .ok_or_else(|| Skipped::Unknown("the count of GPU experts is not known".into()))?;
    let (Some(gpu), Some(estimate)) = (vram.gpu, vram.planned()) else {
        if plan.context.intent.gpu_targets().is_empty() {
            return Err(Skipped::Unknown("the GPU's memory is not known".into()));
        }
        let parts = vram.parts(gpu_experts);
        let total = parts.iter().fold(0, |sum: u64, part| sum.saturating_add(part.bytes));
        return fault(
            VRAM.page
                .note(
                    "VRAM",
                    format!("each GPU needs about {} within its static share", bytes(total)),
                )
                .evidence(sum_in_words(&parts)),
        );
    };
    let Some(severity) = estimate.severity() else { return in_use_by_others(gpu, &estimate) };

    let finding = VRAM.page.finding(severity, "VRAM", estimate.headline());
    let finding = finding.evidence_from(estimate.evidence());
    let finding = finding.evidence_from(
        (!plan.offloads() && vram.experts().is_some())
            .then_some("with no --kt-weight-path, every expert is on the GPU"),
    );
    if severity == Severity::Warning {
        let advice =
            "if the server runs out of memory, lower --kt-num-gpu-experts or --max-total-tokens";
        return fault(finding.fix(Fix::new(advice)));
    }
    fault(match remedy(plan, &vram, gpu_experts) {
        Some(edits) => finding.mended_by(edits),
        None => finding
            .fix(Fix::new("use more GPUs, larger ones, or a quantised release as --model"))
            .into(),
    })
}

/// The first of these that makes the weights fit: fewer GPU experts, more GPUs, a larger share.
fn remedy(plan: &Plan, vram: &Vram, gpu_experts: u32) -> Option<Vec<Edit>> {
    let mut edits = Vec::new();
    if !plan.offloads() && vram.experts().is_some() {
        edits.push(Edit::set(flags::WEIGHT_PATH, plan.model().ok()?.location_for_cpu()));
    }
    let more_gpus = choose::tensor_parallel(plan, plan.gpus().len() as u32);
    let fraction = flags::MEM_FRACTION.number(&plan.command).given().unwrap_or(0.0);
    let steps = [
        None,
        (more_gpus > vram.tensor_parallel).then(|| Edit::set(flags::TENSOR_PARALLEL, more_gpus)),
        (fraction < HIGHEST_FRACTION).then(|| Edit::set(flags::MEM_FRACTION, HIGHEST_FRACTION)),
    ];
    for step in steps {
        edits.extend(step);
        let mut edited = plan.clone();
        edits.iter().for_each(|edit| edit.apply(&mut edited.command));
        let after = Vram::of(&edited).ok()?;
        let experts = after.most_experts().min(gpu_experts);
        if after.estimate(experts)?.severity() != Some(Severity::Error) {
            if experts < gpu_experts {
                edits.extend(choose::gpu_expert_edits(plan, experts));
            }
            return Some(edits);
        }
    }
    None
}

fn in_use_by_others(gpu: &Device, estimate: &Estimate) -> Ruling {
    // sglang takes what is in use out of the static share.
    let in_use = gpu.free_memory.map_or(0, |free| gpu.memory.saturating_sub(free));
    if in_use < GIB || estimate.total().saturating_add(in_use) <= estimate.capacity {
        return sound(estimate.headline());
    }
    let message = format!(
        "other programs hold {} of the {}, which leaves too little for the {} needed",
        bytes(in_use),
        gpu.name,
        bytes(estimate.total())
    );
    fault(VRAM.page.warning("VRAM", message).fix(Fix::new("stop them; nvidia-smi lists them")))
}
