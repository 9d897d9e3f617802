//! Image layers: a scanner that finds the members of a tar as its bytes go by.
//!
//! The tar crate's reader wants to pull its input and holds an extension header of any size in
//! memory, so only its header fields are used.

use bstr::ByteSlice;
use tar::{EntryType, Header, PaxExtensions};

use super::limits::{self, Limit};
use super::listing::Attrs;
use super::tree::split;
use crate::RelPath;
use crate::archive::defect::{Brief, Checked, Defect, Locate, require};

const BLOCK: u64 = 512;
const EXTENSION: Limit = Limit(1 << 20, "bytes in a tar extension header");

pub struct Member {
    /// Valid names joined by `/`; empty for the root.
    pub path: Vec<u8>,
    pub attrs: Attrs,
    pub kind: MemberKind,
}

pub enum MemberKind {
    Dir,
    /// `offset` is that of the content in the layer; a sparse file's is not in one piece.
    File {
        offset: Option<u64>,
        size: u64,
    },
    Symlink(Vec<u8>),
    Hardlink(Vec<u8>),
    Special,
    /// Deletes its path from the layers below.
    Whiteout,
    /// Hides what the layers below have in the directory at its path.
    Opaque,
}

/// What the bytes that the scanner waits for will be.
#[derive(Clone, Copy, Default, PartialEq)]
enum Next {
    #[default]
    Header,
    /// The body of an extension header, of this type and size.
    Extension(EntryType, u64),
    /// More of an old GNU sparse map, and after it content of this size.
    SparseMap(u64),
    Padding,
}

/// What extension headers said about the next member.
#[derive(Default)]
struct Overrides {
    path: Option<Vec<u8>>,
    link: Option<Vec<u8>>,
    size: Option<u64>,
    uid: Option<u64>,
    gid: Option<u64>,
    mtime_ns: Option<i128>,
    sparse_size: Option<u64>,
}

#[derive(Default)]
pub struct Scanner {
    next: Next,
    /// Where the awaited bytes start, and those of them that have come.
    start: u64,
    pending: Vec<u8>,
    overrides: Option<Overrides>,
    /// Extension headers included.
    pub headers: u64,
    /// The first broken rule that does not hinder reading.
    finding: Option<Defect>,
}

impl Scanner {
    /// The offset of the next byte that matters. Those before it need not be fed.
    pub fn wanted(&self) -> u64 {
        self.start.saturating_add(self.pending.len() as u64)
    }

    /// Takes the layer's bytes from `offset`, which is not past [`Scanner::wanted`].
    pub fn feed(
        &mut self,
        offset: u64,
        bytes: &[u8],
        found: &mut dyn FnMut(Member) -> Checked,
    ) -> Checked {
        while let Some(rest @ [_, ..]) = bytes.get((self.wanted() - offset) as usize..) {
            let length = match self.next {
                Next::Extension(_, size) => size.next_multiple_of(BLOCK),
                _ => BLOCK,
            };
            let missing = length as usize - self.pending.len();
            self.pending.extend(&rest[..missing.min(rest.len())]);
            if missing <= rest.len() {
                let (unit, at) = (std::mem::take(&mut self.pending), self.start);
                self.start += length;
                let member = self.advance(&unit);
                let place = || format!("tar offset {at}");
                member.within(place)?.map_or(Ok(()), &mut *found)?;
            }
        }
        Ok(())
    }

    /// Checks the end of a layer of `size` bytes, and gives what was odd but readable in it.
    pub fn finish(self, size: u64) -> Checked<Option<Defect>> {
        require!(
            self.start == size && self.pending.is_empty() && self.overrides.is_none(),
            "is not a whole tar: it ends inside a member or a block"
        );
        let unended = self.next != Next::Padding;
        let unended = unended.then(|| Defect::invalid("the tar has no zero block at its end"));
        Ok(self.finding.or(unended))
    }

