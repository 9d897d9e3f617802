//! Compares values of the front matter as text, numbers or dates.

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::{Range, RangeBounds};

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::extract;
use crate::index::text::words::fold;

/// What a value of the front matter must be.
pub enum Condition {
    Any,
    /// This text, once folded.
    Text(String),
    Number((Bound<f64>, Bound<f64>)),
    /// A date or time that starts within this, in nanoseconds since 1970.
    Date(Range<i128>),
}

impl Condition {
    pub fn parse(value: &str) -> Self {
        let (relation, bound) = split_relation(value);
        let number = extract::number(bound);
        match (relation, number, moment(bound)) {
            _ if matches!(value, "" | "*") => Self::Any,
            (">", Some(number), _) => Self::Number((Excluded(number), Unbounded)),
            (">=", Some(number), _) => Self::Number((Included(number), Unbounded)),
            ("<", Some(number), _) => Self::Number((Unbounded, Excluded(number))),
            ("<=", Some(number), _) => Self::Number((Unbounded, Included(number))),
            ("=", Some(number), _) => Self::Number((Included(number), Included(number))),
            (">", _, Some(moment)) => Self::Date(moment.end..i128::MAX),
            (">=", _, Some(moment)) => Self::Date(moment.start..i128::MAX),
            ("<", _, Some(moment)) => Self::Date(i128::MIN..moment.start),
            ("<=", _, Some(moment)) => Self::Date(i128::MIN..moment.end),
            ("=", _, Some(moment)) => Self::Date(moment),
            _ => Self::Text(fold(value.as_bytes())),
        }
    }

    /// `None` if `value` does not have the [`form`](Self::form) that the comparison needs.
    pub fn holds_for(&self, value: &str) -> Option<bool> {
        Some(match self {
            Self::Any => true,
            Self::Text(text) => fold(value.as_bytes()) == *text,
            Self::Number(range) => range.contains(&extract::number(value)?),
            // `20260314` is a number here, although ISO 8601 allows it.
            Self::Date(_) if extract::number(value).is_some() => return None,
            Self::Date(range) => range.contains(&moment(value)?.start),
        })
    }

    pub fn form(&self) -> &'static str {
        match self {
            Self::Any | Self::Text(_) => "text",
            Self::Number(_) => "a number such as 1234.5",
            Self::Date(_) => "a date such as 2026-01-31",
        }
    }
}

/// `>=6` gives `>=` and `6`.
pub fn split_relation(value: &str) -> (&str, &str) {
    value.split_at(value.len() - value.trim_start_matches(['<', '>', '=']).len())
}

/// The nanoseconds that an ISO date or time covers: a whole day, or one. With no offset it is local.
pub fn moment(text: &str) -> Option<Range<i128>> {
    // YAML allows a space before the offset, and Jekyll writes one.
    let text = text.replace(" +", "+").replace(" -", "-");
    if let Ok(instant) = text.parse::<Timestamp>() {
        return Some(instant.as_nanosecond()..instant.as_nanosecond() + 1);
    }
    let local = text.parse::<DateTime>().ok()?;
    let start = local.to_zoned_datetime(TimeZone::system()).ok()?;
    let nanos = |time: &ZonedDateTime| time.timestamp().as_nanosecond();
    let end = match text.contains(['T', 't', ' ']) {
        true => nanos(&start) + 1,
        false => nanos(&start.tomorrow().ok()?),
    };
    Some(nanos(&start)..end)
}
