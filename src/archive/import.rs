//! Unpacks an archive as a new, stopped Work.

use std::collections::HashSet;
use std::path::Path;

use rayon::prelude::*;

use super::defect::Fault;
use super::disk::capture::Captured;
use super::disk::restore::{self, Restore};
use super::disk::staging::Staging;
use super::format::decoder::Sink;
use super::json::Json;
use super::read::layout::Item;
use super::work::record::{self, Origin, RECORD_FILE, Record};
use super::{Archive, Inspection, Job, inspect, space};
use crate::tree::{DirTree, Kind};
use crate::{Digest, RelPath, Result};

/// The least room that an entry takes on common filesystems.
const BLOCK: u64 = 4096;

/// What an import made.
#[derive(Debug)]
pub struct ImportReport {
    /// The new Work's id.
    pub id: String,
    /// What was found in the archive.
    pub inspection: Inspection,
    /// The quota that the Work reserves.
    pub needs: Needs,
    /// The key of the active context, if one was ever activated.
    pub active: Option<String>,
    /// The key of the desired context.
    pub desired: String,
    /// Whether the files have the owners that the archive records.
    pub owners_restored: bool,
    /// How many entries have a setuid or setgid bit that was not made live.
    pub disarmed: usize,
}

/// The sums of a Work's quota reservations.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Needs {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub service_slots: u64,
    pub volume_slots: u64,
}

/// Checks all of the archive `file`, then restores it as `dir`, which appears only once it is whole.
pub fn import(file: &Path, dir: &Path, job: &Job) -> Result<ImportReport, Fault> {
    let (archive, digest, (staging, entries)) = inspect::verify(file, job, |archive| {
        let (staging, entries) = (Staging::dir(dir)?, archive.restorable()?);
        require_space(&staging, &entries)?;
        Ok((staging, entries))
    })?;

    let with_owners = restore::can_set_owners(&tempfile::tempfile_in(staging.path())?, &entries);
    let read_content = |found: &Captured, sink: &mut Sink<'_>| match archive.blob_of(found.meta.ino)
    {
        Some(blob) => archive.blobs.stream(blob, sink),
        None => sink(&archive.read_inode(found.meta.ino, 0, usize::MAX)?),
    };
    let restore = Restore {
        into: &DirTree::open(staging.path())?,
        with_owners,
        read_content: &read_content,
        job,
    };
    let (inexact_times, trees) = rayon::join(
        || staging.flushing_during(|| restore.run(&entries)),
        || {
            let pack = |(&blob, _)| Ok(Record::pack_tree(&archive.blobs.load(blob)?)?);
            archive
                .trees
                .par_iter()
                .map(pack)
                .collect::<Result<_, Fault>>()
        },
    );
    let record = Record {
        workfs_record: record::VERSION,
        id: record::new_id("work")?,
        imported_at: record::now()?,
        origin: origin(&archive, file, digest)?,
        owners_restored: with_owners,
        inexact_times: inexact_times?
            .into_iter()
            .map(|(wanted, got)| (wanted.to_string(), got.to_string()))
            .collect(),
        drafts: Vec::new(),
        trees: trees?,
    };
    record.write(&staging.path().join(RECORD_FILE))?;
    job.bar.set_message("flushing");
    staging.flush()?;
    job.cancel.check()?;
    staging.publish()?;

    let manifest = archive.manifest().json();
    let is_armed = |found: &&Captured| found.meta.mode & 0o6000 != 0;
    Ok(ImportReport {
        id: record.id,
        inspection: archive.inspection(Some(digest)),
        needs: needs(manifest),
        active: manifest.get("activeContext").as_str().map(Into::into),
        desired: manifest.get("desiredContext").str().into(),
        owners_restored: with_owners,
        disarmed: entries.iter().filter(is_armed).count(),
    })
}

impl Archive {
    /// All that a mount shows but the root and the stacked images, each directory's entries together.
    fn restorable(&self) -> Result<Vec<Captured>> {
        let rootfs = self
            .places
            .iter()
            .filter(|(_, item)| matches!(item, Item::Rootfs(_)));
        let rootfs: HashSet<_> = rootfs.map(|(path, _)| path).collect();
        let mut entries = Vec::new();
        let mut dirs = vec![(RelPath::root(), Self::ROOT)];
        while let Some((dir, ino)) = dirs.pop() {
            for (name, meta) in self.children(ino)? {
                let mut found = Captured::new(dir.join(name), meta);
                match found.meta.kind {
                    Kind::Dir if rootfs.contains(&found.path) => continue,
                    Kind::Dir => dirs.push((found.path.clone(), found.meta.ino)),
                    Kind::Symlink => found.target = self.link_target(found.meta.ino)?.to_vec(),
                    _ => {}
                }
                entries.push(found);
            }
        }
        Ok(entries)
    }
}

fn require_space(staging: &Staging, entries: &[Captured]) -> Result<()> {
    let mut inodes = HashSet::new();
    let made = entries
        .iter()
        .filter(|found| found.shared_inode().is_none_or(|i| inodes.insert(i)));
    let room = |found: &Captured| match found.meta.kind {
        Kind::File => found.meta.size.next_multiple_of(BLOCK),
        _ => 0,
    };
    let (bytes, count) = made.fold((0, 0), |(bytes, count), found| {
        (bytes + room(found), count + 1)
    });
    space::require(&staging.handle, bytes, count)
}

fn origin(archive: &Archive, file: &Path, digest: Digest) -> Result<Origin> {
    let [_, identity_map] = archive.history_blobs()?;
    let identity_map = archive.blobs.load(identity_map)?;
    let manifest = archive.manifest();
    Ok(Origin {
        file: std::path::absolute(file)?.to_string_lossy().into(),
        digest,
        manifest_digest: archive.identity(),
        format_version: manifest.header.version,
        source_name: manifest.json().get("sourceName").str().into(),
        source_work_id: Json::parse(&identity_map)?.get("sourceWorkId").str().into(),
    })
}

fn needs(manifest: Json<'_>) -> Needs {
    let sum = |member| {
        let rows = manifest.list("quotaReservations");
        rows.fold(0_u64, |sum, row| {
            sum.saturating_add(row.get(member).int() as u64)
        })
    };
    Needs {
        cpu_millis: sum("desiredCpuMillis"),
        memory_bytes: sum("desiredMemoryBytes"),
        service_slots: sum("serviceSlots"),
        volume_slots: sum("volumeSlots"),
    }
}
