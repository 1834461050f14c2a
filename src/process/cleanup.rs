//! Children and scratch folders, which go away on every path out, Ctrl-C included.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tempfile::TempDir;

struct Live {
    groups: Vec<Pid>,
    folders: Vec<PathBuf>,
}

fn live() -> MutexGuard<'static, Live> {
    static LIVE: Mutex<Live> = Mutex::new(Live { groups: Vec::new(), folders: Vec::new() });
    LIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Polls for at most a second: a process stuck in a dead driver cannot be killed at all.
fn briefly_until(mut done: impl FnMut() -> bool) {
    for _ in 0..500 {
        if done() {
            return;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn clean_up_on_signals() -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    std::thread::Builder::new().stack_size(256 << 10).spawn(move || {
        let Some(signal) = signals.forever().next() else { return };
        // The lock is held to the end, so no other thread starts a child or reports a killed one.
        let live = live();
        for &group in &live.groups {
            let _ = kill_process_group(group, Signal::KILL);
        }
        briefly_until(|| live.groups.iter().all(|&group| test_kill_process_group(group).is_err()));
        for folder in &live.folders {
            // Another thread may still be writing into it.
            briefly_until(|| std::fs::remove_dir_all(folder).is_ok() || !folder.exists());
        }
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    })?;
    Ok(())
}

/// A child that leads its own process group.
pub struct Group {
    pub leader: Child,
}

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut live = live();
        let leader = command.spawn()?;
        live.groups.push(Pid::from_child(&leader));
        Ok(Self { leader })
    }

    pub fn kill(&mut self) {
        let group = Pid::from_child(&self.leader);
        let mut live = live();
        if let Some(index) = live.groups.iter().position(|&other| other == group) {
            live.groups.swap_remove(index);
            let _ = kill_process_group(group, Signal::KILL);
        }
        drop(live);
        briefly_until(|| !matches!(self.leader.try_wait(), Ok(None)));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A temporary folder.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> io::Result<Self> {
        Self::new_in(&std::env::temp_dir())
    }

    pub fn new_in(parent: &Path) -> io::Result<Self> {
        let mut live = live();
        let folder = TempDir::with_prefix_in("kt-scratch-", parent)?;
        live.folders.push(folder.path().to_owned());
        Ok(Self(folder))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut live = live();
        // Removed under the lock, so that a signal cannot end us half-way.
        let _ = std::fs::remove_dir_all(self.path());
        live.folders.retain(|folder| folder != self.path());
    }
}
