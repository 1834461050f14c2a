//! Turns a fault of the loader model into what a finding needs: whose files are involved, and what
//! else is installed that would have served.

use std::fs::File;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Root;
use super::loader::{Fault, Object, Problem, Process, Undefined, is_torch_library, open_file};
use crate::formats::elf::{Import, Library, VersionNeed, symbol};
use crate::formats::text;
use crate::knowledge::imports::library_stem;
use crate::survey::integrity::{InstalledFile, Records};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadFailure {
    pub component: String,
    /// Which of sgl_kernel's alternative builds was being loaded.
    pub build: Option<String>,
    /// The file that is damaged, or whose need is not met.
    pub file: InstalledFile,
    pub cause: Cause,
    /// The library that lacks the version or the symbol, where that can be told.
    pub provider: Option<Provider>,
    /// Set if the failure comes of a library that a variable put first.
    pub intruder: Option<Intruder>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Damaged(String),
    MissingLibrary {
        name: String,
        /// Where a RECORD says that it is.
        listed: Option<InstalledFile>,
        /// Another major version of it, which is mapped: `libcudart.so.13`.
        other_version: Option<String>,
    },
    MissingVersion {
        version: String,
        /// The latest of that series that the provider has.
        newest: Option<String>,
    },
    UndefinedSymbol {
        symbol: String,
        others: usize,
        /// The provider's function of that name with other parameters.
        near: Option<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Provider {
    /// The name that it is asked for by.
    pub name: String,
    pub file: InstalledFile,
}

/// A library that LD_LIBRARY_PATH or LD_PRELOAD puts before another of its name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intruder {
    pub variable: String,
    pub path: String,
    pub hides: InstalledFile,
}

impl LoadFailure {
    /// Whether it is an undefined symbol that is not Python's, torch's or any known library's.
    pub(super) fn is_unattributed(&self) -> bool {
        let Cause::UndefinedSymbol { symbol, .. } = &self.cause else { return false };
        self.provider.is_none() && !symbol::is_python(symbol) && !symbol::is_torch(symbol)
    }

    /// Whether the two would make the same finding.
    pub(super) fn repeats(&self, other: &Self) -> bool {
        let provider =
            |failure: &Self| failure.provider.as_ref().map(|provider| provider.name.clone());
        let alike = match (&self.cause, &other.cause) {
            (Cause::UndefinedSymbol { .. }, Cause::UndefinedSymbol { .. })
            | (Cause::MissingVersion { .. }, Cause::MissingVersion { .. }) => {
                provider(self) == provider(other)
            }
            (ours, theirs) => ours == theirs,
        };
        alike
            && (&self.component, &self.build, &self.file.package)
                == (&other.component, &other.build, &other.file.package)
    }
}

pub(super) fn explain(
    root: Root,
    fault: Fault,
    process: &Process,
    records: &Records,
) -> LoadFailure {
    let inquiry = Inquiry { process, records };
    let object = process.by_path(&fault.file);
    let (cause, provider, intruder) = match fault.problem {
        Problem::Damaged(error) => (Cause::Damaged(error.to_string()), None, None),
        Problem::MissingLibrary(name) => (inquiry.missing_library(name), None, None),
        Problem::MissingVersion(need) => inquiry.missing_version(&need),
        Problem::UndefinedSymbols(symbols) => inquiry.undefined_symbols(object, &symbols),
    };
    LoadFailure {
        component: root.component.into(),
        build: root.build.map(Into::into),
        file: records.describe(&fault.file),
        cause,
        provider: provider
            .map(|object| Provider { name: name_of(object), file: records.describe(&object.path) }),
        // The failing file may itself be the stranger, at odds with the wheels around it.
        intruder: intruder.or_else(|| self::intruder(object?, records)),
    }
}

/// `object`, if a variable put it before a wheel's library of its name.
pub(super) fn intruder(object: &Object, records: &Records) -> Option<Intruder> {
    let variable = object.route.variable()?;
    let copies = records.files_named(&name_of(object));
    let real = object.path.canonicalize().ok();
    // Wheels bundle common libraries such as libgomp, which any copy can stand in for.
    let is_exclusive = |file: &InstalledFile| {
        file.path.starts_with("nvidia/") || is_torch_library(&name_of(object))
    };
    let hides = copies
        .iter()
        .map(|path| records.describe(path))
        .find(|file| !file.altered && is_exclusive(file))?;
    let foreign = !copies.iter().any(|copy| copy.canonicalize().ok() == real);
    foreign.then(|| Intruder {
        variable: variable.into(),
        path: text::of_path(&object.path),
        hides,
    })
}

type Explained<'a> = (Cause, Option<&'a Object>, Option<Intruder>);

struct Inquiry<'a> {
    process: &'a Process,
    records: &'a Records<'a>,
}

impl<'a> Inquiry<'a> {
    fn missing_library(&self, name: String) -> Cause {
        let listed =
            self.records.files_named(&name).into_iter().map(|path| self.records.describe(&path));
        let mut mapped = self.process.objects().iter().map(name_of);
        Cause::MissingLibrary {
            listed: listed.max_by_key(|file| (file.altered, file.path.starts_with("nvidia/"))),
            other_version: mapped.find(|other| library_stem(other) == library_stem(&name)),
            name,
        }
    }

