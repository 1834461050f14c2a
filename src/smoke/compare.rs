//! How far an output is from the reference's.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};

use crate::words;

/// The error of one layer on one batch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Measured {
    pub layer: usize,
    pub tokens: usize,
    /// JSON has no infinity, and holds `null` in its place.
    #[serde(deserialize_with = "infinite_if_null")]
    pub error: f64,
    pub tolerance: f64,
}

impl Measured {
    pub fn passes(&self) -> bool {
        self.error <= self.tolerance
    }

    /// The first of those that are furthest from passing.
    pub fn worst(all: impl IntoIterator<Item = Self>) -> Option<Self> {
        let excess = |measured: &Self| measured.error / measured.tolerance;
        all.into_iter().min_by(|a, b| excess(b).total_cmp(&excess(a)))
    }
}

/// `error 0.62 at 64 tokens (tolerance 0.02)`.
impl fmt::Display for Measured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (error, tokens) = (figure(self.error), words::count(self.tokens, "token"));
        write!(f, "error {error} at {tokens} (tolerance {:.2})", self.tolerance)
    }
}

/// An error to two digits or so.
pub fn figure(error: f64) -> String {
    match error {
        f64::INFINITY => "NaN or infinite".into(),
        0.0 => "0".into(),
        0.001..0.1 => format!("{error:.4}"),
        0.1..100.0 => format!("{error:.2}"),
        _ => format!("{error:.1e}"),
    }
}

pub fn infinite_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(f64::INFINITY))
}

/// The L2 norm of the difference, relative to that of `expected`. It is never NaN: an output of
/// the wrong length, or with a value that is not finite, is infinitely wrong.
pub fn relative_error(actual: &[f32], expected: &[f32]) -> f64 {
    if actual.len() != expected.len() {
        return f64::INFINITY;
    }
    let difference = squared_distance(actual, expected);
    if difference == 0.0 {
        return 0.0;
    }
    finite_or_infinite((difference / squared_norm(expected)).sqrt())
}

/// The error of the worst token (a row of `width` values), so that one bad token cannot hide in a
/// long batch. A token whose output is smaller than average is measured against the average, since
/// rounding noise does not shrink when terms cancel.
pub fn worst_token_error(actual: &[f32], expected: &[f32], width: usize) -> f64 {
    if actual.len() != expected.len() {
        return f64::INFINITY;
    }
    let average = squared_norm(expected) / (expected.len() / width) as f64;
    let error = |(actual, expected): (&[f32], &[f32])| match squared_distance(actual, expected) {
        0.0 => 0.0,
        difference => finite_or_infinite((difference / squared_norm(expected).max(average)).sqrt()),
    };
    let tokens = actual.chunks(width).zip(expected.chunks(width));
    tokens.map(error).fold(0.0, f64::max)
}

fn finite_or_infinite(error: f64) -> f64 {
    if error.is_nan() { f64::INFINITY } else { error }
}

fn squared_distance(actual: &[f32], expected: &[f32]) -> f64 {
    let square = |(&a, &e): (&f32, &f32)| (f64::from(a) - f64::from(e)).powi(2);
    actual.iter().zip(expected).map(square).sum()
}

fn squared_norm(values: &[f32]) -> f64 {
    values.iter().map(|&value| f64::from(value).powi(2)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_is_relative() {
        assert_eq!(relative_error(&[3.0, 4.0], &[3.0, 4.0]), 0.0);
        assert_eq!(relative_error(&[3.0, 6.5], &[3.0, 4.0]), 0.5);
        assert_eq!(relative_error(&[0.0, 0.0], &[3.0, 4.0]), 1.0);
        assert_eq!(relative_error(&[0.0], &[0.0]), 0.0);
    }

    #[test]
    fn nan_infinity_and_a_wrong_length_never_pass() {
        let cases: [(&[f32], &[f32]); 5] = [
            (&[f32::NAN, 1.0], &[1.0, 1.0]),
            (&[1.0, 1.0], &[f32::NAN, 1.0]),
            (&[f32::INFINITY, 1.0], &[f32::INFINITY, 1.0]),
            (&[1.0], &[1.0, 1.0]),
            (&[1.0, 1.0], &[0.0, 0.0]),
        ];
        for (actual, expected) in cases {
            assert_eq!(relative_error(actual, expected), f64::INFINITY);
            assert_eq!(worst_token_error(actual, expected, 1), f64::INFINITY);
        }
    }

    #[test]
    fn one_bad_token_does_not_hide_in_a_long_batch() {
        let expected = [1.0; 800];
        let mut actual = expected;
        actual[798..].fill(0.0);
        assert_eq!(relative_error(&actual, &expected), 0.05);
        assert_eq!(worst_token_error(&actual, &expected, 2), 1.0);
    }
}
