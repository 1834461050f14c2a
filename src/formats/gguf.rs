//! The header of a GGUF file: its scalar metadata, and which tensors it holds where.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufRead, Read};

use super::damage::{Damage, refuse_impostor};

/// Real headers are under 20 MB, nearly all of it the tokenizer's vocabulary.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const MAX_ENTRIES: u64 = 1 << 20;
const MAX_DIMENSIONS: u32 = 4;
const MAX_ARRAY_DEPTH: u32 = 8;
const DEFAULT_ALIGNMENT: u64 = 32;

/// A tensor's element type, by ggml's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GgmlType(pub u32);

/// Number, name, values in a block, and bytes in a block.
const TYPES: &[(u32, &str, u64, u64)] = &[
    (0, "F32", 1, 4),
    (1, "F16", 1, 2),
    (2, "Q4_0", 32, 18),
    (3, "Q4_1", 32, 20),
    (6, "Q5_0", 32, 22),
    (7, "Q5_1", 32, 24),
    (8, "Q8_0", 32, 34),
    (9, "Q8_1", 32, 40),
    (10, "Q2_K", 256, 84),
    (11, "Q3_K", 256, 110),
    (12, "Q4_K", 256, 144),
    (13, "Q5_K", 256, 176),
    (14, "Q6_K", 256, 210),
    (15, "Q8_K", 256, 292),
    (16, "IQ2_XXS", 256, 66),
    (17, "IQ2_XS", 256, 74),
    (18, "IQ3_XXS", 256, 98),
    (19, "IQ1_S", 256, 50),
    (20, "IQ4_NL", 32, 18),
    (21, "IQ3_S", 256, 110),
    (22, "IQ2_S", 256, 82),
    (23, "IQ4_XS", 256, 136),
    (24, "I8", 1, 1),
    (25, "I16", 1, 2),
    (26, "I32", 1, 4),
    (27, "I64", 1, 8),
    (28, "F64", 1, 8),
    (29, "IQ1_M", 256, 56),
    (30, "BF16", 1, 2),
    (34, "TQ1_0", 256, 54),
    (35, "TQ2_0", 256, 66),
    (39, "MXFP4", 32, 17),
    (40, "NVFP4", 64, 36),
    (41, "Q1_0", 128, 18),
];

impl GgmlType {
    fn row(self) -> Option<&'static (u32, &'static str, u64, u64)> {
        TYPES.iter().find(|row| row.0 == self.0)
    }

    /// The values in one block and the bytes that they take, unless the type is unknown here.
    pub fn block(self) -> Option<(u64, u64)> {
        self.row().map(|&(_, _, values, bytes)| (values, bytes))
    }
}

impl fmt::Display for GgmlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.row() {
            Some((_, name, ..)) => f.write_str(name),
            None => write!(f, "type {}", self.0),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub name: String,
    pub ggml_type: GgmlType,
    /// Outermost dimension first, as in torch and safetensors; the file has them reversed.
    pub shape: Vec<u64>,
    /// From the start of the file.
    pub offset: u64,
    pub bytes: u64,
}

/// Floats and arrays are passed over: nothing that is judged depends on them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub integers: BTreeMap<String, u64>,
    pub strings: BTreeMap<String, String>,
    pub tensors: Vec<Tensor>,
}

/// Reads the header and checks that every tensor lies within `file_bytes`. No weights are read.
pub fn read_header(mut reader: impl BufRead, file_bytes: u64) -> Result<Header, Damage> {
    refuse_impostor(&mut reader)?;
    let mut input = Input { reader, position: 0, file_bytes };
    if input.array()? != *b"GGUF" {
        return Err(Damage::malformed("it does not begin with GGUF"));
    }
    let version = input.u32()?;
    if !matches!(version, 2 | 3) {
        return Err(Damage::Malformed(format!(
            "its GGUF version is {version}, not a little-endian 2 or 3"
        )));
    }
    let tensor_count = input.count("tensors")?;
    let key_count = input.count("metadata keys")?;

    let mut header = Header::default();
    for _ in 0..key_count {
        input.key_and_value(&mut header)?;
    }
    for _ in 0..tensor_count {
        header.tensors.push(input.tensor()?);
    }
    place(&mut header, input.position, file_bytes)?;
    Ok(header)
}

