//! The weight formats that are timed.

use crate::smoke::backend::ExpertsShape;
use crate::smoke::weights::WeightFormat;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Format {
    /// As JSON names it.
    pub name: &'static str,
    /// The `--kt-method` that loads it.
    pub method: &'static str,
    /// For each weight, scales included.
    bits: f64,
    /// What both sizes of an expert must be a multiple of.
    multiple: usize,
}

const fn format(name: &'static str, method: &'static str, bits: f64, multiple: usize) -> Format {
    Format { name, method, bits, multiple }
}

pub const FORMATS: [Format; 13] = [
    format("bf16", "BF16", 16.0, 1),
    format("fp8", "FP8", 8.0, 1),
    format("q4_k", "LLAMAFILE", 4.5, 256),
    format("fp8_perchannel", "FP8_PERCHANNEL", 8.0, 32),
    format("mxfp8", "MXFP8", 8.25, 32),
    format("gptq_int4", "GPTQ_INT4", 4.125, 128),
    format("rawint4", "RAWINT4", 4.5, 32),
    format("mxfp4", "MXFP4", 4.25, 32),
    format("nvfp4", "NVFP4", 4.5, 32),
    format("amxint8", "AMXINT8", 8.0, 32),
    format("amxint4", "AMXINT4", 4.0, 32),
    format("moe_int8", "MOE_INT8", 8.0, 32),
    format("moe_int4", "MOE_INT4", 4.0, 32),
];

impl Format {
    /// `None` where our own kernels lack it.
    pub fn own(self) -> Option<WeightFormat> {
        let all = [WeightFormat::Bf16, WeightFormat::Fp8, WeightFormat::Q4K];
        all.into_iter().find(|own| own.to_string().eq_ignore_ascii_case(self.name))
    }

    pub fn fits(self, shape: ExpertsShape) -> bool {
        [shape.hidden, shape.intermediate].iter().all(|size| size.is_multiple_of(self.multiple))
    }

    pub fn expert_bytes(self, shape: ExpertsShape) -> u64 {
        ((3 * shape.hidden * shape.intermediate) as f64 * self.bits / 8.0).ceil() as u64
    }

    pub fn is_coarser_than(self, other: Self) -> bool {
        self.bits.floor() < other.bits.floor()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::smoke::installed::method::METHODS;

    #[test]
    fn every_method_that_runs_on_the_cpu_is_timed() {
        let mut timed = FORMATS.map(|format| format.method).to_vec();
        timed.push("SYCL_GPTQ_INT4");
        timed.sort_unstable();
        let mut known = METHODS.map(|method| method.name);
        known.sort_unstable();
        assert_eq!(timed, known);
    }
}
