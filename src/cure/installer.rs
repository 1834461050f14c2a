//! Runs the steps of a plan with the environment's own installer.

use std::io;
use std::process::{Command, Stdio};

use rustix::fs::{Access, access};

use crate::cli::output::tell;
use crate::formats::text;
use crate::report::{Action, Installer, Platform, Step, printable, shell_line};
use crate::survey::python::Python;

/// Each would send packages somewhere other than the chosen environment.
const REDIRECTIONS: [&str; 4] = ["PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON"];

/// Why this environment must not be changed, if so.
pub fn refusal(python: &Python) -> Option<String> {
    if python.externally_managed && !python.is_venv() {
        return Some(format!(
            "{} belongs to the operating system; use a virtual environment",
            python.executable
        ));
    }
    let denied = access(text::to_path(&python.site_packages), Access::WRITE_OK)
        .is_err_and(|error| error != rustix::io::Errno::NOENT);
    denied.then(|| format!("this user may not write to {}", python.site_packages))
}

pub struct Runner<'a> {
    pub platform: &'a Platform,
    /// The commands that have run, a failed one included.
    pub ran: Vec<Vec<String>>,
}

impl Runner<'_> {
    /// Stops at the first command that fails, and says which.
    pub fn run(&mut self, steps: &[Step], uncached: bool) -> Result<(), String> {
        // An uninstall must not run when the install that makes up for it cannot.
        if steps.len() > 1 {
            steps.iter().try_for_each(|step| self.rehearse(step))?;
        }
        for argv in steps.iter().flat_map(|step| self.platform.step_commands(step)) {
            tell(&format!("$ {}", shell_line(&argv)));
            let mut command = installer(&argv);
            if uncached {
                command.env("UV_NO_CACHE", "1");
            }
            // Standard output carries the report alone. There is no deadline: torch is 3 GB.
            let status = command.stdout(io::stderr()).status();
            let line = shell_line(&argv);
            self.ran.push(argv);
            match status {
                Ok(status) if status.success() => {}
                Ok(status) => return Err(format!("`{line}` failed ({status})")),
                Err(error) => return Err(format!("`{line}` could not start: {error}")),
            }
        }
        Ok(())
    }

    fn rehearse(&self, step: &Step) -> Result<(), String> {
        let installs =
            matches!(step, Step::Packages { action, .. } if *action != Action::Uninstall);
        if !installs || self.platform.installer == Installer::Missing {
            return Ok(());
        }
        for mut argv in self.platform.step_commands(step) {
            argv.push("--dry-run".into());
            tell(&format!("$ {}", shell_line(&argv)));
            let output = installer(&argv)
                .output()
                .map_err(|error| format!("{} could not start: {error}", argv[0]))?;
            let complaint = String::from_utf8_lossy(&output.stderr);
            // pip has --dry-run since 22.2, and Ubuntu 22.04 ships 22.0.
            if !output.status.success() && !complaint.contains("no such option") {
                complaint.lines().for_each(|line| tell(&printable(line)));
                return Err(format!(
                    "the plan was not started, because `{}` failed",
                    shell_line(&argv)
                ));
            }
        }
        Ok(())
    }
}

fn installer(argv: &[String]) -> Command {
    let mut command = Command::new(text::to_path(&argv[0]));
    command
        .args(argv[1..].iter().map(|word| text::to_path(word)))
        .stdin(Stdio::null())
        .env("PIP_USER", "false");
    for name in REDIRECTIONS {
        command.env_remove(name);
    }
    // With them, pip would take a copy outside the environment for the installed one.
    command.env_remove("PYTHONPATH").env("PYTHONSAFEPATH", "1");
    command
}
