//! Answers about the past: rows of the journal, patches, old lines and the summary.

use std::io::Write;

use bstr::ByteSlice;
use bytesize::ByteSize;
use serde_json::json;

use super::{ASIDE_COLOR, Format, Output, PATH_COLOR, hit, tool_call};
use crate::escape::Escaped;
use crate::history::{Change, Difference, Journal, Summary, timestamp};
use crate::query::Line;
use crate::query::history::HistoryAnswer;
use crate::query::reports::ToolCall;
use crate::{Error, RelPath, Result, patch};

/// Says whether anything was found. An empty report is still an answer.
pub fn write(answer: &HistoryAnswer, out: &mut Output<'_>) -> Result<bool> {
    match answer {
        HistoryAnswer::Log {
            changes,
            inferred,
            patches,
        } => {
            for change in changes {
                let patch = patches.as_ref().map(|journal| patch_of(change, journal));
                write_change(change, inferred.get(&change.id), patch.transpose()?, out)?;
            }
        }
        HistoryAnswer::Diff {
            differences,
            prefix,
            journal,
        } => {
            for difference in differences {
                let path = prefix.join(&difference.path);
                write_patch(patch::write_exact, &path, difference, journal, out)?;
            }
        }
        HistoryAnswer::Lines(lines) => {
            write_lines(lines, out)?;
            return Ok(!lines.is_empty());
        }
        HistoryAnswer::Summary(summary) => write_summary(summary, out)?,
    }
    Ok(true)
}

fn write_change(
    change: &Change,
    call: Option<&ToolCall>,
    patch: Option<Vec<u8>>,
    out: &mut Output<'_>,
) -> Result<()> {
    if out.format() == Format::Json {
        let mut row = tool_call::change_to_json(change, call, out)?;
        if let Some(patch) = patch {
            row["patch"] = patch.to_str_lossy().into();
        }
        return Ok(writeln!(out, "{row}")?);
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
    let [before, after] = [change.before, change.after].map(|version| {
        let digest = version.and_then(|version| version.digest);
        digest.map_or("-------".into(), |digest| digest.to_string())
    });
    let (id, time, kind) = (change.id, timestamp(change.time_ns), change.kind.name());
    write!(
        out,
        "{aside}@{id} {time}{aside:#} {kind} {aside}{before:.7}..{after:.7}{aside:#} {path}",
    )?;
    out.write_all(&names)?;
    let inferred = tool_call::inferred(call, out);
    writeln!(out, "{path:#} {}{inferred}", change.author())?;
    match patch {
        Some(patch) if out.format() == Format::Terminal => patch::show(out, &patch, "    ")?,
        Some(patch) => out.write_all(&patch)?,
        None => {}
    }
    Ok(())
}

/// The patch of `change`, or a comment that says why there is none.
fn patch_of(change: &Change, journal: &Journal) -> Result<Vec<u8>> {
    let difference = Difference {
        path: change.path.clone(),
        then: change.before,
        now: change.after,
    };
    let mut patch = Vec::new();
    match journal.why_incomplete(&difference)? {
        _ if change.old_path.is_some() => {}
        Some(why) => writeln!(patch, "# no patch: {why}")?,
        None => write_patch(patch::write, &change.path, &difference, journal, &mut patch)?,
    }
    Ok(patch)
}

type PatchWriter = fn(
    &mut dyn Write,
    &RelPath,
    Option<patch::Version<'_>>,
    Option<patch::Version<'_>>,
) -> std::io::Result<()>;

fn write_patch(
    write: PatchWriter,
    path: &RelPath,
    difference: &Difference,
    journal: &Journal,
    out: &mut dyn Write,
) -> Result<()> {
    let load = |version: Option<crate::history::Version>| {
        let Some(version) = version else {
            return Ok::<_, Error>(None);
        };
        let content = journal.content(&version)?;
        let content = content.map_err(|why| Error::other(format!("{path}: {why}")))?;
        Ok(Some((content, version.permissions())))
    };
    let sides = [load(difference.then)?, load(difference.now)?];
    let [old, new] = sides.each_ref().map(|side| {
        let (content, permissions) = side.as_ref()?;
        Some(patch::Version::file(content, *permissions))
    });
    Ok(write(out, path, old, new)?)
}

fn write_lines(lines: &[Line], out: &mut Output<'_>) -> Result<()> {
    match out.format() {
        Format::Text | Format::Terminal => hit::write_list(lines, out)?,
        Format::Paths => {
            for file in lines.chunk_by(|a, b| a.path == b.path) {
                let path = out.paths().shown(0, &file[0].path);
                out.write_all(&[&path[..], b"\n"].concat())?;
            }
        }
        Format::Json => {
            for line in lines {
                let row = json!({
                    "path": line.path.as_bytes().to_str_lossy(),
                    "abs": out.paths().absolute(0, &line.path).to_string_lossy(),
                    "line": line.line,
                    "column": line.column,
                    "text": line.text.to_str_lossy(),
                });
                writeln!(out, "{row}")?;
            }
        }
    }
    Ok(())
}

fn write_summary(summary: &Summary, out: &mut Output<'_>) -> Result<()> {
    if out.format() == Format::Json {
        return Ok(writeln!(out, "{}", serde_json::to_value(summary)?)?);
    }
    let limits = summary.limits;
    let keeping = match summary.keeps_contents {
        true => "",
        false => "; no more are kept until the next mount or mark",
    };
    let age = jiff::SignedDuration::from_secs(limits.age_seconds as i64);
    let age = match limits.age_seconds % (24 * 3600) {
        0 => format!("{}d", age.as_hours() / 24),
        _ => format!("{age:#}"),
    };
    let (file, total) = (ByteSize(limits.file_bytes), ByteSize(limits.total_bytes));
    writeln!(out, "changes   {} since {}", summary.changes, summary.since)?;
    writeln!(out, "contents  {}{keeping}", ByteSize(summary.bytes))?;
    writeln!(
        out,
        "limits    {file} for a file, {total} in all, for {age}"
    )?;
    writeln!(out, "file      {}", Escaped(summary.file.as_bytes()))?;
    for mark in &summary.marks {
        writeln!(
            out,
            "mark      {} {}",
            mark.time,
            Escaped(mark.name.as_bytes())
        )?;
    }
    Ok(())
}
