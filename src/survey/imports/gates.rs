//! Version checks that packages run on one another, read from their installed source. Unlike a
//! declared requirement, one that is not met stops the import or the server.

use serde::{Deserialize, Serialize};

use super::graph::Graph;
use super::source;
use super::suspects::read_text;
use crate::arch::CudaVersion;
use crate::formats::dist_info::normalise;
use crate::formats::text::quoted;
use crate::survey::integrity::{InstalledFile, Records};
use crate::survey::python::Dependency;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gate {
    /// The top-level module that checks.
    pub module: String,
    pub file: InstalledFile,
    pub demands: Dependency,
    pub when: When,
    /// The variable that turns the check off.
    pub bypass: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    /// At import, and the package must be installed.
    Import,
    ImportIfInstalled,
    /// When the server starts, if the package is installed.
    ServerStart,
}

/// torchvision or torchaudio, which compare their CUDA release with torch's at import.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CudaBuild {
    pub module: String,
    pub cuda: CudaVersion,
    /// Whether the minor versions must agree too.
    pub exact: bool,
}

pub fn survey(graph: &mut Graph, records: &Records) -> Vec<Gate> {
    let flashinfer =
        graph.finder.python.distribution("flashinfer-python").map(|found| &found.version);
    let table =
        reached_source(graph, "transformers.dependency_versions_table").unwrap_or_default().1;
    let mut gates = Vec::new();
    let mut read = |module: &str, bypass: &str, find: &dyn Fn(&str) -> Vec<(String, When)>| {
        let Some((path, text)) = reached_source(graph, module) else { return };
        let file = records.describe(&path);
        gates.extend(find(&text).into_iter().map(|(demand, when)| {
            let Dependency { name, specifier } = demand.into();
            Gate {
                module: super::graph::top_of(module).into(),
                file: file.clone(),
                demands: Dependency { name: normalise(&name), specifier },
                when,
                bypass: text
                    .contains(bypass)
                    .then(|| bypass.to_owned())
                    .filter(|name| !name.is_empty()),
            }
        }));
    };
    read("transformers.dependency_versions_check", "", &|text| transformers(text, &table));
    read("pydantic.version", "", &pydantic);
    read("flashinfer.jit.env", "FLASHINFER_DISABLE_VERSION_CHECK", &|text| {
        let checked = ["flashinfer-cubin", "flashinfer-jit-cache"]
            .into_iter()
            .filter(|name| text.contains(&format!("{name} version (")));
        checked
            .filter_map(|name| Some((format!("{name}=={}", flashinfer?), When::ImportIfInstalled)))
            .collect()
    });
    read("sglang.srt.entrypoints.engine", "SGLANG_SKIP_SGL_KERNEL_VERSION_CHECK", &sglang);
    gates
}

pub fn cuda_builds(graph: &mut Graph) -> Vec<CudaBuild> {
    let build = |(module, checker, exact): (&str, &str, bool)| {
        graph.locate(module)?;
        let mut text =
            |name: &str| Some(read_text(graph.find(&format!("{module}.{name}"))?.file()?));
        text(checker).filter(|text| text.contains("compiled with different CUDA"))?;
        let version = text("version")?;
        let digits = quoted(&version).next()?.split_once("+cu")?.1.parse::<u32>().ok()?;
        Some(CudaBuild {
            module: module.into(),
            cuda: CudaVersion::new(digits / 10, digits % 10),
            exact,
        })
    };
    [("torchvision", "extension", false), ("torchaudio", "_extension.utils", true)]
        .into_iter()
        .filter_map(build)
        .collect()
}

/// The file and text of a module that the stack imports.
pub fn reached_source(graph: &mut Graph, module: &str) -> Option<(std::path::PathBuf, String)> {
    let file = graph.has_reached(module).then(|| graph.find(module))??.file()?.to_owned();
    let text = read_text(&file);
    Some((file, text))
}

fn transformers(check: &str, table: &str) -> Vec<(String, When)> {
    let list = check
        .split_once("pkgs_to_check_at_runtime = [")
        .and_then(|(_, rest)| rest.split(']').next());
    let demand = |name: &str| {
        let row = table.split_once(&format!("\"{name}\":"))?.1;
        let when = if check.contains(&format!("pkg == \"{name}\"")) {
            When::ImportIfInstalled
        } else {
            When::Import
        };
        Some((quoted(row).next()?.to_owned(), when))
    };
    // An accelerate that is too old counts as absent, and so is not checked.
    quoted(list.unwrap_or(""))
        .filter(|name| !["python", "accelerate"].contains(name))
        .filter_map(demand)
        .collect()
}

fn pydantic(text: &str) -> Vec<(String, When)> {
    let enforced = text.contains("def _ensure_pydantic_core_version");
    let value = text.split_once("_COMPATIBLE_PYDANTIC_CORE_VERSION =").filter(|_| enforced);
    let version = value.and_then(|(_, rest)| quoted(rest).next());
    version
        .map(|version| (format!("pydantic-core=={version}"), When::ImportIfInstalled))
        .into_iter()
        .collect()
}

fn sglang(text: &str) -> Vec<(String, When)> {
    let demand = |(at, call): (usize, &str)| {
        let arguments = &text[at + call.len() - 1..];
        let literal = matches!(source::bracketed(arguments.as_bytes()).as_slice(), [name, version, ..] if *name == ["\""] && *version == ["\""]);
        let mut strings = quoted(arguments);
        literal.then(|| {
            Some((format!("{}>={}", strings.next()?, strings.next()?), When::ServerStart))
        })?
    };
    text.match_indices("assert_pkg_version(").filter_map(demand).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_only_the_literal_checks_of_sglang() {
        let text = "assert_pkg_version(\n \"sgl-kernel\", \"0.3.21\", \"x\")\nassert_pkg_version(name, least, \"a\" \"b\")";
        assert_eq!(sglang(text), [("sgl-kernel>=0.3.21".into(), When::ServerStart)]);
    }
}
