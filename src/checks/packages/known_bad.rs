use crate::checks::{Check, Context};
use crate::knowledge::stack::{KnownBad, STACK};
use crate::report::{Area, Finding, Fix, Outcome, Page, judged};
use crate::survey::python::Python;

pub const KNOWN_BAD: Check = Check {
    page: Page {
        id: "packages.known-bad",
        area: Area::Packages,
        summary: "A combination of versions that is known to fail",
        explanation: "Some versions satisfy every declared requirement and still fail together, or \
            on some hardware. Each entry of this table cites its report and covers only the \
            versions for which it was verified.",
    },
    run,
};

fn run(cx: &Context) -> Outcome {
    let python = cx.python()?;
    let findings = STACK.known_bad.iter().filter_map(|row| occurrence(cx, python, row));
    judged(findings, format!("none of the {} known combinations", STACK.known_bad.len()))
}

fn occurrence(cx: &Context, python: &Python, row: &KnownBad) -> Option<Finding> {
    let installed: Vec<_> =
        row.when.iter().map(|wanted| python.matching(wanted)).collect::<Option<_>>()?;
    let (culprit, companions) = installed.split_first()?;
    if row.from_index && culprit.origin.is_some() {
        return None;
    }
    let mut with: Vec<_> = companions.iter().map(ToString::to_string).collect();
    if let Some(floor) = row.sm_from {
        with.push(format!("an {} GPU", cx.sms().into_iter().find(|sm| *sm >= floor)?));
    }
    if let Some(feature) = &row.cpu_feature {
        with.push(format!("a CPU that has {}", cx.cpu().ok()?.features.get(feature)?));
    }
    let fix = Fix::new(&row.fix);
    let fix = if row.install.is_empty() { fix } else { fix.install(&row.install) };
    let message = format!("{culprit} fails with {}: {}", with.join(" and "), row.effect);
    let finding = KNOWN_BAD.page.finding(row.severity, &culprit.name, message);
    Some(finding.evidence(format!("reported in {}", row.source)).fix(fix))
}
