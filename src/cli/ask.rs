//! Who answers a question: a running engine, or this process?

use std::io::{self, IsTerminal, Read, Seek, Write};
use std::slice;
use std::time::Duration;

use tempfile::SpooledTempFile;

use super::target::Target;
use super::{Exit, progress, say};
use crate::engine::Activity;
use crate::query::Question;
use crate::render::{Format, Outcome, Style};
use crate::tick::ticking;
use crate::{Cancel, Error, ErrorKind, Hasher, Request, Result, dirs, service};

/// An answer beyond this size waits in an unlinked file.
const IN_MEMORY: usize = 16 << 20;

/// How often the progress bar is drawn, and how long a command runs before it first is.
const PROGRESS_EVERY: Duration = Duration::from_millis(200);

impl Target {
    /// Writes the answer to `question` to `out`.
    pub fn ask(&self, question: Question, format: Format, out: &mut dyn Write) -> Result<Outcome> {
        answer(slice::from_ref(self), question, format, out)
    }
}

/// Prints the answer to `question` from all `targets`, and any notes on it.
pub(super) fn print(targets: &[Target], question: Question, format: Format) -> Result<Exit> {
    // Only what was written for a terminal can hold colours to be stripped.
    let outcome = match format {
        Format::Terminal => answer(targets, question, format, &mut anstream::stdout().lock())?,
        _ => answer(targets, question, format, &mut io::stdout().lock())?,
    };
    outcome.notes.iter().for_each(say);
    Ok(Exit::success_if(outcome.found))
}

fn answer(
    targets: &[Target],
    question: Question,
    format: Format,
    out: &mut dyn Write,
) -> Result<Outcome> {
    let cwd = std::env::current_dir().unwrap_or_else(|_| "/".into());
    let style = Style {
        format,
        roots: Vec::from_iter(targets.iter().map(|target| target.root.clone().into())),
        cwd: Some(cwd.into()),
    };
    let request = Request { question, style };
    let mut out = Printed {
        out,
        length: 0,
        digest: Hasher::default(),
    };
    let mut ask = || service::ask(targets, &request, &mut out);
    let served = match request.question {
        // Any other answer is printed as it comes, and would tear the bar.
        Question::Index { .. } => with_progress(|| service::progress(&targets[0]), ask),
        _ => ask(),
    };
    let outcome = match served? {
        Some(outcome) => outcome,
        None => {
            let (answer, outcome) = answer_here(targets, &request)?;
            out.continue_with(answer)?;
            outcome
        }
    };
    out.flush()?;
    Ok(outcome)
}

/// Other commands wait for the indexes, so they are closed before a pager can hold us up.
fn answer_here(targets: &[Target], request: &Request) -> Result<(SpooledTempFile, Outcome)> {
    if let Question::Index { rebuild } = request.question {
        require_own_index(&targets[0], rebuild)?;
    }
    let engines = service::engines_for(targets, |_| None)?;
    let mut answer = SpooledTempFile::new_in(IN_MEMORY, dirs::spill()?);
    let outcome = with_progress(
        || engines.iter().find_map(|engine| engine.progress()),
        || service::run(request, &engines, &mut answer, &Cancel::default()),
    )?;
    engines.iter().for_each(|engine| engine.close());
    answer.rewind()?;
    Ok((answer, outcome))
}

/// Fails where a command that is meant to change the index would change only a private copy.
fn require_own_index(target: &Target, rebuild: bool) -> Result<()> {
    if !dirs::is_cache_writable() {
        let cache = dirs::cache()?;
        return Err(Error::other(format!(
            "cannot write in {}; set XDG_CACHE_HOME",
            cache.display()
        )));
    }
    if rebuild && service::is_served(&target.address()?) {
        let message = "the process that has the index does not answer; resume or unmount it";
        return Err(Error::new(ErrorKind::Busy, message));
    }
    Ok(())
}

/// Remembers what was written, in case a server stops halfway and the answer is made again.
struct Printed<'a> {
    out: &'a mut dyn Write,
    length: u64,
    digest: Hasher,
}

impl Printed<'_> {
    /// Writes the part of `answer` that is not written yet.
    fn continue_with(&mut self, mut answer: impl Read) -> Result<()> {
        let mut start = Hasher::default();
        io::copy(&mut answer.by_ref().take(self.length), &mut start)?;
        if start.finish() != std::mem::take(&mut self.digest).finish() {
            return Err(Error::other(
                "the answer changed while it was printed; ask again",
            ));
        }
        io::copy(&mut answer, self.out)?;
        Ok(())
    }
}

impl Write for Printed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write_all(bytes)?;
        self.digest.update(bytes);
        self.length += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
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

/// Shows how far indexing or embedding is, for as long as `work` takes.
fn with_progress<T>(progress: impl Fn() -> Option<Activity> + Send, work: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    let (mut files, mut passages) = (None, None);
    let draw = move || {
        let (bar, done, total) = match progress() {
            Some(Activity::Indexing(done, total)) => (
                files.get_or_insert_with(|| progress::files("indexing")),
                done,
                total,
            ),
            Some(Activity::Embedding(done, total)) => {
                files = None;
                (
                    passages.get_or_insert_with(|| progress::passages("embedding", done)),
                    done,
                    total,
                )
            }
            None => return,
        };
        bar.set_length(total);
        bar.set_position(done);
    };
    ticking(PROGRESS_EVERY, draw, work)
}
