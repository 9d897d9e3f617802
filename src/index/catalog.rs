//! The SQLite catalog: entries, their facts, and the list of segments.

use std::path::Path;
use std::sync::Arc;

use rusqlite::types::Assign;
use rusqlite::{Connection, Row, ToSql, params};

use super::entry::{Coverage, Entry, Piece};
use super::readers::{Readers, pragma};
use super::stamp;
use super::text::SegmentRecord;
use crate::extract::{self, Facts, LinkKind};
use crate::tree::Kind;
use crate::workspace::Layout;
use crate::{Digest, Error, RelPath, Result};

const SCHEMA: &str = concat!(
    include_str!("../../schema/catalog.sql"),
    include_str!("../../schema/catalog-views.sql"),
);

/// Raise this when the same file would be indexed differently.
const FORMAT: u32 = 4;

const FACT_TABLES: [&str; 6] = [
    "DELETE FROM entry_sections WHERE entry = ?",
    "DELETE FROM entry_tasks WHERE entry = ?",
    "DELETE FROM entry_tags WHERE entry = ?",
    "DELETE FROM entry_links WHERE entry = ?",
    "DELETE FROM entry_metadata WHERE entry = ?",
    "DELETE FROM entry_writes WHERE entry = ?",
];

const KINDS: [(Kind, &str); 4] = [
    (Kind::File, "file"),
    (Kind::Dir, "dir"),
    (Kind::Symlink, "symlink"),
    (Kind::Special, "special"),
];

impl ToSql for LinkKind {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        self.as_str().to_sql(place)
    }
}

/// The one connection that writes.
pub struct Catalog {
    db: Connection,
    readers: Arc<Readers>,
    /// Whether its last writer ended without closing it.
    pub was_interrupted: bool,
}

impl Catalog {
    /// Opens or creates the catalog in `dir`. Fails if it is outdated or was tampered with.
    pub fn open(dir: &Path, layout: &Layout) -> Result<Self> {
        let path = dir.join("catalog.sqlite");
        let seal = path.with_extension("seal");
        let was_interrupted = path.exists() && !seal.exists();
        if let Ok(sealed) = std::fs::read(&seal) {
            if sealed != stamp::of_paths(&[&path]).to_le_bytes() {
                return Err(Error::other("the catalog changed while it was closed"));
            }
            std::fs::remove_file(seal)?;
        }
        let db = Connection::open(&path)?;
        db.set_prepared_statement_cache_capacity(32);
        let version = (
            SCHEMA,
            FORMAT,
            env!("CARGO_PKG_VERSION"),
            super::text::library_version(),
            &layout.contract_root,
        );
        let version = stamp::hash(version) as i32 | 1;
        match pragma(&db, "user_version")? {
            // Until the schema is there nothing can be lost, so it is not synced.
            0 => db.execute_batch(&format!(
                "PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; BEGIN; {SCHEMA};
                 PRAGMA user_version = {version}; PRAGMA application_id = {}; COMMIT;",
                stamp::hash(std::time::SystemTime::now()) as i32
            ))?,
            found if found == version => {}
            _ => return Err(Error::other("the index is of another version or layout")),
        }
        db.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 4194304")?;
        let readers = Arc::new(Readers::new(path, pragma(&db, "application_id")?));
        Ok(Self {
            db,
            readers,
            was_interrupted,
        })
    }

    /// Notes how the file looks once all is in it, so that the next open can tell if it was changed.
    pub fn close(self) -> Result<()> {
        let blocked: bool = self
            .db
            .query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
        if !blocked {
            let path = self.readers.file().path();
            std::fs::write(
                path.with_extension("seal"),
                stamp::of_paths(&[path]).to_le_bytes(),
            )?;
        }
        Ok(())
    }

    pub fn readers(&self) -> Arc<Readers> {
        self.readers.clone()
    }

    pub fn begin(&self) -> Result<()> {
        Ok(self.db.execute_batch("BEGIN")?)
    }