/// Turns offsets within the data into offsets within the file, and works out the sizes.
fn place(header: &mut Header, header_bytes: u64, file_bytes: u64) -> Result<(), Damage> {
    let alignment = header.integers.get("general.alignment").copied();
    let data_start = header_bytes
        .checked_next_multiple_of(alignment.unwrap_or(DEFAULT_ALIGNMENT))
        .ok_or_else(|| Damage::malformed("its alignment is impossible"))?;

    header.tensors.sort_by_key(|tensor| tensor.offset);
    let mut next_offset = file_bytes;
    let mut expected = 0;
    for tensor in header.tensors.iter_mut().rev() {
        let impossible =
            || Damage::Malformed(format!("{:.200} has an impossible size", tensor.name));
        let offset = tensor.offset.checked_add(data_start).ok_or_else(impossible)?;
        let bytes = match tensor.ggml_type.block() {
            Some((block_values, block_bytes)) => tensor
                .shape
                .iter()
                .try_fold(block_bytes, |product, &size| product.checked_mul(size))
                .ok_or_else(impossible)?
                .div_ceil(block_values),
            // A type that is newer than our table reaches as far as the next tensor.
            None => next_offset.saturating_sub(offset),
        };
        let end = offset.checked_add(bytes).ok_or_else(impossible)?;
        if end > next_offset && next_offset < file_bytes {
            return Err(impossible());
        }
        expected = expected.max(end);
        (tensor.offset, tensor.bytes, next_offset) = (offset, bytes, offset);
    }
    if expected > file_bytes {
        return Err(Damage::Truncated { expected, found: file_bytes });
    }
    Ok(())
}

/// How a metadata value is stored.
enum Kind {
    Integer { bytes: u64 },
    Float { bytes: u64 },
    String,
    Array,
}

struct Input<R> {
    reader: R,
    position: u64,
    file_bytes: u64,
}

