//! The rows of the installed back end, as findings.

use serde_json::json;

use super::Interpreter;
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
const PACKAGE: &str = "kt-kernel";

pub struct Judge<'a> {
    task: Task<'a>,
    python: Interpreter<'a>,
    /// Whether the user chose the method, so that a fault in it blocks.
    chosen: bool,
    doctor: Doctor<'a>,
}

impl<'a> Judge<'a> {
    pub fn new(task: Task<'a>, python: Interpreter<'a>, chosen: bool) -> Self {
        Self { task, python, chosen, doctor: Doctor::new(task) }
    }

    /// The weights could not be run at all. That blocks only where the doctor knows why.
    pub fn unprepared(&self, reason: &str, results: &mut Results) {
        let causes = self.doctor.causes(Symptom::Weights);
        let message = format!("the weights were not run: {reason}");
        if causes.iter().any(|cause| cause.severity == Severity::Error) {
            let finding = self.doctor.explain(FAILED.error("weights", message), Symptom::Weights);
            results.report.record(&FAILED, found(finding));
            describe_stop("failed", results);
        } else {
            undecided("weights", message, results.report);
            describe_stop("undecided", results);
        }
    }

    pub fn not_imported(&self, halt: &Halt, results: &mut Results) {
        match halt {
            Halt::Failed(failure) => {
                let finding = failure.finding(Severity::Error, PACKAGE, "Python");
                results.report.record(&FAILED, found(self.of_the_install(finding)));
                describe_stop(failure.word(), results);
            }
            Halt::NotOffered(reason) | Halt::Unrecognised(reason) => {
                self.unrecognised(reason, results.report);
                describe_stop("undecided", results);
            }
        }
    }

    pub fn rows(&self, probed: &Probed, rows: &[Row], report: &mut Report) {
        let working: Vec<_> =
            rows.iter().filter(|row| row.passes()).map(|row| row.method.as_str()).collect();
        let mut rows: Vec<_> = rows.iter().filter(|row| self.chosen || row.is_offered()).collect();
        if rows.is_empty() {
            let message = format!("{} offers no method on this CPU", self.python.name());
            report.add(self.of_the_install(UNAVAILABLE.error(PACKAGE, message)));
        }

        // Some faults are the install's, not a method's, and are reported once.
        if let Some(finding) = self.foreign_variant(probed, &mut rows) {
            report.record(&WRONG_OUTPUT, found(finding));
        }
        if working.is_empty() {
            if let Some(finding) = self.shared_failure(&mut rows) {
                report.record(&WRONG_OUTPUT, found(finding));
            }
            if let Some(reason) = rows.iter().find_map(|row| row.unrecognised()) {
                rows.retain(|row| row.unrecognised().is_none());
                self.unrecognised(reason, report);
            }
        }
        for row in rows {
            self.row(row, &working, report);
        }
    }

    fn row(&self, row: &Row, working: &[&str], report: &mut Report) {
        let (method, name) = (&row.method, self.python.name());
        let who = format!("{method} of {name}");
        let severity = Severity::error_if(working.is_empty());
        let finding = match &row.verdict {
            Verdict::Compared { batches, against } => {
                let Some(first) = first_wrong_layer(batches) else {
                    let worst = row.worst().expect("a layer runs at least one batch");
                    return report
                        .record(&WRONG_OUTPUT, pass(format!("{who}: {worst} against {against}")));
                };
                let message = format!("{who} computes layer {} wrongly: {first}", first.layer);
                let finding = WRONG_OUTPUT.finding(severity, method, message);
                finding
                    .evidence_from(layers(batches).map(errors_of))
                    .evidence(format!("compared with {against}"))
            }
            Verdict::Degenerate(fault) => {
                WRONG_OUTPUT.finding(severity, method, format!("{who} computes wrongly: {fault}"))
            }
            Verdict::Halted(Halt::Failed(failure)) => {
                failure.finding(severity, method, &who).evidence_from(known_fault(failure))
            }
            Verdict::Halted(Halt::NotOffered(reason)) => {
                let message = format!("{name} does not offer {method} on this CPU");
                UNAVAILABLE.error(method, message).evidence(format!("it says: {reason:.300}"))
            }
            Verdict::Halted(Halt::Unrecognised(reason)) | Verdict::Unjudged(reason) => {
                let message = format!("{who} was not judged: {reason}");
                if self.chosen || working.is_empty() {
                    return undecided(method, message, report);
                }
                return report.add(LEFT_OUT.note(method, message));
            }
        };
        report.record(&WRONG_OUTPUT, found(self.advised(finding, row, working)));
    }

