//! Whether the stack will import, worked out from the installed files: Python's import graph, the
//! dynamic loader under it, and the RECORDs that say what should be there.

mod clashes;
mod deep;
mod finder;
mod gates;
mod graph;
mod numpy;
mod optional;
mod shadows;
mod source;
mod suspects;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use clashes::{DataclassClash, WrapperClash};
pub use deep::{Attempt, Deep};
pub use gates::{CudaBuild, Gate, When};
pub use graph::top_of;
pub use shadows::{Shadow, Through};
pub use suspects::{ImportFault, Problem};

use super::integrity::payload::Payload;
use super::integrity::{self, Damage, Overlap, Records};
use super::native::{self, KtKernel, Native};
use super::python::Python;
use super::{Fact, Snapshot, joined};
use crate::knowledge::imports::IMPORTS;
use crate::request::Request;
use finder::Finder;
use graph::Graph;
use suspects::Court;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Imports {
    /// The components that are installed, in the order in which faults are charged to them.
    pub components: Vec<String>,
    pub modules_followed: usize,
    pub faults: Vec<ImportFault>,
    pub shadows: Vec<Shadow>,
    pub gates: Vec<Gate>,
    pub cuda_builds: Vec<CudaBuild>,
    pub wrapper_clash: Option<WrapperClash>,
    pub dataclass_clash: Option<DataclassClash>,
    pub files_checked: usize,
    pub damage: Vec<Damage>,
    pub overlaps: Vec<Overlap>,
    /// Absent where sgl_kernel does not need one.
    pub payload: Option<Payload>,
    pub native: Fact<Native>,
    pub kt_kernel: Option<KtKernel>,
    pub deep: Fact<Deep>,
}

pub fn survey(request: &Request, snapshot: &Snapshot) -> Fact<Imports> {
    let Some(python) = snapshot.python.get() else { return Fact::Absent };
    let search_path = finder::search_path(python, &snapshot.vars);
    let mut graph = Graph::new(Finder::new(python, &snapshot.vars, &search_path));
    let mut imports = read_files(python, snapshot, &mut graph, request.deep);
    if request.deep {
        let room = imports.payload.as_ref().map_or(0, |payload| payload.room_needed);
        let modules = entry_points(&graph);
        imports.deep = deep::survey(python, &snapshot.vars, &search_path, &modules, room).into();
    }
    // Freeing its many small strings would take a twentieth of the doctor's time.
    std::mem::forget(graph);
    Fact::Present(imports)
}

fn read_files(python: &Python, snapshot: &Snapshot, graph: &mut Graph, deep: bool) -> Imports {
    let (vars, search_path) = (&snapshot.vars, graph.finder.search_path);
    let mut installed = Vec::new();
    let mut folders: BTreeMap<&str, PathBuf> = BTreeMap::new();
    for component in &IMPORTS.components {
        let module = graph.locate(&component.module);
        folders.extend(
            module
                .iter()
                .filter_map(|module| Some((&*component.module, module.folders.first()?.clone()))),
        );
        if module.is_some()
            || graph.finder.foreign_extension(search_path, &component.module).is_some()
        {
            installed.push(component);
        }
    }
    let manifest = folders.get("sgl_kernel").and_then(|folder| native::payload_manifest(folder));
    let lazy_records = std::sync::LazyLock::new(|| Records::read(python));

    std::thread::scope(|threads| {
        let kt_kernel = threads.spawn(|| {
            native::try_kt_kernel(folders.get("kt_kernel")?, python, snapshot, &lazy_records)
        });
        let payload =
            threads.spawn(|| Some(manifest.as_ref()?.survey(search_path, &lazy_records, vars)));
        let (reached, batches) = std::sync::mpsc::channel();
        let native = threads.spawn(|| {
            let (folders, manifest, records) = (&folders, manifest.as_ref(), &*lazy_records);
            native::Plan { python, snapshot, search_path, folders, manifest, records }
                .survey(batches)
        });
        for component in &IMPORTS.components {
            let is_installed = installed.iter().any(|other| other.module == component.module);
            // The loader stops listening where it cannot model the interpreter.
            let _ = reached.send(if is_installed { graph.walk(component) } else { Vec::new() });
        }

        let records: &Records = &lazy_records;
        let imported = graph.top_levels();
        let mut modules = imported.clone();
        modules.extend(IMPORTS.components.iter().map(|component| component.module.clone()));
        modules
            .extend(IMPORTS.forks.iter().map(|fork| fork.module.clone()).chain(["nvidia".into()]));
        let numpy_gates = threads.spawn(move || numpy::gates(records, &imported));
        let files = threads.spawn(move || {
            let overlaps = integrity::overlaps(records, &modules);
            (integrity::damage(records, &modules, &overlaps, deep), overlaps)
        });

        let mut court = Court { graph, records, faults: Vec::new() };
        court.hear(&BTreeSet::new());
        let ((damage, files_checked), overlaps) = joined(files);
        let unsound = unsound_packages(court.graph, records, &damage, &overlaps);
        court.hear(&unsound);
        let faults = court.faults;
        Imports {
            components: installed.iter().map(|component| component.module.clone()).collect(),
            modules_followed: graph.reached().count(),
            faults,
            shadows: shadows::survey(graph, vars),
            gates: [gates::survey(graph, records), joined(numpy_gates)].concat(),
            cuda_builds: gates::cuda_builds(graph),
            wrapper_clash: clashes::wrapper(graph, records),
            dataclass_clash: clashes::dataclass(graph, records),
            files_checked,
            damage,
            overlaps,
            payload: joined(payload),
            native: joined(native).into(),
            kt_kernel: joined(kt_kernel),
            deep: Fact::NotCollected,
        }
    })
}

/// The top-level packages whose files may not all be of one published release.
fn unsound_packages(
    graph: &Graph,
    records: &Records,
    damage: &[Damage],
    overlaps: &[Overlap],
) -> BTreeSet<String> {
    let damaged = records
        .iter()
        .filter(|record| damage.iter().any(|damage| damage.package == record.distribution.name));
    let unrecorded =
        IMPORTS.components.iter().map(|component| &component.module).filter(|module| {
            graph.has_reached(module)
                && !records.iter().any(|record| record.modules.contains(*module))
        });
    let overwritten = overlaps.iter().map(|overlap| &overlap.module);
    damaged
        .flat_map(|record| &record.modules)
        .chain(unrecorded)
        .chain(overwritten)
        .cloned()
        .collect()
}

/// The modules that `--deep` imports.
fn entry_points(graph: &Graph) -> Vec<String> {
    let names = IMPORTS.components.iter().flat_map(|component| component.entry_points());
    names.filter(|name| graph.has_reached(name)).collect()
}
