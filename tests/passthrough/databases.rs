//! One database, used in the mount and in the source.

use std::time::Duration;

use rusqlite::Connection;

use crate::rig::{mounted, on_both_sides, soon};

/// Inserts rows from both sides, and expects every one that was acknowledged.
fn sqlite_keeps_its_rows(journal_mode: &str, rows_per_connection: u32) {
    mounted(|rig| {
        let schema = format!("pragma journal_mode = {journal_mode}; create table rows (side)");
        Connection::open(rig.src("db"))
            .unwrap()
            .execute_batch(&schema)
            .unwrap();
        let acknowledged = on_both_sides(rig, |dir, side| {
            let session = |_| {
                let db = Connection::open(dir.join("db")).unwrap();
                let insert =
                    format!("pragma synchronous = off; insert into rows values ('{side}')");
                (0..rows_per_connection)
                    .take_while(|_| db.execute_batch(&insert).is_ok())
                    .count()
            };
            (0..300 / rows_per_connection).map(session).sum::<usize>()
        });
        let db = Connection::open(rig.src("db")).unwrap();
        let one = |query| {
            db.query_row(query, [], |row| row.get::<_, String>(0))
                .unwrap()
        };
        assert_eq!(one("pragma integrity_check"), "ok");
        let kept = one("select sum(side = 'src') || ' ' || sum(side = 'mnt') from rows");
        assert_eq!(kept, format!("{} {}", acknowledged[0], acknowledged[1]));
        if journal_mode != "wal" || rig.passes_through() {
            assert_eq!(acknowledged, [300, 300]);
        }
    });
}

#[test]
fn sqlite_with_a_rollback_journal_loses_no_row() {
    sqlite_keeps_its_rows("delete", 300);
}

#[test]
fn sqlite_in_wal_mode_loses_no_row() {
    sqlite_keeps_its_rows("wal", 300);
}

#[test]
fn sqlite_in_wal_mode_loses_no_row_as_connections_come_and_go() {
    sqlite_keeps_its_rows("wal", 3);
}

#[test]
fn a_wal_database_is_shared_or_else_busy_on_the_other_side() {
    mounted(|rig| {
        let is_shared = rig.passes_through();
        for (first, second) in [("src", "mnt"), ("mnt", "src")] {
            let connect = |side| Connection::open(rig.path(side).join(first)).unwrap();
            let (holder, other) = (connect(first), connect(second));
            holder
                .execute_batch("pragma journal_mode = wal; create table rows (n)")
                .unwrap();
            connect(first)
                .execute("insert into rows values (1)", [])
                .unwrap();
            other.busy_timeout(Duration::ZERO).unwrap();
            let insert = || other.execute("insert into rows values (2)", []).is_ok();
            assert_eq!(insert(), is_shared);
            drop(holder);
            soon(insert);
        }
    });
}

#[test]
fn an_lmdb_database_is_shared_or_else_kept_to_one_side() {
    // `mdb_load` has the database open until its input ends. `-n` is the layout with no directory.
    let script = r#"
        load() { mdb_load $layout -T "$1/$db"; }
        printf 'seed\nrow\n' | load $first
        exec 3> >(echo $BASHPID >holder; exec mdb_load $layout -T $first/$db)
        until [[ -s holder ]] && grep -qE "/(data.mdb|file)$" /proc/$(<holder)/maps; do sleep 0.01; done
        mdb_stat $layout $first/$db >/dev/null
        timeout $patience mdb_stat $layout $second/$db &>/dev/null && echo shared || echo refused
        printf 'first\nrow\n' >&3
        exec 3>&-
        wait $(<holder)
        printf 'second\nrow\n' | load $second
        mdb_dump $layout -p src/$db | grep -c '^ row'
        rm -r holder src/*"#;
    mounted(|rig| {
        let (patience, outcome) = match rig.passes_through() {
            true => (20, "shared"),
            false => (1, "refused"),
        };
        for sides in ["first=src second=mnt", "first=mnt second=src"] {
            for layout in ["layout= db=dir; mkdir src/dir", "layout=-n db=file"] {
                let said = rig.sh(&format!("patience={patience} {sides} {layout}\n{script}"));
                assert_eq!(said.ok(), format!("{outcome}\n3\n"), "{sides} {layout}");
            }
        }
    });
}
