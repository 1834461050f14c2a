//! Reads single experts from a model's files, with none of kt_kernel's code.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::formats::gguf::{self, GgmlType};
use crate::formats::quant::decode::Stored;
use crate::formats::quant::tensor::Tensor;
use crate::formats::quant::{Matrix, ggml};
use crate::formats::safetensors::{self, Dtype};
use crate::smoke::weights::Expert;
use crate::survey::model::{Container, InLayer, Projection, Style};

/// Decodes blocks of a GGUF type that `formats::quant` has no decoder for.
pub type OtherDecoder<'a> = &'a (dyn Fn(GgmlType, &[u8]) -> Result<Vec<f32>> + Sync);

#[derive(Clone, Copy)]
enum Encoding {
    Plain(Dtype),
    Ggml(GgmlType),
}

/// A tensor of a layer's routed experts, and where it is.
struct Entry {
    style: Style,
    expert: Option<u32>,
    projection: Projection,
    part: String,
    encoding: Encoding,
    shape: Vec<usize>,
    file: PathBuf,
    offset: u64,
    bytes: u64,
}

pub struct Checkpoint {
    layers: BTreeMap<usize, Vec<Entry>>,
}

impl Checkpoint {
    /// Indexes these layers of a folder or a GGUF file. Only headers are read.
    pub fn open(path: &Path, container: Container, layers: &[usize]) -> Result<Self> {
        let mut checkpoint =
            Self { layers: layers.iter().map(|&layer| (layer, Vec::new())).collect() };
        let is_gguf = container == Container::Gguf;
        for file in files_of(path, if is_gguf { "gguf" } else { "safetensors" })? {
            // kt_kernel passes over a file that it cannot read, too. What it lacks is found later.
            let Ok(opened) = File::open(&file) else { continue };
            let (length, reader) = (opened.metadata()?.len(), BufReader::new(opened));
            if is_gguf {
                for t in gguf::read_header(reader, length).unwrap_or_default().tensors {
                    checkpoint.add(
                        &t.name,
                        Encoding::Ggml(t.ggml_type),
                        &t.shape,
                        &file,
                        (t.offset, t.bytes),
                    );
                }
            } else {
                for t in safetensors::read_header(reader, length).unwrap_or_default() {
                    checkpoint.add(
                        &t.name,
                        Encoding::Plain(t.dtype),
                        &t.shape,
                        &file,
                        (t.offset, t.bytes),
                    );
                }
            }
        }
        Ok(checkpoint)
    }

    fn add(
        &mut self,
        name: &str,
        encoding: Encoding,
        shape: &[u64],
        file: &Path,
        (offset, bytes): (u64, u64),
    ) {
        if let Some(in_layer) = InLayer::parse(name).filter(|name| !name.prefix.contains("mtp"))
            && let Some(entries) = self.layers.get_mut(&(in_layer.layer as usize))
            && let Some(name) = in_layer.expert(shape.len())
        {
            entries.push(Entry {
                style: name.style,
                expert: name.expert,
                projection: name.projection,
                part: name.part.into(),
                encoding,
                shape: shape.iter().map(|&size| size as usize).collect(),
                file: file.into(),
                offset,
                bytes,
            });
        }
    }

    pub fn expert(&self, layer: usize, id: usize, other: OtherDecoder) -> Result<Expert> {
        let entries = self.layers.get(&layer).map_or(&[][..], Vec::as_slice);
        let style = entries.iter().map(|entry| entry.style).find(|&style| style != Style::Unknown);
        let [gate, up, down] = match style.context("the files name no experts there")? {
            Style::Packed => packed(entries, id)?,
            Style::Stacked => stacked(entries, id, other)?,
            Style::Converted => bail!("they are in kt-kernel's own layout"),
            _ => separate(entries, id)?,
        };
        let size = |matrix: &Matrix| (matrix.rows(), matrix.columns);
        ensure!(
            size(&up) == size(&gate) && size(&down) == (gate.columns, gate.rows()),
            "the sizes of gate, up and down do not fit together"
        );
        Ok(Expert { gate, up, down })
    }
}

