//! What would make the install faster.

use std::time::Duration;
use std::{fs, thread};

use super::Plan;
use super::chart::figure;
use super::formats::Format;
use super::measurement::{Engine, Phase, Results};
use super::pages::{BUSY_MACHINE, FASTER_METHOD, FASTER_THREADS, SLOW_VARIANT};
use crate::arch::Variant;
use crate::report::{Finding, Fix, Report, judged};
use crate::survey::Snapshot;
use crate::survey::cpu::Cpu;
use crate::words;

const VARIANT_VARIABLE: &str = "KT_KERNEL_CPU_VARIANT";
/// A smaller gain may be noise.
const WORTHWHILE: f64 = 1.25;

pub fn give(plan: &Plan, results: &Results, snapshot: &Snapshot, report: &mut Report) {
    let Some(install) = &results.install else { return };
    let loaded = install.variant.as_deref().and_then(|name| name.parse().ok());
    if let Some((loaded, best)) = loaded.zip(plan.cpu.variant()) {
        let finding = slow_variant(loaded, best, snapshot.var(VARIANT_VARIABLE));
        report.record(&SLOW_VARIANT, judged(finding, format!("{loaded} is the best for this CPU")));
    }
    report.record(&FASTER_METHOD, judged(faster_method(plan, results), "no method is much faster"));
    report.record(
        &FASTER_THREADS,
        judged(faster_threads(plan, results), "no count tried is much faster"),
    );
}

/// To be called before any timing starts.
pub fn note_other_work(cpu: &Cpu, report: &mut Report) {
    let look = |_| {
        thread::sleep(Duration::from_millis(20));
        runnable_threads(&fs::read_to_string("/proc/loadavg").ok()?)
    };
    // The least of several looks, since short bursts of work are everywhere.
    if let Some(runnable) = (0..5).filter_map(look).min() {
        let finding = busy_machine(runnable.saturating_sub(1), cpu.machine_cores);
        report.record(&BUSY_MACHINE, judged(finding, "little else was running"));
    }
}

/// From `0.52 0.58 0.59 3/1234 5678`.
fn runnable_threads(loadavg: &str) -> Option<usize> {
    loadavg.split(' ').nth(3)?.split('/').next()?.parse().ok()
}

fn busy_machine(others: usize, cores: usize) -> Option<Finding> {
    let (threads, cores_text) = (words::count(others, "other thread"), words::count(cores, "core"));
    let message =
        format!("the times may be too long: the machine was running {threads} on {cores_text}");
    let fix = Fix::new("stop the server or other heavy work, and measure again");
    (others > cores / 4).then(|| BUSY_MACHINE.note("cpu", message).fix(fix))
}

fn slow_variant(loaded: Variant, best: Variant, variable: Option<&str>) -> Option<Finding> {
    if loaded >= best {
        return None;
    }
    let message = format!("kt_kernel loaded its {loaded} variant, but this CPU can run {best}");
    let finding = SLOW_VARIANT.warning("kt-kernel", message);
    Some(match variable.filter(|value| value.parse() == Ok(loaded)) {
        Some(value) => finding
            .evidence(format!("{VARIANT_VARIABLE}={value}"))
            .fix(Fix::new("let kt_kernel choose").unset(VARIANT_VARIABLE)),
        None => finding.fix(
            Fix::new("install kt-kernel's wheel, or build it here with these settings")
                .command(["kt-preflight", "env"]),
        ),
    })
}

/// The install's milliseconds.
#[derive(Clone, Copy)]
struct Times {
    decode: f64,
    prefill: f64,
}

impl Times {
    fn of(results: &Results, format: Format, threads: usize) -> Option<Self> {
        let ms = |phase| results.ms(Engine::KtKernel, format, threads, phase);
        Some(Self { decode: ms(Phase::Decode)?, prefill: ms(Phase::Prefill)? })
    }

    /// Clearly faster in one phase, and not clearly slower in the other.
    fn beat(self, other: Self) -> bool {
        let gains = [other.decode / self.decode, other.prefill / self.prefill];
        gains.iter().any(|&gain| gain >= WORTHWHILE)
            && gains.iter().all(|&gain| gain > 1.0 / WORTHWHILE)
    }

    fn gains_over(self, other: Self) -> String {
        let (decode, prefill) = (other.decode / self.decode, other.prefill / self.prefill);
        format!("decodes {decode:.1}x and prefills {prefill:.1}x as fast")
    }

    fn line(self, label: &str) -> String {
        format!(
            "{label}: {} ms to decode, {} ms to prefill",
            figure(self.decode),
            figure(self.prefill)
        )
    }
}

/// Of those that beat `current`, the one that gains most in the two phases together.
fn best_rival<T>(current: Times, rivals: impl Iterator<Item = (T, Times)>) -> Option<(T, Times)> {
    let cost = |times: &Times| times.decode * times.prefill;
    rivals.filter(|(_, times)| times.beat(current)).min_by(|a, b| cost(&a.1).total_cmp(&cost(&b.1)))
}

