//! Tree blobs: one flat JSON list for a whole hierarchy.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::Write;

use base64_simd::STANDARD as BASE64;
use bstr::ByteSlice;

use super::limits;
use super::listing::{Attrs, Body, Listing};
use super::rows::{BlobRow, BlobRows, Kinds, parse_digest};
use crate::archive::defect::{Brief, Checked, Defect, Locate, require};
use crate::archive::json::shape::unknown_member;
use crate::archive::json::{MAX_INTEGER, Parser};
use crate::{Digest, RelPath};

/// Gives the number of the blob for a file with this digest and size.
type Resolve<'a> = dyn FnMut(Digest, u64) -> Checked<u32> + 'a;

/// Reads a tree whose files are among `rows`. With it comes the first broken rule that does not
/// hinder reading.
pub fn parse(bytes: &[u8], rows: &BlobRows) -> Checked<(Listing, Option<Defect>)> {
    parse_with(bytes, &mut |digest, size| {
        let blob = rows.resolve(digest, Kinds::FILE)?;
        let actual = rows[blob as usize].size;
        require!(size == actual, "has size {size}, but its blob has {actual}");
        Ok(blob)
    })
}

/// Reads a tree with no archive around it.
pub fn parse_entries(bytes: &[u8]) -> Checked<Vec<TreeEntry>> {
    let mut rows = Vec::new();
    let (listing, _) = parse_with(bytes, &mut |digest, size| {
        rows.push(BlobRow::plain(digest, size, Kinds::FILE));
        Ok(rows.len() as u32 - 1)
    })?;
    Ok(entries(&listing, &rows))
}

/// The entry at `path` in a list that is in path order.
pub fn find<'a>(entries: &'a [TreeEntry], path: &RelPath) -> Option<&'a TreeEntry> {
    let index = entries.binary_search_by(|entry| entry.path.cmp(path));
    index.ok().map(|index| &entries[index])
}

fn parse_with(bytes: &[u8], resolve: &mut Resolve<'_>) -> Checked<(Listing, Option<Defect>)> {
    let mut reader = Reader::default();
    let mut parser = Parser::new(bytes)?;
    let mut version = None;
    parser.object(|parser, name| {
        match &**name {
            "entries" => parser.array(|parser| reader.entry(parser, resolve))?,
            "version" => version = parser.value()?.as_int(),
            _ => {
                parser.value()?;
                reader
                    .finding
                    .get_or_insert_with(|| unknown_member().at(name));
            }
        }
        Ok(())
    })?;
    parser.end()?;
    require!(version == Some(1), "version must be 1");
    require!(!reader.listing.nodes().is_empty(), "has no entries");
    reader.finish()
}

#[derive(Default)]
struct Reader {
    listing: Listing,
    finding: Option<Defect>,
    path: Vec<u8>,
    previous_path: Vec<u8>,
    directories: HashMap<Vec<u8>, u32>,
    /// The parent of the previous entry, which is most often the next one's too.
    previous_parent: u32,
    /// Hard links and their targets, which may come later.
    links: Vec<(u32, Vec<u8>)>,
}

/// The members of one entry, but for its path.
#[derive(Default)]
struct Members<'a> {
    kind: Option<Cow<'a, str>>,
    has_path: bool,
    uid: Option<u32>,
    gid: Option<u32>,
    mode: Option<u32>,
    mtime_ns: Option<i128>,
    blob: Option<Digest>,
    size: Option<u64>,
    target: Option<Vec<u8>>,
    linked: Option<Vec<u8>>,
}

impl Reader {
    fn entry(&mut self, parser: &mut Parser<'_>, resolve: &mut Resolve<'_>) -> Checked {
        std::mem::swap(&mut self.path, &mut self.previous_path);
        self.path.clear();
        let index = self.listing.nodes().len();
        limits::ENTRIES.check(index as u64 + 1)?;
        let mut found = Members::default();
        parser.object(|parser, name| {
            match &**name {
                "type" => found.kind = Some(parser.string()?),
                "segmentsBase64" => {
                    parse_path(parser, &mut self.path)?;
                    found.has_path = true;
                }
                "uid" => found.uid = Some(parser.count(u32::MAX.into())? as u32),
                "gid" => found.gid = Some(parser.count(u32::MAX.into())? as u32),
                "mode" => found.mode = Some(parser.count(0o7777)? as u32),
                "mtimeNs" => found.mtime_ns = Some(parse_time(&parser.string()?)?),
                "blob" => found.blob = Some(parse_digest(&parser.string()?)?),
                "size" => found.size = Some(parser.count(MAX_INTEGER as u64)?),
                "targetBase64" => parse_target(parser, found.target.insert(Vec::new()))?,
                "targetSegmentsBase64" => parse_path(parser, found.linked.insert(Vec::new()))?,
                _ => {
                    parser.value()?;
                    let unknown = || unknown_member().at(name).at_index(index).at("entries");
                    self.finding.get_or_insert_with(unknown);
                }
            }
            Ok(())
        })?;
        require!(found.has_path, "lacks the member 'segmentsBase64'");
        let added = self.add(found, resolve);
        added.within(|| format!("'{}'", Brief(&self.path)))
    }

