//! What is the answer? The mount and the command line both come here with a [`Request`].

pub(crate) mod gaps;
mod grep;
mod output;
pub mod reports;
mod request;
mod search;

use std::io::{self, Write};

pub use output::Output;
pub use request::{Format, Grep, Outcome, Question, Request, Search, Style};
pub use search::matching_files;

use crate::engine::{Engine, without_panic};
use crate::index::Snapshot;
use crate::{Cancel, Error, Result};

/// What one answer is made from.
pub struct Context<'a> {
    /// The engine that made the snapshot.
    pub engine: &'a Engine,
    /// The index, as fresh as the question.
    pub snapshot: &'a Snapshot,
    /// Set once nobody waits for the answer.
    pub cancel: &'a Cancel,
}

/// Answers `request` from a fresh index. After an error, what was written is no answer.
pub fn run(
    engine: &Engine,
    request: &Request,
    out: &mut dyn Write,
    cancel: &Cancel,
) -> Result<Outcome> {
    if let Question::Index { rebuild: true } = request.question {
        engine.rebuild();
    }
    let mut out = Tracked {
        out,
        has_begun: false,
    };
    with_fresh(engine, cancel, |context| {
        if out.has_begun {
            return Err(Error::other(
                "the index was damaged and has been rebuilt; ask again",
            ));
        }
        answer(request, context, &mut out)
    })
}

/// Runs `work` on a fresh index. If that proves to be damaged, rebuilds it and runs `work` again.
pub fn with_fresh<T>(
    engine: &Engine,
    cancel: &Cancel,
    mut work: impl FnMut(&Context<'_>) -> Result<T>,
) -> Result<T> {
    let mut attempt = |snapshot: &Snapshot| {
        without_panic(|| {
            work(&Context {
                engine,
                snapshot,
                cancel,
            })
        })
    };
    match attempt(&*engine.fresh(cancel)?) {
        Err(error) if error.errno() == libc::EUCLEAN => engine.rebuild(),
        // Another query's rebuild took the catalog away.
        Err(error) if error.errno() == libc::ESTALE => {}
        done => return done,
    }
    attempt(&*engine.fresh(cancel)?)
}

/// Answers `request` from the context's snapshot.
pub fn answer(request: &Request, context: &Context<'_>, out: &mut dyn Write) -> Result<Outcome> {
    let mut out = Output::new(out, &request.style);
    let outcome = match &request.question {
        Question::Search(search) => search::run(search, context, &mut out)?,
        Question::Grep(grep) => grep::run(grep, context, &mut out)?,
        Question::Report(report) => reports::run(report, context, &mut out)?,
        Question::Index { .. } => {
            serde_json::to_writer(&mut out, &context.engine.status())?;
            Outcome {
                found: true,
                notes: Vec::new(),
            }
        }
    };
    out.finish(outcome)
}

/// Knows whether anything was written, since that cannot be taken back for a second try.
struct Tracked<'a> {
    out: &'a mut dyn Write,
    has_begun: bool,
}

impl Write for Tracked<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.has_begun = true;
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
