//! What a command cannot do without: its program, its model, and the flags of CPU offload.

use super::{Edit, Fault, Mend, Plan, Rule, Ruling, arguments, choose, fault, faults, sound};
use crate::checks::model::with_current_release;
use crate::formats::launch::flags::{self, Flag};
use crate::report::{Area, Fix, Page, Severity, Skipped};
use crate::survey::model::{Container, Location, Model, Style};

/// Stands in the corrected command for a folder that only the user can name.
const ORIGINAL_MODEL: &str = "/path/to/original-model";

pub const PROGRAM_MISSING: Rule = Rule {
    page: Page {
        id: "launch.program-missing",
        area: Area::Launch,
        summary: "The program that the command starts is not installed",
        explanation: "`sglang.launch_server` comes with `sglang-kt`, and its experts on the CPU need \
            `kt-kernel`. `ktransformers.local_chat` and `ktransformers.server` belong to the old \
            stack, which ended with 0.4: the `ktransformers` package of today does not have them.",
    },
    run: program_missing,
};

fn program_missing(plan: &Plan) -> Ruling {
    plan.any_launch()?;
    plan.serves()?;
    let python = plan.context.python()?;
    let serving = plan.snapshot.serving.needed("installed packages")?;
    let missing = |program: &str, fix| {
        let finding = PROGRAM_MISSING
            .page
            .error(program, format!("{program} is not installed in {}", python.prefix));
        fault(finding.fix(fix).caused_by("packages.not-installed"))
    };
    let install = with_current_release(Fix::new("install the whole stack"));
    // A package that is installed but damaged is another check's to report.
    let lacks = |names: &[&str]| names.iter().all(|name| python.distribution(name).is_none());
    if plan.is_old_stack() {
        let advice = "serve with sglang, for which `kt suggest --model DIR` prints the command";
        return match serving.old_stack {
            None => missing("the old stack", Fix::new(advice)),
            Some(_) => sound("the old stack is installed"),
        };
    }
    if serving.sglang.is_none() && lacks(&["sglang", "sglang-kt"]) {
        missing("sglang", install)
    } else if plan.offloads() && serving.kernel.is_none() && lacks(&["kt-kernel"]) {
        missing("kt-kernel", install)
    } else {
        sound("sglang is installed")
    }
}

pub const CPU_WEIGHTS_AS_MODEL: Rule = Rule {
    page: Page {
        id: "launch.cpu-weights-as-model",
        area: Area::Launch,
        summary: "--model names weights that only the CPU can load",
        explanation: "A launch needs two things: `--model`, the original checkpoint, from which \
            sglang loads attention and the GPU's experts, and `--kt-weight-path`, from which \
            kt-kernel loads the CPU's experts. A folder of GGUF files or of converted weights can \
            only be the second. In the corrected command, put the original checkpoint in place of \
            `/path/to/original-model`.",
    },
    run: cpu_weights_as_model,
};

/// What kind of weights the model is, if sglang cannot load them.
pub fn only_for_cpu(model: &Model) -> Option<&'static str> {
    let weights = model.weights_in(Container::Safetensors).or(model.main_weights())?;
    match weights.experts.as_ref()?.naming.style {
        Style::Stacked => Some("GGUF"),
        Style::Converted => Some("converted"),
        _ => None,
    }
}

fn cpu_weights_as_model(plan: &Plan) -> Ruling {
    plan.sglang_launch()?;
    let model = plan.model()?;
    let Some(kind) = only_for_cpu(model) else {
        return sound("--model is a checkpoint that sglang loads");
    };
    // sglang tries a single GGUF file, and the other tensors that the converter copies.
    let is_certain = kind == "GGUF" && model.location != Location::File;
    let message = format!("--model names {kind} weights, which belong in --kt-weight-path");
    let finding =
        CPU_WEIGHTS_AS_MODEL.page.finding(Severity::error_if(is_certain), &model.given, message);
    let finding = finding.evidence(
        "sglang loads the GPU's part of the model from the original safetensors checkpoint",
    );
    let weight_path = (!plan.has(flags::WEIGHT_PATH))
        .then(|| Edit::set(flags::WEIGHT_PATH, model.location_for_cpu()));
    if is_certain {
        fault(
            finding.mended_by(
                [Edit::set(flags::MODEL, ORIGINAL_MODEL)].into_iter().chain(weight_path),
            ),
        )
    } else {
        fault(finding.fix(Fix::new("give the original checkpoint as --model")))
    }
}

pub const MISSING_FLAG: Rule = Rule {
    page: Page {
        id: "launch.missing-flag",
        area: Area::Launch,
        summary: "A flag that CPU offload needs is missing",
        explanation: "Without `--kt-weight-path`, or without either `--kt-num-gpu-experts` or \
            `--kt-gpu-experts-ratio`, sglang ignores the other `--kt-*` flags and loads every expert \
            onto the GPU, which ends in running out of memory. `--kt-weight-path` is needed even \
            where it is the same folder as `--model`. `--kt-cpuinfer` has no default.",
    },
    run: missing_flag,
};

fn missing_flag(plan: &Plan) -> Ruling {
    plan.sglang_launch()?;
    let missing = |flag: Flag, consequence: &str, value: Option<String>| -> Option<Fault> {
        if plan.has(flag) || is_misspelt(plan, flag) {
            return None;
        }
        let finding = MISSING_FLAG
            .page
            .error(flag.name(), format!("{} is missing, so {consequence}", flag.name()));
        Some(match value {
            Some(value) => finding.mended_by([Edit::set(flag, value)]),
            None => finding.fix(Fix::new(format!("add {}", flag.name()))).into(),
        })
    };
    let model = plan.snapshot.model.get();
    let mut found = Vec::from_iter(missing(
        flags::MODEL,
        "sglang does not start",
        model.map(|model| model.given.clone()),
    ));
    if plan.offloads() {
        let all_on_gpu = "CPU offload is off and every expert is loaded onto the GPU";
        found.extend(missing(flags::WEIGHT_PATH, all_on_gpu, model.map(Model::location_for_cpu)));
        if !plan.has(flags::GPU_EXPERTS_RATIO) {
            found.extend(missing(
                flags::GPU_EXPERTS,
                all_on_gpu,
                Some(choose::gpu_experts(plan).to_string()),
            ));
        }
        let threads = choose::threads(plan).map(|threads| threads.to_string());
        found.extend(missing(flags::THREADS, "kt-kernel fails as it starts its threads", threads));
    }
    if flags::MODEL.text(&plan.command) == flags::Setting::Unknown
        && model.is_none()
        && found.is_empty()
    {
        return Err(Skipped::Undecided(
            "the model's path is only known by running the script: name it with --model".into(),
        ));
    }
    faults(found, "nothing that it needs is missing")
}

/// Whether the flag is there under a name that `launch.unknown-flag` corrects.
fn is_misspelt(plan: &Plan, flag: Flag) -> bool {
    let Some(known) = plan.sglang().and_then(|sglang| sglang.flags.as_ref()) else { return false };
    let unknown =
        plan.command.arguments.iter().filter(|argument| known.matching(&argument.flag).is_empty());
    unknown
        .filter_map(|argument| arguments::replacement(&argument.flag, known))
        .any(|name| flag.names().contains(&name))
}
