//! kt-kernel installs a `kt` of its own, and its tutorials use commands that we do not have.

use std::ffi::OsString;

use anyhow::{Result, bail};

use crate::report::shell_word;

const COMMANDS: [&str; 7] = ["chat", "model", "quant", "sft", "config", "edit", "microbench"];

pub fn refuse_its_commands(arguments: &[OsString]) -> Result<()> {
    let words: Vec<_> =
        arguments.iter().skip(1).take(2).map(|word| word.to_string_lossy()).collect();
    let command = match &words[..] {
        [first, ..] if COMMANDS.contains(&&**first) => first.to_string(),
        [first, model] if first == "run" && !model.starts_with('-') => {
            format!("run {}", shell_word(model))
        }
        _ => return Ok(()),
    };
    bail!(
        "`kt {command}` belongs to upstream's kt, the command that kt-kernel installs; in that \
         environment, run `python -m kt_kernel.cli.main {command}`"
    )
}
