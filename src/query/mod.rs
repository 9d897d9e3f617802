//! What is the answer? A [`Question`] gives an [`Answer`], which is a value and has no format.

mod answer;
pub mod ask;
mod context;
pub(crate) mod gaps;
pub mod grep;
pub mod history;
mod question;
pub mod reports;
pub mod search;

pub use answer::{Answer, Hit, Line, Notes, Payload};
pub use context::{Context, with_fresh};
pub use question::{Ask, Grep, Question, Search};

use crate::Result;

/// Answers `question`. Searches cover all `sources`, and reports are about the first.
pub fn answer<'a>(question: &Question, sources: &'a [Context<'a>]) -> Result<Answer<'a>> {
    let mut notes = Notes::default();
    let payload = match question {
        Question::Ask(ask) => Payload::Passages(ask::run(ask, sources, &mut notes)?),
        Question::Search(search) => Payload::Search(search::run(search, sources, &mut notes)?),
        Question::Grep(grep) => Payload::Grep(Box::new(grep::run(grep, sources, &mut notes)?)),
        Question::Report(report) => reports::run(report, sources, &mut notes)?,
        Question::History(question) => {
            let mut answer = history::answer(question, sources[0].engine, sources[0].cancel)?;
            if let Payload::History(history::HistoryAnswer::Log {
                changes, inferred, ..
            }) = &mut answer.payload
            {
                *inferred = reports::tool_calls::behind(changes, sources)?;
            }
            return Ok(answer);
        }
        Question::Purge => {
            let source = &sources[0];
            source
                .engine
                .forget_vectors(source.snapshot, source.facts)?;
            Payload::Status(source.engine.status())
        }
        Question::Index { .. } => {
            for Context {
                engine,
                snapshot,
                facts,
                cancel,
                ..
            } in sources
            {
                engine.embed_all(snapshot, facts, cancel)?;
                notes.remarks.extend(engine.take_vector_damage());
            }
            Payload::Status(sources[0].engine.status())
        }
    };
    Ok(Answer { payload, notes })
}
