//! How each CPU level is compiled. Cargo's build script and `kt build` both read this file.

/// The one file to compile, relative to `kernels/`. It includes the rest.
pub const UNIT: &str = "cpu/kernels.c";

const COMMON: [&str; 3] = ["-std=gnu11", "-O2", "-pthread"];

/// Each level, lowest first, with the macro that selects it and the instructions that it adds.
pub const LEVELS: [(&str, &str, &[&str]); 4] = [
    ("portable", "-DKT_LEVEL_PORTABLE", &[]),
    ("avx2", "-DKT_LEVEL_AVX2", &["-mavx2", "-mfma", "-mf16c"]),
    ("avx512", "-DKT_LEVEL_AVX512", &["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]),
    ("amx", "-DKT_LEVEL_AMX", &["-mamx-tile", "-mamx-bf16"]),
];

/// The compiler flags of `LEVELS[level]`.
pub fn flags(level: usize) -> Vec<&'static str> {
    let (_, selector, _) = LEVELS[level];
    let instructions = LEVELS[..=level].iter().flat_map(|(_, _, added)| *added);
    let mut flags = COMMON.to_vec();
    flags.push(selector);
    flags.extend(instructions);
    flags
}
