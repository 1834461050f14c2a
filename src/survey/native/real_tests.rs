//! The loader model against really loading every library of the healthy environment.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::loader::{Problem, Process};
use super::search::Search;
use super::torch;
use crate::survey::Vars;

/// Imports torch, lists the extensions that came with it, and opens each library in a fork.
const ORACLE: &str = r#"
import ctypes, json, os, pathlib, sys, torch
files = [vars(module).get("__file__") or "" for module in list(sys.modules.values())]
verdicts = {}
for path in sorted(pathlib.Path(sys.argv[1]).rglob("*.so*")):
    if path.is_file() and (path.suffix == ".so" or ".so." in path.name):
        reader, writer = os.pipe()
        if os.fork() == 0:
            try:
                ctypes.CDLL(str(path))
            except OSError as error:
                os.write(writer, str(error)[:4000].encode())
            os._exit(0)
        os.close(writer)
        os.wait()
        verdicts[str(path)] = os.read(reader, 4000).decode()
        os.close(reader)
print(json.dumps([[file for file in files if file.endswith(".so")], list(verdicts.items())]))
"#;

#[test]
#[ignore = "needs the healthy environment; tests/run builds it and runs this"]
fn agrees_with_dlopen_on_every_library_of_the_healthy_environment() {
    let usual = || std::env::home_dir().unwrap().join(".cache/kt-tests");
    let env =
        std::env::var_os("KT_TEST_CACHE").map_or_else(usual, PathBuf::from).join("envs/healthy");
    let (python, site) = (env.join("bin/python"), env.join("lib/python3.11/site-packages"));
    let output =
        Command::new(&python).env_clear().args(["-B", "-c", ORACLE]).arg(&site).output().unwrap();
    let answer = output.stdout.trim_ascii().rsplit(|&byte| byte == b'\n').next().unwrap();
    let (imported, verdicts): (Vec<PathBuf>, Vec<(PathBuf, String)>) =
        serde_json::from_slice(answer)
            .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));

    let bare = Process::start(&python, Search::new(&Vars::new())).unwrap();
    let mut after_torch = bare.clone();
    assert!(
        torch::preload(&mut after_torch, &site.join("torch"), std::slice::from_ref(&site))
            .1
            .is_empty()
    );
    for extension in &imported {
        assert!(after_torch.open(extension).is_empty(), "{}", extension.display());
    }

    let agrees = |path: &Path, real: &str| {
        let faults = after_torch.clone().open(path);
        let foretells = |problem: &Problem| match problem {
            Problem::MissingLibrary(name) => real.starts_with(&format!("{name}: cannot open")),
            Problem::UndefinedSymbols(all) => all.iter().any(|symbol| real.contains(&symbol.name)),
            Problem::MissingVersion(need) => real.contains(&need.name),
            Problem::Damaged(_) => false,
        };
        (faults.is_empty() && real.is_empty())
            || faults.iter().any(|fault| foretells(&fault.problem))
    };
    let wrong: Vec<_> = verdicts.iter().filter(|(path, real)| !agrees(path, real)).collect();
    let failing = verdicts.iter().filter(|(_, real)| !real.is_empty()).count();
    println!("{} libraries, of which {failing} do not load", verdicts.len());
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(verdicts.len() > 600 && failing > 10);
    // Alone it does not load, which is what misleads `ldd`.
    assert!(!bare.clone().open(&site.join("torchvision/_C.so")).is_empty());
}
