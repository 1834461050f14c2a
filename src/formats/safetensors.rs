//! The header of a safetensors file: which tensors it holds, and where.

use std::fmt;
use std::io::BufRead;

pub use safetensors::Dtype;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

use super::damage::{Damage, refuse_impostor};

/// The safetensors library refuses larger headers, so no file that loads has one.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const LENGTH_BYTES: u64 = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub name: String,
    pub dtype: Dtype,
    /// Outermost dimension first.
    pub shape: Vec<u64>,
    /// From the start of the file.
    pub offset: u64,
    pub bytes: u64,
}

/// Reads the header and checks that it describes exactly `file_bytes` bytes. No weights are read.
pub fn read_header(mut reader: impl BufRead, file_bytes: u64) -> Result<Vec<Tensor>, Damage> {
    refuse_impostor(&mut reader)?;
    let require = |expected: u64| {
        if expected > file_bytes {
            return Err(Damage::Truncated { expected, found: file_bytes });
        }
        Ok(())
    };

    require(LENGTH_BYTES)?;
    let mut length = [0; LENGTH_BYTES as usize];
    reader.read_exact(&mut length)?;
    let header_bytes = u64::from_le_bytes(length);
    if header_bytes > MAX_HEADER_BYTES {
        return Err(Damage::PastLimit(format!(
            "its header claims {header_bytes} bytes, and the limit is {MAX_HEADER_BYTES}"
        )));
    }
    let data_start = LENGTH_BYTES + header_bytes;
    require(data_start)?;

    let mut json = vec![0; header_bytes as usize];
    reader.read_exact(&mut json)?;
    let Entries(entries) = serde_json::from_slice(&json).map_err(|error| {
        // The parser quotes the offending value, which can be as long as the header.
        Damage::Malformed(format!("its header does not parse: {:.200}", error.to_string()))
    })?;
    let tensors = place(entries, data_start)?;

    let end = tensors.last().map_or(data_start, |last| last.offset + last.bytes);
    require(end)?;
    if end < file_bytes {
        let extra = file_bytes - end;
        return Err(Damage::Malformed(format!("{extra} bytes follow its last tensor")));
    }
    Ok(tensors)
}

/// Orders the tensors by position, and holds them to the format's rule: no gaps and no overlaps.
fn place(mut entries: Vec<(String, Entry)>, data_start: u64) -> Result<Vec<Tensor>, Damage> {
    entries.sort_by_key(|(_, entry)| entry.data_offsets);
    let mut position = 0;
    entries
        .into_iter()
        .map(|(name, entry)| {
            let (begin, end) = entry.data_offsets;
            let bytes = entry.bytes().filter(|&bytes| {
                begin == position
                    && begin.checked_add(bytes) == Some(end)
                    && end.checked_add(data_start).is_some()
            });
            let Some(bytes) = bytes else {
                return Err(Damage::Malformed(format!(
                    "the offsets of {name:.200} do not fit its shape and its neighbours"
                )));
            };
            position = end;
            Ok(Tensor {
                name,
                dtype: entry.dtype,
                shape: entry.shape,
                offset: data_start + begin,
                bytes,
            })
        })
        .collect()
}

#[derive(Deserialize)]
struct Entry {
    dtype: Dtype,
    shape: Vec<u64>,
    data_offsets: (u64, u64),
}

impl Entry {
    fn bytes(&self) -> Option<u64> {
        let bits = self
            .shape
            .iter()
            .try_fold(self.dtype.bitsize() as u64, |bits, &size| bits.checked_mul(size))?;
        Some(bits / 8)
    }
}

/// The header's map, read in one pass. The library's own type buffers it twice over.
struct Entries(Vec<(String, Entry)>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                map.next_value::<IgnoredAny>()?;
            } else {
                self.0.push((name, map.next_value()?));
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use safetensors::tensor::TensorView;

    use super::*;

    fn read(file: &[u8]) -> Result<Vec<Tensor>, Damage> {
        read_header(file, file.len() as u64)
    }

    fn written_by_the_library() -> Vec<u8> {
        let tensors = [
            ("a", TensorView::new(Dtype::F32, vec![2, 3], &[1; 24])),
            ("b", TensorView::new(Dtype::U8, vec![5], &[2; 5])),
        ];
        let metadata = [("format".to_owned(), "pt".to_owned())].into();
        safetensors::serialize(tensors.map(|(name, view)| (name, view.unwrap())), Some(metadata))
            .unwrap()
    }

    fn with_header(json: &str, data_bytes: usize) -> Vec<u8> {
        let length = (json.len() as u64).to_le_bytes();
        [&length, json.as_bytes(), &vec![1; data_bytes]].concat()
    }

    #[test]
    fn offsets_point_at_each_tensors_bytes() {
        let file = written_by_the_library();
        let tensors = read(&file).unwrap();
        let data = |tensor: &Tensor| &file[tensor.offset as usize..][..tensor.bytes as usize];
        assert_eq!((&*tensors[0].name, &*tensors[0].shape), ("a", &[2, 3][..]));
        assert_eq!(data(&tensors[0]), [1; 24]);
        assert_eq!(data(&tensors[1]), [2; 5]);
    }

    #[test]
    fn every_prefix_of_a_file_is_truncated() {
        let file = written_by_the_library();
        for length in 0..file.len() {
            let result = read(&file[..length]);
            assert!(matches!(result, Err(Damage::Truncated { .. })), "{length}: {result:?}");
        }
    }

    #[test]
    fn accepts_exactly_the_mutations_that_the_library_accepts() {
        let mut random = fastrand::Rng::with_seed(5);
        let original = written_by_the_library();
        let tensors_start = original.iter().position(|&byte| byte == b'}').unwrap();
        for _ in 0..2000 {
            let mut file = original.clone();
            let at = random.usize(tensors_start..file.len());
            file[at] = random.choice(*b"0123456789,[]{}\" F").unwrap();
            let library = safetensors::SafeTensors::deserialize(&file);
            assert_eq!(read(&file).is_ok(), library.is_ok(), "{}", file.escape_ascii());
        }
    }

    #[test]
    fn names_what_stands_in_for_the_weights() {
        let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n";
        assert_eq!(read(pointer), Err(Damage::LfsPointer));
        assert_eq!(read(&[0; 4096]), Err(Damage::Unfinished));
        assert!(matches!(read(b"<!DOCTYPE html><html>"), Err(Damage::Malformed(_))));
    }

    #[test]
    fn refuses_a_huge_header_without_reading_it() {
        let length = (MAX_HEADER_BYTES + 1).to_le_bytes();
        assert!(matches!(read_header(&length[..], u64::MAX), Err(Damage::PastLimit(_))));
    }

    #[test]
    fn refuses_overflow_deep_nesting_and_trailing_bytes() {
        let huge = r#"{"a":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}}"#;
        let deep = format!(r#"{{"a":{}"#, "[".repeat(100_000));
        for file in [with_header(huge, 0), with_header(&deep, 0), with_header("{}", 3)] {
            assert!(matches!(read(&file), Err(Damage::Malformed(_))));
        }
    }
}
