//! Which lines match a regular expression? Trigrams name the pieces that may, and a scan decides.

mod byte_run;
mod byte_set;
mod pattern;
mod plan;
mod window;

use std::borrow::Cow;
use std::iter;
use std::ops::Range;

use bstr::ByteSlice;

use super::{Context, Grep, Hit, Notes, gaps};
use crate::index::{Coverage, Entry, Shard, Text};
use crate::{Error, ErrorKind, RelPath, Result, parallel};
pub(super) use pattern::Pattern;

/// A batch of text that has no trigrams ends with the piece that reaches this size.
const BATCH_BYTES: usize = 8 << 20;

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
    /// All of a file that is too large for the index, or has a line too long for one piece.
    WholeFile,
}

/// The lines that match. Nothing is scanned until they are streamed.
pub struct Results<'a> {
    pattern: Pattern,
    candidates: Vec<(&'a Context<'a>, Vec<Candidate<'a>>)>,
}

/// Gets the matching lines of one piece of a file, of which there is at least one.
pub type Prepare<'p, T> = dyn Fn(usize, &Entry, &mut dyn Iterator<Item = Hit<'_>>) -> T + Sync + 'p;

pub(super) fn run<'a>(
    grep: &Grep,
    sources: &'a [Context<'a>],
    notes: &mut Notes,
) -> Result<Results<'a>> {
    let pattern = Pattern::compile(grep)?;
    // The scan lasts for as long as its reader takes.
    sources.iter().for_each(|context| context.facts.release());
    // Paths that are asked for lie in the first source.
    let sources = if grep.paths.is_empty() {
        sources
    } else {
        &sources[..1]
    };
    let in_source = |context| {
        let mut found = candidates(&pattern, context)?;
        if !grep.paths.is_empty() {
            grep.paths
                .iter()
                .try_for_each(|path| require_indexed(path, context))?;
            let is_wanted =
                |file: &Entry| grep.paths.iter().any(|path| file.path.starts_with(path));
            found.retain(|candidate| is_wanted(candidate.file));
        }
        Ok((context, found))
    };
    let candidates = sources.iter().map(in_source).collect::<Result<_>>()?;
    notes.gaps.extend(gaps::in_text(sources));
    notes.gaps.extend(gaps::in_encoding(&grep.pattern, sources));
    Ok(Results {
        pattern,
        candidates,
    })
}

impl Results<'_> {
    /// Passes on every matching line, in bounded memory, with its source and file.
    ///
    /// `prepare` is called on any thread, for pieces in any order. `take` gets what it returned, in
    /// the order of paths and lines.
    pub fn stream<T: Send>(
        &self,
        prepare: &Prepare<'_, T>,
        mut take: impl FnMut(usize, &Entry, T) -> Result<()>,
    ) -> Result<()> {
        let is_stored = |candidate: &Candidate<'_>| matches!(candidate.text, Where::Stored(..));
        for (context, candidates) in &self.candidates {
            let mut scan = |batch: &[Candidate<'_>]| {
                let scan_one = |candidate: &Candidate<'_>| self.scan(candidate, context, prepare);
                parallel::for_each(batch, PIECES_PER_TASK, scan_one, |candidate, part| {
                    part.map_or(Ok(()), |part| take(context.source, candidate.file, part))
                })
            };
            for run in candidates.chunk_by(|a, b| is_stored(a) && is_stored(b)) {
                if is_stored(&run[0]) {
                    scan(run)?;
                } else {
                    read_whole(run[0].file, context, &mut scan)?;
                }
            }
        }
        Ok(())
    }

    /// Every match in a line. A [`Hit`] from [`Results::stream`] has only the start of the first.
    pub fn matches_in<'t>(&'t self, line: &'t [u8]) -> impl Iterator<Item = Range<usize>> {
        self.pattern
            .regex
            .find_iter(line)
            .map(|found| found.range())
    }

    fn scan<T>(
        &self,
        candidate: &Candidate<'_>,
        context: &Context<'_>,
        prepare: &Prepare<'_, T>,
    ) -> Result<Option<T>> {
        context.cancel.check()?;
        let in_text = |text: &[u8]| {
            let text = self.with_plain_endings(text);
            let mut lines = self.lines(&text, candidate.first_line).peekable();
            lines.peek()?;
            Some(prepare(context.source, candidate.file, &mut lines))
        };
        Ok(match &candidate.text {
            Where::Stored(shard, doc) => in_text(shard.segment.stored(*doc)?.text()),
            Where::Read(text) => in_text(text.bytes()),
            Where::WholeFile => unreachable!("such a file is read in pieces first"),
        })
    }

    fn with_plain_endings<'t>(&self, text: &'t [u8]) -> Cow<'t, [u8]> {
        if !self.pattern.sees_returns && memchr::memchr(b'\r', text).is_some() {
            return text.replace("\r\n", "\n").into();
        }
        text.into()
    }

    /// The matching lines of `text`, whose first has the number `line`.
    fn lines<'t>(&self, text: &'t [u8], mut line: u64) -> impl Iterator<Item = Hit<'t>> {
        // An empty text has no line, and the ending of the last line starts no further one.
        let mut from = if text.is_empty() { usize::MAX } else { 0 };
        let text = text.trim_suffix(b"\n");
        let mut counted = 0;
        iter::from_fn(move || {
            let (Range { start, end }, found) = self.pattern.find_line(text, from)?;
            line += memchr::memchr_iter(b'\n', &text[counted..start]).count() as u64;
            (counted, from) = (start, end + 1);
            Some(Hit {
                line,
                column: found - start + 1,
                text: &text[start..end],
                offset: found - start,
                matches: &[],
            })
        })
    }
}

