//! `indexes/` as the kernel sees it, in every kind of mount.
//!
//! An inode's number is a hash of its path and its content. So each rendering has an inode of its
//! own, with its true size and pages that never go stale, while `cp` and `tar`, which look at a
//! name twice, see the same file both times. Names are never cached: each use is a fresh query.

mod kernel;
mod nodes;

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fuser::{FileHandle, Generation, INodeNo, Notifier, ReplyEntry};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};
use xxhash_rust::xxh3::Xxh3;

use self::nodes::{Body, Inode, Nodes};
use super::attributes::{FOREVER, attr};
use super::workers::Workers;
use crate::projection::{Content, Node, Projection};
use crate::source::Source;
use crate::tree::{Kind, Meta, ReadAt, Reader};
use crate::workspace::INDEXES;
use crate::{Cancel, RelPath, Result};

/// The virtual files that say nothing about the source.
const PUBLIC: [&[u8]; 3] = [b".gitignore", b".ignore", b"README.md"];

/// A file of the source up to this size is copied when it is opened, so that an edit cannot tear it.
const COPIED: u64 = 1 << 20;

/// Where and for whom `indexes/` is mounted.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    /// It is the mount's root, and not a directory in it.
    pub whole_mount: bool,
    /// Other users get into the mount, and the kernel holds them to the modes that it is shown.
    pub shared: bool,
}

/// Serves a [`Projection`]. The filesystem around it passes on requests for the inodes it owns.
#[derive(Clone)]
pub struct Indexes {
    core: Arc<Core>,
    workers: Arc<Workers>,
}

struct Core {
    projection: Projection,
    source: Arc<Source>,
    placement: Placement,
    /// What all directories have in common.
    directory: Meta,
    /// Secret, so that no author of a file can make two inodes collide.
    seed: u64,
    nodes: Mutex<Nodes>,
    handles: Mutex<FxHashMap<FileHandle, Body>>,
    last_handle: AtomicU64,
    notifier: OnceLock<Notifier>,
}

impl Indexes {
    /// The inode of `indexes/` inside a larger mount. All numbers from here up are ours.
    pub const ROOT: INodeNo = INodeNo(1 << 63);

    pub fn new(projection: Projection, source: Arc<Source>, placement: Placement) -> Self {
        let directory = Meta {
            kind: Kind::Dir,
            mode: 0o755,
            uid: geteuid().as_raw(),
            gid: getegid().as_raw(),
            size: 0,
            // Tells `find` that the number of subdirectories is not known.
            nlink: 1,
            dev: 0,
            ino: Self::ROOT.0,
            mtime_ns: now(),
            ctime_ns: 0,
            digest: None,
        };
        let core = Arc::new(Core {
            projection,
            source,
            placement,
            directory,
            seed: RandomState::new().hash_one(0),
            nodes: Mutex::new(Nodes::new()),
            handles: Mutex::default(),
            last_handle: AtomicU64::default(),
            notifier: OnceLock::new(),
        });
        let workers = Arc::new(Workers::new());
        Self { core, workers }
    }

    /// Gives it the means to have the kernel drop old answers, once it is mounted.
    pub fn attach(&self, notifier: Notifier) {
        self.core.notifier.get_or_init(|| notifier);
    }

    /// Whether `indexes/` is all that is mounted.
    pub fn is_whole_mount(&self) -> bool {
        self.core.placement.whole_mount
    }

    /// Whether `ino` is `indexes/` itself.
    pub fn is_root(&self, ino: INodeNo) -> bool {
        self.core.is_root(ino)
    }

    /// Whether `ino` is `indexes/` or lies below it.
    pub fn owns(&self, ino: INodeNo) -> bool {
        ino.0 >= Self::ROOT.0 || self.is_root(ino)
    }

    /// Answers the lookup of `indexes` in the root of a larger mount.
    pub fn enter(&self, reply: ReplyEntry) {
        reply.entry(&FOREVER, &attr(&self.core.root()), Generation(0));
    }
}

impl Core {
    fn is_root(&self, ino: INodeNo) -> bool {
        ino == Indexes::ROOT || (self.placement.whole_mount && ino == INodeNo::ROOT)
    }

    /// `indexes/` has the owner and mode of the real one, in which Fleet Pi creates its database.
    fn root(&self) -> Meta {
        let own = self.directory.clone();
        match self.real(&RelPath::root()) {
            Some(Meta {
                kind: Kind::Dir,
                mode,
                uid,
                gid,
                ..
            }) => Meta {
                mode,
                uid,
                gid,
                ..own
            },
            _ => own,
        }
    }

    /// What the source itself has at `path` in its `indexes/`.
    fn real(&self, path: &RelPath) -> Option<Meta> {
        self.source
            .tree()
            .stat(&RelPath::root().join(INDEXES).join(path))
            .ok()
    }

    fn inode(&self, ino: INodeNo) -> Result<Inode> {
        if self.is_root(ino) {
            return Ok(Inode {
                path: RelPath::root(),
                meta: self.root(),
                original: None,
            });
        }
        Ok(self.nodes.lock().get(ino).ok_or(Errno::STALE)?)
    }

    /// Whether `user` may look up `path`. The index knows files that other users cannot read, and
    /// even the size of an answer tells of them.
    fn admits(&self, user: Option<u32>, path: &RelPath) -> bool {
        !self.placement.shared
            || user.is_some_and(|user| user == self.directory.uid || user == 0)
            || (path.names().count() == 1 && path.as_bytes() != b"catalog.sqlite")
    }

