//! A matrix of small codes with one scale for each tile. Block and per-channel FP8, the
//! microscaling formats and grouped integers differ only in their element and their tile.

use super::{Matrix, floats, inverse, largest_magnitude};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    E4M3,
    E2M1,
    /// A signed integer, stored plus 8.
    Int4,
    /// A signed integer, stored plus 128.
    Int8,
}

impl Element {
    pub fn largest(self) -> f32 {
        match self {
            Self::E4M3 => floats::E4M3_MAX,
            Self::E2M1 => 6.0,
            Self::Int4 => 7.0,
            Self::Int8 => 127.0,
        }
    }

    fn encode(self, value: f32) -> u8 {
        match self {
            Self::E4M3 => floats::encode_e4m3(value),
            Self::E2M1 => floats::encode_e2m1(value),
            Self::Int4 => ((value + 8.5) as u8).min(15),
            Self::Int8 => (value + 128.5) as u8,
        }
    }

    fn decode(self, code: u8) -> f32 {
        match self {
            Self::E4M3 => floats::decode_e4m3(code),
            Self::E2M1 => floats::E2M1[usize::from(code & 0xf)],
            Self::Int4 => f32::from(code) - 8.0,
            Self::Int8 => f32::from(code) - 128.0,
        }
    }
}

/// The weights that share a scale. Tiles at the edges may be cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub rows: usize,
    pub columns: usize,
}

impl Tile {
    pub const BLOCK_128: Self = Self { rows: 128, columns: 128 };

    /// A run of weights within one row.
    pub fn group(columns: usize) -> Self {
        Self { rows: 1, columns }
    }

    /// Cuts a row-major matrix into runs, in order, each with the index of its tile.
    fn runs<T>(self, matrix: &[T], columns: usize) -> impl Iterator<Item = (usize, &[T])> {
        let across = columns.div_ceil(self.columns);
        let rows = matrix.chunks(columns).enumerate();
        rows.flat_map(move |(index, row)| {
            (index / self.rows * across..).zip(row.chunks(self.columns))
        })
    }
}

#[derive(Clone, Debug)]
pub struct Tiled {
    pub element: Element,
    pub tile: Tile,
    pub columns: usize,
    /// One code a byte, row-major.
    pub codes: Vec<u8>,
    /// One for each tile, row-major.
    pub scales: Vec<f32>,
}

impl Tiled {
    /// Rounds to nearest. `storable` moves a tile's ideal scale to one that the format can hold.
    pub fn encode(
        matrix: &Matrix,
        element: Element,
        tile: Tile,
        storable: impl Fn(f32) -> f32,
    ) -> Self {
        let tiles = matrix.rows().div_ceil(tile.rows) * matrix.columns.div_ceil(tile.columns);
        let mut scales = vec![0.0f32; tiles];
        for (index, run) in tile.runs(&matrix.values, matrix.columns) {
            scales[index] = scales[index].max(largest_magnitude(run));
        }
        for scale in &mut scales {
            *scale = storable(*scale / element.largest());
        }
        let mut codes = Vec::with_capacity(matrix.values.len());
        for (index, run) in tile.runs(&matrix.values, matrix.columns) {
            let factor = inverse(scales[index]);
            codes.extend(run.iter().map(|value| element.encode(value * factor)));
        }
        Self { element, tile, columns: matrix.columns, codes, scales }
    }

    pub fn decode(&self) -> Matrix {
        let table: [f32; 256] = std::array::from_fn(|code| self.element.decode(code as u8));
        let mut values = Vec::with_capacity(self.codes.len());
        for (index, run) in self.tile.runs(&self.codes, self.columns) {
            let scale = self.scales[index];
            values.extend(run.iter().map(|&code| table[code as usize] * scale));
        }
        Matrix::new(self.columns, values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ragged_tiles_each_get_their_own_scale() {
        let matrix = Matrix::new(3, vec![7.0, 1.0, 14.0, -2.0, 3.0, 4.0, 0.0, 0.0, -3.5]);
        let tile = Tile { rows: 2, columns: 2 };
        let tiled = Tiled::encode(&matrix, Element::Int4, tile, |scale| scale);
        assert_eq!(tiled.scales, [1.0, 2.0, 0.0, 0.5]);
        assert_eq!(tiled.codes, [15, 9, 15, 6, 11, 10, 8, 8, 1]);
        assert_eq!(tiled.decode(), matrix);
    }
}
