//! Flags that do not go with the method, the model or each other.

use super::{Edit, Fault, Mend, Plan, Rule, Ruling, fault, faults, sound};
use crate::checks::model::Method;
use crate::formats::launch::flags::{self, Flag};
use crate::report::{Area, Page, Severity};

pub const UNSUPPORTED_FLAG: Rule = Rule {
    page: Page {
        id: "launch.unsupported-flag",
        area: Area::Launch,
        summary: "A flag does not work with the method or with another flag",
        explanation: "`--kt-gpu-prefill-token-threshold` copies the CPU's experts to the GPU for long \
            prompts, which only the methods that keep the checkpoint's own format can do: with \
            converted or GGUF weights the server starts, and fails at the first long prompt. \
            `--kt-enable-dynamic-expert-update` acts only during that copy. An expert LoRA needs \
            every expert on the CPU. No more experts can be deferred than a token uses.",
    },
    run: unsupported_flag,
};

fn unsupported_flag(plan: &Plan) -> Ruling {
    plan.offloading_launch()?;
    let number = |flag: Flag| flag.number::<u32>(&plan.command).given().unwrap_or(0);
    let mut found: Vec<Fault> = Vec::new();
    let mut object = |severity, flag: Flag, reason: String, edit| {
        let name = flag.spelling(&plan.command);
        let finding = UNSUPPORTED_FLAG.page.finding(severity, &name, format!("{name} {reason}"));
        found.push(finding.caused_by("method.wrong-format").mended_by([edit]));
    };

    let (threshold, update, deferred) =
        (flags::PREFILL_THRESHOLD, flags::DYNAMIC_UPDATE, flags::DEFERRED_EXPERTS);
    let method = plan.method_name().and_then(Method::named);
    if number(threshold) > 0 {
        if let Some(method) = method.filter(|method| !method.keeps_checkpoint_format()) {
            let reason =
                format!("does not work with {}, and fails at the first long prompt", method.name);
            object(Severity::Error, threshold, reason, Edit::Remove(threshold));
        } else if plan.has(flags::EXPERT_LORA) {
            object(
                Severity::Error,
                threshold,
                "does not work with an expert LoRA".into(),
                Edit::Remove(threshold),
            );
        }
    } else if plan.has(update) && threshold.text(&plan.command) != flags::Setting::Unknown {
        let reason = format!("does nothing without {}", threshold.name());
        object(Severity::Warning, update, reason, Edit::Remove(update));
    }
    if plan.has(flags::EXPERT_LORA) && number(flags::GPU_EXPERTS) > 0 {
        let reason = "must be 0 with an expert LoRA".into();
        object(Severity::Error, flags::GPU_EXPERTS, reason, Edit::set(flags::GPU_EXPERTS, 0));
    }
    let used = plan.config().ok().and_then(|config| config.experts_per_token);
    if let Some(used) = used.filter(|&used| number(deferred) > used) {
        let reason = format!("is more than the {used} experts that a token uses");
        object(Severity::Warning, deferred, reason, Edit::set(deferred, used / 4));
    }
    faults(found, "the flags go together")
}

pub const SHARED_EXPERT_FUSION: Rule = Rule {
    page: Page {
        id: "launch.shared-expert-fusion",
        area: Area::Launch,
        summary: "sglang may count the shared expert among the CPU's experts",
        explanation: "On recent GPUs sglang fuses a model's shared expert with the routed ones, and \
            then asks kt-kernel for one expert more than the weights hold, which crashes while \
            loading. `--disable-shared-experts-fusion` prevents it. Releases of sglang-kt that set \
            the flag by themselves are recognised from their source.",
    },
    run: shared_expert_fusion,
};

fn shared_expert_fusion(plan: &Plan) -> Ruling {
    plan.offloading_launch()?;
    let config = plan.config()?;
    if config.shared_experts == 0
        || plan.has(flags::NO_FUSION)
        || plan.sglang().is_some_and(|sglang| sglang.turns_fusion_off)
    {
        return sound("no shared expert is fused with the routed ones");
    }
    let message =
        "this sglang may fuse the shared expert with the routed ones, which crashes kt-kernel";
    let finding = SHARED_EXPERT_FUSION.page.warning(flags::NO_FUSION.name(), message);
    let finding =
        finding.evidence(format!("config.json: n_shared_experts is {}", config.shared_experts));
    fault(finding.mended_by([Edit::Set(flags::NO_FUSION, Vec::new())]))
}