    fn add(&mut self, found: Members<'_>, resolve: &mut Resolve<'_>) -> Checked {
        let (Some(uid), Some(gid), Some(mode), Some(mtime_ns), Some(kind)) =
            (found.uid, found.gid, found.mode, found.mtime_ns, found.kind)
        else {
            return Err(Defect::invalid("needs type, uid, gid, mode and mtimeNs"));
        };
        let index = self.listing.nodes().len() as u32;
        let body = match (&*kind, found.blob, found.size, found.target, found.linked) {
            ("directory", None, None, None, None) => Body::DIR,
            ("file", Some(blob), Some(size), None, None) => Body::File(resolve(blob, size)?),
            ("symlink", None, None, Some(target), None) => {
                Body::Symlink(self.listing.store(&target))
            }
            ("hardlink", None, None, None, Some(linked)) => {
                self.links.push((index, linked));
                Body::Hardlink(index)
            }
            _ => {
                let kind = Brief(kind.as_bytes());
                let message = format_args!("does not have the members of a known type '{kind}'");
                return Err(Defect::invalid(message));
            }
        };
        let is_dir = matches!(body, Body::Dir(_));
        if index == 0 {
            require!(
                is_dir && self.path.is_empty(),
                "comes first, but is not the root directory"
            );
        } else {
            require!(
                self.previous_path < self.path,
                "is repeated or out of order"
            );
        }
        let (dir, name) = split(&self.path);
        if dir != split(&self.previous_path).0 {
            let parent = self.directories.get(dir);
            self.previous_parent =
                *parent.ok_or_else(|| Defect::invalid("its parent is not a directory"))?;
        }
        let attrs = Attrs {
            uid,
            gid,
            mode,
            mtime_ns,
        };
        self.listing.push(self.previous_parent, name, attrs, body);
        if is_dir {
            self.directories.insert(self.path.clone(), index);
        }
        Ok(())
    }

    fn finish(self) -> Checked<(Listing, Option<Defect>)> {
        let mut listing = self.listing;
        listing.finish()?;
        for (link, path) in self.links {
            let attrs = listing.node(link).attrs;
            let target = listing.find(&path).filter(|&target| {
                let target = listing.node(target);
                matches!(target.body, Body::File(_)) && target.attrs == attrs
            });
            let Some(target) = target else {
                return Err(Defect::invalid(format_args!(
                    "the hard link '{}' needs a file '{}' with the same owner, mode and time",
                    listing.path(link),
                    Brief(&path)
                )));
            };
            listing.link(link, target);
        }
        Ok((listing, self.finding))
    }
}

/// The directory and the last name of a path.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match memchr::memrchr(b'/', path) {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (b"", path),
    }
}

fn parse_path(parser: &mut Parser<'_>, path: &mut Vec<u8>) -> Checked {
    let mut depth = 0;
    parser.array(|parser| {
        if depth > 0 {
            path.push(b'/');
        }
        depth += 1;
        let start = path.len();
        decode(&parser.string()?, path)?;
        let name = &path[start..];
        require!(
            RelPath::is_valid_name(name),
            "'{}' cannot be a name",
            Brief(name)
        );
        limits::DEPTH.check(depth)?;
        limits::PATH.check(path.len() as u64)
    })
}

fn parse_target(parser: &mut Parser<'_>, target: &mut Vec<u8>) -> Checked {
    decode(&parser.string()?, target)?;
    require!(
        !target.is_empty() && !target.contains(&0),
        "is empty or holds a NUL"
    );
    limits::TARGET.check(target.len() as u64)
}

/// The decoder refuses stray bits and missing padding, so the text is the only one for its bytes.
fn decode(text: &str, out: &mut Vec<u8>) -> Checked {
    BASE64
        .decode_append(text, out)
        .map_err(|_| Defect::invalid("is not canonical base64"))
}

