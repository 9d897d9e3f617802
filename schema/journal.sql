-- The change journal, version 1 (PRAGMA user_version). It cannot be rebuilt from the files, so every
-- later release must open this form. Paths are a file's own bytes, even where they are not UTF-8.

-- The directory whose changes these are. The row appears once its files have first been seen.
CREATE TABLE source (
    path     TEXT NOT NULL,
    since_ns INTEGER NOT NULL
);

-- Each canonical file as it was last seen. A change is a difference from this.
CREATE TABLE known (
    path     TEXT PRIMARY KEY,
    sha256   BLOB,                  -- NULL where the content was not read
    ino      INTEGER NOT NULL,
    mtime_ns INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE history (
    id       INTEGER PRIMARY KEY,   -- in order of recording
    time_ns  INTEGER NOT NULL,      -- when the change was noticed
    kind     TEXT NOT NULL,         -- create, change, rename or delete
    path     TEXT NOT NULL,
    old_path TEXT,                  -- of a rename
    before   BLOB,
    after    BLOB,
    -- The writer. All NULL for a change from outside the mount.
    program  TEXT,
    pid      INTEGER,
    uid      INTEGER,
    actor    TEXT
);

CREATE INDEX history_by_path ON history (path);
CREATE INDEX history_by_old_path ON history (old_path) WHERE old_path IS NOT NULL;
