//! The header and the manifest, read as leniently as is safe.

use super::fields::MANIFEST;
use super::limits;
use super::references::{self, each};
use super::rows::{BlobRow, BlobRows, Kinds, parse_digest};
use crate::archive::defect::{Checked, Code, Defect, Locate, require};
use crate::archive::json::{Json, Parser};

/// The first bytes of an archive: the magic, then the length of the manifest.
#[derive(Clone, Copy)]
pub struct Header {
    pub version: u8,
    pub length: u64,
}

impl Header {
    pub const SIZE: u64 = 16;

    /// Reads the header at the start of `bytes`, which may be too few.
    pub fn parse(bytes: &[u8]) -> Checked<Self> {
        let Some((magic, length)) = bytes
            .split_first_chunk::<8>()
            .and_then(|(magic, rest)| Some((magic, rest.first_chunk()?)))
        else {
            return Err(Defect::invalid("not a .work archive: it has no header"));
        };
        let version = match magic.strip_prefix(b"PIWORK") {
            Some([digit @ (b'1' | b'2'), b'\n']) => digit - b'0',
            Some([digit @ b'0'..=b'9', b'\n']) => return Err(unsupported(char::from(*digit))),
            _ => {
                return Err(Defect::invalid(
                    "not a .work archive: the magic at offset 0 is neither PIWORK1 nor PIWORK2",
                ));
            }
        };
        let length = u64::from_be_bytes(*length);
        limits::DOCUMENT.check(length).within(|| "manifest")?;
        Ok(Self { version, length })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let magic = format!("PIWORK{}\n", self.version);
        [magic.as_bytes(), &self.length.to_be_bytes()].concat()
    }

    /// Where the first blob starts.
    pub fn end(self) -> u64 {
        Self::SIZE + self.length
    }
}

fn unsupported(version: impl std::fmt::Display) -> Defect {
    let message = format_args!("the format version is {version}, and only 1 and 2 are known");
    Defect::new(Code::Unsupported, message)
}

pub struct Manifest {
    pub header: Header,
    /// The manifest's object without `blobs`, which is most of it.
    head: String,
    pub rows: BlobRows,
    /// The first broken rule that does not hinder reading.
    pub finding: Option<Defect>,
}

impl Manifest {
    /// Reads the manifest of an archive whose magic gives `version`.
    pub fn parse(version: u8, bytes: &[u8]) -> Checked<Self> {
        let length = bytes.len() as u64;
        let read = || {
            limits::DOCUMENT.check(length)?;
            let mut manifest = Self::read(Header { version, length }, bytes)?;
            let json = manifest.json();
            let checked = MANIFEST.check(json).and_then(|()| references::check(json));
            let finding = checked.err().or(manifest.finding.take());
            manifest.finding = finding.map(|finding| finding.within(|| "manifest"));
            Ok(manifest)
        };
        let manifest: Self = read().within(|| "manifest")?;
        manifest.check_sizes()?;
        Ok(manifest)
    }

    fn read(header: Header, bytes: &[u8]) -> Checked<Self> {
        let mut finding = None;
        let mut rows = None;
        let mut head = String::new();
        let mut parser = Parser::new(bytes)?;
        parser.object(|parser, name| {
            if name != "blobs" {
                let name = serde_json::Value::from(&**name);
                head += &format!(",{name}:{}", parser.value()?.text());
                return Ok(());
            }
            require!(rows.is_none(), "repeats the member 'blobs'");
            // An unknown formatVersion, which may come later, explains odd rows and outranks them.
            let mut attempt = parser.clone();
            let parsed = BlobRows::parse(&mut attempt, header.version, &mut finding);
            match parsed {
                Ok(_) => *parser = attempt,
                Err(_) => drop(parser.value()?),
            }
            rows = Some(parsed);
            Ok(())
        })?;
        parser.end()?;
        let head = format!("{{{}}}", head.trim_start_matches(','));

        let mut members = Json::of_checked(&head).members();
        let declared = members.find(|(name, _)| name == "formatVersion");
        let (_, declared) = declared.ok_or_else(|| missing("formatVersion"))?;
        if !matches!(declared.as_int(), Some(1 | 2)) {
            return Err(parser.odd_number.unwrap_or_else(|| unsupported(declared)));
        }
        require!(
            declared.int() == i64::from(header.version),
            "formatVersion is {declared}, but the magic says {}",
            header.version
        );
        drop(members);
        let mut rows = rows.ok_or_else(|| missing("blobs"))?.at("blobs")?;
        rows.place(header.end());
        Ok(Self {
            header,
            head,
            rows,
            finding: finding.or(parser.odd_number),
        })
    }

    /// Everything but `blobs`.
    pub fn json(&self) -> Json<'_> {
        Json::of_checked(&self.head)
    }

    pub fn row(&self, blob: u32) -> &BlobRow {
        &self.rows[blob as usize]
    }

    /// The length that the whole file must have.
    pub fn file_size(&self) -> u64 {
        self.rows.last().map_or(self.header.end(), BlobRow::end)
    }

    /// The blob that the member `name` of `object` names.
    pub fn blob(&self, object: Json<'_>, name: &str, kind: Kinds) -> Checked<u32> {
        let digest = parse_digest(&object.get(name).str());
        digest
            .and_then(|digest| self.rows.resolve(digest, kind))
            .at(name)
    }

    /// The layers of `image`, lowest first.
    pub fn layers(&self, image: Json<'_>) -> Checked<Vec<u32>> {
        let mut layers = Vec::new();
        each(image, "layers", |layer| {
            layers.push(
                self.rows
                    .resolve(parse_digest(&layer.str())?, Kinds::IMAGE_LAYER)?,
            );
            Ok(())
        })?;
        Ok(layers)
    }

    /// Checks the limits that the blob table alone decides.
    fn check_sizes(&self) -> Checked {
        let sizes = self.rows.iter().map(|row| row.size);
        limits::FILE.check(self.file_size())?;
        limits::DECODED.check_sum(sizes.chain([self.header.end()]))?;

        let mut agents = std::collections::HashSet::new();
        for context in self.json().list("contexts") {
            if let Ok(blob) = self.blob(context, "agentsBlob", Kinds::FILE) {
                let place = || format!("context {}", context.get("key"));
                limits::AGENTS.check(self.row(blob).size).within(place)?;
                agents.insert(blob);
            }
        }
        let mut metadata = self.header.length;
        for row in self.rows.iter().filter(|row| row.kinds.has(Kinds::JSON)) {
            limits::DOCUMENT.check(row.size).within(|| row)?;
            metadata += row.size;
        }
        let agents = agents.into_iter().map(|blob| self.row(blob));
        let agents = agents.filter(|row| !row.kinds.has(Kinds::JSON));
        limits::METADATA.check(metadata + agents.map(|row| row.size).sum::<u64>())
    }
}

fn missing(name: &str) -> Defect {
    Defect::invalid(format_args!("lacks the member '{name}'"))
}
