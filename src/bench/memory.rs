//! How fast threads can read memory: the limit of decoding.

use std::arch::asm;
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

const PASSES: usize = 96;
/// What a thread reads in one pass: little enough that some pass is never interrupted.
const PASS_BYTES: usize = 24 << 20;
const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// In GB/s: the best of many passes, which cycle through `bytes` shared out among the threads.
pub fn read_bandwidth(threads: usize, bytes: usize) -> f64 {
    let share = (bytes / threads).max(1).next_multiple_of(PASS_BYTES);
    let start_together = Barrier::new(threads);
    let read = || {
        // Written by the thread that reads it, so that it lies on that thread's NUMA node.
        let buffer = huge_buffer(share);
        let mut pieces = buffer.chunks_exact(PASS_BYTES).cycle();
        [(); PASSES].map(|()| {
            let piece = pieces.next().unwrap_or_default();
            start_together.wait();
            let started = Instant::now();
            touch_every_line(piece);
            (started, Instant::now())
        })
    };
    let spans: Vec<_> = thread::scope(|scope| {
        let readers: Vec<_> = (0..threads).map(|_| scope.spawn(read)).collect();
        readers.into_iter().map(|reader| reader.join().expect("reading does not panic")).collect()
    });
    let duration = |pass: usize| {
        let started = spans.iter().map(|passes| passes[pass].0).min()?;
        Some(spans.iter().map(|passes| passes[pass].1).max()? - started)
    };
    let fastest = (0..PASSES).filter_map(duration).min().unwrap_or_default();
    (PASS_BYTES * threads) as f64 / fastest.as_secs_f64() / 1e9
}

/// Reads four streams at once, since one cannot keep a core's memory requests full. It is
/// assembly so that an unoptimised build of kt measures the same.
fn touch_every_line(buffer: &[u8]) {
    // Short of a quarter, so that the streams do not share cache sets.
    let lines = (buffer.len() / 4 / CACHE_LINE).saturating_sub(3);
    if lines == 0 {
        return;
    }
    // SAFETY: the loop only reads, and the last stream ends before `4 * lines` lines.
    unsafe {
        asm!(
            "2:",
            "mov {sink}, [{at}]",
            "mov {sink}, [{at} + {stream}]",
            "mov {sink}, [{at} + 2 * {stream}]",
            "mov {sink}, [{at} + {three_streams}]",
            "add {at}, {line}",
            "dec {lines}",
            "jnz 2b",
            at = inout(reg) buffer.as_ptr() => _,
            lines = inout(reg) lines => _,
            stream = in(reg) lines * CACHE_LINE,
            three_streams = in(reg) 3 * lines * CACHE_LINE,
            sink = out(reg) _,
            line = const CACHE_LINE,
            options(nostack, readonly),
        );
    }
}

/// On huge pages where Linux allows them, as the kernels' weights are.
fn huge_buffer(bytes: usize) -> Vec<u8> {
    let mut buffer = Vec::<u8>::with_capacity(bytes + HUGE_PAGE);
    let skipped = buffer.as_ptr().align_offset(HUGE_PAGE);
    // SAFETY: the range is inside the allocation, and the advice changes none of its contents.
    unsafe { libc::madvise(buffer.as_mut_ptr().add(skipped).cast(), bytes, libc::MADV_HUGEPAGE) };
    let page = vec![1; HUGE_PAGE];
    while buffer.len() < bytes {
        buffer.extend_from_slice(&page);
    }
    buffer
}
