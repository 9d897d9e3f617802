//! Who answers a question: the source's running mount, or this process?

use std::io::{self, IsTerminal, Seek, Write};
use std::time::Duration;

use tempfile::SpooledTempFile;

use super::target::Target;
use super::{Exit, progress, say};
use crate::engine::{Engine, Mode};
use crate::query::Question;
use crate::render::{Format, Outcome, Style};
use crate::source::Source;
use crate::tick::ticking;
use crate::{Cancel, Request, Result, daemon, mounts};

/// An answer beyond this size waits in an unlinked file.
const IN_MEMORY: usize = 16 << 20;

/// How often the progress bar is drawn, and how long a command runs before it first is.
const PROGRESS_EVERY: Duration = Duration::from_millis(200);

impl Target {
    /// Prints the answer to `question`, and any notes on it.
    pub fn print(&self, question: Question, format: Format) -> Result<Exit> {
        // Only what was written for a terminal can hold colours to be stripped.
        let outcome = match format {
            Format::Terminal => self.ask(question, format, &mut anstream::stdout().lock())?,
            _ => self.ask(question, format, &mut io::stdout().lock())?,
        };
        outcome.notes.iter().for_each(say);
        Ok(Exit::success_if(outcome.found))
    }

    /// Writes the answer to `question` to `out`.
    pub fn ask(&self, question: Question, format: Format, out: &mut dyn Write) -> Result<Outcome> {
        let cwd = std::env::current_dir().unwrap_or_else(|_| "/".into());
        let style = Style {
            format,
            roots: vec![self.root.clone().into()],
            cwd: Some(cwd.into()),
        };
        let request = Request { question, style };
        let from_mount = match request.question {
            // Any other answer is printed as it comes, and would tear the bar.
            Question::Index { .. } => with_progress(
                || self.mount_progress(),
                || daemon::ask(&self.source, &request, out),
            ),
            _ => daemon::ask(&self.source, &request, out),
        };
        let outcome = match from_mount? {
            Some(outcome) => outcome,
            None => self.answer_here(&request, out)?,
        };
        out.flush()?;
        Ok(outcome)
    }

    fn mount_progress(&self) -> Option<(u64, u64)> {
        let mount = mounts::ours()
            .ok()?
            .into_iter()
            .find(|mount| mount.source == self.source)?;
        let index = daemon::report(&mount).ok()?.index;
        Some((index.files, index.files + index.pending))
    }

    fn answer_here(&self, request: &Request, out: &mut dyn Write) -> Result<Outcome> {
        let engine = Engine::start(Source::open(&self.source)?, Mode::Once);
        // Other commands wait for the index, so it is closed before a pager can hold us up.
        let mut answer = SpooledTempFile::new(IN_MEMORY);
        let outcome = with_progress(
            || engine.progress(),
            || {
                request.run(
                    std::slice::from_ref(&engine),
                    &mut answer,
                    &Cancel::default(),
                )
            },
        )?;
        engine.close();
        answer.rewind()?;
        io::copy(&mut answer, out)?;
        Ok(outcome)
    }
}

/// The format for lines: grouped on a terminal, and for programs otherwise.
pub fn text_format() -> Format {
    if io::stdout().is_terminal() {
        Format::Terminal
    } else {
        Format::Text
    }
}

/// Shows how many files are read of how many, for as long as `work` takes.
fn with_progress<T>(
    progress: impl Fn() -> Option<(u64, u64)> + Send,
    work: impl FnOnce() -> T,
) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    let mut bar = None;
    let draw = move || {
        if let Some((read, total)) = progress() {
            let bar = bar.get_or_insert_with(|| progress::files("indexing"));
            bar.set_length(total);
            bar.set_position(read);
        }
    };
    ticking(PROGRESS_EVERY, draw, work)
}