fn faster_method(plan: &Plan, results: &Results) -> Option<Finding> {
    let times = |format| Some((format, Times::of(results, format, plan.threads)?));
    let (current, slow) = times(plan.main_format?)?;
    let rivals = || plan.formats.iter().copied().filter_map(times);
    let (rival, fast) = best_rival(slow, rivals())?;
    let message = format!("{} {} as {}", rival.method, fast.gains_over(slow), current.method);
    let as_precise =
        best_rival(slow, rivals().filter(|(format, _)| !format.is_coarser_than(current)));
    let shown = [
        Some((current, slow)),
        Some((rival, fast)),
        as_precise.filter(|(format, _)| *format != rival),
    ];
    let cost = if rival.is_coarser_than(current) {
        "; they have fewer bits, which costs some accuracy"
    } else {
        ""
    };
    let fix = format!(
        "serve {} weights with --kt-method {}{cost}",
        rival.name.to_uppercase(),
        rival.method
    );
    let evidence = shown.into_iter().flatten().map(|(format, times)| times.line(format.method));
    Some(FASTER_METHOD.note(current.method, message).evidence_from(evidence).fix(Fix::new(fix)))
}

fn faster_threads(plan: &Plan, results: &Results) -> Option<Finding> {
    let format = plan.main_format?;
    let times = |&threads: &usize| Some((threads, Times::of(results, format, threads)?));
    let (current, slow) = times(&plan.threads)?;
    let (rival, fast) = best_rival(slow, plan.other_threads.iter().filter_map(times))?;
    let label = |threads| words::count(threads, "thread");
    let message =
        format!("on {}, {} {} as on {current}", label(rival), format.method, fast.gains_over(slow));
    let evidence = [slow.line(&label(current)), fast.line(&label(rival))];
    let fix = Fix::new(format!("serve with --kt-cpuinfer {rival}"));
    Some(FASTER_THREADS.note("--kt-cpuinfer", message).evidence_from(evidence).fix(fix))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::formats::FORMATS;
    use crate::bench::measurement::{Kernel, Subject, Timing};
    use crate::bench::workload::Workload;
    use crate::report::Step;

    /// An FP8 model on 8 threads of 4 cores, and (method, threads, decode ms, prefill ms).
    fn timed(times: &[(&str, usize, f64, f64)]) -> (Plan, Results) {
        let workload = Workload { method: Some("FP8"), ..Workload::example() };
        let plan =
            Plan::new(workload, Cpu { cores: 4, threads: 8, ..Cpu::default() }, Some(8), true);
        let mut results = Results::default();
        for &(method, threads, decode, prefill) in times {
            let format = FORMATS.into_iter().find(|format| format.method == method).unwrap();
            let subject =
                Subject { engine: Engine::KtKernel, kernel: Kernel::Moe, format, threads };
            results.add(
                &plan.workload,
                subject,
                Timing { decode: decode / 1e3, prefill: prefill / 1e3, error: 0.0 },
            );
        }
        (plan, results)
    }

    #[test]
    fn the_fastest_method_is_named_with_its_cost_and_a_precise_alternative() {
        let (plan, results) = timed(&[
            ("FP8", 8, 24.0, 9000.0),
            ("BF16", 8, 6.0, 1800.0),
            ("LLAMAFILE", 8, 3.0, 450.0),
        ]);
        let finding = faster_method(&plan, &results).unwrap();
        assert_eq!(finding.message, "LLAMAFILE decodes 8.0x and prefills 20.0x as fast as FP8");
        assert_eq!(finding.evidence[2], "BF16: 6.00 ms to decode, 1800 ms to prefill");
        assert!(finding.fix.unwrap().summary.contains("fewer bits"));
    }

    #[test]
    fn a_small_gain_or_a_trade_is_no_advice() {
        let (plan, results) = timed(&[
            ("FP8", 8, 3.0, 400.0),
            ("BF16", 8, 2.8, 350.0),
            ("LLAMAFILE", 8, 1.0, 900.0),
            ("FP8", 4, 2.9, 700.0),
        ]);
        assert!(faster_method(&plan, &results).is_none());
        assert!(faster_threads(&plan, &results).is_none());
    }

    #[test]
    fn a_machine_is_busy_when_others_take_over_a_quarter_of_it() {
        assert_eq!(runnable_threads("0.52 0.58 0.59 3/1234 5678\n"), Some(3));
        assert!(busy_machine(0, 2).is_none() && busy_machine(16, 64).is_none());
        assert!(busy_machine(1, 2).is_some() && busy_machine(17, 64).is_some());
    }

    #[test]
    fn too_many_threads_are_noticed() {
        let (plan, results) = timed(&[("FP8", 8, 9.0, 400.0), ("FP8", 4, 3.0, 400.0)]);
        assert_eq!(
            faster_threads(&plan, &results).unwrap().fix.unwrap().summary,
            "serve with --kt-cpuinfer 4"
        );
    }

    #[test]
    fn a_slow_variant_is_blamed_on_the_variable_only_if_that_chose_it() {
        let step = |variable| {
            slow_variant(Variant::Avx2, Variant::Amx, variable)
                .unwrap()
                .fix
                .unwrap()
                .steps
                .remove(0)
        };
        assert_eq!(step(Some("AVX2")), Step::Unset(VARIANT_VARIABLE.into()));
        assert!(matches!(step(Some("avx512")), Step::Command(_)));
        assert!(slow_variant(Variant::Amx, Variant::Amx, Some("amx")).is_none());
    }
}
