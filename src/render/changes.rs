//! Rows of the journal.

use std::io::Write;

use super::{ASIDE_COLOR, Format, Output, PATH_COLOR};
use crate::Result;
use crate::query::reports::{Change, timestamp};

pub fn write(change: &Change, out: &mut Output<'_>) -> Result<()> {
    if out.format() == Format::Json {
        serde_json::to_writer(&mut *out, change)?;
        return Ok(writeln!(out)?);
    }
    let (aside, path) = match out.format() {
        Format::Terminal => (ASIDE_COLOR, PATH_COLOR),
        _ => Default::default(),
    };
    let names = change.old_path.iter().chain([&change.path]);
    let names = names
        .map(|name| out.paths().shown(0, name))
        .collect::<Vec<_>>()
        .join(&b" -> "[..]);
    let [before, after] = [&change.before_sha256, &change.after_sha256]
        .map(|digest| digest.as_deref().unwrap_or("-------"));
    let time = timestamp(change.time_ns);
    write!(
        out,
        "{aside}{time}{aside:#} {} {aside}{before:.7}..{after:.7}{aside:#} {path}",
        change.kind
    )?;
    out.write_all(&names)?;
    Ok(writeln!(out, "{path:#} {}", change.author())?)
}
