//! Which lines match a regular expression? Trigrams name the pieces that may, and a scan decides.

mod pattern;
mod plan;
mod stretch;

use std::borrow::Cow;
use std::io::Write;
use std::iter;
use std::ops::Range;

use bstr::ByteSlice;
use rayon::prelude::*;
use serde_json::json;

use super::output::{Hit, Output, PATH_COLOR, Paths, append};
use super::{Context, Format, Grep, Outcome, gaps};
use crate::index::{Coverage, Entry, Shard, Text};
use crate::{Error, RelPath, Result};
use pattern::Pattern;

/// Pieces that are scanned before their lines are written, which bounds memory.
const BATCH: usize = 2048;

/// Fewer pieces than this are not worth waking another thread for.
const PIECES_PER_TASK: usize = 24;

/// Text that may hold a match.
struct Candidate<'a> {
    file: &'a Entry,
    first_line: u64,
    text: Where<'a>,
}

enum Where<'a> {
    Stored(&'a Shard, u32),
    Read(Text),
    /// All of a file that is too large for the index.
    Source,
}

pub fn run(grep: &Grep, context: &Context<'_>, out: &mut Output<'_>) -> Result<Outcome> {
    let pattern = Pattern::compile(grep)?;
    let mut candidates = candidates(&pattern, context)?;
    if !grep.paths.is_empty() {
        grep.paths
            .iter()
            .try_for_each(|path| require_indexed(path, context))?;
        let is_wanted = |file: &Entry| grep.paths.iter().any(|path| file.path.starts_with(path));
        candidates.retain(|candidate| is_wanted(candidate.file));
    }
    let scanner = Scanner {
        pattern,
        format: out.format(),
        paths: out.paths().clone(),
    };
    let mut last_file = None;
    let mut scan = |batch: &[Candidate<'_>]| -> Result<()> {
        context.cancel.check()?;
        let scan_all = |task: &[Candidate<'_>]| scanner.scan(task);
        let found: Vec<_> = if batch.len() < 2 * PIECES_PER_TASK {
            vec![scan_all(batch)?]
        } else {
            batch
                .par_chunks(PIECES_PER_TASK)
                .map(scan_all)
                .collect::<Result<_>>()?
        };
        for (candidate, lines) in batch.iter().zip(found.into_iter().flatten()) {
            let Some(lines) = lines else { continue };
            let previous = last_file.replace(candidate.file.id);
            if previous != Some(candidate.file.id) {
                out.write_all(&scanner.heading(candidate.file, previous.is_none()))?;
            }
            out.write_all(&lines)?;
        }
        Ok(())
    };

    let is_stored = |candidate: &Candidate<'_>| matches!(candidate.text, Where::Stored(..));
    for run in candidates.chunk_by(|a, b| is_stored(a) && is_stored(b)) {
        if is_stored(&run[0]) {
            run.chunks(BATCH).try_for_each(&mut scan)?;
            continue;
        }
        let file = run[0].file;
        let read = |text: Text| Candidate {
            file,
            first_line: text.first_line,
            text: Where::Read(text),
        };
        let mut pieces = context.snapshot.text(file).map(|text| text.map(read));
        while let batch @ [_, ..] = &pieces
            .by_ref()
            .take(BATCH / 8)
            .collect::<Result<Vec<_>>>()?[..]
        {
            scan(batch)?;
        }
    }
    out.note_gaps(gaps::in_text(context.snapshot));
    Ok(Outcome {
        found: last_file.is_some(),
        notes: Vec::new(),
    })
}

/// A path that was asked for by name must not give an empty answer for being absent or skipped.
fn require_indexed(path: &RelPath, context: &Context<'_>) -> Result<()> {
    let mut upwards = iter::successors(Some(path.clone()), RelPath::parent);
    let nearest = upwards.find_map(|path| context.snapshot.entry(&path));
    let why = match nearest {
        Some(entry) if entry.coverage == Coverage::Oversize => return Ok(()),
        Some(entry) if let Some(reason) = &entry.skipped => format!("not searched ({reason})"),
        Some(entry) if entry.path == *path => return Ok(()),
        _ if path.is_root() => return Ok(()),
        _ => "no such file or directory".into(),
    };
    Err(Error::new(libc::ENOENT, format!("{path}: {why}")))
}

/// In the order of their paths and lines.
fn candidates<'a>(pattern: &Pattern, context: &Context<'a>) -> Result<Vec<Candidate<'a>>> {
    let snapshot = context.snapshot;
    let mut candidates = Vec::new();
    for shard in snapshot.shards() {
        context.cancel.check()?;
        for doc in pattern
            .plan
            .filter(&shard.segment, (0..shard.segment.record().docs).collect())?
        {
            if let Some(owner) = shard.owner(doc)
                && let Some(file) = snapshot.by_id(owner.entry)
            {
                candidates.push(Candidate {
                    file,
                    first_line: owner.line.into(),
                    text: Where::Stored(shard, doc),
                });
            }
        }
    }
    if snapshot.totals().oversize > 0 {
        let oversize = snapshot
            .files()
            .filter(|file| file.coverage == Coverage::Oversize);
        candidates.extend(oversize.map(|file| Candidate {
            file,
            first_line: 1,
            text: Where::Source,
        }));
    }
    candidates.sort_by_key(|candidate| (&candidate.file.path, candidate.first_line));
    Ok(candidates)
}