    pub fn commit(&self) -> Result<()> {
        Ok(self.db.execute_batch("COMMIT")?)
    }

    pub fn segments(&self) -> Result<Vec<SegmentRecord>> {
        let mut select = self
            .db
            .prepare("SELECT id, docs, words, crc, stamp FROM segments")?;
        let records = select.query_map([], |row| {
            let (id, docs, words, crc, stamp) = row.try_into()?;
            Ok(SegmentRecord {
                id,
                docs,
                words,
                crc,
                stamp,
            })
        })?;
        Ok(records.collect::<rusqlite::Result<_>>()?)
    }

    pub fn put_segment(&self, record: SegmentRecord) -> Result<()> {
        let values = params![
            record.id,
            record.docs,
            record.words,
            record.crc,
            record.stamp
        ];
        self.execute("REPLACE INTO segments VALUES (?, ?, ?, ?, ?)", values)
    }

    pub fn remove_segment(&self, id: u32) -> Result<()> {
        self.execute("DELETE FROM segments WHERE id = ?", params![id])
    }

    pub fn for_each_entry(
        &self,
        layout: &Layout,
        mut take: impl FnMut(Entry) -> Result<()>,
    ) -> Result<()> {
        let mut select = self.db.prepare(
            "SELECT id, path, kind, coverage, skipped, size, mtime_ns, ino, sha256, title, stamp, pieces, linked, format
             FROM entries",
        )?;
        select
            .query_and_then([], |row| entry_from(row, layout))?
            .try_for_each(|entry| take(entry?))
    }

