//! Starts a pending change in an imported Work.

use std::path::{Path, PathBuf};

use super::Job;
use super::disk::capture::{Capture, Captured, Scope};
use super::disk::restore::Restore;
use super::disk::staging::Staging;
use super::format::decoder::Sink;
use super::read::layout::CONTEXTS_DIR;
use super::work::Work;
use super::work::record::{self, Draft};
use crate::tree::{DirTree, Kind};
use crate::{Error, RelPath, Result};

/// The context that [`draft`] made.
#[derive(Debug)]
pub struct Drafted {
    /// Its directory.
    pub dir: PathBuf,
    /// The key of the context that it is a copy of.
    pub from: String,
    /// Whether the Work has an active context, without which nothing can be applied.
    pub has_started: bool,
}

/// Copies the desired context of the Work in `dir` to a new, editable one, and makes that desired.
pub fn draft(dir: &Path, job: &Job) -> Result<Drafted> {
    let mut work = Work::open_locked(dir)?;
    let desired = work.desired()?;
    let key = next_key(&work);
    let new_dir = RelPath::root().join(CONTEXTS_DIR).join(&key);
    let staging = Staging::dir(&dir.join(new_dir.as_path()))?;
    copy(&work, &desired.dir, &staging, job)?;

    let from = desired.key().to_owned();
    let mut context = desired.row.clone();
    context["key"] = key.into();
    context["createdAt"] = record::now()?.into();
    work.record.drafts.push(Draft {
        source_id: record::new_id("context")?,
        applied: false,
        context,
    });
    // In this order the Work is sound after each step: a draft with no directory does not count.
    work.save_record()?;
    staging.publish()?;
    work.point("desired", &new_dir)?;
    Ok(Drafted {
        dir: dir.join(new_dir.as_path()),
        from,
        has_started: !work.head["activeContext"].is_null(),
    })
}

/// The key after the highest one in piwork's own numbering.
fn next_key(work: &Work) -> String {
    let number = |key: &str| key.strip_prefix("c-")?.parse::<u32>().ok();
    let highest = work.contexts().filter_map(|c| number(c.key())).max();
    let keys = (u64::from(highest.unwrap_or(0)) + 1..).map(|number| format!("c-{number:06}"));
    let mut unused = keys.filter(|key| work.contexts().all(|context| context.key() != key));
    unused.next().expect("there are more numbers than contexts")
}

fn copy(work: &Work, context: &RelPath, staging: &Staging, job: &Job) -> Result<()> {
    let source = work.path.join(context.as_path());
    let mut capture = Capture::list(&source, &Scope::all_of(RelPath::root()), job)?;
    if let Some(special) = capture
        .found
        .iter()
        .find(|found| found.meta.kind == Kind::Special)
    {
        let path = capture.shown(&special.path);
        let message = format!("{path} is a device, FIFO or socket; remove it");
        return Err(Error::invalid(message));
    }
    capture.read_all(job)?;
    let restore = Restore {
        into: &DirTree::open(staging.path())?,
        with_owners: work.record.owners_restored,
        read_content: &|found: &Captured, sink: &mut Sink<'_>| capture.reread(found, sink),
        job,
    };
    restore.run(&capture.found[1..])?;
    staging
        .handle
        .set_permissions(source.metadata()?.permissions())?;
    staging.flush()
}
