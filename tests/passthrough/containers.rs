//! Sources and callers as containers have them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;

use crate::rig::{Rig, is_root, mounted, mounted_with, names, read, soon, unmounted, write};

/// A filesystem that is mounted for as long as this lives.
struct Mounted<'a>(&'a Rig, &'a str);

impl<'a> Mounted<'a> {
    fn new(rig: &'a Rig, arguments: &str, point: &'a str) -> Self {
        rig.sh(&format!("mount {arguments} {point}")).ok();
        Self(rig, point)
    }
}

impl Drop for Mounted<'_> {
    fn drop(&mut self) {
        self.0.sh(&format!("umount --lazy {}", self.1));
    }
}

#[test]
fn a_file_and_its_directories_stay_the_same_when_overlayfs_copies_them_up() {
    if !is_root() {
        return;
    }
    unmounted(|rig| {
        // The temporary directory may itself be an overlay, which cannot be an upper layer.
        fs::create_dir(rig.path("layers")).unwrap();
        let _layers = Mounted::new(rig, "-t tmpfs none", "layers");
        rig.sh("mkdir -p layers/{upper,work} lower/dir; echo 0 | tee lower/dir/{a,b}; sleep 0.05")
            .ok();
        let layers = "-t overlay -o lowerdir=lower,upperdir=layers/upper,workdir=layers/work none";
        let _overlay = Mounted::new(rig, layers, "src");
        rig.mount(&["src", "mnt"]);
        let script = "cd mnt/dir; exec 3<a; before=$(stat -c %i . a b)
                      echo 1 >>a; chmod 600 b; echo 2 >>a; [[ $(stat -c %i . a b) == $before ]]
                      ls; cat <&3";
        assert_eq!(rig.sh(script).ok(), "a\nb\n0\n1\n2\n");
    });
}

#[test]
fn a_filesystem_that_comes_and_goes_inside_the_source_is_followed() {
    if !is_root() {
        return;
    }
    mounted_with(&[], "mkdir volume; echo covered > volume/note", |rig| {
        let size = || rig.mnt("volume/note").metadata().map(|it| it.len()).ok();
        assert_eq!(size(), Some(8));
        let volume = Mounted::new(rig, "-t tmpfs none", "src/volume");
        soon(|| size().is_none());
        for text in ["new", "newer"] {
            write(rig.src("volume/note"), text);
            soon(|| size() == Some(text.len() as u64));
        }
        assert_eq!(read(rig.mnt("volume/note")), "newer");
        drop(volume);
        assert_eq!(read(rig.mnt("volume/note")), "covered\n");
    });
}

#[test]
fn a_mount_whose_source_is_deleted_never_lists_as_empty() {
    mounted(|rig| {
        assert_eq!(names(rig.mnt("")), ["indexes"]);
        rig.sh("rm -r src; mkdir src; touch src/note").ok();
        let listed = fs::read_dir(rig.mnt("")).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        assert!(listed.is_err(), "{listed:?}");
    });
}

/// The daemon runs in a container, and we do not. It gets the pid 0 for each of our threads.
#[test]
fn callers_outside_the_daemons_pid_namespace_never_fail_on_a_file_that_is_being_replaced() {
    if !is_root() {
        return;
    }
    unmounted(|rig| {
        let script = "echo $$; exec unshare --pid --fork --mount-proc --kill-child \
                      sh -c 'workfs mount src mnt; echo mounted; cat'";
        let mut bash = rig.command("bash");
        bash.args(["-c", script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut container = bash.spawn().unwrap();
        let mut lines = BufReader::new(container.stdout.take().unwrap()).lines();
        let [pid, _mounted] = [(); 2].map(|()| lines.next().unwrap().unwrap());
        let mnt = PathBuf::from(format!("/proc/{pid}/root{}", rig.mnt("").display()));

        let notes = ["a", "b", "c"];
        notes.iter().for_each(|note| write(rig.src(note), note));
        std::thread::scope(|scope| {
            for note in notes {
                let saver = scope.spawn(move || {
                    for _ in 0..500 {
                        write(rig.src(note).with_extension("new"), note);
                        fs::rename(rig.src(note).with_extension("new"), rig.src(note)).unwrap();
                        std::thread::yield_now();
                    }
                });
                let path = mnt.join(note);
                scope.spawn(move || {
                    while !saver.is_finished() {
                        assert_eq!(read(&path), note);
                    }
                });
            }
        });
        container.wait().unwrap();
    });
}
