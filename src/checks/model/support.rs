//! Whether the installed libraries are new enough for the model.

use pep440_rs::Version;

use super::with_current_release;
use crate::checks::launch::{Edit, Mend, Plan, Rule, Ruling, fault, sound};
use crate::formats::launch::flags;
use crate::report::{Action, Area, Fix, Page, Severity, Skipped, not_applicable};

pub const UNKNOWN_TYPE: Rule = Rule {
    page: Page {
        id: "model.unknown-type",
        area: Area::Model,
        summary: "Neither the installed transformers nor sglang knows the model's type",
        explanation: "The `model_type` of config.json is looked for in the tables of the installed \
            transformers and in sglang's own config classes. A model that brings its class in its \
            folder needs `--trust-remote-code`, which runs that code; kt itself never does.",
    },
    run: unknown_type,
};

fn unknown_type(plan: &Plan) -> Ruling {
    plan.serves()?;
    let config = plan.config()?;
    let Some(name) = &config.model_type else { return not_applicable("no model_type") };
    let Some(serving) = plan.serving().filter(|serving| !serving.transformers_types.is_empty())
    else {
        return not_applicable("no transformers");
    };
    if serving.transformers_types.contains(name) {
        return sound(format!("transformers knows {name}"));
    }
    if !plan.is_old_stack() && plan.sglang().is_some_and(|sglang| sglang.model_types.contains(name))
    {
        return sound(format!("sglang knows {name}"));
    }
    if config.remote_code {
        if plan.sglang_launch().is_err() || plan.has(flags::TRUST_REMOTE_CODE) {
            return sound(format!("the folder brings its own code for {name}"));
        }
        let finding = UNKNOWN_TYPE.page.error(name, format!("{name} is known only to the model's own code, which the command does not allow to run"));
        return fault(finding.mended_by([Edit::Set(flags::TRUST_REMOTE_CODE, Vec::new())]));
    }

    let installed = ["transformers-kt", "transformers"]
        .into_iter()
        .find_map(|name| plan.snapshot.python.get()?.distribution(name));
    let installed = installed.map_or("transformers".to_owned(), ToString::to_string);
    let finding = UNKNOWN_TYPE
        .page
        .error(name, format!("the model type {name} is unknown to {installed} and to sglang"));
    let is_current = plan
        .version_of("sglang-kt")
        .is_some_and(|version| version >= *super::methods::verified_version());
    let fix = match plan.sglang() {
        Some(_) if is_current => {
            Fix::new("no release that kt knows of serves this model; look for a newer one")
        }
        Some(_) => {
            with_current_release(Fix::new("upgrade the stack, which brings a newer transformers"))
        }
        None => Fix::new("upgrade transformers").install([NEWER_TRANSFORMERS]),
    };
    fault(finding.evidence("config.json brings no class of its own in auto_map").fix(fix))
}

/// The first release with Llama 4, Qwen3 and DeepSeek-V3; the old stack does not run on 5.
const NEWER_TRANSFORMERS: &str = "transformers>=4.51,<5";

pub const TOKENIZER_TOO_NEW: Rule = Rule {
    page: Page {
        id: "model.tokenizer-too-new",
        area: Area::Model,
        summary: "tokenizer.json was written by a newer tokenizers than is installed",
        explanation: "From 0.20 on, tokenizers writes each merge as a pair, and from 0.19 on it spells \
            Metaspace another way. An older release fails on such a file with `data did not match \
            any variant of untagged enum`. transformers holds tokenizers to a narrow range, so the \
            two are upgraded together. The old stack pins transformers 4.43.2 but works with the \
            newer one, whatever pip then says.",
    },
    run: tokenizer_too_new,
};

fn tokenizer_too_new(plan: &Plan) -> Ruling {
    plan.serves()?;
    let model = plan.model()?;
    let Some(tokenizer) = model.tokenizer.as_ref().filter(|_| !plan.has(flags::TOKENIZER)) else {
        return not_applicable("no tokenizer.json is used from the model's folder");
    };
    let Some(installed) = plan.version_of("tokenizers") else {
        return not_applicable("no tokenizers");
    };
    let (needed, reason) = match tokenizer {
        _ if tokenizer.merges_are_pairs => (Version::new([0, 20]), "writes its merges as pairs"),
        _ if tokenizer.new_metaspace => {
            (Version::new([0, 19]), "has a Metaspace step without add_prefix_space")
        }
        _ => return sound("any tokenizers reads it"),
    };
    if installed >= needed {
        return sound(format!("tokenizers {installed} reads it"));
    }
    let message = format!("the model's tokenizer.json is too new for tokenizers {installed}");
    let finding = TOKENIZER_TOO_NEW
        .page
        .error("tokenizers", message)
        .evidence(format!("it {reason}, which needs tokenizers {needed} or later"));
    let holds_back =
        plan.version_of("transformers").is_some_and(|version| version < Version::new([4, 45]));
    let fix = match holds_back {
        true => Fix::new("upgrade tokenizers, and the transformers that holds it back")
            .install([NEWER_TRANSFORMERS, "tokenizers>=0.20"]),
        false => Fix::new("upgrade tokenizers").install(["tokenizers>=0.20"]),
    };
    fault(finding.fix(fix))
}

pub const OLD_CUDNN: Rule = Rule {
    page: Page {
        id: "model.old-cudnn",
        area: Area::Model,
        summary: "sglang refuses this multimodal model on torch 2.9.1 with cuDNN before 9.15",
        explanation: "torch 2.9.1 pins cuDNN 9.10, with which its Conv3d is very slow, so sglang stops \
            at start-up for most multimodal architectures. Which ones, and whether it stops or only \
            warns, is read from the installed source. Install a newer cuDNN without its \
            dependencies; torch works with it, whatever its pin says. For text alone, \
            `SGLANG_DISABLE_CUDNN_CHECK=1` is enough.",
    },
    run: old_cudnn,
};

fn old_cudnn(plan: &Plan) -> Ruling {
    plan.new_stack()?;
    let architecture = plan.config()?.architecture.as_deref().unwrap_or_default();
    let sglang = plan.sglang().ok_or_else(|| Skipped::NotApplicable("no sglang".into()))?;
    let is_text_only =
        sglang.text_only_by_default.contains(architecture) && !plan.has(flags::MULTIMODAL);
    let is_waived = plan
        .variable("SGLANG_DISABLE_CUDNN_CHECK")
        .is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "true"));
    let is_affected_torch =
        plan.version_of("torch").is_some_and(|torch| torch.release() == [2, 9, 1]);
    if !sglang.cudnn_guarded.contains(architecture)
        || is_text_only
        || is_waived
        || !is_affected_torch
    {
        return sound("sglang does not ask for a newer cuDNN");
    }
    let installed = ["nvidia-cudnn-cu12", "nvidia-cudnn-cu13"]
        .into_iter()
        .find_map(|name| Some((name, plan.version_of(name)?)));
    let (name, version) =
        installed.ok_or_else(|| Skipped::Unknown("cuDNN does not come from a wheel".into()))?;
    if version >= Version::new([9, 15]) {
        return sound(format!("cuDNN {version}"));
    }
    let message = format!(
        "{architecture} needs cuDNN 9.15 or later on torch 2.9.1, and {version} is installed"
    );
    let finding =
        OLD_CUDNN.page.finding(Severity::error_if(sglang.cudnn_guard_raises), name, message);
    let fix = Fix::new("install a newer cuDNN, or for text alone set SGLANG_DISABLE_CUDNN_CHECK=1");
    fault(finding.fix(fix.packages(Action::InstallAlone, [format!("{name}==9.16.0.29")])))
}
