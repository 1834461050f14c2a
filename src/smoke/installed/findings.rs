//! The rows of the installed back end, as findings.

use serde_json::json;

use super::causes::{Doctor, Symptom};
use super::probe::{Halt, Probed};
use super::row::{Row, Verdict};
use crate::arch::Variant;
use crate::report::{Finding, Fix, Report, Severity, Skipped, found, pass};
use crate::smoke::Task;
use crate::smoke::compare::{Measured, figure};
use crate::smoke::failure::Failure;
use crate::smoke::pages::{FAILED, LEFT_OUT, UNAVAILABLE, UNDECIDED, WRONG_OUTPUT};
use crate::smoke::results::Results;
use crate::words;

const VARIANT_VARIABLE: &str = "KT_KERNEL_CPU_VARIANT";

pub struct Judge<'a> {
    task: Task<'a>,
    /// `kt_kernel 0.7.2`.
    name: String,
    /// Whether the user chose the method, so that a fault in it blocks.
    chosen: bool,
    doctor: Doctor<'a>,
}

impl<'a> Judge<'a> {
    pub fn new(task: Task<'a>, name: String, chosen: bool) -> Self {
        Self { task, name, chosen, doctor: Doctor::new(task) }
    }

    /// The weights could not be run at all. That blocks only where the doctor knows why.
    pub fn unprepared(&self, reason: &str, results: &mut Results) {
        let blocks = self
            .doctor
            .causes(Symptom::Weights)
            .iter()
            .any(|cause| cause.severity == Severity::Error);
        let message = format!("the weights were not run: {reason}");
        if blocks {
            let finding = self.doctor.explain(FAILED.error("weights", message), Symptom::Weights);
            results.report.record(&FAILED, found(finding));
        } else {
            undecided("weights", message, results.report);
        }
        describe_stop(if blocks { "failed" } else { "undecided" }, results);
    }

    pub fn not_imported(&self, halt: &Halt, results: &mut Results) {
        match halt {
            Halt::Failed(failure) => {
                let finding = failure.finding(Severity::Error, "kt-kernel", "Python");
                let finding = finding.fix(Fix::new("find what is broken").command([
                    "kt-preflight",
                    "doctor",
                    "--deep",
                ]));
                results
                    .report
                    .record(&FAILED, found(self.doctor.explain(finding, Symptom::Import)));
                describe_stop(failure.word(), results);
            }
            Halt::NotOffered(reason) | Halt::Unrecognised(reason) => {
                undecided("kt-kernel", self.unrecognised(reason), results.report);
                describe_stop("undecided", results);
            }
        }
    }

    pub fn rows(&self, probed: &Probed, rows: &[Row], report: &mut Report) {
        let none_works = !rows.iter().any(Row::passes);
        let severity = Severity::error_if(self.chosen || none_works);
        let mut rows: Vec<_> = rows.iter().collect();

        // Some faults are the install's, not a method's, and are reported once.
        if let Some(finding) = self.foreign_variant(probed, &rows) {
            rows.retain(|row| !is_illegal_instruction(row));
            report.record(&WRONG_OUTPUT, found(finding));
        }
        let unrecognised = |row: &&Row| match &row.verdict {
            Verdict::Halted(Halt::Unrecognised(reason)) => Some(reason.clone()),
            _ => None,
        };
        if let Some(reason) = rows.iter().find_map(unrecognised).filter(|_| none_works) {
            rows.retain(|row| unrecognised(row).is_none());
            undecided("kt-kernel", self.unrecognised(&reason), report);
        } else if !self.chosen && !rows.iter().any(|row| row.is_offered()) && none_works {
            let message = format!("{} offers no method on this CPU", self.name);
            report
                .add(self.doctor.explain(UNAVAILABLE.error("kt-kernel", message), Symptom::Import));
        }

        for row in &rows {
            self.row(row, severity, &rows, report);
        }
    }

