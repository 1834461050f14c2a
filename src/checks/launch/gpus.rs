//! How the model is split over the GPUs, and what it needs of them.

use super::{Edit, Fault, Mend, Plan, Rule, Ruling, choose, fault, faults, sound};
use crate::arch::Sm;
use crate::formats::launch::flags;
use crate::report::{Area, Fix, Page, Skipped};
use crate::survey::model::{Config, Format};
use crate::words::count;

pub const TENSOR_PARALLEL: Rule = Rule {
    page: Page {
        id: "launch.tensor-parallel",
        area: Area::Launch,
        summary: "The model cannot be split over this many GPUs",
        explanation: "Each rank needs a visible GPU and a whole number of attention heads; the \
            key-value heads must divide the ranks or be divided by them. Each expert is cut into as \
            many slices as there are ranks, and a slice of FP8 weights must be whole blocks. The \
            corrected command takes the largest size that meets all of these.",
    },
    run: tensor_parallel,
};

fn tensor_parallel(plan: &Plan) -> Ruling {
    plan.sglang_launch()?;
    let unknown = || Skipped::Unknown("the number of ranks is not known".into());
    let size = plan.count(flags::TENSOR_PARALLEL, 1).ok_or_else(unknown)?;
    let needed = gpus_needed(plan, size).ok_or_else(unknown)?;
    let visible = plan.gpus().len();
    let name = flags::TENSOR_PARALLEL.spelling(&plan.command);

    let mut reasons = Vec::new();
    if visible > 0 && needed > visible {
        reasons.push(format!(
            "it needs {needed} GPUs, and {visible} {} visible",
            if visible == 1 { "is" } else { "are" }
        ));
    }
    reasons.extend(plan.config().ok().and_then(|config| uneven_split(plan, config, size)));
    let Some((first, others)) = reasons.split_first() else {
        if visible == 0 && needed > 1 {
            return fault(
                TENSOR_PARALLEL
                    .page
                    .note(&name, format!("the command needs {needed} GPUs"))
                    .caused_by("gpu.none"),
            );
        }
        return sound(format!("the model splits over {}", count(size as usize, "GPU")));
    };
    let finding = TENSOR_PARALLEL
        .page
        .error(&name, format!("{name} {size} cannot work: {first}"))
        .evidence_from(others);
    let hidden = plan
        .variable("CUDA_VISIBLE_DEVICES")
        .map(|value| format!("CUDA_VISIBLE_DEVICES is {value}"));
    fault(
        finding
            .evidence_from(hidden)
            .mended_by([Edit::set(flags::TENSOR_PARALLEL, choose::tensor_parallel(plan, size))]),
    )
}

/// The GPUs of this machine that a tensor-parallel size takes.
pub fn gpus_needed(plan: &Plan, size: u32) -> Option<usize> {
    let replicas =
        if plan.has(flags::DP_ATTENTION) { 1 } else { plan.count(flags::DATA_PARALLEL, 1)? };
    let ranks =
        size.checked_mul(plan.count(flags::PIPELINE_PARALLEL, 1)?)?.checked_mul(replicas)?;
    Some(ranks.div_ceil(plan.count(flags::MACHINES, 1)?) as usize)
}

/// Why the model does not divide among `size` ranks.
pub fn uneven_split(plan: &Plan, config: &Config, size: u32) -> Option<String> {
    let share_of = |flag| (size / plan.count(flag, 1).unwrap_or(1)).max(1);
    let attention_ranks =
        if plan.has(flags::DP_ATTENTION) { share_of(flags::DATA_PARALLEL) } else { size };
    if let Some(heads) = config.attention.heads.filter(|heads| heads % attention_ranks != 0) {
        return Some(format!("{heads} attention heads do not divide among {attention_ranks} GPUs"));
    }
    let is_uneven = |heads: &u32| {
        !heads.is_multiple_of(attention_ranks) && !attention_ranks.is_multiple_of(*heads)
    };
    if let Some(heads) = config.attention.kv_heads.filter(is_uneven) {
        return Some(format!("{heads} key-value heads do not divide among {attention_ranks} GPUs"));
    }
    let (width, slices) = (config.expert_width?, share_of(flags::EXPERT_PARALLEL));
    if width % slices != 0 {
        return Some(format!("experts {width} wide do not divide among {slices} GPUs"));
    }
    let block =
        config.quantisation.block_rows.filter(|block| slices > 1 && width / slices % block != 0)?;
    Some(format!(
        "each GPU's slice of an expert is {width} / {slices} = {} wide, which is not whole FP8 blocks of {block}",
        width / slices
    ))
}

