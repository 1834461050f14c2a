//! What became of one method: a row of the report.

use anyhow::Result;

use super::probe::{Case, Halt, Ran};
use crate::smoke::compare::{Measured, worst_token_error};
use crate::smoke::failure::Failure;
use crate::smoke::sample::{Sample, TOKENS, cycled};

#[derive(Clone, Debug)]
pub enum Verdict {
    /// Every batch of every layer, and what it was compared with.
    Compared {
        batches: Vec<Measured>,
        against: String,
    },
    /// Wrong by any reference: what it returned.
    Degenerate(String),
    /// It ran, and there is nothing to compare it with: why.
    Unjudged(String),
    Halted(Halt),
}

#[derive(Clone, Debug)]
pub struct Row {
    pub method: String,
    /// The class of kt_kernel's extension that ran.
    pub kernel: Option<String>,
    pub verdict: Verdict,
}

impl Row {
    pub fn worst(&self) -> Option<Measured> {
        match &self.verdict {
            Verdict::Compared { batches, .. } => Measured::worst(batches.iter().copied()),
            _ => None,
        }
    }

    pub fn passes(&self) -> bool {
        self.worst().is_some_and(|worst| worst.passes())
    }

    pub fn is_offered(&self) -> bool {
        !matches!(self.verdict, Verdict::Halted(Halt::NotOffered(_)))
    }

    pub fn failure(&self) -> Option<&Failure> {
        match &self.verdict {
            Verdict::Halted(Halt::Failed(failure)) => Some(failure),
            _ => None,
        }
    }

    pub fn signal(&self) -> Option<i32> {
        self.failure()?.signal()
    }

    /// What the probe did not recognise in kt_kernel's interface.
    pub fn unrecognised(&self) -> Option<&str> {
        match &self.verdict {
            Verdict::Halted(Halt::Unrecognised(reason)) => Some(reason),
            _ => None,
        }
    }

    pub fn word(&self) -> &'static str {
        match &self.verdict {
            _ if self.passes() => "pass",
            Verdict::Compared { .. } | Verdict::Degenerate(_) => "wrong",
            Verdict::Halted(Halt::Failed(failure)) => failure.word(),
            Verdict::Halted(Halt::NotOffered(_)) => "not offered",
            Verdict::Halted(Halt::Unrecognised(_)) | Verdict::Unjudged(_) => "undecided",
        }
    }
}

/// The right output for a sample, and how far from it a sound kernel may be.
pub struct Expected {
    pub output: Vec<f32>,
    pub tolerance: f64,
}

/// Measures each batch of each layer. Long samples repeat their first `TOKENS` tokens, so
/// `expected` is asked for no more than those.
pub fn measure(
    case: &Case,
    ran: &Ran,
    expected: impl Fn(usize, &Sample) -> Result<Expected>,
) -> Result<Vec<Measured>> {
    let hidden = case.shape.hidden;
    let mut measures = Vec::new();
    for ((layer, sample), output) in case.layers.iter().zip(&ran.outputs) {
        let Expected { output: expected, tolerance } = expected(*layer, &sample.resized(TOKENS))?;
        let expected = cycled(&expected, sample.input.len());
        let mut rest = output.as_slice();
        for batch in &case.batches {
            let actual;
            (actual, rest) = rest.split_at(rest.len().min(batch.len() * hidden));
            let error = worst_token_error(
                actual,
                &expected[batch.start * hidden..batch.end * hidden],
                hidden,
            );
            measures.push(Measured { layer: *layer, tokens: batch.len(), error, tolerance });
        }
    }
    Ok(measures)
}

/// What is wrong with outputs that no weights could justify.
pub fn degenerate(case: &Case, ran: &Ran) -> Option<String> {
    case.layers.iter().zip(&ran.outputs).find_map(|((layer, _), output)| {
        let is_blank = |token: &[f32]| token.iter().all(|&value| value == 0.0);
        if output.iter().any(|value| !value.is_finite()) {
            Some(format!("layer {layer} returns NaN or infinite values"))
        } else {
            let blank = output.chunks(case.shape.hidden).any(is_blank);
            blank.then(|| format!("layer {layer} returns only zeros for a token"))
        }
    })
}