    fn missing_version(&self, need: &VersionNeed) -> Explained<'a> {
        let provider = self.process.by_name(&need.library);
        let series = |version: &str| {
            version.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').to_owned()
        };
        let numbers = |version: &&String| {
            version.split(['_', '.']).filter_map(|part| part.parse().ok()).collect::<Vec<u32>>()
        };
        let defined =
            provider.into_iter().flat_map(|provider| provider.library.linkage.versions.values());
        let newest = defined
            .filter(|version| series(version) == series(&need.name))
            .max_by_key(numbers)
            .cloned();
        let intruder = provider.and_then(|provider| {
            self.hiding(provider, |copy| {
                copy.linkage.versions.values().any(|version| *version == need.name)
            })
        });
        (Cause::MissingVersion { version: need.name.clone(), newest }, provider, intruder)
    }

    fn undefined_symbols(&self, object: Option<&Object>, symbols: &[Undefined]) -> Explained<'a> {
        // The symbol that tells most: torch's, and of those one that shows the string ABI.
        let telling = |undefined: &&Undefined| {
            let of_torch = symbol::is_torch(&undefined.name);
            std::cmp::Reverse((of_torch, of_torch && symbol::string_abi(&undefined.name).is_some()))
        };
        let Undefined { name, version } =
            symbols.iter().take(200).min_by_key(telling).unwrap_or(&symbols[0]);
        let import = Import::new(name.clone().into(), version.as_ref(), 0);
        let needed = object.into_iter().flat_map(|object| &object.library.linkage.needed);
        let needed: Vec<&Object> =
            needed.filter_map(|library| self.process.by_name(library)).collect();

        let hidden = needed.iter().find_map(|&library| {
            Some((library, self.hiding(library, |copy| copy.defines(&import).unwrap_or(false))?))
        });
        let near = symbol::is_torch(name).then(|| self.near_match(name)).flatten();
        let provider = (hidden.as_ref().map(|(library, _)| *library))
            .or(near.as_ref().map(|(library, _)| *library))
            .or_else(|| self.process.by_name(&version.as_ref()?.library))
            .or_else(|| named_for(name, &needed));
        let cause = Cause::UndefinedSymbol {
            symbol: name.clone(),
            others: symbols.len() - 1,
            near: near.map(|(_, name)| name),
        };
        (cause, provider, hidden.map(|(_, intruder)| intruder))
    }

    /// `object` as an intruder, if a variable put it before a copy that `serves`.
    fn hiding(&self, object: &Object, serves: impl Fn(&Library<File>) -> bool) -> Option<Intruder> {
        let variable = object.route.variable()?;
        let name = name_of(object);
        let read = |path: &Path| Library::read(open_file(path).ok()?).ok();
        let mut copies =
            self.records.files_named(&name).into_iter().chain(self.process.search.system(&name));
        let hidden = copies.find(|path| read(path).is_some_and(|copy| serves(&copy)))?;
        Some(Intruder {
            variable: variable.into(),
            path: text::of_path(&object.path),
            hides: self.records.describe(&hidden),
        })
    }

    /// torch's export with the same qualified name and the most similar parameters.
    fn near_match(&self, wanted: &str) -> Option<(&'a Object, String)> {
        let function = symbol::function_name(wanted);
        let longest = function
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .max_by_key(|word| word.len())?;
        let fragment = format!("{}{longest}", longest.len());
        let libraries =
            self.process.objects().iter().filter(|object| is_torch_library(&name_of(object)));
        let exports = libraries.flat_map(|object| {
            object
                .library
                .exports_containing(&fragment)
                .unwrap_or_default()
                .into_iter()
                .map(move |name| (object, name))
        });
        exports
            .filter(|(_, name)| symbol::function_name(name) == function)
            .min_by_key(|(_, name)| strsim::levenshtein(name, wanted))
    }
}

/// The library that a C symbol is named for: libnccl for `ncclCommRegister`, libcuda for `cuInit`.
fn named_for<'a>(symbol: &str, libraries: &[&'a Object]) -> Option<&'a Object> {
    let lower = symbol.trim_start_matches('_').to_ascii_lowercase();
    let prefix = |object: &Object| match library_stem(&name_of(object))
        .trim_start_matches("lib")
        .to_ascii_lowercase()
    {
        driver
            if driver == "cuda" && symbol.as_bytes().get(2).is_some_and(u8::is_ascii_uppercase) =>
        {
            "cu".into()
        }
        runtime if runtime == "cudart" => "cuda".into(),
        stem => {
            stem.split(['_', '-']).next().filter(|word| word.len() > 3).unwrap_or("?").to_owned()
        }
    };
    libraries
        .iter()
        .copied()
        .filter(|object| lower.starts_with(&prefix(object)))
        .max_by_key(|object| prefix(object).len())
}

fn name_of(object: &Object) -> String {
    let file_name = || object.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    object.library.linkage.soname.clone().unwrap_or_else(file_name)
}
