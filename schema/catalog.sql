-- The catalog's own tables. Users query the views in catalog-views.sql instead.
-- The catalog is a cache: a change to either file makes every index rebuild.

-- Everything that was met in the source, but for the root and what lies in a skipped directory.
CREATE TABLE entries (
    id          INTEGER PRIMARY KEY,
    -- The path's own bytes, even where they are not UTF-8.
    path        TEXT NOT NULL UNIQUE,
    kind        TEXT NOT NULL,      -- file, dir, symlink or special
    -- 1 for the files that queries find, by name at least. Only these are classified.
    indexed     INTEGER NOT NULL,
    -- Why the entry is not indexed or, if it is, what of its text is not. NULL if nothing is left out.
    skipped     TEXT,
    size        INTEGER NOT NULL,
    mtime_ns    INTEGER NOT NULL,
    sha256      BLOB,               -- NULL where the content was not read
    category    TEXT,
    path_type   TEXT,
    temporary   INTEGER,
    parser_kind TEXT,
    title       TEXT,
    summary     TEXT,
    -- The rest is for the indexer alone.
    coverage    INTEGER NOT NULL,
    ino         INTEGER NOT NULL,
    linked      INTEGER NOT NULL,
    stamp       INTEGER NOT NULL,
    pieces      BLOB NOT NULL,
    format      TEXT NOT NULL,      -- see `extract::FileFormat`
    link_name   TEXT                -- what wikilinks call the entry; NULL for a directory
);

CREATE INDEX entries_by_link_name ON entries (link_name, length(path), path) WHERE link_name IS NOT NULL;

-- By what follows the last slash.
CREATE INDEX entries_by_name ON entries (substr(path, 1 + length(rtrim(path, replace(path, '/', '')))))
WHERE link_name IS NOT NULL;

-- In the tables below, `ordinal` is the order of rows within one file, and lines count from 1.
CREATE TABLE entry_sections (
    entry INTEGER, ordinal INTEGER, line INTEGER, depth INTEGER, title TEXT,
    PRIMARY KEY (entry, ordinal)
) WITHOUT ROWID;

CREATE TABLE entry_tasks (
    entry INTEGER, ordinal INTEGER, line INTEGER, done INTEGER, text TEXT,
    PRIMARY KEY (entry, ordinal)
) WITHOUT ROWID;

CREATE TABLE entry_tags (
    entry INTEGER, ordinal INTEGER, line INTEGER, tag TEXT,
    PRIMARY KEY (entry, ordinal)
) WITHOUT ROWID;

CREATE INDEX entry_tags_by_tag ON entry_tags (tag);

-- The last six columns say where the link may lead, judging by its text alone: see `extract::Link`.
CREATE TABLE entry_links (
    entry INTEGER, ordinal INTEGER, line INTEGER, kind TEXT, target TEXT,
    candidate TEXT, alternative TEXT, name TEXT, name_dirs TEXT, vault TEXT, within TEXT,
    PRIMARY KEY (entry, ordinal)
) WITHOUT ROWID;

CREATE TABLE entry_metadata (
    entry INTEGER, ordinal INTEGER, key TEXT, value TEXT, number NUMERIC,
    PRIMARY KEY (entry, ordinal)
) WITHOUT ROWID;

CREATE INDEX sessions_by_id ON entry_metadata (value) WHERE key = 'session.id';

-- The tool calls of a session that wrote a file: see `extract::conversation::ToolWrite`.
CREATE TABLE entry_writes (
    entry INTEGER, ordinal INTEGER, line INTEGER, tool TEXT, file TEXT, name TEXT,
    called_ms INTEGER, returned_ms INTEGER,
    PRIMARY KEY (entry, ordinal)
) WITHOUT ROWID;

CREATE INDEX entry_writes_by_name ON entry_writes (name);

-- The text index's files. One exists only once it is listed here, so the catalog's commit is
-- the commit of the whole index.
CREATE TABLE segments (
    id    INTEGER PRIMARY KEY,
    docs  INTEGER NOT NULL,
    words INTEGER NOT NULL,
    crc   INTEGER NOT NULL,
    stamp INTEGER NOT NULL
);