    fn row(&self, row: &Row, severity: Severity, all: &[&Row], report: &mut Report) {
        let method = &row.method;
        let who = format!("{method} of {}", self.name);
        let finding = match &row.verdict {
            Verdict::Compared { batches, against } => {
                let worst = row.worst().expect("a layer runs at least one batch");
                if worst.passes() {
                    return report
                        .record(&WRONG_OUTPUT, pass(format!("{who}: {worst} against {against}")));
                }
                let layers = batches.chunk_by(|a, b| a.layer == b.layer);
                let mut layers = layers.filter_map(|layer| Measured::worst(layer.iter().copied()));
                let first = layers.find(|layer| !layer.passes()).unwrap_or(worst);
                let message = format!("{who} computes layer {} wrongly: {first}", first.layer);
                WRONG_OUTPUT
                    .finding(severity, method, message)
                    .evidence_from(by_layer(batches))
                    .evidence(format!("compared with {against}"))
            }
            Verdict::Degenerate(fault) => {
                WRONG_OUTPUT.finding(severity, method, format!("{who} computes wrongly: {fault}"))
            }
            Verdict::Halted(Halt::Failed(failure)) => {
                failure.finding(severity, method, &who).evidence_from(known_fault(failure))
            }
            Verdict::Halted(Halt::NotOffered(_)) if !self.chosen => return,
            Verdict::Halted(Halt::NotOffered(reason)) => {
                let message = format!("{} does not offer {method} on this CPU", self.name);
                UNAVAILABLE.error(method, message).evidence(format!("it says: {reason:.300}"))
            }
            Verdict::Halted(Halt::Unrecognised(reason)) | Verdict::Unjudged(reason) => {
                let message = format!("{who} was not judged: {reason}");
                if self.chosen {
                    return undecided(method, message, report);
                }
                return report.add(LEFT_OUT.note(method, message));
            }
        };

        let working: Vec<_> =
            all.iter().filter(|row| row.passes()).map(|row| &row.method).collect();
        let advice = if self.task.has_weights() {
            Fix::new("check that the method suits these files, and that it passes with the embedded weights")
                .command(self.rerun(method))
        } else if working.is_empty() {
            Fix::new("see which methods compute correctly here")
                .command(self.rerun("").into_iter().take(4))
        } else {
            Fix::new(format!(
                "serve with another --kt-method; these pass: {}",
                words::list(working)
            ))
        };
        let mut finding = finding.fix(advice);
        if self.chosen {
            finding = self.doctor.explain(finding, Symptom::Weights);
        }
        report.record(&WRONG_OUTPUT, found(finding));
    }

    fn rerun(&self, method: &str) -> Vec<String> {
        let python = self.task.snapshot.python.get().map_or("python", |python| &python.executable);
        ["kt-preflight", "run", "--python", python, "--method", method].map(String::from).into()
    }

    /// SIGILL in a variant that this CPU cannot run. A method that happens to survive is luck.
    fn foreign_variant(&self, probed: &Probed, rows: &[&Row]) -> Option<Finding> {
        let snapshot = self.task.snapshot;
        let variant: Variant = probed.imported.variant.as_ref()?.parse().ok()?;
        let lacking = variant.lacking(&snapshot.cpu.get()?.features);
        let killed: Vec<_> = rows.iter().filter(|row| is_illegal_instruction(row)).collect();
        let Verdict::Halted(Halt::Failed(failure)) =
            &killed.first().filter(|_| !lacking.is_empty())?.verdict
        else {
            return None;
        };
        let finding = failure
            .finding(Severity::Error, "kt-kernel", &self.name)
            .evidence(format!("killed: {}", words::list(killed.iter().map(|row| &row.method))))
            .evidence(format!(
                "its {variant} variant needs {}, which this CPU lacks",
                words::list(lacking)
            ));
        Some(match snapshot.var(VARIANT_VARIABLE) {
            Some(value) => {
                let finding =
                    finding.evidence(format!("{VARIANT_VARIABLE}={value} forces that variant"));
                let fix = Fix::new("let kt-kernel choose its variant").unset(VARIANT_VARIABLE);
                self.doctor.explain(finding, Symptom::Import).fix(fix)
            }
            None => self.doctor.explain(
                finding.fix(Fix::new("install a kt-kernel built for this CPU")),
                Symptom::Import,
            ),
        })
    }

    fn unrecognised(&self, reason: &str) -> String {
        format!("{} has an interface that this kt does not know: {reason:.300}", self.name)
    }
}

fn describe_stop(word: &str, results: &mut Results) {
    results
        .describe(format!("installed: {word}"), json!({"backend": "installed", "verdict": word}));
}

fn undecided(subject: &str, message: String, report: &mut Report) {
    report.record(&UNDECIDED, Err(Skipped::Undecided(format!("{subject} could not be judged"))));
    report.add(UNDECIDED.note(subject, message));
}

fn is_illegal_instruction(row: &Row) -> bool {
    matches!(&row.verdict, Verdict::Halted(Halt::Failed(failure)) if failure.signal() == Some(libc::SIGILL))
}

/// `layer 0: 0.0041 at 1 token, 0.34 at 64 tokens`.
fn by_layer(batches: &[Measured]) -> impl Iterator<Item = String> {
    batches.chunk_by(|a, b| a.layer == b.layer).map(|layer| {
        let error =
            |m: &Measured| format!("{} at {}", figure(m.error), words::count(m.tokens, "token"));
        format!("layer {}: {}", layer[0].layer, words::list(layer.iter().map(error)))
    })
}

fn known_fault(failure: &Failure) -> Option<&'static str> {
    let is_dangling =
        failure.step.contains("AVX2RawInt4_MOE") && failure.signal() == Some(libc::SIGSEGV);
    is_dangling.then_some(
        "this kernel keeps pointers into the weight files, which the wrapper has closed by then",
    )
}