    fn advance(&mut self, unit: &[u8]) -> Checked<Option<Member>> {
        let is_zero = || unit.iter().all(|&byte| byte == 0);
        match std::mem::take(&mut self.next) {
            Next::Header if !is_zero() => return self.header(Header::from_byte_slice(unit)),
            Next::Header | Next::Padding => {
                require!(is_zero(), "has data after the end of the tar");
                self.next = Next::Padding;
            }
            Next::Extension(kind, size) => self.extension(kind, &unit[..size as usize])?,
            Next::SparseMap(size) if unit[504] != 0 => self.next = Next::SparseMap(size),
            Next::SparseMap(size) => self.start += size.next_multiple_of(BLOCK),
        }
        Ok(None)
    }

    fn header(&mut self, header: &Header) -> Checked<Option<Member>> {
        self.headers += 1;
        limits::TAR_HEADERS.check(self.headers)?;
        require!(has_right_checksum(header), "is not a tar header");
        let fields = header.as_old();
        let size = number(&fields.size, header.entry_size())?;
        let kind = header.entry_type();
        if matches!(kind.as_byte(), b'x' | b'g' | b'L' | b'K') {
            EXTENSION.check(size)?;
            if size > 0 {
                self.next = Next::Extension(kind, size);
            }
            return Ok(None);
        }

        let mut given = self.overrides.take().unwrap_or_default();
        let size = given.size.unwrap_or(size);
        limits::IMAGE.check(size)?;
        let name = given.path.take();
        let name = name.unwrap_or_else(|| header.path_bytes().into_owned());
        let member = self.member(header, &name, size, given);
        member.within(|| format!("'{}'", Brief(&name))).map(Some)
    }

    fn member(
        &mut self,
        header: &Header,
        name: &[u8],
        size: u64,
        given: Overrides,
    ) -> Checked<Member> {
        let fields = header.as_old();
        let link = || (given.link).or_else(|| header.link_name_bytes().map(Into::into));
        let sparse = header.as_gnu().filter(|_| fields.linkflag == *b"S");
        let mut kind = match fields.linkflag[0] {
            b'5' => MemberKind::Dir,
            0 if name.ends_with(b"/") => MemberKind::Dir,
            b'1' => MemberKind::Hardlink(self.clean(&link().unwrap_or_default(), false)?),
            b'2' => MemberKind::Symlink(link().unwrap_or_default()),
            b'3' | b'4' | b'6' => MemberKind::Special,
            _ => {
                let real_size = sparse.and_then(|gnu| gnu.real_size().ok());
                let real_size = real_size.or(given.sparse_size);
                let offset = real_size.is_none().then_some(self.start);
                match sparse {
                    Some(gnu) if gnu.is_extended() => self.next = Next::SparseMap(size),
                    _ => self.start += size.next_multiple_of(BLOCK),
                }
                let size = real_size.unwrap_or(size);
                limits::IMAGE.check(size)?;
                MemberKind::File { offset, size }
            }
        };
        if let MemberKind::Symlink(target) = &kind {
            limits::TARGET.check(target.len() as u64)?;
        }

        let is_dir = matches!(kind, MemberKind::Dir);
        let mut path = self.clean(name, is_dir)?;
        require!(
            is_dir || !path.is_empty(),
            "only a directory can be the root"
        );
        if let Some(hidden) = split(&path).1.strip_prefix(b".wh.") {
            require!(
                matches!(kind, MemberKind::File { size: 0, .. }) && RelPath::is_valid_name(hidden),
                "a whiteout must be an empty file that names something"
            );
            (kind, path) = match hidden {
                b".wh..opq" => (MemberKind::Opaque, split(&path).0.to_vec()),
                _ => {
                    let dir = &path[..path.len() - hidden.len() - b".wh.".len()];
                    (MemberKind::Whiteout, [dir, hidden].concat())
                }
            };
        }
        let seconds = number(&fields.mtime, header.mtime())? as i64;
        let attrs = Attrs {
            uid: (given.uid).map_or_else(|| number(&fields.uid, header.uid()), Ok)? as u32,
            gid: (given.gid).map_or_else(|| number(&fields.gid, header.gid()), Ok)? as u32,
            mode: number(&fields.mode, header.mode())? & 0o7777,
            mtime_ns: (given.mtime_ns).unwrap_or(i128::from(seconds) * 1_000_000_000),
        };
        Ok(Member { path, attrs, kind })
    }

