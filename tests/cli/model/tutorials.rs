//! No false alarms on the commands that upstream tells people to run.

use serde::Deserialize;

use super::checkpoint::Checkpoint;
use super::machine::{Machine, Site, workload_ids};
use crate::support::*;

#[derive(Deserialize)]
struct Fixture {
    tutorial: Vec<Tutorial>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tutorial {
    page: String,
    model: String,
    format: Option<String>,
    dense_gb: Option<f64>,
    cpu_weights: Option<String>,
    machine: Machine,
    flags: String,
    #[serde(default)]
    real_errors: Vec<String>,
}

pub fn tests() -> Vec<Test> {
    let text = std::fs::read_to_string(repository("fixtures/launch/tutorials.toml")).unwrap();
    let tutorials = toml::from_str::<Fixture>(&text).unwrap().tutorial.into_iter().enumerate();
    let named = |(index, tutorial): (usize, Tutorial)| {
        test(&format!("model::tutorials::{index:02}_{}", tutorial.model), move || {
            has_no_false_error(&tutorial)
        })
    };
    tutorials.map(named).collect()
}

fn has_no_false_error(tutorial: &Tutorial) -> Done {
    let mut model = Checkpoint::named(&tutorial.model);
    model.format = tutorial.format.clone().unwrap_or(model.format);
    model.dense_gb = tutorial.dense_gb.unwrap_or(model.dense_gb);
    let mut site = Site::new(&tutorial.machine)?.with("model", &model);
    // As the page for Qwen3.5 advises.
    site.set_version("nvidia-cudnn-cu12", "9.16.0.29");
    let mut weights = "model";
    if let Some(format) = &tutorial.cpu_weights {
        weights = "cpu-weights";
        site = site.with(weights, &model.as_format(format));
    }

    let ran = site.launch(&format!("--model model --kt-weight-path {weights} {}", tutorial.flags));
    assert_eq!(
        workload_ids(&ran, "error"),
        tutorial.real_errors,
        "{}: {:#}",
        tutorial.page,
        ran.json()["findings"]
    );
    assert!(ran.json()["fit"].as_array().unwrap().len() >= 2, "RAM and VRAM were both estimated");
    ran.exits(i32::from(!tutorial.real_errors.is_empty()));
    Ok(())
}
