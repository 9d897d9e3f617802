//! Matching lines, written as they are found.

use std::io::Write;

use bstr::ByteSlice;
use serde_json::json;

use super::output::{Paths, append};
use super::{Format, Output, PATH_COLOR, hit};
use crate::Result;
use crate::index::Entry;
use crate::query::Hit;
use crate::query::grep::Results;

/// The most matches that are coloured in one line.
const MAX_MARKED: usize = 512;

/// Says whether anything matched.
pub fn write(results: &Results<'_>, out: &mut Output<'_>) -> Result<bool> {
    let (format, paths) = (out.format(), out.paths().clone());
    let writer = LineWriter {
        results,
        format,
        paths: &paths,
    };
    let mut last_file = None;
    results.stream(
        &|source, file, lines| writer.write(source, file, lines),
        |source, file, lines| {
            let previous = last_file.replace((source, file.id));
            if previous != last_file {
                let (path, gap) = (
                    paths.shown(source, &file.path),
                    previous.map_or("", |_| "\n"),
                );
                match format {
                    Format::Paths => out.write_all(&[&path[..], b"\n"].concat())?,
                    Format::Terminal => {
                        writeln!(out, "{gap}{PATH_COLOR}{}{PATH_COLOR:#}", path.as_bstr())?
                    }
                    Format::Text | Format::Json => {}
                }
            }
            Ok(out.write_all(&lines)?)
        },
    )?;
    Ok(last_file.is_some())
}

struct LineWriter<'a> {
    results: &'a Results<'a>,
    format: Format,
    paths: &'a Paths<'a>,
}

impl LineWriter<'_> {
    fn write<'t>(
        &self,
        source: usize,
        file: &Entry,
        lines: impl Iterator<Item = Hit<'t>>,
    ) -> Vec<u8> {
        let mut out = Vec::new();
        match self.format {
            Format::Paths => {}
            Format::Text => {
                let path = self.paths.shown(source, &file.path);
                lines.for_each(|line| hit::write_line(&line, &mut out, &path));
            }
            Format::Json => {
                let absolute = self.paths.absolute(source, &file.path);
                for line in lines {
                    let row = json!({
                        "path": file.path.as_bytes().to_str_lossy(),
                        "abs": absolute.to_string_lossy(),
                        "line": line.line,
                        "column": line.column,
                        "text": hit::shown_text(&line),
                    });
                    append(&mut out, format_args!("{row}\n"));
                }
            }
            Format::Terminal => {
                for line in lines {
                    let matches = self.results.matches_in(line.text).take(MAX_MARKED);
                    let matches = &matches.collect::<Vec<_>>();
                    hit::write_grouped(&Hit { matches, ..line }, &mut out);
                }
            }
        }
        out
    }
}