    fn advised(&self, finding: Finding, row: &Row, working: &[&str]) -> Finding {
        if !working.is_empty() {
            let advice =
                format!("serve with another --kt-method; these pass: {}", words::list(working));
            return finding.fix(Fix::new(advice));
        }
        if !self.chosen || row.signal() == Some(libc::SIGILL) {
            return self.of_the_install(finding);
        }
        let advice = if self.task.has_weights() && row.is_offered() {
            "run the embedded weights: if the method passes there, the fault is in the files or the settings"
        } else {
            "see which methods compute correctly here"
        };
        let finding = finding.fix(Fix::new(advice).command(self.python.kt("run")));
        self.doctor.explain(finding, Symptom::Weights)
    }

    fn of_the_install(&self, finding: Finding) -> Finding {
        self.doctor.explain(finding.fix(self.python.see_the_doctor()), Symptom::Import)
    }

    /// Takes the rows that got SIGILL from a variant that this CPU cannot run. That blocks even
    /// where other methods survive, since they do so by luck.
    fn foreign_variant(&self, probed: &Probed, rows: &mut Vec<&Row>) -> Option<Finding> {
        let snapshot = self.task.snapshot;
        let variant: Variant = probed.imported.variant.as_ref()?.parse().ok()?;
        let lacking = variant.lacking(&snapshot.cpu.get()?.features);
        let is_victim = |row: &mut &Row| !lacking.is_empty() && row.signal() == Some(libc::SIGILL);
        let killed: Vec<_> = rows.extract_if(.., is_victim).collect();
        let needs =
            format!("its {variant} variant needs {}, which this CPU lacks", words::list(&lacking));
        let finding = self.of_the_install(self.for_all(&killed)?.evidence(needs));
        let Some(value) = snapshot.var(VARIANT_VARIABLE) else { return Some(finding) };
        let fix = Fix::new("let kt-kernel choose its variant").unset(VARIANT_VARIABLE);
        Some(finding.evidence(format!("{VARIANT_VARIABLE}={value} forces that variant")).fix(fix))
    }

    /// Takes the rows if there are several, and all stopped in the same way.
    fn shared_failure(&self, rows: &mut Vec<&Row>) -> Option<Finding> {
        let stop = &rows.get(1)?.failure()?.stop;
        if !rows.iter().all(|row| row.failure().is_some_and(|failure| failure.stop == *stop)) {
            return None;
        }
        Some(self.of_the_install(self.for_all(&std::mem::take(rows))?))
    }

    /// One error for rows that failed alike.
    fn for_all(&self, rows: &[&Row]) -> Option<Finding> {
        let finding =
            rows.first()?.failure()?.finding(Severity::Error, PACKAGE, &self.python.name());
        Some(finding.evidence(format!("with {}", words::list(rows.iter().map(|row| &row.method)))))
    }

    fn unrecognised(&self, reason: &str, report: &mut Report) {
        let name = self.python.name();
        undecided(
            PACKAGE,
            format!("{name} has an interface that this kt does not know: {reason:.300}"),
            report,
        );
    }
}

fn describe_stop(word: &str, results: &mut Results) {
    let data = json!({"backend": "installed", "verdict": word});
    results.describe(format!("installed: {word}"), data);
}

fn undecided(subject: &str, message: String, report: &mut Report) {
    report.record(&UNDECIDED, Err(Skipped::Undecided(format!("{subject} could not be judged"))));
    report.add(UNDECIDED.note(subject, message));
}

fn layers(batches: &[Measured]) -> impl Iterator<Item = &[Measured]> {
    batches.chunk_by(|a, b| a.layer == b.layer)
}

fn first_wrong_layer(batches: &[Measured]) -> Option<Measured> {
    layers(batches)
        .filter_map(|layer| Measured::worst(layer.iter().copied()))
        .find(|worst| !worst.passes())
}

/// `layer 0: 0.0041 at 1 token, 0.34 at 64 tokens`.
fn errors_of(layer: &[Measured]) -> String {
    let error =
        |m: &Measured| format!("{} at {}", figure(m.error), words::count(m.tokens, "token"));
    format!("layer {}: {}", layer[0].layer, words::list(layer.iter().map(error)))
}

fn known_fault(failure: &Failure) -> Option<&'static str> {
    const DANGLING: &str =
        "this kernel keeps pointers into the weight files, which the wrapper has closed by then";
    (failure.step.contains("AVX2RawInt4_MOE") && failure.signal() == Some(libc::SIGSEGV))
        .then_some(DANGLING)
}