pub const EXPERT_PARALLEL: Rule = Rule {
    page: Page {
        id: "launch.expert-parallel",
        area: Area::Launch,
        summary: "Expert parallelism with experts on the CPU gives garbage",
        explanation: "Expert parallelism gives each rank some of the experts and renumbers them, \
            while kt-kernel runs on the first rank alone and expects them all under their own \
            numbers. The server starts and answers with nonsense. Use tensor parallelism alone.",
    },
    run: expert_parallel,
};

fn expert_parallel(plan: &Plan) -> Ruling {
    plan.offloading_launch()?;
    let Some(size @ 2..) = plan.count(flags::EXPERT_PARALLEL, 1) else {
        return sound("no expert parallelism");
    };
    let name = flags::EXPERT_PARALLEL.spelling(&plan.command);
    let finding = EXPERT_PARALLEL.page.error(
        &name,
        format!("{name} {size} with experts on the CPU gives garbage, with no error"),
    );
    fault(finding.mended_by([Edit::Remove(flags::EXPERT_PARALLEL)]))
}

pub const GPU_FEATURE: Rule = Rule {
    page: Page {
        id: "launch.gpu-feature",
        area: Area::Launch,
        summary: "The GPU lacks something that the model or a flag needs",
        explanation: "sglang refuses ModelOpt's NVFP4 checkpoints below SM100, and its FP8 ones below \
            SM89. Other FP8 checkpoints load from SM80 on, but the kernels for the GPU's own experts \
            use FP8 instructions, which begin with SM89. FlashAttention 3 runs on SM80 to SM90, and \
            for models with latent attention on SM90 alone.",
    },
    run: gpu_feature,
};

fn gpu_feature(plan: &Plan) -> Ruling {
    plan.new_stack()?;
    let config = plan.config()?;
    let sms = plan.context.sms();
    let Some(&oldest) = sms.first() else { return Err(Skipped::Blocked("gpu.none")) };
    let attention = sms.iter().find_map(|&sm| flash_attention_3(plan, config, sm));
    faults(
        quantisation(plan, config, oldest).into_iter().chain(attention),
        format!("{oldest} has what the model needs"),
    )
}

fn quantisation(plan: &Plan, config: &Config, sm: Sm) -> Option<Fault> {
    let experts = plan.model().ok()?.main_weights()?.experts.as_ref()?;
    let format = experts.formats.first()?;
    let is_fp8 = matches!(format, Format::Fp8Blocks { .. } | Format::Fp8PerChannel);
    if config.quantisation.method.as_deref().is_some_and(|method| method.starts_with("modelopt")) {
        let floor = Sm(if *format == Format::Nvfp4 { 100 } else { 89 });
        let message = format!(
            "sglang loads this ModelOpt checkpoint only from {floor} on, and the GPU is {sm}"
        );
        let fix = Fix::new("use the model's BF16 or block FP8 release as --model");
        return (sm < floor).then(|| GPU_FEATURE.page.error(sm, message).fix(fix).into());
    }
    let message = format!(
        "{sm} has no FP8 instructions, which sglang's kernels for FP8 experts on the GPU use"
    );
    (is_fp8
        && !sm.has_fp8()
        && plan.launch.is_some()
        && plan.offloads()
        && plan.gpu_experts(experts.count)? > 0)
        .then(|| GPU_FEATURE.page.warning(sm, message).mended_by(choose::gpu_expert_edits(plan, 0)))
}

fn flash_attention_3(plan: &Plan, config: &Config, sm: Sm) -> Option<Fault> {
    let runs = sm.major() == 9 || (sm.major() == 8 && config.attention.latent_size.is_none());
    (flags::ATTENTION_BACKEND.text(&plan.command).given() == Some("fa3") && !runs).then(|| {
        let finding = GPU_FEATURE
            .page
            .error("fa3", format!("the fa3 attention backend cannot run this model on {sm}"));
        finding.mended_by([Edit::set(flags::ATTENTION_BACKEND, "flashinfer")])
    })
}
