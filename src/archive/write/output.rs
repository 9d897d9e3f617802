//! Puts the blobs into the file, from all cores at once: each one's offset is known beforehand.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use rayon::prelude::*;
use serde_json::Value;
use zstd::zstd_safe::CCtx;

use super::batch::{BATCH, Batch, Destination};
use super::pool::{Blob, Pool};
use crate::archive::defect::Fault;
use crate::archive::disk::staging::{self, Staging};
use crate::archive::format::decoder::Sink;
use crate::archive::format::rows::Encoding;
use crate::archive::{Job, space};
use crate::{Error, Result};

/// An archive that is yet to be written.
pub struct Output {
    pub staging: Staging,
    /// Present for V2.
    spool: Option<Spool>,
}

/// Where zstd frames wait: the manifest comes first, and has the size of each.
struct Spool {
    file: File,
    end: AtomicU64,
}

/// The pieces of the spool that make up a blob's frame; none if it is stored raw.
type Frame = Vec<Range<u64>>;

impl Output {
    pub fn create(path: &Path, compress: bool) -> Result<Self> {
        let staging = Staging::file(path)?;
        let file = compress.then(|| staging.scratch_file()).transpose()?;
        let end = AtomicU64::new(0);
        let spool = file.map(|file| Spool { file, end });
        Ok(Self { staging, spool })
    }

    /// The inodes of the files that are being written, which may lie in the exported directory.
    /// Even the spool has a name there on NFS, which renames an open file in place of deleting it.
    pub fn inodes(&self) -> Result<Vec<(u64, u64)>> {
        let spool = self.spool.iter().map(|spool| &spool.file);
        let inode = |file: &File| Ok(staging::inode(&file.metadata()?));
        spool.chain([&self.staging.handle]).map(inode).collect()
    }

    /// Writes the archive of `head`, once it is known to be valid, and gives its size.
    pub fn write(&self, head: &Value, pool: &Pool<'_>, job: &Job) -> Result<u64> {
        let mut blobs = pool.closure(head)?;
        let (mut text, mut manifest) = pool.manifest(head, &blobs, 1)?;
        let mut frames = vec![Frame::new(); blobs.len()];
        if let Some(spool) = &self.spool {
            job.begin("compressing", blobs.iter().map(|blob| blob.row.size).sum());
            blobs
                .par_iter_mut()
                .zip(&mut frames)
                .with_max_len(256)
                .try_for_each_init(CCtx::create, |context, (blob, frame)| {
                    spool.compress(context, blob, frame, job)
                })?;
            (text, manifest) = pool.manifest(head, &blobs, 2)?;
        }

        let (file, size) = (&self.staging.handle, manifest.file_size());
        space::require(file, size, 0)?;
        job.begin("writing", size);
        let destination = Destination::new(file, size, job);
        let mut start = Batch::new(&destination);
        start.push(&manifest.header.to_bytes())?;
        start.push(&text)?;
        start.flush()?;

        let rows: Vec<_> = manifest
            .rows
            .iter()
            .zip(blobs.iter().zip(&frames))
            .collect();
        let run_of = |offset: u64| offset / (4 * BATCH as u64);
        let runs = rows.chunk_by(|(a, _), (b, _)| run_of(a.offset) == run_of(b.offset));
        // In order, so that the disk writes from start to end.
        runs.par_bridge().try_for_each_init(
            || Batch::new(&destination),
            |batch, run| {
                batch.move_to(run[0].0.offset)?;
                for (_, (blob, frame)) in run {
                    let sink = &mut |piece: &[u8]| Ok(batch.push(piece)?);
                    match &self.spool {
                        Some(spool) if blob.row.is_compressed() => spool.read(frame, sink)?,
                        _ => blob.source.stream(sink)?,
                    }
                }
                batch.flush()
            },
        )?;
        Ok(size)
    }
}

impl Spool {
    /// Compresses a blob, and keeps the frame if that is smaller.
    fn compress(
        &self,
        context: &mut CCtx<'static>,
        blob: &mut Blob<'_>,
        frame: &mut Frame,
        job: &Job,
    ) -> Result<()> {
        // The default level has a window of 2 MiB at most, well within the format's 8 MiB.
        let mut encoder = zstd::Encoder::with_context(Vec::new(), context);
        encoder.set_pledged_src_size(Some(blob.row.size))?;
        blob.source.stream(&mut |piece| {
            encoder.write_all(piece)?;
            if encoder.get_ref().len() >= BATCH {
                frame.push(self.append(&std::mem::take(encoder.get_mut()))?);
            }
            Ok(job.advance(piece.len())?)
        })?;
        let rest = encoder.finish()?;
        let spooled: u64 = frame.iter().map(|piece| piece.end - piece.start).sum();
        let stored = spooled + rest.len() as u64;
        blob.row.encoding = Some(Encoding::Raw);
        if stored < blob.row.size {
            frame.push(self.append(&rest)?);
            blob.row.encoding = Some(Encoding::Zstd);
            blob.row.stored = stored;
        }
        Ok(())
    }

    fn append(&self, bytes: &[u8]) -> Result<Range<u64>> {
        let start = self.end.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.file.write_all_at(bytes, start)?;
        Ok(start..start + bytes.len() as u64)
    }

    fn read(&self, frame: &Frame, sink: &mut Sink<'_>) -> Result<(), Fault> {
        for piece in frame {
            let mut bytes = vec![0; (piece.end - piece.start) as usize];
            self.file
                .read_exact_at(&mut bytes, piece.start)
                .map_err(Error::from)?;
            sink(&bytes)?;
        }
        Ok(())
    }
}
