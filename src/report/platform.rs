//! Turns the steps of a fix into commands for one distribution and one installer.

use serde::{Deserialize, Serialize};

use super::{Action, Fix, Step, SystemPackage};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PackageManager {
    #[default]
    Apt,
    Dnf,
    Zypper,
    Pacman,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Installer {
    #[default]
    Pip,
    /// uv, by the name or path that runs it.
    Uv(String),
    /// The environment has no pip, and there is no uv.
    Missing,
}

#[derive(Clone, Debug, Default)]
pub struct Platform {
    /// The system's name, for bug reports.
    pub system: String,
    pub manager: PackageManager,
    pub root: bool,
    pub python: Option<String>,
    pub installer: Installer,
    /// The conda program and the environment's prefix.
    pub conda: Option<(String, String)>,
}

type Argv = Vec<String>;

fn argv(words: &[&str]) -> Argv {
    words.iter().map(|word| word.to_string()).collect()
}

impl Platform {
    pub fn commands(&self, fix: &Fix) -> Vec<Argv> {
        let mut commands = Vec::new();
        // Steps repeat their preparation, such as `apt-get update`.
        for command in fix.steps.iter().flat_map(|step| self.step_commands(step)) {
            if !commands.contains(&command) {
                commands.push(command);
            }
        }
        commands
    }

    pub fn step_commands(&self, step: &Step) -> Vec<Argv> {
        match step {
            Step::Packages { action, requirements, index } => {
                self.packages(*action, requirements, index.as_deref())
            }
            Step::Conda(packages) => vec![self.conda(packages.iter().map(String::as_str))],
            Step::System(packages) => self.system(packages),
            Step::Export(name, value) => vec![argv(&["export", &format!("{name}={value}")])],
            Step::Unset(name) => vec![argv(&["unset", name])],
            Step::Command(command) => vec![command.clone()],
        }
    }

    fn packages(&self, action: Action, requirements: &[String], index: Option<&str>) -> Vec<Argv> {
        let python = self.python.as_deref().unwrap_or("python3");
        let verb = if action == Action::Uninstall { "uninstall" } else { "install" };
        let mut command = match &self.installer {
            Installer::Uv(uv) => argv(&[uv, "pip", verb, "--python", python]),
            Installer::Pip | Installer::Missing => argv(&[python, "-m", "pip", verb]),
        };
        command.extend(argv(match (action, &self.installer) {
            (Action::Install, _) | (Action::Uninstall, Installer::Uv(_)) => &[],
            (Action::Uninstall, _) => &["--yes"],
            (Action::InstallAlone, _) => &["--no-deps"],
            (Action::Reinstall, _) => &["--force-reinstall", "--no-deps"],
        }));
        command.extend(index.into_iter().flat_map(|url| argv(&["--index-url", url])));
        command.extend_from_slice(requirements);
        match self.installer {
            Installer::Missing => vec![argv(&[python, "-m", "ensurepip"]), command],
            _ => vec![command],
        }
    }

    fn conda<'a>(&self, packages: impl Iterator<Item = &'a str>) -> Argv {
        let mut command = match &self.conda {
            Some((program, prefix)) => argv(&[program, "install", "--yes", "--prefix", prefix]),
            None => argv(&["conda", "install", "--yes"]),
        };
        command.extend(["-c", "conda-forge"].into_iter().chain(packages).map(String::from));
        command
    }

    fn system(&self, packages: &[SystemPackage]) -> Vec<Argv> {
        // Conda users without root are common on shared servers, and conda needs none.
        if self.conda.is_some() && !self.root && packages.iter().all(|p| !p.conda.is_empty()) {
            return vec![self.conda(packages.iter().flat_map(|p| p.conda.split(' ')))];
        }
        let as_root =
            |words: &[&str]| argv(&[if self.root { &[][..] } else { &["sudo"] }, words].concat());
        let (start, names): (&[&str], fn(&SystemPackage) -> &'static str) = match self.manager {
            PackageManager::Apt => (&["apt-get", "install", "-y"], |p| p.apt),
            PackageManager::Dnf => (&["dnf", "install", "-y"], |p| p.dnf),
            PackageManager::Zypper => (&["zypper", "install", "-y"], |p| p.zypper),
            PackageManager::Pacman => (&["pacman", "-S", "--needed"], |p| p.pacman),
        };
        let mut install = as_root(start);
        install.extend(packages.iter().flat_map(|p| names(p).split(' ')).map(String::from));
        match self.manager {
            // Container images come with empty package lists.
            PackageManager::Apt => vec![as_root(&["apt-get", "update"]), install],
            _ => vec![install],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::shell_line;

    const HWLOC: SystemPackage = SystemPackage {
        apt: "libhwloc-dev",
        dnf: "hwloc-devel",
        zypper: "hwloc-devel",
        pacman: "hwloc",
        conda: "libhwloc",
    };

    fn lines(platform: &Platform, fix: &Fix) -> Vec<String> {
        platform.commands(fix).iter().map(|command| shell_line(command)).collect()
    }

    #[test]
    fn system_packages_follow_the_distribution_and_the_user() {
        let fix = Fix::new("").system([HWLOC]);
        let mut platform = Platform { manager: PackageManager::Dnf, ..Platform::default() };
        assert_eq!(lines(&platform, &fix), ["sudo dnf install -y hwloc-devel"]);
        platform.conda = Some(("mamba".into(), "/envs/kt".into()));
        assert_eq!(
            lines(&platform, &fix),
            ["mamba install --yes --prefix /envs/kt -c conda-forge libhwloc"]
        );
        let root = Platform { root: true, ..Platform::default() };
        assert_eq!(lines(&root, &fix), ["apt-get update", "apt-get install -y libhwloc-dev"]);
    }

    #[test]
    fn packages_follow_the_installer() {
        let fix = Fix::new("").uninstall(["sglang"]).packages(Action::Reinstall, ["sglang-kt<0.8"]);
        let mut platform =
            Platform { python: Some("/my env/python".into()), ..Platform::default() };
        assert_eq!(lines(&platform, &fix)[0], "'/my env/python' -m pip uninstall --yes sglang");
        platform.installer = Installer::Uv("uv".into());
        assert_eq!(
            lines(&platform, &fix)[1],
            "uv pip install --python '/my env/python' --force-reinstall --no-deps 'sglang-kt<0.8'"
        );
    }
}
