//! Whether the model's files are there, and whole.

use std::mem::discriminant;
use std::path::Path;

use crate::checks::launch::{Edit, Fault, Mend, Plan, Rule, Ruling, faults};
use crate::formats::damage::Damage;
use crate::formats::launch::flags::{self, Flag};
use crate::formats::text;
use crate::report::{Area, Finding, Fix, Page, Severity, Skipped};
use crate::survey::model::{DamagedFile, Location, Model};
use crate::words::{count, list};

/// Each model that the plan names, with the flag that names it.
fn named<'a>(plan: &Plan<'a>) -> Result<Vec<(Flag, &'a Model)>, Skipped> {
    let cpu_weights = plan.launch.and_then(|launch| launch.cpu_weights.as_ref());
    if cpu_weights.is_none() {
        plan.snapshot.model.needed("model")?;
    }
    let models = [(flags::MODEL, plan.snapshot.model.get()), (flags::WEIGHT_PATH, cpu_weights)];
    Ok(models.into_iter().filter_map(|(flag, model)| Some((flag, model?))).collect())
}

pub const NOT_FOUND: Rule = Rule {
    page: Page {
        id: "model.not-found",
        area: Area::Model,
        summary: "The model is neither at that path nor in the Hugging Face cache",
        explanation: "A relative path is taken from the current folder, or from the one that the launch \
            script changes to. An id such as `Qwen/Qwen3-30B-A3B` is looked for in the local cache, \
            under `HF_HUB_CACHE` or `HF_HOME`; kt never downloads. The server would download its \
            `--model`, so for that flag the rest stays undecided rather than blocked.",
    },
    run: not_found,
};

fn not_found(plan: &Plan) -> Ruling {
    let mut found = Vec::new();
    let mut is_undecided = false;
    for (flag, model) in named(plan)?.into_iter().filter(|(_, model)| !model.exists()) {
        let given = &model.given;
        let is_weight_path = flags::WEIGHT_PATH.text(&plan.command).given() == Some(given);
        if model.location == Location::Nowhere {
            let finding = NOT_FOUND.page.error(given, format!("{} does not exist", model.path));
            found.push(
                finding
                    .fix(Fix::new(format!("correct the path of {}", flag.spelling(&plan.command)))),
            );
        } else if plan.launch.is_none() || is_weight_path {
            let finding = NOT_FOUND.page.error(
                given,
                format!("{given} is not a path here, and not in the Hugging Face cache"),
            );
            found.push(
                finding.fix(
                    Fix::new("correct the path, or download the model")
                        .command(["hf", "download", given]),
                ),
            );
        } else {
            // The old stack takes only the config and the tokenizer from its model.
            is_undecided |= !plan.is_old_stack();
        }
    }
    if found.is_empty() && is_undecided {
        return Err(Skipped::Undecided(
            "the model is not downloaded yet, so its files cannot be judged".into(),
        ));
    }
    faults(found, "the model is there")
}

pub const NO_WEIGHTS: Rule = Rule {
    page: Page {
        id: "model.no-weights",
        area: Area::Model,
        summary: "The folder holds no weights, or no config.json",
        explanation: "A model folder needs config.json and `.safetensors` files; the CPU's weights may \
            also be `.gguf` files or the converter's `_layer_N` folders. GGUF repositories keep each \
            quantisation in a folder of its own, which is the one to name. `.bin` and `.pt` files \
            are pickles, which kt-kernel does not load and kt does not open.",
    },
    run: no_weights,
};

fn no_weights(plan: &Plan) -> Ruling {
    let mut found: Vec<Fault> = Vec::new();
    for (flag, model) in named(plan)?.into_iter().filter(|(_, model)| model.exists()) {
        let has_own_weights =
            flag == flags::MODEL && plan.launch.is_some_and(|launch| launch.cpu_weights.is_some());
        let loads_none = plan.is_old_stack()
            || model.pickles
            || flags::LOAD_FORMAT.text(&plan.command).given() == Some("dummy");
        if model.weights.is_empty()
            && !model.is_incomplete()
            && !(loads_none && (has_own_weights || !plan.offloads()))
        {
            found.push(empty_folder(plan, flag, model));
        } else if flag == flags::MODEL && lacks_config(model) {
            let severity = Severity::error_if(plan.launch.is_some());
            let finding = NO_WEIGHTS.page.finding(
                severity,
                &model.given,
                format!("{} has no config.json", model.given),
            );
            found.push(
                finding
                    .caused_by("launch.cpu-weights-as-model")
                    .fix(Fix::new("download it from the model's repository"))
                    .into(),
            );
        }
    }
    faults(found, "it has its weights and config")
}

fn lacks_config(model: &Model) -> bool {
    model.any_config().is_none()
        && !model.weights.is_empty()
        && model.damaged.iter().all(|file| file.name != "config.json")
}

