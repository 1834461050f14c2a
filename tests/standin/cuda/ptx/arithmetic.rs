//! The instructions that compute one register from others, lane by lane.

use std::array;
use std::cmp::Ordering;

use super::numbers::{Integer, bits, float, from_bf16, from_f16, to_bf16, to_e4m3};
use super::program::Function;

/// The function of an opcode, given as its parts between dots.
pub fn function(opcode: &[&str]) -> Option<Function> {
    let (&type_name, operation) = opcode.split_last()?;
    match (operation, type_name) {
        (["mov"] | ["cvta", "to", "global"], _) => {
            Integer::parse_opaque(type_name).map(|_| lanewise(|[a, ..]| a))
        }
        (["selp"], _) => Integer::parse_opaque(type_name)
            .map(|_| lanewise(|[a, b, choice, _]| if choice & 1 == 1 { a } else { b })),
        (["cvt", modifiers @ ..], _) => conversion(modifiers, type_name),
        (["fma", "rn"], "bf16x2") => Some(lanewise(|operands| {
            let half = |shift: u32| {
                let [a, b, c, _] = operands.map(|operand| from_bf16(operand >> shift));
                to_bf16(fused(a, b, c)) << shift
            };
            half(0) | half(16)
        })),
        (_, "f32") => float_function(operation),
        _ => integer_function(operation, Integer::parse(type_name)?),
    }
}

