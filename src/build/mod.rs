//! `kt build`: compiles kt's own kernels into a store of artifacts, and finds them there again.

mod compile;
mod compilers;
mod lookup;
mod manifest;
mod nvrtc;
mod pages;
mod plan;
mod progress;
mod ptxas;
mod recipe;
mod refusal;
mod store;
mod summary;

use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;

pub use compilers::Preference;
pub use lookup::{Artifact, Lookup};
pub use pages::PAGES;
pub use store::Store;

use crate::arch::{Sm, Target};
use crate::process::worker::Worker;
use crate::report::{Finding, Report, Severity};
use crate::request::Request;
use crate::survey::Snapshot;
use compilers::Compilers;
use manifest::Entry;
use plan::Step;
use progress::Progress;
use recipe::Recipe;
use store::Writer;

pub const WORKERS: &[Worker] = &[nvrtc::WORKER, crate::survey::toolchain::WORKER];

/// Each compiler takes a few hundred megabytes, and there are seldom more targets than this.
const MOST_AT_ONCE: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub compiler: Preference,
    /// A CPU target that nobody named may fail with a warning, since `kt run` has its own copy.
    pub cpu_is_optional: bool,
}

/// What became of one target.
enum Done {
    Built(Entry),
    UpToDate(Entry),
    Failed(Box<Finding>),
}

struct Session {
    targets: Vec<(Target, Done)>,
    /// What concerns no single target.
    remarks: Vec<Finding>,
}

/// Builds the request's targets, or else those of this machine, and reports on each.
pub fn build(request: &Request, snapshot: &Snapshot, options: Options, report: &mut Report) {
    let store = Store::open(request.artifacts.as_deref());
    let targets = plan::targets(&request.intent.targets, snapshot);
    let mut session = bring_up_to_date(&store, snapshot, &targets, options.compiler);
    for (target, done) in &mut session.targets {
        if let (Target::Cpu(_), Done::Failed(finding)) = (&*target, done)
            && options.cpu_is_optional
            && !request.intent.targets.contains(target)
        {
            finding.severity = Severity::Warning;
            finding.evidence.push("`kt run` has a copy of the CPU kernels linked in".into());
        }
    }
    summary::report(session, &store, snapshot, report);
}

/// The artifact for a device, which is built first if the store has none for it.
pub fn ensure_gpu(store: &Store, snapshot: &Snapshot, sm: Sm) -> Lookup {
    let driver = snapshot.gpu.get().and_then(|gpu| gpu.driver.as_ref()).map(|driver| driver.cuda);
    let lookup = store.for_gpu(sm, driver);
    if lookup.artifact.is_some() || lookup.findings.iter().any(|f| f.id != pages::NO_ARTIFACT.id) {
        return lookup;
    }
    let target = Target::Gpu(sm.into());
    let session = bring_up_to_date(store, snapshot, &[target], Preference::Auto);
    let mut lookup = store.for_gpu(sm, driver);
    for (_, done) in session.targets {
        match done {
            Done::Failed(cause) => {
                let effects = lookup.findings.into_iter().map(|effect| effect.caused_by(cause.id));
                lookup.findings = effects.collect();
                lookup.findings.push(*cause);
            }
            Done::Built(entry) | Done::UpToDate(entry) => {
                lookup.findings.extend(summary::remarks(&entry, store, snapshot));
            }
        }
    }
    lookup
}

fn bring_up_to_date(
    store: &Store,
    snapshot: &Snapshot,
    targets: &[Target],
    preference: Preference,
) -> Session {
    let compilers = Compilers::find(snapshot, targets, preference);
    let progress = Progress::default();
    let make_plan = || plan::plan(targets, &compilers, &store.intact(targets));

    // With nothing to compile the store is only read, so it may be a read-only one.
    let mut steps = make_plan();
    let mut writer = None;
    if steps.iter().any(|step| matches!(step, Step::Compile(_))) {
        writer = Some(store.lock(|| progress.say("waiting for another build to finish")));
        // Whoever held the lock may have done the work.
        steps = make_plan();
    }

    let mut session = Session { targets: Vec::new(), remarks: Vec::new() };
    let mut recipes = Vec::new();
    for (&target, step) in targets.iter().zip(steps) {
        match (step, &writer) {
            (Step::Keep(entry), _) => session.targets.push((target, Done::UpToDate(entry))),
            (Step::Refuse, _) => {
                let refusal = refusal::explain(target, &compilers, snapshot, store);
                session.targets.push((target, Done::Failed(refusal.into())));
            }
            (Step::Compile(_), Some(Err(finding))) => {
                session.targets.push((target, Done::Failed(finding.clone())));
            }
            (Step::Compile(recipe), _) => recipes.push(recipe),
        }
    }
    if let Some(Ok(writer)) = &mut writer {
        session.remarks.extend(writer.take_remark());
        session.targets.extend(execute(&recipes, writer, &progress));
    }
    session.targets.sort_by_key(|(target, _)| targets.iter().position(|named| named == target));
    session
}

/// Compiles side by side, and publishes each artifact as soon as it is ready.
fn execute(recipes: &[Recipe], writer: &mut Writer, progress: &Progress) -> Vec<(Target, Done)> {
    let queue = Mutex::new(recipes.iter());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let staging = writer.staging();
    let (sender, results) = mpsc::channel();
    thread::scope(|threads| {
        for _ in 0..cores.min(MOST_AT_ONCE).min(recipes.len()) {
            let (sender, staging) = (sender.clone(), &staging);
            threads.spawn(move || {
                while let Some(recipe) = next() {
                    let task =
                        progress.start(format!("{} with {}", recipe.target, recipe.compiler));
                    let _ = sender.send((recipe.target, task, compile::compile(recipe, staging)));
                }
            });
        }
        drop(sender);
        let publish = |(target, task, compiled): (Target, progress::Task, Result<_, _>)| {
            let published = compiled.and_then(|staged| writer.publish(staged));
            task.finish(published.is_ok());
            (target, published.map_or_else(Done::Failed, Done::Built))
        };
        results.into_iter().map(publish).collect()
    })
}
