//! Modules that are found in the current folder, on PYTHONPATH or in the user site, and so hide the
//! environment's own.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::finder::{Code, Module};
use super::graph::Graph;
use crate::formats::text;
use crate::knowledge::imports::IMPORTS;
use crate::survey::Vars;

const MAX_SHADOWS: usize = 40;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Shadow {
    pub module: String,
    /// The entry of the search path that wins.
    pub folder: String,
    pub through: Through,
    pub winner: String,
    pub hidden: String,
    /// The winner is a folder with no `__init__.py`, which imports as an empty package.
    pub empty: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Through {
    #[default]
    CurrentFolder,
    PythonPath,
    UserSite,
}

pub fn survey(graph: &mut Graph, vars: &Vars) -> Vec<Shadow> {
    let (python, search_path) = (graph.finder.python, graph.finder.search_path);
    let listed =
        vars.get("PYTHONPATH").into_iter().flat_map(|list| list.split(':')).map(text::to_path);
    let python_path: Vec<_> =
        listed.filter_map(|entry| Path::new(".").join(entry).canonicalize().ok()).collect();
    let through = |entry: &PathBuf| {
        let name = text::of_path(entry);
        if !python.search_path.contains(&name) {
            Some(Through::CurrentFolder)
        } else if python.user_site.as_ref() == Some(&name) {
            Some(Through::UserSite)
        } else {
            let foreign =
                name != python.site_packages && python_path.contains(&entry.canonicalize().ok()?);
            foreign.then_some(Through::PythonPath)
        }
    };
    let entries: Vec<_> = search_path
        .iter()
        .enumerate()
        .filter_map(|(index, entry)| Some((index, through(entry)?)))
        .collect();

    let mut shadows = Vec::new();
    for name in graph.top_levels() {
        let Some(module) = graph.find(&name) else { continue };
        let Some(winner) = location(&module) else { continue };
        let Some(&(index, through)) =
            entries.iter().find(|(index, _)| winner.parent() == Some(&search_path[*index]))
        else {
            continue;
        };
        let empty = module.code == Code::Namespace;
        // Only an editable install, whose hook is asked last, can lose to a bare folder.
        let hidden = if empty {
            IMPORTS.is_component(&name).then(|| graph.finder.through_hooks(&name)).flatten()
        } else {
            graph.finder.within(&search_path[index + 1..], &name)
        };
        if let Some(hidden) =
            hidden.as_ref().filter(|hidden| hidden.file().is_some()).and_then(location)
            && hidden.canonicalize().ok() != winner.canonicalize().ok()
        {
            let [folder, winner, hidden] = [&search_path[index], winner, hidden].map(text::of_path);
            shadows.push(Shadow { module: name, folder, through, winner, hidden, empty });
        }
    }
    shadows.sort_by_key(|shadow| !IMPORTS.is_component(&shadow.module));
    shadows.truncate(MAX_SHADOWS);
    shadows
}

/// A package's folder, or a lone module's file.
fn location(module: &Module) -> Option<&Path> {
    module.folders.first().map(PathBuf::as_path).or(module.file())
}