/// Gives `scan` all of a file in pieces of whole lines, a batch at a time.
fn read_whole(
    file: &Entry,
    context: &Context<'_>,
    mut scan: impl FnMut(&[Candidate<'_>]) -> Result<()>,
) -> Result<()> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    for text in context.snapshot.text(file) {
        let text = text?;
        bytes += text.bytes().len();
        batch.push(Candidate {
            file,
            first_line: text.first_line,
            text: Where::Read(text),
        });
        if bytes >= BATCH_BYTES {
            scan(&std::mem::take(&mut batch))?;
            bytes = 0;
        }
    }
    scan(&batch)
}

/// A path that was asked for by name must not give an empty answer for being absent or skipped.
fn require_indexed(path: &RelPath, context: &Context<'_>) -> Result<()> {
    let mut upwards = iter::successors(Some(path.clone()), RelPath::parent);
    let nearest = upwards.find_map(|path| context.snapshot.entry(&path));
    let why = match nearest {
        Some(entry) if entry.coverage == Coverage::Oversize => return Ok(()),
        Some(entry)
            if let Some(reason) = &entry.skipped
                && entry.coverage != Coverage::Whole =>
        {
            format!("not searched ({reason})")
        }
        Some(entry) if entry.path == *path => return Ok(()),
        _ if path.is_root() => return Ok(()),
        _ => "no such file or directory".into(),
    };
    Err(Error::new(ErrorKind::NotFound, format!("{path}: {why}")))
}

/// In the order of their paths and lines.
fn candidates<'a>(pattern: &Pattern, context: &Context<'a>) -> Result<Vec<Candidate<'a>>> {
    let snapshot = context.snapshot;
    let mut candidates = Vec::new();
    let mut plan = pattern.plan.clone();
    if let Some(largest) = snapshot.shards().max_by_key(|shard| shard.alive()) {
        plan.sort_by_rarity(&largest.segment)?;
    }
    for shard in snapshot.shards() {
        context.cancel.check()?;
        for doc in plan.filter(&shard.segment, (0..shard.segment.record().docs).collect())? {
            if let Some(owner) = shard.owner(doc)
                && let Some(file) = snapshot.by_id(owner.entry)
                && !file.has_cut_line
            {
                candidates.push(Candidate {
                    file,
                    first_line: owner.line.into(),
                    text: Where::Stored(shard, doc),
                });
            }
        }
    }
    if snapshot.totals().oversize + snapshot.totals().cut > 0 {
        let unfiltered = snapshot
            .files()
            .filter(|file| file.coverage == Coverage::Oversize || file.has_cut_line);
        candidates.extend(unfiltered.map(|file| Candidate {
            file,
            first_line: 1,
            text: Where::WholeFile,
        }));
    }
    candidates.sort_by_key(|candidate| (&candidate.file.path, candidate.first_line));
    Ok(candidates)
}
