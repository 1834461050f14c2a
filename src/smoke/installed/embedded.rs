//! The embedded model's experts, in the files of each method.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::checkpoint::Checkpoint;
use super::method::Method;
use super::probe::{Case, Halt, Ran, Threads};
use super::row::{self, Expected, Row, Verdict};
use crate::smoke::model::Model;
use crate::smoke::reference::Reference;
use crate::smoke::sample::{BATCHES, Sample, TOKENS};
use crate::smoke::session::Session;
use crate::smoke::weights::WeightFormat;

const DEADLINE: Duration = Duration::from_secs(60);

/// Writes the weights for each method under `folder`. The tokens are those that each layer meets
/// in the model's own text.
pub fn cases(methods: &[Method], threads: &Threads, folder: &Path) -> Result<Vec<Case>> {
    let model = Model::embedded();
    let shape = model.experts_shape;
    let weights = model.expert_weights(WeightFormat::Bf16);
    let mut session = Session::new(&model, &Reference, &weights)?;
    session.forward(&model.text.tokens()[..TOKENS], &|_| ())?;
    let samples =
        session.layers.iter().map(|layer| Sample::recorded(shape, &layer.steps).rounded_to_bf16());
    let layers: Vec<_> = samples.enumerate().collect();

    let experts: Vec<_> = model.layers.iter().map(|layer| layer.experts.as_slice()).collect();
    let case = |method: &Method| {
        let weights = folder.join(method.name);
        method
            .write(&weights, &experts, 1)
            .with_context(|| format!("cannot write {}", weights.display()))?;
        Ok(Case {
            method: method.name.into(),
            weights,
            convert: method.converts(),
            shape,
            threads: threads.clone(),
            layers: layers.clone(),
            batches: BATCHES.map(|tokens| 0..tokens).into(),
            deadline: DEADLINE,
        })
    };
    methods.iter().map(case).collect()
}

/// Compares with the weights as they read back from the case's own files.
pub fn judge(method: Method, case: &Case, result: Result<Ran, Halt>) -> Result<Row> {
    let ran = match result {
        Ok(ran) => ran,
        Err(halt) => {
            return Ok(Row {
                method: case.method.clone(),
                kernel: None,
                verdict: Verdict::Halted(halt),
            });
        }
    };
    let layers: Vec<_> = case.layers.iter().map(|(layer, _)| *layer).collect();
    let checkpoint = Checkpoint::open(&case.weights, method.container(), &layers)?;
    let experts: Vec<_> = (0..case.shape.experts).collect();
    let batches = row::measure(case, &ran, |layer, sample| {
        let load = |id| checkpoint.expert(layer, id, &|kind, _| bail!("{kind} is never written"));
        Ok(Expected {
            output: sample.batch().through(&experts, load)?,
            tolerance: method.tolerance,
        })
    })?;
    let against = "the reference on the embedded weights".into();
    Ok(Row {
        method: case.method.clone(),
        kernel: Some(ran.kernel),
        verdict: Verdict::Compared { batches, against },
    })
}
