//! The content of blobs, of which no byte is given out before its digest is checked.
//!
//! A small blob is read and hashed whole each time. A larger one is hashed once, and leaves a
//! [`Verified`] behind that makes later reads cheap and still catches a file that has changed.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

use super::cache::{Cache, Spill, Verified};
use crate::archive::defect::{Defect, Fault, Locate, require};
use crate::archive::format::decoder::{Decoder, Sink, gather};
use crate::archive::format::manifest::{Header, Manifest};
use crate::archive::format::rows::{BlobRow, Kinds};
use crate::{Digest, Error};

/// The unit of the checksums, and the largest blob that counts as small.
const CHUNK: u64 = 64 << 10;
/// How much is read at once: a multiple of [`CHUNK`] that stays in the processor's cache.
const PIECE: u64 = 256 << 10;
/// Blobs up to this size are verified in a few milliseconds, and are decoded into memory.
const QUICK: u64 = 4 << 20;

/// Blobs are numbered as the manifest's rows are. The manifest itself comes after them.
pub struct Blobs {
    file: File,
    pub manifest: Manifest,
    manifest_row: BlobRow,
    /// Keeps whoever can rewrite the file from knowing the checksums.
    seed: u64,
    /// The checksum of each blob's stored bytes, once every digest has been checked.
    verified: OnceLock<Vec<u64>>,
    cache: Mutex<Cache>,
    /// Held while a blob is verified, so that two readers do not both do it.
    verifying: Mutex<HashMap<u32, Arc<Mutex<()>>>>,
    damaged: Mutex<BTreeMap<u32, Defect>>,
}

impl Blobs {
    /// Reads the header and the manifest.
    pub fn open(path: &Path) -> Result<Arc<Self>, Fault> {
        // Opening a FIFO must not wait for a writer.
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(Error::invalid("not a regular file; give a .work file").into());
        }
        let size = metadata.len();
        let header = Header::parse(&read_range(&file, 0..Header::SIZE.min(size))?)?;
        if header.end() > size {
            let end = header.end();
            let cause = format_args!("the file ends at offset {size}, but its manifest at {end}");
            return Err(Defect::invalid(cause).into());
        }
        let text = read_range(&file, Header::SIZE..header.end())?;
        let (manifest, digest) = rayon::join(
            || Manifest::parse(header.version, &text),
            || Digest::of(&text),
        );
        let manifest = manifest?;

