//! Results as replies. The backing filesystem's errno reaches the caller unchanged.

use fuser::{
    Generation, ReplyAttr, ReplyCopyFileRange, ReplyCreate, ReplyData, ReplyDirectoryPlus,
    ReplyEmpty, ReplyEntry, ReplyLock, ReplyLseek, ReplyOpen, ReplyStatfs, ReplyWrite, ReplyXattr,
};
use rustix::fs::StatVfs;
use rustix::io::Result;

use super::attributes::AttrReply;
use super::locks::Lock;
use super::lookup::EntryReply;
use super::open::OpenReply;
use crate::fs::busy_poll;

/// No node's number is used again while the kernel knows it.
pub const GENERATION: Generation = Generation(0);

/// A reply that takes a `T`.
pub trait Reply<T> {
    fn send(self, result: Result<T>);
}

macro_rules! replies {
    ($($reply:ty: $value:ty => $success:expr;)*) => {$(
        impl Reply<$value> for $reply {
            fn send(self, result: Result<$value>) {
                let success: fn(Self, $value) = $success;
                match result {
                    Ok(value) => success(self, value),
                    Err(errno) => self.error(fuser::Errno::from_i32(errno.raw_os_error())),
                }
                busy_poll::until_next_request();
            }
        }
    )*};
}

replies! {
    ReplyEmpty: () => |reply, ()| reply.ok();
    ReplyDirectoryPlus: () => |reply, ()| reply.ok();
    ReplyData: &[u8] => |reply, data| reply.data(data);
    ReplyData: Vec<u8> => |reply, data| reply.data(&data);
    ReplyWrite: usize => |reply, count| reply.written(count as u32);
    ReplyCopyFileRange: usize => |reply, count| reply.copied(count as u64);
    ReplyLseek: u64 => |reply, offset| reply.offset(offset);
    ReplyLock: Lock => |reply, lock| reply.locked(lock.start, lock.end, lock.kind, lock.pid);
    ReplyAttr: AttrReply => |reply, (attr, ttl)| reply.attr(&ttl, &attr);
    ReplyEntry: EntryReply => entry;
    ReplyOpen: OpenReply => opened;
    ReplyCreate: (EntryReply, OpenReply) => created;
    ReplyXattr: (Vec<u8>, u32) => xattr;
    ReplyStatfs: StatVfs => statfs;
}

fn entry(reply: ReplyEntry, entry: EntryReply) {
    reply.entry_with_ttls(&entry.attr_ttl, &entry.entry_ttl, &entry.attr, GENERATION);
}

fn opened(reply: ReplyOpen, OpenReply { fh, flags, backing }: OpenReply) {
    match backing {
        Some(backing) => reply.opened_passthrough(fh, flags, &backing),
        None => reply.opened(fh, flags),
    }
}

fn created(reply: ReplyCreate, (entry, OpenReply { fh, flags, backing }): (EntryReply, OpenReply)) {
    let EntryReply {
        attr,
        attr_ttl,
        entry_ttl,
    } = &entry;
    match backing {
        Some(backing) => {
            reply.created_passthrough(entry_ttl, attr, GENERATION, fh, flags, &backing)
        }
        None => reply.created_with_ttls(attr_ttl, entry_ttl, attr, GENERATION, fh, flags),
    }
}

/// A caller whose buffer has the size 0 asks how much it needs.
fn xattr(reply: ReplyXattr, (value, size): (Vec<u8>, u32)) {
    match size {
        0 => reply.size(value.len() as u32),
        _ if value.len() > size as usize => reply.error(fuser::Errno::ERANGE),
        _ => reply.data(&value),
    }
}

fn statfs(reply: ReplyStatfs, fs: StatVfs) {
    let (bsize, namelen, frsize) = (fs.f_bsize as u32, fs.f_namemax as u32, fs.f_frsize as u32);
    reply.statfs(
        fs.f_blocks,
        fs.f_bfree,
        fs.f_bavail,
        fs.f_files,
        fs.f_ffree,
        bsize,
        namelen,
        frsize,
    );
}
