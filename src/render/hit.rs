//! One line of a file, as every list shows it.

use std::io::Write;
use std::ops::Range;

use super::output::{Output, append, escape_into};
use super::{LINE_COLOR, MATCH_COLOR};
use crate::Result;
use crate::query::{Hit, Line};

/// A longer line is cut around its match.
const MAX_LINE: usize = 512;

/// How much of a cut line is kept before the match.
const LEAD: usize = 120;

/// Writes each as `path:line:column:text`.
pub fn write_list(lines: &[Line], out: &mut Output<'_>) -> Result<()> {
    let mut text = Vec::new();
    for line in lines {
        let hit = Hit {
            line: line.line,
            column: line.column,
            text: &line.text,
            offset: line.column.saturating_sub(1),
            matches: &[],
        };
        text.clear();
        write_line(&hit, &mut text, &out.paths().shown(line.source, &line.path));
        out.write_all(&text)?;
    }
    Ok(())
}

/// The part of the line that is shown, cut between characters.
fn window(hit: &Hit<'_>) -> Range<usize> {
    let length = hit.text.len();
    if length <= MAX_LINE {
        return 0..length;
    }
    let boundary = |at: usize| {
        let is_inside_char = |at: &usize| hit.text.get(*at).is_some_and(|byte| byte & 0xc0 == 0x80);
        (at.saturating_sub(3)..=at)
            .rev()
            .find(|at| !is_inside_char(at))
            .unwrap_or(at)
    };
    let start = hit.offset.saturating_sub(LEAD).min(length - MAX_LINE);
    boundary(start)..boundary(start + MAX_LINE)
}

/// Writes the shown part of the line, passing its stretches through `write`.
fn write_text(hit: &Hit<'_>, out: &mut Vec<u8>, colored: bool, write: fn(&mut Vec<u8>, &[u8])) {
    let window = window(hit);
    out.extend(if window.start > 0 { "…" } else { "" }.as_bytes());
    let mut at = window.start;
    for found in hit.matches.iter().filter(|_| colored) {
        let (start, end) = (
            found.start.clamp(at, window.end),
            found.end.clamp(at, window.end),
        );
        if start < end {
            write(out, &hit.text[at..start]);
            append(out, format_args!("{MATCH_COLOR}"));
            write(out, &hit.text[start..end]);
            append(out, format_args!("{MATCH_COLOR:#}"));
            at = end;
        }
    }
    write(out, &hit.text[at..window.end]);
    out.extend(
        if window.end < hit.text.len() {
            "…"
        } else {
            ""
        }
        .as_bytes(),
    );
}

/// The shown part of the line, for JSON.
pub fn shown_text(hit: &Hit<'_>) -> String {
    let mut text = Vec::new();
    write_text(hit, &mut text, false, Vec::extend_from_slice);
    String::from_utf8_lossy_owned(text)
}

/// Appends `path:line:column:text`.
pub fn write_line(hit: &Hit<'_>, out: &mut Vec<u8>, shown_path: &[u8]) {
    out.extend_from_slice(shown_path);
    append(out, format_args!(":{}:{}:", hit.line, hit.column));
    write_text(hit, out, false, escape_into);
    out.push(b'\n');
}

/// Appends the line as it stands below its file's name on a terminal.
pub fn write_grouped(hit: &Hit<'_>, out: &mut Vec<u8>) {
    append(out, format_args!("{LINE_COLOR}{}{LINE_COLOR:#}:", hit.line));
    write_text(hit, out, true, escape_into);
    out.push(b'\n');
}
