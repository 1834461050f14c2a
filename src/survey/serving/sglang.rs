//! What the installed sglang accepts, and how it treats particular models.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::ServerFlags;
use super::source::{Package, between, captures, literals};
use crate::survey::python::Python;

const SERVER_ARGS: &str = "srt/server_args.py";
/// The variables whose defaults have changed between releases, and harm some models.
const VARIABLES: [&str; 3] =
    ["SGLANG_APPLY_CONFIG_BACKUP", "SGLANG_DSV4_MODE", "SGLANG_DSV4_2604_SUBMODE"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sglang {
    pub flags: Option<ServerFlags>,
    /// The `model_type`s that it adds to those of transformers.
    pub model_types: BTreeSet<String>,
    /// The defaults of those of `VARIABLES` that it reads.
    pub variable_defaults: BTreeMap<String, String>,
    /// It swaps in its packaged DeepSeek-V4 config only for models that are named DeepSeek.
    pub swaps_only_deepseek_configs: bool,
    /// Its DeepSeek-V4 loader insists on a value for `SGLANG_DSV4_MODE`.
    pub v4_needs_mode: bool,
    /// It turns shared-expert fusion off by itself when experts are on the CPU.
    pub turns_fusion_off: bool,
    /// The architectures for which it objects to torch 2.9.1 with cuDNN before 9.15.
    pub cudnn_guarded: BTreeSet<String>,
    /// The architectures that it serves as text-only unless asked otherwise.
    pub text_only_by_default: BTreeSet<String>,
    /// Its objection to that cuDNN is an exception, not a warning.
    pub cudnn_guard_raises: bool,
}

impl Sglang {
    pub fn read(python: &Python) -> Option<Self> {
        let package = Package::find(python, "sglang", SERVER_ARGS)?;
        let server_args = package.read(SERVER_ARGS);
        let configs = package.read_all("srt/configs");
        let loader = package.read("srt/utils/hf_transformers_utils.py");
        let environ = package.read("srt/environ.py");

        let default = |name: &str| {
            let default = literals(between(&environ, &format!(" {name} = EnvStr("), ")")).next()?;
            Some((name.to_owned(), default))
        };
        let cudnn_guard =
            between(&server_args, "def check_torch_2_9_1_cudnn_compatibility", "\n    def ");
        let is_exempt = |architecture: &str| {
            cudnn_guard.is_empty()
                || cudnn_guard.contains(architecture)
                || (architecture.starts_with("Glm5Next") && cudnn_guard.contains("is_glm5_next"))
        };
        Some(Self {
            flags: ServerFlags::parse(&server_args),
            model_types: captures(r#"model_type(?:: str)? = "([^"]+)""#, &configs)
                .chain(captures(r#""([a-z0-9_]+)" in str\(e\)"#, &loader))
                .collect(),
            variable_defaults: VARIABLES.into_iter().filter_map(default).collect(),
            swaps_only_deepseek_configs: loader.contains("_peek_is_deepseek_arch"),
            v4_needs_mode: package
                .read("srt/models/deepseek_v4.py")
                .contains("assert envs.SGLANG_DSV4_MODE.get() in"),
            turns_fusion_off: server_args
                .contains("kt_weight_path is not None and not self.disable_shared_experts_fusion"),
            cudnn_guarded: literals(between(&configs, "\nmultimodal_model_archs = [", "]"))
                .filter(|architecture| !is_exempt(architecture))
                .collect(),
            text_only_by_default: literals(between(&configs, "mm_disabled_models = [", "]"))
                .collect(),
            cudnn_guard_raises: cudnn_guard.contains("raise RuntimeError"),
        })
    }
}
