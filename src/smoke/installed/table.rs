//! The rows of the installed back end, for people and for JSON.

use serde_json::{Value, json};

use super::probe::{Halt, Probed};
use super::row::{Row, Verdict};
use crate::report::Block;
use crate::smoke::compare::figure;
use crate::smoke::results::Results;
use crate::words;

pub fn show(name: &str, probed: &Probed, rows: &[Row], results: &mut Results) {
    let variant = probed.imported.variant.as_deref().unwrap_or("unnamed");
    let (offered, others): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.is_offered());
    let mut title = format!("installed: {name}");
    if let Some(gpu) = probed.stream {
        title += &format!(", on a stream of cuda:{gpu}");
    }
    if !others.is_empty() {
        title +=
            &format!("; not offered here: {}", words::list(others.iter().map(|row| &row.method)));
    }
    let cells = |row: &&Row| {
        let worst = row.worst();
        vec![
            row.method.clone(),
            variant.into(),
            row.kernel.clone().unwrap_or("-".into()),
            worst.map_or("-".into(), |worst| figure(worst.error)),
            worst.map_or("-".into(), |worst| format!("{:.2}", worst.tolerance)),
            row.word().into(),
        ]
    };
    let header =
        ["method", "variant", "kernel", "error", "tolerance", "verdict"].map(String::from).into();
    results.report.show(Block::Table { title, header, rows: offered.iter().map(cells).collect() });

    let passed = rows.iter().filter(|row| row.passes()).count();
    let verdict = rows.iter().find(|row| row.is_offered() && !row.passes()).map(Row::word);
    let phrase = match rows {
        [only] => format!("installed {}: {}", only.method, only.word()),
        _ => format!("installed: {passed} of {} pass", words::count(offered.len(), "method")),
    };
    let data = json!({
        "backend": "installed",
        "kernels": name,
        "variant": probed.imported.variant,
        "cuda_stream": probed.stream.is_some(),
        "verdict": verdict.unwrap_or(if passed > 0 { "pass" } else { "not offered" }),
        "methods": rows.iter().map(data_of).collect::<Value>(),
    });
    results.describe(phrase, data);
}

fn data_of(row: &Row) -> Value {
    let (batches, detail) = match &row.verdict {
        Verdict::Compared { batches, against } => (batches.as_slice(), against),
        Verdict::Halted(Halt::Failed(failure)) => (&[][..], &failure.step),
        Verdict::Degenerate(detail)
        | Verdict::Unjudged(detail)
        | Verdict::Halted(Halt::NotOffered(detail) | Halt::Unrecognised(detail)) => {
            (&[][..], detail)
        }
    };
    json!({
        "method": row.method,
        "kernel": row.kernel,
        "verdict": row.word(),
        "error": row.worst().map(|worst| worst.error),
        "comparisons": batches,
        "detail": detail,
    })
}
