//! A conversation, whichever agent recorded it.

use jiff::Timestamp;
use serde_json::Value;

use crate::extract::Role;

/// What one record of a log says. Most say only one of these things, and many say none.
#[derive(Debug, Default)]
pub struct Record {
    /// What it tells of the session as a whole.
    pub session: Session,
    /// A name for the session. The latest of the best kind holds.
    pub name: Option<(NamedBy, String)>,
    /// Its place among the branches of the conversation.
    pub place: Place,
    /// What was said or done.
    pub turns: Vec<Turn>,
    /// Something else that a reader may want to know, such as a change of model.
    pub note: Option<String>,
}

/// What is known of a session.
#[derive(Debug, Default)]
pub struct Session {
    /// The agent's own id for it.
    pub id: Option<String>,
    /// When it began, as the log writes that.
    pub started: Option<String>,
    /// The agent's working directory.
    pub directory: Option<String>,
    /// The SHA-256 of that path, where the log has no more.
    pub directory_digest: Option<String>,
}

/// Where a session's name comes from, from the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NamedBy {
    /// A summary of it.
    Summary,
    /// A title that the model gave it.
    Model,
    /// The user.
    User,
}

/// How a record joins those before it.
#[derive(Debug, Default)]
pub enum Place {
    /// It belongs to every branch.
    #[default]
    Outside,
    /// It follows the record before it.
    Next,
    /// It follows the record that has the id `parent`, or starts a conversation.
    Node {
        /// Its own id.
        id: String,
        /// Its parent's.
        parent: Option<String>,
    },
    /// It follows the record before it, and can be backed out of by this key.
    Marked(String),
    /// It backs out of the record with this key, and of all after that.
    Rewind(String),
    /// It takes the place of an earlier record with this key, if there is one.
    Retry(String),
    /// It follows the record before it, and starts an exchange that [`Place::Undo`] counts.
    Prompt,
    /// It backs out of this many exchanges.
    Undo(usize),
}

/// One message.
#[derive(Debug)]
pub struct Turn {
    /// Whose it is.
    pub speaker: Speaker,
    /// As the log writes it.
    pub time: Option<String>,
    /// Its content, in order.
    pub parts: Vec<Part>,
}

/// Where a message comes from.
#[derive(Debug, PartialEq)]
pub enum Speaker {
    /// The user.
    User,
    /// The model.
    Assistant,
    /// The agent's program, instructing the model.
    System,
    /// A summary of this, written to take its place.
    Summary(&'static str),
    /// A command that the user ran.
    Shell,
    /// Something other than a tool that adds to the conversation, by this name.
    Extension(String),
    /// A tool, answering a call.
    Tool {
        /// Empty if the log leaves it to the call.
        name: String,
        /// The id of the call.
        call: String,
        /// Whether it failed or was refused.
        failed: bool,
    },
}

/// Some content of a message.
#[derive(Debug)]
pub enum Part {
    /// The speaker's own words.
    Text(String),
    /// The model's reasoning.
    Thinking(String),
    /// Instructions and context that a program put in. They repeat in every session.
    Injected(String),
    /// A call of a tool.
    Call(Call),
    /// What a tool or a command printed.
    Output(String),
    /// A remark of ours, such as that an image stood here.
    Note(String),
}

/// A call of a tool.
#[derive(Debug)]
pub struct Call {
    /// What its result refers to. It may be empty.
    pub id: String,
    /// The tool.
    pub name: String,
    /// What it was given.
    pub arguments: Value,
    /// The files that it writes, as it names them.
    pub writes: Vec<String>,
}

impl Record {
    pub(super) fn of(turn: Turn) -> Self {
        Self {
            turns: vec![turn],
            ..Self::default()
        }
    }
}

impl Session {
    /// Fills in what is not known yet.
    pub fn complete(&mut self, later: Self) {
        self.id = self.id.take().or(later.id);
        self.started = self.started.take().or(later.started);
        self.directory = self.directory.take().or(later.directory);
        self.directory_digest = self.directory_digest.take().or(later.directory_digest);
    }
}

impl Turn {
    pub(super) fn new(speaker: Speaker, time: Option<String>, parts: Vec<Part>) -> Self {
        Self {
            speaker,
            time,
            parts,
        }
    }

    /// When it was said.
    pub fn timestamp(&self) -> Option<Timestamp> {
        self.time.as_ref()?.parse().ok()
    }

    /// The user's own words, if this is a prompt.
    pub fn prompt(&self) -> Option<&str> {
        self.parts.iter().find_map(|part| match part {
            Part::Text(text) if self.speaker == Speaker::User && !text.trim().is_empty() => {
                Some(text.as_str())
            }
            _ => None,
        })
    }

    /// The texts that search finds.
    pub(super) fn into_searched(self) -> impl Iterator<Item = (Role, String)> {
        let role = match self.speaker {
            Speaker::User => Some(Role::User),
            Speaker::Assistant | Speaker::Summary(_) => Some(Role::Assistant),
            Speaker::Shell | Speaker::Extension(_) | Speaker::Tool { .. } => Some(Role::Tool),
            Speaker::System => None,
        };
        let texts = self.parts.into_iter().filter_map(move |part| match part {
            Part::Text(text) | Part::Thinking(text) => Some((role?, text)),
            Part::Call(call) => Some((
                Role::Tool,
                format!("{} {}", call.name, call.values().join("\n")),
            )),
            Part::Output(text) => Some((Role::Tool, text)),
            Part::Injected(_) | Part::Note(_) => None,
        });
        texts.filter(|(_, text)| !text.trim().is_empty())
    }
}

impl Call {
    /// The strings among its arguments, without their keys.
    pub fn values(&self) -> Vec<&str> {
        super::parse::strings(&self.arguments)
    }
}
