//! Fixes as data. `Platform` turns their steps into commands for one machine.

#[derive(Clone, Debug, PartialEq)]
pub struct Fix {
    pub summary: String,
    pub steps: Vec<Step>,
    /// It installs a whole release, whose own pins decide the other packages' versions.
    pub sets_all_versions: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Changes the Python environment with its own installer.
    Packages {
        action: Action,
        /// PEP 508 requirements: `torch==2.9.1`.
        requirements: Vec<String>,
        /// Where the wheels are, if not in the installer's usual index.
        index: Option<String>,
    },
    /// Installs conda-forge packages into the conda environment.
    Conda(Vec<String>),
    /// Installs with the distribution's package manager.
    System(Vec<SystemPackage>),
    Export(String, String),
    Unset(String),
    /// Any other command, a corrected launch command included.
    Command(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Uninstall,
    /// With dependencies.
    Install,
    /// Without dependencies, so that nothing else moves.
    InstallAlone,
    /// Writes every file again, without dependencies.
    Reinstall,
}

/// One thing to install, under each package manager's names (several are split by spaces).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemPackage {
    pub apt: &'static str,
    pub dnf: &'static str,
    pub zypper: &'static str,
    pub pacman: &'static str,
    /// Empty where conda-forge cannot supply it.
    pub conda: &'static str,
}

fn strings(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

impl Fix {
    pub fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), steps: Vec::new(), sets_all_versions: false }
    }

    pub fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    pub fn packages(
        self,
        action: Action,
        requirements: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        self.step(Step::Packages { action, requirements: strings(requirements), index: None })
    }

    pub fn install(self, requirements: impl IntoIterator<Item = impl ToString>) -> Self {
        self.packages(Action::Install, requirements)
    }

    pub fn uninstall(self, names: impl IntoIterator<Item = impl ToString>) -> Self {
        self.packages(Action::Uninstall, names)
    }

    pub fn system(self, packages: impl IntoIterator<Item = SystemPackage>) -> Self {
        self.step(Step::System(packages.into_iter().collect()))
    }

    pub fn export(self, name: &str, value: impl ToString) -> Self {
        self.step(Step::Export(name.into(), value.to_string()))
    }

    pub fn unset(self, name: &str) -> Self {
        self.step(Step::Unset(name.into()))
    }

    pub fn command(self, argv: impl IntoIterator<Item = impl ToString>) -> Self {
        self.step(Step::Command(strings(argv)))
    }
}
