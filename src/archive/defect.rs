//! What is wrong with an archive, under the error code that piwork gives it.

use std::fmt::{self, Display};
use std::io;

use crate::Error;
use crate::escape::Escaped;

/// The outcome of checking a rule of the format.
pub type Checked<T = ()> = Result<T, Defect>;

/// The class of a [`Defect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// A version or encoding that is not known.
    Unsupported,
    /// One of the format's limits is exceeded.
    Limit,
    /// Anything else.
    Invalid,
}

impl Code {
    /// piwork's name for the code.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unsupported => "PACKAGE_FORMAT_UNSUPPORTED",
            Self::Limit => "PACKAGE_LIMIT_EXCEEDED",
            Self::Invalid => "PACKAGE_INVALID",
        }
    }
}

/// A broken rule, and where it is broken. Boxed, so that the parsers' results stay small.
#[derive(Clone, Debug)]
pub struct Defect(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    code: Code,
    /// The way into a JSON document, such as `.contexts[0].key`, while it is being collected.
    field: String,
    message: String,
}

impl Defect {
    #[cold]
    pub(super) fn new(code: Code, message: impl Display) -> Self {
        Self(Box::new(Details {
            code,
            field: String::new(),
            message: message.to_string(),
        }))
    }

    pub(super) fn invalid(message: impl Display) -> Self {
        Self::new(Code::Invalid, message)
    }

    /// The class of the defect.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// The place and the cause, without the code.
    pub(super) fn explanation(&self) -> String {
        let Details { field, message, .. } = &*self.0;
        match field.trim_start_matches('.') {
            "" => message.clone(),
            field => format!("{field}: {message}"),
        }
    }
}

impl Display for Defect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code().as_str(), self.explanation())
    }
}

/// Says where a defect lies, from the inside out.
pub(super) trait Locate: Sized {
    fn locate(self, change: impl FnOnce(Defect) -> Defect) -> Self;

    /// In the member `name` of an object.
    fn at(self, name: &str) -> Self {
        self.locate(|mut defect| {
            defect.0.field = format!(".{}{}", Brief(name.as_bytes()), defect.0.field);
            defect
        })
    }

    /// In item `index` of an array.
    fn at_index(self, index: usize) -> Self {
        self.locate(|mut defect| {
            defect.0.field = format!("[{index}]{}", defect.0.field);
            defect
        })
    }

    /// In a document, blob or path.
    fn within<D: Display>(self, place: impl FnOnce() -> D) -> Self {
        self.locate(|defect| {
            let message = format!("{}: {}", place(), defect.explanation());
            Defect::new(defect.code(), message)
        })
    }
}

impl Locate for Defect {
    fn locate(self, change: impl FnOnce(Defect) -> Defect) -> Self {
        change(self)
    }
}

impl<T> Locate for Checked<T> {
    fn locate(self, change: impl FnOnce(Defect) -> Defect) -> Self {
        self.map_err(change)
    }
}

impl<T> Locate for Result<T, Fault> {
    fn locate(self, change: impl FnOnce(Defect) -> Defect) -> Self {
        self.map_err(|fault| match fault {
            Fault::Refused(defect) => Fault::Refused(change(defect)),
            failed => failed,
        })
    }
}

/// Returns a `PACKAGE_INVALID` defect with the formatted message unless the condition holds.
macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::archive::Defect::invalid(format_args!($($message)+)).into());
        }
    };
}
pub(super) use require;

/// A stranger's text in a message: inert, and cut short if it is very long.
pub(super) struct Brief<'a>(pub &'a [u8]);

impl Display for Brief<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.split_at_checked(300) {
            Some((start, [_, ..])) => write!(f, "{}...", Escaped(start)),
            _ => Escaped(self.0).fmt(f),
        }
    }
}

/// Why work on an archive stopped.
#[derive(Clone, Debug)]
pub enum Fault {
    /// The archive breaks a rule.
    Refused(Defect),
    /// Something else went wrong, which says nothing about the archive.
    Failed(Error),
}

impl From<Defect> for Fault {
    fn from(defect: Defect) -> Self {
        Self::Refused(defect)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Defect> for Error {
    fn from(defect: Defect) -> Self {
        Self::other(defect)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(defect) => defect.into(),
            Fault::Failed(error) => error,
        }
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        Error::from(fault).into()
    }
}
