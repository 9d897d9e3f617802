//! Image layers: a scanner that finds the members of a tar as its bytes go by.
//!
//! It takes what Go's `archive/tar` takes, since piwork reads layers with that. The tar crate's
//! reader pulls its input, holds an extension header of any size in memory and ends a PAX record
//! at any newline, so only its layout of a header is used.

use bstr::ByteSlice;
use tar::{EntryType, Header};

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
    /// The path of its file from the root, where there may be none: piwork does not look.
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
    /// GNU's long name and long link, which win over PAX.
    long_path: Option<Vec<u8>>,
    long_link: Option<Vec<u8>>,
    pax: Pax,
}

#[derive(Default)]
struct Pax {
    path: Option<Vec<u8>>,
    link: Option<Vec<u8>>,
    size: Option<u64>,
    uid: Option<i64>,
    gid: Option<i64>,
    mtime_ns: Option<i128>,
    sparse_path: Option<Vec<u8>>,
    sparse_size: Option<u64>,
}

#[derive(Default)]
pub struct Scanner {
    next: Next,
    /// Where the awaited bytes start, and those of them that have come.
    start: u64,
    pending: Vec<u8>,
    overrides: Overrides,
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
            self.start == size && self.pending.is_empty(),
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
        let size = u64::try_from(number(&fields.size)?);
        let size = size.map_err(|_| Defect::invalid("has a negative size"))?;
        let kind = header.entry_type();
        if matches!(kind.as_byte(), b'x' | b'g' | b'L' | b'K') {
            EXTENSION.check(size)?;
            if size > 0 {
                self.next = Next::Extension(kind, size);
            }
            return Ok(None);
        }

        let overrides = std::mem::take(&mut self.overrides);
        let mut given = overrides.pax;
        given.link = overrides.long_link.or(given.link);
        let size = given.size.unwrap_or(size);
        limits::IMAGE.check(size)?;
        let name = given
            .sparse_path
            .take()
            .or(overrides.long_path)
            .or(given.path.take())
            .unwrap_or_else(|| path_in(header));
        let member = self.member(header, &name, size, given);
        member.within(|| format!("'{}'", Brief(&name))).map(Some)
    }

    fn member(&mut self, header: &Header, name: &[u8], size: u64, given: Pax) -> Checked<Member> {
        let fields = header.as_old();
        let link = || {
            given
                .link
                .or_else(|| header.link_name_bytes().map(Into::into))
        };
        let sparse = header.as_gnu().filter(|_| fields.linkflag == *b"S");
        let mut kind = match fields.linkflag[0] {
            b'5' => MemberKind::Dir,
            0 if name.ends_with(b"/") => MemberKind::Dir,
            b'1' => MemberKind::Hardlink(from_root(&link().unwrap_or_default())),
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
        let seconds = number(&fields.mtime)?;
        let attrs = Attrs {
            uid: given.uid.unwrap_or(number(&fields.uid)?) as u32,
            gid: given.gid.unwrap_or(number(&fields.gid)?) as u32,
            mode: number(&fields.mode)? as u32 & 0o7777,
            mtime_ns: given
                .mtime_ns
                .unwrap_or(i128::from(seconds) * 1_000_000_000),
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
            path = path.trim_end_with(|c| c == '/');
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
        let text = Some(until_nul(body).to_vec()).filter(|text| !text.is_empty());
        match kind {
            EntryType::XGlobalHeader => {}
            EntryType::GNULongName => self.overrides.long_path = text,
            EntryType::GNULongLink => self.overrides.long_link = text,
            _ => {
                let malformed = || Defect::invalid("has a malformed PAX record");
                self.overrides.pax = Pax::parse(body).ok_or_else(malformed)?;
            }
        }
        Ok(())
    }
}

impl Pax {
    /// Reads records of the form `LENGTH KEY=VALUE\n`. Only the length says where one ends.
    fn parse(mut body: &[u8]) -> Option<Self> {
        let mut pax = Self::default();
        while !body.is_empty() {
            let (digits, _) = body.split_once_str(" ")?;
            let record = body.split_off(..decimal::<usize>(digits)?)?;
            let record = record.get(digits.len() + 1..)?.strip_suffix(b"\n")?;
            let (key, value) = record.split_once_str("=")?;
            match key {
                b"" => return None,
                _ if value.is_empty() => {}
                b"path" => pax.path = Some(value.to_vec()),
                b"linkpath" => pax.link = Some(value.to_vec()),
                b"size" => pax.size = Some(decimal(value)?),
                b"uid" => pax.uid = Some(decimal(value)?),
                b"gid" => pax.gid = Some(decimal(value)?),
                b"mtime" => pax.mtime_ns = Some(pax_time(value.to_str().ok()?)?),
                b"GNU.sparse.name" => pax.sparse_path = Some(value.to_vec()),
                b"GNU.sparse.size" | b"GNU.sparse.realsize" => {
                    pax.sparse_size = Some(decimal(value)?);
                }
                _ => {}
            }
        }
        Some(pax)
    }
}

fn decimal<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    digits.to_str().ok()?.parse().ok()
}

fn until_nul(field: &[u8]) -> &[u8] {
    field.split_str("\0").next().unwrap_or_default()
}

/// The name in a header, after the prefix that every version of ustar can have.
fn path_in(header: &Header) -> Vec<u8> {
    let (bytes, name) = (header.as_bytes(), until_nul(&header.as_old().name));
    match (&bytes[257..263], until_nul(&bytes[345..500])) {
        (b"ustar\0", prefix @ [_, ..]) => [prefix, b"/", name].concat(),
        _ => name.to_vec(),
    }
}

/// Resolves `.` and `..` as text, never above the root, as container runtimes do for a hard link.
fn from_root(target: &[u8]) -> Vec<u8> {
    let mut names = Vec::new();
    for name in target.split_str("/") {
        match name {
            b"" | b"." => {}
            b".." => drop(names.pop()),
            _ => names.push(name),
        }
    }
    names.join(&b'/')
}

/// Nanoseconds from decimal seconds.
fn pax_time(text: &str) -> Option<i128> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    seconds.parse::<i64>().ok()?;
    format!("{seconds}{fraction:0<9.9}").parse().ok()
}

/// A numeric field: octal with spaces or NULs around it, or after a set top bit a big-endian number
/// in two's complement. Some writers leave one blank to mean zero.
fn number(field: &[u8]) -> Checked<i64> {
    let number = match field {
        [first @ 0x80..=0xff, rest @ ..] => {
            let signed = i128::from((first << 1) as i8 >> 1);
            let whole = rest
                .iter()
                .fold(signed, |sum, &byte| sum << 8 | i128::from(byte));
            whole.try_into().ok()
        }
        _ => match until_nul(field.trim_with(|c| matches!(c, ' ' | '\0'))) {
            [] => Some(0),
            digits => digits
                .to_str()
                .ok()
                .and_then(|text| i64::from_str_radix(text, 8).ok()),
        },
    };
    number.ok_or_else(|| Defect::invalid("has a malformed number in its tar header"))
}

/// The sum takes its own field as spaces. Old writers summed signed bytes.
fn has_right_checksum(header: &Header) -> bool {
    let mut bytes = *header.as_bytes();
    bytes[148..156].fill(b' ');
    let unsigned: i64 = bytes.iter().map(|&byte| i64::from(byte)).sum();
    let signed: i64 = bytes.iter().map(|&byte| i64::from(byte as i8)).sum();
    number(&header.as_old().cksum).is_ok_and(|sum| [unsigned, signed].contains(&sum))
}
