//! The blob table: what each blob is, and where in the file it lies.

use std::fmt;
use std::io::Write;

use crate::Digest;
use crate::archive::defect::{Checked, Code, Defect, Locate, require};
use crate::archive::json::shape::unknown_member;
use crate::archive::json::{MAX_INTEGER, Parser};

/// A set of the roles that a blob plays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kinds(u8);

impl Kinds {
    pub const FILE: Self = Self(1);
    pub const TREE: Self = Self(1 << 1);
    pub const CONTROL_HISTORY: Self = Self(1 << 2);
    pub const IDENTITY_MAP: Self = Self(1 << 3);
    pub const IMAGE_CONFIG: Self = Self(1 << 4);
    pub const IMAGE_LAYER: Self = Self(1 << 5);
    /// The kinds that hold JSON.
    pub const JSON: Self = Self(0b01_1110);

    const NAMES: [&str; 6] = [
        "file",
        "tree",
        "control-history",
        "identity-map",
        "image-config",
        "image-layer",
    ];

    pub fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub fn has(self, any_of: Self) -> bool {
        self.0 & any_of.0 != 0
    }
}

/// A JSON array, in the required order.
impl fmt::Display for Kinds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[")?;
        let present = (0..Self::NAMES.len()).filter(|bit| self.0 >> bit & 1 == 1);
        for (count, bit) in present.enumerate() {
            let comma = if count == 0 { "" } else { "," };
            write!(f, "{comma}\"{}\"", Self::NAMES[bit])?;
        }
        f.write_str("]")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Raw,
    Zstd,
}

#[derive(Clone, Copy, Debug)]
pub struct BlobRow {
    pub digest: Digest,
    /// Bytes once decoded.
    pub size: u64,
    /// Bytes in the file, from `offset` on.
    pub stored: u64,
    pub offset: u64,
    pub kinds: Kinds,
    /// Absent in V1.
    pub encoding: Option<Encoding>,
}

impl BlobRow {
    /// A row that is stored as it is, as in V1.
    pub fn plain(digest: Digest, size: u64, kinds: Kinds) -> Self {
        Self {
            digest,
            size,
            stored: size,
            offset: 0,
            kinds,
            encoding: None,
        }
    }

    /// The offset just past the stored bytes.
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.stored)
    }

    pub fn is_compressed(&self) -> bool {
        self.encoding == Some(Encoding::Zstd)
    }

    /// Appends the row's canonical JSON.
    pub fn write(&self, out: &mut Vec<u8>) {
        let Self { digest, kinds, .. } = self;
        let (size, stored) = (self.size, self.stored);
        let encoding = if self.is_compressed() { "zstd" } else { "raw" };
        match self.encoding {
            None => write!(
                out,
                r#"{{"digest":"{digest}","kinds":{kinds},"size":{size}}}"#
            ),
            Some(_) => write!(
                out,
                r#"{{"digest":"{digest}","encoding":"{encoding}","kinds":{kinds},"size":{size},"storedSize":{stored}}}"#
            ),
        }
        .expect("writing to memory cannot fail");
    }
}

impl fmt::Display for BlobRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "blob {} at offset {}", self.digest, self.offset)
    }
}

/// The rows in digest order. A blob is known by its index among them.
pub struct BlobRows {
    rows: Vec<BlobRow>,
    /// Digests spread evenly, so the range of all is cut into about as many buckets as there are
    /// rows. This is the first row of each, and then the number of rows.
    buckets: Vec<u32>,
}

impl BlobRows {
    /// Reads the `blobs` array. What is wrong but does not hinder reading goes to `finding`.
    pub(super) fn parse(
        parser: &mut Parser<'_>,
        version: u8,
        finding: &mut Option<Defect>,
    ) -> Checked<Self> {
        let mut rows: Vec<BlobRow> = Vec::new();
        parser.array(|parser| {
            let mut minor_defect = None;
            let row = parse_row(parser, version, &mut minor_defect)?;
            require!(
                rows.last().is_none_or(|last| last.digest < row.digest),
                "is repeated or out of order"
            );
            if finding.is_none() {
                *finding = minor_defect.map(|defect| defect.at_index(rows.len()).at("blobs"));
            }
            rows.push(row);
            Ok(())
        })?;
        let mut buckets = Vec::with_capacity(rows.len() + 2);
        for (index, row) in (0..).zip(&rows) {
            buckets.resize(bucket(&row.digest, rows.len()) + 1, index);
        }
        buckets.resize(rows.len() + 2, rows.len() as u32);
        Ok(Self { rows, buckets })
    }