        Ok(Arc::new(Self {
            file,
            manifest,
            manifest_row: BlobRow {
                offset: Header::SIZE,
                ..BlobRow::plain(digest, header.length, Kinds::FILE)
            },
            seed: std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()),
            verified: OnceLock::new(),
            cache: Mutex::default(),
            verifying: Mutex::default(),
            damaged: Mutex::default(),
        }))
    }

    /// Requires that the file ends with its last blob.
    pub fn check_length(&self) -> Result<(), Fault> {
        let (size, end) = (self.file.metadata()?.len(), self.manifest.file_size());
        if let Some(row) = self.manifest.rows.iter().find(|row| row.end() > size) {
            let cause =
                format_args!("the file is cut short in {row}: it has {size} bytes of {end}");
            return Err(Defect::invalid(cause).into());
        }
        require!(
            size == end,
            "the file goes on after its last blob, which ends at offset {end}"
        );
        Ok(())
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// The number under which the manifest's own bytes are read.
    pub fn manifest_blob(&self) -> u32 {
        self.manifest.rows.len() as u32
    }

    pub fn row(&self, blob: u32) -> &BlobRow {
        self.manifest
            .rows
            .get(blob as usize)
            .unwrap_or(&self.manifest_row)
    }

    /// The blobs found damaged so far.
    pub fn damaged(&self) -> BTreeMap<u32, Defect> {
        self.damaged.lock().clone()
    }

    /// Whether the next read must first go through much of the blob.
    pub fn is_slow(&self, blob: u32) -> bool {
        self.row(blob).size > QUICK && self.cache.lock().get(blob).is_none()
    }

    /// Starts a checksum for [`Blobs::mark_verified`].
    pub fn new_checksum(&self) -> Xxh3 {
        Xxh3::with_seed(self.seed)
    }

    /// Notes that each blob matched its digest when its stored bytes had these checksums. Comparing
    /// with them is then enough, and takes a sixth of the time.
    pub fn mark_verified(&self, checksums: Vec<u64>) {
        self.verified.get_or_init(|| checksums);
    }

    /// Passes the content to `sink`. It is verified only once this has succeeded.
    pub fn stream(&self, blob: u32, sink: &mut Sink<'_>) -> Result<(), Fault> {
        self.guarded(blob, |row| {
            let known = self.verified.get().and_then(|all| all.get(blob as usize));
            let (mut decoder, mut checksum) = match known {
                Some(_) => (Decoder::without_digest(row), Some(self.new_checksum())),
                None => (Decoder::new(row), None),
            };
            let mut buffer = vec![0; row.stored.min(PIECE) as usize];
            for start in (0..row.stored).step_by(PIECE as usize) {
                let piece = &mut buffer[..(row.stored - start).min(PIECE) as usize];
                read_exact(&self.file, piece, row.offset + start).within(|| row)?;
                checksum.iter_mut().for_each(|sum| sum.update(piece));
                decoder.feed(piece, sink)?;
            }
            if checksum.map(|sum| sum.digest()).as_ref() != known {
                return Err(changed(row));
            }
            Ok(decoder.finish()?)
        })
    }

    /// The whole content. The caller knows that it fits in memory.
    pub fn load(&self, blob: u32) -> Result<Vec<u8>, Fault> {
        let row = self.row(blob);
        if row.is_compressed() {
            return gather(|sink| self.stream(blob, sink));
        }
        self.guarded(blob, |row| {
            let content = self.stored(row)?;
            verify_raw(row, &content).map(|()| content)
        })
    }

    /// What `parse` makes of the content. It runs while the digest is checked, and counts only then.
    pub fn parse<T: Send>(
        &self,
        blob: u32,
        parse: impl FnOnce(&[u8]) -> T + Send,
    ) -> Result<T, Fault> {
        let row = self.row(blob);
        if row.is_compressed() {
            return Ok(parse(&self.load(blob)?));
        }
        let content = self.stored(row)?;
        let (parsed, verified) = rayon::join(|| parse(&content), || verify_raw(row, &content));
        verified.map(|()| parsed)
    }

    fn stored(&self, row: &BlobRow) -> Result<Vec<u8>, Fault> {
        read_range(&self.file, row.offset..row.end()).within(|| row)
    }

    /// The part of `range` that lies within the content.
    pub fn read(&self, blob: u32, range: Range<u64>) -> Result<Vec<u8>, Fault> {
        let size = self.row(blob).size;
        let range = range.start.min(size)..range.end.min(size);
        if size <= CHUNK {
            return Ok(cut(self.load(blob)?, range));
        }
        match &*self.verify(blob)? {
            Verified::Checksums(sums) => self.guarded(blob, |row| self.reread(row, sums, range)),
            Verified::Memory(content) => {
                Ok(content[range.start as usize..range.end as usize].into())
            }
            Verified::Spilled(spill) => read_range(&spill.file, range),
        }
    }

    /// Reads whole chunks of a raw blob that was verified earlier, and checks that they still match.
    fn reread(&self, row: &BlobRow, sums: &[u64], range: Range<u64>) -> Result<Vec<u8>, Fault> {
        let start = range.start / CHUNK * CHUNK;
        let end = range.end.next_multiple_of(CHUNK).min(row.size);
        let chunks = read_range(&self.file, row.offset + start..row.offset + end).within(|| row)?;
        let known = &sums[(start / CHUNK) as usize..];
        if self
            .checksums(&chunks)
            .zip(known)
            .any(|(now, then)| now != *then)
        {
            return Err(changed(row));
        }
        Ok(cut(chunks, range.start - start..range.end - start))
    }

    fn checksums(&self, chunks: &[u8]) -> impl Iterator<Item = u64> {
        chunks
            .chunks(CHUNK as usize)
            .map(|chunk| xxh3_64_with_seed(chunk, self.seed))
    }

    /// Checks the digest of a blob that is not small, unless that is done already.
    pub fn verify(&self, blob: u32) -> Result<Arc<Verified>, Fault> {
        let lock = self.verifying.lock().entry(blob).or_default().clone();
        let _lock = lock.lock();
        if let Some(verified) = self.cache.lock().get(blob) {
            return Ok(verified);
        }
        let row = self.row(blob);
        let verified = Arc::new(if !row.is_compressed() {
            let mut sums = Vec::new();
            self.stream(blob, &mut |piece| {
                sums.extend(self.checksums(piece));
                Ok(())
            })?;
            Verified::Checksums(sums)
        } else if row.size <= QUICK {
            Verified::Memory(self.load(blob)?)
        } else {
            let mut spill = Spill::new(row.size)?;
            self.stream(blob, &mut |piece| Ok(spill.append(piece)?))?;
            Verified::Spilled(spill)
        });
        self.cache.lock().insert(blob, verified.clone());
        Ok(verified)
    }

    /// Runs `read` unless the blob is known to be damaged, and remembers if it turns out to be.
    fn guarded<T>(
        &self,
        blob: u32,
        read: impl FnOnce(&BlobRow) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if let Some(defect) = self.damaged.lock().get(&blob) {
            return Err(defect.clone().into());
        }
        let result = read(self.row(blob));
        if let Err(Fault::Refused(defect)) = &result {
            self.damaged.lock().insert(blob, defect.clone());
        }
        result
    }
}

fn changed(row: &BlobRow) -> Fault {
    let changed = Defect::invalid("has changed since its digest was checked");
    changed.within(|| row).into()
}

fn verify_raw(row: &BlobRow, content: &[u8]) -> Result<(), Fault> {
    let mut decoder = Decoder::new(row);
    decoder.feed(content, &mut |_| Ok(()))?;
    Ok(decoder.finish()?)
}

fn cut(mut bytes: Vec<u8>, range: Range<u64>) -> Vec<u8> {
    bytes.truncate(range.end as usize);
    bytes.drain(..range.start as usize);
    bytes
}

fn read_range(file: &File, range: Range<u64>) -> Result<Vec<u8>, Fault> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    read_exact(file, &mut bytes, range.start)?;
    Ok(bytes)
}

/// Fills `buffer` from a range of the archive that was there when it was opened.
pub fn read_exact(file: &File, buffer: &mut [u8], offset: u64) -> Result<(), Fault> {
    match file.read_exact_at(buffer, offset) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Err(Defect::invalid("the file was cut short after it was opened").into())
        }
        result => Ok(result?),
    }
}
