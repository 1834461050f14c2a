use anyhow::Result;
use serde_json::json;

use super::{flags, output};
use crate::buildenv::{Configuration, Shell};
use crate::report::{Status, printable};
use crate::request::Purpose;
use crate::survey;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// Lines in the syntax of --shell
    #[default]
    #[value(alias = "table")]
    Shell,
    Json,
}

#[derive(clap::Args)]
#[command(after_help = "To use them: eval \"$(kt env)\"")]
pub struct Args {
    #[command(flatten)]
    python: flags::Python,
    #[command(flatten)]
    arch: flags::Arch,
    #[command(flatten)]
    saved: flags::Saved,
    /// The syntax of the lines
    #[arg(long, value_enum, default_value_t)]
    shell: Shell,
    /// The format on standard output
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    config: flags::Config,
}

pub fn run(args: &Args) -> Result<Status> {
    let request = flags::resolve(&[&args.config, &args.saved, &args.python, &args.arch])?;
    let mut snapshot = match request.from {
        Some(_) => super::doctor::snapshot(&request)?,
        None => survey::machine(&request)?,
    };
    snapshot.intent.purpose = Some(Purpose::Build);
    if request.from.is_none() {
        snapshot.toolchain = survey::Fact::Present(survey::toolchain::inventory(&snapshot));
    }
    let mut configuration = Configuration::of(&snapshot);
    if configuration.variables.iter().any(|variable| variable.value.contains("/home/USER")) {
        configuration.remarks.push("the snapshot hides the home folder: replace /home/USER".into());
    }

    let Configuration { variables, remarks } = &configuration;
    output::print(&match args.format {
        Format::Shell => args.shell.script(&configuration)?,
        Format::Json => {
            let (status, findings) = (Status::Ready, json!([]));
            let report = json!({
                "schema": 1, "command": "env", "status": status, "findings": findings,
                "variables": variables, "remarks": remarks,
            });
            format!("{report:#}\n")
        }
    })?;
    // Under `eval` nobody sees the comments.
    if args.format == Format::Shell && !console::user_attended() {
        remarks.iter().for_each(|remark| output::tell(&format!("note: {}", printable(remark))));
    }
    Ok(Status::Ready)
}
