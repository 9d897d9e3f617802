//! A question with the form of its answer: what the command line sends to a running engine.

use std::io::{self, Write};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::Engine;
use crate::query::{self, Question};
use crate::render::{self, Outcome, Style};
use crate::{Cancel, Error, Result};

/// Everything that is needed to answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// What is asked.
    pub question: Question,
    /// How the answer is written.
    pub style: Style,
}

impl Request {
    /// Answers from the fresh indexes of `engines`, one for each root of the style. After an
    /// error, what was written is no answer.
    pub fn run(
        &self,
        engines: &[Arc<Engine>],
        out: &mut dyn Write,
        cancel: &Cancel,
    ) -> Result<Outcome> {
        if let Question::History(question) = &self.question
            && !question.needs_index()
        {
            let answer = query::history::answer(question, &engines[0], cancel)?;
            return render::write(answer, &self.style, out);
        }
        if self.question.rebuilds() {
            engines.iter().for_each(|engine| engine.rebuild());
        }
        let mut out = Tracked {
            out,
            has_begun: false,
        };
        query::with_fresh(engines, cancel, |sources| {
            if out.has_begun {
                return Err(Error::other(
                    "the index was damaged and has been rebuilt; ask again",
                ));
            }
            render::write(
                query::answer(&self.question, sources)?,
                &self.style,
                &mut out,
            )
        })
    }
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
