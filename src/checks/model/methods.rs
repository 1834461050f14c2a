//! kt-kernel's methods, and which kernel each would use with this install on this CPU.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use pep440_rs::Version;
use serde::Deserialize;

use crate::arch::Variant;
use crate::checks::launch::Plan;
use crate::formats::safetensors::Dtype;
use crate::knowledge;
use crate::survey::model::{Container, FP8_BLOCK, Format, Model, Naming, Style, Weights};
use crate::survey::serving;

/// What kt-kernel's loaders try in front of a layer's number.
const PREFIXES: [&str; 4] =
    ["model.layers.", "layers.", "language_model.model.layers.", "model.language_model.layers."];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    verified_up_to: Version,
    method: Vec<Method>,
}

static TABLE: LazyLock<Table> =
    LazyLock::new(|| knowledge::table(include_str!("../../knowledge/methods.toml")));

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Method {
    pub name: String,
    pub since: Version,
    pub reads: Reads,
    /// What follows the layer's number in the experts' names, with the style of the rest.
    #[serde(default)]
    layouts: Vec<(String, Style)>,
    /// The names of the scales that it looks for; any, if there are none here.
    #[serde(default)]
    scales: Vec<String>,
    /// The environment variable that forces one of its kernels.
    pub variable: Option<String>,
    kernels: Vec<Kernel>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reads {
    Bf16,
    Fp8Blocks,
    Fp8PerChannel,
    PackedInt4,
    GptqInt4,
    Mxfp4,
    Nvfp4,
    Mxfp8,
    ConvertedInt4,
    ConvertedInt8,
    Gguf,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kernel {
    pub class: Option<String>,
    build: Build,
    needs: Option<String>,
    chosen_by: Vec<String>,
    pub step: Option<u32>,
    pub hidden_step: Option<u32>,
    pub silent: bool,
    pub one_pool: bool,
    pub skips_gpu_experts: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Build {
    #[default]
    All,
    Avx512,
    None,
}

/// Why a method has no kernel here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unavailable {
    /// This release of kt-kernel does not have the method, or its kernel for this CPU.
    Release,
    NeedsAvx512,
    NeedsSourceBuild,
    /// The method's variable asks for a kernel that cannot run.
    Forced,
}

pub fn verified_version() -> &'static Version {
    &TABLE.verified_up_to
}

pub fn installed_kernel<'a>(plan: &Plan<'a>) -> Option<&'a serving::Kernel> {
    plan.serving()?.kernel.as_ref()
}

impl Reads {
    pub fn accepts(self, format: &Format) -> bool {
        match format {
            Format::Float(Dtype::BF16) => self == Self::Bf16,
            Format::Fp8Blocks { rows: FP8_BLOCK, columns: FP8_BLOCK } => self == Self::Fp8Blocks,
            Format::Fp8PerChannel => self == Self::Fp8PerChannel,
            Format::PackedInt { bits: 4, asymmetric: false, scales: Dtype::BF16, .. } => {
                self == Self::PackedInt4
            }
            Format::Gptq { bits: 4, asymmetric: false, act_order: false, .. } => {
                self == Self::GptqInt4
            }
            Format::Mxfp4 => self == Self::Mxfp4,
            Format::Nvfp4 => self == Self::Nvfp4,
            Format::Mxfp8 => self == Self::Mxfp8,
            Format::Converted { bits: 4, .. } => self == Self::ConvertedInt4,
            Format::Converted { bits: 8, .. } => self == Self::ConvertedInt8,
            Format::Gguf(_) => self == Self::Gguf,
            _ => false,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Bf16 => "BF16",
            Self::Fp8Blocks => "FP8 in 128x128 blocks",
            Self::Fp8PerChannel => "per-channel FP8",
            Self::PackedInt4 => "symmetric packed INT4 with BF16 scales",
            Self::GptqInt4 => "symmetric 4-bit GPTQ without desc_act",
            Self::Mxfp4 => "MXFP4",
            Self::Nvfp4 => "NVFP4",
            Self::Mxfp8 => "MXFP8",
            Self::ConvertedInt4 => "INT4 from convert_cpu_weights.py",
            Self::ConvertedInt8 => "INT8 from convert_cpu_weights.py",
            Self::Gguf => "GGUF",
        }
    }
}

