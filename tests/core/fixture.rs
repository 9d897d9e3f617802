//! A directory with a live engine on it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use workfs::engine::{Engine, Mode};
use workfs::query::{Question, Search};
use workfs::render::{Format, Style};
use workfs::source::Source;
use workfs::{Cancel, Request, Result};

pub struct Fixture {
    pub engine: Arc<Engine>,
    dir: tempfile::TempDir,
}

impl Fixture {
    pub fn new(files: &[(&str, &str)]) -> Self {
        static HOME: Once = Once::new();
        HOME.call_once(|| {
            for name in ["XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"] {
                let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
                // SAFETY: every test comes here first, so no other thread reads the environment yet.
                unsafe { std::env::set_var(name, dir) };
            }
        });
        let dir = tempfile::tempdir().unwrap();
        let engine = Engine::start(Source::open(dir.path()).unwrap(), Mode::Live);
        let fixture = Self { engine, dir };
        files
            .iter()
            .for_each(|(path, text)| fixture.write(path, text));
        fixture
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(relative)
    }

    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn restart(&mut self) {
        self.engine.close();
        self.engine = Engine::start(self.engine.source().clone(), Mode::Live);
    }

    /// The hit list of a query, with paths from the root.
    pub fn hits(&self, query: &str) -> String {
        ask(&self.engine, search(query), Format::Text).unwrap()
    }

    /// The files that a query finds, best first.
    pub fn ranked(&self, query: &str) -> Vec<String> {
        let paths = ask(&self.engine, search(query), Format::Paths).unwrap();
        paths.lines().map(String::from).collect()
    }

    /// The files that a query finds, by name and joined with spaces.
    pub fn found(&self, query: &str) -> String {
        let mut paths = self.ranked(query);
        paths.sort();
        paths.join(" ")
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        let journal = self
            .engine
            .journal(workfs::history::Thoroughness::Changes, &Cancel::default());
        self.engine.close();
        let own = self.engine.source().key();
        let _ = workfs::index::clean(|key, _| key == own);
        if let Ok(Some(journal)) = journal {
            let _ = fs::remove_file(journal.path());
        }
    }
}

pub fn search(query: &str) -> Question {
    Question::Search(Search {
        query: query.into(),
        ..Search::default()
    })
}

pub fn ask(engine: &Arc<Engine>, question: Question, format: Format) -> Result<String> {
    let style = Style {
        format,
        roots: vec!["/".into()],
        cwd: Some("/".into()),
    };
    let mut answer = Vec::new();
    let request = Request { question, style };
    request.run(
        std::slice::from_ref(engine),
        &mut answer,
        &Cancel::default(),
    )?;
    Ok(String::from_utf8_lossy(&answer).into())
}

/// The same cases in every run. `PROPTEST_CASES` gives more of them, and `PROPTEST_RNG_SEED` others.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let chosen = |name| std::env::var(name).ok();
    let seed = chosen("PROPTEST_RNG_SEED").map_or(2026, |seed| seed.parse().unwrap());
    proptest::test_runner::Config {
        cases: chosen("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap()),
        rng_seed: proptest::test_runner::RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Default::default()
    }
}