impl<R: BufRead> Input<R> {
    /// Every read passes through here, so no length in the file is trusted before it is checked.
    fn claim(&mut self, bytes: u64) -> Result<io::Take<&mut R>, Damage> {
        self.position = self.position.saturating_add(bytes);
        if self.position > MAX_HEADER_BYTES {
            return Err(Damage::PastLimit(format!(
                "its header runs past the limit of {MAX_HEADER_BYTES} bytes"
            )));
        }
        if self.position > self.file_bytes {
            return Err(Damage::Truncated { expected: self.position, found: self.file_bytes });
        }
        Ok(self.reader.by_ref().take(bytes))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Damage> {
        let mut bytes = [0; N];
        self.claim(N as u64)?.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32, Damage> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64, Damage> {
        self.array().map(u64::from_le_bytes)
    }

    fn count(&mut self, what: &str) -> Result<u64, Damage> {
        match self.u64()? {
            count @ ..=MAX_ENTRIES => Ok(count),
            count => Err(Damage::PastLimit(format!(
                "it claims {count} {what}, and the limit is {MAX_ENTRIES}"
            ))),
        }
    }

    fn string(&mut self) -> Result<String, Damage> {
        let length = self.u64()?;
        let mut bytes = Vec::new();
        self.claim(length)?.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn kind(&mut self) -> Result<Kind, Damage> {
        Ok(match self.u32()? {
            0 | 1 | 7 => Kind::Integer { bytes: 1 },
            2 | 3 => Kind::Integer { bytes: 2 },
            4 | 5 => Kind::Integer { bytes: 4 },
            10 | 11 => Kind::Integer { bytes: 8 },
            6 => Kind::Float { bytes: 4 },
            12 => Kind::Float { bytes: 8 },
            8 => Kind::String,
            9 => Kind::Array,
            other => return Err(Damage::Malformed(format!("{other} is not a metadata type"))),
        })
    }

    fn key_and_value(&mut self, header: &mut Header) -> Result<(), Damage> {
        let key = self.string()?;
        match self.kind()? {
            Kind::Integer { bytes } => {
                let mut value = [0; 8];
                self.claim(bytes)?.read_exact(&mut value[..bytes as usize])?;
                header.integers.insert(key, u64::from_le_bytes(value));
            }
            Kind::String => {
                header.strings.insert(key, self.string()?);
            }
            kind => self.skip(&kind, 1, 0)?,
        }
        Ok(())
    }

    fn skip(&mut self, kind: &Kind, count: u64, depth: u32) -> Result<(), Damage> {
        match kind {
            Kind::Integer { bytes } | Kind::Float { bytes } => {
                self.skip_bytes(count.saturating_mul(*bytes))
            }
            Kind::String => (0..count).try_for_each(|_| {
                let length = self.u64()?;
                self.skip_bytes(length)
            }),
            Kind::Array if depth == MAX_ARRAY_DEPTH => {
                Err(Damage::PastLimit(format!("its arrays nest deeper than {MAX_ARRAY_DEPTH}")))
            }
            Kind::Array => (0..count).try_for_each(|_| {
                let (kind, length) = (self.kind()?, self.u64()?);
                self.skip(&kind, length, depth + 1)
            }),
        }
    }

    fn skip_bytes(&mut self, bytes: u64) -> Result<(), Damage> {
        let mut rest = self.claim(bytes)?;
        while let buffered @ 1.. = rest.fill_buf()?.len() {
            rest.consume(buffered);
        }
        Ok(())
    }

    fn tensor(&mut self) -> Result<Tensor, Damage> {
        let name = self.string()?;
        let dimensions = self.u32()?;
        if dimensions > MAX_DIMENSIONS {
            return Err(Damage::Malformed(format!("{name:.200} has {dimensions} dimensions")));
        }
        let mut shape = (0..dimensions).map(|_| self.u64()).collect::<Result<Vec<_>, _>>()?;
        shape.reverse();
        Ok(Tensor { name, shape, ggml_type: GgmlType(self.u32()?), offset: self.u64()?, bytes: 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(file: &[u8]) -> Result<Header, Damage> {
        read_header(file, file.len() as u64)
    }

    fn string(text: &str) -> Vec<u8> {
        [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
    }

    fn start(tensors: u64, keys: u64) -> Vec<u8> {
        [&b"GGUF\x03\0\0\0"[..], &tensors.to_le_bytes(), &keys.to_le_bytes()].concat()
    }

    /// Two keys, a vocabulary, and one tensor of 2 x 32 values whose 68 bytes are all 7.
    fn sample(ggml_type: u32) -> Vec<u8> {
        let word = |value: u32| value.to_le_bytes().to_vec();
        let long = |value: u64| value.to_le_bytes().to_vec();
        let mut file = [
            start(1, 3),
            [string("general.architecture"), word(8), string("llama")].concat(),
            [string("tokens"), word(9), word(8), long(2), string("a"), string("bc")].concat(),
            [string("llama.block_count"), word(4), word(12)].concat(),
            [string("t"), word(2), long(32), long(2), word(ggml_type), long(0)].concat(),
        ]
        .concat();
        file.resize(file.len().next_multiple_of(32), 0);
        file.extend([7; 68]);
        file
    }

    #[test]
    fn reads_metadata_and_places_tensors() {
        let file = sample(8);
        let header = read(&file).unwrap();
        assert_eq!(header.strings["general.architecture"], "llama");
        assert_eq!(header.integers["llama.block_count"], 12);
        let tensor = &header.tensors[0];
        assert_eq!((tensor.ggml_type.to_string(), &*tensor.shape), ("Q8_0".into(), &[2, 32][..]));
        assert_eq!(file[tensor.offset as usize..][..tensor.bytes as usize], [7; 68]);
    }

    #[test]
    fn an_unknown_type_is_read_and_named_by_number() {
        let tensor = read(&sample(140)).unwrap().tensors.remove(0);
        assert_eq!((tensor.ggml_type.to_string(), tensor.bytes), ("type 140".into(), 68));
    }

    #[test]
    fn every_prefix_of_a_file_is_truncated() {
        let file = sample(8);
        for length in 0..file.len() {
            let result = read(&file[..length]);
            assert!(matches!(result, Err(Damage::Truncated { .. })), "{length}: {result:?}");
        }
    }

    #[test]
    fn refuses_absurd_counts_lengths_and_nesting() {
        let endless_key = [start(0, 1), u64::MAX.to_le_bytes().to_vec()].concat();
        let one_array_in_an_array = [&9u32.to_le_bytes()[..], &1u64.to_le_bytes()].concat();
        let nested = [start(0, 1), string("k"), vec![9, 0, 0, 0], one_array_in_an_array.repeat(99)];
        for file in [start(u64::MAX, 0), endless_key, nested.concat()] {
            assert!(matches!(read(&file), Err(Damage::PastLimit(_))));
        }
    }

    #[test]
    fn a_mutated_file_never_yields_a_tensor_outside_it() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..5000 {
            let mut file = sample(8);
            let at = random.usize(..file.len());
            file[at] = random.u8(..);
            for tensor in read(&file).into_iter().flat_map(|header| header.tensors) {
                assert!(tensor.offset + tensor.bytes <= file.len() as u64);
            }
        }
    }
}
