use std::collections::BTreeMap;

use anyhow::Result;

use super::flags;
use super::output::{Output, print};
use crate::checks::packages;
use crate::report::{Block, Format, Platform, Policy, Report, Status, printable};
use crate::survey;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    python: flags::Python,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    config: flags::Config,
}

pub fn run(args: &Args) -> Result<Status> {
    let snapshot = survey::machine(&flags::resolve(&[&args.config, &args.python])?)?;
    let mut versions = vec![("kt", env!("CARGO_PKG_VERSION"))];
    if let Some(python) = snapshot.python.get() {
        versions.push(("python", &python.version));
        versions.extend(packages::stack(python).map(|package| (&*package.name, &*package.version)));
    }
    let driver = snapshot.gpu.get().and_then(|gpu| gpu.driver.as_ref());
    versions.extend(driver.map(|driver| ("nvidia-driver", &*driver.version)));

    let lines: Vec<_> =
        versions.iter().map(|(name, version)| printable(&format!("{name} {version}"))).collect();
    let mut report = Report::new("version", Platform::default());
    report.attach("versions", BTreeMap::from_iter(versions));
    report.show(Block::Lines { title: "Versions".into(), lines: lines.clone() });
    let verdict = report.conclude(&Policy::default());
    if args.output.format != Format::Table {
        return args.output.emit(&verdict);
    }
    print(&(lines.join("\n") + "\n"))?;
    args.output.write_files(&verdict).map(|()| Status::Ready)
}
