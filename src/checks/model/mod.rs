//! Checks of a model's files, and of the method that is to load its experts.

mod experts;
mod files;
mod known_faults;
mod loading;
mod method;
mod methods;
mod shapes;
mod support;

use serde_json::json;

pub use loading::Loading;
pub use methods::Method;

use super::launch::{Plan, rules};
use super::{Context, Group};
use crate::report::{Area, Fix, Report};
use crate::survey::model::Model;
use crate::words::{bytes, count, list};

pub const GROUP: Group = Group { checks: CHECKS, describe };

rules![
    files::NOT_FOUND,
    files::NO_WEIGHTS,
    files::DAMAGED_FILE,
    support::UNKNOWN_TYPE,
    support::TOKENIZER_TOO_NEW,
    support::OLD_CUDNN,
    experts::DENSE,
    experts::NO_METHOD,
    shapes::WEIGHT_PATH,
    method::UNKNOWN,
    method::WRONG_FORMAT,
    method::UNAVAILABLE,
    known_faults::KNOWN_FAULT,
    shapes::SHAPE_MISMATCH,
    shapes::SHARD_COUNT,
    shapes::MISALIGNED,
];

/// Adds the step that installs the latest stack that the tables were checked against.
pub fn with_current_release(fix: Fix) -> Fix {
    fix.install([format!("ktransformers[sglang]=={}", methods::verified_version())])
}

fn describe(context: &Context, report: &mut Report) {
    let plan = Plan::new(context);
    let Ok(model) = plan.model() else { return };
    let cpu_weights = plan.cpu_weights().unwrap_or(model);
    let usable = Loading::usable(&plan, cpu_weights);
    let methods: Vec<_> = usable.iter().map(|loading| &loading.method.name).collect();

    let mut line = summary(model);
    if cpu_weights.path != model.path {
        line += &format!("; on the CPU: {}", contents(cpu_weights));
    }
    if !methods.is_empty() && !plan.is_old_stack() {
        line += &format!("; loads with --kt-method {}", list(&methods));
    }
    report.summarise(Area::Model, line);

    let experts = cpu_weights.main_weights().and_then(|weights| weights.experts.as_ref());
    let details = json!({
        "path": model.path,
        "model_type": model.any_config().and_then(|config| config.model_type.as_ref()),
        "experts": experts.map(|experts| json!({
            "count": experts.count,
            "layers": experts.layers.len(),
            "hidden_size": experts.hidden_size,
            "width": experts.width,
            "bytes": experts.bytes,
            "formats": experts.formats.iter().map(ToString::to_string).collect::<Vec<_>>(),
        })),
        "methods": methods,
    });
    report.attach("model", details);
}

fn summary(model: &Model) -> String {
    let config = model.any_config();
    let kind =
        config.and_then(|config| config.model_type.as_ref().or(config.architecture.as_ref()));
    format!("{}, {}", kind.unwrap_or(&model.given), contents(model))
}

fn contents(model: &Model) -> String {
    let Some(weights) = model.main_weights() else { return "no weights".to_owned() };
    let expert_bytes = weights.experts.as_ref().map_or(0, |experts| experts.bytes);
    let size = format!(
        "{} in {}",
        bytes(weights.dense_bytes.saturating_add(expert_bytes)),
        count(weights.files, "file")
    );
    let Some(experts) = &weights.experts else { return format!("{size}, no routed experts") };
    let format = if experts.formats.is_empty() {
        "unknown names".to_owned()
    } else {
        list(&experts.formats)
    };
    format!(
        "{size}, {} x {} ({format})",
        count(experts.layers.len(), "layer"),
        count(experts.count as usize, "expert")
    )
}
