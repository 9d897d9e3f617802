//! One pass over the file that hashes it as a whole and verifies each blob.
//!
//! The threads take turns to read the next batch and add it to the file's digest, and each then
//! verifies the blobs of its own batch while the others go on. A blob larger than a batch is handed
//! from thread to thread.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard};
use xxhash_rust::xxh3::Xxh3;

use crate::archive::Job;
use crate::archive::defect::{Checked, Fault, Locate};
use crate::archive::format::decoder::Decoder;
use crate::archive::format::layer::Scanner;
use crate::archive::format::rows::{BlobRow, Kinds};
use crate::archive::read::blobs::{Blobs, read_exact};
use crate::{Digest, Hasher};

const BATCH: u64 = 1 << 20;

pub struct Scanned {
    pub digest: Digest,
    /// The number of tar headers in each layer.
    pub tar_headers: HashMap<u32, u64>,
    /// Of each blob's stored bytes.
    pub checksums: Vec<u64>,
}

/// A fault, and the blob in which it was met.
pub type Stop = (Option<u32>, Fault);

/// Scans the file. One thread first runs `meanwhile`, and a fault from that ends the scan.
pub fn scan<T: Send>(
    blobs: &Blobs,
    job: &Job,
    meanwhile: impl FnOnce() -> Result<T, Fault> + Send,
) -> Result<(T, Result<Scanned, Stop>), Fault> {
    job.begin("checking", blobs.manifest.file_size());
    let pass = Pass {
        checksums: blobs
            .manifest
            .rows
            .iter()
            .map(|_| AtomicU64::new(0))
            .collect(),
        blobs,
        job,
        cursor: Mutex::default(),
        stopped: AtomicBool::new(false),
        large: Mutex::default(),
        tar_headers: Mutex::default(),
    };
    let work = || {
        let stop = pass.work().err();
        pass.stopped.fetch_or(stop.is_some(), Ordering::Relaxed);
        stop
    };
    let (other, stops) = std::thread::scope(|scope| {
        let helpers = (1..rayon::current_num_threads()).map(|_| scope.spawn(work));
        let helpers: Vec<_> = helpers.collect();
        let other = meanwhile();
        pass.stopped.fetch_or(other.is_err(), Ordering::Relaxed);
        let mut stops = vec![work()];
        stops.extend(
            helpers
                .into_iter()
                .map(|helper| helper.join().expect("scanning does not panic")),
        );
        (other, stops)
    });
    let scanned = match stops.into_iter().flatten().min_by_key(|(blob, _)| *blob) {
        Some(stop) => Err(stop),
        None => Ok(Scanned {
            digest: pass.cursor.into_inner().hasher.finish(),
            tar_headers: pass.tar_headers.into_inner(),
            checksums: pass
                .checksums
                .into_iter()
                .map(AtomicU64::into_inner)
                .collect(),
        }),
    };
    Ok((other?, scanned))
}

struct Pass<'a> {
    blobs: &'a Blobs,
    job: &'a Job,
    cursor: Mutex<Cursor>,
    stopped: AtomicBool,
    /// The blob that is being verified over several batches. `None` after it has failed.
    large: Mutex<Option<BlobCheck>>,
    tar_headers: Mutex<HashMap<u32, u64>>,
    checksums: Vec<AtomicU64>,
}

#[derive(Default)]
struct Cursor {
    offset: u64,
    /// The first blob that has not been read to its end.
    blob: usize,
    hasher: Hasher,
}

