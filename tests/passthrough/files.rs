//! Content and attributes.

use std::fs::{self, File, FileTimes};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{AtFlags, CWD, FallocateFlags, Mode, OFlags, SeekFrom, StatxFlags, XattrFlags};
use rustix::io::Errno;

use crate::rig::{
    Mapping, is_root, linux_is_at_least, mounted, mounted_with, names, open, read, setting, write,
};

#[test]
fn a_write_is_in_the_source_when_it_returns() {
    mounted(|rig| {
        let mut file = open(rig.mnt("note"));
        file.write_all(b"kept").unwrap();
        assert_eq!(read(rig.src("note")), "kept");
    });
}

#[test]
fn kernel_passthrough_is_used_where_permitted() {
    if linux_is_at_least([6, 9]) && is_root() {
        mounted(|rig| assert_eq!(rig.passes_through(), !rig.is_route_off()));
    }
}

#[test]
fn files_of_every_size_around_a_boundary_read_back() {
    mounted(|rig| {
        for size in [0, 1, 4095, 4096, 4097, 131_072, 131_073, (3 << 20) + 5, 7] {
            let content: Vec<u8> = (0..size).map(|at| (at % 251 + size) as u8).collect();
            write(rig.mnt("data"), &content);
            assert!(fs::read(rig.mnt("data")).unwrap() == content, "{size}");
            assert!(fs::read(rig.src("data")).unwrap() == content, "{size}");
        }
    });
}

#[test]
fn an_unlinked_file_stays_usable_through_its_handle() {
    mounted(|rig| {
        let file = open(rig.mnt("doomed"));
        fs::remove_file(rig.mnt("doomed")).unwrap();
        file.write_all_at(b"still here", 0).unwrap();
        file.set_len(5).unwrap();
        file.set_permissions(fs::Permissions::from_mode(0o600))
            .unwrap();
        let meta = file.metadata().unwrap();
        assert_eq!(
            (meta.nlink(), meta.len(), meta.mode() & 0o777),
            (0, 5, 0o600)
        );
        assert_eq!(read(format!("/proc/self/fd/{}", file.as_raw_fd())), "still");
        assert!(names(rig.src("")).is_empty());
    });
}

#[test]
fn a_replaced_file_keeps_its_content_for_those_who_have_it_open() {
    mounted(|rig| {
        for side in ["mnt", "src"] {
            write(rig.mnt("note"), "old");
            let old = File::open(rig.mnt("note")).unwrap();
            write(rig.path(side).join("new"), "newer");
            fs::rename(rig.path(side).join("new"), rig.path(side).join("note")).unwrap();
            assert_eq!(read(rig.mnt("note")), "newer");
            assert_eq!(old.metadata().unwrap().len(), 3);
            assert_eq!(std::io::read_to_string(old).unwrap(), "old");
        }
    });
}

#[test]
fn an_open_reader_sees_writes_through_the_mount_at_once() {
    mounted_with(&[], "echo 0 > note", |rig| {
        let (reader, writer) = (File::open(rig.mnt("note")).unwrap(), open(rig.mnt("note")));
        for round in 0..=255 {
            let mut byte = [0];
            writer.write_all_at(&[round], 0).unwrap();
            reader.read_exact_at(&mut byte, 0).unwrap();
            assert_eq!(byte, [round]);
        }
    });
}

#[test]
fn a_file_made_read_only_is_writable_by_its_maker() {
    mounted(|rig| {
        let flags = OFlags::CREATE | OFlags::RDWR;
        let file = File::from(rustix::fs::open(rig.mnt("object"), flags, Mode::RUSR).unwrap());
        file.write_all_at(b"packed", 0).unwrap();
        file.set_len(4).unwrap();
        assert_eq!(read(rig.src("object")), "pack");
    });
}

#[test]
fn stores_to_a_mapping_reach_the_source() {
    mounted(|rig| {
        let file = open(rig.mnt("mapped"));
        let (one, other) = (Mapping::new(&file), Mapping::new(&open(rig.mnt("mapped"))));
        one.set_first(b'x');
        assert_eq!(other.first(), b'x');
        assert!(read(rig.mnt("mapped")).starts_with('x'));
        other.set_first(b'y');
        drop((one, other, file));
        assert!(read(rig.src("mapped")).starts_with('y'));
    });
}

#[test]
fn a_program_in_the_mount_runs() {
    mounted(|rig| assert_eq!(rig.sh("cp /bin/echo mnt/ && mnt/echo ran").ok(), "ran\n"));
}

#[test]
fn holes_are_made_and_found() {
    mounted(|rig| {
        let file = open(rig.mnt("sparse"));
        file.write_all_at(&[1; 3 << 16], 0).unwrap();
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        rustix::fs::fallocate(&file, punch, 1 << 16, 1 << 16).unwrap();
        assert_eq!(rustix::fs::seek(&file, SeekFrom::Hole(0)), Ok(1 << 16));
        assert_eq!(
            rustix::fs::seek(&file, SeekFrom::Data(1 << 16)),
            Ok(2 << 16)
        );
    });
}

#[test]
fn a_range_is_copied_between_files() {
    mounted_with(&[], "printf 0123456789 > from", |rig| {
        let (from, to) = (File::open(rig.mnt("from")).unwrap(), open(rig.mnt("to")));
        assert_eq!(
            rustix::fs::copy_file_range(from, Some(&mut 2), to, None, 3),
            Ok(3)
        );
        assert_eq!(read(rig.mnt("to")), "234");
    });
}

