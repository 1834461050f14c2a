//! Tensor-core instructions. Which lane holds which element follows the formulas of NVIDIA's PTX
//! manual: "Matrix Fragments for mma.m16n8k16 with floating point type", "Matrix Fragments for
//! mma.m16n8k32" and "ldmatrix". There, `group` is groupID and `thread` is threadID_in_group.

use std::array;

use super::numbers::{bits, float, from_bf16, from_e4m3};
use super::{Lanes, WARP};

const ROWS: usize = 16;
const COLUMNS: usize = 8;
const MOST_DEPTH: usize = 32;

/// The type of the multiplicands: BF16 in m16n8k16, or E4M3 in m16n8k32.
#[derive(Clone, Copy)]
pub enum Element {
    Bf16,
    E4m3,
}

impl Element {
    fn per_register(self) -> usize {
        match self {
            Self::Bf16 => 2,
            Self::E4m3 => 4,
        }
    }

    /// Element `i` of a lane's fragment.
    fn of(self, fragment: &[&Lanes], lane: usize, i: usize) -> f32 {
        match self {
            Self::Bf16 => from_bf16(fragment[i / 2][lane] >> (i % 2 * 16)),
            Self::E4m3 => from_e4m3(fragment[i / 4][lane] >> (i % 4 * 8)),
        }
    }

    fn place_in_a(self, group: usize, thread: usize, i: usize) -> (usize, usize) {
        match self {
            Self::Bf16 => (
                group + if matches!(i, 0..2 | 4..6) { 0 } else { 8 },
                thread * 2 + (i & 1) + if i < 4 { 0 } else { 8 },
            ),
            Self::E4m3 => (
                group + if matches!(i, 0..4 | 8..12) { 0 } else { 8 },
                thread * 4 + (i & 3) + if i < 8 { 0 } else { 16 },
            ),
        }
    }

    fn place_in_b(self, group: usize, thread: usize, i: usize) -> (usize, usize) {
        match self {
            Self::Bf16 => (thread * 2 + (i & 1) + if i < 2 { 0 } else { 8 }, group),
            Self::E4m3 => (thread * 4 + (i & 3) + if i < 4 { 0 } else { 16 }, group),
        }
    }
}

fn place_in_c(group: usize, thread: usize, i: usize) -> (usize, usize) {
    (group + if i < 2 { 0 } else { 8 }, thread * 2 + (i & 1))
}

/// `a * b + c`, summed in FP32. Real tensor cores round their sums more coarsely.
pub fn multiply(element: Element, a: [&Lanes; 4], b: [&Lanes; 2], c: [&Lanes; 4]) -> [Lanes; 4] {
    let mut left = [[0.0; MOST_DEPTH]; ROWS];
    let mut right = [[0.0; COLUMNS]; MOST_DEPTH];
    for lane in 0..WARP {
        for i in 0..a.len() * element.per_register() {
            let (row, column) = element.place_in_a(lane >> 2, lane % 4, i);
            left[row][column] = element.of(&a, lane, i);
        }
        for i in 0..b.len() * element.per_register() {
            let (row, column) = element.place_in_b(lane >> 2, lane % 4, i);
            right[row][column] = element.of(&b, lane, i);
        }
    }

    let depth = 8 * element.per_register();
    let product = left.map(|factors| {
        let mut sums = [0.0f32; COLUMNS];
        for (factor, row) in factors[..depth].iter().zip(&right) {
            sums = array::from_fn(|column| sums[column] + factor * row[column]);
        }
        sums
    });
    array::from_fn(|i| {
        array::from_fn(|lane| {
            let (row, column) = place_in_c(lane >> 2, lane % 4, i);
            bits(float(c[i][lane]) + product[row][column])
        })
    })
}

/// Hands out a matrix of 8 by 8 16-bit elements: four lanes to a row, two elements to a lane.
pub fn distribute(rows: &[[u8; 16]; 8], transposed: bool) -> Lanes {
    let element = |row: usize, column: usize| {
        let (row, column) = if transposed { (column, row) } else { (row, column) };
        u64::from(u16::from_le_bytes([rows[row][2 * column], rows[row][2 * column + 1]]))
    };
    array::from_fn(|lane| {
        let (row, column) = (lane >> 2, lane % 4 * 2);
        element(row, column) | element(row, column + 1) << 16
    })
}
