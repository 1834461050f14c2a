//! Which back ends to run, and why the others are left out.

use super::pages::{LEFT_OUT, UNAVAILABLE};
use crate::report::{Finding, Fix};

const NOT_INSTALLED: &str = "packages.not-installed";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Choice {
    /// Our kernels on the CPU
    Cpu,
    /// Our kernels on each visible GPU
    Cuda,
    /// Attention and the first experts on a GPU, the other experts on the CPU
    Hybrid,
    /// The kt_kernel of the Python environment
    Installed,
    /// Everything that this machine has
    All,
}

/// What the user asked for, and what the machine has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Situation<'a> {
    /// Empty means all.
    pub choices: &'a [Choice],
    pub gpu_required: bool,
    pub install_required: bool,
    /// A method, a model or a launch command, which only the installed back end can check.
    pub has_workload: bool,
    pub has_gpu: bool,
    pub has_install: bool,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub cpu: bool,
    pub cuda: bool,
    pub hybrid: bool,
    pub installed: bool,
    /// What is missing: an error where it was asked for, and otherwise a note.
    pub findings: Vec<Finding>,
}

impl Situation<'_> {
    fn names(&self, choice: Choice) -> bool {
        self.choices.contains(&choice)
    }

    fn wants(&self, choice: Choice) -> bool {
        self.choices.is_empty() || self.names(Choice::All) || self.names(choice)
    }

    /// `install` is how to get KTransformers on this machine.
    pub fn plan(&self, install: Fix) -> Plan {
        let mut plan = Plan { cpu: self.wants(Choice::Cpu), ..Plan::default() };

        // A named GPU back end is tried whatever the survey saw: the driver has the last word.
        let on_gpu = |choice| self.names(choice) || (self.wants(choice) && self.has_gpu);
        (plan.cuda, plan.hybrid) = (on_gpu(Choice::Cuda), on_gpu(Choice::Hybrid));
        if !self.has_gpu && !plan.cuda && !plan.hybrid {
            if self.gpu_required {
                let finding = UNAVAILABLE.error("gpu", "a GPU is required, and none is usable");
                let fix = Fix::new("see why there is none").command(["kt-preflight", "doctor"]);
                plan.findings.push(finding.fix(fix).caused_by("gpu.none"));
            } else if self.wants(Choice::Cuda) {
                let message = "no GPU is usable, so the cuda and hybrid back ends did not run";
                plan.findings.push(LEFT_OUT.note("gpu", message).caused_by("gpu.none"));
            }
        }

        plan.installed = self.wants(Choice::Installed) && self.has_install;
        if !self.has_install {
            let is_asked = self.names(Choice::Installed)
                || (self.has_workload && self.wants(Choice::Installed));
            if self.install_required || is_asked {
                let message = "kt-kernel is not installed in this Python environment";
                let finding = UNAVAILABLE.error("kt-kernel", message).fix(install);
                plan.findings.push(finding.caused_by("python.broken").caused_by(NOT_INSTALLED));
            } else if self.wants(Choice::Installed) {
                let message = "no kt-kernel was found, so the installed back end did not run";
                let fix = Fix::new("name its environment with --python");
                plan.findings
                    .push(LEFT_OUT.note("kt-kernel", message).fix(fix).caused_by(NOT_INSTALLED));
            }
        }
        if self.has_workload && !self.wants(Choice::Installed) {
            let message =
                "the method and the model were not run: only the installed back end runs them";
            plan.findings.push(LEFT_OUT.note("weights", message));
        }
        plan
    }
}

#[cfg(test)]
mod tests {
    use super::Choice::*;
    use super::*;

    /// The back ends that run, then each finding's severity and subject.
    fn outline(situation: Situation) -> String {
        let plan = situation.plan(Fix::new(""));
        let backends = [
            (plan.cpu, "cpu"),
            (plan.cuda, "cuda"),
            (plan.hybrid, "hybrid"),
            (plan.installed, "installed"),
        ];
        let backends = backends.iter().filter(|(runs, _)| *runs).map(|(_, name)| name.to_string());
        let findings = plan.findings.iter().map(|f| format!("{}:{}", f.severity, f.subject));
        backends.chain(findings).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn by_default_all_that_the_machine_has_runs_and_the_rest_is_noted() {
        let bare = Situation::default();
        assert_eq!(outline(bare), "cpu note:gpu note:kt-kernel");
        assert_eq!(outline(Situation { choices: &[All], ..bare }), outline(bare));
        let full = Situation { has_gpu: true, has_install: true, ..bare };
        assert_eq!(outline(full), "cpu cuda hybrid installed");
        assert_eq!(outline(Situation { choices: &[Hybrid, Cpu], ..full }), "cpu hybrid");
    }

    #[test]
    fn what_was_asked_for_is_never_replaced() {
        let bare = Situation::default();
        assert_eq!(outline(Situation { choices: &[Cpu], ..bare }), "cpu");
        assert_eq!(outline(Situation { choices: &[Cuda], ..bare }), "cuda");
        assert_eq!(outline(Situation { choices: &[Installed], ..bare }), "error:kt-kernel");
        let workload = Situation { has_workload: true, ..bare };
        assert_eq!(outline(workload), "cpu note:gpu error:kt-kernel");
        assert_eq!(outline(Situation { choices: &[Cpu], ..workload }), "cpu note:weights");
        let required = Situation { gpu_required: true, install_required: true, ..bare };
        assert_eq!(outline(required), "cpu error:gpu error:kt-kernel");
    }
}
