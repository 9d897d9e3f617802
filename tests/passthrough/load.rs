//! Crashes and sustained load. `scripts/conformance` runs these at full length.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};

use crate::rig::{Rig, Rng, read, setting, soon, unmounted, write};

/// What the index says of the source: through the mount if one runs.
fn index_contents(rig: &Rig, source: &str, cache: &str) -> String {
    let script = format!(
        "export XDG_CACHE_HOME=$PWD/{cache}
         workfs sql -C {source} 'select path, size, sha256, title from files order by path'
         cd {source}; workfs grep -C . word; workfs search -C . -l -n 0 word | sort"
    );
    rig.sh(&script).ok()
}

fn assert_index_equals_a_fresh_one(rig: &Rig) {
    rig.sh("rm -rf copy fresh-cache; cp -a src copy").ok();
    assert!(index_contents(rig, "src", ".cache") == index_contents(rig, "copy", "fresh-cache"));
}

/// A writer that remembers which of its writes were acknowledged.
#[derive(Default)]
struct Scribe {
    lines: Vec<String>,
    notes: BTreeMap<String, String>,
}

impl Scribe {
    /// Appends, and saves by rename, until the mount dies.
    fn write_until_error(&mut self, rig: &Rig, name: &str, round: u64) -> io::Result<()> {
        let mut log = File::options()
            .append(true)
            .create(true)
            .open(rig.mnt(format!("{name}.log")))?;
        for step in 0.. {
            let text = format!("# word {round} {step}\n");
            log.write_all(text.as_bytes())?;
            self.lines.push(text.clone());

            let (draft, note) = (format!("{name}/draft"), format!("{name}/{}.md", step % 20));
            fs::create_dir_all(rig.mnt(name))?;
            fs::write(rig.mnt(&draft), &text)?;
            // A rename that is cut short may or may not have happened.
            self.notes.remove(&note);
            fs::rename(rig.mnt(&draft), rig.mnt(&note))?;
            self.notes.insert(note, text);
        }
        Ok(())
    }

    fn assert_nothing_is_lost(&self, rig: &Rig, name: &str) {
        let log = fs::read_to_string(rig.src(format!("{name}.log"))).unwrap_or_default();
        let mut found = log.split_inclusive('\n');
        for line in &self.lines {
            assert!(found.any(|other| other == line), "{name}.log lacks {line}");
        }
        for (note, text) in &self.notes {
            assert_eq!(&read(rig.src(note)), text);
        }
    }
}

#[test]
fn kill_9_loses_no_acknowledged_write_and_leaves_no_wrong_index() {
    unmounted(|rig| {
        let mut rng = Rng::new(0);
        let mut scribes = ["a", "b", "c"].map(|name| (name, Scribe::default()));
        write(rig.src("outside.md"), "word");
        rig.mount(&["src", "mnt"]);
        for round in 0..setting("WORKFS_KILLS", 4) {
            let daemon = rig.proc("status");
            std::thread::scope(|scope| {
                for (name, scribe) in &mut scribes {
                    scope.spawn(move || scribe.write_until_error(rig, name, round));
                }
                // Queries keep the index being written, and edits in the source keep the notifier in the mount.
                scope.spawn(|| {
                    while fs::read(rig.mnt("indexes/hits/word.txt")).is_ok() {
                        write(rig.src("outside.md"), format!("word {round}"));
                        write(rig.src("outside.new"), "word");
                        fs::rename(rig.src("outside.new"), rig.src("outside.md")).unwrap();
                    }
                });
                std::thread::sleep(Duration::from_micros(rng.below(200_000)));
                kill_process(rig.daemon(), Signal::KILL).unwrap();
            });
            // No thread of the daemon is left waiting on its own mount.
            soon(|| {
                fs::read_to_string(&daemon).map_or(true, |status| status.contains("Threads:\t1\n"))
            });
            for (name, scribe) in &scribes {
                scribe.assert_nothing_is_lost(rig, name);
            }
            rig.mount(&["src", "mnt"]);
            assert_index_equals_a_fresh_one(rig);
            for (name, scribe) in &mut scribes {
                scribe.lines.clear();
                write(rig.mnt(format!("{name}.log")), "");
            }
        }
    });
}

