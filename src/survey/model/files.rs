//! Which weight files a model folder should hold, and which of them are damaged.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Serialize};

use crate::formats::damage::{Damage, refuse_impostor};
use crate::formats::text;

const INDEX: &str = "model.safetensors.index.json";
/// DeepSeek-V3's index is 9 MB, and the largest tokenizer.json about 35 MB.
pub const MAX_TABLE_BYTES: u64 = 256 << 20;
/// A config.json that lists every unquantised tensor stays under 2 MB.
pub const MAX_CONFIG_BYTES: u64 = 16 << 20;
const MAX_SHARDS: u32 = 99_999;
/// What aria2, Hugging Face, browsers, wget wrappers and rclone add to a file that is in progress.
const PROGRESS_SUFFIXES: [&str; 6] =
    [".aria2", ".incomplete", ".part", ".crdownload", ".partial", ".tmp"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DamagedFile {
    pub name: String,
    pub damage: Damage,
}

/// A folder's listing, and the damage found in it so far.
pub struct Folder {
    pub path: PathBuf,
    pub names: BTreeSet<String>,
    pub damaged: Vec<DamagedFile>,
}

impl Folder {
    pub fn list(path: &Path) -> io::Result<Self> {
        let names = fs::read_dir(Path::new(".").join(path))?
            .map(|entry| Ok(text::of_path(entry?.file_name())))
            .collect::<io::Result<_>>()?;
        Ok(Self { path: path.to_owned(), names, damaged: Vec::new() })
    }

    /// Gives the file and its length to `read`, and records the damage if that fails.
    pub fn read<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(BufReader<File>, u64) -> Result<T, Damage>,
    ) -> Option<T> {
        let result = self.open(name).and_then(|(file, length)| read(BufReader::new(file), length));
        let record = |damage| {
            let name = format!("{name:.255}");
            self.damaged.push(DamagedFile { name, damage });
        };
        result.map_err(record).ok()
    }

    /// Parses a JSON file if the folder has one of this name.
    pub fn read_json<T>(
        &mut self,
        name: &str,
        limit: u64,
        parse: fn(&str) -> Result<T, String>,
    ) -> Option<T> {
        let path = self.path.join(self.names.get(name)?);
        self.read(name, |mut reader, _| {
            refuse_impostor(&mut reader)?;
            let text = text::read(path, limit)?;
            parse(&text).map_err(|reason| Damage::Malformed(format!("{reason:.200}")))
        })
    }

    fn open(&self, name: &str) -> Result<(File, u64), Damage> {
        let path = self.path.join(name);
        let has_marker = |suffix: &str| self.names.contains(&format!("{name}{suffix}"));
        // Upstream's converter renames its shards only once it has written them all.
        if has_marker(".aria2") || name.contains("-of-PLACEHOLDER") {
            return Err(Damage::Unfinished);
        }
        match fs::metadata(&path) {
            // Opening a pipe would wait for ever.
            Ok(metadata) if !metadata.is_file() => {
                Err(Damage::malformed("it is not a regular file"))
            }
            Ok(metadata) => Ok((File::open(&path)?, metadata.len())),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            Err(_) if path.is_symlink() => Err(Damage::DanglingLink),
            Err(_) if PROGRESS_SUFFIXES.into_iter().any(has_marker) => Err(Damage::Unfinished),
            Err(_) => Err(Damage::Missing),
        }
    }

    /// The names with this extension, of files that are there or on their way.
    fn named(&self, extension: &str) -> BTreeSet<String> {
        let finished_name = |name: &String| {
            let stem = PROGRESS_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix));
            stem.unwrap_or(name).to_owned()
        };
        // macOS leaves a `._NAME` beside each file that it copies.
        let names = self.names.iter().filter(|name| !name.starts_with('.'));
        names.map(finished_name).filter(|name| name.ends_with(extension)).collect()
    }

    /// The safetensors files that the index names or, without one, that their numbering implies.
    pub fn safetensors_files(&mut self) -> BTreeSet<String> {
        let present = self.named(".safetensors");
        let indexed = self.read_json(INDEX, MAX_TABLE_BYTES, parse_index).unwrap_or_default();
        // Requantised copies often keep the index of the original, which names none of their files.
        let is_stale = !present.is_empty() && indexed.is_disjoint(&present);
        if indexed.is_empty() || is_stale { with_siblings(&present) } else { indexed }
    }

    /// The parts of the GGUF file `only`, or else all in the folder, in the order that they load.
    pub fn gguf_files(&self, only: Option<&str>) -> BTreeSet<String> {
        match only {
            Some(name) => with_siblings(&[name.to_owned()].into()),
            None => with_siblings(&self.named(".gguf")),
        }
    }
}

/// A name such as `model-00002-of-00163.safetensors`, around its own number.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Series<'a> {
    pub stem: &'a str,
    digits: usize,
    tail: &'a str,
    total: u32,
}

impl<'a> Series<'a> {
    pub fn of(name: &'a str) -> Option<Self> {
        let (head, tail) = name.rsplit_once("-of-")?;
        let stem = head.trim_end_matches(|c: char| c.is_ascii_digit());
        let total = tail.split_once('.')?.0.parse().ok().filter(|&total| total <= MAX_SHARDS)?;
        let digits = head.len() - stem.len();
        (digits > 0).then_some(Self { stem, digits, tail, total })
    }

    fn name(&self, number: u32) -> String {
        let Self { stem, digits, tail, .. } = self;
        format!("{stem}{number:0digits$}-of-{tail}")
    }
}

fn with_siblings(names: &BTreeSet<String>) -> BTreeSet<String> {
    let mut all = names.clone();
    for series in names.iter().filter_map(|name| Series::of(name)).collect::<BTreeSet<_>>() {
        if all.len() > MAX_SHARDS as usize {
            break;
        }
        let first = u32::from(!names.contains(&series.name(0)));
        all.extend((first..first + series.total).map(|number| series.name(number)));
    }
    all
}

fn parse_index(text: &str) -> Result<BTreeSet<String>, String> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: FileNames,
    }
    let index: Index = serde_json::from_str(text).map_err(|error| error.to_string())?;
    Ok(index.weight_map.0)
}

/// The distinct values of a map with a hundred thousand keys.
struct FileNames(BTreeSet<String>);

impl<'de> Deserialize<'de> for FileNames {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(BTreeSet::new()))
    }
}

impl<'de> Visitor<'de> for FileNames {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map from tensors to files")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((IgnoredAny, file)) = map.next_entry()? {
            self.0.insert(file);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn implied(name: &str) -> Vec<String> {
        with_siblings(&[name.to_owned()].into()).into_iter().collect()
    }

    #[test]
    fn numbering_implies_the_other_shards() {
        assert_eq!(implied("m-002-of-0002.gguf"), ["m-001-of-0002.gguf", "m-002-of-0002.gguf"]);
        assert_eq!(implied("m-00-of-02.gguf"), ["m-00-of-02.gguf", "m-01-of-02.gguf"]);
        for alone in ["best-of-3.gguf", "m-1-of-4000000000.gguf", "model.gguf"] {
            assert_eq!(implied(alone), [alone]);
        }
    }
}
