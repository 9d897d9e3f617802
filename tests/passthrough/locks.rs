//! `flock` and POSIX locks, within the mount and across it.

use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::{FlockOperation, fcntl_lock};

use crate::rig::{Rig, mounted, mounted_with, open, read, soon, write};

const SIDES: [(&str, &str); 3] = [("mnt", "mnt"), ("mnt", "src"), ("src", "mnt")];

/// Runs one `fcntl` command for a write lock on ten bytes, and gives the lock that comes back.
fn lock_range(file: &File, command: i32, start: i64) -> Option<libc::flock> {
    let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
    let mut lock = libc::flock {
        l_type,
        l_whence,
        l_start: start,
        l_len: 10,
        l_pid: 0,
    };
    // SAFETY: the lock commands take a pointer to a `flock`, which outlives the call.
    (unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } == 0).then_some(lock)
}

fn lock_file(rig: &Rig, side: &str) -> File {
    open(rig.path(side).join("lock"))
}

#[test]
fn flock_excludes_on_every_side() {
    mounted(|rig| {
        for (first, second) in SIDES {
            let (holder, other) = (lock_file(rig, first), lock_file(rig, second));
            holder.lock_shared().unwrap();
            std::assert_matches!(other.try_lock(), Err(TryLockError::WouldBlock));
            other.try_lock_shared().unwrap();
            drop(holder);
            other.lock().unwrap();
            other.unlock().unwrap();
        }
    });
}

#[test]
fn a_lock_is_free_as_soon_as_its_holder_has_closed() {
    // In a process of its own: the children of other tests would inherit our descriptors.
    let script = r#"perl -e '
        use Fcntl qw(:DEFAULT :flock);
        for $mode (("<", "+<") x 300) {
            open $file, $mode, "mnt/lock" or die;
            flock $file, LOCK_EX | LOCK_NB or die "flock $mode: $!";
            close $file;
        }
        for (1..300) {
            open $file, "+<", "mnt/lock" or die;
            fcntl $file, $ARGV[0], $range = pack "sx30", F_WRLCK or die "fcntl: $!";
            close $file;
        }'"#;
    mounted_with(&[], "touch lock", |rig| {
        rig.sh(&format!("{script} {}", libc::F_OFD_SETLK)).ok();
    });
}

#[test]
fn byte_ranges_exclude_on_every_side() {
    mounted(|rig| {
        for (first, second) in SIDES {
            let (holder, other) = (lock_file(rig, first), lock_file(rig, second));
            lock_range(&holder, libc::F_OFD_SETLKW, 10).unwrap();
            assert!(lock_range(&other, libc::F_OFD_SETLK, 15).is_none());
            lock_range(&other, libc::F_OFD_SETLKW, 20).unwrap();
            let found = lock_range(&other, libc::F_OFD_GETLK, 5).unwrap();
            assert_eq!(
                (found.l_type.into(), found.l_start, found.l_len),
                (libc::F_WRLCK, 10, 10)
            );
        }
    });
}

#[test]
fn a_process_has_one_set_of_locks_and_any_close_drops_it() {
    mounted(|rig| {
        let [one, two] = ["mnt"; 2].map(|side| lock_file(rig, side));
        fcntl_lock(&one, FlockOperation::NonBlockingLockExclusive).unwrap();
        fcntl_lock(&two, FlockOperation::NonBlockingLockExclusive).unwrap();

        drop(one);
        assert!(lock_range(&lock_file(rig, "src"), libc::F_OFD_SETLK, 0).is_some());
    });
}

#[test]
fn a_lock_names_its_process_and_dies_with_it() {
    mounted(|rig| {
        let mut sqlite = Command::new("sqlite3");
        sqlite
            .arg(rig.mnt("lock"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut holder = sqlite.spawn().unwrap();
        holder
            .stdin
            .as_ref()
            .unwrap()
            .write_all(b"begin exclusive; select 1;\n")
            .unwrap();
        holder
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0])
            .unwrap();
        // SQLite's locks start at one gibibyte.
        let probe = || lock_range(&lock_file(rig, "mnt"), libc::F_GETLK, 1 << 30).unwrap();
        assert_eq!(probe().l_pid as u32, holder.id());
        holder.kill().unwrap();
        holder.wait().unwrap();
        assert_eq!(i32::from(probe().l_type), libc::F_UNLCK);
    });
}

#[test]
fn a_read_lock_goes_with_its_read_only_descriptor() {
    mounted_with(&[], "touch lock", |rig| {
        let (reader, other) = (File::open(rig.mnt("lock")).unwrap(), lock_file(rig, "src"));
        fcntl_lock(&reader, FlockOperation::LockShared).unwrap();
        assert!(lock_range(&other, libc::F_OFD_SETLK, 0).is_none());
        drop(reader);
        soon(|| lock_range(&other, libc::F_OFD_SETLK, 0).is_some());
    });
}

#[test]
fn a_signal_ends_the_wait_for_a_lock() {
    mounted(|rig| {
        let holder = lock_file(rig, "src");
        holder.lock().unwrap();
        rig.sh("flock --timeout 0.1 --conflict-exit-code 7 mnt/lock true")
            .fails(7);
    });
}

#[test]
fn more_waiters_than_threads_hold_up_nothing_and_lose_no_update() {
    let increment = |path: &Path| {
        let file = File::open(path).unwrap();
        file.lock().unwrap();
        let count: u32 = std::io::read_to_string(&file).unwrap().parse().unwrap();
        write(path, (count + 1).to_string());
    };
    mounted_with(&[], "printf 0 > count", |rig| {
        std::thread::scope(|scope| {
            for side in ["src", "mnt", "mnt", "mnt"].repeat(8) {
                scope.spawn(move || (0..10).for_each(|_| increment(&rig.path(side).join("count"))));
            }
        });
        assert_eq!(read(rig.src("count")), "320");
    });
}

#[test]
fn an_open_waits_for_a_lease_in_the_source() {
    mounted(|rig| {
        // The holder dies of the SIGIO that asks it to give the lease up.
        let script = r#"echo old > src/note; mkfifo held
            perl -e 'open F, "src/note"; until (fcntl F, 1024, 0) {} open H, ">held"; close H; sleep 60' &
            cat held; echo new > mnt/note; cat src/note"#;
        assert_eq!(rig.sh(script).ok(), "new\n");
    });
}
