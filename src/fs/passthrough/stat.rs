//! What the backing filesystem says of a file, and how two such answers compare.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::{FileAttr, FileType, INodeNo};
use parking_lot::RwLock;
use rustix::fs::{self, AtFlags, Mode, OFlags, Statx, StatxFlags, StatxTimestamp};
use rustix::io::Result;

/// Opens a file only to refer to it, and a symlink as itself.
pub const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW);

/// Which file this is. Inode numbers are reused at once, so the birth time is part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub dev: u64,
    pub ino: u64,
    pub born: Option<SystemTime>,
    pub kind: FileType,
}

/// Stands for one state of a file: any change gives another. The default matches no state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp(u64);

/// The result of one `statx`.
#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub identity: Identity,
    pub size: u64,
    pub nlink: u32,
    pub mode: u16,
    pub mtime: SystemTime,
    ctime: SystemTime,
    atime: SystemTime,
    blocks: u64,
    blksize: u32,
    uid: u32,
    gid: u32,
    rdev: u32,
}

impl Stat {
    /// Describes an open file.
    pub fn of(file: impl AsFd) -> Result<Self> {
        Self::at(file, b"")
    }

    /// Describes `name` in `dir`, and not what a symlink of that name leads to.
    pub fn at(dir: impl AsFd, name: &[u8]) -> Result<Self> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH | AtFlags::NO_AUTOMOUNT;
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID;
        let raw = fs::statx(&dir, name, flags, wanted)?;
        let mut stat = Self::from(raw);
        // Copying a file up gives it, and each directory above it, a new birth time.
        if is_on_overlay(dir, name, &raw) {
            stat.identity.born = None;
        }
        Ok(stat)
    }

    /// A file of a model's disk.
    #[cfg(test)]
    pub fn made_up(ino: u64, born: u64, kind: FileType) -> Self {
        let born = Some(UNIX_EPOCH + Duration::from_secs(born));
        Self {
            identity: Identity {
                dev: 1,
                ino,
                born,
                kind,
            },
            nlink: 1,
            ..Self::of(fs::CWD).unwrap()
        }
    }

    pub fn is_dir(&self) -> bool {
        self.identity.kind == FileType::Directory
    }

    /// Whether the file has other names, which inotify may not be watching.
    pub fn is_hard_linked(&self) -> bool {
        self.nlink > 1 && !self.is_dir()
    }

    pub fn with_size(self, size: u64) -> Self {
        Self { size, ..self }
    }

    pub fn stamp(&self) -> Stamp {
        use std::hash::{Hash, Hasher};
        let mut hasher = std::hash::DefaultHasher::new();
        (self.mtime, self.ctime, self.size, self.nlink).hash(&mut hasher);
        (self.mode, self.uid, self.gid).hash(&mut hasher);
        Stamp(hasher.finish())
    }

    /// How long ago the last change was.
    pub fn age(&self) -> Duration {
        self.ctime.elapsed().unwrap_or_default()
    }

    /// Whether the clock has ticked since the last change, so that the next gets another stamp.
    pub fn is_settled(&self) -> bool {
        let since_epoch = self.ctime.duration_since(UNIX_EPOCH).unwrap_or_default();
        crate::tree::has_ticked_since(since_epoch.as_nanos() as i128)
    }

    /// The attributes as the kernel takes them, for the node `ino`.
    pub fn attr(&self, ino: INodeNo) -> FileAttr {
        FileAttr {
            ino,
            size: self.size,
            blocks: self.blocks,
            atime: self.atime,
            mtime: self.mtime,
            ctime: self.ctime,
            crtime: UNIX_EPOCH,
            kind: self.identity.kind,
            perm: self.mode,
            nlink: self.nlink,
            uid: self.uid,
            gid: self.gid,
            rdev: self.rdev,
            blksize: self.blksize,
            flags: 0,
        }
    }
}

impl From<Statx> for Stat {
    fn from(stat: Statx) -> Self {
        let has_birth = StatxFlags::from_bits_retain(stat.stx_mask).contains(StatxFlags::BTIME);
        Self {
            identity: Identity {
                dev: fs::makedev(stat.stx_dev_major, stat.stx_dev_minor),
                ino: stat.stx_ino,
                born: has_birth.then(|| time(stat.stx_btime)),
                kind: fuse_kind(fs::FileType::from_raw_mode(stat.stx_mode.into())),
            },
            size: stat.stx_size,
            nlink: stat.stx_nlink,
            mode: stat.stx_mode & 0o7777,
            mtime: time(stat.stx_mtime),
            ctime: time(stat.stx_ctime),
            atime: time(stat.stx_atime),
            blocks: stat.stx_blocks,
            blksize: stat.stx_blksize,
            uid: stat.stx_uid,
            gid: stat.stx_gid,
            // The kernel's own device numbers have 32 bits, laid out as the low half of a `dev_t`.
            rdev: fs::makedev(stat.stx_rdev_major, stat.stx_rdev_minor) as u32,
        }
    }
}

/// Whether `name` in `dir`, which `stat` describes, lies on an overlayfs.
fn is_on_overlay(dir: impl AsFd, name: &[u8], stat: &Statx) -> bool {
    static BY_MOUNT: RwLock<BTreeMap<(u64, u32), bool>> = RwLock::new(BTreeMap::new());
    // An overlay has no block device, and neither have the numbers that it gives its layers.
    if stat.stx_dev_major != 0 {
        return false;
    }
    let mount = (stat.stx_mnt_id, stat.stx_dev_minor);
    if let Some(known) = BY_MOUNT.read().get(&mount) {
        return *known;
    }
    let flags = PATH_ONLY | OFlags::CLOEXEC;
    let filesystem = match name {
        b"" => fs::fstatfs(dir),
        _ => fs::openat(dir, name, flags, Mode::empty()).and_then(fs::fstatfs),
    };
    filesystem.is_ok_and(|filesystem| {
        let is_overlay = filesystem.f_type == libc::OVERLAYFS_SUPER_MAGIC;
        *BY_MOUNT.write().entry(mount).or_insert(is_overlay)
    })
}

fn time(stamp: StatxTimestamp) -> SystemTime {
    let seconds = Duration::from_secs(stamp.tv_sec.unsigned_abs());
    let whole = match stamp.tv_sec {
        0.. => UNIX_EPOCH.checked_add(seconds),
        _ => UNIX_EPOCH.checked_sub(seconds),
    };
    whole
        .and_then(|whole| whole.checked_add(Duration::from_nanos(stamp.tv_nsec.into())))
        .unwrap_or(UNIX_EPOCH)
}

const KINDS: [(fs::FileType, FileType); 6] = [
    (fs::FileType::Directory, FileType::Directory),
    (fs::FileType::Symlink, FileType::Symlink),
    (fs::FileType::Fifo, FileType::NamedPipe),
    (fs::FileType::Socket, FileType::Socket),
    (fs::FileType::CharacterDevice, FileType::CharDevice),
    (fs::FileType::BlockDevice, FileType::BlockDevice),
];

pub fn fuse_kind(kind: fs::FileType) -> FileType {
    let pair = KINDS.iter().find(|pair| pair.0 == kind);
    pair.map_or(FileType::RegularFile, |pair| pair.1)
}

pub fn backing_kind(kind: FileType) -> fs::FileType {
    let pair = KINDS.iter().find(|pair| pair.1 == kind);
    pair.map_or(fs::FileType::RegularFile, |pair| pair.0)
}
