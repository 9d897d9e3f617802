//! Reads facts from the catalog. No other reader has SQL on its private tables.

use parking_lot::Mutex;
use rusqlite::{Params, Row, params};
use rustc_hash::FxHashSet;

use super::Entry;
use super::readers::ReadTransaction;
use crate::extract::conversation::{ID_KEY, STARTED_KEY, ToolWrite};
use crate::extract::{self, Section, Task};
use crate::{Error, RelPath, Result};

/// The tag `?1` or one below it, all of which sort between `tag/` and `tag0`.
const HAS_TAG: &str = "tag = ?1 OR (tag > ?1 || '/' AND tag < ?1 || '0')";

/// The facts that belong to one snapshot, whatever is committed meanwhile.
pub struct FactReader(Mutex<Option<ReadTransaction>>);

/// A link, and where it leads.
pub struct ResolvedLink {
    /// Where it is written.
    pub line: u32,
    /// As it is written.
    pub target: String,
    /// The path that it leads to, if the index knows one. The root is `.`.
    pub resolved: Option<Vec<u8>>,
    /// Whether it should lead to something in the source, and does not.
    pub broken: bool,
}

/// An agent's session log.
pub struct Session {
    /// The log.
    pub path: RelPath,
    /// As the agent gave it.
    pub id: String,
    /// When it began, or nothing.
    pub started: String,
}

impl FactReader {
    pub(super) fn new(transaction: ReadTransaction) -> Self {
        Self(Mutex::new(Some(transaction)))
    }

    /// Ends the reading early. Work that may last long and needs no more facts calls this, since
    /// the catalog's log grows for as long as anyone reads an old state.
    pub fn release(&self) {
        self.0.lock().take();
    }

    /// The description of a file, or the start of its text.
    pub fn summary(&self, file: &Entry) -> Result<Option<String>> {
        let rows = self.select("SELECT summary FROM entries WHERE id = ?", [file.id])?;
        Ok(rows.into_iter().find_map(|(summary,)| summary))
    }

    /// The keys and values of a file's front matter, in order.
    pub fn metadata(&self, file: &Entry) -> Result<Vec<(String, String)>> {
        let sql = "SELECT key, value FROM entry_metadata WHERE entry = ? ORDER BY ordinal";
        self.select(sql, [file.id])
    }

    /// The distinct tags of a file, in order.
    pub fn tags(&self, file: &Entry) -> Result<Vec<String>> {
        let sql = "SELECT tag FROM entry_tags WHERE entry = ? GROUP BY tag ORDER BY min(ordinal)";
        self.select_as(sql, [file.id], |(tag,)| tag)
    }

    /// The headings of a file, in order.
    pub fn sections(&self, file: &Entry) -> Result<Vec<Section>> {
        let sql = "SELECT line, depth, title FROM entry_sections WHERE entry = ? ORDER BY ordinal";
        self.select_as(sql, [file.id], |(line, depth, title)| Section {
            line,
            depth,
            title,
        })
    }

    /// The title of the section that holds a line.
    pub fn heading_at(&self, file: &Entry, line: u32) -> Result<Option<String>> {
        let sql = "SELECT title FROM entry_sections WHERE entry = ? AND line <= ?
                   ORDER BY ordinal DESC LIMIT 1";
        Ok(self
            .select_as(sql, [file.id, line], |(title,)| title)?
            .pop())
    }

    /// The tasks of a file, in order.
    pub fn tasks(&self, file: &Entry) -> Result<Vec<Task>> {
        let sql = "SELECT line, done, text FROM entry_tasks WHERE entry = ? ORDER BY ordinal";
        self.select_as(sql, [file.id], |(line, done, text)| Task {
            line,
            done,
            text,
        })
    }

    /// The links of a file, in order.
    pub fn links(&self, file: &Entry) -> Result<Vec<ResolvedLink>> {
        let sql = "SELECT line, target, CAST(resolved AS BLOB), broken FROM links WHERE path = ?";
        self.select_as(sql, [&file.path], |(line, target, resolved, broken)| {
            ResolvedLink {
                line,
                target,
                resolved,
                broken,
            }
        })
    }

    /// The file and line of each link that leads to `target`, in path order.
    pub fn backlinks(&self, target: &RelPath) -> Result<Vec<(RelPath, u32)>> {
        // The `links` view would resolve every link to find these.
        let sql =
            "SELECT DISTINCT path, line FROM entry_links_resolved CROSS JOIN entries ON id = entry
                   WHERE (candidate = ?1 OR alternative = ?1 OR name = ?2) AND resolved = ?1
                   ORDER BY path, line";
        self.select(sql, params![target, extract::link_name(target.name())])
    }

