//! Each setting of the suggested command, with its reason.

use serde::Serialize;

use crate::checks::launch::{Edit, Plan, choose, correct};
use crate::checks::model::Loading;
use crate::formats::launch::flags::{self, Flag};
use crate::words::{bytes, count, list, list_some};

#[derive(Debug, Serialize)]
pub struct Choice {
    pub setting: String,
    pub reason: String,
}

/// Fills in the plan's command. `None` if no method loads the experts.
pub fn choose(plan: &mut Plan) -> Option<Vec<Choice>> {
    let mut reasons = Vec::new();
    if plan.is_dense() {
        flags::WEIGHT_PATH.remove(&mut plan.command);
        flags::METHOD.remove(&mut plan.command);
        reasons.extend(gpus(plan));
    } else {
        reasons.extend(method(plan).map(|reason| (flags::METHOD, reason)));
        reasons.push((flags::POOLS, pools(plan)));
        reasons.push((flags::THREADS, threads(plan)));
        reasons.extend(gpus(plan));
        reasons.push((flags::GPU_EXPERTS, gpu_experts(plan)));
    }
    if plan.config().is_ok_and(|config| config.remote_code) {
        flags::TRUST_REMOTE_CODE.set(&mut plan.command, Vec::new());
        reasons.push((
            flags::TRUST_REMOTE_CODE,
            "the model's folder brings its own code, which this lets sglang run".into(),
        ));
    }

    if !plan.is_dense() && reasons[0].0 != flags::METHOD {
        return None;
    }

    let corrections = correct(plan);
    let chosen = reasons.into_iter().filter_map(|(flag, reason)| {
        let argument = flag.find(&plan.command)?;
        let words: Vec<&str> =
            [&argument.flag].into_iter().chain(&argument.values).map(String::as_str).collect();
        Some(Choice { setting: words.join(" "), reason })
    });
    let corrected = corrections
        .into_iter()
        .map(|(setting, fault)| Choice { setting, reason: format!("otherwise {fault}") });
    Some(chosen.chain(corrected).collect())
}

fn set(plan: &mut Plan, flag: Flag, value: impl ToString) {
    Edit::set(flag, value).apply(&mut plan.command);
}

fn method(plan: &mut Plan) -> Option<String> {
    let usable = Loading::usable(plan, plan.cpu_weights().ok()?);
    let asked = plan.context.intent.method.as_ref();
    let loading =
        usable.iter().find(|loading| asked.is_none_or(|name| *name == loading.method.name))?;
    set(plan, flags::METHOD, &loading.method.name);
    Some(format!(
        "the experts are {}, and this CPU has a kernel for them",
        list(&loading.experts.formats)
    ))
}

fn pools(plan: &mut Plan) -> String {
    let pools = choose::pools(plan).unwrap_or(1);
    set(plan, flags::POOLS, pools);
    choose::placement(plan, pools).iter().for_each(|edit| edit.apply(&mut plan.command));

    let nodes = plan.snapshot.cpu.get().map_or(1, |cpu| choose::working_nodes(cpu).len());
    match Loading::planned(plan) {
        Ok(loading) if loading.experts.shards().is_some() => {
            format!(
                "the weights were converted into {}, one for each pool",
                count(pools as usize, "shard")
            )
        }
        Ok(loading) if pools as usize != nodes => {
            let allowed = list_some(loading.allowed_pools(), 6);
            format!(
                "the nearest to {} among the counts that experts {} wide allow: {allowed}",
                count(nodes, "NUMA node"),
                loading.experts.width
            )
        }
        _ => format!(
            "one for each NUMA node, and there {}",
            if nodes == 1 { "is 1".into() } else { format!("are {nodes}") }
        ),
    }
}

fn threads(plan: &mut Plan) -> String {
    let threads = choose::threads(plan).unwrap_or(1);
    set(plan, flags::THREADS, threads);
    let cores = plan.snapshot.cpu.get().map_or(threads, |cpu| choose::cores(plan, cpu));
    let less =
        if threads < cores { ", in equal pools that leave room for the dispatcher" } else { "" };
    format!("one for each physical core, of which {cores} can be used{less}")
}

/// Ranks wait for each other, so they go on the run of identical GPUs with most memory.
fn gpus(plan: &mut Plan) -> Vec<(Flag, String)> {
    let visible = plan.gpus();
    let mut start = 0;
    let runs = visible.chunk_by(|a, b| (a.sm, &a.name) == (b.sm, &b.name)).map(|run| {
        start += run.len();
        (start - run.len(), run)
    });
    let best = runs
        .min_by_key(|(_, run)| std::cmp::Reverse(run[0].memory.saturating_mul(run.len() as u64)));
    let Some((first, run)) = best else {
        set(plan, flags::TENSOR_PARALLEL, 1);
        return vec![(flags::TENSOR_PARALLEL, "no GPU could be measured".into())];
    };

    if first > 0 {
        set(plan, flags::FIRST_GPU, first);
    }
    let size = choose::tensor_parallel(plan, run.len() as u32);
    set(plan, flags::TENSOR_PARALLEL, size);
    let cards = format!("{} x {} with {}", run.len(), run[0].name, bytes(run[0].memory));
    let reason = match size as usize == run.len() {
        true => format!("all of {cards}"),
        false => format!("the most of {cards} that the model's heads and experts divide among"),
    };
    vec![
        (flags::TENSOR_PARALLEL, reason),
        (flags::FIRST_GPU, "the GPUs differ, and the best ones start here".into()),
    ]
}

fn gpu_experts(plan: &mut Plan) -> String {
    let experts = choose::gpu_experts(plan);
    set(plan, flags::GPU_EXPERTS, experts);
    match plan.config().ok().and_then(|config| config.experts) {
        _ if plan.gpus().is_empty() => "no GPU could be measured".into(),
        Some(all) if all == experts => "every expert fits on the GPU, so the CPU stays idle".into(),
        _ => "as many in each layer as fit beside the dense weights and the KV cache, with a tenth to spare".into(),
    }
}
