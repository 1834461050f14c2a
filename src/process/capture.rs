//! Reads a child's three pipes until it ends or its time is up.

use std::io::{self, PipeReader};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::cleanup::Group;
use super::{End, Finished};

/// Of standard output and error, this much is kept from the start and at least as much from the end.
pub const OUTPUT_LIMIT: usize = 256 << 10;
const REPLY_LIMIT: usize = 256 << 20;
const CHUNK: usize = 64 << 10;

struct Stream {
    pipe: Option<OwnedFd>,
    bytes: Vec<u8>,
    limit: usize,
}

impl Stream {
    fn new(pipe: Option<impl Into<OwnedFd>>, limit: usize) -> Self {
        Self { pipe: pipe.map(Into::into), bytes: Vec::new(), limit }
    }

    fn read_once(&mut self) {
        let Some(pipe) = &self.pipe else { return };
        let mut chunk = [0; CHUNK];
        match rustix::io::read(pipe, &mut chunk) {
            Ok(count @ 1..) => self.bytes.extend_from_slice(&chunk[..count]),
            Err(rustix::io::Errno::INTR) => {}
            _ => self.pipe = None,
        }
        if self.bytes.len() > 3 * self.limit {
            self.bytes.drain(self.limit..2 * self.limit);
        }
    }
}

/// Waits up to `patience` for output, and says whether any pipe had news.
fn pump(streams: &mut [Stream; 3], patience: Duration) -> io::Result<bool> {
    let mut open: Vec<_> = streams.iter_mut().filter(|stream| stream.pipe.is_some()).collect();
    let pipes = open.iter().flat_map(|stream| &stream.pipe);
    let mut polled: Vec<_> = pipes.map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
    // With every pipe closed the exit is imminent, and nothing would wake the poll for it.
    let patience = if polled.is_empty() { patience / 50 } else { patience };
    let timeout = Timespec { tv_sec: 0, tv_nsec: patience.subsec_nanos().into() };
    rustix::io::retry_on_intr(|| poll(&mut polled, Some(&timeout)))?;
    let ready: Vec<_> = polled.iter().map(|pipe| !pipe.revents().is_empty()).collect();
    for (stream, _) in open.iter_mut().zip(&ready).filter(|(_, ready)| **ready) {
        stream.read_once();
    }
    Ok(ready.contains(&true))
}

pub fn until_end(
    group: &mut Group,
    replies: PipeReader,
    deadline: Duration,
    on_reply: &mut dyn FnMut(&[u8]),
) -> io::Result<Finished> {
    let started = Instant::now();
    let mut streams = [
        Stream::new(group.leader.stdout.take(), OUTPUT_LIMIT),
        Stream::new(group.leader.stderr.take(), OUTPUT_LIMIT),
        Stream::new(Some(replies), REPLY_LIMIT),
    ];
    let (mut line_start, mut scanned) = (0, 0);
    let mut deliver = |bytes: &[u8]| {
        for offset in memchr::memchr_iter(b'\n', bytes.get(scanned..).unwrap_or_default()) {
            on_reply(bytes.get(line_start..scanned + offset).unwrap_or_default());
            line_start = scanned + offset + 1;
        }
        scanned = bytes.len();
    };
    let end = loop {
        pump(&mut streams, Duration::from_millis(20))?;
        deliver(&streams[2].bytes);
        if let Some(status) = group.leader.try_wait()? {
            break End::from(status);
        }
        if started.elapsed() > deadline {
            break End::TimedOut(deadline);
        }
    };
    group.kill();
    // Bounded, since a process that left the group could write for ever.
    for _ in 0..64 {
        if !pump(&mut streams, Duration::ZERO)? {
            break;
        }
    }
    deliver(&streams[2].bytes);
    let [stdout, stderr, replies] = streams.map(|stream| stream.bytes);
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    Ok(Finished { end, stdout: text(stdout), stderr: text(stderr), reply_lines: replies })
}
