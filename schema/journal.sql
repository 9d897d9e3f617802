-- The history of one directory, version 2 (PRAGMA user_version). It cannot be rebuilt from the files,
-- so every later release must open this form. Paths are a file's own bytes, even where they are not
-- UTF-8. Times are nanoseconds since 1970.

-- The one row appears once the directory's files have first been listed.
CREATE TABLE source (
    path       TEXT NOT NULL,               -- where it was last seen
    since_ns   INTEGER NOT NULL,            -- when the journal began
    dev        INTEGER,
    ino        INTEGER,
    keeps      INTEGER NOT NULL DEFAULT 0,  -- whether contents are kept
    mounted    INTEGER NOT NULL DEFAULT 0,  -- a full mount may know writers that are not recorded yet
    stored     INTEGER NOT NULL DEFAULT 0,  -- the bytes in `blocks`
    dropped_id INTEGER NOT NULL DEFAULT 0,  -- all changes up to this one were dropped,
    dropped_ns INTEGER,                     -- and this was its time
    -- Limits, NULL for the default.
    max_file   INTEGER,
    max_total  INTEGER,
    max_age_s  INTEGER
);

-- Each canonical file as it was last seen. A change is a difference from this.
CREATE TABLE files (
    path      TEXT PRIMARY KEY,
    sha256    BLOB,               -- NULL where the content was not read
    mode      INTEGER,            -- NULL, as is the size, where only version 1 has seen the file
    size      INTEGER,
    ino       INTEGER NOT NULL,
    mtime_ns  INTEGER NOT NULL,
    ctime_ns  INTEGER,            -- NULL if the file must be read again, whatever its times say
    unread    INTEGER NOT NULL,   -- its first content is still to be taken
    hidden_id INTEGER             -- it is skipped since this change, as by a new .ignore
) WITHOUT ROWID;

CREATE INDEX unread_files ON files (size) WHERE unread;

CREATE TABLE history (
    id          INTEGER PRIMARY KEY,  -- in order of recording
    time_ns     INTEGER NOT NULL,
    kind        TEXT NOT NULL,        -- create, change, rename or delete
    path        TEXT NOT NULL,
    old_path    TEXT,                 -- of a rename
    before      BLOB,
    after       BLOB,
    before_mode INTEGER,
    after_mode  INTEGER,
    origin      TEXT NOT NULL,        -- mount, outside or unknown
    -- The writer of a change through the mount.
    program     TEXT,
    pid         INTEGER,
    uid         INTEGER,
    actor       TEXT
);

CREATE INDEX history_by_path ON history (path);
CREATE INDEX history_by_old_path ON history (old_path) WHERE old_path IS NOT NULL;

-- Changes to one file were dropped just before the change `next_id`. The last was `dropped_id`.
CREATE TABLE gaps (
    next_id    INTEGER PRIMARY KEY,
    dropped_id INTEGER NOT NULL
);

CREATE TABLE marks (
    name    TEXT PRIMARY KEY,
    last_id INTEGER NOT NULL,   -- the last change before it
    time_ns INTEGER NOT NULL
) WITHOUT ROWID;

-- A content is the first `size` bytes of a stream. An append continues the stream.
CREATE TABLE contents (
    sha256  BLOB PRIMARY KEY,
    size    INTEGER NOT NULL,
    stream  INTEGER,            -- NULL if it is not kept,
    missing TEXT                -- and then why
) WITHOUT ROWID;

CREATE TABLE blocks (
    stream INTEGER NOT NULL,
    end    INTEGER NOT NULL,    -- the stream's length with this block
    data   BLOB NOT NULL,       -- one zstd frame
    UNIQUE (stream, end)
);

CREATE TRIGGER block_added AFTER INSERT ON blocks
BEGIN UPDATE source SET stored = stored + length(new.data); END;

CREATE TRIGGER block_removed AFTER DELETE ON blocks
BEGIN UPDATE source SET stored = stored - length(old.data); END;