pub fn lanewise(function: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> Function {
    Box::new(move |[a, b, c, d]| array::from_fn(|i| function([a[i], b[i], c[i], d[i]])))
}

fn on_floats(function: impl Fn(f32, f32, f32) -> f32 + Send + Sync + 'static) -> Function {
    lanewise(move |[a, b, c, _]| bits(function(float(a), float(b), float(c))))
}

/// `mul_add` is a library call on baseline x86-64, and ten times slower.
fn fused(a: f32, b: f32, c: f32) -> f32 {
    (f64::from(a) * f64::from(b) + f64::from(c)) as f32
}

fn float_function(operation: &[&str]) -> Option<Function> {
    let flush = |x: f32| if x.is_subnormal() { 0.0 } else { x };
    Some(match operation {
        ["add"] => on_floats(|a, b, _| a + b),
        ["sub"] => on_floats(|a, b, _| a - b),
        ["mul"] => on_floats(|a, b, _| a * b),
        ["fma", "rn"] => on_floats(fused),
        ["div", "rn" | "approx"] => on_floats(|a, b, _| a / b),
        ["rcp", "rn"] => on_floats(|a, _, _| a.recip()),
        ["neg"] => on_floats(|a, _, _| -a),
        ["abs"] => on_floats(|a, _, _| a.abs()),
        ["max"] => on_floats(|a, b, _| a.max(b)),
        ["ex2", "approx", "ftz"] => on_floats(move |a, _, _| flush(a.exp2())),
        ["setp", "nan"] => lanewise(|[a, b, ..]| u64::from(float(a).is_nan() || float(b).is_nan())),
        ["setp", name] => {
            // A trailing `u` makes the comparison true for NaN.
            let holds = comparison(name.strip_suffix('u').unwrap_or(name))?;
            let unordered = name.ends_with('u');
            lanewise(move |[a, b, ..]| {
                u64::from(float(a).partial_cmp(&float(b)).map_or(unordered, holds))
            })
        }
        _ => return None,
    })
}

fn integer_function(operation: &[&str], kind: Integer) -> Option<Function> {
    let count = |register: u64| register as u32;
    Some(match operation {
        ["add"] => lanewise(|[a, b, ..]| a.wrapping_add(b)),
        ["sub"] => lanewise(|[a, b, ..]| a.wrapping_sub(b)),
        ["neg"] => lanewise(|[a, ..]| a.wrapping_neg()),
        // Without a third operand, `c` is zero.
        ["mul" | "mad", "lo" | "wide"] => {
            lanewise(move |[a, b, c, _]| kind.read(a).wrapping_mul(kind.read(b)).wrapping_add(c))
        }
        // Lanes that sit out are computed too, so a zero divisor is no error.
        ["div"] => lanewise(move |[a, b, ..]| {
            kind.value(a).checked_div(kind.value(b)).unwrap_or(-1) as u64
        }),
        ["rem"] => lanewise(move |[a, b, ..]| {
            kind.value(a).checked_rem(kind.value(b)).unwrap_or(-1) as u64
        }),
        ["min"] => lanewise(move |[a, b, ..]| kind.value(a).min(kind.value(b)) as u64),
        ["max"] => lanewise(move |[a, b, ..]| kind.value(a).max(kind.value(b)) as u64),
        ["and"] => lanewise(|[a, b, ..]| a & b),
        ["or"] => lanewise(|[a, b, ..]| a | b),
        ["xor"] => lanewise(|[a, b, ..]| a ^ b),
        ["not"] => lanewise(|[a, ..]| !a),
        ["shl"] => lanewise(move |[a, b, ..]| a.unbounded_shl(count(b))),
        ["shr"] => lanewise(move |[a, b, ..]| kind.value(a).unbounded_shr(count(b)) as u64),
        ["bfe"] => lanewise(move |[a, start, length, _]| {
            let field = kind.value(a).unbounded_shr(count(start & 0xff)) as u64;
            match count(length & 0xff).min(kind.bits) {
                0 => 0,
                bits => Integer { bits, ..kind }.read(field),
            }
        }),
        ["bfi"] => lanewise(move |[field, base, start, length]| {
            let start = count(start & 0xff);
            let mask = (!u64::MAX.unbounded_shl(count(length & 0xff))).unbounded_shl(start);
            base & !mask | field.unbounded_shl(start) & mask
        }),
        ["prmt"] => lanewise(|[a, b, selectors, _]| permute(a & 0xffff_ffff | b << 32, selectors)),
        ["setp", name] => {
            let holds = comparison(name)?;
            lanewise(move |[a, b, ..]| u64::from(holds(kind.value(a).cmp(&kind.value(b)))))
        }
        _ => return None,
    })
}

fn comparison(name: &str) -> Option<fn(Ordering) -> bool> {
    Some(match name {
        "eq" => Ordering::is_eq,
        "ne" => Ordering::is_ne,
        "lt" => Ordering::is_lt,
        "le" => Ordering::is_le,
        "gt" => Ordering::is_gt,
        "ge" => Ordering::is_ge,
        _ => return None,
    })
}

/// Each of four nibbles picks a byte; its top bit asks for that byte's sign in its place.
fn permute(bytes: u64, selectors: u64) -> u64 {
    let pick = |place: u64| {
        let selector = selectors >> (4 * place);
        let byte = (bytes >> (8 * (selector & 7))) as i8;
        let picked = if selector & 8 == 0 { byte } else { byte >> 7 };
        u64::from(picked as u8) << (8 * place)
    };
    (0..4).map(pick).sum()
}

/// Of two values converted at once, the first goes to the upper half.
fn conversion(modifiers: &[&str], source: &str) -> Option<Function> {
    Some(match (modifiers, source) {
        (["f32"], "f16") => lanewise(|[a, ..]| bits(from_f16(a))),
        (["rn", "bf16x2"], "f32") => {
            lanewise(|[a, b, ..]| to_bf16(float(a)) << 16 | to_bf16(float(b)))
        }
        (["rn", "satfinite", "e4m3x2"], "f32") => {
            lanewise(|[a, b, ..]| to_e4m3(float(a)) << 8 | to_e4m3(float(b)))
        }
        ([target], _) => {
            let (target, source) = (Integer::parse(target)?, Integer::parse(source)?);
            lanewise(move |[a, ..]| target.read(source.read(a)))
        }
        _ => return None,
    })
}
