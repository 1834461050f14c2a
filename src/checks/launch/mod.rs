//! Checks of a launch command against the install, the model and the machine.

mod arguments;
pub mod choose;
mod conversion;
mod features;
pub mod fit;
mod gpus;
mod host;
mod old_stack;
mod plan;
mod required;
mod rule;
mod threads;
mod variables;

pub use plan::Plan;
pub use required::PROGRAM_MISSING;
pub(crate) use rule::rules;
pub use rule::{Edit, Fault, Mend, Rule, Ruling, correct, fault, faults, sound};

use super::{Context, Group};
use crate::formats::launch::{Entry, flags};
use crate::report::{Area, Block, Report};
use crate::words::{count, list};

pub const GROUP: Group = Group { checks: CHECKS, describe };

/// How many of the rules come before the model's, since they decide what the command means.
const SYNTAX_RULES: usize = 5;

rules![
    arguments::CUT_SHORT,
    arguments::UNKNOWN_FLAG,
    arguments::BAD_VALUE,
    required::PROGRAM_MISSING,
    required::CPU_WEIGHTS_AS_MODEL,
    variables::VARIABLE,
    features::UNSUPPORTED_FLAG,
    features::SHARED_EXPERT_FUSION,
    gpus::EXPERT_PARALLEL,
    gpus::TENSOR_PARALLEL,
    threads::NUMA_NODES,
    required::MISSING_FLAG,
    gpus::GPU_FEATURE,
    fit::VRAM,
    fit::RAM,
    threads::TOO_MANY_THREADS,
    host::SMALL_SHM,
    host::NUMA_BLOCKED,
    host::IOMMU,
    host::PORT_IN_USE,
    old_stack::WEIGHTS,
    old_stack::SETUP,
    conversion::CONVERSION,
];

fn describe(context: &Context, report: &mut Report) {
    let plan = Plan::new(context);
    if plan.launch.is_some() {
        report.summarise(Area::Launch, summary(&plan));
    }
    let mut estimates = fit::ram_estimates(&plan).unwrap_or_default();
    estimates.extend(plan.launch.and_then(|_| fit::Vram::of(&plan).ok()?.planned()));
    for estimate in &estimates {
        let lines = [estimate.bar()].into_iter().chain(estimate.arithmetic()).collect();
        report.show(Block::Lines { title: estimate.headline(), lines });
    }
    if !estimates.is_empty() {
        report.attach("fit", estimates);
    }
}

fn summary(plan: &Plan) -> String {
    let counted = |number: Option<u32>, noun| number.map(|number| count(number as usize, noun));
    let threads = counted(flags::THREADS.number(&plan.command).given(), "thread");
    let gpus = counted(plan.count(flags::TENSOR_PARALLEL, 1), "GPU");
    let parts = match plan.command.entry {
        Entry::Converter => vec![Some("conversion".to_owned()), counted(plan.pools(), "pool")],
        Entry::LocalChat => vec![Some("the old stack's local_chat".to_owned()), threads],
        Entry::OldServer => vec![Some("the old stack's server".to_owned()), threads],
        Entry::Sglang if !plan.offloads() => {
            vec![Some("sglang with no experts on the CPU".to_owned()), gpus]
        }
        Entry::Sglang => vec![
            Some(format!("sglang with {}", plan.method_name().unwrap_or("kt-kernel"))),
            threads,
            counted(plan.pools(), "pool"),
            counted(flags::GPU_EXPERTS.number(&plan.command).given(), "GPU expert"),
            gpus,
        ],
    };
    list(parts.into_iter().flatten())
}