/// One client of the soak: it changes its own files, and expects every answer to show that.
fn mix_writes_renames_and_queries(rig: &Rig, client: u64, until: Instant) -> u64 {
    let mut rng = Rng::new(client);
    let mut dir = format!("client{client}-0");
    fs::create_dir(rig.mnt(&dir)).unwrap();
    let mut steps = 0;
    while Instant::now() < until {
        steps += 1;
        let token = format!("token{client}x{steps}");
        let (text, note) = (
            format!("word {token}\n"),
            format!("{dir}/{}.md", rng.below(8)),
        );
        // One write in eight goes behind the mount.
        let side = rig.path(if rng.below(8) == 0 { "src" } else { "mnt" });
        if rng.below(2) == 0 {
            write(side.join(&note), &text);
        } else {
            write(side.join(&dir).join("draft"), &text);
            fs::rename(side.join(&dir).join("draft"), side.join(&note)).unwrap();
        }
        assert_eq!(read(rig.mnt(&note)), text);
        match rng.below(10) {
            0 => fs::remove_file(rig.mnt(&note)).unwrap(),
            1 => {
                let old = std::mem::replace(&mut dir, format!("client{client}-{steps}"));
                fs::rename(rig.mnt(old), rig.mnt(&dir)).unwrap();
            }
            kind @ (2 | 3) => {
                let query = if kind == 2 { "hits" } else { "grep" };
                let hits = read(rig.mnt(format!("indexes/{query}/{token}.txt")));
                assert!(
                    hits.ends_with(&format!("{note}:1:6:{text}")),
                    "{query} {token} in {note}: {hits}"
                );
            }
            4 => {
                let shared = File::options()
                    .append(true)
                    .create(true)
                    .open(rig.mnt("shared.lock"));
                shared.unwrap().lock().unwrap();
            }
            _ => assert!(fs::read_dir(rig.mnt(&dir)).unwrap().count() <= 8),
        }
    }
    steps
}

/// The daemon's anonymous memory in KiB, and how many descriptors it has.
fn footprint(rig: &Rig) -> (usize, usize) {
    let status = read(rig.proc("status"));
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"));
    let memory = line.unwrap().trim_end_matches("kB").trim().parse().unwrap();
    (memory, fs::read_dir(rig.proc("fd")).unwrap().count())
}

#[test]
fn thirty_two_clients_meet_no_deadlock_no_error_and_no_growth() {
    const SAMPLES: u32 = 40;
    let length = Duration::from_secs(setting("WORKFS_SOAK_SECONDS", 4));
    unmounted(|rig| {
        rig.mount(&["src", "mnt"]);
        let until = Instant::now() + length;
        let (steps, samples): (u64, Vec<_>) = std::thread::scope(|scope| {
            let start =
                |client| scope.spawn(move || mix_writes_renames_and_queries(rig, client, until));
            let clients: Vec<_> = (0..32).map(start).collect();
            let sample = |_| {
                std::thread::sleep(length / SAMPLES);
                footprint(rig)
            };
            let samples = (0..SAMPLES).map(sample).collect();
            (
                clients
                    .into_iter()
                    .map(|client| client.join().unwrap())
                    .sum(),
                samples,
            )
        });
        assert_index_equals_a_fresh_one(rig);

        // A leak raises the floor, whatever the peaks do. The first quarter is for warming up.
        let floor = |quarter: usize| {
            let samples = samples
                .chunks(SAMPLES as usize / 4)
                .nth(quarter)
                .unwrap()
                .iter();
            samples.fold((usize::MAX, usize::MAX), |low, now| {
                (low.0.min(now.0), low.1.min(now.1))
            })
        };
        let (early, late) = (floor(1), floor(3));
        eprintln!("soak: {steps} steps; KiB and descriptors went from {early:?} to {late:?}");
        assert!(late.0 < early.0 + 32 * 1024 && late.1 < early.1 + 100);
    });
}
