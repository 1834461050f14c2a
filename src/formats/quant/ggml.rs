//! GGUF's block formats. Each decoder notes its block's fields, in order.

use half::f16;

use super::{floats, inverse};

/// A format that stores every `weights` values of a row in `bytes` bytes.
#[derive(Clone, Copy)]
pub struct Codec {
    /// The type's number in a GGUF file.
    pub id: u32,
    weights: usize,
    bytes: usize,
    decode_block: fn(&[u8], &mut Vec<f32>),
}

pub const Q4_K: Codec = Codec::new(12, 256, 144, q4_k);

const CODECS: [Codec; 16] = [
    Codec::new(0, 1, 4, |b, out| out.push(f32::from_le_bytes([b[0], b[1], b[2], b[3]]))),
    Codec::new(1, 1, 2, |b, out| out.push(half_at(b, 0))),
    Codec::new(2, 32, 18, q4_0),
    Codec::new(3, 32, 20, q4_1),
    Codec::new(6, 32, 22, q5_0),
    Codec::new(7, 32, 24, q5_1),
    Codec::new(8, 32, 34, q8_0),
    Codec::new(10, 256, 84, q2_k),
    Codec::new(11, 256, 110, q3_k),
    Q4_K,
    Codec::new(13, 256, 176, q5_k),
    Codec::new(14, 256, 210, q6_k),
    Codec::new(20, 32, 18, iq4_nl),
    Codec::new(23, 256, 136, iq4_xs),
    Codec::new(30, 1, 2, |b, out| out.push(f32::from_le_bytes([0, 0, b[0], b[1]]))),
    Codec::new(39, 32, 17, mxfp4),
];

/// The uneven levels of the two IQ4 formats.
const IQ4_LEVELS: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

impl Codec {
    const fn new(
        id: u32,
        weights: usize,
        bytes: usize,
        decode_block: fn(&[u8], &mut Vec<f32>),
    ) -> Self {
        Self { id, weights, bytes, decode_block }
    }

    /// `None` for the formats that rest on a codebook: IQ1, IQ2 and IQ3.
    pub fn find(id: u32) -> Option<Self> {
        CODECS.into_iter().find(|codec| codec.id == id)
    }

    pub fn decode(self, data: &[u8]) -> Vec<f32> {
        let mut values = Vec::with_capacity(data.len() / self.bytes * self.weights);
        for block in data.chunks_exact(self.bytes) {
            (self.decode_block)(block, &mut values);
        }
        values
    }
}

fn half_at(block: &[u8], offset: usize) -> f32 {
    f16::from_le_bytes([block[offset], block[offset + 1]]).to_f32()
}

/// Field `index` of `width` bits. Fields fill the lowest bits of a run of `span` bytes, then the
/// next bits of the same run, and move to the next run when it is full.
fn field(bytes: &[u8], width: usize, span: usize, index: usize) -> u8 {
    let per_run = span * 8 / width;
    let (run, within) = (index / per_run, index % per_run);
    bytes[run * span + within % span] >> (within / span * width) & ((1 << width) - 1)
}

/// Scale, 16 bytes of nibbles.
fn q4_0(block: &[u8], out: &mut Vec<f32>) {
    let scale = half_at(block, 0);
    out.extend((0..32).map(|i| scale * (f32::from(field(&block[2..], 4, 16, i)) - 8.0)));
}

/// Scale, offset, 16 bytes of nibbles.
fn q4_1(block: &[u8], out: &mut Vec<f32>) {
    let (scale, offset) = (half_at(block, 0), half_at(block, 2));
    out.extend((0..32).map(|i| scale * f32::from(field(&block[4..], 4, 16, i)) + offset));
}

/// 4 bytes of fifth bits, 16 bytes of nibbles.
fn five_bits(bytes: &[u8], index: usize) -> f32 {
    f32::from(field(bytes, 1, 1, index) << 4 | field(&bytes[4..], 4, 16, index))
}

/// Scale, five-bit codes.
fn q5_0(block: &[u8], out: &mut Vec<f32>) {
    let scale = half_at(block, 0);
    out.extend((0..32).map(|i| scale * (five_bits(&block[2..], i) - 16.0)));
}

/// Scale, offset, five-bit codes.
fn q5_1(block: &[u8], out: &mut Vec<f32>) {
    let (scale, offset) = (half_at(block, 0), half_at(block, 2));
    out.extend((0..32).map(|i| scale * five_bits(&block[4..], i) + offset));
}

/// Scale, 32 signed bytes.
fn q8_0(block: &[u8], out: &mut Vec<f32>) {
    let scale = half_at(block, 0);
    out.extend(block[2..].iter().map(|&code| scale * f32::from(code as i8)));
}

/// 16 bytes of group scales and minima, 64 of codes, scale, scale of the minima.
fn q2_k(block: &[u8], out: &mut Vec<f32>) {
    for (group, packed) in block[..16].iter().enumerate() {
        let scale = half_at(block, 80) * f32::from(packed & 0xf);
        let minimum = half_at(block, 82) * f32::from(packed >> 4);
        let code = |i| f32::from(field(&block[16..], 2, 32, group * 16 + i));
        out.extend((0..16).map(|i| scale * code(i) - minimum));
    }
}

/// 32 bytes of third bits, 64 of low bits, 12 of six-bit group scales, scale.
fn q3_k(block: &[u8], out: &mut Vec<f32>) {
    for group in 0..16 {
        let packed = field(&block[104..], 2, 4, group) << 4 | field(&block[96..], 4, 8, group);
        let scale = half_at(block, 108) * (f32::from(packed) - 32.0);
        let code = |i| field(block, 1, 32, i) << 2 | field(&block[32..], 2, 32, i);
        out.extend((0..16).map(|i| scale * (f32::from(code(group * 16 + i)) - 4.0)));
    }
}

