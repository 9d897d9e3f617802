-- The catalog as users see it. docs/reports.md describes every column.
-- `changes` is not here: it comes from the journal, through changes-view.sql.

CREATE VIEW files AS
SELECT path, category, path_type,
       iif(temporary, 'temporary-files', 'canonical-files') AS source_of_truth,
       parser_kind, title, summary, size, mtime_ns,
       nullif(lower(hex(sha256)), '') AS sha256
FROM entries WHERE indexed;

CREATE VIEW sections AS
SELECT path, line, depth, s.title FROM entry_sections s JOIN entries ON id = entry;

CREATE VIEW tasks AS
SELECT path, line, done, text FROM entry_tasks JOIN entries ON id = entry;

CREATE VIEW tags AS
SELECT DISTINCT path, tag FROM entry_tags JOIN entries ON id = entry;

CREATE VIEW metadata AS
SELECT path, key, value, number FROM entry_metadata JOIN entries ON id = entry;

CREATE VIEW skipped AS
SELECT path, kind, skipped AS reason FROM entries WHERE skipped IS NOT NULL;

-- Internal: each link with the first of its candidates that exists. These are joins because SQLite
-- would run a subquery again for each mention of `resolved`.
CREATE VIEW entry_links_resolved AS
SELECT l.*, iif(l.candidate = '', '.', coalesce(a.path, b.path, named.path)) AS resolved
FROM entry_links l
LEFT JOIN entries a ON a.path = l.candidate
LEFT JOIN entries b ON b.path = iif(a.path IS NULL, l.alternative, NULL)
LEFT JOIN entries named ON named.path = CASE
    WHEN l.name IS NULL OR coalesce(a.path, b.path) IS NOT NULL THEN NULL
    -- A wikilink, or any link in a vault, takes the shortest path that ends as it does.
    -- Here and below, rtrim(p, replace(p, '/', '')) is p up to its last slash.
    WHEN l.kind != 'quoted' THEN (
        SELECT path FROM entries
        WHERE link_name = l.name
            AND (l.vault IS NULL OR instr(path, l.vault || '/') = 1)
            AND l.name_dirs = lower(substr(
                '/' || rtrim(path, replace(path, '/', '')), -length(l.name_dirs)))
        ORDER BY length(path), path LIMIT 1)
    -- A back-quoted name must be exact, and the only one of its kind.
    ELSE (
        SELECT iif(count(*) = 1, min(path), NULL) FROM (
            SELECT path FROM entries
            WHERE link_name IS NOT NULL
                AND substr(path, 1 + length(rtrim(path, replace(path, '/', '')))) = substr(
                    l.candidate, 1 + length(rtrim(l.candidate, replace(l.candidate, '/', ''))))
            LIMIT 2))
    END;

-- Internal: and whether it is broken. What lies behind a symlink or in a skipped directory is not
-- known, so a link to there is given the benefit of the doubt.
CREATE VIEW entry_links_judged AS
SELECT l.*, CASE
    WHEN l.within IS NULL OR l.resolved IS NOT NULL THEN 0
    WHEN l.within != '' AND NOT EXISTS (SELECT 1 FROM entries WHERE path = l.within) THEN 0
    ELSE NOT EXISTS (
        WITH RECURSIVE above(dir) AS (
            VALUES (l.candidate), (l.alternative)
            UNION ALL
            SELECT rtrim(rtrim(dir, replace(dir, '/', '')), '/') FROM above WHERE instr(dir, '/'))
        SELECT 1 FROM above CROSS JOIN entries ON path = dir
        WHERE skipped IS NOT NULL AND entries.kind != 'file')
    END AS broken
FROM entry_links_resolved l;

-- Back-quoted text that leads nowhere, and need not, was no link.
CREATE VIEW links AS
SELECT path, line, target, resolved, l.kind, broken
FROM entry_links_judged l JOIN entries ON id = entry
WHERE l.kind != 'quoted' OR resolved IS NOT NULL OR broken;