impl Method {
    pub fn all() -> &'static [Self] {
        &TABLE.method
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().iter().find(|method| method.name == name)
    }

    /// The kernel that it prefers, whatever the CPU.
    pub fn first_kernel(&self) -> &Kernel {
        &self.kernels[0]
    }

    /// Whether it computes with the checkpoint's own tensors, which the GPU can then use too.
    pub fn keeps_checkpoint_format(&self) -> bool {
        !self.layouts.is_empty()
    }

    /// The weights in a folder that its loader would open.
    pub fn weights_in<'a>(&self, model: &'a Model) -> Option<&'a Weights> {
        match self.reads {
            Reads::Gguf => model.weights_in(Container::Gguf),
            _ if self.keeps_checkpoint_format() => model.weights_in(Container::Safetensors),
            _ => {
                model.weights_in(Container::Safetensors).or(model.weights_in(Container::KtFolders))
            }
        }
    }

    /// Whether its loader, as of the verified release, looks for experts under these names.
    pub fn finds(&self, naming: &Naming) -> bool {
        if !self.keeps_checkpoint_format() {
            return naming.prefix == "blk.";
        }
        PREFIXES.contains(&naming.prefix.as_str())
            && self
                .layouts
                .iter()
                .any(|(block, style)| *block == naming.block && *style == naming.style)
            && (self.scales.is_empty()
                || naming.scale.as_ref().is_some_and(|scale| self.scales.contains(scale)))
    }

    /// The kernel that kt-kernel would pick. Without an install, that of the verified release.
    pub fn kernel(&self, plan: &Plan) -> Result<&Kernel, Unavailable> {
        if installed_kernel(plan).is_some_and(|kernel| !kernel.methods.contains(&self.name)) {
            return Err(Unavailable::Release);
        }
        let has_avx512 = plan.variant().is_none_or(|variant| variant > Variant::Avx2);
        let classes = built_classes(plan);
        let runs = |kernel: &&Kernel| {
            let is_built = match (&kernel.class, classes) {
                (None, _) => true,
                (Some(class), Some(classes)) => classes.contains(class),
                (Some(_), None) => kernel.build != Build::None,
            };
            is_built
                && (has_avx512 || kernel.build != Build::Avx512)
                && kernel.needs.as_ref().is_none_or(|feature| plan.cpu_has(feature))
        };

        let forced = self
            .variable
            .as_ref()
            .and_then(|name| plan.variable(name))
            .map(|value| value.trim().to_lowercase());
        if let Some(kernel) = forced
            .and_then(|value| self.kernels.iter().find(|kernel| kernel.chosen_by.contains(&value)))
        {
            return Some(kernel).filter(runs).ok_or(Unavailable::Forced);
        }
        let only = |build| self.kernels.iter().all(|kernel| kernel.build == build);
        self.kernels.iter().find(runs).ok_or(match () {
            () if only(Build::None) => Unavailable::NeedsSourceBuild,
            () if only(Build::Avx512) && !has_avx512 => Unavailable::NeedsAvx512,
            () => Unavailable::Release,
        })
    }
}

/// The classes of the extension that would load: kt-kernel falls back to lower variants in turn.
fn built_classes<'a>(plan: &Plan<'a>) -> Option<&'a BTreeSet<String>> {
    let builds = &installed_kernel(plan)?.classes;
    let wanted = plan.variant()?;
    let lower = Variant::ALL.into_iter().rev().filter(|variant| *variant <= wanted);
    // Releases before 0.5 have one AVX-512 build, and a source build has no variant's name.
    let names = lower.flat_map(|variant| match variant {
        Variant::Avx512Base => vec![variant.name(), "avx512"],
        _ => vec![variant.name()],
    });
    names.chain([""]).find_map(|name| builds.get(name))
}
