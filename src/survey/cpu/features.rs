//! Instruction sets. CPUID says what the silicon has; the OS decides what may be used.

use raw_cpuid::CpuId;

use super::sys;
use crate::arch::Features;

pub fn model() -> String {
    let brand = CpuId::new().get_processor_brand_string();
    brand.map_or_else(|| "unknown CPU".into(), |brand| brand.as_str().trim().into())
}

/// The sets that may be used, and those that the CPU has but the OS withholds.
pub fn usable_and_withheld() -> (Features, Features) {
    let cpuid = CpuId::new();
    let (basic, extended) = (cpuid.get_feature_info(), cpuid.get_extended_feature_info());
    macro_rules! has {
        ($leaf:ident.$query:ident) => {
            $leaf.as_ref().is_some_and(|leaf| leaf.$query())
        };
    }
    let amx = has!(extended.has_amx_tile) && sys::request_amx();
    let sets = [
        ("avx", has!(basic.has_avx), is_x86_feature_detected!("avx")),
        ("fma", has!(basic.has_fma), is_x86_feature_detected!("avx")),
        ("f16c", has!(basic.has_f16c), is_x86_feature_detected!("avx")),
        ("avx2", has!(extended.has_avx2), is_x86_feature_detected!("avx2")),
        ("avx_vnni", has!(extended.has_avx_vnni), is_x86_feature_detected!("avx2")),
        ("avx512f", has!(extended.has_avx512f), is_x86_feature_detected!("avx512f")),
        ("avx512bw", has!(extended.has_avx512bw), is_x86_feature_detected!("avx512f")),
        ("avx512vl", has!(extended.has_avx512vl), is_x86_feature_detected!("avx512f")),
        ("avx512dq", has!(extended.has_avx512dq), is_x86_feature_detected!("avx512f")),
        ("avx512_vnni", has!(extended.has_avx512vnni), is_x86_feature_detected!("avx512f")),
        ("avx512vbmi", has!(extended.has_avx512vbmi), is_x86_feature_detected!("avx512f")),
        ("avx512_bf16", has!(extended.has_avx512_bf16), is_x86_feature_detected!("avx512f")),
        ("amx_tile", has!(extended.has_amx_tile), amx),
        ("amx_int8", has!(extended.has_amx_int8), amx),
        ("amx_bf16", has!(extended.has_amx_bf16), amx),
    ];
    let those = |allowed: bool| {
        let present = sets.iter().filter(|(_, present, may)| *present && *may == allowed);
        present.map(|(name, ..)| name.to_string()).collect()
    };
    (those(true), those(false))
}
