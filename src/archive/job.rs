//! Long work, as the person waiting for it sees it.

use indicatif::ProgressBar;

use crate::{Cancel, Result};

/// Where long work shows its progress, and learns that it should stop.
#[derive(Clone)]
pub struct Job {
    /// Counts the bytes of the current step.
    pub bar: ProgressBar,
    /// Checked whenever the bar moves.
    pub cancel: Cancel,
}

/// A job that nobody watches.
impl Default for Job {
    fn default() -> Self {
        Self {
            bar: ProgressBar::hidden(),
            cancel: Cancel::default(),
        }
    }
}

impl Job {
    pub(super) fn begin(&self, doing: &'static str, bytes: u64) {
        self.bar.reset();
        self.bar.set_length(bytes);
        self.bar.set_message(doing);
    }

    pub(super) fn advance(&self, bytes: usize) -> Result<()> {
        self.bar.inc(bytes as u64);
        self.cancel.check()
    }
}
