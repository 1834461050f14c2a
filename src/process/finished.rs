use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use serde::de::DeserializeOwned;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Exited(i32),
    Signalled(i32),
    TimedOut(Duration),
}

impl From<ExitStatus> for End {
    fn from(status: ExitStatus) -> Self {
        status.signal().map_or_else(|| Self::Exited(status.code().unwrap_or(-1)), Self::Signalled)
    }
}

/// Completes a sentence whose subject is the program.
impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exited(status) => write!(f, "exited with status {status}"),
            Self::Signalled(number) => match signal_hook::low_level::signal_name(number) {
                Some(name) => write!(f, "was killed by {name}"),
                None => write!(f, "was killed by signal {number}"),
            },
            Self::TimedOut(deadline) => write!(f, "did not finish within {deadline:.0?}"),
        }
    }
}

#[derive(Debug)]
pub struct Finished {
    pub end: End,
    pub stdout: String,
    pub stderr: String,
    pub(super) reply_lines: Vec<u8>,
}

impl Finished {
    pub fn succeeded(&self) -> bool {
        self.end == End::Exited(0)
    }

    /// The replies that were written whole, however the child ended.
    pub fn replies<T: DeserializeOwned>(&self) -> Vec<T> {
        let lines = self.reply_lines.split_inclusive(|&byte| byte == b'\n');
        lines
            .filter(|line| line.ends_with(b"\n"))
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect()
    }

    /// The last reply, or why there is none.
    pub fn reply<T: DeserializeOwned>(&self) -> Result<T, String> {
        self.replies().pop().ok_or_else(|| match self.end {
            End::Exited(0) => "ended without an answer".into(),
            _ => self.failure(),
        })
    }

    /// How the child ended, with the last thing it said: `exited with status 1: No such file`.
    pub fn failure(&self) -> String {
        match self.stderr.lines().map(str::trim).rfind(|line| !line.is_empty()) {
            Some(line) => format!("{}: {line:.300}", self.end),
            None => self.end.to_string(),
        }
    }
}