    /// Lays the blobs out back to back from `start`.
    pub(super) fn place(&mut self, start: u64) {
        let mut offset = start;
        for row in &mut self.rows {
            row.offset = offset;
            offset = row.end();
        }
    }

    fn find(&self, digest: &Digest) -> Option<u32> {
        let bucket = bucket(digest, self.rows.len());
        let (start, end) = (self.buckets[bucket], self.buckets[bucket + 1]);
        let rows = &self.rows[start as usize..end as usize];
        let index = rows.binary_search_by(|row| row.digest.cmp(digest));
        index.ok().map(|index| start + index as u32)
    }

    /// The blob with this digest, which must have the role `kind`.
    pub fn resolve(&self, digest: Digest, kind: Kinds) -> Checked<u32> {
        let blob = self.find(&digest);
        blob.filter(|&blob| self.rows[blob as usize].kinds.has(kind))
            .ok_or_else(|| {
                Defect::invalid(format_args!("there is no blob {digest} of kind {kind}"))
            })
    }
}

impl std::ops::Deref for BlobRows {
    type Target = [BlobRow];

    fn deref(&self) -> &[BlobRow] {
        &self.rows
    }
}

fn bucket(digest: &Digest, buckets: usize) -> usize {
    let prefix = u32::from_be_bytes(std::array::from_fn(|index| digest.0[index]));
    ((u64::from(prefix) * buckets as u64) >> 32) as usize
}

pub fn parse_digest(hex: &str) -> Checked<Digest> {
    Digest::from_hex(hex).ok_or_else(|| Defect::invalid("must be 64 lower-case hex digits"))
}

fn parse_row(
    parser: &mut Parser<'_>,
    version: u8,
    minor_defect: &mut Option<Defect>,
) -> Checked<BlobRow> {
    let (mut digest, mut size, mut kinds, mut encoding, mut stored) =
        (None, None, None, None, None);
    parser.object(|parser, name| {
        match (&**name, version) {
            ("digest", _) => digest = Some(parse_digest(&parser.string()?)?),
            ("size", _) => size = Some(parser.count(MAX_INTEGER as u64)?),
            ("kinds", _) => kinds = Some(parse_kinds(parser, minor_defect)?),
            ("encoding", 2) => encoding = Some(parse_encoding(parser)?),
            ("storedSize", 2) => stored = Some(parser.count(MAX_INTEGER as u64)?),
            _ => {
                parser.value()?;
                minor_defect.get_or_insert_with(|| unknown_member().at(name));
            }
        }
        Ok(())
    })?;
    let (Some(digest), Some(size), Some(kinds)) = (digest, size, kinds) else {
        return Err(Defect::invalid("needs digest, size and kinds"));
    };
    require!(
        version == 1 || encoding.is_some() && stored.is_some(),
        "needs encoding and storedSize in V2"
    );
    let row = BlobRow {
        stored: stored.unwrap_or(size),
        encoding,
        ..BlobRow::plain(digest, size, kinds)
    };
    require!(
        row.is_compressed() || row.stored == size,
        "is raw, so storedSize must equal size"
    );
    require!(
        !row.is_compressed() || row.stored > 0,
        "is zstd, so storedSize cannot be 0"
    );
    Ok(row)
}

fn parse_encoding(parser: &mut Parser<'_>) -> Checked<Encoding> {
    let value = parser.value()?;
    match value.as_str().as_deref() {
        Some("raw") => Ok(Encoding::Raw),
        Some("zstd") => Ok(Encoding::Zstd),
        Some(_) => Err(Defect::new(
            Code::Unsupported,
            format_args!("{value} is neither \"raw\" nor \"zstd\""),
        )),
        None => Err(Defect::invalid("must be a string")),
    }
}

fn parse_kinds(parser: &mut Parser<'_>, minor_defect: &mut Option<Defect>) -> Checked<Kinds> {
    let mut kinds = Kinds::default();
    let mut orderly = true;
    parser.array(|parser| {
        let name = parser.string()?;
        let bit = Kinds::NAMES.iter().position(|known| *known == name);
        let kind = bit.map_or(0, |bit| 1 << bit);
        orderly &= kind > kinds.0;
        kinds.0 |= kind;
        Ok(())
    })?;
    if !orderly || kinds.0 == 0 {
        let all = Kinds(u8::MAX);
        *minor_defect =
            Some(Defect::invalid(format_args!("must be some of {all}, in that order")).at("kinds"));
    }
    Ok(kinds)
}
