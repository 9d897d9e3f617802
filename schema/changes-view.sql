-- The journal as users see it, on a connection to which it is attached as `journal`.
CREATE TEMP VIEW changes AS
SELECT id,
       strftime('%Y-%m-%dT%H:%M:%fZ', time_ns / 1000000 / 1e3, 'unixepoch') AS time,
       kind, path, old_path,
       nullif(lower(hex(before)), '') AS before_sha256,
       nullif(lower(hex(after)), '') AS after_sha256,
       origin, program, pid, uid, actor, time_ns
FROM journal.history;
