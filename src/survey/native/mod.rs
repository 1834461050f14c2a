//! Loads the stack's native libraries into a model of the Python process, in the order in which
//! Python would, and reads their device code.

mod device;
mod failure;
mod kt_kernel;
mod loader;
#[cfg(test)]
mod loader_tests;
#[cfg(test)]
mod real_tests;
mod search;
mod sgl_kernel;
mod torch;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use device::DeviceCode;
pub use failure::{Cause, Intruder, LoadFailure, Provider};
pub use kt_kernel::{KtKernel, Trial, survey as try_kt_kernel};
pub use loader::{is_driver_library, is_torch_library, open_file};
pub use sgl_kernel::{Presence, Rule, SglKernel, payload_manifest};

use super::Snapshot;
use super::integrity::payload::Manifest;
use super::integrity::{InstalledFile, Records};
use super::python::Python;
use crate::knowledge::imports::IMPORTS;
use loader::{Fault, Problem, Process};
use search::Search;

const MAX_FAILURES: usize = 40;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Native {
    pub libraries_loaded: usize,
    pub failures: Vec<LoadFailure>,
    /// The components that need a library of NVIDIA's driver which is not there.
    pub want_driver: BTreeSet<String>,
    /// Libraries that a variable puts before a wheel's own, whether or not anything fails.
    pub intruders: Vec<Intruder>,
    pub device_code: Vec<DeviceCode>,
    pub sgl_kernel: Option<SglKernel>,
    /// For each component that links to torch's C++ interface, a library that does.
    pub torch_users: BTreeMap<String, InstalledFile>,
    /// Whether torch uses libstdc++'s C++11 string ABI.
    pub torch_cxx11: Option<bool>,
}

pub struct Plan<'a> {
    pub python: &'a Python,
    pub snapshot: &'a Snapshot,
    pub search_path: &'a [PathBuf],
    /// The folder of each component that is a package.
    pub folders: &'a BTreeMap<&'a str, PathBuf>,
    pub manifest: Option<&'a Manifest>,
    pub records: &'a Records<'a>,
}

/// One library that a component opens.
#[derive(Clone, Copy)]
struct Root<'a> {
    component: &'a str,
    path: &'a Path,
    /// Which of sgl_kernel's alternative builds it is.
    build: Option<&'a str>,
}

impl Plan<'_> {
    /// `batches` has, for each of the table's components in turn, the extensions that its imports
    /// reach first. They may still be on their way.
    pub fn survey(
        &self,
        batches: impl IntoIterator<Item = Vec<PathBuf>>,
    ) -> Result<Native, String> {
        // The interpreter has run, so a fault here means that its loader is not the one modelled.
        let process = Process::start(&self.python.program(), Search::new(&self.snapshot.vars))
            .map_err(|fault| {
                format!("{} is not linked as glibc's loader expects", fault.file.display())
            })?;
        let mut run = Run { plan: self, process, torch_broken: false, native: Native::default() };

        // `import kt_kernel` loads its extension before torch.
        if let Some(path) = self
            .folders
            .get("kt_kernel")
            .and_then(|folder| kt_kernel::choose(folder, self.snapshot))
        {
            run.open_aside(Root { component: "kt_kernel", path: &path, build: None });
        }
        for (component, imported) in IMPORTS.components.iter().zip(batches) {
            if component.module == "torch" {
                run.open_torch(&imported);
                run.open_sgl_kernel();
            }
            let folder = self.folders.get(&*component.module);
            let by_path = component
                .libraries
                .iter()
                .filter_map(|name| Some(folder?.join(name)))
                .filter(|path| path.exists());
            for path in by_path.chain(imported) {
                run.open(Root { component: &component.module, path: &path, build: None });
            }
        }
        run.native.libraries_loaded = run.process.objects().len();
        run.native.intruders = run
            .process
            .objects()
            .iter()
            .filter_map(|object| failure::intruder(object, self.records))
            .collect();
        run.native.failures.truncate(MAX_FAILURES);
        Ok(run.native)
    }
}

struct Run<'a> {
    plan: &'a Plan<'a>,
    process: Process,
    /// With torch absent or unloadable, what is linked to it cannot be judged.
    torch_broken: bool,
    native: Native,
}

