//! One fault, one finding: effects move under their root cause.

use super::Finding;

pub fn fold(findings: Vec<Finding>) -> Vec<Finding> {
    let mut parents: Vec<Option<usize>> = vec![None; findings.len()];
    let root = |parents: &[Option<usize>], mut index: usize| {
        while let Some(parent) = parents[index] {
            index = parent;
        }
        index
    };
    for (index, finding) in findings.iter().enumerate() {
        parents[index] = finding.causes.iter().find_map(|cause| {
            (0..findings.len()).find(|&other| {
                findings[other].id == cause.id
                    && cause.subject.as_ref().is_none_or(|name| *name == findings[other].subject)
                    && root(&parents, other) != index
            })
        });
    }
    let mut slots: Vec<_> = findings.into_iter().map(Some).collect();
    for index in (0..slots.len()).filter(|&index| parents[index].is_some()) {
        if let (Some(effect), Some(cause)) =
            (slots[index].take(), &mut slots[root(&parents, index)])
        {
            // Having no GPU is a warning, until it stops something that was asked for.
            cause.severity = cause.severity.max(effect.severity);
            cause.effects.push(effect);
        }
    }
    slots.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Area, Page, Severity};

    fn finding(id: &'static str, subject: &str) -> Finding {
        Page { id, area: Area::Cpu, summary: "", explanation: "" }.error(subject, "")
    }

    fn shape(findings: Vec<Finding>) -> Vec<(&'static str, usize)> {
        fold(findings).iter().map(|root| (root.id, root.effects.len())).collect()
    }

    #[test]
    fn chains_fold_to_the_root_and_strangers_stay() {
        let findings = vec![
            finding("c", "").caused_by("b"),
            finding("b", "").caused_by("absent").caused_by_subject("a", "torch"),
            finding("a", "torch"),
            finding("d", "").caused_by_subject("a", "triton"),
        ];
        assert_eq!(shape(findings), [("a", 2), ("d", 0)]);
    }

    #[test]
    fn a_cause_is_as_grave_as_its_gravest_effect() {
        let cause = Finding { severity: Severity::Warning, ..finding("a", "") };
        assert_eq!(fold(vec![cause, finding("b", "").caused_by("a")])[0].severity, Severity::Error);
    }

    #[test]
    fn a_cycle_loses_nothing() {
        let findings = vec![finding("a", "").caused_by("b"), finding("b", "").caused_by("a")];
        assert_eq!(shape(findings), [("b", 1)]);
    }
}
