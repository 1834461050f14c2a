//! The GPU's part of `kt bench`.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::attention::padded_head_size;
use super::check::Checked;
use super::site::{Code, sites};
use super::timing::{Timed, experts_that_fit, time_attention, time_experts};
use super::worker;
use crate::process::worker::Worker;
use crate::report::Report;
use crate::request::Request;
use crate::smoke::backend::{AttentionShape, ExpertsShape};
use crate::smoke::pages::LEFT_OUT;
use crate::smoke::weights::WeightFormat;
use crate::survey::Snapshot;

pub const WORKER: Worker = Worker { name: "cuda-bench", serve };

const DEADLINE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Workload {
    pub experts: ExpertsShape,
    /// In the experts' prefill.
    pub expert_tokens: usize,
    /// Heads, KV heads and head size.
    pub attention: [usize; 3],
    /// Positions that attention's decode reads.
    pub cached: usize,
    /// In attention's prefill.
    pub attention_tokens: usize,
}

/// One timed kernel whose output was right.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub device: String,
    /// `moe` or `attention`.
    pub kernel: String,
    /// `bf16` or `fp8`.
    pub format: String,
    /// `decode` or `prefill`.
    pub phase: String,
    pub tokens: usize,
    /// Fewer than the layer has, where they do not all fit on the GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub experts: Option<usize>,
    pub ms: f64,
    pub error: f64,
}

#[derive(Serialize, Deserialize)]
struct Measurement {
    format: WeightFormat,
    /// `None` for attention.
    experts: Option<usize>,
    timed: Timed,
}

/// Checks and times the kernels on each visible GPU. `asked` is as for `sites`.
pub fn measure(
    workload: &Workload,
    request: &Request,
    snapshot: &Snapshot,
    asked: bool,
    report: &mut Report,
) -> Result<Vec<Row>> {
    let sites = sites(request, snapshot, asked, report)?;
    let [.., head_size] = workload.attention;
    if !sites.is_empty() && padded_head_size(head_size).is_none() {
        let message =
            format!("no GPU kernel takes heads of {head_size}, so attention was not timed");
        report.add(LEFT_OUT.note("attention", message));
    }

    let mut rows = Vec::new();
    for site in sites {
        let Some(code) = site.code() else { continue };
        let (subject, label) = (site.device.subject(), site.device.label());
        let measurements: Vec<Measurement> =
            worker::ask(WORKER, &snapshot.vars, &(code, workload), DEADLINE)?.unwrap_or_else(
                |stopped| {
                    report.add(stopped.finding(&subject, &label));
                    Vec::new()
                },
            );
        if let Some(finding) = Checked::fault(measurements.iter().map(|m| &m.timed.checked), &site)
        {
            report.add(finding);
        }
        let right = measurements.into_iter().filter(|m| m.timed.checked.passes());
        rows.extend(right.map(|measurement| measurement.row(&label)));
    }
    Ok(rows)
}

impl Measurement {
    fn row(self, device: &str) -> Row {
        let Self { format, experts, timed: Timed { ms, checked } } = self;
        Row {
            device: device.into(),
            kernel: if experts.is_some() { "moe" } else { "attention" }.into(),
            format: format.to_string().to_lowercase(),
            phase: if checked.tokens == 1 { "decode" } else { "prefill" }.into(),
            tokens: checked.tokens,
            experts,
            ms,
            error: checked.error,
        }
    }
}

fn serve() -> Result<()> {
    worker::serve(|(code, workload): (Code, Workload), announce| {
        let gpu = code.open()?;
        let mut measurements = Vec::new();
        for format in [WeightFormat::Bf16, WeightFormat::Fp8] {
            announce(&format!("timing {format} experts"));
            let experts = experts_that_fit(&gpu, workload.experts, format)?;
            let shape = ExpertsShape { experts, ..workload.experts };
            for timed in time_experts(&gpu, shape, format, &[1, workload.expert_tokens])? {
                measurements.push(Measurement { format, experts: Some(experts), timed });
            }
        }

        announce("timing attention");
        let Workload { attention: [heads, kv_heads, head_size], cached, attention_tokens, .. } =
            workload;
        if padded_head_size(head_size).is_none() {
            return Ok(measurements);
        }
        for (tokens, capacity) in [(1, cached), (attention_tokens, attention_tokens)] {
            let timed = time_attention(
                &gpu,
                AttentionShape { heads, kv_heads, head_size, capacity },
                tokens,
            )?;
            measurements.push(Measurement { format: WeightFormat::Bf16, experts: None, timed });
        }
        Ok(measurements)
    })
}