/// In the order that kt_kernel reads them: where a name comes twice, the later file wins.
fn files_of(path: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    if path.is_file() && extension == "gguf" {
        return Ok(vec![path.into()]);
    }
    let folder = if path.is_file() { path.parent().unwrap_or(path) } else { path };
    let mut files = Vec::new();
    for entry in fs::read_dir(Path::new(".").join(folder))? {
        files.push(entry?.path());
    }
    files.retain(|file| file.extension().is_some_and(|e| e == extension) && file.is_file());
    files.sort();
    Ok(files)
}

/// Tensors of its own for each expert.
fn separate(entries: &[Entry], id: usize) -> Result<[Matrix; 3]> {
    let stored = |projection| -> Result<Stored> {
        let mut parts = BTreeMap::new();
        for entry in entries {
            let is_wanted = entry.projection == projection && entry.expert == Some(id as u32);
            if let (true, Encoding::Plain(dtype)) = (is_wanted, entry.encoding) {
                ensure!(entry.part != "bias", "experts with biases are not decoded");
                parts.insert(
                    entry.part.clone(),
                    Tensor::new(dtype, &entry.shape, entry.read(0, 1)?),
                );
            }
        }
        Ok(Stored(parts))
    };
    let (gate, up, down) =
        (stored(Projection::Gate)?, stored(Projection::Up)?, stored(Projection::Down)?);
    let (hidden, intermediate) = (down.rows()?, gate.rows()?);
    Ok([gate.decode(hidden)?, up.decode(hidden)?, down.decode(intermediate)?])
}

/// Two tensors for the whole layer, with gate above up in the first.
fn packed(entries: &[Entry], id: usize) -> Result<[Matrix; 3]> {
    let floats = |encoding, data| match encoding {
        Encoding::Plain(dtype @ (Dtype::BF16 | Dtype::F16 | Dtype::F32)) => {
            Tensor::new(dtype, &[], data).floats()
        }
        _ => bail!("quantised `gate_up_proj` tensors are not decoded"),
    };
    let mut gate = slice(entries, Projection::Gate, "", id, floats)?;
    let up = Matrix::new(gate.columns, gate.values.split_off(gate.rows() / 2 * gate.columns));
    Ok([gate, up, slice(entries, Projection::Down, "", id, floats)?])
}

/// GGUF: one tensor of the whole layer for each projection.
fn stacked(entries: &[Entry], id: usize, other: OtherDecoder) -> Result<[Matrix; 3]> {
    let blocks = |encoding, data: Vec<u8>| match encoding {
        Encoding::Ggml(kind) => match ggml::Codec::find(kind.0) {
            Some(codec) => Ok(codec.decode(&data)),
            None => other(kind, &data),
        },
        Encoding::Plain(_) => bail!("a safetensors file has GGUF's names"),
    };
    let matrix = |projection| slice(entries, projection, "weight", id, blocks);
    Ok([matrix(Projection::Gate)?, matrix(Projection::Up)?, matrix(Projection::Down)?])
}

/// One expert's share of a tensor that holds them all.
fn slice(
    entries: &[Entry],
    projection: Projection,
    part: &str,
    id: usize,
    decode: impl Fn(Encoding, Vec<u8>) -> Result<Vec<f32>>,
) -> Result<Matrix> {
    let entry = entries.iter().rfind(|entry| entry.projection == projection && entry.part == part);
    let entry = entry.context("a projection is missing")?;
    let [experts, rows @ (1..), columns @ (1..)] = entry.shape[..] else {
        bail!("a tensor of shape {:?} is not a stack of matrices", entry.shape)
    };
    ensure!(id < experts, "the files have only {experts} experts");
    let values = decode(entry.encoding, entry.read(id, experts)?)?;
    ensure!(values.len() == rows * columns, "an expert is not a whole number of blocks");
    Ok(Matrix::new(columns, values))
}

impl Entry {
    /// Share `index` of `shares`.
    fn read(&self, index: usize, shares: usize) -> Result<Vec<u8>> {
        let size = self.bytes / shares as u64;
        let mut data = Vec::new();
        data.try_reserve_exact(size as usize).context("a tensor does not fit in memory")?;
        data.resize(size as usize, 0);
        File::open(&self.file)
            .and_then(|file| file.read_exact_at(&mut data, self.offset + index as u64 * size))
            .with_context(|| format!("cannot read {}", self.file.display()))?;
        Ok(data)
    }
}
