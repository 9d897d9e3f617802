//! One row of the journal.

use bstr::ByteSlice;
use rusqlite::Row;
use serde::{Serialize, Serializer};

use super::{Writer, timestamp};
use crate::escape::Escaped;
use crate::{Digest, RelPath};

/// What happened to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    /// It appeared.
    Create,
    /// Its content or its executable bit changed.
    Change,
    /// It was moved.
    Rename,
    /// It was removed, or replaced by a file that was moved there.
    Delete,
}

impl ChangeKind {
    /// The name in the journal.
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Change => "change",
            Self::Rename => "rename",
            Self::Delete => "delete",
        }
    }
}

/// Where a change came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Through a full mount.
    Mount(Writer),
    /// Not through a full mount.
    Outside,
    /// Perhaps through a full mount, which ended before it could say.
    Unknown,
}

impl Origin {
    /// The name in the journal.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Mount(_) => "mount",
            Self::Outside => "outside",
            Self::Unknown => "unknown",
        }
    }

    /// Who wrote, if that is known.
    pub fn writer(&self) -> Option<&Writer> {
        match self {
            Self::Mount(writer) => Some(writer),
            Self::Outside | Self::Unknown => None,
        }
    }

    /// The writer's `WORKFS_ACTOR`.
    pub fn actor(&self) -> Option<&str> {
        self.writer()?.actor.as_deref()
    }
}

/// What a file held at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    /// `None` if the content was not read.
    pub digest: Option<Digest>,
    /// Its permissions; `None` in rows from version 1 of the journal.
    pub mode: Option<u32>,
    /// False if the rows that would tell were dropped. There may then have been no file at all.
    pub is_known: bool,
}

impl Version {
    pub(super) const UNKNOWN: Self = Self {
        digest: None,
        mode: None,
        is_known: false,
    };

    /// Its permissions, or the usual ones if they were not recorded.
    pub fn permissions(&self) -> u32 {
        self.mode.unwrap_or(0o644)
    }

    /// Whether `mode` is known to differ in the executable bit.
    pub(super) fn differs_in_mode(&self, mode: Option<u32>) -> bool {
        self.mode
            .zip(mode)
            .is_some_and(|(a, b)| (a ^ b) & 0o100 != 0)
    }

    /// Whether `other` is known to have the same content and executable bit.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.digest.is_some() && self.digest == other.digest && !self.differs_in_mode(other.mode)
    }
}

/// One row of the journal.
#[derive(Clone, Debug)]
pub struct Change {
    /// It rises with each change.
    pub id: i64,
    /// When it happened, or else when it was noticed, in nanoseconds since 1970.
    pub time_ns: i64,
    /// What happened.
    pub kind: ChangeKind,
    /// The file.
    pub path: RelPath,
    /// Its name before a rename.
    pub old_path: Option<RelPath>,
    /// `None` for a file that was created.
    pub before: Option<Version>,
    /// `None` for a file that was deleted.
    pub after: Option<Version>,
    /// Who made it.
    pub origin: Origin,
    /// The last of the changes to this file that were dropped just before this one.
    pub dropped_id: Option<i64>,
}

impl Change {
    /// The start of a statement whose rows [`Change::from_row`] reads.
    pub(super) const SELECT: &str = "SELECT id, time_ns, kind, path, old_path,
        before, before_mode, after, after_mode, origin, program, pid, uid, actor, dropped_id
        FROM history LEFT JOIN gaps ON next_id = id";

    pub(super) fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        let kind = match row.get_ref(2)?.as_str()? {
            "create" => ChangeKind::Create,
            "rename" => ChangeKind::Rename,
            "delete" => ChangeKind::Delete,
            _ => ChangeKind::Change,
        };
        let version = |column| {
            Ok::<_, rusqlite::Error>(Version {
                digest: row.get(column)?,
                mode: row.get(column + 1)?,
                is_known: true,
            })
        };
        Ok(Self {
            id: row.get(0)?,
            time_ns: row.get(1)?,
            kind,
            path: row.get(3)?,
            old_path: row.get(4)?,
            before: (kind != ChangeKind::Create).then_some(version(5)?),
            after: (kind != ChangeKind::Delete).then_some(version(7)?),
            origin: match row.get_ref(9)?.as_str()? {
                "mount" => Origin::Mount(Writer {
                    program: row.get(10)?,
                    pid: row.get(11)?,
                    uid: row.get(12)?,
                    actor: row.get(13)?,
                }),
                "outside" => Origin::Outside,
                _ => Origin::Unknown,
            },
            dropped_id: row.get(14)?,
        })
    }

    /// Each path that it touched, with what was there before and afterwards.
    pub(super) fn effects(
        &self,
    ) -> impl Iterator<Item = (&RelPath, Option<Version>, Option<Version>)> {
        let left = self.old_path.as_ref().map(|old| (old, self.before, None));
        let before = self.before.filter(|_| left.is_none());
        left.into_iter().chain([(&self.path, before, self.after)])
    }

    /// When it happened, what happened and who did it, on one line.
    pub fn describe(&self) -> String {
        let from = self.old_path.as_ref().map(|old| format!(" from {old}"));
        let (time, kind) = (timestamp(self.time_ns), self.kind.name());
        format!(
            "{time} {kind}{} {}",
            from.unwrap_or_default(),
            self.author()
        )
    }

    /// Who made it, in parentheses.
    pub fn author(&self) -> String {
        let Some(Writer {
            program,
            pid,
            uid,
            actor,
        }) = self.origin.writer()
        else {
            return format!("({})", self.origin.name());
        };
        let program = program.as_deref().unwrap_or("unknown");
        let actor = actor.as_ref().map(|actor| format!("{actor}: "));
        let author = format!(
            "({}{program}, pid {pid}, uid {uid})",
            actor.unwrap_or_default()
        );
        Escaped(author.as_bytes()).to_string()
    }
}

/// With the columns of the table `changes`.
impl Serialize for Change {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let writer = self.origin.writer();
        let time = jiff::Timestamp::from_nanosecond(self.time_ns.into()).unwrap_or_default();
        serde_json::json!({
            "id": self.id,
            "time": format!("{time:.3}"),
            "kind": self.kind.name(),
            "path": self.path.as_bytes().to_str_lossy(),
            "old_path": self.old_path.as_ref().map(|path| path.as_bytes().to_str_lossy()),
            "before_sha256": self.before.and_then(|version| version.digest),
            "after_sha256": self.after.and_then(|version| version.digest),
            "origin": self.origin.name(),
            "program": writer.and_then(|writer| writer.program.as_deref()),
            "pid": writer.map(|writer| writer.pid),
            "uid": writer.map(|writer| writer.uid),
            "actor": self.origin.actor(),
            "time_ns": self.time_ns,
        })
        .serialize(serializer)
    }
}
