//! A command of `convert_cpu_weights.py`, against the model that it is to convert.

use super::{Edit, Fault, Mend, Plan, Rule, Ruling, fault, faults};
use crate::arch::Variant;
use crate::checks::model::{Loading, Method};
use crate::formats::launch::{Entry, flags};
use crate::formats::safetensors::Dtype;
use crate::report::{Area, Fix, Page, Skipped, not_applicable};
use crate::survey::model::{Experts, Format};

pub const CONVERSION: Rule = Rule {
    page: Page {
        id: "launch.conversion",
        area: Area::Launch,
        summary: "convert_cpu_weights.py would fail on this model",
        explanation: "The converter looks for the count of experts under `n_routed_experts` or \
            `num_experts` only, and believes `--input-type`. It quantises with the AVX-512 kernels, \
            so each pool's share of an expert must be a multiple of 128 for int4 and of 64 for int8. \
            The server must later run with the same `--threadpool-count`.",
    },
    run: conversion,
};

fn conversion(plan: &Plan) -> Ruling {
    if plan.command.entry != Entry::Converter {
        return not_applicable("the command is not a conversion");
    }
    let (model, config) = (plan.model()?, plan.config()?);
    let experts = model.main_weights().and_then(|weights| weights.experts.as_ref());
    let experts = experts.ok_or(Skipped::Blocked("model.no-weights"))?;
    let instead = || match Loading::usable(plan, model).first() {
        Some(loading) => {
            Fix::new(format!("serve it unconverted, with --kt-method {}", loading.method.name))
        }
        None => Fix::new("serve a GGUF copy of it, with --kt-method LLAMAFILE"),
    };

    if let Some(key) = config.experts_key.as_ref().filter(|_| !config.suits_converter()) {
        let message = format!("the converter does not read the count of experts from {key}");
        return fault(CONVERSION.page.error(key, message).fix(instead()));
    }
    let method = match flags::OUTPUT_TYPE.text(&plan.command).or("int4") {
        Some("int4") => Method::named("AMXINT4"),
        Some("int8") => Method::named("AMXINT8"),
        _ => None,
    };
    if method.is_some() && plan.variant() == Some(Variant::Avx2) {
        let message = "the converter needs AVX-512, and kt-kernel would load its AVX2 build here";
        return fault(CONVERSION.page.error("CPU", message).fix(instead()));
    }
    let pools = method.and_then(|method| uneven_pools(plan, method, experts));
    faults(
        wrong_input_type(plan, experts).into_iter().chain(pools),
        "the converter can read and cut the experts",
    )
}

fn wrong_input_type(plan: &Plan, experts: &Experts) -> Option<Fault> {
    let format = experts.formats.first()?;
    let (real, harmless) = match format {
        // What is given as fp16 is cast to BF16, which does BF16 no harm.
        Format::Float(Dtype::BF16) => ("bf16", "fp16"),
        Format::Float(Dtype::F16) => ("fp16", "fp16"),
        Format::Fp8Blocks { .. } => ("fp8", "fp8"),
        _ => return None,
    };
    let given = flags::INPUT_TYPE
        .text(&plan.command)
        .given()
        .filter(|given| ![real, harmless].contains(given))?;
    let message = format!("--input-type is {given}, and the experts are {format}");
    Some(
        CONVERSION
            .page
            .error(flags::INPUT_TYPE.name(), message)
            .mended_by([Edit::set(flags::INPUT_TYPE, real)]),
    )
}

fn uneven_pools(plan: &Plan, method: &'static Method, experts: &Experts) -> Option<Fault> {
    // What is cut is the converted copy, to which the input's blocks do not matter.
    let experts = &Experts { formats: Vec::new(), ..experts.clone() };
    let loading = Loading { method, kernel: method.first_kernel(), experts };
    let pools = plan.pools().filter(|_| experts.width > 0)?;
    let message = format!("the conversion would fail: {}", loading.misalignment(pools)?.reason);
    let fewer = loading.allowed_pools().into_iter().rfind(|&allowed| allowed < pools);
    let finding = CONVERSION.page.error(flags::POOLS.spelling(&plan.command), message);
    Some(finding.mended_by(fewer.map(|pools| Edit::set(flags::POOLS, pools))))
}
