//! Shell completions and the manual page, both made from the command line's definition.

use std::path::PathBuf;

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use super::output::print;
use crate::report::Status;

/// The name by which we were called, since the other may be upstream's or not installed.
fn our_name() -> &'static str {
    let called = std::env::args_os().next().map(PathBuf::from);
    if called.is_some_and(|path| path.ends_with("kt")) { "kt" } else { "kt-preflight" }
}

pub fn completions(mut cli: Command, shell: Shell) -> Result<Status> {
    // clap_complete's bash script completes no flag of a program with a hyphen in its name.
    let inner = if shell == Shell::Bash { our_name().replace('-', "") } else { our_name().into() };
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, &inner, &mut script);
    let script =
        String::from_utf8(script)?.replace(&format!(" {inner}\n"), &format!(" {}\n", our_name()));
    print(&script).map(|()| Status::Ready)
}

/// One page, with a section for each command.
pub fn man(cli: Command) -> Result<Status> {
    let cli = cli.name(our_name()).disable_help_subcommand(true);
    let mut page = Vec::new();
    let top = Man::new(cli.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    let mut page = String::from_utf8(page)?;
    for command in cli.get_subcommands() {
        let mut options = Vec::new();
        Man::new(command.clone()).render_options_section(&mut options)?;
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        let heading = format!(".SH \"{} {}\"\n{about}.", our_name(), command.get_name());
        let options = String::from_utf8(options)?;
        page += &format!("{heading}\n{}", options.replacen(".SH OPTIONS\n", "", 1));
    }
    let statuses = cli.get_after_help().map(ToString::to_string).unwrap_or_default();
    print(&format!("{page}.SH EXIT STATUS\n{statuses}\n")).map(|()| Status::Ready)
}
