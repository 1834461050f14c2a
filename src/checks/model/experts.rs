//! Whether the model has routed experts, and whether any method can load them here.

use super::loading::{Misfit, experts_for};
use super::method::why_unavailable;
use super::methods::{Unavailable, verified_version};
use super::{Loading, Method, with_current_release};
use crate::arch::Variant;
use crate::checks::launch::{Plan, Rule, Ruling, fault, sound};
use crate::report::{Area, Fix, Page, Skipped, not_applicable};
use crate::survey::model::{Config, Format, Model};
use crate::words::{count, list};

pub const DENSE: Rule = Rule {
    page: Page {
        id: "model.dense",
        area: Area::Model,
        summary: "The model is dense, so KTransformers has nothing to put on the CPU",
        explanation: "KTransformers runs the routed experts of a mixture-of-experts model on the CPU. \
            A dense model has none: sglang ignores the `--kt-*` flags and loads all of it onto the GPU.",
    },
    run: dense,
};

fn dense(plan: &Plan) -> Ruling {
    let model = plan.model()?;
    if model.weights.is_empty() {
        return Err(Skipped::Blocked("model.no-weights"));
    }
    if !plan.is_dense() {
        return sound("it has routed experts");
    }
    let finding = DENSE.page.warning(
        &model.given,
        "this is a dense model: it has no experts for KTransformers to run on the CPU",
    );
    fault(finding.fix(Fix::new("serve it with sglang alone, without the --kt-* flags")))
}

pub const NO_METHOD: Rule = Rule {
    page: Page {
        id: "model.no-method",
        area: Area::Model,
        summary: "No --kt-method loads these experts on this machine",
        explanation: "Each method reads one format under a few families' tensor names, and some need \
            AVX-512. The folder may still serve as `--model`, with a GGUF copy or converted weights \
            of the same model as `--kt-weight-path`. With a method or a command, the `method.*` \
            checks judge that choice instead.",
    },
    run: no_method,
};

fn no_method(plan: &Plan) -> Ruling {
    if plan.launch.is_some() || plan.method_name().is_some() {
        return not_applicable("a method was chosen");
    }
    let model = plan.cpu_weights()?;
    let usable = Loading::usable(plan, model);
    if !usable.is_empty() {
        return sound(list(usable.iter().map(|loading| &loading.method.name)));
    }
    let weights = model.main_weights().ok_or(Skipped::Blocked("model.no-weights"))?;
    let message = match &weights.experts {
        Some(experts) if !experts.formats.is_empty() => {
            format!("no --kt-method loads these {} experts here", list(&experts.formats))
        }
        _ if model.is_incomplete() => return Err(Skipped::Blocked("model.damaged-file")),
        Some(experts) => format!(
            "kt-kernel does not know this model's expert names, such as {}",
            experts.naming.example
        ),
        None => {
            "the config speaks of experts, and no tensor has a name that kt-kernel knows for them"
                .to_owned()
        }
    };
    let finding =
        NO_METHOD.page.warning(&model.given, message).evidence_from(obstacles(plan, model));
    fault(finding.fix(other_weights(plan, model)))
}

/// For each method that is made for the model's format, why it does not work.
pub fn obstacles(plan: &Plan, model: &Model) -> Vec<String> {
    let why = |method: &'static Method| match experts_for(plan, method, model) {
        Ok(experts) => match method.kernel(plan) {
            Ok(kernel) => Some(format!(
                "{}: {}",
                method.name,
                Loading { method, kernel, experts }.obstacle(plan)?
            )),
            Err(Unavailable::NeedsSourceBuild) => None,
            Err(cause) => Some(format!("{} {}", method.name, why_unavailable(plan, method, cause))),
        },
        Err(Misfit::Naming(experts)) if !experts.formats.is_empty() => Some(format!(
            "{} reads this format, but does not know expert names such as {}",
            method.name, experts.naming.example
        )),
        Err(Misfit::Release(what)) => {
            Some(format!("{}: the installed kt-kernel does not read {what}", method.name))
        }
        Err(_) => None,
    };
    Method::all().iter().filter_map(why).collect()
}

/// What to do when no method loads the weights at hand.
pub fn other_weights(plan: &Plan, model: &Model) -> Fix {
    let needs_later_release = |method: &Method| match experts_for(plan, method, model) {
        Ok(_) => method.kernel(plan).is_err_and(|cause| cause == Unavailable::Release),
        Err(misfit) => matches!(misfit, Misfit::Release(_)),
    };
    let is_old = plan.version_of("kt-kernel").is_some_and(|version| version < *verified_version());
    if is_old && Method::all().iter().any(needs_later_release) {
        return with_current_release(Fix::new("upgrade to a release that reads them"));
    }

    let experts = model.main_weights().and_then(|weights| weights.experts.as_ref());
    let is_gguf =
        experts.is_some_and(|experts| matches!(experts.formats.first(), Some(Format::Gguf(_))));
    let suits_gguf =
        experts.is_none_or(|experts| experts.width % 256 == 0 && experts.hidden_size % 256 == 0);
    if suits_gguf {
        let which = if is_gguf {
            "another quantisation, such as Q4_K_M,"
        } else {
            "a GGUF copy of the model"
        };
        return Fix::new(format!("give {which} as --kt-weight-path, with --kt-method LLAMAFILE"));
    }
    let mut advice =
        "give the model's BF16 or FP8 release as --kt-weight-path, with that --kt-method"
            .to_owned();
    if plan.variant() > Some(Variant::Avx2) && plan.config().is_ok_and(Config::suits_converter) {
        let nodes = plan.snapshot.cpu.get().map_or(1, |cpu| cpu.nodes.len());
        advice += &format!(
            ", or convert it with convert_cpu_weights.py for AMXINT8 on {}",
            count(nodes, "pool")
        );
    }
    Fix::new(advice)
}
