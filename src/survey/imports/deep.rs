//! `--deep`: really imports each component in a child, which writes nothing into the environment.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::folders;
use crate::knowledge::imports::IMPORTS;
use crate::process::{self, Scratch};
use crate::survey::Vars;
use crate::survey::integrity::payload::{self, CACHE_VARIABLE};
use crate::survey::native::is_driver_library;
use crate::survey::python::Python;

const PROBE: &str = include_str!("../../../probes/import_modules.py");
/// With no bytecode and a payload to unpack, the whole stack takes about a minute.
const DEADLINE: Duration = Duration::from_secs(600);
const TRACEBACK_LINES: usize = 12;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Deep {
    pub attempts: Vec<Attempt>,
    /// The NVIDIA libraries that were mapped.
    pub cuda_libraries: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Attempt {
    pub module: String,
    /// The end of the traceback, or how the process died; empty if the import passed.
    pub failure: Vec<String>,
    /// It failed only for want of NVIDIA's driver.
    pub no_driver: bool,
}

#[derive(Serialize)]
struct Question<'a> {
    modules: &'a [String],
    from_current_folder: bool,
}

#[derive(Deserialize)]
struct Answer {
    traceback: Option<String>,
    no_driver: bool,
    mapped: Vec<String>,
}

/// `room` is what sgl_kernel asks for to unpack its payload.
pub fn survey(
    python: &Python,
    vars: &Vars,
    search_path: &[PathBuf],
    modules: &[String],
    room: u64,
) -> Result<Deep, String> {
    let scratch =
        scratch(room).map_err(|error| format!("no folder for the imports' own files: {error}"))?;
    let from_current_folder = search_path.len() > python.search_path.len();
    let mut deep = Deep::default();
    // A child stops at a failure, and the next one takes up the remaining modules.
    while let modules @ [_, ..] = &modules[deep.attempts.len()..] {
        let mut command = python.probe(PROBE, vars);
        for variable in [
            CACHE_VARIABLE,
            "FLASHINFER_WORKSPACE_BASE",
            "TRITON_CACHE_DIR",
            "TILELANG_CACHE_DIR",
            "TORCH_EXTENSIONS_DIR",
        ] {
            command.env(variable, scratch.path());
        }
        let finished =
            process::ask(&mut command, &Question { modules, from_current_folder }, DEADLINE)
                .map_err(|error| format!("{} could not start: {error}", python.executable))?;
        let answers: Vec<Answer> = finished.replies();
        let stopped =
            answers.last().is_some_and(|last| last.traceback.is_some() && !last.no_driver);
        let died_in = modules.get(answers.len()).filter(|_| !stopped);
        for (module, answer) in modules.iter().zip(answers) {
            deep.cuda_libraries.extend(answer.mapped.into_iter().filter(|path| is_nvidia(path)));
            let failure = last_lines(&answer.traceback.unwrap_or_default());
            deep.attempts.push(Attempt {
                module: module.clone(),
                failure,
                no_driver: answer.no_driver,
            });
        }
        if let Some(module) = died_in {
            let failure = last_lines(&format!("{}\nPython {}", finished.stderr, finished.end));
            deep.attempts.push(Attempt { module: module.clone(), failure, no_driver: false });
        }
    }
    Ok(deep)
}

/// In the temporary folder, unless that is too small for the payload, as a tmpfs often is.
fn scratch(room: u64) -> std::io::Result<Scratch> {
    let too_small = payload::obstacle(&std::env::temp_dir(), room).is_some();
    match folders::cache().filter(|_| too_small) {
        Some(cache) => std::fs::create_dir_all(&cache).and_then(|()| Scratch::new_in(&cache)),
        None => Scratch::new(),
    }
}

fn is_nvidia(path: &str) -> bool {
    let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
    is_driver_library(&name) || IMPORTS.nvidia_wheel(&name).is_some()
}

fn last_lines(text: &str) -> Vec<String> {
    let is_underline = |line: &str| line.chars().all(|c| matches!(c, ' ' | '^' | '~'));
    let lines =
        text.lines().filter(|line| !is_underline(line) && !line.contains("<frozen importlib"));
    let mut last: Vec<_> =
        lines.rev().take(TRACEBACK_LINES).map(|line| format!("{line:.400}")).collect();
    last.reverse();
    last
}