fn parse_time(text: &str) -> Checked<i128> {
    let digits = text.trim_prefix('-');
    let plain =
        text.len() <= 32 && (digits == "0" || digits.starts_with(|c| matches!(c, '1'..='9')));
    text.parse()
        .ok()
        .filter(|_| plain)
        .ok_or_else(|| Defect::invalid("must be a whole number of at most 32 characters"))
}

/// One entry of a tree that is to be written or compared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeEntry {
    pub path: RelPath,
    pub attrs: Attrs,
    pub content: Content,
    /// The file that this is a hard link to.
    pub link: Option<RelPath>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Dir,
    File {
        digest: Digest,
        size: u64,
    },
    Symlink(Vec<u8>),
    /// A device, FIFO or socket, which only a directory can have.
    Special,
}

impl TreeEntry {
    /// A place of the layout outside the trees, for which an archive records no attributes.
    pub fn bare(path: RelPath, content: Content) -> Self {
        Self {
            path,
            attrs: Attrs::plain(0o755),
            content,
            link: None,
        }
    }

    /// The same entry of a tree that lies in `dir`.
    pub fn moved_into(self, dir: &RelPath) -> Self {
        Self {
            path: dir.join(self.path),
            link: self.link.map(|link| dir.join(link)),
            ..self
        }
    }
}

impl Content {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self::File {
            digest: Digest::of(bytes),
            size: bytes.len() as u64,
        }
    }

    pub fn of_row(row: &BlobRow) -> Self {
        Self::File {
            digest: row.digest,
            size: row.size,
        }
    }
}

/// The entries of a parsed tree, in their order.
pub fn entries(listing: &Listing, rows: &[BlobRow]) -> Vec<TreeEntry> {
    let entry = |index: u32| {
        let inode = listing.inode(index);
        let node = listing.node(inode);
        TreeEntry {
            path: listing.path(index),
            attrs: node.attrs,
            content: match node.body {
                Body::File(blob) => Content::of_row(&rows[blob as usize]),
                Body::Symlink(target) => Content::Symlink(listing.bytes(target).to_vec()),
                _ => Content::Dir,
            },
            link: (inode != index).then(|| listing.path(inode)),
        }
    };
    (0..listing.nodes().len() as u32).map(entry).collect()
}

/// The canonical blob for `entries`, which are in path order.
pub fn write(entries: &[TreeEntry]) -> Checked<Vec<u8>> {
    let mut out = br#"{"entries":["#.to_vec();
    for entry in entries {
        require!(
            entry.content != Content::Special,
            "'{}' is a device, FIFO or socket",
            entry.path
        );
        write_entry(entry, &mut out).expect("writing to memory cannot fail");
        out.push(b',');
        limits::DOCUMENT.check(out.len() as u64)?;
    }
    out.pop();
    out.extend(br#"],"version":1}"#);
    limits::DOCUMENT.check(out.len() as u64)?;
    Ok(out)
}

fn write_entry(entry: &TreeEntry, out: &mut Vec<u8>) -> std::io::Result<()> {
    let Attrs { uid, gid, mode, .. } = entry.attrs;
    out.push(b'{');
    if let (Content::File { digest, .. }, None) = (&entry.content, &entry.link) {
        write!(out, r#""blob":"{digest}","#)?;
    }
    let mtime = entry.attrs.mtime_ns;
    write!(out, r#""gid":{gid},"mode":{mode},"mtimeNs":"{mtime}","#)?;
    write_path("segmentsBase64", &entry.path, out)?;
    let kind = match (&entry.content, &entry.link) {
        (_, Some(file)) => {
            write_path("targetSegmentsBase64", file, out)?;
            "hardlink"
        }
        (Content::File { size, .. }, _) => {
            write!(out, r#""size":{size},"#)?;
            "file"
        }
        (Content::Symlink(target), _) => {
            let target = BASE64.encode_to_string(target);
            write!(out, r#""targetBase64":"{target}","#)?;
            "symlink"
        }
        (Content::Dir | Content::Special, _) => "directory",
    };
    write!(out, r#""type":"{kind}","uid":{uid}}}"#)
}

fn write_path(member: &str, path: &RelPath, out: &mut Vec<u8>) -> std::io::Result<()> {
    write!(out, r#""{member}":["#)?;
    for name in path.names() {
        out.push(b'"');
        BASE64.encode_append(name, out);
        out.extend(b"\",");
    }
    if out.last_byte() == Some(b',') {
        out.pop();
    }
    out.write_all(b"],")
}
