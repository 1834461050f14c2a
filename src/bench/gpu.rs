//! Times our GPU kernels on the same workload.

use anyhow::Result;
use serde_json::{Value, json};

use super::chart::figure;
use super::measurement::Engine;
use super::workload::{Heads, Workload};
use super::{Backend, Task};
use crate::cuda::bench::{self, Row};
use crate::report::{Block, Report};
use crate::request::Requirement;

/// Shows the times, and returns them as entries of `measurements`.
pub fn measure(task: &Task, workload: &Workload, report: &mut Report) -> Result<Vec<Value>> {
    let asked = task.names(Backend::Cuda) || task.request.intent.requires(Requirement::Gpu);
    if !asked && (!task.allows(Backend::Cuda) || task.snapshot.visible_gpus().is_empty()) {
        return Ok(Vec::new());
    }
    let Heads { heads, kv_heads, head_size } = workload.attention;
    let sizes = bench::Workload {
        experts: workload.shape,
        expert_tokens: workload.lengths.prefill_tokens,
        attention: [heads, kv_heads, head_size],
        cached: workload.lengths.context,
        attention_tokens: workload.lengths.context / 2,
    };
    let rows = bench::measure(&sizes, task.request, task.snapshot, asked, report)?;
    if !rows.is_empty() {
        report.show(Block::Table {
            title: "kt's GPU kernels".into(),
            header: ["device", "kernel", "format", "phase", "tokens", "ms"]
                .map(String::from)
                .into(),
            rows: rows.iter().map(cells).collect(),
        });
    }
    let entry = |row: &Row| {
        let mut entry = json!(row);
        (entry["engine"], entry["threads"]) = (json!(Engine::Kt), json!(0));
        entry
    };
    Ok(rows.iter().map(entry).collect())
}

fn cells(row: &Row) -> Vec<String> {
    let Row { device, format, phase, .. } = row.clone();
    let kernel = row.experts.map_or(row.kernel.clone(), |count| format!("{count} experts"));
    vec![device, kernel, format, phase, row.tokens.to_string(), figure(row.ms)]
}