    /// The file, line and target of each broken link, in path order.
    pub fn broken_links(&self) -> Result<Vec<(RelPath, u32, String)>> {
        let sql =
            "SELECT path, line, target FROM entry_links_judged CROSS JOIN entries ON id = entry
                   WHERE broken ORDER BY path, ordinal";
        self.select(sql, [])
    }

    /// Every path that another file links to.
    pub fn link_destinations(&self) -> Result<FxHashSet<RelPath>> {
        let sql =
            "SELECT DISTINCT resolved FROM entry_links_resolved CROSS JOIN entries ON id = entry
                   WHERE candidate != '' AND resolved != path";
        Ok(FxHashSet::from_iter(self.select_as(
            sql,
            [],
            |(path,)| path,
        )?))
    }

    /// The file, line and text of each task that is `done` or is not, in path order.
    pub fn all_tasks(&self, done: bool) -> Result<Vec<(RelPath, u32, String)>> {
        let sql = "SELECT path, line, text FROM tasks WHERE done = ? ORDER BY path, line";
        self.select(sql, [done])
    }

    /// Every tag, in order.
    pub fn all_tags(&self) -> Result<Vec<String>> {
        self.select_as(
            "SELECT DISTINCT tag FROM entry_tags ORDER BY tag",
            [],
            |(tag,)| tag,
        )
    }

    /// The file and line of each use of `tag`, or of one below it, in path order.
    pub fn tag_uses(&self, tag: &str) -> Result<Vec<(RelPath, u32)>> {
        let sql = format!(
            "SELECT DISTINCT path, line FROM entry_tags JOIN entries ON id = entry
             WHERE {HAS_TAG} ORDER BY path, line"
        );
        self.select(&sql, [tag])
    }

    /// The file's id and the value, wherever front matter has `key` in any case.
    pub fn metadata_values(&self, key: &str) -> Result<Vec<(u32, String)>> {
        let sql = "SELECT entry, value FROM entry_metadata WHERE key = ? COLLATE NOCASE";
        self.select(sql, [key])
    }

    /// The sessions that have `id`, or all of them, in path order.
    pub fn sessions(&self, id: Option<&str>) -> Result<Vec<Session>> {
        let condition = if id.is_some() {
            "value = ?1"
        } else {
            "?1 IS NULL"
        };
        let sql = format!(
            "SELECT path, value,
                 ifnull((SELECT value FROM entry_metadata WHERE entry = id AND key = '{STARTED_KEY}'), '')
             FROM entry_metadata INDEXED BY sessions_by_id CROSS JOIN entries ON id = entry
             WHERE key = '{ID_KEY}' AND format != 'markdown' AND {condition} ORDER BY path"
        );
        self.select_as(&sql, [id], |(path, id, started)| Session {
            path,
            id,
            started,
        })
    }

    /// The tool calls that wrote a file of this `name` in any directory, each after its log's id.
    pub fn writes_to(&self, name: &str) -> Result<Vec<(u32, ToolWrite)>> {
        let sql = "SELECT entry, line, tool, file, name, called_ms, returned_ms FROM entry_writes
                   WHERE name = ? ORDER BY entry, ordinal";
        self.select_as(
            sql,
            [name],
            |(log, line, tool, file, name, called_ms, returned_ms)| {
                (
                    log,
                    ToolWrite {
                        line,
                        tool,
                        file,
                        name,
                        called_ms,
                        returned_ms,
                    },
                )
            },
        )
    }

    /// All the rows of a statement, as tuples.
    fn select<T>(&self, sql: &str, params: impl Params) -> Result<Vec<T>>
    where
        T: for<'row> TryFrom<&'row Row<'row>, Error = rusqlite::Error>,
    {
        self.select_as(sql, params, |row| row)
    }

    fn select_as<T, U>(
        &self,
        sql: &str,
        params: impl Params,
        convert: impl Fn(T) -> U,
    ) -> Result<Vec<U>>
    where
        T: for<'row> TryFrom<&'row Row<'row>, Error = rusqlite::Error>,
    {
        let transaction = self.0.lock();
        let released = || Error::other("facts were read after their release");
        let db = transaction.as_ref().ok_or_else(released)?.connection();
        let mut statement = db.prepare_cached(sql)?;
        let rows = statement.query_map(params, |row| T::try_from(row).map(&convert))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}
