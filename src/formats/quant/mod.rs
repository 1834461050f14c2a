//! Weight formats: stored bytes into `f32` values, and back.

pub mod decode;
pub mod encode;
pub mod floats;
pub mod ggml;
pub mod tensor;
pub mod tiled;

/// Dequantised weights, row-major.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    pub columns: usize,
    pub values: Vec<f32>,
}

impl Matrix {
    pub fn new(columns: usize, values: Vec<f32>) -> Self {
        Self { columns, values }
    }

    pub fn rows(&self) -> usize {
        self.values.len() / self.columns
    }
}

fn largest_magnitude(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |most, value| value.abs().max(most))
}

/// `1 / scale`, except that a block of zeros, whose scale is 0, stays zeros.
fn inverse(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { scale.recip() }
}

#[cfg(test)]
mod tests {
    use safetensors::SafeTensors;

    use super::*;

    /// Written by fixtures/quant/record.py.
    fn recorded(name: &str) -> Option<&'static [u8]> {
        let file =
            SafeTensors::deserialize(include_bytes!("../../../fixtures/quant/vectors.safetensors"));
        Some(file.unwrap().tensor(name).ok()?.data())
    }

    #[test]
    fn every_gguf_decoder_agrees_with_the_gguf_package() {
        let codecs: Vec<_> = (0..64).filter_map(ggml::Codec::find).collect();
        assert_eq!(codecs.len(), 16);
        for codec in codecs {
            let [bytes, values] = ["bytes", "values"]
                .map(|part| recorded(&format!("ggml.{}.{part}", codec.id)).unwrap());
            assert_eq!(codec.decode(bytes), floats::decode_f32(values), "type {}", codec.id);
        }
    }

    #[test]
    fn eight_bit_floats_agree_with_torch() {
        let numbers = |name| floats::decode_f32(recorded(name).unwrap());
        let decoders = [
            ("e4m3.values", floats::decode_e4m3 as fn(u8) -> f32),
            ("e8m0.values", floats::decode_e8m0),
        ];
        for (name, decode) in decoders {
            for (code, expected) in (0..=u8::MAX).zip(numbers(name)) {
                let value = decode(code);
                assert!(
                    value == expected || (value.is_nan() && expected.is_nan()),
                    "{name} {code}"
                );
            }
        }
        let codes: Vec<_> = numbers("e4m3.inputs").into_iter().map(floats::encode_e4m3).collect();
        assert_eq!(codes, recorded("e4m3.codes").unwrap());
    }
}
