//! Small helpers for the wording of messages.

use std::fmt::Display;

pub const GIB: u64 = 1 << 30;

/// `1.5 GiB`, `640 MiB`, `12 B`.
pub fn bytes(count: u64) -> String {
    const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
    let power = (count.max(1).ilog2() / 10).min(4);
    let value = count as f64 / (1u64 << (10 * power)) as f64;
    let decimals = usize::from(power > 0 && value < 100.0);
    format!("{value:.decimals$} {}", UNITS[power as usize])
}

/// `1 core`, `2 cores`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `a, b, c`.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    list_some(items, usize::MAX)
}

/// `a, b and 7 more`.
pub fn list_some(items: impl IntoIterator<Item = impl Display>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

/// The known word that `typed` is most likely a slip for.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    known
        .into_iter()
        .map(|word| (strsim::jaro_winkler(typed, word), word))
        .filter(|(likeness, _)| *likeness > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, word)| word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_use_binary_units() {
        assert_eq!(bytes(0), "0 B");
        assert_eq!(bytes(640 << 20), "640 MiB");
        assert_eq!(bytes(3 * GIB / 2), "1.5 GiB");
        assert_eq!(bytes(2048 * GIB), "2.0 TiB");
    }

    #[test]
    fn long_lists_are_cut() {
        assert_eq!(list_some(1..=5, 2), "1, 2 and 3 more");
        assert_eq!(list(1..=2), "1, 2");
    }
}