impl Run<'_> {
    fn open_torch(&mut self, extensions: &[PathBuf]) {
        let Some(folder) = self.plan.folders.get("torch") else {
            self.torch_broken = true;
            return;
        };
        let (preloads, faults) = torch::preload(&mut self.process, folder, self.plan.search_path);
        self.record(Root { component: "torch", path: &preloads, build: None }, faults);
        if let Some(path) = extensions.iter().find(|path| path.parent() == Some(folder)) {
            let faults = self.process.open(path);
            self.record(Root { component: "torch", path, build: None }, faults);
        }
        self.torch_broken = self.process.by_name("libc10.so").is_none()
            || self.native.failures.iter().any(|failure| failure.component == "torch");
        self.native.torch_cxx11 = torch::uses_cxx11_strings(&self.process);
        for library in ["libtorch_cuda.so", "libtorch_cuda_cu.so"] {
            if let Some(path) = self.process.by_name(library).map(|object| object.path.clone()) {
                self.read_device_code(Root { component: "torch", path: &path, build: None });
            }
        }
    }

    fn open_sgl_kernel(&mut self) {
        let Plan { folders, manifest, snapshot, .. } = self.plan;
        let Some(folder) = folders.get("sgl_kernel") else { return };
        let (facts, files) = sgl_kernel::survey(folder, *manifest, &snapshot.vars);
        for (build, path) in &files {
            self.open_aside(Root { component: "sgl_kernel", path, build: Some(build) });
        }
        self.native.sgl_kernel = Some(facts);
    }

    /// Opens a library that others must not be able to lean on.
    fn open_aside(&mut self, root: Root) {
        let before = self.process.clone();
        self.open(root);
        self.process = before;
    }

    fn open(&mut self, root: Root) {
        let before = self.process.clone();
        let mut faults = self.process.open(root.path);
        // Packages open such libraries by path before they import what needs them.
        let preloads: Vec<_> =
            faults.iter().filter_map(|fault| self.supplied_by_a_package(root, fault)).collect();
        if !preloads.is_empty() {
            self.process = before;
            faults = preloads.iter().flat_map(|path| self.process.open_global(path)).collect();
            faults.extend(self.process.open(root.path));
        }
        let links_torch = self.process.by_path(root.path).is_some_and(|object| {
            object.library.linkage.needed.iter().any(|name| is_torch_library(name))
        });
        if !(self.torch_broken && links_torch) {
            self.record(root, faults);
        }
        if !self.belongs_to_stack(root) {
            return;
        }
        self.read_device_code(root);
        if links_torch
            && root.component != "torch"
            && self.process.by_path(root.path).is_some_and(torch::uses_cxx_interface)
        {
            let file = || self.plan.records.describe(root.path);
            self.native.torch_users.entry(root.component.into()).or_insert_with(file);
        }
    }

    /// A missing library that the root's own package ships or, outside the stack, that any does.
    fn supplied_by_a_package(&self, root: Root, fault: &Fault) -> Option<PathBuf> {
        let Problem::MissingLibrary(name) = &fault.problem else { return None };
        if is_driver_library(name) || is_torch_library(name) {
            return None;
        }
        let owner = |path| self.plan.records.describe(path).package;
        let mut shipped =
            self.plan.records.files_named(name).into_iter().filter(|path| path.is_file());
        let foreign = !self.belongs_to_stack(root)
            || IMPORTS.component(root.component).is_some_and(|component| component.borrows);
        shipped.find(|path| foreign || self.plan.records.describe(path).package == owner(root.path))
    }

    /// Whether the library is the component's own, and not that of a package which it imports.
    fn belongs_to_stack(&self, root: Root) -> bool {
        let is_the_module = root
            .path
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(root.component.as_bytes()));
        root.build.is_some()
            || is_the_module
            || self
                .plan
                .folders
                .get(root.component)
                .is_some_and(|folder| root.path.starts_with(folder))
    }

    fn record(&mut self, root: Root, faults: Vec<Fault>) {
        for fault in faults {
            if matches!(&fault.problem, Problem::MissingLibrary(name) if is_driver_library(name)) {
                self.native.want_driver.insert(root.component.into());
                continue;
            }
            let failure = failure::explain(root, fault, &self.process, self.plan.records);
            // Other packages may supply a symbol in ways that are not modelled, through ctypes.
            if (self.belongs_to_stack(root) || !failure.is_unattributed())
                && !self.native.failures.iter().any(|known| known.repeats(&failure))
            {
                self.native.failures.push(failure);
            }
        }
    }

    fn read_device_code(&mut self, root: Root) {
        let Some(object) = self.process.by_path(root.path) else { return };
        match device::read(&object.library) {
            Ok(groups) if groups.is_empty() => {}
            Ok(groups) => self.native.device_code.push(DeviceCode {
                component: root.component.into(),
                build: root.build.map(Into::into),
                file: self.plan.records.describe(root.path),
                groups,
            }),
            Err(error) => self.record(
                root,
                vec![Fault { file: root.path.into(), problem: Problem::Damaged(error) }],
            ),
        }
    }
}
