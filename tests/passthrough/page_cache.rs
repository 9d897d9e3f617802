//! Files that stay open, or mapped, while they change. Kernels differ most in this.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use crate::rig::{Mapping, mounted_with, on_both_sides, open, read, write};

const ROUNDS: u8 = 200;

fn appender(path: std::path::PathBuf, also_reads: bool) -> File {
    let mut options = File::options();
    options.read(also_reads).append(true).open(path).unwrap()
}

#[test]
fn a_follower_reads_exactly_what_was_appended() {
    mounted_with(&[], "touch log", |rig| {
        let mut follower = File::open(rig.mnt("log")).unwrap();
        let mut logs = [false, true].map(|also_reads| appender(rig.mnt("log"), also_reads));
        for round in 0..usize::from(ROUNDS) {
            let (line, mut seen) = (format!("{round:50}\n"), [0; 100]);
            logs[round / 10 % 2].write_all(line.as_bytes()).unwrap();
            let length = follower.read(&mut seen).unwrap();
            assert_eq!(String::from_utf8_lossy(&seen[..length]), line);
        }
    });
}

#[test]
fn an_open_reader_sees_a_write_only_handles_writes_at_once() {
    mounted_with(&[], "echo 0 > note", |rig| {
        let reader = File::open(rig.mnt("note")).unwrap();
        for round in 0..ROUNDS {
            let writer = File::options().write(true).open(rig.mnt("note")).unwrap();
            writer.write_all_at(&[round], 0).unwrap();
            drop(writer);
            // This renews the attributes, so that the read has no reason to ask for them.
            reader.metadata().unwrap();
            let mut byte = [0];
            reader.read_exact_at(&mut byte, 0).unwrap();
            assert_eq!(byte, [round]);
        }
    });
}

#[test]
fn an_open_writer_sees_the_source_overwritten_extended_and_cut_at_once() {
    mounted_with(&[], "touch note", |rig| {
        let (ours, theirs) = (open(rig.mnt("note")), open(rig.src("note")));
        for round in 0..ROUNDS {
            let content = vec![round; [10, 10, 5000, 5000, 9000, 4096, 0][usize::from(round) % 7]];
            theirs.write_all_at(&content, 0).unwrap();
            theirs.set_len(content.len() as u64).unwrap();
            let mut seen = [0; 10_000];
            let length = ours.read_at(&mut seen, 0).unwrap();
            assert!(seen[..length] == content, "{length} bytes in round {round}");
        }
    });
}

#[test]
fn whoever_takes_a_lock_finds_the_true_end() {
    mounted_with(&[], "touch note", |rig| {
        let (mut ours, theirs) = (open(rig.mnt("note")), open(rig.src("note")));
        for size in [9000, 10, 0, 4096].repeat(50) {
            theirs.set_len(size).unwrap();
            ours.lock().unwrap();
            assert_eq!(ours.seek(SeekFrom::End(0)).unwrap(), size);
            ours.unlock().unwrap();
        }
    });
}

#[test]
fn a_mapping_and_a_write_to_its_page_keep_each_others_bytes() {
    mounted_with(&[], "touch mapped", |rig| {
        let file = open(rig.mnt("mapped"));
        let mapping = Mapping::new(&file);
        let writer = File::options().write(true).open(rig.mnt("mapped")).unwrap();
        for round in 0..ROUNDS {
            writer.write_all_at(&[round], 0).unwrap();
            assert_eq!(mapping.first(), round);
            mapping.set_first(b'm');
            writer.write_all_at(b"w", 1).unwrap();
        }
        mapping.set_first(b'M');
        drop((mapping, file, writer));
        assert!(read(rig.src("mapped")).starts_with("Mw"));
    });
}

#[test]
fn a_reader_reaches_the_end_of_a_truncated_file() {
    mounted_with(&[], "", |rig| {
        for kept in [0, 4096] {
            write(rig.src("note"), [b'x'; 10_000]);
            let script = format!(
                "sleep 0.1; exec 3<mnt/note; truncate -s {kept} mnt/note; timeout 20 wc -c <(cat <&3)"
            );
            assert!(rig.sh(&script).ok().starts_with(&format!("{kept} ")));
        }
    });
}

#[test]
fn appends_through_a_handle_that_also_reads_are_whole() {
    mounted_with(&[], "touch log", |rig| {
        on_both_sides(rig, |dir, side| {
            let mut log = appender(dir.join("log"), true);
            let line = side.repeat(1000) + "\n";
            for _ in 0..ROUNDS {
                log.write_all(line.as_bytes()).unwrap();
                std::thread::sleep(std::time::Duration::from_micros(50));
            }
        });
        assert!(read(rig.src("log")).lines().all(|line| line.len() == 3000));
    });
}
