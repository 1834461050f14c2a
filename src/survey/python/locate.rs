//! Chooses the interpreter. Links are never resolved: a venv's is known by its own path.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub fn interpreter(named: Option<&Path>, launched: Option<&Path>) -> Result<Option<PathBuf>> {
    let found = match named {
        Some(path) => Some(resolve(path)?),
        None => launched.filter(|path| path.is_file()).map(Path::to_owned).or_else(usual),
    };
    Ok(found.map(std::path::absolute).transpose()?)
}

fn resolve(path: &Path) -> Result<PathBuf> {
    if path.is_dir() {
        let complaint = || format!("--python {}: the folder holds no bin/python", path.display());
        return inside(path).with_context(complaint);
    }
    if path.is_symlink() || path.is_file() {
        return Ok(path.to_owned());
    }
    match which::which(path) {
        Ok(on_path) => Ok(on_path),
        Err(_) => bail!("--python {}: there is no such interpreter or folder", path.display()),
    }
}

/// A dangling link counts: it is what a venv has left when its Python is removed.
fn inside(folder: &Path) -> Option<PathBuf> {
    let candidates =
        ["bin/python", "bin/python3", "python", "python3"].map(|name| folder.join(name));
    candidates.into_iter().find(|path| !path.is_dir() && path.symlink_metadata().is_ok())
}

fn usual() -> Option<PathBuf> {
    let active =
        |name| std::env::var_os(name).filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let mut folders = [active("VIRTUAL_ENV"), active("CONDA_PREFIX"), Some(".venv".into())];
    // conda activates `base` in every shell, which says less than a project's own .venv.
    if std::env::var_os("CONDA_DEFAULT_ENV").is_some_and(|name| name == "base") {
        folders.swap(1, 2);
    }
    let on_path = || ["python3", "python"].into_iter().find_map(|name| which::which(name).ok());
    folders.iter().flatten().find_map(|folder| inside(folder)).or_else(on_path)
}