#[test]
fn appending_can_be_switched_off_on_an_open_file() {
    mounted_with(&[], "printf abc > log", |rig| {
        let file = File::options().append(true).open(rig.mnt("log")).unwrap();
        file.write_all_at(b"d", 0).unwrap();
        rustix::fs::fcntl_setfl(&file, OFlags::empty()).unwrap();
        file.write_all_at(b"A", 0).unwrap();
        assert_eq!(read(rig.src("log")), "Abcd");
    });
}

#[test]
fn a_nameless_file_can_be_linked_in() {
    mounted(|rig| {
        let flags = OFlags::TMPFILE | OFlags::WRONLY;
        let opened = rustix::fs::open(rig.mnt(""), flags, Mode::RWXU);
        if !linux_is_at_least([6, 1]) {
            return assert_eq!(opened.unwrap_err(), Errno::OPNOTSUPP);
        }
        let mut file = File::from(opened.unwrap());
        file.write_all(b"whole").unwrap();
        let nameless = format!("/proc/self/fd/{}", file.as_raw_fd());
        rustix::fs::linkat(
            CWD,
            nameless,
            CWD,
            rig.mnt("named"),
            AtFlags::SYMLINK_FOLLOW,
        )
        .unwrap();
        drop(file);
        assert_eq!(read(rig.mnt("named")), "whole");
    });
}

#[test]
fn extended_attributes_pass_both_ways() {
    mounted_with(&[], "touch note", |rig| {
        use rustix::fs::{getxattr, listxattr, removexattr, setxattr};
        let (note, mut value) = (rig.mnt("note"), [0; 64]);
        setxattr(&note, "user.a", b"\0one", XattrFlags::CREATE).unwrap();
        assert_eq!(
            setxattr(&note, "user.a", b"", XattrFlags::CREATE),
            Err(Errno::EXIST)
        );
        assert_eq!(getxattr(rig.src("note"), "user.a", &mut value), Ok(4));
        assert_eq!(getxattr(&note, "user.a", &mut [0; 2]), Err(Errno::RANGE));
        setxattr(rig.src("note"), "user.b", b"two", XattrFlags::empty()).unwrap();
        removexattr(&note, "user.a").unwrap();
        let length = listxattr(&note, &mut value).unwrap();
        assert!(value[..length].ends_with(b"user.b\0"));
        assert_eq!(getxattr(&note, "user.a", &mut value), Err(Errno::NODATA));
    });
}

#[test]
fn times_keep_their_nanoseconds_even_before_1970() {
    mounted(|rig| {
        let early = UNIX_EPOCH - Duration::new(86_400, 123_456_789);
        open(rig.mnt("old"))
            .set_times(FileTimes::new().set_modified(early))
            .unwrap();
        let (shown, real) = (
            rig.mnt("old").metadata().unwrap(),
            rig.src("old").metadata().unwrap(),
        );
        assert_eq!(
            (shown.modified().unwrap(), real.modified().unwrap()),
            (early, early)
        );
    });
}

#[test]
fn the_callers_umask_applies_and_not_the_daemons() {
    mounted(|rig| {
        let script = "(umask 0; touch mnt/a; mkdir mnt/b); (umask 077; touch mnt/c; mkfifo mnt/d)
                      stat -c %a src/{a,b,c,d}";
        assert_eq!(rig.sh(script).ok(), "666\n777\n600\n600\n");
    });
}

#[test]
fn the_mount_has_the_size_of_the_disk_beneath() {
    mounted(|rig| {
        let blocks = |path| rustix::fs::statvfs(path).unwrap().f_blocks;
        assert_eq!(blocks(rig.mnt("")), blocks(rig.src("")));
    });
}

#[test]
fn a_running_program_cannot_be_emptied() {
    mounted_with(&[], "cp /bin/sleep sleep", |rig| {
        let mut program = Command::new(rig.mnt("sleep")).arg("60").spawn().unwrap();
        let opened = [OFlags::RDONLY, OFlags::WRONLY, OFlags::RDWR].map(|access| {
            rustix::fs::open(rig.mnt("sleep"), access | OFlags::TRUNC, Mode::empty()).err()
        });
        program.kill().unwrap();
        program.wait().unwrap();
        assert_eq!(opened, [Some(Errno::TXTBSY); 3]);
        assert!(fs::read(rig.src("sleep")).unwrap() == fs::read("/bin/sleep").unwrap());
    });
}

#[test]
fn a_directory_has_the_time_of_its_new_entry_while_others_look_at_it() {
    mounted_with(&[], "mkdir dir", |rig| {
        let (dir, real) = (rig.mnt("dir"), rig.src("dir"));
        let modified = |dir: &Path| dir.metadata().unwrap().modified().unwrap();
        let is_stale_after_create = |number: &u64| {
            open(dir.join(number.to_string()));
            modified(&dir) != modified(&real)
        };
        let stale = std::thread::scope(|scope| {
            let rounds = 0..setting("WORKFS_ROUNDS", 1000);
            let creator = scope.spawn(|| rounds.filter(is_stale_after_create).count());
            while !creator.is_finished() {
                let afresh = AtFlags::STATX_FORCE_SYNC;
                rustix::fs::statx(CWD, &dir, afresh, StatxFlags::BASIC_STATS).unwrap();
            }
            creator.join().unwrap()
        });
        assert_eq!(stale, 0);
    });
}
