//! One error type, with a sentence for people and a kind for code.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for code that must tell one failure from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The caller asked for something that makes no sense.
    InvalidInput,
    /// Nothing has the name that was asked for.
    NotFound,
    /// Something has the name already.
    AlreadyExists,
    /// Something is in use.
    Busy,
    /// The disk or a table of the kernel is full.
    NoSpace,
    /// The input or the answer is past a stated limit.
    TooLarge,
    /// The work ran past its deadline.
    TimedOut,
    /// Nobody waits for the work any more.
    Cancelled,
    /// A server hung up before it had answered.
    Disconnected,
    /// Stored data is not what was written.
    Damaged,
    /// The index moved on before a snapshot's catalog could be read. A new snapshot will do.
    Outdated,
    /// The history does not have the content or the moment that was asked for.
    NotKept,
    /// The work panicked.
    Panic,
    /// Any other error of the operating system, with its errno.
    Os(i32),
    /// None of these.
    Other,
}

/// The kind of an error of the operating system.
impl From<i32> for ErrorKind {
    fn from(errno: i32) -> Self {
        match errno {
            libc::ENOENT => Self::NotFound,
            libc::EEXIST => Self::AlreadyExists,
            libc::EBUSY => Self::Busy,
            libc::ENOSPC => Self::NoSpace,
            libc::ETIMEDOUT => Self::TimedOut,
            _ => Self::Os(errno),
        }
    }
}

/// A failure: what was being done, the cause and, where there is one, the way out.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    /// An [`ErrorKind::InvalidInput`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// An [`ErrorKind::NotFound`], in the system's words.
    pub fn not_found() -> Self {
        rustix::io::Errno::NOENT.into()
    }

    /// An [`ErrorKind::Other`].
    pub fn other(message: impl Display) -> Self {
        Self::new(ErrorKind::Other, message.to_string())
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let error = match error.downcast::<Self>() {
            Ok(ours) => return ours,
            Err(error) => error,
        };
        let Some(errno) = error.raw_os_error() else {
            return Self::other(error);
        };
        let text = error.to_string();
        Self::new(
            errno.into(),
            text.split(" (os error").next().unwrap_or(&text),
        )
    }
}

/// Lets an [`Error`] pass through `Read` and `Write` and come out unchanged.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::InvalidInput => io::ErrorKind::InvalidInput,
            ErrorKind::NotFound => io::ErrorKind::NotFound,
            ErrorKind::Os(errno) => Self::from_raw_os_error(errno).kind(),
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        io::Error::from(errno).into()
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        io::Error::from(error).into()
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DiskFull) => Self::new(ErrorKind::NoSpace, error.to_string()),
            Some(rusqlite::ErrorCode::DatabaseCorrupt | rusqlite::ErrorCode::NotADatabase) => {
                Self::new(ErrorKind::Damaged, error.to_string())
            }
            _ => Self::other(error),
        }
    }
}

/// Puts what was being done in front of an error's cause, keeping its kind.
pub trait Context<T>: Sized {
    /// Prefixes the error with `doing()`, which is called only on failure.
    fn with_context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T>;

    /// Prefixes the error with `doing`.
    fn context(self, doing: impl Display) -> Result<T> {
        self.with_context(|| doing)
    }
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn with_context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| {
            let cause: Error = error.into();
            Error::new(cause.kind, format!("{}: {cause}", doing()))
        })
    }
}
