//! The system calls around a child's start.

use std::fs::File;
use std::io::{self, PipeWriter};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::REPLY_FD;

/// Gives the child its reply channel, and has it die with us and leave no core file.
pub fn prepare_child(command: &mut Command, reply_end: &PipeWriter) {
    let source = reply_end.as_raw_fd();
    let no_core = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: between fork and exec the closure makes only async-signal-safe system calls.
    unsafe {
        command.pre_exec(move || {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::setrlimit(libc::RLIMIT_CORE, &no_core);
            // dup2 leaves close-on-exec set when the two descriptors are the same.
            if libc::dup2(source, REPLY_FD) < 0 || libc::fcntl(REPLY_FD, libc::F_SETFD, 0) < 0 {
                return Err(io::Error::last_os_error());
            }
            Ok(())
        });
    }
}

/// A worker's end of the reply channel.
pub fn reply_channel() -> ManuallyDrop<File> {
    // SAFETY: `prepare_child` opened this descriptor for the worker, and it is never closed.
    ManuallyDrop::new(unsafe { File::from_raw_fd(REPLY_FD) })
}
