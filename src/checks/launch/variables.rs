//! Environment variables, set or left at their defaults, that harm this model.

use super::{Edit, Fault, Mend, Plan, Rule, Ruling, faults};
use crate::report::{Area, Page};
use crate::survey::model::Config;

const BACKUP: &str = "SGLANG_APPLY_CONFIG_BACKUP";
const MODE: &str = "SGLANG_DSV4_MODE";
const SUBMODE: &str = "SGLANG_DSV4_2604_SUBMODE";

pub const VARIABLE: Rule = Rule {
    page: Page {
        id: "launch.variable",
        area: Area::Launch,
        summary: "An environment variable, or its default, harms this model",
        explanation: "sglang-kt 0.6.2 was made for DeepSeek-V4, and its defaults break other models: \
            `SGLANG_APPLY_CONFIG_BACKUP=auto` replaces their config.json with DeepSeek-V4's, and \
            `SGLANG_DSV4_2604_SUBMODE=2604B` asserts on any model without `swiglu_limit`. Later \
            releases leave both DeepSeek-V4 variables empty, and that model then needs them set. \
            The defaults are read from the installed `environ.py`. Two debugging aids are also \
            looked for: `SGLANG_KT_BYPASS_GPU_MOE` and `CUDA_LAUNCH_BLOCKING`.",
    },
    run: variable,
};

fn variable(plan: &Plan) -> Ruling {
    plan.new_stack()?;
    if plan.launch.is_none() {
        plan.model()?;
    }
    let mut found = debugging_aids(plan);
    if let Some(config) = plan.model().ok().and_then(|model| model.config.as_ref()) {
        let is_v4 =
            config.architecture.as_deref().is_some_and(|name| name.starts_with("DeepseekV4"));
        if is_v4 {
            found.extend(v4_mode(plan, config));
        } else {
            found.extend(config_backup(plan));
        }
        found.extend(submode(plan, config));
    }
    faults(found, "no harmful variable")
}

/// The value in force, and a line of evidence for it.
fn in_force<'a>(plan: &'a Plan, name: &str) -> Option<(&'a str, String)> {
    if let Some(value) = plan.variable(name) {
        return Some((value, format!("{name} is set to {value:?}")));
    }
    let default = plan.sglang()?.variable_defaults.get(name)?;
    Some((default, format!("{name} is not set, and sglang/srt/environ.py makes it {default:?}")))
}

fn config_backup(plan: &Plan) -> Option<Fault> {
    plan.sglang().filter(|sglang| {
        sglang.variable_defaults.contains_key(BACKUP) && !sglang.swaps_only_deepseek_configs
    })?;
    let (value, evidence) = in_force(plan, BACKUP).filter(|(value, _)| *value != "none")?;
    let message = format!(
        "{BACKUP}={value} makes this sglang use DeepSeek-V4's config in place of the model's"
    );
    Some(
        VARIABLE
            .page
            .error(BACKUP, message)
            .evidence(evidence)
            .mended_by([Edit::Variable(BACKUP, Some("none"))]),
    )
}

fn submode(plan: &Plan, config: &Config) -> Option<Fault> {
    let is_read = plan.sglang().is_none_or(|sglang| sglang.variable_defaults.contains_key(SUBMODE));
    if !is_read || config.swiglu_limit || config.experts.is_none() {
        return None;
    }
    let (_, evidence) = in_force(plan, SUBMODE).filter(|(value, _)| *value == "2604B")?;
    let message = format!("{SUBMODE}=2604B fails an assertion on a model without swiglu_limit");
    let is_2604 = in_force(plan, MODE).is_some_and(|(mode, _)| mode == "2604");
    let edit = Edit::Variable(SUBMODE, is_2604.then_some("2604A"));
    Some(VARIABLE.page.error(SUBMODE, message).evidence(evidence).mended_by([edit]))
}

fn v4_mode(plan: &Plan, config: &Config) -> Option<Fault> {
    plan.sglang().filter(|sglang| sglang.v4_needs_mode)?;
    let (mode, mode_evidence) = in_force(plan, MODE)?;
    let (submode, submode_evidence) = in_force(plan, SUBMODE)?;
    if matches!((mode, submode), ("2601", "") | ("2604", "2604A" | "2604B")) {
        return None;
    }
    // A warning: the installed source says so, but upstream's tutorial does without them.
    let message = format!("this sglang loads DeepSeek-V4 only with {MODE} and {SUBMODE} set");
    let finding =
        VARIABLE.page.warning(MODE, message).evidence_from([mode_evidence, submode_evidence]);
    let submode = if config.swiglu_limit { "2604B" } else { "2604A" };
    let finding = finding
        .evidence("sglang/srt/models/deepseek_v4.py asserts on them as it loads the weights");
    Some(
        finding.mended_by([
            Edit::Variable(MODE, Some("2604")),
            Edit::Variable(SUBMODE, Some(submode)),
        ]),
    )
}

fn debugging_aids(plan: &Plan) -> Vec<Fault> {
    const BYPASS: &str = "SGLANG_KT_BYPASS_GPU_MOE";
    const BLOCKING: &str = "CUDA_LAUNCH_BLOCKING";
    let is_on = |name| plan.launch.is_some() && plan.variable(name) == Some("1");
    let mut found = Vec::new();
    if is_on(BYPASS) && plan.offloads() && plan.gpu_experts(1 << 16) != Some(0) {
        let message = format!("{BYPASS}=1 replaces the output of the GPU's experts with zeros");
        found.push(VARIABLE.page.error(BYPASS, message).mended_by([Edit::Variable(BYPASS, None)]));
    }
    if is_on(BLOCKING) {
        let message =
            format!("{BLOCKING}=1 keeps the CPU and the GPU from working at the same time");
        found.push(
            VARIABLE.page.warning(BLOCKING, message).mended_by([Edit::Variable(BLOCKING, None)]),
        );
    }
    found
}
