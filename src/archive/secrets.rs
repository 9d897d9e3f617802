//! Names what looks secret in an archive that is being written. Nothing is filtered out.

use std::io::Read;

use rayon::prelude::*;

use super::Archive;
use super::disk::capture::Capture;
use super::format::listing::shown_path;
use super::format::tree::Content;
use super::read::layout::{IMAGES_DIR, MANIFEST_FILE, WORKSPACE_DIR};
use super::work::record::RECORD_FILE;
use crate::extract::secrets::Screen;
use crate::tree::{Kind, Reader, Tree};
use crate::{RelPath, Result};

/// What an archive carries that its maker may not want to hand over.
#[derive(Debug, Default)]
pub struct Secrets {
    /// The files that seem to hold a credential, each with the kind of the first one in it.
    /// Those nearest the root come first.
    pub files: Vec<(RelPath, String)>,
    /// The git repositories. Their history is compressed, and was not searched.
    pub repositories: Vec<RelPath>,
}

impl Secrets {
    /// Takes what was found when `capture` was read.
    pub(super) fn add_capture(&mut self, capture: &Capture) {
        for found in &capture.found {
            self.add(
                &found.path,
                found.meta.kind == Kind::Dir,
                found.secret.clone(),
            );
        }
    }

    /// Reads all that `base` adds to a directory.
    pub(super) fn add_base(&mut self, base: &Archive) -> Result<()> {
        let mut entries = base.entries();
        let workspace = RelPath::root().join(WORKSPACE_DIR);
        entries.retain(|entry| is_searched(&entry.path) && !entry.path.starts_with(&workspace));
        let secrets = entries.par_iter().map(|entry| match entry.content {
            Content::File { .. } => screen(base, &shown_path(&entry.path)),
            _ => Ok(None),
        });
        for (entry, secret) in entries.iter().zip(secrets.collect::<Result<Vec<_>>>()?) {
            self.add(&entry.path, entry.content == Content::Dir, secret);
        }
        Ok(())
    }

    pub(super) fn sort(&mut self) {
        self.files
            .sort_by_cached_key(|(path, _)| path.names().count());
    }

    fn add(&mut self, path: &RelPath, is_dir: bool, secret: Option<String>) {
        if is_dir && path.name().ends_with(b".git") {
            self.repositories.push(path.clone());
        }
        self.files.extend(secret.map(|kind| (path.clone(), kind)));
    }
}

/// Whether a path in the layout of a Work is searched. Images are not the user's text, the record
/// stays behind, and the manifest repeats other files.
pub(super) fn is_searched(path: &RelPath) -> bool {
    let top = path.names().next().unwrap_or_default();
    ![IMAGES_DIR, MANIFEST_FILE, RECORD_FILE]
        .map(str::as_bytes)
        .contains(&top)
}

fn screen(tree: &dyn Tree, path: &RelPath) -> Result<Option<String>> {
    let (mut screen, mut file) = (Screen::new(path), Reader::new(tree.open(path)?));
    let mut piece = Vec::new();
    while (&mut file).take(256 << 10).read_to_end(&mut piece)? > 0 {
        screen.feed(&piece);
        piece.clear();
    }
    Ok(screen.finish())
}