    /// Asks the projection, and gives the kernel an inode with the time for which its name holds.
    fn lookup(&self, path: &RelPath, cancel: &Cancel) -> Result<(Meta, Duration)> {
        let (inode, content) = self.resolve(path, cancel)?;
        let is_lasting = inode.meta.kind == Kind::Dir
            && match path.names().collect::<Vec<_>>()[..] {
                [_] => self.real(path).is_none(),
                // A query's directory is there whether or not anything matches.
                [b"search", _] => true,
                _ => false,
            };
        let mut nodes = self.nodes.lock();
        let meta = nodes.remember(inode);
        if let Some(content) = content {
            nodes.shelve(INodeNo(meta.ino), Body::Bytes(Arc::new(content)), meta.size);
        }
        Ok((meta, if is_lasting { FOREVER } else { Duration::ZERO }))
    }

    fn resolve(&self, path: &RelPath, cancel: &Cancel) -> Result<(Inode, Option<Content>)> {
        let mut meta = self.directory.clone();
        let mut identity = self.identity(path);
        let (mut original, mut rendering, mut is_public) = (None, None, false);
        match self.projection.lookup(path, cancel)? {
            Node::Dir => {}
            Node::Rendered(content) => {
                add_content(&mut identity, &content)?;
                (meta.kind, meta.mode) = (Kind::File, 0o444);
                (meta.size, meta.mtime_ns) = (content.len(), now());
                is_public = PUBLIC.contains(&path.as_bytes());
                rendering = Some(content);
            }
            Node::Source(file, real) => {
                add_version(&mut identity, &real);
                // Git tracks whether a real file of `indexes/` is executable.
                let is_real = file.starts_with(&RelPath::root().join(INDEXES));
                meta.mode = 0o444 | if is_real { real.mode & 0o111 } else { 0 };
                (meta.kind, meta.size, meta.mtime_ns) = (real.kind, real.size, real.mtime_ns);
                is_public = is_real && real.mode & 0o044 == 0o044;
                original = Some(file);
            }
            // The passthrough serves those names, and takes them before they come here.
            Node::Writable => return Err(Errno::NOENT.into()),
        }
        if self.placement.shared && !is_public {
            meta.mode &= 0o700;
        }
        meta.ino = number(&identity).0;
        let path = path.clone();
        Ok((
            Inode {
                path,
                meta,
                original,
            },
            rendering,
        ))
    }

    fn identity(&self, path: &RelPath) -> Xxh3 {
        let mut identity = Xxh3::with_seed(self.seed);
        identity.update(path.as_bytes());
        identity.update(&[0]);
        identity
    }

    /// Makes what reading `inode` gives, and says whether that is still what the inode describes.
    fn body(&self, inode: &Inode, cancel: &Cancel) -> Result<(Body, bool)> {
        if inode.meta.kind == Kind::Dir {
            return Ok((
                Body::Listing(self.projection.list(&inode.path, cancel)?.into()),
                true,
            ));
        }
        let Some(original) = &inode.original else {
            let (again, content) = self.resolve(&inode.path, cancel)?;
            let bytes = Arc::new(content.ok_or(Errno::STALE)?);
            return Ok((Body::Bytes(bytes), again.meta.ino == inode.meta.ino));
        };
        let tree = self.source.tree();
        let file = tree.open(original)?;
        let bytes: Arc<dyn ReadAt> = if inode.meta.size <= COPIED {
            let mut copy = Vec::with_capacity(inode.meta.size as usize);
            Reader::new(file).take(2 * COPIED).read_to_end(&mut copy)?;
            if copy.len() as u64 == 2 * COPIED {
                return Err(Errno::STALE.into());
            }
            Arc::new(copy)
        } else {
            file.into()
        };
        let mut identity = self.identity(&inode.path);
        add_version(&mut identity, &tree.stat(original)?);
        Ok((Body::Bytes(bytes), number(&identity).0 == inode.meta.ino))
    }

    fn prune(&self) {
        let surplus = self.nodes.lock().surplus();
        if let Some(notifier) = self.notifier.get().filter(|_| !surplus.is_empty()) {
            // Kernels before 6.18 refuse, and forget our inodes only when they need the memory.
            let _ = notifier.prune(&surplus);
        }
    }
}

fn add_content(identity: &mut Xxh3, content: &Content) -> io::Result<()> {
    let mut piece = [0; 16 << 10];
    for offset in (0..content.len()).step_by(piece.len()) {
        let filled = content.fill_at(&mut piece, offset)?;
        identity.update(&piece[..filled]);
    }
    // An empty file is not the directory of the same name.
    identity.update(&content.len().to_ne_bytes());
    Ok(())
}

fn add_version(identity: &mut Xxh3, real: &Meta) {
    for part in [
        real.ino.into(),
        real.size.into(),
        real.mtime_ns,
        real.ctime_ns,
    ] {
        identity.update(&part.to_ne_bytes());
    }
}

fn number(identity: &Xxh3) -> INodeNo {
    INodeNo(Indexes::ROOT.0 | identity.digest())
}

fn now() -> i128 {
    jiff::Timestamp::now().as_nanosecond()
}
