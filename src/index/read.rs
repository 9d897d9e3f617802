//! Reads files into entries, facts and segments, on several threads.

use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::thread;

use bytesize::ByteSize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::entry::{Coverage, Entry, NOT_UTF8, Piece};
use super::pieces::{PieceText, Pieces};
use super::skip::Rules;
use super::text::terms::Zone;
use super::text::{Added, Builder, HEADING_STRIDE, Segment};
use super::{MAX_TEXT_BYTES, Progress, stamp};
use crate::extract::{self, FactExtractor, Facts, FileFormat, Location};
use crate::extract::{has_private_key, is_confidential_name};
use crate::tree::{Meta, Reader, Tree};
use crate::workspace::Layout;
use crate::{Cancel, Error, Hasher, Result};

/// Each thread holds a segment in memory, so more of them would cost more than they gain.
const MAX_THREADS: usize = 6;

/// Less text than this is not worth another thread and its segment.
const BYTES_PER_THREAD: u64 = 512 << 10;

/// The size of each thread's first segment in a round that starts small. Each next one is twice that.
const SMALL_SEGMENT: usize = 256 << 10;

/// A file to read.
pub struct Job {
    /// With its id, path and class.
    pub entry: Entry,
    pub meta: Meta,
    pub old: Option<Arc<Entry>>,
}

/// What reading brings.
pub enum Product {
    /// A file, with its facts unless they are those of the old entry.
    File(Entry, Option<Box<Facts>>),
    /// A file that was gone by the time it was opened.
    Vanished(Entry),
    /// Holds pieces of files that were sent before.
    Segment(Box<Segment>),
    /// Much is done and more is to come, so what was sent is worth committing.
    Checkpoint,
}

/// What the reading threads share.
pub struct Reading<'a> {
    pub tree: &'a dyn Tree,
    pub rules: &'a Rules,
    pub layout: &'a Layout,
    pub dir: &'a Path,
    pub next_segment: &'a AtomicU32,
    /// Whether the first segments are small. A caller that killed the last round may kill this
    /// one too, and should find some of it done.
    pub starts_small: bool,
    pub spare_cores: usize,
    pub progress: &'a Progress,
    pub cancel: &'a Cancel,
}

impl Reading<'_> {
    /// Does all `jobs`, and hands what they bring to `take` on the calling thread.
    pub fn run(&self, jobs: &[Job], mut take: impl FnMut(Product) -> Result<()>) -> Result<()> {
        let bytes: u64 = jobs
            .iter()
            .map(|job| job.meta.size.min(MAX_TEXT_BYTES) + 1024)
            .sum();
        let cores = || {
            let all = thread::available_parallelism().map_or(1, usize::from);
            (all - self.spare_cores).clamp(1, MAX_THREADS)
        };
        let threads = match bytes / BYTES_PER_THREAD {
            0 | 1 => 1,
            worthwhile => cores().min(worthwhile as usize),
        };
        // Larger segments for larger jobs keep their number, and so each query's cost, in bounds.
        let segment_bytes = (bytes / 32).clamp(8 << 20, 48 << 20) as usize;
        let next_job = AtomicUsize::new(0);
        let work = |emit: &mut dyn FnMut(Product) -> Result<()>| {
            let mut worker = Worker {
                reading: self,
                builder: None,
                segment_bytes: if self.starts_small {
                    SMALL_SEGMENT
                } else {
                    segment_bytes
                },
                max_segment_bytes: segment_bytes,
                emit,
            };
            while let Some(job) = jobs.get(next_job.fetch_add(1, Ordering::Relaxed)) {
                worker.file(job)?;
                self.progress.done.fetch_add(1, Ordering::Relaxed);
            }
            worker.flush()
        };
        if threads == 1 {
            return work(&mut take);
        }
        // Products travel in batches, since waking the receiver for each would cost more than it does.
        let (sender, batches) = crossbeam_channel::bounded(16);
        thread::scope(|scope| {
            for sender in std::iter::repeat_n(sender, threads) {
                scope.spawn(move || {
                    let mut batch = Vec::new();
                    let done = work(&mut |product| {
                        let is_urgent = matches!(product, Product::Checkpoint);
                        batch.push(product);
                        if is_urgent || batch.len() == 128 {
                            sender
                                .send(Ok(std::mem::take(&mut batch)))
                                .map_err(Error::other)?;
                        }
                        Ok(())
                    });
                    let _ = sender.send(done.map(|()| batch));
                });
            }
            batches
                .into_iter()
                .try_for_each(|batch| batch?.into_iter().try_for_each(&mut take))
        })
    }
}

