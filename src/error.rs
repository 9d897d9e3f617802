//! One error type, with a sentence for people and an errno for the kernel.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure: what was being done, the cause and, where there is one, the way out.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    errno: i32,
    message: String,
}

impl Error {
    /// An error that a mount reports as `errno`.
    pub fn new(errno: i32, message: impl Into<String>) -> Self {
        Self {
            errno,
            message: message.into(),
        }
    }

    /// The caller asked for something that makes no sense: `EINVAL`.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(libc::EINVAL, message)
    }

    /// Nothing has the name that was asked for: `ENOENT`.
    pub fn not_found() -> Self {
        rustix::io::Errno::NOENT.into()
    }

    /// A failure with no better errno than `EIO`.
    pub fn other(message: impl Display) -> Self {
        Self::new(libc::EIO, message.to_string())
    }

    /// The errno that stands for this error in a mount.
    pub fn errno(&self) -> i32 {
        self.errno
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
        Self::new(errno, text.split(" (os error").next().unwrap_or(&text))
    }
}

/// Lets an [`Error`] pass through `Read` and `Write` and come out unchanged.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(Self::from_raw_os_error(error.errno).kind(), error)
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
            Some(rusqlite::ErrorCode::DiskFull) => Self::new(libc::ENOSPC, error.to_string()),
            Some(rusqlite::ErrorCode::DatabaseCorrupt | rusqlite::ErrorCode::NotADatabase) => {
                Self::new(libc::EUCLEAN, error.to_string())
            }
            _ => Self::other(error),
        }
    }
}

impl From<tantivy::TantivyError> for Error {
    fn from(error: tantivy::TantivyError) -> Self {
        Self::other(error)
    }
}

/// Puts what was being done in front of an error's cause, keeping its errno.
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
            Error::new(cause.errno, format!("{}: {cause}", doing()))
        })
    }
}
