//! Merges the fixes of many findings into one plan.

use super::wanted::Wanted;
use crate::report::{Action, Finding, Severity, Step};
use crate::survey::python::Python;

#[derive(Debug, Default)]
pub struct Plan<'a> {
    /// The findings that the packages below mend.
    pub mends: Vec<&'a Finding>,
    pub packages: Vec<Wanted>,
    pub conda: Vec<String>,
    /// Steps that need root, the shell or the user's judgement. They are only printed.
    pub by_hand: Vec<Step>,
    /// Fixes that are left out, each with the reason.
    pub set_aside: Vec<(&'a Finding, String)>,
}

impl<'a> Plan<'a> {
    /// `findings` come gravest first, so an error's fix wins over a warning's.
    /// `earlier` is what previous rounds installed, which this one must not undo.
    pub fn new(
        findings: impl IntoIterator<Item = &'a Finding>,
        python: &Python,
        earlier: &[Wanted],
    ) -> Self {
        let mut plan = Self::default();
        for finding in findings {
            if finding.severity > Severity::Note && finding.waived.is_none() {
                plan.add(finding, python, earlier);
            }
        }
        for wanted in
            plan.packages.iter_mut().filter(|wanted| wanted.actions.contains(&Action::Reinstall))
        {
            // A forced reinstall would otherwise also be an upgrade.
            let installed = python.version_of(wanted.name()).filter(|_| wanted.index.is_none());
            if let Some(version) = installed.filter(|version| wanted.package.allows(version)) {
                wanted.package.specifier = format!("=={version}");
            }
        }
        plan
    }

    /// Takes a fix whole or not at all: half of one can leave things worse.
    fn add(&mut self, finding: &'a Finding, python: &Python, earlier: &[Wanted]) {
        let mut own = Self::default();
        for step in finding.fix.iter().flat_map(|fix| &fix.steps) {
            match step {
                Step::Packages { action, requirements, index } => {
                    for requirement in requirements {
                        let Some(wanted) = Wanted::parse(*action, requirement, index.as_deref())
                        else {
                            return self.set_aside.push((
                                finding,
                                format!("{requirement} is not a package of an index"),
                            ));
                        };
                        own.want(wanted);
                    }
                }
                Step::Conda(packages) if python.conda.is_some() => {
                    own.conda.extend_from_slice(packages)
                }
                other => own.by_hand.push(other.clone()),
            }
        }
        let objection = |wanted: &Wanted| {
            let conflict =
                self.packages.iter().chain(earlier).find(|other| other.conflicts_with(wanted));
            conflict
                .map(|other| {
                    format!(
                        "it needs {}, but another fix needs {}",
                        describe(wanted),
                        describe(other)
                    )
                })
                .or_else(|| own_build(wanted, python))
        };
        if let Some(reason) = own.packages.iter().find_map(objection) {
            return self.set_aside.push((finding, reason));
        }

        if own.changes_anything() {
            self.mends.push(finding);
        }
        own.packages.into_iter().for_each(|wanted| self.want(wanted));
        extend_with_new(&mut self.conda, own.conda);
        for step in own.by_hand {
            let merged = self.by_hand.iter_mut().find(|known| matches!(known, Step::System(_)));
            match (step, merged) {
                (Step::System(more), Some(Step::System(packages))) => {
                    extend_with_new(packages, more)
                }
                (step, _) => extend_with_new(&mut self.by_hand, vec![step]),
            }
        }
    }

    fn want(&mut self, wanted: Wanted) {
        match self.packages.iter_mut().find(|known| known.name() == wanted.name()) {
            Some(known) => known.absorb(wanted),
            None => self.packages.push(wanted),
        }
    }

    pub fn changes_anything(&self) -> bool {
        !self.packages.is_empty() || !self.conda.is_empty()
    }

    /// One step for each action and index. Removals go first and forced reinstalls last, so that
    /// files which two packages share end up as the reinstalled one has them.
    pub fn steps(&self) -> Vec<Step> {
        let mut steps =
            Vec::from_iter((!self.conda.is_empty()).then(|| Step::Conda(self.conda.clone())));
        for action in [Action::Uninstall, Action::Install, Action::InstallAlone, Action::Reinstall]
        {
            for wanted in self.packages.iter().filter(|wanted| wanted.actions.contains(&action)) {
                let (requirement, index) = match action {
                    Action::Uninstall => (wanted.name().into(), None),
                    _ => (wanted.to_string(), wanted.index.clone()),
                };
                let same = steps.iter_mut().find_map(|step| match step {
                    Step::Packages { action: a, index: i, requirements }
                        if (*a, &*i) == (action, &index) =>
                    {
                        Some(requirements)
                    }
                    _ => None,
                });
                match same {
                    Some(requirements) => requirements.push(requirement),
                    None => steps.push(Step::Packages {
                        action,
                        requirements: vec![requirement],
                        index,
                    }),
                }
            }
        }
        steps
    }
}