struct Worker<'a> {
    reading: &'a Reading<'a>,
    builder: Option<Builder>,
    segment_bytes: usize,
    max_segment_bytes: usize,
    emit: &'a mut dyn FnMut(Product) -> Result<()>,
}

/// Whose fault a failure is: one file's, or that of the whole index.
enum Fault {
    File(io::Error),
    Index(Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::File(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Index(error)
    }
}

impl Worker<'_> {
    fn file(&mut self, job: &Job) -> Result<()> {
        let mut entry = job.entry.clone();
        entry.size = job.meta.size;
        entry.mtime_ns = job.meta.mtime_ns.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        (entry.ino, entry.linked) = (job.meta.ino, job.meta.nlink > 1);
        entry.stamp = stamp::before_reading(&job.meta, self.location(job).vault);
        let facts = match self.content(job, &mut entry) {
            Ok(facts) => facts,
            Err(Fault::Index(error)) => return Err(error),
            Err(Fault::File(error)) if super::scan::is_gone(&error) => {
                return (self.emit)(Product::Vanished(entry));
            }
            Err(Fault::File(error)) => {
                entry.leave_out(
                    Coverage::Unreadable,
                    format!("unreadable: {}", Error::from(error)),
                );
                (entry.stamp, entry.digest) = (stamp::UNTRUSTED, None);
                self.name_only(job, &mut entry)?
            }
        };
        (self.emit)(Product::File(entry, facts))
    }

    fn content(&mut self, job: &Job, entry: &mut Entry) -> Result<Option<Box<Facts>>, Fault> {
        let oversize = job.meta.size > MAX_TEXT_BYTES;
        // A file that outgrows the limit while it is read comes back with an event of its own.
        let file = Reader::new(self.reading.tree.open(&entry.path)?).take(MAX_TEXT_BYTES);
        let hasher = (job.meta.digest.is_none() && !oversize).then(Hasher::default);
        let mut file = Hashing { file, hasher };
        let facts = match Pieces::open(&job.entry.path, &mut file)? {
            None => {
                entry.leave_out(Coverage::Binary, "binary");
                self.name_only(job, entry)?
            }
            Some(_) if oversize => self.oversize(job, entry)?,
            Some(mut pieces) => self.text(job, entry, &mut pieces)?,
        };
        if file.hasher.is_some() && entry.coverage != Coverage::Whole {
            io::copy(
                &mut io::BufReader::with_capacity(256 << 10, &mut file),
                &mut io::sink(),
            )?;
        }
        entry.digest = job.meta.digest.or(file.hasher.map(Hasher::finish));
        Ok(facts)
    }

    fn oversize(&mut self, job: &Job, entry: &mut Entry) -> Result<Option<Box<Facts>>> {
        entry.leave_out(
            Coverage::Oversize,
            format!("over {}", ByteSize(MAX_TEXT_BYTES)),
        );
        self.name_only(job, entry)
    }

    fn name_only(&mut self, job: &Job, entry: &mut Entry) -> Result<Option<Box<Facts>>> {
        let facts = Facts::of_name(&self.location(job));
        entry.title = Some(facts.title.as_str().into());
        if let Some(old) = job
            .old
            .as_ref()
            .filter(|old| old.is_indexed() && old.coverage != Coverage::Whole)
        {
            entry.set_pieces(old.pieces.to_vec());
            return Ok(None);
        }
        entry.set_pieces(vec![self.add(b"", 0, extract::PLAIN)?]);
        Ok(Some(self.add_head(entry, facts)))
    }

