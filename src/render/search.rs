//! Ranked files, each with its best lines.

use std::borrow::Cow;
use std::io::Write;

use bstr::ByteSlice;
use serde::Serialize;

use super::output::append;
use super::{ASIDE_COLOR, Format, Output, PATH_COLOR, hit};
use crate::Result;
use crate::escape::Escaped;
use crate::query::search::{Ranked, Results, Snippet};

#[derive(Serialize)]
struct Row<'a> {
    rank: usize,
    score: f32,
    path: Cow<'a, str>,
    abs: Cow<'a, str>,
    title: Option<&'a str>,
    category: &'static str,
    kind: &'static str,
    total: usize,
    matches: Vec<Match>,
}

#[derive(Serialize)]
struct Match {
    line: u32,
    column: usize,
    text: String,
    heading: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
}

/// Says whether anything matched.
pub fn write(results: &Results<'_>, out: &mut Output<'_>) -> Result<bool> {
    let mut rank = 0;
    match out.format() {
        Format::Paths => results.files().iter().try_for_each(|ranked| {
            out.write_all(&[shown_path(ranked, out), b"\n".into()].concat())
        })?,
        Format::Text => results.each_with_lines(false, |ranked, lines| {
            let (mut text, path) = (Vec::new(), shown_path(ranked, out));
            for line in lines {
                hit::write_line(&line.hit(), &mut text, &path);
            }
            Ok(out.write_all(&text)?)
        })?,
        Format::Json => results.each_with_lines(true, |ranked, lines| {
            rank += 1;
            write_row(ranked, lines, rank, results.total(), out)
        })?,
        Format::Terminal => results.each_with_lines(true, |ranked, lines| {
            rank += 1;
            write_group(ranked, lines, rank, out)
        })?,
    }
    Ok(results.total() > 0)
}

fn shown_path(ranked: &Ranked<'_>, out: &Output<'_>) -> Vec<u8> {
    out.paths().shown(ranked.source, &ranked.file.path)
}

fn write_row(
    ranked: &Ranked<'_>,
    lines: Vec<Snippet>,
    rank: usize,
    total: usize,
    out: &mut Output<'_>,
) -> Result<()> {
    let file = ranked.file;
    let as_match = |snippet: Snippet| Match {
        line: snippet.line,
        role: snippet.message.map(|message| message.role.as_str()),
        time: snippet
            .message
            .and_then(|message| Some(message.time?.to_string())),
        column: snippet.column,
        text: hit::shown_text(&snippet.hit()),
        heading: snippet.heading,
    };
    let absolute = out.paths().absolute(ranked.source, &file.path);
    let row = Row {
        rank,
        score: ranked.score,
        path: file.path.as_bytes().to_str_lossy(),
        abs: absolute.to_string_lossy(),
        title: file.title.as_deref(),
        category: file.class.category.as_str(),
        kind: file.class.kind(),
        total,
        matches: lines.into_iter().map(as_match).collect(),
    };
    serde_json::to_writer(&mut *out, &row)?;
    Ok(writeln!(out)?)
}

/// The file's name and title, and below them its lines under their headings.
fn write_group(
    ranked: &Ranked<'_>,
    mut lines: Vec<Snippet>,
    rank: usize,
    out: &mut Output<'_>,
) -> Result<()> {
    let (gap, path) = (if rank > 1 { "\n" } else { "" }, shown_path(ranked, out));
    let mut section = ranked.file.title.as_deref();
    let title = Escaped(section.unwrap_or_default().as_bytes());
    writeln!(
        out,
        "{gap}{PATH_COLOR}{}{PATH_COLOR:#}  {title}",
        path.as_bstr()
    )?;
    lines.sort_by_key(|snippet| snippet.line);
    let mut text = Vec::new();
    for snippet in &lines {
        let heading = snippet.heading.as_deref();
        if let Some(new) = heading.filter(|_| heading != section) {
            let new = Escaped(new.as_bytes());
            append(
                &mut text,
                format_args!("{ASIDE_COLOR}§ {new}{ASIDE_COLOR:#}\n"),
            );
        }
        section = heading;
        hit::write_grouped(&snippet.hit(), &mut text);
    }
    Ok(out.write_all(&text)?)
}
