//! A snapshot as named values that are worth comparing. What varies by itself is left out.

use std::collections::BTreeMap;

use crate::checks;
use crate::report::{Policy, Report, Severity, shell_line};
use crate::survey::gpu::Device;
use crate::survey::{Fact, Snapshot};
use crate::words::{GIB, bytes, list};

pub type Facets = BTreeMap<String, String>;

/// Variables that a scheduler or a shell sets differently for every job.
const VOLATILE_VARS: [&str; 2] = ["NVIDIA_VISIBLE_DEVICES", "KT_TIMEOUT_SCALE"];

pub fn of(snapshot: &Snapshot) -> Facets {
    let mut facets = Facets::new();
    let mut put = |name: &str, value: &dyn ToString| {
        facets.entry(name.into()).or_insert_with(|| value.to_string());
    };
    let host = &snapshot.host;
    put("host os", &host.os);
    put("host kernel", &host.kernel);
    put("host container", &host.container);
    put("host iommu", &host.iommu);
    put("host numa calls blocked", &host.numa_calls_blocked);
    put("host /dev/shm", &host.shm_bytes.map(roughly).unwrap_or_default());
    if let Some(cpu) = snapshot.cpu.get() {
        put("cpu model", &cpu.model);
        put("cpu cores", &cpu.usable_cores());
        put("cpu threads", &cpu.threads);
        put("cpu numa nodes", &cpu.nodes.len());
        put("cpu memory", &roughly(cpu.memory.usable()));
        cpu.features.iter().for_each(|feature| put(&format!("cpu {feature}"), &"yes"));
    }
    if let Some(gpu) = snapshot.gpu.get() {
        put("gpu cards", &Device::summary(&gpu.devices.iter().collect::<Vec<_>>()));
        if let Some(driver) = &gpu.driver {
            put("gpu driver", &format!("{} (CUDA {})", driver.version, driver.cuda));
        }
    }
    if let Some(tools) = snapshot.toolchain.get() {
        for (name, tool) in [("cc", &tools.c), ("c++", &tools.cxx), ("cmake", &tools.cmake)] {
            put(&format!("tool {name}"), &tool.get().map(ToString::to_string).unwrap_or_default());
        }
        put("tool nvcc", &tools.cuda.toolkit.get().map(ToString::to_string).unwrap_or_default());
    }
    if let Some(launch) = snapshot.launch.get() {
        put("launch command", &shell_line(&launch.command.argv()));
    }
    if let Some(python) = snapshot.python.get() {
        put("python version", &python.version);
        put("python executable", &python.executable);
        if let Fact::Present(torch) = &python.torch {
            put("package torch", &torch.version);
        }
        python.distributions.iter().for_each(|d| put(&format!("package {}", d.name), &d.version));
    }
    let vars = snapshot.vars.iter().filter(|(name, _)| !VOLATILE_VARS.contains(&name.as_str()));
    vars.for_each(|(name, value)| put(&format!("variable {name}"), &format!("\"{value}\"")));
    for (name, value) in findings(snapshot) {
        put(&name, &value);
    }
    facets.retain(|_, value| !value.is_empty());
    facets
}

/// The doctor's findings stand for all that has no facet of its own, such as a damaged file.
fn findings(snapshot: &Snapshot) -> Vec<(String, String)> {
    let mut report = Report::new("diff", snapshot.platform());
    checks::judge(snapshot, &mut report);
    let verdict = report.conclude(&Policy::default());
    let mut by_id = BTreeMap::<_, Vec<_>>::new();
    for finding in verdict.findings().iter().filter(|finding| finding.severity > Severity::Note) {
        by_id
            .entry(finding.id)
            .or_default()
            .push(format!("{} ({})", finding.severity, finding.subject));
    }
    by_id.into_iter().map(|(id, found)| (format!("finding {id}"), list(found))).collect()
}

/// Like machines report sizes that differ by a few pages.
fn roughly(size: u64) -> String {
    if size < 2 * GIB {
        bytes(size >> 24 << 24)
    } else {
        format!("{:.0} GiB", size as f64 / GIB as f64)
    }
}