    /// Adds or updates an entry. Without `facts`, those that it had stay.
    pub fn put(&self, entry: &Entry, facts: Option<&Facts>, replaces: bool) -> Result<()> {
        let class = entry.is_indexed().then_some(entry.class);
        let pieces: Vec<u8> = entry
            .pieces
            .iter()
            .flat_map(|piece| piece.to_bytes())
            .collect();
        self.execute(
            "INSERT INTO entries (id, path, kind, indexed, skipped, size, mtime_ns, sha256, category,
                 path_type, temporary, parser_kind, title, summary, coverage, ino, stamp, pieces, link_name, linked, format)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18, ?19, ?20, ?22)
             ON CONFLICT (id) DO UPDATE SET kind = ?3, indexed = ?4, skipped = ?5, size = ?6,
                 mtime_ns = ?7, sha256 = ?8, category = ?9, path_type = ?10, temporary = ?11,
                 parser_kind = ?12, title = ?13, summary = iif(?21, ?14, summary), coverage = ?15,
                 ino = ?16, stamp = ?17, pieces = ?18, link_name = ?19, linked = ?20, format = ?22",
            params![
                entry.id,
                entry.path,
                KINDS.iter().find(|(kind, _)| *kind == entry.kind).map(|(_, name)| name),
                entry.is_indexed(),
                entry.skipped,
                entry.size as i64,
                entry.mtime_ns,
                entry.digest.map(|digest| digest.0),
                class.map(|class| class.category.as_str()),
                class.map(|class| class.path_type.as_str()),
                class.map(|class| class.temporary),
                class.map(|class| class.parser.as_str()),
                entry.title,
                facts.and_then(|facts| facts.summary.as_deref()),
                entry.coverage as u8,
                entry.ino as i64,
                entry.stamp,
                pieces,
                (entry.kind != Kind::Dir).then(|| extract::link_name(entry.path.name())),
                entry.linked,
                facts.is_some(),
                entry.format.name(),
            ],
        )?;
        if let Some(facts) = facts {
            if replaces {
                self.remove_facts(entry.id)?;
            }
            self.insert_facts(entry.id, facts)?;
        }
        Ok(())
    }

    pub fn remove(&self, id: u32) -> Result<()> {
        self.remove_facts(id)?;
        self.execute("DELETE FROM entries WHERE id = ?", params![id])
    }

    fn remove_facts(&self, id: u32) -> Result<()> {
        FACT_TABLES
            .iter()
            .try_for_each(|delete| self.execute(delete, params![id]))
    }

    fn insert_facts(&self, id: u32, facts: &Facts) -> Result<()> {
        self.insert(
            "INSERT INTO entry_sections VALUES (?, ?, ?, ?, ?)",
            id,
            &facts.sections,
            |section| [&section.line, &section.depth, &section.title],
        )?;
        self.insert(
            "INSERT INTO entry_tasks VALUES (?, ?, ?, ?, ?)",
            id,
            &facts.tasks,
            |task| [&task.line, &task.done, &task.text],
        )?;
        self.insert(
            "INSERT INTO entry_tags VALUES (?, ?, ?, ?)",
            id,
            &facts.tags,
            |tag| [&tag.line, &tag.name],
        )?;
        self.insert(
            "INSERT INTO entry_links VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            id,
            &facts.links,
            |link| {
                [
                    &link.line,
                    &link.kind,
                    &link.target,
                    &link.path,
                    &link.alternative,
                    &link.name,
                    &link.name_dirs,
                    &link.vault,
                    &link.within,
                ]
            },
        )?;
        self.insert(
            "INSERT INTO entry_writes VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            id,
            &facts.writes,
            |write| {
                [
                    &write.line,
                    &write.tool,
                    &write.file,
                    &write.name,
                    &write.called_ms,
                    &write.returned_ms,
                ]
            },
        )?;
        self.insert(
            "INSERT INTO entry_metadata VALUES (?, ?, ?, ?, ?)",
            id,
            &facts.metadata,
            |property| [&property.key, &property.value, &property.number],
        )
    }

    /// Runs `sql` with the entry's id, an ordinal and the values of each row.
    fn insert<T, const N: usize>(
        &self,
        sql: &str,
        id: u32,
        rows: &[T],
        values: fn(&T) -> [&dyn ToSql; N],
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let mut insert = self.db.prepare_cached(sql)?;
        for (ordinal, row) in rows.iter().enumerate() {
            let keys: [&dyn ToSql; 2] = [&id, &ordinal];
            insert.execute(rusqlite::params_from_iter(
                keys.into_iter().chain(values(row)),
            ))?;
        }
        Ok(())
    }

    fn execute(&self, sql: &str, values: &[&dyn ToSql]) -> Result<()> {
        self.db.prepare_cached(sql)?.execute(values)?;
        Ok(())
    }
}

fn entry_from(row: &Row<'_>, layout: &Layout) -> Result<Entry> {
    let damaged = || Error::other("the catalog is damaged");
    let bytes = |column| {
        row.get_ref(column)
            .ok()
            .and_then(|value| value.as_bytes().ok())
            .ok_or_else(damaged)
    };
    let path: RelPath = row.get(1)?;
    let kind = bytes(2)?;
    let (kind, _) = KINDS
        .iter()
        .find(|(_, name)| name.as_bytes() == kind)
        .ok_or_else(damaged)?;
    let mut entry = Entry {
        id: row.get(0)?,
        coverage: *Coverage::ALL
            .get(row.get::<_, usize>(3)?)
            .ok_or_else(damaged)?,
        skipped: row.get(4)?,
        size: row.get::<_, i64>(5)? as u64,
        mtime_ns: row.get(6)?,
        ino: row.get::<_, i64>(7)? as u64,
        digest: row.get::<_, Option<[u8; 32]>>(8)?.map(Digest),
        title: row.get(9)?,
        stamp: row.get(10)?,
        linked: row.get(12)?,
        format: extract::format_named(bytes(13)?).ok_or_else(damaged)?,
        ..Entry::bare(path.clone(), *kind, layout.classify(&path))
    };
    entry.set_pieces(
        bytes(11)?
            .as_chunks()
            .0
            .iter()
            .map(Piece::from_bytes)
            .collect(),
    );
    Ok(entry)
}
