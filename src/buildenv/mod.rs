//! `kt env`: the variables for compiling the stack from source, worked out from a snapshot alone.

mod cpu;
mod gpu;
mod shell;

use serde::Serialize;

pub use shell::Shell;

use crate::checks::Context;
use crate::survey::Snapshot;
use crate::survey::toolchain::Toolchain;

pub const PAGES: &[crate::report::Page] = &[];

#[derive(Debug, Default, Serialize)]
pub struct Configuration {
    pub variables: Vec<Variable>,
    /// What variables cannot mend, or could not be worked out.
    pub remarks: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Variable {
    pub name: &'static str,
    pub value: String,
    pub reason: String,
}

/// A definition for CMAKE_ARGS, which all parts add to.
struct Definition {
    name: &'static str,
    value: String,
    reason: &'static str,
}

impl Configuration {
    pub fn of(snapshot: &Snapshot) -> Self {
        let cx = Context::new(snapshot);
        let unsurveyed = Toolchain::default();
        let tools = snapshot.toolchain.get().unwrap_or(&unsurveyed);
        let mut configuration = Self::default();
        cpu::instructions(&cx, &mut configuration);
        let cuda = gpu::cuda(&cx, tools, &mut configuration);
        let definitions = [configuration.libraries(tools), configuration.compiler(tools), cuda];
        configuration.cmake_args(tools, definitions.into_iter().flatten().collect());
        cpu::jobs(&cx, &mut configuration);
        configuration
    }

    fn set(&mut self, name: &'static str, value: impl ToString, reason: impl Into<String>) {
        self.variables.push(Variable { name, value: value.to_string(), reason: reason.into() });
    }

    fn libraries(&mut self, tools: &Toolchain) -> Option<Definition> {
        const PATH: &str = "PKG_CONFIG_PATH";
        let settings = &tools.settings;
        match (&tools.hwloc.out_of_reach, settings.get(PATH)) {
            (Some(folder), _) => {
                let value = settings.prepended(PATH, &folder.to_string());
                self.set(PATH, value, "hwloc.pc is where pkg-config would not look");
            }
            (None, Some(value)) => {
                self.set(PATH, value, "as it is now; CMake finds hwloc through it")
            }
            (None, None) => {}
        }
        let needed = [("hwloc", &tools.hwloc), ("libnuma", &tools.numa)];
        for (name, _) in needed.iter().filter(|(_, library)| library.is_missing()) {
            self.remarks
                .push(format!("{name} is missing: `kt doctor --for build` names its package"));
        }

        let prefixes = settings.cmake_value("CMAKE_PREFIX_PATH").into_iter();
        let prefixes: Vec<_> =
            prefixes.chain([tools.numa.out_of_reach.as_ref()?.to_string()]).collect();
        let reason = "libnuma is where CMake would not look";
        Some(Definition { name: "CMAKE_PREFIX_PATH", value: prefixes.join(";"), reason })
    }

    fn compiler(&mut self, tools: &Toolchain) -> Option<Definition> {
        let old = tools.cxx.get().filter(|cxx| cxx.is_too_old())?;
        if !tools.conda_compilers || tools.settings.uses_conda_toolchain() {
            self.remarks.push(format!("{old} is too old: see `kt explain toolchain.old-compiler`"));
            return None;
        }
        let reason = "the system's GCC is too old, so conda's is used";
        Some(Definition { name: "USE_CONDA_TOOLCHAIN", value: "ON".into(), reason })
    }

    /// Keeps the user's own arguments, so that evaluating the output twice changes nothing.
    fn cmake_args(&mut self, tools: &Toolchain, mut definitions: Vec<Definition>) {
        definitions.retain(|Definition { name, value, .. }| {
            let fits = !value.contains(char::is_whitespace);
            if !fits {
                self.remarks.push(format!(
                    "-D{name}={value} is left out: setup.py splits CMAKE_ARGS at spaces"
                ));
            }
            fits
        });
        // These two would override CPUINFER_CUDA_ARCHS and CUDA_HOME.
        let overriding = [
            ("CMAKE_CUDA_ARCHITECTURES", "CPUINFER_CUDA_ARCHS"),
            ("CMAKE_CUDA_COMPILER", "CUDA_HOME"),
        ];
        let is_set = |name| self.variables.iter().any(|variable| variable.name == name);
        let mut dropped: Vec<_> =
            overriding.iter().filter(|pair| is_set(pair.1)).map(|pair| pair.0).collect();
        dropped.retain(|name| tools.settings.cmake_value(name).is_some());

        let mut reasons: Vec<_> =
            definitions.iter().map(|definition| definition.reason.to_owned()).collect();
        reasons.extend(
            dropped
                .iter()
                .map(|name| format!("your {name} is dropped, as it would win over the above")),
        );
        if reasons.is_empty() {
            return;
        }
        dropped.extend(definitions.iter().map(|definition| definition.name));
        let mut arguments = tools.settings.cmake_args_without(&dropped);
        arguments.extend(
            definitions.iter().map(|Definition { name, value, .. }| format!("-D{name}={value}")),
        );
        self.set("CMAKE_ARGS", arguments.join(" "), reasons.join("; "));
    }
}