struct Scanner<'a> {
    pattern: Pattern,
    format: Format,
    paths: Paths<'a>,
}

impl Scanner<'_> {
    /// What goes before a file's first line.
    fn heading(&self, file: &Entry, is_first: bool) -> Vec<u8> {
        let mut heading = Vec::new();
        match self.format {
            Format::Paths => heading = [self.paths.shown(&file.path), b"\n".into()].concat(),
            Format::Terminal => {
                let (gap, path) = (
                    if is_first { "" } else { "\n" },
                    self.paths.shown(&file.path),
                );
                append(
                    &mut heading,
                    format_args!("{gap}{PATH_COLOR}{}{PATH_COLOR:#}\n", path.as_bstr()),
                );
            }
            Format::Text | Format::Json => {}
        }
        heading
    }

    /// The rendered lines of each candidate that has a match.
    fn scan(&self, candidates: &[Candidate<'_>]) -> Result<Vec<Option<Vec<u8>>>> {
        let scan = |candidate: &Candidate<'_>| match &candidate.text {
            Where::Stored(shard, doc) => {
                Ok(self.lines(candidate, shard.segment.stored(*doc)?.text()))
            }
            Where::Read(text) => Ok(self.lines(candidate, text.bytes())),
            Where::Source => unreachable!("such a file is read in pieces first"),
        };
        candidates.iter().map(scan).collect()
    }

    fn lines(&self, candidate: &Candidate<'_>, text: &[u8]) -> Option<Vec<u8>> {
        let has_returns = !self.pattern.sees_returns && memchr::memchr(b'\r', text).is_some();
        let text: Cow<'_, [u8]> = if has_returns {
            text.replace("\r\n", "\n").into()
        } else {
            text.into()
        };
        // The ending of the last line starts no further line.
        let text = text
            .strip_suffix(b"\n")
            .or(Some(&text[..]).filter(|text| !text.is_empty()))?;

        let (pattern, path) = (&self.pattern, &candidate.file.path);
        let first = pattern.find_line(text, 0)?;
        if self.format == Format::Paths {
            return Some(Vec::new());
        }
        let (mut out, shown) = (Vec::new(), self.paths.shown(path));
        let (mut line, mut counted) = (candidate.first_line, 0);
        let next = |(line, _): &(Range<usize>, usize)| pattern.find_line(text, line.end + 1);
        for (Range { start, end }, found) in iter::successors(Some(first), next) {
            line += memchr::memchr_iter(b'\n', &text[counted..start]).count() as u64;
            counted = start;
            let offset = found - start;
            let hit = Hit {
                line,
                column: offset + 1,
                text: &text[start..end],
                offset,
                matches: &[],
            };
            match self.format {
                Format::Json => {
                    let row = json!({
                        "path": path.as_bytes().to_str_lossy(),
                        "abs": self.paths.absolute(path).to_string_lossy(),
                        "line": line,
                        "column": hit.column,
                        "text": hit.shown_text(),
                    });
                    append(&mut out, format_args!("{row}\n"));
                }
                Format::Terminal => {
                    let matches: Vec<_> = pattern
                        .regex
                        .find_iter(hit.text)
                        .map(|found| found.range())
                        .take(512)
                        .collect();
                    Hit {
                        matches: &matches,
                        ..hit
                    }
                    .write_grouped(&mut out);
                }
                _ => hit.write_line(&mut out, &shown),
            }
        }
        Some(out)
    }
}
