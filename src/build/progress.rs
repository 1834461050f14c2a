//! Progress on standard error: spinners on a terminal, and plain lines in a log.

use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar};

use crate::cli::output::tell;
use crate::report::printable;

#[derive(Default)]
pub struct Progress(MultiProgress);

/// One compilation under way.
pub struct Task<'a> {
    progress: &'a Progress,
    spinner: ProgressBar,
    label: String,
    started: Instant,
}

impl Progress {
    pub fn say(&self, line: &str) {
        self.0.suspend(|| tell(&printable(line)));
    }

    pub fn start(&self, label: String) -> Task<'_> {
        let message = format!("compiling {label}");
        let spinner = self.0.add(ProgressBar::new_spinner());
        if self.0.is_hidden() {
            self.say(&message);
        } else {
            spinner.set_message(printable(&message));
            spinner.enable_steady_tick(Duration::from_millis(100));
        }
        Task { progress: self, spinner, label, started: Instant::now() }
    }
}

impl Task<'_> {
    pub fn finish(self, built: bool) {
        self.spinner.finish_and_clear();
        let verb = if built { "built" } else { "failed to build" };
        self.progress.say(&format!("{verb} {} in {:.1?}", self.label, self.started.elapsed()));
    }
}
