//! The vectors of one source: a file of fixed-size records in its index's directory.
//!
//! A record is a key, a vector and a CRC-32. The key is a digest of the model and the text, so a
//! record holds wherever that text is found: after a rebuild, a move, or in another source. The
//! file is appended to and never synced. A damaged record is dropped, and its text embedded again.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Vector, model};
use crate::{Context, Hasher, Result, dirs};

/// The store's name in an index's directory.
pub const STORE_FILE: &str = "vectors";

const KEY_BYTES: usize = 16;
const RECORD_BYTES: usize = KEY_BYTES + Vector::BYTES + 4;

/// Names the vector of a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub [u8; KEY_BYTES]);

impl Key {
    pub fn of(text: &str) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(model::ID.as_bytes());
        hasher.update(text.as_bytes());
        Self(hasher.finish().0.as_chunks().0[0])
    }
}

/// The file's vectors, in memory. Only the owner of the index may open it.
pub struct Store {
    path: PathBuf,
    rows: FxHashMap<Key, u32>,
    vectors: Vec<(Key, Vector)>,
    /// Whether the file differs from `vectors`, so that appending would not do.
    needs_rewrite: bool,
    damaged: usize,
}

impl Store {
    /// Reads the store in an index's directory. What cannot be read counts as damaged.
    pub fn open(dir: &Path) -> Self {
        let path = dir.join(STORE_FILE);
        let size = path.metadata().map_or(0, |metadata| metadata.len()) as usize;
        let mut store = Self {
            rows: FxHashMap::default(),
            vectors: Vec::new(),
            needs_rewrite: false,
            damaged: size.div_ceil(RECORD_BYTES),
            path: path.clone(),
        };
        for (key, vector) in records(&path) {
            store.damaged = store.damaged.saturating_sub(1);
            store.remember(key, vector);
        }
        store.needs_rewrite = store.vectors.len() * RECORD_BYTES != size;
        store
    }

    /// How many records were dropped when the file was read.
    pub fn damaged(&self) -> usize {
        self.damaged
    }

    /// How many vectors it holds.
    pub fn count(&self) -> usize {
        self.vectors.len()
    }

    /// The place of a key's vector, which holds until [`Store::retain`].
    pub fn row(&self, key: Key) -> Option<u32> {
        self.rows.get(&key).copied()
    }

    /// The cosine of `other` with the vector in each row.
    pub fn cosines(&self, other: &Vector) -> Vec<f32> {
        self.vectors
            .iter()
            .map(|(_, vector)| vector.cosine(other))
            .collect()
    }

    /// Adds vectors. If the file cannot be written, they are still held in memory.
    pub fn extend(&mut self, vectors: impl IntoIterator<Item = (Key, Vector)>) -> Result<()> {
        let saved = self.vectors.len();
        for (key, vector) in vectors {
            self.remember(key, vector);
        }
        self.save(saved)
    }

    /// The `wanted` vectors that any index but the one in `dir` has: that of the same source before
    /// it was moved, say.
    pub fn find_in_others(dir: &Path, mut wanted: FxHashSet<Key>) -> Result<Vec<(Key, Vector)>> {
        let others = model::list(&dirs::cache()?)?
            .into_iter()
            .filter(|index| index != dir);
        let all = others.flat_map(|index| records(&index.join(STORE_FILE)));
        let count = wanted.len();
        Ok(all
            .filter(|(key, _)| wanted.remove(key))
            .take(count)
            .collect())
    }

    /// Erases every vector but the `wanted` ones, from the file too.
    pub fn retain(&mut self, wanted: &FxHashSet<Key>) -> Result<()> {
        let before = self.vectors.len();
        self.vectors.retain(|(key, _)| wanted.contains(key));
        self.needs_rewrite |= self.vectors.len() < before;
        self.rows = self.vectors.iter().map(|(key, _)| *key).zip(0..).collect();
        self.save(self.vectors.len())
    }

