//! Puts a build into the report.

use serde::Serialize;
use serde_json::json;

use super::compilers::FIRST_FP8;
use super::manifest::Entry;
use super::{Done, Session, Store, pages, refusal};
use crate::arch::{Sm, Target};
use crate::checks::Context;
use crate::formats::text;
use crate::report::{Area, Block, Finding, Fix, Report, Skipped, found, judged};
use crate::survey::Snapshot;
use crate::words::{self, list};

/// Which artifact the GPUs of one SM get.
#[derive(Serialize)]
struct Routed {
    sm: Sm,
    artifact: Option<String>,
    reasons: Vec<String>,
}

pub fn report(session: Session, store: &Store, snapshot: &Snapshot, report: &mut Report) {
    report.summarise(Area::Build, line(&session));
    let rows: Vec<_> = session.targets.iter().filter_map(|(_, done)| row(done)).collect();
    if let Some(folder) = store.folder().filter(|_| !rows.is_empty()) {
        let header = ["target", "compiler", "file", "size", "registers", "FP8"].map(String::from);
        let title = format!("Artifacts in {}", folder.display());
        report.show(Block::Table { title, header: header.into(), rows });
    }
    let routes = routes(store, snapshot, report);
    let targets = session.targets.iter().map(
        |(target, done)| json!({"target": target, "state": done.state(), "artifact": done.entry()}),
    );
    let (folder, targets) = (store.folder().map(text::of_path), targets.collect::<Vec<_>>());
    report.attach("build", json!({"folder": folder, "targets": targets, "routes": routes}));

    session.remarks.into_iter().for_each(|remark| report.add(remark));
    for (target, done) in session.targets {
        let state = done.state();
        let outcome = match done {
            // A store that cannot be written fails every target alike.
            Done::Failed(again) if report.findings().iter().any(|f| f.message == again.message) => {
                Err(Skipped::Blocked(again.id))
            }
            Done::Failed(finding) => found(*finding),
            Done::Built(entry) | Done::UpToDate(entry) => {
                let remarks = remarks(&entry, store, snapshot);
                remarks.into_iter().for_each(|remark| report.add(remark));
                judged([], format!("{target}: {state}, by {}", entry.compiler))
            }
        };
        report.record(&pages::FAILED, outcome);
    }
}

impl Done {
    fn state(&self) -> &'static str {
        match self {
            Self::Built(_) => "built",
            Self::UpToDate(_) => "up-to-date",
            Self::Failed(_) => "failed",
        }
    }

    fn entry(&self) -> Option<&Entry> {
        match self {
            Self::Built(entry) | Self::UpToDate(entry) => Some(entry),
            Self::Failed(_) => None,
        }
    }
}

/// `sm89 built; avx2, sm86 up to date`.
fn line(session: &Session) -> String {
    let part = |state: &str| {
        let alike = session.targets.iter().filter(|(_, done)| done.state() == state);
        let targets = list(alike.map(|(target, _)| target));
        (!targets.is_empty()).then(|| format!("{targets} {}", state.replace('-', " ")))
    };
    ["built", "up-to-date", "failed"].into_iter().filter_map(part).collect::<Vec<_>>().join("; ")
}

fn row(done: &Done) -> Option<Vec<String>> {
    let entry = done.entry()?;
    let registers = entry.kernels.iter().map(|kernel| kernel.registers).max();
    let fp8 = entry.target.gpu().map(|_| if entry.fp8_mma { "native" } else { "widened" });
    Some(vec![
        entry.target.to_string(),
        entry.compiler.to_string(),
        entry.file.name.clone(),
        words::bytes(entry.file.size),
        registers.map(|most| format!("up to {most}")).unwrap_or_default(),
        fp8.unwrap_or_default().into(),
    ])
}

fn routes(store: &Store, snapshot: &Snapshot, report: &mut Report) -> Vec<Routed> {
    let driver = snapshot.gpu.get().and_then(|gpu| gpu.driver.as_ref()).map(|driver| driver.cuda);
    let mut sms: Vec<_> = snapshot.visible_gpus().iter().map(|device| device.sm).collect();
    sms.sort();
    sms.dedup();
    let route = |sm| {
        let lookup = store.for_gpu(sm, driver);
        let artifact = lookup.artifact.map(|artifact| text::of_path(artifact.path));
        Routed { sm, artifact, reasons: lookup.reasons }
    };
    let routes: Vec<_> = sms.into_iter().map(route).collect();
    for routed in routes.iter().filter(|routed| !routed.reasons.is_empty()) {
        let title = format!("For this machine's {}", routed.sm);
        report.show(Block::Lines { title, lines: routed.reasons.clone() });
    }
    routes
}

/// What a user should know of an artifact that was built without fault.
pub fn remarks(entry: &Entry, store: &Store, snapshot: &Snapshot) -> Vec<Finding> {
    let Target::Gpu(target) = entry.target else { return Vec::new() };
    let compiler = &entry.compiler;
    let mut remarks = Vec::new();
    if target.sm < Sm::STACK_FLOOR {
        let message =
            format!("{target} gets plain kernels; KTransformers itself needs sm80 or later");
        remarks.push(pages::PLAIN_PATH.note(target, message));
    }
    if target.sm.has_fp8() && !entry.fp8_mma {
        let message = format!(
            "{compiler} has no FP8 matrix instructions, so {target} gets the BF16 path; they take \
             CUDA {FIRST_FP8} or later"
        );
        remarks.push(
            pages::NO_FP8.note(target, message).fix(refusal::get_fp8(target, snapshot, store)),
        );
    }
    let spilling = list(entry.kernels.iter().filter(|kernel| kernel.spills()).map(|k| &k.name));
    if !spilling.is_empty() {
        let message = format!("{compiler} spills registers on {target}, in {spilling}");
        remarks.push(pages::SPILLS.note(target, message));
    }
    if let Some((made, driver)) = entry.cuda().zip(Context::new(snapshot).driver_cuda())
        && made.major > driver.major
    {
        let message = format!("{compiler} built {target}, but this driver stops at CUDA {driver}");
        let fix = Fix::new(format!("update the driver, or build with CUDA {}", driver.major));
        remarks.push(pages::NEWER_THAN_DRIVER.warning(target, message).fix(fix));
    }
    remarks
}
