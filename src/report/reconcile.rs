//! Makes the findings' fixes agree, so that two of them never prescribe different torches.

use std::collections::BTreeMap;

use super::{Action, Finding, Fix, Step};
use crate::formats::requirement::Dependency;

fn requirements(fix: &mut Fix) -> impl Iterator<Item = &mut String> {
    fix.steps.iter_mut().flat_map(|step| match step {
        Step::Packages { action, requirements, .. } if *action != Action::Uninstall => {
            &mut requirements[..]
        }
        _ => &mut [],
    })
}

fn deferred(id: &str, installs: impl std::fmt::Display) -> Fix {
    Fix::new(format!("first apply the fix of {id}, which installs {installs}, and check again"))
}

/// A release's pins are not known here, so it is never installed together with single packages.
/// It goes first, unless they mend something graver.
fn keep_release_apart(findings: &mut [Finding]) {
    let mut installs: Vec<_> = findings
        .iter_mut()
        .filter(|finding| finding.waived.is_none())
        .filter_map(|finding| {
            let fix = finding.fix.as_mut()?;
            let first = fix.steps.iter().find_map(|step| match step {
                Step::Packages {
                    action: Action::Install | Action::InstallAlone,
                    requirements,
                    ..
                } => requirements.first().cloned(),
                _ => None,
            })?;
            Some((finding.severity, finding.id, first, fix))
        })
        .collect();
    let leader =
        installs.iter().rev().max_by_key(|(severity, .., fix)| (severity, fix.sets_all_versions));
    let Some((wait, release_leads)) =
        leader.map(|(_, id, first, fix)| (deferred(id, first), fix.sets_all_versions))
    else {
        return;
    };
    for (.., fix) in &mut installs {
        if fix.sets_all_versions != release_leads {
            **fix = wait.clone();
        }
    }
}

/// `findings` come gravest first, and an earlier fix wins over one that contradicts it.
pub fn reconcile(findings: &mut [Finding]) {
    keep_release_apart(findings);
    let mut agreed: BTreeMap<String, (Dependency, &str)> = BTreeMap::new();
    for finding in findings.iter_mut() {
        let Some(fix) = &mut finding.fix else { continue };
        let wanted = requirements(fix).map(|text| Dependency::from(text.clone()));
        let merged: Result<Vec<_>, _> = wanted
            .map(|wanted| match agreed.get(&wanted.name) {
                Some(earlier) => {
                    earlier.0.and(&wanted).map(|both| (both, earlier.1)).ok_or(earlier.clone())
                }
                None => Ok((wanted, finding.id)),
            })
            .collect();
        match merged {
            Ok(merged) => {
                agreed.extend(merged.into_iter().map(|entry| (entry.0.name.clone(), entry)))
            }
            Err((winner, id)) => *fix = deferred(id, winner),
        }
    }
    for text in
        findings.iter_mut().filter_map(|finding| finding.fix.as_mut()).flat_map(requirements)
    {
        *text = agreed[&Dependency::from(text.clone()).name].0.to_string();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Area, Page};

    #[test]
    fn ranges_narrow_and_the_graver_fix_wins() {
        let page = Page { id: "a.b", area: Area::Packages, summary: "", explanation: "" };
        let installing = |requirement| Fix::new("").install([requirement]);
        let mut findings = ["torch>=2.9", "torch<2.10", "torch==2.11.0", "triton"]
            .map(|requirement| page.error("", "").fix(installing(requirement)));
        reconcile(&mut findings);
        let fixes = findings.map(|finding| finding.fix.unwrap());
        assert_eq!(fixes[0], installing("torch>=2.9,<2.10"));
        assert_eq!(fixes[1], fixes[0]);
        assert!(fixes[2].steps.is_empty() && fixes[2].summary.contains("a.b"));
        assert_eq!(fixes[3], installing("triton"));
    }

    #[test]
    fn a_release_is_not_installed_beside_single_packages() {
        let page = Page { id: "a.b", area: Area::Packages, summary: "", explanation: "" };
        let single = page.error("", "").fix(Fix::new("").install(["torchaudio==2.11.0"]));
        let release = Fix { sets_all_versions: true, ..Fix::new("").install(["whole==1"]) };
        let steps_left = |second: Finding| {
            let mut findings = [single.clone(), second.fix(release.clone())];
            reconcile(&mut findings);
            findings.map(|finding| finding.fix.unwrap().steps.len())
        };
        assert_eq!(steps_left(page.error("", "")), [0, 1]);
        assert_eq!(steps_left(page.warning("", "")), [1, 0]);
    }
}
