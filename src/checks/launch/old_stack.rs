//! Commands of the old stack: `ktransformers.local_chat` and `ktransformers.server`.

use super::{Edit, Fault, Mend, Plan, Rule, Ruling, faults};
use crate::checks::model::with_current_release;
use crate::formats::gguf::GgmlType;
use crate::formats::launch::flags;
use crate::report::{Area, Finding, Fix, Page, Skipped, not_applicable};
use crate::survey::launch::Launch;
use crate::survey::model::{Container, Style, Weights};
use crate::survey::serving::OldStack;
use crate::words::list;

/// What its last release could dequantise, for when none is installed to ask.
const LAST_GGML_TYPES: [&str; 12] = [
    "F32", "F16", "BF16", "Q4_0", "Q5_0", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS",
];

fn old_launch<'a>(plan: &Plan<'a>) -> Result<(&'a Launch, Option<&'a OldStack>), Skipped> {
    let launch = plan.any_launch()?;
    if !plan.is_old_stack() {
        return not_applicable("the command is sglang's");
    }
    Ok((launch, plan.serving().and_then(|serving| serving.old_stack.as_ref())))
}

pub const WEIGHTS: Rule = Rule {
    page: Page {
        id: "launch.old-stack-weights",
        area: Area::Launch,
        summary: "The old stack cannot load the weights in --gguf_path",
        explanation: "KTransformers up to 0.4 has its own GGUF loader. It dequantises only a dozen \
            types, and a file's name does not show the types mixed into it, so every tensor's is \
            compared with the installed loader's table. Its older releases need `attn_kv_b`, which \
            llama.cpp now writes in two parts. Its FP8 rules need the merged weights that \
            `merge_safetensor_gguf.py` makes, not the original checkpoint.",
    },
    run: weights,
};

fn weights(plan: &Plan) -> Ruling {
    let (_, installed) = old_launch(plan)?;
    let model = plan.cpu_weights()?;
    let Some(weights) = model.weights_in(Container::Gguf).or(model.main_weights()) else {
        return Err(Skipped::Blocked("model.no-weights"));
    };
    let error = |message: String| WEIGHTS.page.error(&model.given, message);
    let mut found: Vec<Finding> = Vec::new();

    let unsupported = unsupported_types(weights, installed);
    if !unsupported.is_empty() {
        let finding = error(format!(
            "the weights hold {} tensors, which this loader cannot read",
            list(unsupported)
        ));
        found.push(finding.fix(Fix::new("download another quantisation, such as Q4_K_M or Q8_0")));
    }
    if weights.split_kv_b && installed.is_some_and(|stack| !stack.joins_kv_b) {
        let finding = error(
            "the file has attn_k_b and attn_v_b, and this loader reads only attn_kv_b".into(),
        );
        found.push(finding.fix(with_current_release(Fix::new(
            "use a GGUF file that has attn_kv_b, or move to the current stack",
        ))));
    }
    let rules = flags::OPTIMIZE_RULES.text(&plan.command).given().unwrap_or_default();
    let is_original =
        weights.experts.as_ref().is_some_and(|experts| experts.naming.style == Style::Projections);
    if is_original && rules.contains("fp8-linear-ggml-experts") {
        let finding = error(
            "the FP8 rules need merged weights, and --gguf_path is the original checkpoint".into(),
        );
        found.push(finding.fix(Fix::new("merge it with a GGUF file by merge_tensors/merge_safetensor_gguf.py, and give the result as --gguf_path")));
    }
    faults(found, "the loader reads these weights")
}

fn unsupported_types(weights: &Weights, installed: Option<&OldStack>) -> Vec<String> {
    let is_supported = |name: &str| match installed.filter(|stack| !stack.ggml_types.is_empty()) {
        Some(stack) => stack.ggml_types.contains(name),
        None => LAST_GGML_TYPES.contains(&name),
    };
    let names = weights.ggml_types.iter().map(|&number| GgmlType(number).to_string());
    names.filter(|name| !is_supported(name)).collect()
}

pub const SETUP: Rule = Rule {
    page: Page {
        id: "launch.old-stack-setup",
        area: Area::Launch,
        summary: "The old stack's settings or build do not suit the command",
        explanation: "On its first run the old stack copies its settings to \
            `~/.ktransformers/config.yaml`, and never updates them, so a later release can miss a \
            section. With `--backend_type balance_serve` it needs the `sched_ext` module, which only \
            `USE_BALANCE_SERVE=1` builds, and it waits for ever if it cannot write to the prefix \
            cache's `disk_path`. Latent attention needs the fork of flashinfer in its checkout.",
    },
    run: setup,
};

fn setup(plan: &Plan) -> Ruling {
    let (launch, installed) = old_launch(plan)?;
    let is_balanced = flags::BACKEND_TYPE.text(&plan.command).given() == Some("balance_serve");
    let mut found: Vec<Fault> = Vec::new();
    if is_balanced && installed.is_some_and(|stack| !stack.has_scheduler) {
        let message = "balance_serve needs the sched_ext module, which was not built";
        let finding = SETUP.page.error("sched_ext", message);
        let finding =
            finding.fix(Fix::new("build again with USE_BALANCE_SERVE=1 bash ./install.sh"));
        found.push(finding.mended_by([Edit::set(flags::BACKEND_TYPE, "ktransformers")]));
    }
    // Only models with latent attention call the fork's wrapper.
    let may_call_it =
        is_balanced || plan.config().map_or(true, |config| config.attention.latent_size.is_some());
    if may_call_it && installed.is_some_and(|stack| stack.wrong_flashinfer) {
        let message =
            "the old stack needs its own fork of flashinfer, and the stock package is installed";
        let finding = SETUP
            .page
            .error("flashinfer", message)
            .evidence("flashinfer/mla.py does not take bsz_tensor");
        let advice = "uninstall flashinfer-python, and install third_party/custom_flashinfer from the checkout";
        found.push(finding.fix(Fix::new(advice)).into());
    }
    let Some(config) = &launch.user_config else {
        return faults(found, "the build suits the command");
    };
    let needed = installed.into_iter().flat_map(|stack| &stack.config_sections);
    let lacking: Vec<_> = needed.filter(|section| !config.sections.contains(section)).collect();
    if !lacking.is_empty() {
        let finding = SETUP.page.error(
            &config.path,
            format!("{} is from an older release, and lacks {}", config.path, list(lacking)),
        );
        let fix = Fix::new("move it aside, and it is written anew").command([
            "mv",
            "-n",
            &config.path,
            &format!("{}.old", config.path),
        ]);
        found.push(finding.fix(fix).into());
    }
    if let Some(folder) = config.unusable_cache_folder.as_ref().filter(|_| is_balanced) {
        let finding = SETUP.page.error(
            folder,
            format!(
                "the prefix cache cannot be written to {folder}, so the server would wait for ever"
            ),
        );
        found.push(
            finding
                .fix(Fix::new(format!(
                    "set kvc2's disk_path in {} to a folder of yours",
                    config.path
                )))
                .into(),
        );
    }
    faults(found, format!("{} is usable", config.path))
}