fn empty_folder(plan: &Plan, flag: Flag, model: &Model) -> Fault {
    let blocks = plan.launch.is_some() || plan.method_name().is_some();
    let message = format!("{} holds no safetensors or GGUF weights", model.given);
    let finding = NO_WEIGHTS.page.finding(Severity::error_if(blocks), &model.given, message);
    match model.subfolders.as_slice() {
        [] if model.pickles => finding
            .evidence("it has pickled weights")
            .fix(Fix::new("download the model's safetensors release"))
            .into(),
        [] => finding.fix(download_again(model, &[])).into(),
        [only] => {
            finding.mended_by([Edit::set(flag, text::of_path(Path::new(&model.given).join(only)))])
        }
        several => {
            finding.fix(Fix::new(format!("name one of its folders: {}", list(several)))).into()
        }
    }
}

pub const DAMAGED_FILE: Rule = Rule {
    page: Page {
        id: "model.damaged-file",
        area: Area::Model,
        summary: "Files of the model are missing, unfinished or damaged",
        explanation: "Every file that the index or the shards' numbering names must be there, have a \
            header that parses, and be as long as that header says. kt-kernel skips a file that it \
            cannot open and later reports missing experts; sglang fails with `HeaderTooLarge` on the \
            pointers that a clone without Git LFS leaves. The weights themselves are not read, so \
            damage inside them is left to `kt run --model`. A header may take up to 100 MB.",
    },
    run: damaged_file,
};

fn damaged_file(plan: &Plan) -> Ruling {
    plan.models()
        .find(|model| model.exists())
        .map_or_else(|| plan.model().map(drop), |_| Ok(()))?;
    let found = named(plan)?.into_iter().filter_map(|(flag, model)| {
        // Beside the CPU's weights, a config or a tokenizer is not read.
        let is_tokenizer_used = flag == flags::MODEL && !plan.has(flags::TOKENIZER);
        let matters = |file: &&DamagedFile| match file.name.as_str() {
            "tokenizer.json" => is_tokenizer_used,
            name if name.ends_with(".json") => flag == flags::MODEL,
            _ => flag != flags::MODEL || !plan.is_old_stack() || plan.models().count() == 1,
        };
        damage_finding(model, &model.damaged.iter().filter(matters).collect::<Vec<_>>())
    });
    let files: usize =
        plan.models().flat_map(|model| &model.weights).map(|weights| weights.files).sum();
    faults(found, format!("{} whole", count(files, "file")))
}

fn damage_finding(model: &Model, files: &[&DamagedFile]) -> Option<Finding> {
    let line = |file: &&DamagedFile| format!("{} {}", file.name, file.damage);
    let first = files.first()?;
    let finding =
        |message| DAMAGED_FILE.page.error(&model.given, message).fix(download_again(model, files));
    if files.len() == 1 {
        return Some(finding(line(first)).evidence(format!("in {}", model.path)));
    }
    let total = files.len() + model.more_damaged;
    let state = match first.damage {
        _ if files.iter().any(|file| discriminant(&file.damage) != discriminant(&first.damage)) => {
            "missing or damaged"
        }
        Damage::Missing => "missing",
        Damage::DanglingLink => "dangling links",
        Damage::Unfinished => "unfinished",
        Damage::LfsPointer => "Git LFS pointers",
        Damage::Truncated { .. } => "truncated",
        _ => "damaged",
    };
    Some(
        finding(format!("{total} files of {} are {state}", model.given))
            .evidence_from(files.iter().map(line)),
    )
}

fn download_again(model: &Model, files: &[&DamagedFile]) -> Fix {
    if model.git && files.iter().all(|file| file.damage == Damage::LfsPointer) {
        let git = |action: &'static [&str]| {
            ["git", "-C", &model.path, "lfs"].into_iter().chain(action.iter().copied())
        };
        return Fix::new("fetch the weights with Git LFS")
            .command(git(&["install", "--local"]))
            .command(git(&["pull"]));
    }
    if files.iter().any(|file| matches!(file.damage, Damage::Unreadable(_))) {
        return Fix::new("make them readable to this user");
    }
    if model.location != Location::Cached || Path::new(&model.given).is_absolute() {
        return Fix::new("download the files again, or finish the download or the conversion");
    }
    let is_absent =
        |file: &&DamagedFile| matches!(file.damage, Damage::Missing | Damage::DanglingLink);
    let mut command = vec!["hf", "download", &model.given];
    if !files.iter().all(is_absent) {
        // Without force, a file that is in the cache counts as downloaded.
        command.extend(
            files.iter().map(|file| file.name.as_str()).filter(|name| !name.starts_with('-')),
        );
        command.push("--force-download");
    }
    Fix::new("finish the download").command(command)
}
