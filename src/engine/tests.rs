use std::process::Command;
use std::{env, fs, thread};

use super::{Engine, IndexState, Mode};
use crate::source::Source;
use crate::{Cancel, RelPath};

/// While a source has a file of this name, each round of the indexer panics.
const TRIGGER: &str = "panic-in-the-indexer";

pub fn panic_if_asked(source: &Source) {
    let trigger = source.tree().stat(&RelPath::root().join(TRIGGER));
    assert!(trigger.is_err(), "on purpose");
}

#[test]
fn a_panic_in_the_indexer_fails_queries_loudly_and_heals() {
    let dir = tempfile::tempdir().unwrap();
    // Only a process of its own can safely have another cache and state.
    if env::var_os("WORKFS_TEST_IS_ALONE").is_none() {
        let homes = ["XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"];
        let output = Command::new(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap()])
            .envs(homes.map(|name| (name, dir.path().join(name))))
            .env("WORKFS_TEST_IS_ALONE", "1")
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        return assert!(said.contains("ok. 1 passed"), "{said}");
    }

    let engine = Engine::start(Source::open(dir.path()).unwrap(), Mode::Live);
    let has = |name| {
        let snapshot = engine.fresh(&Cancel::default());
        snapshot.map(|it| it.entry(&RelPath::root().join(name)).is_some())
    };
    fs::write(dir.path().join("a"), "word").unwrap();
    assert!(has("a").unwrap());

    fs::write(dir.path().join(TRIGGER), "").unwrap();
    fs::write(dir.path().join("b"), "word").unwrap();
    let error = has("b").unwrap_err();
    assert!(error.to_string().contains("panicked: on purpose"));
    assert_eq!(engine.status().state, IndexState::Degraded);

    fs::remove_file(dir.path().join(TRIGGER)).unwrap();
    assert!(has("a").unwrap() && has("b").unwrap());
    assert_eq!(engine.status().state, IndexState::Ready);
}
