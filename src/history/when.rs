//! How users name a past moment.

use std::fmt;
use std::str::FromStr;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::database::{Settings, last_id, value};
use super::files::clamp;
use super::{now_ns, timestamp};
use crate::escape::Escaped;
use crate::{Error, ErrorKind, RelPath, Result};

/// The longest name of a mark, in bytes. It must fit in a file's name with a suffix.
const MAX_MARK: usize = 200;

/// A past moment as it was named. It means the same in any time zone and at any later time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum When {
    /// Nanoseconds since 1970.
    Time(i64),
    /// The name of a mark.
    Mark(String),
    /// Just before the change with this id.
    Before(i64),
}

/// One state of the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Moment {
    /// The last change that had happened, or 0.
    pub last_id: i64,
}

/// Takes an age, a local time, a time with an offset, `@ID` or a mark's name.
impl FromStr for When {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let when = match text.strip_prefix('@') {
            Some(id) => id.parse().ok().filter(|id| *id > 0).map(Self::Before),
            None => parse_time(text)
                .map(Self::Time)
                .or_else(|| is_mark_name(text).then(|| Self::Mark(text.into()))),
        };
        when.ok_or_else(|| {
            let forms = "an age (2h), a time (2026-01-01T15:00), a mark's name or @ID";
            Error::invalid(format!("'{}' is not {forms}", Escaped(text.as_bytes())))
        })
    }
}

impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(time) => f.write_str(&timestamp(*time)),
            Self::Mark(name) => write!(f, "the mark '{name}'"),
            Self::Before(id) => write!(f, "@{id}"),
        }
    }
}

/// The seconds in an age such as `90s`, `1h30m`, `7d` or `2w`.
pub fn parse_age(text: &str) -> Option<u64> {
    let span: Span = text.parse().ok()?;
    let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    let starts_with_digit = text.starts_with(|first: char| first.is_ascii_digit());
    starts_with_digit.then(|| duration.as_secs().unsigned_abs())
}

fn parse_time(text: &str) -> Option<i64> {
    let local = || {
        TimeZone::system()
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    let time = text.parse::<Timestamp>().ok().or_else(local);
    let ago = || Some(i128::from(now_ns()) - i128::from(parse_age(text)?) * 1_000_000_000);
    time.map(Timestamp::as_nanosecond).or_else(ago).map(clamp)
}

fn is_mark_name(text: &str) -> bool {
    RelPath::is_valid_name(text.as_bytes())
        && text.len() <= MAX_MARK
        && !text.contains(char::is_control)
}

impl When {
    /// Its time, if it has one of its own.
    pub(super) fn time_ns(&self, db: &Connection) -> Result<Option<i64>> {
        match self {
            Self::Time(time) => Ok(Some(*time)),
            Self::Mark(name) => value(db, "SELECT time_ns FROM marks WHERE name = ?", [name]),
            Self::Before(_) => Ok(None),
        }
    }

    /// The moment that it names. Before the earliest state that is known, that is the moment, and
    /// the text says so.
    pub(super) fn resolve(&self, db: &Connection) -> Result<(Moment, Option<String>)> {
        let settings = Settings::read(db)?;
        let missing = |message| Error::new(ErrorKind::NotFound, message);
        let earliest = settings.dropped.map_or(0, |(id, _)| id);
        let (last_id, is_too_early) = match self {
            Self::Time(time) => {
                let sql = "SELECT id FROM history WHERE time_ns <= ? ORDER BY id DESC";
                let last_id = value(db, sql, [time])?.unwrap_or(earliest);
                (last_id, *time < settings.earliest_ns())
            }
            Self::Mark(name) => {
                let found = value(db, "SELECT last_id FROM marks WHERE name = ?", [name])?;
                let advice = "`workfs history` lists the marks";
                let absent = || missing(format!("there is no mark '{name}'; {advice}"));
                (found.ok_or_else(absent)?, false)
            }
            Self::Before(id) if *id > last_id(db)? => {
                return Err(missing(format!("there is no change @{id}")));
            }
            Self::Before(id) => (id - 1, false),
        };
        let shortfall = (is_too_early || last_id < earliest).then(|| {
            let start = timestamp(settings.earliest_ns());
            match settings.dropped {
                Some(_) => format!("the changes before {start} were dropped"),
                None => format!("the history begins at {start}"),
            }
        });
        let last_id = last_id.max(earliest);
        Ok((Moment { last_id }, shortfall))
    }
}
