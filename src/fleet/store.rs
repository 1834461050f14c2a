//! The snapshot file. docs/formats.md states its promise.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Mask;
use crate::formats::text;
use crate::survey::Snapshot;

const SCHEMA: u32 = 1;
const SIZE_LIMIT: u64 = 16 << 20;

#[derive(Serialize)]
struct Stored<'a> {
    schema: u32,
    kt: &'a str,
    #[serde(flatten)]
    snapshot: &'a Snapshot,
}

#[derive(Deserialize)]
struct Header {
    schema: Option<u32>,
    findings: Option<IgnoredAny>,
    host: Option<IgnoredAny>,
    cpu: Option<IgnoredAny>,
    gpu: Option<IgnoredAny>,
    python: Option<IgnoredAny>,
}

pub fn load(path: &Path) -> Result<Snapshot> {
    let read = || parse(unfenced(&text::read(path, SIZE_LIMIT)?));
    read().with_context(|| format!("cannot read the snapshot {}", path.display()))
}

/// Snapshots are pasted into issues, and come back with their Markdown fence.
fn unfenced(text: &str) -> &str {
    let inside = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inside.map_or(text, |inside| inside.trim_start_matches("json"))
}

fn parse(text: &str) -> Result<Snapshot> {
    let header: Header = serde_json::from_str(text).context("it is not a whole JSON object")?;
    ensure!(header.findings.is_none(), "it is a report; `kt doctor --save FILE` writes a snapshot");
    match (header.schema, header.host.or(header.cpu).or(header.gpu).or(header.python)) {
        (Some(SCHEMA), Some(_)) => Ok(serde_json::from_str(text)?),
        (Some(schema), _) if schema > SCHEMA => {
            bail!("a later kt wrote it (schema {schema}); upgrade this one")
        }
        _ => bail!("it is not a snapshot; `kt doctor --save FILE` writes one"),
    }
}

/// Writes the snapshot, masked. `{host}` and `{node}` in the name are filled in.
pub fn save(snapshot: &Snapshot, pattern: &Path) -> Result<()> {
    let stored = Stored { schema: SCHEMA, kt: env!("CARGO_PKG_VERSION"), snapshot };
    let mut document = serde_json::to_value(stored)?;
    Mask::of_this_machine(snapshot).json(&mut document);
    let path = named(pattern, &sysinfo::System::host_name().unwrap_or_default());
    write_whole(&path, &format!("{document:#}\n"))
}

fn named(pattern: &Path, host: &str) -> PathBuf {
    let node: String = Sha256::digest(host)[..4].iter().map(|byte| format!("{byte:02x}")).collect();
    let fill = |name: &str| {
        name.replace("{node}", &node).replace("{host}", &host.replace('/', "-")).into()
    };
    pattern.to_str().map_or_else(|| pattern.to_owned(), fill)
}

/// Writes a file so that a failure leaves what was there before.
pub fn write_whole(path: &Path, content: &str) -> Result<()> {
    let write = || -> std::io::Result<()> {
        // Renaming would replace a link, or a device such as /dev/stdout, instead of writing to it.
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return std::fs::write(path, content);
        }
        let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
        std::fs::create_dir_all(&folder)?;
        let readable = std::fs::Permissions::from_mode(0o666);
        let mut draft = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
        draft.write_all(content.as_bytes())?;
        draft.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
