//! `indexes/` as the kernel sees it, in every kind of mount.
//!
//! An inode's number is a hash of its path and its content. So each rendering has an inode of its
//! own, with its true size and pages that never go stale, while `cp` and `tar`, which look at a
//! name twice, see the same file both times. Names are never cached: each use is a fresh query.

mod kept;
mod kernel;
mod nodes;
mod real;

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::iter;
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
use super::caller::Caller;
use super::tree_tools::Program;
use super::workers::Workers;
use crate::projection::{Content, Node, Projection};
use crate::source::Source;
use crate::tree::{Kind, Meta, ReadAt, Reader};
use crate::workspace::INDEXES;
use crate::{Cancel, RelPath, Result};

/// The virtual files that say nothing about the source.
const PUBLIC: [&[u8]; 2] = [b".ignore", b"README.md"];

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
    /// Whether the real `indexes/` holds the user's own notes, which everyone may change.
    is_users_folder: bool,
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
            is_users_folder: real::is_users_folder(&source),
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
        let root = attr(&self.core.root());
        reply.entry_with_ttls(&Duration::ZERO, &FOREVER, &root, Generation(0));
    }
}

impl Core {
    fn is_root(&self, ino: INodeNo) -> bool {
        ino == Indexes::ROOT || (self.placement.whole_mount && ino == INodeNo::ROOT)
    }

    /// `indexes/` has the owner, mode and time of the real one, which copies of it get.
    fn root(&self) -> Meta {
        let own = self.directory.clone();
        match self.real(&RelPath::root()) {
            Some(real) if real.kind == Kind::Dir => Meta {
                mode: real.mode,
                uid: real.uid,
                gid: real.gid,
                mtime_ns: real.mtime_ns,
                ..own
            },
            _ => own,
        }
    }

    /// What `stat` gives the thread `pid`, and for how long the kernel may keep that.
    fn attributes(&self, ino: INodeNo, pid: u32) -> Result<(Meta, Duration)> {
        let mut meta = self.inode(ino)?.meta;
        if !self.is_root(ino) || self.placement.whole_mount {
            return Ok((meta, FOREVER));
        }
        // Beside a full mount, the real directory can change in the source.
        if self.source.archive().is_none() {
            return Ok((meta, Duration::from_secs(1)));
        }
        // The kernel keeps the listings of an archive until a directory's mtime changes
        // (`fuse_readdir_cached`), and this directory has one for each kind of program.
        meta.mtime_ns += Program::of(pid).listing() as i128;
        Ok((meta, Duration::ZERO))
    }

    fn inode(&self, ino: INodeNo) -> Result<Inode> {
        if self.is_root(ino) {
            return Ok(Inode {
                path: RelPath::root(),
                meta: self.root(),
                original: None,
                kept: None,
            });
        }
        Ok(self.nodes.lock().get(ino).ok_or(Errno::STALE)?)
    }

    /// The index knows files that other users cannot read, and even the size of an answer tells of them.
    fn may_query(&self, user: u32) -> bool {
        !self.placement.shared || user == self.directory.uid || user == 0
    }

    /// Whether `user` may look up `path`.
    fn admits(&self, user: u32, path: &RelPath) -> bool {
        self.may_query(user) || (path.names().count() == 1 && path.as_bytes() != b"catalog.sqlite")
    }

    /// Asks the projection, and gives the kernel an inode with the time for which its name holds.
    fn lookup(&self, path: &RelPath, pid: u32, cancel: &Cancel) -> Result<(Meta, Duration)> {
        if real::is_git_file(path, pid) {
            // Nothing is cached for it, and the projection does not know it, so `open` fails.
            let (inode, _) = self.describe(path, Node::Rendered(String::new().into()))?;
            return Ok((self.nodes.lock().remember(inode), Duration::ZERO));
        }
        let (inode, content) = self.describe(path, self.projection.lookup(path, cancel)?)?;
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
            nodes.cache(INodeNo(meta.ino), Body::Bytes(Arc::new(content)), meta.size);
        }
        Ok((meta, if is_lasting { FOREVER } else { Duration::ZERO }))
    }

    fn describe(&self, path: &RelPath, node: Node) -> Result<(Inode, Option<Content>)> {
        let mut meta = self.directory.clone();
        let mut identity = self.identity(path);
        let (mut original, mut rendering, mut is_public) = (None, None, false);
        match node {
            Node::Dir => {}
            Node::Kept(kept) => return Ok((self.describe_kept(path, kept), None)),
            Node::Rendered(content) => {
                add_content(&mut identity, &content)?;
                (meta.size, meta.mtime_ns) = (content.len(), now());
                is_public = PUBLIC.contains(&path.as_bytes());
                // An answer can hold the text of any file, and `cp` keeps its mode.
                (meta.kind, meta.mode) = (Kind::File, if is_public { 0o444 } else { 0o400 });
                rendering = Some(content);
            }
            Node::Source(file, real) => {
                add_version(&mut identity, &real);
                // Git tracks whether a real file of `indexes/` is executable.
                let is_real = file.starts_with(&RelPath::root().join(INDEXES));
                let is_shared = self.is_world_readable(&file, &real);
                meta.mode = if is_shared { 0o444 } else { 0o400 };
                meta.mode |= if is_real { real.mode & 0o111 } else { 0 };
                (meta.kind, meta.size, meta.mtime_ns) = (real.kind, real.size, real.mtime_ns);
                is_public = is_real && is_shared;
                original = Some(file);
            }
        }
        if self.placement.shared && !is_public {
            meta.mode &= 0o700;
        }
        if original.is_some() {
            identity.update(&meta.mode.to_ne_bytes());
        }
        meta.ino = number(&identity).0;
        let path = path.clone();
        Ok((
            Inode {
                path,
                meta,
                original,
                kept: None,
            },
            rendering,
        ))
    }

    /// Whether every user can read `file`, given the directories of the source that lead to it.
    fn is_world_readable(&self, file: &RelPath, meta: &Meta) -> bool {
        let tree = self.source.tree();
        let is_open = |dir| tree.stat(&dir).is_ok_and(|dir| dir.mode & 0o011 == 0o011);
        meta.mode & 0o044 == 0o044 && iter::successors(file.parent(), RelPath::parent).all(is_open)
    }

    fn identity(&self, path: &RelPath) -> Xxh3 {
        let mut identity = Xxh3::with_seed(self.seed);
        identity.update(path.as_bytes());
        identity.update(&[0]);
        identity
    }

    /// Makes what reading `inode` gives, and says whether that is still what the inode describes.
    fn body(&self, inode: &Inode, caller: Caller, cancel: &Cancel) -> Result<(Body, bool)> {
        if let Some(kept) = &inode.kept {
            return Ok((kept::body(kept)?, true));
        }
        if inode.meta.kind == Kind::Dir {
            let entries = match inode.path.is_root() {
                true => self.list_root(caller, cancel)?,
                false => self.projection.list(&inode.path, cancel)?,
            };
            return Ok((Body::Listing(entries.into()), true));
        }
        let Some(original) = &inode.original else {
            let node = self.projection.lookup(&inode.path, cancel)?;
            let (again, content) = self.describe(&inode.path, node)?;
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
        identity.update(&inode.meta.mode.to_ne_bytes());
        Ok((Body::Bytes(bytes), number(&identity).0 == inode.meta.ino))
    }

    fn prune(&self) {
        let prunable = self.nodes.lock().prunable();
        if let Some(notifier) = self.notifier.get().filter(|_| !prunable.is_empty()) {
            // Kernels before 6.18 refuse, and forget our inodes only when they need the memory.
            let _ = notifier.prune(&prunable);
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
