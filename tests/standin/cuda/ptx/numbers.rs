//! PTX's number formats, from their definitions. None of this is shared with the code under test.

/// A type whose value is its bits: an integer, a predicate, or a float that is only moved.
#[derive(Clone, Copy)]
pub struct Integer {
    pub bits: u32,
    pub signed: bool,
}

impl Integer {
    pub fn parse(name: &str) -> Option<Self> {
        let (bits, signed) = match name.split_at_checked(1)? {
            ("p", "red") => (1, false),
            ("b" | "u", bits) => (bits.parse().ok()?, false),
            ("s", bits) => (bits.parse().ok()?, true),
            _ => return None,
        };
        matches!(bits, 1 | 8 | 16 | 32 | 64).then_some(Self { bits, signed })
    }

    /// For instructions that move a value without looking at it.
    pub fn parse_opaque(name: &str) -> Option<Self> {
        Self::parse(if name == "f32" { "b32" } else { name })
    }

    pub fn bytes(self) -> usize {
        self.bits as usize / 8
    }

    /// The value of this type in a register, extended to 64 bits.
    pub fn read(self, register: u64) -> u64 {
        let unused = 64 - self.bits;
        if self.signed {
            ((register << unused) as i64 >> unused) as u64
        } else {
            register << unused >> unused
        }
    }

    /// The same value, in a type where signed and unsigned ones compare and divide correctly.
    pub fn value(self, register: u64) -> i128 {
        if self.signed {
            i128::from(self.read(register) as i64)
        } else {
            i128::from(self.read(register))
        }
    }
}

pub fn float(register: u64) -> f32 {
    f32::from_bits(register as u32)
}

pub fn bits(value: f32) -> u64 {
    u64::from(value.to_bits())
}

pub fn from_bf16(register: u64) -> f32 {
    float(register << 16)
}

pub fn to_bf16(value: f32) -> u64 {
    if value.is_nan() {
        return 0x7fff;
    }
    let (kept, dropped) = (bits(value) >> 16, bits(value) & 0xffff);
    kept + u64::from(dropped > 0x8000 || (dropped == 0x8000 && kept % 2 == 1))
}

pub fn from_f16(register: u64) -> f32 {
    match register & 0x7fff {
        0x7c00 => with_sign(f32::INFINITY, register & 0x8000),
        0x7c01.. => f32::NAN,
        code => with_sign(magnitude(code, 10, 15), register & 0x8000),
    }
}

pub fn from_e4m3(register: u64) -> f32 {
    match register & 0x7f {
        0x7f => f32::NAN,
        code => with_sign(magnitude(code, 3, 7), register & 0x80),
    }
}

/// The nearest finite code; the even one in a tie.
pub fn to_e4m3(value: f32) -> u64 {
    if value.is_nan() {
        return 0x7f;
    }
    let size = value.abs();
    let stays = |&code: &u64| {
        let midpoint = (from_e4m3(code) + from_e4m3(code + 1)) / 2.0;
        size < midpoint || (size == midpoint && code % 2 == 0)
    };
    let code = (0..0x7e).find(stays).unwrap_or(0x7e);
    code | u64::from(value.is_sign_negative()) << 7
}

fn magnitude(code: u64, fraction_bits: u64, bias: u64) -> f32 {
    let (exponent, fraction) = (code >> fraction_bits, code % (1 << fraction_bits));
    let significand = fraction + (u64::from(exponent > 0) << fraction_bits);
    let power_of_two = float((127 + exponent.max(1) - bias - fraction_bits) << 23);
    significand as f32 * power_of_two
}

fn with_sign(size: f32, sign: u64) -> f32 {
    if sign == 0 { size } else { -size }
}