fn extend_with_new<T: PartialEq>(known: &mut Vec<T>, more: Vec<T>) {
    for item in more {
        if !known.contains(&item) {
            known.push(item);
        }
    }
}

fn describe(wanted: &Wanted) -> String {
    match &wanted.index {
        _ if wanted.is_removal() => format!("{} removed", wanted.name()),
        Some(index) => format!("{wanted} from {index}"),
        None => wanted.to_string(),
    }
}

/// An index's wheel must not replace the user's own build, which the way back could not restore.
fn own_build(wanted: &Wanted, python: &Python) -> Option<String> {
    let installed = python.distribution(wanted.name())?;
    let origin = installed.origin.as_deref().or(installed.editable.then_some("a checkout"))?;
    Some(format!("{} was installed from {origin}, and could not be put back", wanted.name()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Area, Fix, Page, Platform, shell_line};
    use crate::survey::python::Distribution;

    const PAGE: Page =
        Page { id: "test.fault", area: Area::Packages, summary: "", explanation: "" };

    fn python() -> Python {
        let installed = |name: &str, origin: Option<&str>| Distribution {
            name: name.into(),
            version: "0.7.2".into(),
            origin: origin.map(String::from),
            ..Distribution::default()
        };
        let distributions =
            vec![installed("sglang-kt", None), installed("kt-kernel", Some("/src/kt"))];
        Python { distributions, ..Python::default() }
    }

    fn errors(fixes: impl IntoIterator<Item = Fix>) -> Vec<Finding> {
        fixes.into_iter().map(|fix| PAGE.error("", "").fix(fix)).collect()
    }

    fn lines(plan: &Plan) -> Vec<String> {
        let commands = Platform::default().commands(&Fix { steps: plan.steps(), ..Fix::new("") });
        commands.iter().map(|command| shell_line(&command[3..])).collect()
    }

    #[test]
    fn fixes_merge_into_one_command_for_each_action() {
        let findings = errors([
            Fix::new("").packages(Action::Reinstall, ["sglang_kt"]).install(["torch>=2.9"]),
            Fix::new("").uninstall(["sglang"]).packages(Action::Reinstall, ["sglang-kt"]),
            Fix::new("")
                .install(["torch<2.10", "triton"])
                .packages(Action::InstallAlone, ["triton"]),
        ]);
        assert_eq!(
            lines(&Plan::new(&findings, &python(), &[])),
            [
                "uninstall --yes sglang",
                "install 'torch>=2.9,<2.10' triton",
                "install --force-reinstall --no-deps sglang-kt==0.7.2"
            ]
        );
    }

    #[test]
    fn a_conflicting_fix_is_set_aside_whole() {
        let findings = errors([
            Fix::new("").install(["torch==2.9.1"]),
            Fix::new("").uninstall(["numpy"]).install(["torch>=2.10"]),
            Fix::new("").uninstall(["torch"]),
        ]);
        let plan = Plan::new(&findings, &python(), &[]);
        assert_eq!(lines(&plan), ["install torch==2.9.1"]);
        assert_eq!(plan.set_aside[0].1, "it needs torch>=2.10, but another fix needs torch==2.9.1");
        assert_eq!(
            plan.set_aside[1].1,
            "it needs torch removed, but another fix needs torch==2.9.1"
        );
        assert!(!Plan::new(&findings[1..2], &python(), &plan.packages).changes_anything());
    }

    #[test]
    fn notes_waivers_and_source_builds_are_left_alone() {
        let mut findings = errors([
            Fix::new("").install(["a"]),
            Fix::new("").install(["b"]),
            Fix::new("").packages(Action::Reinstall, ["kt-kernel"]),
        ]);
        findings[0].severity = Severity::Note;
        findings[1].waived = Some("known".into());
        let plan = Plan::new(&findings, &python(), &[]);
        assert!(!plan.changes_anything());
        assert_eq!(plan.set_aside.len(), 1);
    }

    #[test]
    fn the_shell_and_other_commands_are_only_printed() {
        let fix = Fix::new("")
            .export("A", "1")
            .command(["rm", "x"])
            .step(Step::Conda(vec!["gcc".into()]));
        let findings = errors([fix.clone(), fix.clone()]);
        let plan = Plan::new(&findings, &python(), &[]);
        assert!(!plan.changes_anything());
        assert_eq!(plan.by_hand, fix.steps);
    }
}
