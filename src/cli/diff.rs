use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::output::Output;
use crate::fleet::diff::{self, Group};
use crate::report::{Area, Block, Platform, Policy, Report, Status};
use crate::words::{count, list_some};

#[derive(clap::Args)]
pub struct Args {
    /// Files written by --save, or folders of them
    #[arg(required = true, value_name = "SNAPSHOT")]
    snapshots: Vec<PathBuf>,
    /// With `warning`, exit 1 when the machines differ
    #[arg(long, value_name = "SEVERITY")]
    fail_on: Option<super::flags::FailOn>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> Result<Status> {
    let paths = expand(&args.snapshots)?;
    ensure!(paths.len() > 1, "kt diff needs at least two snapshots");
    let groups = diff::compare(&paths)?;

    let mut report = Report::new("diff", Platform::default());
    let shown = if args.output.verbose { usize::MAX } else { 4 };
    let names = |group: &Group| list_some(&group.machines, shown);
    let machines = count(paths.len(), "machine");
    report.summarise(
        Area::Fleet,
        match groups.len() {
            1 => format!("{machines}, all alike"),
            kinds => format!("{machines} in {kinds} groups; the baseline is {}", names(&groups[0])),
        },
    );
    for group in &groups[1..] {
        report.show(table(&names(group), group));
    }
    report.record(&diff::DIFFERS, diff::outcome(&groups));
    report.attach("groups", &groups);
    let fail_on_warning = args.fail_on == Some(super::flags::FailOn::Warning);
    args.output.emit(&report.conclude(&Policy { fail_on_warning, ..Policy::default() }))
}

fn table(names: &str, group: &Group) -> Block {
    let shown = |value: &Option<String>| value.clone().unwrap_or_else(|| "-".into());
    let rows =
        group.differences.iter().map(|d| vec![d.fact.clone(), shown(&d.baseline), shown(&d.value)]);
    Block::Table {
        title: format!("{names}:"),
        header: ["", "baseline", "here"].map(String::from).to_vec(),
        rows: rows.collect(),
    }
}

fn expand(given: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for path in given {
        if !path.is_dir() {
            paths.push(path.clone());
            continue;
        }
        let entries = path.read_dir().with_context(|| format!("cannot list {}", path.display()))?;
        let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
        files.sort();
        paths.extend(files);
    }
    Ok(paths)
}
