//! Snapshots of machines that we do not have, with the facts of a real install.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use serde::Deserialize;
use serde_json::{Value, json};

use super::checkpoint::Checkpoint;
use crate::support::*;

const GIB: u64 = 1 << 30;
pub const SERVER: &str = "python -m sglang.launch_server";
/// A sound command for `Checkpoint::small("bf16")` on `Machine::workstation()`.
pub const SOUND: &str = "--model model --kt-weight-path model --kt-method BF16 --kt-cpuinfer 32 \
    --kt-threadpool-count 2 --kt-num-gpu-experts 2";

#[derive(Clone, Debug, Deserialize)]
pub struct Machine {
    /// `avx2`, `avx512` or `amx`.
    pub cpu: String,
    pub cores: u64,
    pub nodes: u64,
    pub ram_gib: u64,
    pub gpus: Vec<Gpus>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Gpus {
    pub count: usize,
    pub sm: u32,
    pub gib: u64,
}

impl Machine {
    pub fn new(cpu: &str, cores: u64, nodes: u64, ram_gib: u64) -> Self {
        Self { cpu: cpu.into(), cores, nodes, ram_gib, gpus: Vec::new() }
    }

    pub fn workstation() -> Self {
        Self::new("avx512", 32, 2, 512).with_gpus(4, 89, 24)
    }

    pub fn with_gpus(mut self, count: usize, sm: u32, gib: u64) -> Self {
        self.gpus.push(Gpus { count, sm, gib });
        self
    }

    pub fn with_cpu(self, cpu: &str) -> Self {
        Self { cpu: cpu.into(), ..self }
    }

    fn cpu_facts(&self) -> Value {
        let levels = [
            ("avx2", "avx avx2 fma f16c"),
            ("avx512", "avx512f avx512bw avx512vl avx512dq avx512_vnni avx512vbmi avx512_bf16"),
            ("amx", "avx_vnni amx_tile amx_int8 amx_bf16"),
        ];
        let level = levels.iter().position(|(name, _)| *name == self.cpu).unwrap();
        let features: Vec<_> =
            levels[..=level].iter().flat_map(|(_, added)| added.split(' ')).collect();
        let memory = self.ram_gib * GIB;
        let node =
            |id| json!({"id": id, "cores": self.cores / self.nodes, "memory": memory / self.nodes});
        json!({
            "model": "test CPU", "features": features, "cores": self.cores, "machine_cores": self.cores,
            "threads": 2 * self.cores, "nodes": (0..self.nodes).map(node).collect::<Value>(),
            "memory": {"total": memory, "available": memory},
        })
    }

    fn gpu_facts(&self) -> Value {
        let cards = self.gpus.iter().flat_map(|gpus| vec![gpus; gpus.count]).enumerate();
        let device = |(index, gpus): (usize, &Gpus)| {
            let name = format!("sm{} card of {} GiB", gpus.sm, gpus.gib);
            json!({"name": name, "uuid": format!("GPU-{index}"), "sm": format!("sm{}", gpus.sm), "memory": gpus.gib * GIB})
        };
        json!({"driver": {"version": "580.95.05", "cuda": "13.0"}, "devices": cards.map(device).collect::<Value>()})
    }
}

/// What the survey finds in one of the real environments.
fn installed(env: &str) -> Result<Value, Skip> {
    static SURVEYED: LazyLock<Mutex<HashMap<String, Value>>> = LazyLock::new(Mutex::default);
    let path = real_env(env)?;
    let survey = || {
        let sandbox = Sandbox::new();
        sandbox.kt("doctor --save saved.json --python").arg(path).finish();
        serde_json::from_slice(&std::fs::read(sandbox.path("saved.json")).unwrap()).unwrap()
    };
    Ok(SURVEYED.lock().unwrap().entry(env.into()).or_insert_with(survey).clone())
}

/// A folder for models, and a machine to judge them on.
pub struct Site {
    pub sandbox: Sandbox,
    pub snapshot: Value,
}

impl Site {
    pub fn new(machine: &Machine) -> Result<Self, Skip> {
        Self::with_env("healthy", machine)
    }

