//! The measurements as bars and tables.

use super::Plan;
use super::formats::FORMATS;
use super::measurement::{Engine, Kernel, Measurement, Phase, Results};
use super::workload::{Heads, Workload};
use crate::report::{Block, Report};
use crate::words;

const BAR_CELLS: usize = 20;

pub fn show(plan: &Plan, results: &Results, report: &mut Report) {
    let Some(bandwidth) = results.bandwidth(plan.threads) else { return };
    report.show(legend(plan, results));
    let of_phase = |phase| {
        let all = results.measurements.iter();
        let mut rows: Vec<_> =
            all.filter(|m| (m.phase, m.threads) == (phase, plan.threads)).collect();
        let place = |m: &Measurement| FORMATS.iter().position(|format| format.name == m.format);
        rows.sort_by_key(|m| (m.kernel == Kernel::Attention, place(m)));
        rows
    };
    let title = format!("Decode, against the {bandwidth:.1} GB/s that memory can give");
    let lines = of_phase(Phase::Decode).into_iter().map(|measured| {
        let share = measured.gb_per_s.unwrap_or_default() / bandwidth;
        line(measured, share, &format!("{:.0}%", share * 100.0))
    });
    report.show(Block::Lines { title, lines: with_header("limit", lines) });

    let prefill = of_phase(Phase::Prefill);
    let fastest = prefill.iter().map(|measured| measured.gflop_per_s).fold(0.0, f64::max);
    let title =
        format!("Prefill of {} tokens, against the fastest", plan.workload.lengths.prefill_tokens);
    let lines = prefill.into_iter().map(|measured| {
        line(measured, measured.gflop_per_s / fastest, &format!("{:.0}", measured.gflop_per_s))
    });
    report.show(Block::Lines { title, lines: with_header("GFLOP/s", lines) });

    if let Some(table) = by_threads(plan, results) {
        report.show(table);
    }
}

fn legend(plan: &Plan, results: &Results) -> Block {
    let Workload { attention: Heads { heads, kv_heads, head_size }, lengths, layers, .. } =
        plan.workload;
    let own = results.kernels.iter().flat_map(|kernels| {
        let heads = format!("{heads} heads of size {head_size} on {kv_heads} KV heads");
        let (cached, prefilled) = (lengths.context, lengths.context / 2);
        [
            format!("attention: {heads}; {cached} cached, or a prefill of {prefilled}"),
            format!("kt: its own kernels, {kernels}"),
        ]
    });
    let install = results.install.iter().map(|install| {
        let variant = install.variant.as_deref().unwrap_or("of unknown variant");
        format!("kt_kernel: the installed {}, {variant}", install.name)
    });
    let layers = words::count(layers, "layer");
    let ceiling =
        format!("tokens/s: the ceiling that {layers} of experts on the CPU put on the model");
    Block::Lines { title: "Key".into(), lines: own.chain(install).chain([ceiling]).collect() }
}

fn columns([kernel, engine, bar, rate, ms, ceiling]: [&str; 6]) -> String {
    format!("{kernel:14} {engine:9} {bar:BAR_CELLS$} {rate:>7} {ms:>8} {ceiling:>8}")
}

fn with_header(rate: &str, lines: impl Iterator<Item = String>) -> Vec<String> {
    [columns(["format", "engine", "", rate, "ms", "tokens/s"])].into_iter().chain(lines).collect()
}

fn line(measured: &Measurement, share: f64, rate: &str) -> String {
    let name = if measured.kernel == Kernel::Moe { measured.format } else { "attention" };
    let ceiling = measured.ceiling_tokens_per_s.map(figure).unwrap_or_default();
    columns([name, measured.engine.name(), &bar(share), rate, &figure(measured.ms), &ceiling])
}

fn bar(share: f64) -> String {
    let full = ((share * BAR_CELLS as f64).round() as usize).clamp(1, BAR_CELLS);
    "█".repeat(full) + &"░".repeat(BAR_CELLS - full)
}

/// Three significant digits, or more where they come before the point.
pub fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

fn by_threads(plan: &Plan, results: &Results) -> Option<Block> {
    let format = plan.main_format.filter(|_| !plan.other_threads.is_empty())?;
    let mut series = Vec::new();
    for engine in [Engine::Kt, Engine::KtKernel] {
        for (phase, word) in [(Phase::Decode, "decode"), (Phase::Prefill, "prefill")] {
            if results.ms(engine, format, plan.threads, phase).is_some() {
                series.push((engine, phase, format!("{} {word}", engine.name())));
            }
        }
    }
    let row = |(&threads, bandwidth): (&usize, &f64)| {
        let times = series.iter().map(|&(engine, phase, _)| {
            results.ms(engine, format, threads, phase).map_or("-".into(), figure)
        });
        [threads.to_string(), format!("{bandwidth:.1}")].into_iter().chain(times).collect()
    };
    let names = series.iter().map(|(.., name)| name.clone());
    Some(Block::Table {
        title: format!("By threads: {} experts, in ms", format.name),
        header: ["threads", "GB/s"].map(String::from).into_iter().chain(names).collect(),
        rows: results.bandwidths.iter().map(row).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_is_never_empty_and_never_too_long() {
        let full = |share| bar(share).matches('█').count();
        assert_eq!([0.001, 0.5, 1.2].map(full), [1, 10, BAR_CELLS]);
        assert_eq!(bar(0.3).chars().count(), BAR_CELLS);
    }

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!(
            [0.012_34, 2.5, 96.44, 13_640.2].map(figure),
            ["0.0123", "2.50", "96.4", "13640"]
        );
    }
}
