//! The package list that is saved before a change, and the commands that restore it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};

use crate::folders;
use crate::formats::text;
use crate::report::{Action, Fix, Platform, printable};
use crate::survey::python::{Distribution, Python};

pub struct WayBack {
    pub file: PathBuf,
    before: Python,
}

impl WayBack {
    /// Writes a requirements file of its own, which no later run replaces.
    pub fn save(python: &Python) -> Result<Self> {
        let folder =
            folders::state().context("cannot save the package list: set HOME or XDG_STATE_HOME")?;
        let file = write(&folder, &requirements(python)).with_context(|| {
            format!("nothing was changed, because the package list cannot be saved in {} (XDG_STATE_HOME moves it)", folder.display())
        })?;
        Ok(Self { file, before: python.clone() })
    }

    /// The commands that lead from `now` back to the saved list.
    pub fn commands(&self, now: &Python, platform: &Platform) -> Vec<Vec<String>> {
        let added =
            own(now).filter(|distribution| self.before.distribution(&distribution.name).is_none());
        let added: Vec<_> = added.map(|distribution| &distribution.name).collect();
        let fix = if added.is_empty() { Fix::new("") } else { Fix::new("").uninstall(added) };
        platform.commands(&fix.packages(Action::InstallAlone, ["-r", &text::of_path(&self.file)]))
    }
}

/// The distributions inside the environment, without those that PYTHONPATH or the user site add.
fn own(python: &Python) -> impl Iterator<Item = &Distribution> {
    python
        .distributions
        .iter()
        .filter(|distribution| distribution.site().starts_with(text::to_path(&python.prefix)))
}

fn requirements(python: &Python) -> String {
    let mut lines =
        vec![format!("# The packages of {} before `kt doctor --fix`.", python.executable)];
    for distribution in own(python) {
        let hidden = python
            .distribution(&distribution.name)
            .is_some_and(|first| first.info != distribution.info);
        let elsewhere = distribution.origin.is_some()
            || distribution.editable
            || distribution.installer == "conda";
        lines.push(match (hidden, elsewhere) {
            (true, _) => format!("# {} (a second copy)", distribution.pin()),
            (_, true) => format!("# {} (not from a package index)", distribution.pin()),
            _ => distribution.pin(),
        });
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn write(folder: &Path, text: &str) -> std::io::Result<PathBuf> {
    std::fs::create_dir_all(folder)?;
    let seconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let mut file = tempfile::Builder::new()
        .prefix(&format!("packages-{seconds}-"))
        .suffix(".txt")
        .tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file.keep()?.1)
}
