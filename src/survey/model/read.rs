//! Reads the headers of each kind of weight file in a folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::rc::Rc;

use super::config::Config;
use super::files::{Folder, Series};
use super::format::{Element, Stored};
use super::weights::{Container, Tally, Weights};
use crate::formats::safetensors::{self, Dtype};
use crate::formats::{gguf, text};

pub fn safetensors(folder: &mut Folder, config: Option<&Config>) -> Option<Weights> {
    let mut tally = Tally::new(Container::Safetensors, config);
    for name in folder.safetensors_files() {
        let Some(tensors) = folder.read(&name, safetensors::read_header) else { continue };
        let file: Rc<Path> = folder.path.join(name).into();
        tally.add_file(tensors.into_iter().map(|tensor| Stored {
            name: tensor.name,
            element: Element::Plain(tensor.dtype),
            shape: tensor.shape,
            file: file.clone(),
            offset: tensor.offset,
            bytes: tensor.bytes,
        }));
    }
    tally.finish()
}

/// The weights of the GGUF file `only` and its other parts, or else of the folder's GGUF files.
pub fn gguf(folder: &mut Folder, only: Option<&str>) -> Option<(Weights, Option<Config>)> {
    let mut models: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for name in folder.gguf_files(only) {
        let stem = Series::of(&name).map_or(name.as_str(), |series| series.stem);
        models.entry(stem.to_owned()).or_default().push(name);
    }
    // Of several models in one folder, kt-kernel ends up with the experts of the last by name.
    let models = models.values().filter_map(|parts| gguf_model(folder, parts));
    models.max_by_key(|(weights, _)| weights.experts.is_some())
}

fn gguf_model(folder: &mut Folder, parts: &[String]) -> Option<(Weights, Option<Config>)> {
    let mut config = None;
    let mut types = BTreeSet::new();
    let mut files = Vec::new();
    for name in parts {
        let Some(header) = folder.read(name, gguf::read_header) else { continue };
        config = config.or_else(|| Config::from_gguf(&header));
        types.extend(header.tensors.iter().map(|tensor| tensor.ggml_type.0));
        files.push((Rc::<Path>::from(folder.path.join(name)), header.tensors));
    }
    let mut tally = Tally::new(Container::Gguf, config.as_ref());
    for (file, tensors) in files {
        tally.add_file(tensors.into_iter().map(|tensor| Stored {
            name: tensor.name,
            element: Element::Ggml(tensor.ggml_type),
            shape: tensor.shape,
            file: file.clone(),
            offset: tensor.offset,
            bytes: tensor.bytes,
        }));
    }
    let weights = Weights { ggml_types: types.into_iter().collect(), ..tally.finish()? };
    Some((weights, config))
}

/// Converted weights that were left as one file for each matrix. The names hold the sizes.
pub fn kt_folders(folder: &Folder, config: Option<&Config>) -> Option<Weights> {
    let mut tally = Tally::new(Container::KtFolders, config);
    for layer in folder.names.iter().filter_map(|name| name.strip_prefix("_layer_")) {
        for shard in 0.. {
            let path: Rc<Path> = folder.path.join(format!("_layer_{layer}/_numa_{shard}")).into();
            let Ok(entries) = fs::read_dir(&path) else { break };
            for entry in entries.flatten() {
                let name = text::of_path(entry.file_name());
                let Some((name, bytes)) = merged_name(&name, layer, shard) else { continue };
                let element = Element::Plain(Dtype::U8);
                let (shape, file) = (vec![bytes], path.clone());
                tally.add_file([Stored { name, element, shape, file, offset: 0, bytes }]);
            }
        }
    }
    tally.finish()
}

/// The name that merging would give to `INT4_gate_7_1024Byte_quant_.kt`, and its size.
fn merged_name(file_name: &str, layer: &str, shard: u32) -> Option<(String, u64)> {
    let mut fields = file_name.strip_suffix("_.kt")?.rsplit('_');
    let part = if fields.next()? == "quant" { "weight" } else { "scale" };
    let bytes = fields.next()?.strip_suffix("Byte")?.parse().ok()?;
    let (expert, projection) = (fields.next()?, fields.next()?);
    Some((format!("blk.{layer}.ffn_{projection}_exps.{expert}.numa.{shard}.{part}"), bytes))
}