    fn remember(&mut self, key: Key, vector: Vector) {
        self.rows.entry(key).or_insert_with(|| {
            self.vectors.push((key, vector));
            self.vectors.len() as u32 - 1
        });
    }

    /// Brings the file up to date, given that it had the first `saved` vectors.
    fn save(&mut self, saved: usize) -> Result<()> {
        let written = if self.needs_rewrite {
            self.rewrite()
        } else if saved < self.vectors.len() {
            let file = File::options().append(true).create(true).open(&self.path);
            file.and_then(|file| write_records(&file, &self.vectors[saved..]))
        } else {
            Ok(())
        };
        self.needs_rewrite = written.is_err();
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn rewrite(&self) -> io::Result<()> {
        let dir = self.path.parent().expect("it lies in a directory");
        let file = tempfile::NamedTempFile::new_in(dir)?;
        write_records(file.as_file(), &self.vectors)?;
        file.persist(&self.path)?;
        Ok(())
    }
}

fn write_records(file: &File, vectors: &[(Key, Vector)]) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(256 * RECORD_BYTES, file);
    for (key, vector) in vectors {
        let mut record: Vec<u8> = key.0.into_iter().chain(vector.to_bytes()).collect();
        record.extend(crc32fast::hash(&record).to_le_bytes());
        out.write_all(&record)?;
    }
    out.flush()
}

/// The intact records of a file, as far as it can be read.
fn records(path: &Path) -> impl Iterator<Item = (Key, Vector)> + use<> {
    let sized = |file: File| Some((file.metadata().ok()?.len(), file));
    let file = File::open(path)
        .ok()
        .and_then(sized)
        .map(|(size, file)| file.take(size));
    let mut reader = file.map(|file| BufReader::with_capacity(256 * RECORD_BYTES, file));
    let read = std::iter::from_fn(move || {
        let mut record = [0; RECORD_BYTES];
        reader.as_mut()?.read_exact(&mut record).ok()?;
        Some(record)
    });
    read.filter_map(|record| {
        let (content, crc) = record.split_last_chunk()?;
        let (key, vector) = content.split_first_chunk()?;
        let is_intact = crc32fast::hash(content) == u32::from_le_bytes(*crc);
        is_intact.then_some((Key(*key), Vector::from_bytes(vector)?))
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn entry(number: usize) -> (Key, Vector) {
        let direction = std::array::from_fn(|index| ((index + 1) as f32 * number as f32).sin());
        (Key::of(&number.to_string()), Vector::new(&direction))
    }

    fn held(dir: &Path) -> Vec<usize> {
        let store = Store::open(dir);
        let is_held = |&number: &usize| {
            let (key, vector) = entry(number);
            store
                .row(key)
                .is_some_and(|row| store.cosines(&vector)[row as usize] > 0.9999)
        };
        (1..10).filter(is_held).collect()
    }

    #[test]
    fn damage_costs_only_the_records_that_it_touches() {
        let dir = tempfile::tempdir().unwrap();
        Store::open(dir.path()).extend((1..5).map(entry)).unwrap();
        let path = dir.path().join(STORE_FILE);
        let mut bytes = fs::read(&path).unwrap();
        bytes[RECORD_BYTES + 100] ^= 1;
        bytes.pop();
        fs::write(&path, bytes).unwrap();

        let mut store = Store::open(dir.path());
        assert_eq!(store.damaged(), 2);
        store.extend([entry(5)]).unwrap();
        store.extend([entry(6), entry(5)]).unwrap();
        assert_eq!(held(dir.path()), [1, 3, 5, 6]);
        assert_eq!(Store::open(dir.path()).damaged(), 0);
    }

    #[test]
    fn retain_erases_from_the_file() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = Store::open(dir.path());
        store.extend((1..5).map(entry)).unwrap();
        store.retain(&[entry(3).0].into_iter().collect()).unwrap();
        assert_eq!(store.row(entry(3).0), Some(0));
        store.extend([entry(7)]).unwrap();
        assert_eq!(held(dir.path()), [3, 7]);
    }
}
