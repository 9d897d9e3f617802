//! An editor that watches the mount hears of edits made behind it.

use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::rig::{PATIENCE, mounted_with, read, soon, write};

struct Editor(OwnedFd);

impl Editor {
    fn watching(path: &Path) -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC).unwrap();
        inotify::add_watch(&inotify, path, WatchFlags::MODIFY).unwrap();
        Self(inotify)
    }

    /// Waits for events, and gives their names; that of the watched path itself is empty.
    #[track_caller]
    fn hear(&self) -> Vec<String> {
        let patience = PATIENCE.try_into().unwrap();
        let ready = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&patience));
        assert_eq!(ready, Ok(1), "no event came");
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.0, &mut buffer);
        let mut names = Vec::new();
        while names.is_empty() || !events.is_buffer_empty() {
            let event = events.next().unwrap();
            names.push(
                event
                    .file_name()
                    .unwrap_or_default()
                    .to_str()
                    .unwrap()
                    .to_owned(),
            );
        }
        names
    }

    #[track_caller]
    fn hear_of(&self, name: &str) {
        while !self.hear().iter().any(|heard| heard == name) {}
    }
}

#[test]
fn a_watcher_of_a_directory_hears_of_edits_creations_and_deletions() {
    mounted_with(&[], "mkdir dir; touch dir/{edited,deleted,unseen}", |rig| {
        let editor = Editor::watching(&rig.mnt("dir"));
        read(rig.mnt("dir/deleted"));
        for name in ["edited", "created"] {
            write(rig.src("dir").join(name), "new");
            editor.hear_of(name);
        }
        fs::remove_file(rig.src("dir/deleted")).unwrap();
        editor.hear_of("deleted");
        assert!(!rig.mnt("dir/deleted").exists());
        fs::remove_file(rig.src("dir/unseen")).unwrap();
        editor.hear_of("");
    });
}

#[test]
fn a_watcher_of_a_file_hears_that_it_was_replaced() {
    mounted_with(&[], "echo old > note; echo newer > ../new", |rig| {
        let editor = Editor::watching(&rig.mnt("note"));
        let _held = File::open(rig.mnt("note")).unwrap();
        fs::rename(rig.path("new"), rig.src("note")).unwrap();
        editor.hear_of("");
        assert_eq!(rig.mnt("note").metadata().unwrap().len(), 6);
    });
}

#[test]
fn being_announced_changes_nothing_about_a_file() {
    mounted_with(&[], "touch note", |rig| {
        let editor = Editor::watching(&rig.mnt(""));
        write(rig.src("note"), "new");
        let times = |side| rig.sh(&format!("stat -c '%y %z' {side}/note")).ok();
        let written = times("src");
        editor.hear_of("note");
        assert_eq!(times("src"), written);
        soon(|| times("mnt") == written);
    });
}

#[test]
fn a_burst_of_changes_leaves_nothing_stale() {
    mounted_with(&[], "mkdir dir; cd dir; seq 300 | xargs touch", |rig| {
        let sizes = |side| rig.sh(&format!("cd {side}/dir; stat -c %s *")).ok();
        sizes("mnt");
        // With the daemon stopped, more events arrive than inotify's queue holds.
        let limit: usize = read("/proc/sys/fs/inotify/max_queued_events")
            .trim()
            .parse()
            .unwrap();
        rustix::process::kill_process(rig.daemon(), rustix::process::Signal::STOP).unwrap();
        for _ in 0..limit.min(100_000) {
            drop(File::options().write(true).open(rig.src("dir/1")).unwrap());
            drop(File::options().write(true).open(rig.src("dir/2")).unwrap());
        }
        (1..=300).for_each(|name| write(rig.src(format!("dir/{name}")), "changed"));
        rustix::process::kill_process(rig.daemon(), rustix::process::Signal::CONT).unwrap();
        soon(|| sizes("mnt") == sizes("src"));
    });
}
