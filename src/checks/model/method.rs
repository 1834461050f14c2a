//! The chosen `--kt-method` against the install, the CPU and the experts' real format.

use super::loading::{Misfit, experts_for};
use super::methods::{Reads, Unavailable, installed_kernel, verified_version};
use super::{Loading, Method, experts, with_current_release};
use crate::arch::Variant;
use crate::checks::launch::{Edit, Fault, Mend, Plan, Rule, Ruling, fault, sound};
use crate::formats::launch::flags;
use crate::report::{Area, Finding, Fix, Page, Severity, Skipped, not_applicable};
use crate::survey::model::{Format, Model};
use crate::words::{list, nearest};

fn chosen_name<'a>(plan: &'a Plan) -> Result<&'a str, Skipped> {
    plan.new_stack()?;
    let name = plan.method_name().filter(|_| plan.offloads());
    name.map_or_else(|| not_applicable("no method is in use"), Ok)
}

fn chosen(plan: &Plan) -> Result<&'static Method, Skipped> {
    Method::named(chosen_name(plan)?).ok_or(Skipped::Blocked(UNKNOWN.page.id))
}

/// `BF16`, or `the default method, AMXINT4,`.
fn spoken(plan: &Plan, method: &Method) -> String {
    if plan.has(flags::METHOD) {
        method.name.clone()
    } else {
        format!("the default method, {},", method.name)
    }
}

/// Mends a finding with a method that works, or else advises on other weights.
fn with_working_method(plan: &Plan, finding: Finding) -> Fault {
    let Ok(model) = plan.cpu_weights() else { return finding.into() };
    match Loading::usable(plan, model).first() {
        Some(loading) => finding.mended_by([Edit::set(flags::METHOD, &loading.method.name)]),
        None => {
            let finding = finding.evidence_from(experts::obstacles(plan, model));
            finding.fix(experts::other_weights(plan, model)).into()
        }
    }
}

pub const UNKNOWN: Rule = Rule {
    page: Page {
        id: "method.unknown",
        area: Area::Model,
        summary: "kt-kernel has no method of this name",
        explanation: "sglang passes `--kt-method` on unchecked, and kt-kernel refuses a name that it \
            does not have only when the first layer loads. The names are in capitals: `fp8` is \
            refused, and so is `RAWFP8`, which one release accepted.",
    },
    run: unknown,
};

fn unknown(plan: &Plan) -> Ruling {
    let name = chosen_name(plan)?;
    if Method::named(name).is_some() {
        return sound(format!("{name} is a method"));
    }
    let installed = installed_kernel(plan).map(|kernel| &kernel.methods);
    if installed.is_some_and(|methods| methods.contains(name)) {
        return Err(Skipped::Undecided(format!(
            "{name} is newer than this kt, which cannot tell what it loads"
        )));
    }
    let known = Method::all().iter().map(|method| method.name.as_str());
    let known: Vec<_> =
        known.filter(|name| installed.is_none_or(|methods| methods.contains(*name))).collect();
    let finding = UNKNOWN
        .page
        .error(name, format!("kt-kernel has no method {name}"))
        .evidence(format!("it has {}", list(&known)));
    let working = plan
        .cpu_weights()
        .ok()
        .and_then(|model| Some(Loading::usable(plan, model).first()?.method.name.as_str()));
    match working.or_else(|| nearest(&name.to_uppercase(), known)) {
        Some(method) => fault(finding.mended_by([Edit::set(flags::METHOD, method)])),
        None => fault(
            finding.fix(Fix::new("`kt doctor --model DIR` names the methods that load a model")),
        ),
    }
}

pub const WRONG_FORMAT: Rule = Rule {
    page: Page {
        id: "method.wrong-format",
        area: Area::Model,
        summary: "The method does not read the format that the experts are in",
        explanation: "kt-kernel does not check what it is given. F16 files as BF16, per-channel FP8 as \
            FP8, and 8-bit or asymmetric GPTQ as GPTQ_INT4 all load and give wrong numbers; other \
            pairs crash, or end in a misleading `No experts found`. The format is read from the \
            names, types and shapes of the tensors, not from the folder's name. A command without \
            `--kt-method` uses AMXINT4.",
    },
    run: wrong_format,
};

