//! Floating-point formats, from 32 bits down to the 4 of the OCP microscaling specification.

use half::{bf16, f16};

pub const E4M3_MAX: f32 = 448.0;
const E4M3_NAN: u8 = 0x7f;
const E4M3_SUBNORMAL_STEP: f32 = 1.0 / 512.0;
/// The difference between the exponent biases of `f32` and E4M3, placed above three mantissa bits.
const E4M3_REBIAS: u32 = (127 - 7) << 3;

/// What each E2M1 code stands for.
pub const E2M1: [f32; 16] =
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0];

pub fn decode_f32(bytes: &[u8]) -> Vec<f32> {
    let (values, _) = bytes.as_chunks();
    values.iter().map(|&b| f32::from_le_bytes(b)).collect()
}

pub fn encode_f32(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|v| v.to_le_bytes()).collect()
}

pub fn decode_f16(bytes: &[u8]) -> Vec<f32> {
    let (values, _) = bytes.as_chunks();
    let widen = |&bytes| f16::from_le_bytes(bytes).to_f32();
    values.iter().map(widen).collect()
}

pub fn decode_bf16(bytes: &[u8]) -> Vec<f32> {
    let (values, _) = bytes.as_chunks();
    let widen = |&[low, high]: &[u8; 2]| f32::from_bits((high as u32) << 24 | (low as u32) << 16);
    values.iter().map(widen).collect()
}

pub fn encode_bf16(values: &[f32]) -> Vec<u8> {
    let narrow = |&value| bf16::from_f32(value).to_le_bytes();
    values.iter().map(narrow).collect::<Vec<_>>().into_flattened()
}

/// FP8 with four exponent bits and no infinities: torch's `float8_e4m3fn`.
pub fn decode_e4m3(code: u8) -> f32 {
    let magnitude = match code & 0x7f {
        E4M3_NAN => f32::NAN,
        subnormal @ 0..8 => f32::from(subnormal) * E4M3_SUBNORMAL_STEP,
        normal => f32::from_bits((u32::from(normal) + E4M3_REBIAS) << 20),
    };
    if code & 0x80 == 0 { magnitude } else { -magnitude }
}

/// Rounds to nearest, ties to even, and saturates.
pub fn encode_e4m3(value: f32) -> u8 {
    if value.is_nan() {
        return E4M3_NAN;
    }
    let magnitude = value.abs().min(E4M3_MAX);
    let code = if magnitude < 8.0 * E4M3_SUBNORMAL_STEP {
        (magnitude / E4M3_SUBNORMAL_STEP).round_ties_even() as u32
    } else {
        let bits = magnitude.to_bits();
        let half_step = (1 << 19) - 1 + (bits >> 20 & 1);
        ((bits + half_step) >> 20) - E4M3_REBIAS
    };
    code as u8 | u8::from(value.is_sign_negative()) << 7
}

/// Rounds to nearest and saturates.
pub fn encode_e2m1(value: f32) -> u8 {
    let magnitude = value.abs();
    let code = match magnitude {
        ..2.0 => (2.0 * magnitude).round_ties_even() as u8,
        ..4.0 => magnitude.round_ties_even() as u8 + 2,
        ..=5.0 => 6,
        _ => 7,
    };
    code | u8::from(value.is_sign_negative()) << 3
}

/// A scale that is a bare exponent.
pub fn decode_e8m0(code: u8) -> f32 {
    match code {
        0 => f32::MIN_POSITIVE / 2.0,
        0xff => f32::NAN,
        _ => f32::from_bits(u32::from(code) << 23),
    }
}

/// The smallest power of two that is at least `scale`, so that no scaled value saturates.
pub fn encode_e8m0(scale: f32) -> u8 {
    (scale.to_bits().div_ceil(1 << 23)).min(0xfe) as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn e4m3_has_the_values_of_the_specification() {
        for (code, value) in [(0x01, 0.001_953_125), (0x08, 0.015_625), (0x38, 1.0), (0xfe, -448.0)]
        {
            assert_eq!(decode_e4m3(code), value);
        }
        assert!(decode_e4m3(0xff).is_nan());
    }

    #[test]
    fn every_code_survives_a_round_trip() {
        for code in 0..0xff {
            assert_eq!(encode_e4m3(decode_e4m3(code)), code);
            assert_eq!(encode_e8m0(decode_e8m0(code)), code.max(1));
        }
        for (code, value) in E2M1.into_iter().enumerate() {
            assert_eq!(usize::from(encode_e2m1(value)), code);
        }
    }

    #[test]
    fn ties_go_to_even_and_large_values_saturate() {
        let e4m3 = |value| decode_e4m3(encode_e4m3(value));
        assert_eq!([17.0, 19.0, 17.1, 1e9].map(e4m3), [16.0, 20.0, 18.0, 448.0]);
        let e2m1 = |value| E2M1[usize::from(encode_e2m1(value))];
        assert_eq!([0.75, 2.5, 3.5, 5.0, -9.0].map(e2m1), [1.0, 2.0, 4.0, 4.0, -6.0]);
        assert_eq!(decode_e8m0(encode_e8m0(0.26)), 0.5);
    }
}
