//! Workers: `kt` started again as its own child, to run code that may crash or hang.

use std::io::{self, Write};
use std::process::Command;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The first argument of a worker. It is no part of the interface.
pub const ARGUMENT: &str = "__worker";

#[derive(Clone, Copy)]
pub struct Worker {
    pub name: &'static str,
    pub serve: fn() -> anyhow::Result<()>,
}

impl Worker {
    /// The command to hand to `process::ask`.
    pub fn command(self) -> io::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args([ARGUMENT, self.name]);
        Ok(command)
    }
}

/// In a worker: what the parent asked.
pub fn request<T: DeserializeOwned>() -> io::Result<T> {
    Ok(serde_json::from_reader(io::stdin().lock())?)
}

/// In a worker: sends one reply. Those sent before a crash still arrive.
pub fn reply(value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    super::sys::reply_channel().write_all(&line)
}