    pub fn with_env(env: &str, machine: &Machine) -> Result<Self, Skip> {
        let real = installed(env)?;
        let snapshot = json!({"schema": 1, "python": real["python"], "serving": real["serving"], "host": {"shm_bytes": 64 * GIB}});
        let mut site = Self { sandbox: Sandbox::new(), snapshot };
        site.move_to(machine);
        Ok(site)
    }

    /// The workstation, with a small model of this format in `model`.
    pub fn small(format: &str) -> Result<Self, Skip> {
        Ok(Self::new(&Machine::workstation())?.with("model", &Checkpoint::small(format)))
    }

    pub fn move_to(&mut self, machine: &Machine) {
        self.snapshot["cpu"] = json!({"present": machine.cpu_facts()});
        self.snapshot["gpu"] = json!({"present": machine.gpu_facts()});
    }

    pub fn with(self, folder: &str, checkpoint: &Checkpoint) -> Self {
        let _ = std::fs::remove_dir_all(self.sandbox.path(folder));
        checkpoint.write(&self.sandbox.path(folder));
        self
    }

    pub fn set_version(&mut self, package: &str, version: &str) {
        let installed = self.snapshot["python"]["present"]["distributions"].as_array_mut().unwrap();
        installed.iter_mut().find(|distribution| distribution["name"] == package).unwrap()["version"] =
            version.into();
    }

    /// A subcommand with its options, on this machine.
    pub fn kt(&self, subcommand: &str, words: &str) -> std::process::Command {
        self.sandbox.write("snapshot.json", self.snapshot.to_string());
        self.sandbox.kt(&format!("{subcommand} --from snapshot.json {words}"))
    }

    pub fn doctor(&self, words: &str) -> Ran {
        self.kt("doctor", &format!("--format json {words}")).finish()
    }

    pub fn launch(&self, flags: &str) -> Ran {
        self.doctor(&format!("-- {SERVER} {flags}"))
    }

    /// The doctor's verdict on a command that a report printed.
    pub fn judge(&self, argv: &Value) -> Ran {
        let words = argv.as_array().unwrap_or_else(|| panic!("no command: {argv}")).iter();
        self.kt("doctor", "--format json --")
            .args(words.map(|word| word.as_str().unwrap()))
            .finish()
    }

    /// The command that a finding proposes, which must itself have no error.
    #[track_caller]
    pub fn corrected(&self, ran: &Ran, id: &str) -> String {
        self.judge(&ran.finding(id)["fix"]["commands"][0]).has_errors([]);
        ran.fix(id).remove(0)
    }
}

/// Assertions on the findings about the model and the command.
pub trait Judged: Sized {
    fn has_errors<const N: usize>(self, ids: [&str; N]) -> Self;
    fn has_warnings<const N: usize>(self, ids: [&str; N]) -> Self;

    #[track_caller]
    fn has_no_faults(self) -> Self {
        self.has_errors([]).has_warnings([])
    }
}

pub fn workload_ids(ran: &Ran, severity: &str) -> Vec<String> {
    let is_ours = |id: &String| {
        ["model.", "method.", "launch.", "fit.", "suggest."].iter().any(|area| id.starts_with(area))
    };
    let mut ids: Vec<_> = ran.ids(severity).into_iter().filter(is_ours).collect();
    ids.sort();
    ids
}

#[track_caller]
fn assert_ids(ran: Ran, severity: &str, ids: &[&str]) -> Ran {
    assert_eq!(workload_ids(&ran, severity), ids, "{severity}s of {:#}", ran.json()["findings"]);
    ran
}

impl Judged for Ran {
    #[track_caller]
    fn has_errors<const N: usize>(self, ids: [&str; N]) -> Self {
        assert_ids(self, "error", &ids)
    }

    #[track_caller]
    fn has_warnings<const N: usize>(self, ids: [&str; N]) -> Self {
        assert_ids(self, "warning", &ids)
    }
}
