use serde_json::{Value, json};

use super::{Finding, Verdict};

const SCHEMA: u32 = 1;

pub fn render(verdict: &Verdict) -> String {
    let report = &verdict.report;
    let areas = verdict.areas().into_iter();
    let mut document = json!({
        "schema": SCHEMA,
        "kt": env!("CARGO_PKG_VERSION"),
        "command": report.command,
        "status": verdict.status,
        "areas": areas
            .map(|(area, state, summary)| json!({"area": area, "state": state, "summary": summary}))
            .collect::<Value>(),
        "findings": verdict.findings().iter().map(|f| finding(verdict, f)).collect::<Value>(),
        "checks": report.checks,
    });
    for (key, value) in &report.data {
        document[key] = value.clone();
    }
    format!("{document:#}\n")
}

fn finding(verdict: &Verdict, finding: &Finding) -> Value {
    let effect = |effect: &Finding| {
        json!({
            "id": effect.id,
            "subject": effect.subject,
            "message": effect.message,
            "evidence": effect.evidence,
        })
    };
    let (summary, commands) = match &finding.fix {
        Some(fix) => (fix.summary.as_str(), verdict.commands(fix)),
        None => ("", Vec::new()),
    };
    json!({
        "id": finding.id,
        "severity": finding.severity,
        "subject": finding.subject,
        "message": finding.message,
        "evidence": finding.evidence,
        "fix": {"summary": summary, "commands": commands},
        "effects": finding.effects.iter().map(effect).collect::<Value>(),
        "waived": finding.waived,
    })
}
