//! Works out which declared requirements apply in this environment.

use std::collections::HashSet;

use pep508_rs::{
    ExtraName, MarkerEnvironment, MarkerEnvironmentBuilder, Requirement, VersionOrUrl,
};

use super::{Dependency, Distribution, Python};

/// Fills in each distribution's `requires` from its `declared` Requires-Dist lines.
pub fn resolve(python: &Python, distributions: &mut [Distribution], declared: &[Vec<String>]) {
    let Some(environment) = marker_environment(python) else { return };
    let mut pending: Vec<(usize, Option<ExtraName>)> =
        (0..declared.len()).map(|i| (i, None)).collect();
    let mut asked = HashSet::new();
    while let Some((index, extra)) = pending.pop() {
        // Most lines belong to extras that nobody asks for, and parsing them all is slow.
        let relevant = |line: &&String| line.contains("extra ==") == extra.is_some();
        let parsed = declared[index]
            .iter()
            .filter(relevant)
            .filter_map(|line| line.parse::<Requirement>().ok());
        for requirement in parsed.filter(|r| r.evaluate_markers(&environment, extra.as_slice())) {
            let name = requirement.name.to_string();
            if let Some(target) = distributions.iter().position(|other| other.name == name) {
                let wanted = requirement.extras.into_iter().map(|extra| (target, Some(extra)));
                pending.extend(wanted.filter(|pair| asked.insert(pair.clone())));
            }
            let specifier = match requirement.version_or_url {
                Some(VersionOrUrl::VersionSpecifier(range)) => range.to_string().replace(' ', ""),
                _ => String::new(),
            };
            let dependency = Dependency { name, specifier };
            if !distributions[index].requires.contains(&dependency) {
                distributions[index].requires.push(dependency);
            }
        }
    }
}

fn marker_environment(python: &Python) -> Option<MarkerEnvironment> {
    let (major, minor) = python.minor_version();
    let builder = MarkerEnvironmentBuilder {
        implementation_name: &python.implementation,
        implementation_version: &python.version,
        os_name: "posix",
        platform_machine: "x86_64",
        platform_python_implementation: if python.implementation == "pypy" {
            "PyPy"
        } else {
            "CPython"
        },
        platform_release: "",
        platform_system: "Linux",
        platform_version: "",
        python_full_version: &python.version,
        python_version: &format!("{major}.{minor}"),
        sys_platform: "linux",
    };
    builder.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::words::list;

    #[test]
    fn markers_and_asked_for_extras_decide() {
        let python = Python { version: "3.11.7".into(), ..Python::default() };
        let named = |name: &str| Distribution { name: name.into(), ..Distribution::default() };
        let mut distributions = [named("torch"), named("cuda-toolkit")];
        let declared = [
            [
                "CUDA_Toolkit[cublas] (==13.0.2)",
                "tomli; python_version < '3.11'",
                "pytest; extra == 'test'",
            ],
            [
                "nvidia-cublas>=13, <14; extra == 'cublas'",
                "nvidia-npp; extra == 'npp'",
                "x; os_name == 'nt'",
            ],
        ];
        resolve(
            &python,
            &mut distributions,
            &declared.map(|lines| lines.map(String::from).to_vec()),
        );
        assert_eq!(list(&distributions[0].requires), "cuda-toolkit==13.0.2");
        assert_eq!(list(&distributions[1].requires), "nvidia-cublas>=13,<14");
    }
}
