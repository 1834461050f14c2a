//! The experts' shapes against the thread pools and against the model that they are meant for.

use super::{Loading, experts};
use crate::checks::launch::{Edit, Mend, Plan, Rule, Ruling, choose, fault, sound};
use crate::formats::launch::flags::{self, DEFAULT_POOLS};
use crate::report::{Area, Fix, Page, Severity, Skipped, not_applicable};
use crate::words::{count, list_some};

/// The pools to judge, how grave a fault is, and how to speak of them.
///
/// Without a command no count was chosen, so a default that does not work is a warning.
fn judged_pools(plan: &Plan) -> Result<(u32, Severity, String), Skipped> {
    let unknown = || Skipped::Undecided("the number of pools is not known".into());
    let pools =
        if plan.launch.is_some() { plan.pools().ok_or_else(unknown)? } else { DEFAULT_POOLS };
    let counted = count(pools as usize, "pool");
    let spoken = if plan.has(flags::POOLS) { counted } else { format!("the default of {counted}") };
    Ok((pools, Severity::error_if(plan.launch.is_some()), spoken))
}

pub const SHARD_COUNT: Rule = Rule {
    page: Page {
        id: "method.shard-count",
        area: Area::Model,
        summary: "Converted weights were cut for another number of thread pools",
        explanation: "`convert_cpu_weights.py` cuts each expert into one shard for each pool, two by \
            default, and nothing compares that with `--kt-threadpool-count` when they load. With \
            fewer pools than shards the server starts and repeats one token for ever; with more it \
            crashes. The CPU's maker and its number of NUMA nodes have nothing to do with it. The \
            shards are counted from the `.numa.N.` in the tensors' names. Use as many pools as \
            shards, which is correct on one node too, or convert again.",
    },
    run: shard_count,
};

fn shard_count(plan: &Plan) -> Ruling {
    plan.new_stack()?;
    // The shards are wrong whether or not this CPU can run the method, so they are judged apart.
    let model = plan.cpu_weights()?;
    let experts = model.main_weights().and_then(|weights| weights.experts.as_ref());
    let Some((experts, shards)) = experts.and_then(|experts| Some((experts, experts.shards()?)))
    else {
        return not_applicable("the weights are not converted ones");
    };
    let (pools, severity, spoken) = judged_pools(plan)?;
    if pools == shards {
        return sound(format!("{} for as many pools", count(shards as usize, "shard")));
    }
    let outcome = if pools < shards { "the output is gibberish" } else { "loading crashes" };
    let message = format!(
        "the weights were converted into {}, and with {spoken} {outcome}",
        count(shards as usize, "shard")
    );
    let finding = SHARD_COUNT.page.finding(severity, flags::POOLS.name(), message);
    let finding = finding.evidence(format!(
        "{}: {} has shards .numa.0 to .numa.{}",
        model.given,
        experts.naming.example,
        shards - 1
    ));
    let finding =
        finding.fix(Fix::new(format!("convert them again with --threadpool-count {pools}")));
    fault(finding.mended_by(choose::placement(plan, shards)))
}

pub const MISALIGNED: Rule = Rule {
    page: Page {
        id: "method.misaligned",
        area: Area::Model,
        summary: "The experts do not divide into blocks that the kernel can compute",
        explanation: "Each pool takes an equal share of every expert's width, and the share must be \
            whole quantisation blocks and whole tiles of the kernel. On AVX2, FP8 and GPTQ experts \
            that are cut inside a block give wrong numbers with no error: 768 wide works on 1, 2 or \
            3 pools, and not on 4. LLAMAFILE needs multiples of 256: it refuses another width, and \
            with another hidden size it is wrong from 10 tokens on.",
    },
    run: misaligned,
};

fn misaligned(plan: &Plan) -> Ruling {
    let loading = Loading::planned(plan)?;
    let (pools, mut severity, spoken) = judged_pools(plan)?;
    let allowed = loading.allowed_pools();
    let pools = loading.experts.shards().unwrap_or(if allowed.is_empty() { 1 } else { pools });
    let Some(misalignment) = loading.misalignment(pools) else {
        return sound(format!(
            "experts {} wide on {}",
            loading.experts.width,
            count(pools as usize, "pool")
        ));
    };
    if allowed.is_empty() {
        severity = Severity::Error;
    }
    let name = &loading.method.name;
    let outcome = if misalignment.silent {
        "would compute wrong numbers with no error"
    } else {
        "would fail"
    };
    let setting = if allowed.is_empty() { String::new() } else { format!(" with {spoken}") };
    let finding = MISALIGNED.page.finding(
        severity,
        name,
        format!("{name}{setting} {outcome}: {}", misalignment.reason),
    );
    fault(match choose::pools(plan) {
        Some(best) => finding
            .evidence(format!("these counts of pools work: {}", list_some(allowed, 8)))
            .mended_by(choose::placement(plan, best)),
        None => finding.fix(experts::other_weights(plan, plan.cpu_weights()?)).into(),
    })
}

