//! What is being mounted or searched: a directory or an archive.

mod logs;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::archive::{self, Archive};
use crate::tree::{DirTree, Tree};
use crate::workspace::{self, INDEXES, Layout};
use crate::{Context, Digest, Error, RelPath, Result, dirs};

pub use logs::Sessions;

/// An open directory or `.work` archive. All that differs between the two ends here.
pub struct Source {
    path: PathBuf,
    backing: Backing,
    layout: Layout,
}

enum Backing {
    Dir(Arc<DirTree>),
    Archive(Arc<Archive>),
    Logs(Box<logs::LogTree>),
}

impl Backing {
    fn tree(&self) -> &dyn Tree {
        match self {
            Self::Dir(dir) => &**dir,
            Self::Archive(archive) => &**archive,
            Self::Logs(logs) => &**logs,
        }
    }
}

impl Source {
    /// Opens the directory or archive at `path`.
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let opening = || format!("cannot open {}", path.display());
        let path = path.canonicalize().with_context(opening)?;
        let backing = if path.is_dir() {
            Backing::Dir(Arc::new(DirTree::open(&path).with_context(opening)?))
        } else {
            Backing::Archive(Arc::new(Archive::open(&path)?))
        };
        let layout = Layout::of(backing.tree());
        Ok(Arc::new(Self {
            path,
            backing,
            layout,
        }))
    }

    /// Where the source was when it was opened: absolute, and without symlinks.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The source's files.
    pub fn tree(&self) -> &dyn Tree {
        self.backing.tree()
    }

    /// The directory, if the source is one.
    pub fn dir(&self) -> Option<&Arc<DirTree>> {
        match &self.backing {
            Backing::Dir(dir) => Some(dir),
            Backing::Archive(_) | Backing::Logs(_) => None,
        }
    }

    /// The directory in which the source can change.
    pub fn watched_dir(&self) -> Option<&Arc<DirTree>> {
        match &self.backing {
            Backing::Logs(logs) => Some(&logs.dir),
            _ => self.dir(),
        }
    }

    /// The archive, if the source is one.
    pub fn archive(&self) -> Option<&Arc<Archive>> {
        match &self.backing {
            Backing::Dir(_) | Backing::Logs(_) => None,
            Backing::Archive(archive) => Some(archive),
        }
    }

    /// Names the source's index and journal: a directory by its path, an archive by its content.
    pub fn key(&self) -> String {
        match &self.backing {
            Backing::Dir(_) => format!("{:.32}", Digest::of(self.path.as_os_str().as_bytes())),
            Backing::Archive(archive) => format!("{:.32}", archive.identity()),
            Backing::Logs(logs) => {
                let identity = [self.path.as_os_str().as_bytes(), &logs.identity()].concat();
                format!("{:.32}", Digest::of(&identity))
            }
        }
    }

    /// Where the workspace contract lies in the tree.
    pub fn layout(&self) -> Layout {
        self.layout.clone()
    }

    /// What `indexes/health.json` holds.
    pub fn health(&self) -> Result<serde_json::Value> {
        Ok(match &self.backing {
            Backing::Dir(dir) if self.layout.contract_root.is_root() => {
                serde_json::to_value(workspace::health(&**dir, &self.path))?
            }
            Backing::Dir(dir) => {
                let inside = self.layout.contract_root.as_path();
                let tree = DirTree::open(&dir.proc_path().join(inside))?;
                serde_json::to_value(workspace::health(&tree, &self.path.join(inside)))?
            }
            Backing::Archive(archive) => archive.health(),
            Backing::Logs(_) => serde_json::Value::Null,
        })
    }

    /// Whether `indexes/` at the root is for derived data, as in a Fleet Pi workspace or a Work.
    /// In any other directory it may be a folder of the user's own.
    pub fn reserves_indexes(&self) -> bool {
        self.path.ends_with(workspace::DIR_NAME)
            || workspace::holds_manifest(self.tree(), &RelPath::root())
            || workspace::is_work(self.tree())
    }

    /// Directories of the tree that are not the user's text, each with the reason.
    pub fn excluded(&self) -> Vec<(RelPath, &'static str)> {
        let mut excluded = Vec::new();
        if self.reserves_indexes() {
            excluded.push((RelPath::root().join(INDEXES), "reserved for indexes"));
        }
        let contract_root = &self.layout.contract_root;
        if workspace::holds_manifest(self.tree(), contract_root) {
            excluded.push((contract_root.join(INDEXES), "reserved for indexes"));
        }
        if workspace::is_work(self.tree()) {
            excluded.push((
                RelPath::root().join(archive::IMAGES_DIR),
                "container images",
            ));
        }
        // Indexing our own output would never end.
        let own = [dirs::cache(), dirs::state()]
            .into_iter()
            .filter_map(|dir| {
                let dir = dir.ok()?;
                dirs::create_private(&dir).ok()?;
                let dir = dir.canonicalize().ok()?;
                let inside = dir.strip_prefix(&self.path).ok()?;
                RelPath::new(inside.as_os_str().as_bytes()).ok()
            })
            .map(|dir| (dir, "workfs's own data"));
        excluded.extend(own);
        excluded
    }

    /// Fails if the directory is no longer where it was opened, since answers would then name
    /// paths that lead elsewhere.
    pub fn check_in_place(&self) -> Result<()> {
        let Some(dir) = self.dir() else {
            return Ok(());
        };
        // Looking at the path itself could lead into our own mount.
        let now = std::fs::read_link(dir.proc_path())?;
        if now == self.path {
            return Ok(());
        }
        let (was, now) = (self.path.display(), now.display());
        Err(Error::other(format!(
            "{was} was moved or removed, and is now {now}; unmount it and mount it again"
        )))
    }
}
