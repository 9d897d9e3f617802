//! When was a passage written?

use bstr::ByteSlice;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::Result;
use crate::index::{Entry, FactReader, Passage};

/// The keys of front matter that hold a date, the most telling first.
const KEYS: [&str; 4] = ["date", "updated", "modified", "created"];

/// The message's date, the front matter's or the file name's, or else the day of the last change.
pub fn of(file: &Entry, passage: &Passage, facts: &FactReader) -> Result<Date> {
    let local = |time| TimeZone::system().to_datetime(time).date();
    if let Some(time) = passage.message.and_then(|message| message.time) {
        return Ok(local(time));
    }
    let fields = facts.metadata(file)?;
    let stated = KEYS.iter().find_map(|wanted| {
        let (_, value) = fields
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(wanted))?;
        find_in(value.as_bytes())
    });
    let changed = || local(Timestamp::from_nanosecond(file.mtime_ns.into()).unwrap_or_default());
    Ok(stated
        .or_else(|| find_in(file.path.name()))
        .unwrap_or_else(changed))
}

/// The first date in `text` that is written as 2026-03-14, or with `_`, `.` or `/`.
fn find_in(text: &[u8]) -> Option<Date> {
    text.windows(10).find_map(|window| {
        let is_date = window[4] == window[7] && b"-_./".contains(&window[4]);
        let iso = is_date.then(|| window.replace([window[4]], "-"))?;
        iso.to_str().ok()?.parse().ok()
    })
}
