//! The build of its extension that kt-kernel picks for this CPU, and what loading it shows.

use std::path::{Path, PathBuf};
use std::time::Duration;

use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::arch::Variant;
use crate::formats::text;
use crate::process::{self, End};
use crate::survey::Snapshot;
use crate::survey::integrity::{InstalledFile, Records};
use crate::survey::python::Python;

const PROBE: &str = include_str!("../../../probes/load_extension.py");
const DEADLINE: Duration = Duration::from_secs(20);
const SINGLE_BUILD: &str = "kt_kernel_ext.";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KtKernel {
    /// `None` if the package has no build that it would load here.
    pub file: Option<InstalledFile>,
    /// The least that the file needs of a CPU, where that can be told.
    pub variant: Option<Variant>,
    /// The builds that the package has; none if it has a single one.
    pub variants: Vec<Variant>,
    /// Whether the package refuses a build that is newer than the variant it was asked for.
    pub checks_variant: bool,
    pub trial: Trial,
    /// The kernel classes in the extension's `moe`.
    pub classes: Vec<String>,
}

/// How really loading the extension went.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trial {
    #[default]
    NotTried,
    Loaded,
    IllegalInstruction,
    Failed(String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    variant: Option<String>,
    classes: Vec<String>,
    error: Option<String>,
}

/// The file that `_cpu_detect.py` would load: the wanted variant, else the single build, else the
/// next variant down.
pub fn choose(package: &Path, snapshot: &Snapshot) -> Option<PathBuf> {
    let forced = snapshot.var("KT_KERNEL_CPU_VARIANT").and_then(|name| name.parse().ok());
    let wanted =
        forced.or_else(|| Variant::best(&snapshot.cpu.get()?.features)).unwrap_or(Variant::Avx2);
    let files = libraries(package);
    let of = |variant| files.iter().find(|name| variant_of(name) == Some(variant));
    let single = || files.iter().find(|name| name.starts_with(SINGLE_BUILD));
    let lower = || Variant::ALL.into_iter().rev().filter(|variant| *variant < wanted).find_map(of);
    of(wanted).or_else(single).or_else(lower).map(|name| package.join(name))
}

/// `records` is read only once the child has run, since the other threads are still gathering it.
pub fn survey<'a>(
    package: &Path,
    python: &Python,
    snapshot: &Snapshot,
    records: &impl std::ops::Deref<Target = Records<'a>>,
) -> Option<KtKernel> {
    let mut variants: Vec<_> =
        libraries(package).iter().filter_map(|name| variant_of(name)).collect();
    variants.sort();
    variants.dedup();
    let Some(path) = choose(package, snapshot) else {
        // Early releases import a top-level extension, which the import graph covers.
        return package
            .join("_cpu_detect.py")
            .exists()
            .then(|| KtKernel { variants, ..KtKernel::default() });
    };
    let mut command = python.probe(PROBE, &snapshot.vars);
    let finished = process::run(command.arg(&path), DEADLINE).ok();
    let answer = finished.as_ref().and_then(|finished| finished.reply::<Answer>().ok());
    let trial = match (&finished, &answer) {
        (None, _) => Trial::NotTried,
        (_, Some(answer)) => answer
            .error
            .as_ref()
            .map_or(Trial::Loaded, |error| Trial::Failed(format!("{error:.400}"))),
        (Some(finished), None) if finished.end == End::Signalled(libc::SIGILL) => {
            Trial::IllegalInstruction
        }
        (Some(finished), None) => Trial::Failed(format!("Python {}", finished.failure())),
    };
    let Answer { variant, classes, .. } = answer.unwrap_or_default();
    let by_name = variant_of(&path.file_name()?.to_string_lossy());
    let variant = by_name.or_else(|| variant?.parse().ok()).or_else(|| variant_by_contents(&path));
    let detector = text::read(package.join("_cpu_detect.py"), 1 << 20).unwrap_or_default();
    let checks_variant = detector.contains("_validate_loaded_variant(");
    Some(KtKernel {
        file: Some(records.describe(&path)),
        variant,
        variants,
        checks_variant,
        trial,
        classes,
    })
}

fn libraries(package: &Path) -> Vec<String> {
    let names = package
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<_> = names.filter(|name| name.ends_with(".so")).collect();
    names.sort();
    names
}

fn variant_of(file: &str) -> Option<Variant> {
    match file.strip_prefix("_kt_kernel_ext_")?.split('.').next()? {
        // Releases before 0.5 have one AVX-512 build.
        "avx512" => Some(Variant::Avx512Base),
        name => name.parse().ok(),
    }
}

/// The least that an unlabelled build needs, if that is more than AVX2.
fn variant_by_contents(path: &Path) -> Option<Variant> {
    const LIMIT: u64 = 256 << 20;
    // LDTILECFG, which AMX builds have twenty times or more and the others never.
    const LOAD_TILE_CONFIG: &[u8] = b"\xC4\xE2\x78\x49";
    path.metadata().ok().filter(|file| file.is_file() && file.len() < LIMIT)?;
    let bytes = std::fs::read(path).ok()?;
    // The AMXINT4 class, which itself needs no AMX, is compiled exactly when AVX-512 is allowed.
    memmem::find(&bytes, b"AMXInt4_MOE\0")?;
    let uses_tiles = memmem::find_iter(&bytes, LOAD_TILE_CONFIG).count() > 3;
    Some(if uses_tiles { Variant::Amx } else { Variant::Avx512Base })
}