fn wrong_format(plan: &Plan) -> Ruling {
    let method = chosen(plan)?;
    let model = plan.cpu_weights()?;
    let Some(any_experts) = model.main_weights().and_then(|weights| weights.experts.as_ref())
    else {
        return no_experts(model);
    };
    let misfit = match experts_for(plan, method, model) {
        Ok(experts) => return sound(format!("the experts are {}", list(&experts.formats))),
        Err(_) if any_experts.formats.is_empty() && model.is_incomplete() => {
            return Err(Skipped::Blocked("model.damaged-file"));
        }
        Err(misfit) => misfit,
    };
    let name = spoken(plan, method);
    let mismatch = |format: &Format| {
        format!("{name} reads {}, and the experts are {format}", method.reads.describe())
    };
    let unknown_names =
        |example: &str| format!("{name} does not find experts named like {example}");
    let message = match &misfit {
        Misfit::Format(format) => mismatch(format),
        Misfit::Container => any_experts
            .formats
            .first()
            .map_or_else(|| unknown_names(&any_experts.naming.example), mismatch),
        Misfit::Naming(experts) => unknown_names(&experts.naming.example),
        Misfit::Release(what) => format!("the installed kt-kernel does not read {what}"),
    };
    // A release that is newer than the table may have learnt more names.
    let is_newer =
        plan.version_of("kt-kernel").is_some_and(|version| version > *verified_version());
    let severity = Severity::error_if(!(is_newer && matches!(misfit, Misfit::Naming(_))));
    let mut finding = WRONG_FORMAT.page.finding(severity, &method.name, message);
    finding = finding.evidence(format!("{}: {}", model.given, any_experts.naming.example));
    if matches!(misfit, Misfit::Format(format) if loads_silently(method.reads, format)) {
        finding =
            finding.evidence("kt-kernel would load them with no error, and compute wrong numbers");
    }
    fault(with_working_method(plan, finding))
}

fn no_experts(model: &Model) -> Ruling {
    match model {
        _ if model.is_incomplete() => Err(Skipped::Blocked("model.damaged-file")),
        _ if model.weights.is_empty() => Err(Skipped::Blocked("model.no-weights")),
        _ => {
            let finding = WRONG_FORMAT.page.error(
                &model.given,
                format!("{} holds no routed experts that kt-kernel would find", model.given),
            );
            fault(finding.fix(Fix::new(
                "give the model's own weights, a GGUF copy or a converted one as --kt-weight-path",
            )))
        }
    }
}

/// Whether the loader finds every tensor that it looks for, with enough bytes in each.
fn loads_silently(reads: Reads, format: &Format) -> bool {
    matches!(
        (reads, format),
        (Reads::Bf16, Format::Float(_))
            | (Reads::Fp8Blocks, Format::Fp8PerChannel | Format::Fp8Blocks { .. } | Format::Mxfp8)
            | (Reads::GptqInt4, Format::Gptq { bits: 8, .. })
            | (Reads::ConvertedInt4, Format::Converted { .. })
    )
}

pub const UNAVAILABLE: Rule = Rule {
    page: Page {
        id: "method.unavailable",
        area: Area::Model,
        summary: "The method has no kernel for this CPU in the installed kt-kernel",
        explanation: "kt-kernel loads one of several builds by the CPU's features, and the kernels \
            that each holds are read from its file. AMXINT4, AMXINT8 and FP8_PERCHANNEL need \
            AVX-512, though not AMX and not an Intel CPU; on an AVX2 CPU, compiling again as the \
            error advises cannot help. MOE_INT4, MOE_INT8 and SYCL_GPTQ_INT4 are in no wheel. A \
            `KT_*_BACKEND` variable can also force a kernel that cannot run.",
    },
    run: unavailable,
};

fn unavailable(plan: &Plan) -> Ruling {
    let method = chosen(plan)?;
    let cause = match method.kernel(plan) {
        Ok(kernel) => {
            return sound(format!(
                "{} runs on {}",
                method.name,
                kernel.class.as_deref().unwrap_or("llamafile")
            ));
        }
        Err(cause) => cause,
    };
    let message = format!("{} {}", spoken(plan, method), why_unavailable(plan, method, cause));
    let finding = UNAVAILABLE.page.error(&method.name, message).caused_by(WRONG_FORMAT.page.id);
    let is_held_back = plan.cpu_variant() > Some(Variant::Avx2);
    fault(match (cause, &method.variable) {
        (Unavailable::Forced, Some(variable)) => {
            finding.mended_by([Edit::Variable(variable, None)])
        }
        (Unavailable::NeedsAvx512, _) if is_held_back => {
            finding.mended_by([Edit::Variable("KT_KERNEL_CPU_VARIANT", None)])
        }
        (Unavailable::Release, _) => {
            finding.fix(with_current_release(Fix::new("upgrade to a release that has it"))).into()
        }
        _ => with_working_method(plan, finding),
    })
}

/// Follows the method's name in a sentence.
pub fn why_unavailable(plan: &Plan, method: &Method, cause: Unavailable) -> String {
    match cause {
        Unavailable::NeedsAvx512 => {
            "needs AVX-512, and kt-kernel would load its AVX2 build here".to_owned()
        }
        Unavailable::NeedsSourceBuild => {
            "is in no wheel of kt-kernel, and not in this build".to_owned()
        }
        Unavailable::Forced => {
            let variable = method.variable.as_deref().unwrap_or_default();
            format!(
                "is forced by {variable}={} onto a kernel that cannot run here",
                plan.variable(variable).unwrap_or_default()
            )
        }
        Unavailable::Release => match plan.version_of("kt-kernel") {
            Some(version) if version < method.since => {
                format!("came with kt-kernel {}, and {version} is installed", method.since)
            }
            _ => "has no kernel for this CPU in the installed kt-kernel".to_owned(),
        },
    }
}