pub const SHAPE_MISMATCH: Rule = Rule {
    page: Page {
        id: "method.shape-mismatch",
        area: Area::Model,
        summary: "The CPU's weights are not those of this model",
        explanation: "kt-kernel takes the experts' number and shape from the config.json of `--model`, \
            and reads that many bytes from `--kt-weight-path`. Weights of another model give wrong \
            numbers or a crash. So does a conversion that stopped before the last layer.",
    },
    run: shape_mismatch,
};

fn shape_mismatch(plan: &Plan) -> Ruling {
    let (model, config, cpu_weights) = (plan.model()?, plan.config()?, plan.cpu_weights()?);
    let planned = Loading::planned(plan).ok().map(|loading| loading.experts);
    let experts = planned.or_else(|| cpu_weights.main_weights()?.experts.as_ref());
    let Some(experts) = experts.filter(|experts| !experts.formats.is_empty()) else {
        return not_applicable("no experts of a known format");
    };
    let is_whole = !cpu_weights.is_incomplete();
    let sizes = [
        ("a hidden size of", experts.hidden_size, config.hidden_size),
        ("an expert width of", experts.width, config.expert_width),
        ("an expert count of", experts.count, config.experts.filter(|_| is_whole)),
    ];
    let mut differences: Vec<_> = sizes
        .into_iter()
        .filter_map(|(what, found, declared)| {
            Some((what, found, declared.filter(|&declared| declared != found)?))
        })
        .map(|(what, found, declared)| {
            format!("{what} {found}, where the model's config has {declared}")
        })
        .collect();
    let own_experts = model.main_weights().and_then(|weights| weights.experts.as_ref());
    let needed = own_experts.into_iter().flat_map(|own| &own.layers);
    let lacking: Vec<_> =
        needed.filter(|layer| is_whole && experts.layers.binary_search(layer).is_err()).collect();
    if !lacking.is_empty() {
        differences.push(format!("no experts for layer {}", list_some(lacking, 5)));
    }

    if is_whole && !experts.ragged_layers.is_empty() {
        differences.push(format!(
            "experts with a matrix missing in layer {}",
            list_some(&experts.ragged_layers, 5)
        ));
    }

    let Some((first, others)) = differences.split_first() else {
        return sound("the weights have the config's shapes");
    };
    let finding =
        SHAPE_MISMATCH.page.error(&cpu_weights.given, format!("the CPU's weights have {first}"));
    let finding = finding.evidence_from(others.iter().map(|other| format!("and {other}")));
    let finding =
        finding.evidence(format!("weights: {}; config: {}", cpu_weights.given, model.given));
    fault(finding.fix(Fix::new("use weights that were made, to the end, from this very model")))
}

pub const WEIGHT_PATH: Rule = Rule {
    page: Page {
        id: "method.weight-path",
        area: Area::Model,
        summary: "--kt-weight-path names the weights in a way that kt-kernel does not follow",
        explanation: "Unlike `--model`, `--kt-weight-path` must be a path: a Hugging Face id is not \
            looked up. Given one part of a split GGUF file, kt-kernel reads that part alone, and \
            fails at the first layer that is in another. Give it the folder.",
    },
    run: weight_path,
};

fn weight_path(plan: &Plan) -> Ruling {
    plan.offloading_launch()?;
    let weights = plan.cpu_weights()?;
    let Some(given) = flags::WEIGHT_PATH.text(&plan.command).given() else {
        return not_applicable("no --kt-weight-path");
    };
    let wanted = weights.location_for_cpu();
    if given != weights.given || given == wanted {
        return sound("kt-kernel can open it");
    }
    let why = if given.ends_with(".gguf") {
        "one part of a split file, and kt-kernel would read only that"
    } else {
        "a model in the Hugging Face cache, where kt-kernel does not look"
    };
    let finding = WEIGHT_PATH.page.error(given, format!("--kt-weight-path names {why}"));
    fault(finding.mended_by([Edit::set(flags::WEIGHT_PATH, wanted)]))
}
