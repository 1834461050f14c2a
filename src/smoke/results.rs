//! What the back ends did, gathered into the report.

use serde::Serialize;
use serde_json::Value;

use super::compare::figure;
use super::failure::Failure;
use super::model::Text;
use super::pages::WRONG_OUTPUT;
use super::trial::{Comparison, Trial};
use crate::report::{Area, Block, Finding, Fix, Report, Severity, judged};
use crate::words;

/// One run of the embedded model on our own kernels.
#[derive(Debug, Serialize)]
pub struct Run {
    /// `cpu`, `cuda` or `hybrid`.
    pub backend: &'static str,
    /// `2 threads`, or a GPU's name.
    pub device: String,
    /// What really ran: `linked-in avx2 kernels`, or an artifact and its path.
    pub kernels: String,
}

pub struct Results<'a> {
    pub report: &'a mut Report,
    /// A phrase for each back end, for the table's line.
    summary: Vec<String>,
    /// An object for each back end, for JSON.
    backends: Vec<Value>,
}

impl<'a> Results<'a> {
    pub fn new(report: &'a mut Report) -> Self {
        Self { report, summary: Vec::new(), backends: Vec::new() }
    }

    pub fn describe(&mut self, phrase: String, data: Value) {
        self.summary.push(phrase);
        self.backends.push(data);
    }

    /// Judges a run and shows it. `fix` goes with any fault.
    pub fn add(&mut self, run: &Run, outcome: &Result<Trial, Failure>, fix: Fix) {
        let title = format!("{}: {} on {}", run.backend, run.kernels, run.device);
        let (verdict, finding) = match outcome {
            Ok(trial) => {
                self.report.show(Block::Lines { title: title.clone(), lines: lines_of(trial) });
                let finding = wrong_output(run, trial);
                (if finding.is_some() { "wrong" } else { "pass" }, finding)
            }
            Err(failure) => {
                let who = format!("the {} back end", run.backend);
                (failure.word(), Some(failure.finding(Severity::Error, run.backend, &who)))
            }
        };
        let finding = finding
            .map(|f| f.evidence(format!("it ran {} on {}", run.kernels, run.device)).fix(fix));
        self.report.record(&WRONG_OUTPUT, judged(finding, title));

        #[derive(Serialize)]
        struct Data<'a> {
            #[serde(flatten)]
            run: &'a Run,
            verdict: &'a str,
            #[serde(flatten)]
            trial: Option<&'a Trial>,
        }
        let data = serde_json::json!(Data { run, verdict, trial: outcome.as_ref().ok() });
        self.describe(format!("{}: {verdict}", run.backend), data);
    }

    pub fn finish(self) {
        let mut phrases = Vec::new();
        for (index, phrase) in self.summary.iter().enumerate() {
            // Only the GPU back ends run more than once.
            match self.summary.iter().filter(|other| *other == phrase).count() {
                _ if self.summary[..index].contains(phrase) => {}
                1 => phrases.push(phrase.clone()),
                gpus => phrases.push(format!("{phrase} on {gpus} GPUs")),
            }
        }
        let summary = if phrases.is_empty() { "nothing ran".into() } else { phrases.join("; ") };
        self.report.summarise(Area::Run, summary);
        self.report.attach("run", serde_json::json!({ "backends": self.backends }));
    }
}

fn lines_of(trial: &Trial) -> Vec<String> {
    let mut lines = vec![
        format!("{}[{}]", Text::embedded().prompt, trial.text),
        format!("{:.0} tokens/s", trial.tokens_per_second),
    ];
    let mut comparisons = trial.comparisons.clone();
    comparisons.sort_by_key(|comparison| comparison.measured.layer);
    for layer in comparisons.chunk_by(|a, b| a.measured.layer == b.measured.layer) {
        let errors = layer.iter().map(|c| format!("{} {}", c.kernel, figure(c.measured.error)));
        lines.push(format!("layer {} errors: {}", layer[0].measured.layer, words::list(errors)));
    }
    lines
}

fn wrong_output(run: &Run, trial: &Trial) -> Option<Finding> {
    let name = |c: &Comparison| format!("layer {} {}", c.measured.layer, c.kernel);
    let expected = Text::embedded().continuation;
    let mut wrong = trial.comparisons.iter().filter(|c| !c.measured.passes());
    let fault = match wrong.next() {
        Some(first) => format!("computes {} wrongly: {}", name(first), first.measured),
        None if trial.text != expected => "generates the wrong text".into(),
        None => return None,
    };
    let finding = WRONG_OUTPUT.error(run.backend, format!("the {} back end {fault}", run.backend));
    let text =
        (trial.text != expected).then(|| format!("it wrote \"{}\" for \"{expected}\"", trial.text));
    Some(
        finding
            .evidence_from(wrong.map(|c| format!("then {}: {}", name(c), c.measured)))
            .evidence_from(text),
    )
}