/// The head of Q4_K and Q5_K: scale, scale of the minima, 12 bytes of six-bit scales and minima.
fn group_scale_and_minimum(block: &[u8], group: usize) -> (f32, f32) {
    let packed = &block[4..16];
    let (scale, minimum) = if group < 4 {
        (packed[group] & 63, packed[group + 4] & 63)
    } else {
        (
            packed[group + 4] & 0xf | packed[group - 4] >> 6 << 4,
            packed[group + 4] >> 4 | packed[group] >> 6 << 4,
        )
    };
    (half_at(block, 0) * f32::from(scale), half_at(block, 2) * f32::from(minimum))
}

/// The head, 128 bytes of nibbles.
fn q4_k(block: &[u8], out: &mut Vec<f32>) {
    for group in 0..8 {
        let (scale, minimum) = group_scale_and_minimum(block, group);
        let code = |i| f32::from(field(&block[16..], 4, 32, group * 32 + i));
        out.extend((0..32).map(|i| scale * code(i) - minimum));
    }
}

/// The head, 32 bytes of fifth bits, 128 of nibbles.
fn q5_k(block: &[u8], out: &mut Vec<f32>) {
    for group in 0..8 {
        let (scale, minimum) = group_scale_and_minimum(block, group);
        let code = |i| field(&block[16..], 1, 32, i) << 4 | field(&block[48..], 4, 32, i);
        out.extend((0..32).map(|i| scale * f32::from(code(group * 32 + i)) - minimum));
    }
}

/// 128 bytes of nibbles, 64 of high bits, 16 signed group scales, scale.
fn q6_k(block: &[u8], out: &mut Vec<f32>) {
    for (group, &packed) in block[192..208].iter().enumerate() {
        let scale = half_at(block, 208) * f32::from(packed as i8);
        let code = |i| field(&block[128..], 2, 32, i) << 4 | field(block, 4, 64, i);
        out.extend((0..16).map(|i| scale * (f32::from(code(group * 16 + i)) - 32.0)));
    }
}

fn iq4_group(scale: f32, nibbles: &[u8], out: &mut Vec<f32>) {
    let level = |i| IQ4_LEVELS[usize::from(field(nibbles, 4, 16, i))];
    out.extend((0..32).map(|i| scale * f32::from(level(i))));
}

/// Scale, 16 bytes of nibbles.
fn iq4_nl(block: &[u8], out: &mut Vec<f32>) {
    iq4_group(half_at(block, 0), &block[2..], out);
}

/// Scale, 2 bytes of the group scales' high bits, 4 of their low bits, 128 of nibbles.
fn iq4_xs(block: &[u8], out: &mut Vec<f32>) {
    for (group, nibbles) in block[8..].chunks(16).enumerate() {
        let packed = field(&block[2..], 2, 1, group) << 4 | field(&block[4..], 4, 1, group);
        iq4_group(half_at(block, 0) * (f32::from(packed) - 32.0), nibbles, out);
    }
}

/// An E8M0 scale, 16 bytes of E2M1 nibbles.
fn mxfp4(block: &[u8], out: &mut Vec<f32>) {
    let scale = floats::decode_e8m0(block[0]);
    out.extend((0..32).map(|i| scale * floats::E2M1[usize::from(field(&block[1..], 4, 16, i))]));
}

/// Spreads each group's 16 levels over its range. `values` holds whole blocks of 256.
pub fn encode_q4_k(values: &[f32]) -> Vec<u8> {
    let (blocks, rest) = values.as_chunks::<256>();
    assert!(rest.is_empty(), "Q4_K stores whole blocks of 256");
    let mut data = vec![0; blocks.len() * Q4_K.bytes];
    for (values, block) in blocks.iter().zip(data.chunks_mut(Q4_K.bytes)) {
        write_q4_k_head(values, block);
        for (group, values) in values.chunks(32).enumerate() {
            let (scale, minimum) = group_scale_and_minimum(block, group);
            let factor = inverse(scale);
            for (byte, value) in block[16 + group / 2 * 32..].iter_mut().zip(values) {
                let code = (((value + minimum) * factor + 0.5) as u8).min(15);
                *byte |= code << (group % 2 * 4);
            }
        }
    }
    data
}

fn write_q4_k_head(values: &[f32], block: &mut [u8]) {
    let (mut scales, mut minima) = ([0.0; 8], [0.0; 8]);
    for (group, values) in values.chunks(32).enumerate() {
        let lowest = values.iter().copied().fold(0.0, f32::min);
        let highest = values.iter().copied().fold(lowest, f32::max);
        scales[group] = (highest - lowest) / 15.0;
        minima[group] = -lowest;
    }
    let mut six_bits = |values: [f32; 8], offset: usize| {
        let step = f16::from_f32(values.into_iter().fold(0.0, f32::max) / 63.0);
        block[offset..offset + 2].copy_from_slice(&step.to_le_bytes());
        values.map(|value| ((value * inverse(step.to_f32())).round() as u8).min(63))
    };
    let (scales, minima) = (six_bits(scales, 0), six_bits(minima, 2));
    for low in 0..4 {
        let high = low + 4;
        block[4 + low] = scales[low] | scales[high] >> 4 << 6;
        block[8 + low] = minima[low] | minima[high] >> 4 << 6;
        block[12 + low] = scales[high] & 0xf | minima[high] << 4;
    }
}
