//! JUnit XML: a suite for each area, and a case for each check or finding.

use std::collections::BTreeMap;
use std::fmt::Write;

use quick_xml::escape::escape;

use super::{Area, Checked, Finding, State, Style, Verdict, printable, table};

struct Case {
    name: String,
    /// The element that marks a case as not passed, and its message.
    mark: Option<(&'static str, String)>,
    text: String,
}

pub fn render(verdict: &Verdict) -> String {
    let mut suites: BTreeMap<Area, Vec<Case>> = BTreeMap::new();
    for check in &verdict.report.checks {
        suites.entry(check.area).or_default().extend(of_check(check));
    }
    for root in verdict.findings() {
        suites.entry(root.area).or_default().push(of_finding(verdict, root));
        for effect in &root.effects {
            let mark = Some(("skipped", format!("an effect of {}", root.id)));
            let case = Case { name: name(effect), mark, text: printable(&effect.message) };
            suites.entry(effect.area).or_default().push(case);
        }
    }
    let command = verdict.report.command;
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    let _ =
        writeln!(xml, r#"<testsuites name="kt {command}" {}>"#, totals(suites.values().flatten()));
    for (area, cases) in &suites {
        let _ = writeln!(xml, r#"  <testsuite name="{area}" {}>"#, totals(cases.iter()));
        cases.iter().for_each(|case| write_case(&mut xml, *area, case));
        xml.push_str("  </testsuite>\n");
    }
    xml + "</testsuites>\n"
}

fn of_check(check: &Checked) -> Option<Case> {
    let element = match check.outcome {
        State::Findings => return None,
        State::Pass => None,
        State::Undecided => Some("error"),
        State::NotApplicable | State::Blocked | State::Unknown => Some("skipped"),
    };
    let mark = element.map(|element| (element, check.detail.clone()));
    Some(Case { name: check.id.into(), mark, text: printable(&check.detail) })
}

fn of_finding(verdict: &Verdict, finding: &Finding) -> Case {
    let mark = match &finding.waived {
        Some(reason) => Some(("skipped", format!("waived: {reason}"))),
        None => verdict.blocks(finding).then(|| ("failure", finding.message.clone())),
    };
    Case { name: name(finding), mark, text: table::finding(verdict, finding, Style::default()) }
}

fn name(finding: &Finding) -> String {
    format!("{} ({})", finding.id, finding.subject)
}

fn totals<'a>(cases: impl Iterator<Item = &'a Case> + Clone) -> String {
    let marked = |element| {
        cases.clone().filter(|case| case.mark.as_ref().is_some_and(|m| m.0 == element)).count()
    };
    let (failures, errors, skipped) = (marked("failure"), marked("error"), marked("skipped"));
    format!(
        r#"tests="{}" failures="{failures}" errors="{errors}" skipped="{skipped}""#,
        cases.count()
    )
}

fn write_case(xml: &mut String, area: Area, case: &Case) {
    let attribute = |text: &str| escape(printable(text)).into_owned();
    let (class, text) = (area.to_string().to_lowercase(), escape(&case.text));
    let body = match &case.mark {
        Some((element, message)) => {
            format!(r#"<{element} message="{}">{text}</{element}>"#, attribute(message))
        }
        None => format!("<system-out>{text}</system-out>"),
    };
    let _ = writeln!(
        xml,
        r#"    <testcase classname="kt.{class}" name="{}">{body}</testcase>"#,
        attribute(&case.name)
    );
}
