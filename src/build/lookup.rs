//! Finds the artifact for a CPU or a GPU, and says why each was taken or passed over.

use std::path::{Path, PathBuf};

use super::manifest::{Entry, Stored};
use super::{Store, pages, recipe};
use crate::arch::{Code, CpuLevel, CudaVersion, Form, Sm, Target, route};
use crate::report::{Finding, Fix};

/// A file whose size and SHA-256 have just been checked.
#[derive(Clone, Debug)]
pub struct Artifact {
    pub target: Target,
    /// A shared library, a cubin, or the PTX where that is what the device can run.
    pub path: PathBuf,
}

#[derive(Debug, Default)]
pub struct Lookup {
    pub artifact: Option<Artifact>,
    pub reasons: Vec<String>,
    pub findings: Vec<Finding>,
}

impl Store {
    /// The highest level up to `level`. Having none is no fault, since `kt` has its own copy.
    pub fn for_cpu(&self, level: CpuLevel) -> Lookup {
        let mut lookup = Lookup::default();
        let Some(folder) = self.folder() else { return lookup };
        let runs = |entry: &Entry| entry.target <= Target::Cpu(level);
        let entries = self.usable(|target| target.cpu().is_some(), runs, &mut lookup);
        let best = entries.iter().filter(|entry| runs(entry)).max_by_key(|entry| entry.target);
        for entry in &entries {
            let verdict = match best {
                Some(best) if best == entry => "taken: the highest level that this CPU runs".into(),
                _ if runs(entry) => "passed over: a higher level is built".into(),
                _ => format!("passed over: it is for a later CPU than this {level} one"),
            };
            lookup.reasons.push(format!("{} {verdict}", entry.target));
        }
        if let (None, Some(other)) = (best, entries.first()) {
            let message =
                format!("the {} artifact is for another CPU than this {level} one", other.target);
            let fix = Fix::new("build for this CPU")
                .command(self.build_command(Some(Target::Cpu(level))));
            lookup.findings.push(pages::OTHER_CPU.note(other.target, message).fix(fix));
        }
        lookup.artifact = best.map(|entry| artifact(entry, &entry.file, folder));
        lookup
    }

    /// What the routing rule picks for a device. `driver` is its driver's CUDA ceiling.
    pub fn for_gpu(&self, device: Sm, driver: Option<CudaVersion>) -> Lookup {
        let mut lookup = Lookup::default();
        let matters = |entry: &Entry| {
            codes(entry).iter().any(|(code, _)| code.obstacle(device, driver).is_none())
        };
        let mut entries = self.usable(|target| target.gpu().is_some(), matters, &mut lookup);
        entries.retain(|entry| {
            let Some((made, driver)) = entry.cuda().zip(driver) else { return true };
            if made.major > driver.major {
                let reason = format!("CUDA {made} made it, and the driver stops at {driver}");
                lookup.reasons.push(format!("{} passed over: {reason}", entry.target));
            }
            made.major <= driver.major
        });

        let candidates: Vec<_> = entries
            .iter()
            .flat_map(|entry| codes(entry).into_iter().map(move |(code, file)| (code, entry, file)))
            .collect();
        let routed = route(device, &candidates.iter().map(|c| c.0).collect::<Vec<_>>(), driver);
        lookup.reasons.extend(routed.reasons);
        let chosen = routed.chosen.map(|index| candidates[index]);
        lookup.artifact = chosen
            .zip(self.folder())
            .map(|((_, entry, file), folder)| artifact(entry, file, folder));

        let command = self.build_command(Some(Target::Gpu(device.into())));
        let fix = Fix::new(format!("build for {device}")).command(command);
        match chosen {
            Some((code, ..)) if device.has_fp8() && !code.target.sm.has_fp8() => {
                let message = format!("{device} runs the {code} artifact, and so loses FP8");
                lookup.findings.push(pages::NO_FP8.note(device, message).fix(fix));
            }
            Some(_) => {}
            None => {
                let missing =
                    pages::NO_ARTIFACT.error(device, format!("no artifact runs on {device}"));
                let missing = missing.evidence_from(&lookup.reasons).fix(fix);
                lookup
                    .findings
                    .push(missing.caused_by(pages::DAMAGED.id).caused_by(pages::BAD_MANIFEST.id));
            }
        }
        lookup
    }

    /// The entries of one kind, without the stale ones, and without the damaged ones that matter.
    fn usable(
        &self,
        is_of_kind: impl Fn(Target) -> bool,
        matters: impl Fn(&Entry) -> bool,
        lookup: &mut Lookup,
    ) -> Vec<Entry> {
        let mut entries = self.entries().unwrap_or_else(|finding| {
            lookup.findings.push(*finding);
            Vec::new()
        });
        entries.retain(|entry| is_of_kind(entry.target));
        entries.retain(|entry| {
            let target = entry.target;
            if !recipe::is_current(entry) {
                lookup
                    .reasons
                    .push(format!("{target} passed over: another version of kt built it"));
                return false;
            }
            let folder = self.folder().filter(|_| matters(entry));
            let Some((folder, damage)) = folder.and_then(|f| Some((f, entry.damage(f)?))) else {
                return true;
            };
            lookup.reasons.push(format!("{target} passed over: {damage}"));
            let damaged = pages::DAMAGED.error(target, format!("the {target} artifact is corrupt"));
            let fix = Fix::new("build it again").command(self.build_command(Some(target)));
            lookup
                .findings
                .push(damaged.evidence(format!("{}/{damage}", folder.display())).fix(fix));
            false
        });
        entries
    }
}

/// The cubin and the PTX of a GPU artifact.
fn codes(entry: &Entry) -> Vec<(Code, &Stored)> {
    let Some(target) = entry.target.gpu() else { return Vec::new() };
    // A compiler writes the PTX version of its own release.
    let ptx = entry.cuda().zip(entry.ptx.as_ref()).map(|(cuda, file)| (Form::Ptx(cuda), file));
    let forms = std::iter::once((Form::Cubin, &entry.file)).chain(ptx);
    forms.map(|(form, file)| (Code { target, form }, file)).collect()
}

fn artifact(entry: &Entry, file: &Stored, folder: &Path) -> Artifact {
    Artifact { target: entry.target, path: folder.join(&file.name) }
}
