//! The environment variables that a snapshot keeps. People paste snapshots in public.

use std::collections::BTreeMap;

pub type Vars = BTreeMap<String, String>;

const NAMES: &[&str] = &[
    "CONDA_PREFIX",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "NVIDIA_DRIVER_CAPABILITIES",
    "NVIDIA_VISIBLE_DEVICES",
    "OMP_NUM_THREADS",
    "PYTHONHOME",
    "PYTHONNOUSERSITE",
    "PYTHONPATH",
    "PYTHONSAFEPATH",
    "VIRTUAL_ENV",
];
const PREFIXES: &[&str] =
    &["CUDA_", "FLASHINFER_", "KT_", "NCCL_", "PYTORCH_", "SGL_", "SGLANG_", "TORCH_", "TRITON_"];
const SECRET_WORDS: &[&str] =
    &["AUTH", "CREDENTIALS", "KEY", "APIKEY", "PASSWORD", "SECRET", "TOKEN"];
const ADDRESS_WORDS: &[&str] = &["ADDR", "HOST", "IP"];

pub fn is_secret(name: &str) -> bool {
    name.split(['_', '-']).any(|word| SECRET_WORDS.contains(&&*word.to_ascii_uppercase()))
}

pub fn is_kept(name: &str) -> bool {
    let listed = NAMES.contains(&name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    listed && !is_secret(name) && !name.split('_').any(|word| ADDRESS_WORDS.contains(&word))
}

/// Puts a launch command's own assignments on top.
pub fn overlay(vars: &mut Vars, assigned: Vec<(String, String)>) {
    vars.extend(assigned.into_iter().filter(|(name, _)| is_kept(name)));
}

pub fn survey() -> Vars {
    std::env::vars_os()
        .filter_map(|(name, value)| {
            Some((name.into_string().ok()?, crate::formats::text::of_path(value)))
        })
        .filter(|(name, _)| is_kept(name))
        .collect()
}