    fn text(
        &mut self,
        job: &Job,
        entry: &mut Entry,
        source: &mut Pieces<'_>,
    ) -> Result<Option<Box<Facts>>, Fault> {
        let format = source.format;
        let old = job
            .old
            .as_ref()
            .filter(|old| old.coverage == Coverage::Whole && old.format == format);
        // The facts are read again whenever the last piece differs, and they depend on the vault.
        let last_seed = stamp::hash(self.location(job).vault) as u64;
        let mut old_pieces = old.into_iter().flat_map(|old| &old.pieces);
        let (mut pieces, mut fact_extractor, mut unchanged) =
            (Vec::new(), format.fact_extractor(), true);
        let (mut size, mut is_utf8) = (0, true);
        while let Some(PieceText {
            bytes: text,
            is_last: last,
            is_cut,
        }) = source.next_piece()?
        {
            self.reading.cancel.check()?;
            // The size of a compressed file says little.
            size += text.len() as u64;
            if size > MAX_TEXT_BYTES {
                return Ok(self.oversize(job, entry)?);
            }
            is_utf8 &= str::from_utf8(text).is_ok();
            fact_extractor.read(text);
            let hash = xxh3_64_with_seed(text, if last { last_seed } else { 0 });
            let same = old_pieces.next().filter(|old| old.hash == hash);
            unchanged &= same.is_some();
            // The last piece also carries the title and headings, which any change may touch.
            pieces.push(match same.filter(|_| unchanged || !last) {
                Some(&piece) => piece,
                None => Piece {
                    cut: if is_cut { text.len() as u32 } else { 0 },
                    ..self.add(text, hash, format)?
                },
            });
        }
        entry.format = format;
        entry.set_pieces(pieces);
        if unchanged {
            entry.skipped = old.and_then(|old| old.skipped.clone());
            entry.title = old.and_then(|old| old.title.clone());
            return Ok(None);
        }
        let facts = finish_facts(fact_extractor, &self.location(job));
        entry.skipped = (!is_utf8)
            .then_some(NOT_UTF8)
            .or(facts.limit)
            .map(Box::from);
        Ok(Some(self.add_head(entry, facts)))
    }

    fn location<'job>(&'job self, job: &'job Job) -> Location<'job> {
        Location {
            layout: self.reading.layout,
            path: &job.entry.path,
            vault: self.reading.rules.vault_of(&job.entry.path),
        }
    }

    /// Adds the file's name, title and headings to the piece that was added last.
    fn add_head(&mut self, entry: &mut Entry, mut facts: Facts) -> Box<Facts> {
        // SQLite leaves traces of what it deletes, so a secret never enters the catalog.
        let is_secret = |summary: &mut String| {
            is_confidential_name(entry.path.name()) || has_private_key(summary.as_bytes())
        };
        facts.summary.take_if(is_secret);
        let builder = self.builder.as_mut().expect("a piece was just added");
        builder.add_to_zone(Zone::Name, entry.path.name(), 0);
        builder.add_to_zone(Zone::Title, facts.title.as_bytes(), 0);
        let mut next = 0;
        for section in &facts.sections {
            let start = next.max(section.line.saturating_mul(HEADING_STRIDE));
            // The gap keeps a phrase within one heading.
            next = builder
                .add_to_zone(Zone::Heading, section.title.as_bytes(), start)
                .saturating_add(1);
        }
        entry.title = Some(facts.title.as_str().into());
        Box::new(facts)
    }

    fn add(&mut self, text: &[u8], hash: u64, format: &dyn FileFormat) -> Result<Piece> {
        if self
            .builder
            .as_ref()
            .is_some_and(|builder| builder.text_bytes() >= self.segment_bytes)
        {
            self.flush()?;
            (self.emit)(Product::Checkpoint)?;
            self.segment_bytes = (2 * self.segment_bytes).min(self.max_segment_bytes);
        }
        let builder = match &mut self.builder {
            Some(builder) => builder,
            none => none.insert(Builder::new(
                self.reading.next_segment.fetch_add(1, Ordering::Relaxed),
            )?),
        };
        let Added {
            doc,
            positions,
            tool_positions,
            language,
        } = builder.add(text, &format.blocks(text))?;
        let is_unfinished = text.last().is_some_and(|&last| last != b'\n');
        Ok(Piece {
            segment: builder.id(),
            doc,
            lines: memchr::memchr_iter(b'\n', text).count() as u32 + u32::from(is_unfinished),
            positions,
            tool_positions,
            cut: 0,
            language,
            hash,
        })
    }

    fn flush(&mut self) -> Result<()> {
        match self.builder.take() {
            Some(builder) => {
                (self.emit)(Product::Segment(builder.finish(self.reading.dir)?.into()))
            }
            None => Ok(()),
        }
    }
}

/// A parser's panic costs the file its facts, and nothing else.
fn finish_facts(reader: Box<dyn FactExtractor>, location: &Location<'_>) -> Facts {
    let facts = catch_unwind(AssertUnwindSafe(|| reader.finish(location)));
    facts.unwrap_or_default().with_title(location)
}

/// Hashes the bytes that pass, before any decoding.
struct Hashing {
    file: io::Take<Reader>,
    hasher: Option<Hasher>,
}

impl Read for Hashing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        if count == 0 {
            // The readers above ask again at the end, and each time would be a system call.
            self.file.set_limit(0);
        }
        if let Some(hasher) = &mut self.hasher {
            hasher.update(&buffer[..count]);
        }
        Ok(count)
    }
}
