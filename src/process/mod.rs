//! Child processes with a deadline, capped output and a reply channel of their own.
//!
//! Foreign native code never runs in `kt` itself, so a crash or a hang is a fact to report.

mod capture;
mod cleanup;
mod finished;
mod sys;
pub mod worker;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use serde::Serialize;

pub use cleanup::{Scratch, clean_up_on_signals};
pub use finished::{End, Finished};

/// The descriptor on which a child writes its replies, one JSON value a line.
const REPLY_FD: i32 = 3;

/// Runs a program to its end, with nothing on its standard input.
pub fn run(command: &mut Command, deadline: Duration) -> io::Result<Finished> {
    supervise(command.stdin(Stdio::null()), deadline, &mut |_| {})
}

/// Runs a worker or a probe, with `request` as JSON on its standard input.
pub fn ask(
    command: &mut Command,
    request: &impl Serialize,
    deadline: Duration,
) -> io::Result<Finished> {
    ask_watching(command, request, deadline, |_: serde::de::IgnoredAny| {})
}

/// As `ask`, and hands each reply to `on_reply` as it arrives.
pub fn ask_watching<R: serde::de::DeserializeOwned>(
    command: &mut Command,
    request: &impl Serialize,
    deadline: Duration,
    mut on_reply: impl FnMut(R),
) -> io::Result<Finished> {
    let mut input = File::from(memfd_create("request", MemfdFlags::CLOEXEC)?);
    input.write_all(&serde_json::to_vec(request)?)?;
    input.rewind()?;
    supervise(command.stdin(input), deadline, &mut |line| {
        if let Ok(reply) = serde_json::from_slice(line) {
            on_reply(reply);
        }
    })
}

/// A command that runs an embedded probe in the user's interpreter and writes no bytecode.
pub fn python(interpreter: impl AsRef<OsStr>, source: &str) -> Command {
    // `-c` puts the current folder on the path, where a stray json.py would be run. `-I` would
    // prevent that, but it also hides the PYTHONPATH and user site that a doctor must see.
    const START: &str = "import sys; sys.path[:] = [p for p in sys.path if p]; \
                         exec(compile(sys.argv.pop(1), '<kt probe>', 'exec'))";
    let mut command = Command::new(interpreter);
    command.args(["-B", "-c", START, source]).env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

/// `usual` times KT_TIMEOUT_SCALE, which slow machines raise and tests of hangs lower.
pub fn scaled(usual: Duration) -> Duration {
    let scale = std::env::var("KT_TIMEOUT_SCALE").ok().and_then(|text| text.parse::<f64>().ok());
    usual.mul_f64(scale.filter(|scale| *scale > 0.0).map_or(1.0, |scale| scale.min(1000.0)))
}

fn supervise(
    command: &mut Command,
    deadline: Duration,
    on_reply: &mut dyn FnMut(&[u8]),
) -> io::Result<Finished> {
    let (replies, reply_end) = io::pipe()?;
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    sys::prepare_child(command, &reply_end);
    let mut child = cleanup::Group::spawn(command)?;
    drop(reply_end);
    capture::until_end(&mut child, replies, scaled(deadline), on_reply)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, deadline_ms: u64) -> Finished {
        run(Command::new("sh").args(["-c", script]), Duration::from_millis(deadline_ms)).unwrap()
    }

    #[test]
    fn replies_are_apart_from_noise_and_survive_a_crash() {
        let finished = shell("echo noise; echo 7 >&3; printf 8 >&3; kill -ILL $$", 60_000);
        assert_eq!(finished.replies::<u32>(), [7]);
        assert_eq!(finished.stdout, "noise\n");
        assert_eq!(finished.end.to_string(), "was killed by SIGILL");
    }

    #[test]
    fn endless_output_is_capped_and_cut_off() {
        let finished = shell("yes", 300);
        assert!(matches!(finished.end, End::TimedOut(_)));
        assert!(finished.stdout.len() <= 3 * capture::OUTPUT_LIMIT);
    }

    #[test]
    fn a_grandchild_that_holds_the_pipes_is_not_waited_for() {
        assert_eq!(shell("sleep 600 & exit 4", 60_000).end, End::Exited(4));
    }
}
