//! kt.toml: a project's settings, which flags override.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use crate::arch::parse_targets;
use crate::formats::text;
use crate::report::{Severity, Waiver};
use crate::request::{LaunchSource, Purpose, Request, Requirement};
use crate::{catalog, words};

pub const FILE_NAME: &str = "kt.toml";
const SCHEMA: i64 = 1;
const SIZE_LIMIT: u64 = 1 << 20;

#[rustfmt::skip]
const KEYS: [&str; 14] = [
    "schema", "python", "arch", "for", "source", "deep", "model", "method", "launch", "launch-file",
    "artifacts", "fail-on", "require", "waive",
];
const WAIVER_KEYS: [&str; 3] = ["id", "subject", "reason"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Settings {
    python: Option<PathBuf>,
    arch: Option<Words>,
    #[serde(rename = "for")]
    purpose: Option<Purpose>,
    source: Option<PathBuf>,
    deep: bool,
    model: Option<PathBuf>,
    method: Option<String>,
    launch: Option<Words>,
    launch_file: Option<PathBuf>,
    artifacts: Option<PathBuf>,
    fail_on: Option<Severity>,
    require: Option<Words>,
    waive: Vec<Waiver>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a quoted string, or a list of them")]
enum Words {
    One(String),
    Many(Vec<String>),
}

fn words_of(value: Option<Words>) -> Vec<String> {
    match value {
        Some(Words::One(word)) => vec![word],
        Some(Words::Many(words)) => words,
        None => Vec::new(),
    }
}

pub fn load(path: &Path) -> Result<Request> {
    let read = || parse(&text::read(path, SIZE_LIMIT)?, path.parent().unwrap_or(Path::new("")));
    read().with_context(|| path.display().to_string())
}

fn parse(text: &str, folder: &Path) -> Result<Request> {
    let table: toml::Table = text.parse()?;
    if let Some(schema) = table.get("schema") {
        ensure!(
            schema.as_integer() == Some(SCHEMA),
            "this kt reads schema = {SCHEMA}, not {schema}"
        );
    }
    refuse_unknown(&table, &KEYS, "")?;
    let waivers = table.get("waive").and_then(toml::Value::as_array).into_iter().flatten();
    for waiver in waivers.filter_map(toml::Value::as_table) {
        refuse_unknown(waiver, &WAIVER_KEYS, " in [[waive]]")?;
    }
    request(toml::from_str(text)?, folder)
}

fn refuse_unknown(table: &toml::Table, known: &[&str], place: &str) -> Result<()> {
    let Some(key) = table.keys().find(|key| !known.contains(&key.as_str())) else { return Ok(()) };
    if KEYS.contains(&key.as_str()) {
        bail!("`{key}` stands{place}; move it above the first one");
    }
    match words::nearest(&key.to_lowercase(), known.iter().copied()) {
        Some(near) => bail!("unknown key `{key}`{place}; did you mean `{near}`?"),
        None => bail!("unknown key `{key}`{place}; the keys are {}", words::list(known)),
    }
}

fn request(settings: Settings, folder: &Path) -> Result<Request> {
    let beside = |path: PathBuf| match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    };
    // `python3.11` and `Qwen/Qwen3-30B-A3B` are names, unless there is such a file.
    let path_or_name =
        |name: PathBuf| Some(beside(name.clone())).filter(|path| path.exists()).unwrap_or(name);
    ensure!(
        settings.launch.is_none() || settings.launch_file.is_none(),
        "give `launch` or `launch-file`, not both"
    );
    ensure!(settings.fail_on != Some(Severity::Note), "`fail-on` is \"error\" or \"warning\"");

    let launch = settings.launch.map(|launch| LaunchSource::Words(words_of(Some(launch))));
    let mut request = Request {
        python: settings.python.map(path_or_name),
        model: settings.model.map(path_or_name),
        launch: launch.or(settings.launch_file.map(beside).map(LaunchSource::File)),
        source: settings.source.map(beside),
        artifacts: settings.artifacts.map(beside),
        deep: settings.deep,
        ..Request::default()
    };
    request.intent.purpose = settings.purpose.or(request.source.as_ref().map(|_| Purpose::Build));
    request.intent.targets =
        parse_targets(&words_of(settings.arch)).map_err(|why| anyhow!("`arch`: {why}"))?;
    request.intent.method = settings.method;
    request.intent.require = requirements(&words_of(settings.require))?;
    request.policy.fail_on_warning = settings.fail_on == Some(Severity::Warning);
    request.policy.waivers = settings.waive.into_iter().map(checked).collect::<Result<_>>()?;
    Ok(request)
}

fn requirements(lists: &[String]) -> Result<Vec<Requirement>> {
    let read = |name: &str| {
        clap::ValueEnum::from_str(name.trim(), true)
            .map_err(|_| anyhow!("`require` takes \"gpu\" and \"install\", not \"{name}\""))
    };
    lists.iter().flat_map(|list| list.split(',')).map(read).collect()
}

fn checked(mut waiver: Waiver) -> Result<Waiver> {
    ensure!(!waiver.reason.trim().is_empty(), "the waiver of {} needs a reason", waiver.id);
    if catalog::page(&waiver.id).is_none() {
        let near = words::nearest(&waiver.id, catalog::pages().map(|page| page.id));
        let hint = near.map(|id| format!("; the nearest is {id}")).unwrap_or_default();
        waiver.unknown = Some(format!("no check has this id{hint}"));
    }
    Ok(waiver)
}