    /// A member's name as a path from the image's root.
    fn clean(&mut self, name: &[u8], is_dir: bool) -> Checked<Vec<u8>> {
        let mut path = name;
        while let Some(rest) = path.strip_prefix(b"./").or(path.strip_prefix(b"/")) {
            path = rest;
        }
        if is_dir {
            path = path.strip_suffix(b"/").unwrap_or(path);
            path = if path == b"." { b"" } else { path };
        }
        require!(
            limits::check_path(path).is_ok() && RelPath::new(path).is_ok(),
            "is not a plain relative path of at most 4096 bytes and 128 names"
        );
        let absolute = name.starts_with(b"/") && !path.is_empty();
        if self.finding.is_none() && (absolute || !path.is_utf8() || path.contains(&b'\\')) {
            self.finding = Some(Defect::invalid(format_args!(
                "the name '{}' is absolute, has a backslash or is not UTF-8",
                Brief(name)
            )));
        }
        Ok(path.to_vec())
    }

    fn extension(&mut self, kind: EntryType, body: &[u8]) -> Checked {
        if kind.is_pax_global_extensions() {
            return Ok(());
        }
        let given = self.overrides.get_or_insert_default();
        let until_nul = || body.split_str("\0").next().map(<[u8]>::to_vec);
        match kind {
            EntryType::GNULongName => given.path = until_nul(),
            EntryType::GNULongLink => given.link = until_nul(),
            _ => {
                for record in PaxExtensions::new(body) {
                    let taken = (record.ok())
                        .and_then(|record| given.take(record.key_bytes(), record.value_bytes()));
                    require!(taken.is_some(), "has a malformed PAX record");
                }
            }
        }
        Ok(())
    }
}

impl Overrides {
    /// Takes in one PAX record; `None` if its value is malformed.
    fn take(&mut self, key: &[u8], value: &[u8]) -> Option<()> {
        let number = || value.to_str().ok()?.parse::<u64>().ok();
        match key {
            _ if value.is_empty() => {}
            b"path" if self.path.is_some() && self.sparse_size.is_some() => {}
            b"path" | b"GNU.sparse.name" => self.path = Some(value.to_vec()),
            b"linkpath" => self.link = Some(value.to_vec()),
            b"size" => self.size = Some(number()?),
            b"uid" => self.uid = Some(number()?),
            b"gid" => self.gid = Some(number()?),
            b"mtime" => self.mtime_ns = Some(pax_time(value.to_str().ok()?)?),
            b"GNU.sparse.size" | b"GNU.sparse.realsize" => self.sparse_size = Some(number()?),
            _ => {}
        }
        Some(())
    }
}

/// Nanoseconds from decimal seconds.
fn pax_time(text: &str) -> Option<i128> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    seconds.parse::<i64>().ok()?;
    format!("{seconds}{fraction:0<9.9}").parse().ok()
}

/// A numeric field. Some writers leave one blank to mean zero.
fn number<T: Default>(field: &[u8], parsed: std::io::Result<T>) -> Checked<T> {
    if field.iter().all(|byte| matches!(byte, 0 | b' ')) {
        return Ok(T::default());
    }
    parsed.map_err(|_| Defect::invalid("has a malformed number in its tar header"))
}

/// The sum takes its own field as spaces. Old writers summed signed bytes.
fn has_right_checksum(header: &Header) -> bool {
    let mut bytes = *header.as_bytes();
    bytes[148..156].fill(b' ');
    let unsigned: i64 = bytes.iter().map(|&byte| i64::from(byte)).sum();
    let signed: i64 = bytes.iter().map(|&byte| i64::from(byte as i8)).sum();
    (header.cksum()).is_ok_and(|sum| [unsigned, signed].contains(&sum.into()))
}