impl Pass<'_> {
    fn work(&self) -> Result<(), Stop> {
        let manifest = &self.blobs.manifest;
        let mut buffer = vec![0; BATCH as usize];
        loop {
            let mut cursor = self.cursor.lock();
            let (start, first) = (cursor.offset, cursor.blob);
            let stopped = self.stopped.load(Ordering::Relaxed);
            let Some(row) = manifest.rows.get(first).filter(|_| !stopped) else {
                return Ok(());
            };
            let limit = start + BATCH;
            if start < row.offset {
                self.read(&mut cursor, &mut buffer, row.offset.min(limit))?;
            } else if row.stored > BATCH {
                let piece = self.read(&mut cursor, &mut buffer, row.end().min(limit))?;
                self.verify_piece(cursor, first, start, piece)?;
            } else {
                let count = manifest.rows[first..].partition_point(|row| row.end() <= limit);
                let end = manifest.rows[first + count - 1].end();
                let batch = self.read(&mut cursor, &mut buffer, end)?;
                cursor.blob += count;
                MutexGuard::unlock_fair(cursor);
                self.verify_batch(first..first + count, batch)?;
            }
        }
    }

    fn read<'b>(
        &self,
        cursor: &mut Cursor,
        buffer: &'b mut [u8],
        end: u64,
    ) -> Result<&'b [u8], Stop> {
        let bytes = &mut buffer[..(end - cursor.offset) as usize];
        read_exact(self.blobs.file(), bytes, cursor.offset).map_err(|fault| (None, fault))?;
        cursor.hasher.update(bytes);
        cursor.offset = end;
        Ok(bytes)
    }

    fn verify_batch(&self, blobs: Range<usize>, mut batch: &[u8]) -> Result<(), Stop> {
        for blob in blobs.start as u32..blobs.end as u32 {
            let row = self.blobs.row(blob);
            let stored;
            (stored, batch) = batch.split_at(row.stored as usize);
            let mut check = BlobCheck::new(row, self.blobs);
            check
                .feed(stored, self.job)
                .and_then(|()| self.finish(blob, check))
                .map_err(|fault| (Some(blob), fault))?;
        }
        Ok(())
    }

    fn verify_piece(
        &self,
        mut cursor: MutexGuard<'_, Cursor>,
        blob: usize,
        start: u64,
        piece: &[u8],
    ) -> Result<(), Stop> {
        let row = self.blobs.row(blob as u32);
        let is_last = cursor.offset == row.end();
        cursor.blob += usize::from(is_last);
        // Taking this lock before giving up the other keeps the pieces in order.
        let mut large = self.large.lock();
        MutexGuard::unlock_fair(cursor);
        let begun = (start == row.offset).then(|| BlobCheck::new(row, self.blobs));
        let Some(mut check) = begun.or(large.take()) else {
            return Ok(());
        };
        let stop = |fault| (Some(blob as u32), fault);
        check.feed(piece, self.job).map_err(stop)?;
        if is_last {
            return self.finish(blob as u32, check).map_err(stop);
        }
        *large = Some(check);
        Ok(())
    }

    fn finish(&self, blob: u32, check: BlobCheck) -> Result<(), Fault> {
        // Damage explains a broken tar, so the digest speaks first.
        check.decoder.finish()?;
        self.checksums[blob as usize].store(check.checksum.digest(), Ordering::Relaxed);
        let Some(scanner) = check.tar else {
            return Ok(());
        };
        let row = self.blobs.row(blob);
        let checked = scanner.and_then(|scanner| {
            self.tar_headers.lock().insert(blob, scanner.headers);
            scanner.finish(row.size)?.map_or(Ok(()), Err)
        });
        Ok(checked.within(|| row)?)
    }
}

/// The checks on one blob as its bytes go by.
struct BlobCheck {
    decoder: Decoder,
    checksum: Xxh3,
    decoded: u64,
    tar: Option<Checked<Box<Scanner>>>,
}

impl BlobCheck {
    fn new(row: &BlobRow, blobs: &Blobs) -> Self {
        Self {
            decoder: Decoder::new(row),
            checksum: blobs.new_checksum(),
            decoded: 0,
            tar: row
                .kinds
                .has(Kinds::IMAGE_LAYER)
                .then(|| Ok(Box::default())),
        }
    }

    fn feed(&mut self, stored: &[u8], job: &Job) -> Result<(), Fault> {
        self.checksum.update(stored);
        self.decoder.feed(stored, &mut |content| {
            if let Some(Ok(scanner)) = &mut self.tar
                && let Err(defect) = scanner.feed(self.decoded, content, &mut |_| Ok(()))
            {
                self.tar = Some(Err(defect));
            }
            self.decoded += content.len() as u64;
            Ok(job.cancel.check()?)
        })?;
        Ok(job.advance(stored.len())?)
    }
}
