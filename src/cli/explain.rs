use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::output::{self, Output};
use super::{doctor, flags};
use crate::formats::text;
use crate::logs::{self, Live, Reading};
use crate::report::{Format, Page, Platform, Report, Status};
use crate::request::Purpose;
use crate::{catalog, survey, words};

#[derive(clap::Args)]
pub struct Args {
    /// A finding's id, a log file, or - for standard input
    #[arg(value_name = "ID|FILE|-", required_unless_present = "list")]
    what: Option<PathBuf>,
    /// List the ids that have a page
    #[arg(long, conflicts_with = "what")]
    list: bool,
    /// Confirm the diagnosis against this interpreter or environment
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Confirm the diagnosis against a saved snapshot
    #[arg(long, value_name = "FILE", conflicts_with = "python")]
    from: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> Result<Status> {
    let Some(what) = args.what.as_deref() else { return list_pages(args.output.format) };
    if let Some(page) = what.to_str().and_then(|word| catalog::page(bare_id(word))) {
        return show_page(page, args.output.format);
    }
    let (name, log): (_, Box<dyn Read>) = if what == Path::new("-") {
        ("standard input".into(), Box::new(io::stdin().lock()))
    } else {
        (text::of_path(what), Box::new(open(what)?))
    };
    let reading = read(log).with_context(|| format!("cannot read {name}"))?;

    let mut request = flags::resolve(&[])?;
    let (platform, live) = match args.python.as_ref().or(args.from.as_ref()) {
        Some(named) => {
            request.python.clone_from(&args.python);
            request.from.clone_from(&args.from);
            request.intent.python_named = args.python.is_some();
            request.intent.purpose = logs::concerns_build(&reading).then_some(Purpose::Build);
            let (snapshot, doctor) = doctor::examine("doctor", &request)?;
            let live =
                Live { name: text::of_path(named), doctor: doctor.conclude(&request.policy) };
            (snapshot.platform(), Some(live))
        }
        None => {
            let host = survey::host::survey();
            (
                Platform { manager: host.package_manager, root: host.root, ..Platform::default() },
                None,
            )
        }
    };
    let mut report = Report::new("explain", platform);
    logs::report(&name, &reading, live.as_ref(), args.output.verbose, &mut report);
    args.output.emit(&report.conclude(&request.policy))
}

/// The id in `error[gpu.none]:`, as it is copied from a report.
fn bare_id(word: &str) -> &str {
    let inside =
        word.trim_end_matches(':').strip_suffix(']').and_then(|start| start.split_once('['));
    inside.map_or(word, |(_, id)| id)
}

fn open(path: &Path) -> Result<File> {
    let name = text::of_path(path);
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !name.contains('/') => {
            let nearest = words::nearest(&name, catalog::pages().map(|page| page.id));
            let hint = nearest.map(|id| format!("; did you mean {id}?")).unwrap_or_default();
            bail!("{name} is neither a file nor a finding's id{hint}")
        }
        opened => opened.with_context(|| format!("cannot read {name}")),
    }
}

fn read(log: impl Read) -> Result<Reading> {
    const PACKED: [&[u8]; 4] = [b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"];
    let mut log = BufReader::new(log);
    let start = log.fill_buf()?;
    ensure!(
        !PACKED.iter().any(|magic| start.starts_with(magic)),
        "it is compressed; unpack it, or pipe it into `kt explain -`"
    );
    Ok(logs::scan(text::decoding(log))?)
}

fn show_page(page: &Page, format: Format) -> Result<Status> {
    let Page { id, summary, explanation, .. } = page;
    let sources = logs::sources_of(id);
    let shown = if format == Format::Json {
        let page =
            json!({"id": id, "summary": summary, "explanation": explanation, "sources": sources});
        format!(
            "{:#}\n",
            json!({"schema": 1, "status": Status::Ready, "findings": [], "page": page})
        )
    } else {
        let width = output::terminal_style(false).width.unwrap_or(usize::MAX).min(100);
        let reports: String = sources.iter().map(|source| format!("- {source}\n")).collect();
        let heading = if sources.is_empty() { "" } else { "\nReported in:\n" };
        format!("{id}: {summary}\n\n{}\n{heading}{reports}", textwrap::fill(explanation, width))
    };
    output::print(&shown)?;
    Ok(Status::Ready)
}

fn list_pages(format: Format) -> Result<Status> {
    let mut pages: Vec<_> = catalog::pages().collect();
    pages.sort_by_key(|page| page.id);
    let shown = if format == Format::Json {
        let pages: Vec<_> =
            pages.iter().map(|page| json!({"id": page.id, "summary": page.summary})).collect();
        format!(
            "{:#}\n",
            json!({"schema": 1, "status": Status::Ready, "findings": [], "pages": pages})
        )
    } else {
        let width = pages.iter().map(|page| page.id.len()).max().unwrap_or(0);
        pages.iter().map(|page| format!("{:width$}  {}\n", page.id, page.summary)).collect()
    };
    output::print(&shown)?;
    Ok(Status::Ready)
}
