//! Where kernels are to run: each visible GPU, with the artifact that the routing rule gives it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::devices::{self, Device, Uuid};
use super::gpu::Gpu;
use super::worker;
use crate::arch::Sm;
use crate::build::{self, Artifact, Lookup, Store};
use crate::process::worker::Worker;
use crate::report::{Finding, Report};
use crate::request::Request;
use crate::smoke::pages::{LEFT_OUT, UNAVAILABLE};
use crate::survey::Snapshot;

pub const WORKER: Worker = Worker { name: "cuda-devices", serve };

/// Eight cards without persistence mode take many seconds to wake.
const DEADLINE: Duration = Duration::from_secs(60);

pub struct Site {
    pub device: Device,
    /// `None` where there is none and none could be built.
    pub artifact: Option<Artifact>,
    /// Why each artifact was taken or passed over.
    pub routing: Vec<String>,
}

/// What a worker needs to know of a site.
#[derive(Clone, Serialize, Deserialize)]
pub struct Code {
    device: Uuid,
    path: OsString,
}

impl Site {
    pub fn code(&self) -> Option<Code> {
        Some(Code { device: self.device.uuid, path: self.artifact.as_ref()?.path.clone().into() })
    }

    /// `the sm89 artifact /path/to/it`.
    pub fn kernels(&self) -> String {
        match &self.artifact {
            Some(Artifact { target, path, .. }) => {
                format!("the {target} artifact {}", path.display())
            }
            None => "no artifact".into(),
        }
    }
}

impl Code {
    /// Loads the driver, so it belongs in a worker.
    pub fn open(&self) -> Result<Gpu> {
        Ok(Gpu::open(self.device, self.path.as_ref())?)
    }
}

fn serve() -> Result<()> {
    worker::serve(|(), _| Ok(devices::visible()?))
}

/// Asks the driver for its GPUs, and builds the artifacts that they lack. `report` hears of all
/// that stands in the way. Unless a GPU was `asked` for, having no compiler is only a note.
pub fn sites(
    request: &Request,
    snapshot: &Snapshot,
    asked: bool,
    report: &mut Report,
) -> Result<Vec<Site>> {
    let devices: Vec<Device> =
        worker::ask(WORKER, &snapshot.vars, &(), DEADLINE)?.unwrap_or_else(|stopped| {
            report.add(stopped.finding("cuda", "CUDA"));
            Vec::new()
        });

    let store = Store::open(request.artifacts.as_deref());
    let mut lookups = BTreeMap::new();
    let equip = |device: Device| {
        let lookup = lookups.entry(device.sm).or_insert_with(|| {
            let lookup = build::ensure_gpu(&store, snapshot, device.sm);
            findings_of(&lookup, device.sm, asked).into_iter().for_each(|f| report.add(f));
            lookup
        });
        Site { device, artifact: lookup.artifact.clone(), routing: lookup.reasons.clone() }
    };
    Ok(devices.into_iter().map(equip).collect())
}

fn findings_of(lookup: &Lookup, sm: Sm, asked: bool) -> Vec<Finding> {
    let mut findings = lookup.findings.clone();
    let root = lookup.findings.iter().find(|finding| finding.causes.is_empty());
    let (None, Some(cause)) = (&lookup.artifact, root.or(lookup.findings.first())) else {
        return findings;
    };
    let message = format!("no kernels ran on {sm}");
    if !asked && matches!(cause.id, "build.no-compiler" | "build.unsupported-target") {
        let note = LEFT_OUT.note(sm, message).evidence(&cause.message);
        return vec![note.evidence_from(&cause.evidence).fix(cause.fix.clone())];
    }
    findings.push(UNAVAILABLE.error(sm, message).caused_by_subject(cause.id, &cause.subject));
    findings
}
