//! A tantivy segment as one file: its parts, then where each of them ends.
//!
//! The file is read with `pread`. Were it mapped, truncating it would kill the mount with SIGBUS.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use tantivy::directory::error::{DeleteError, OpenReadError, OpenWriteError};
use tantivy::directory::{
    FileHandle, FileSlice, OwnedBytes, RamDirectory, WatchCallback, WatchHandle, WritePtr,
};
use tantivy::index::{SegmentComponent, SegmentId};
use tantivy::schema::{Field, IndexRecordOption, Schema, TextFieldIndexing, TextOptions};
use tantivy::{Directory, HasLen, IndexMeta, IndexSettings};

use crate::{Error, Result};

pub const WORDS: Field = Field::from_field_id(0);
pub const TRIGRAMS: Field = Field::from_field_id(1);

static PARTS: [SegmentComponent; 6] = [
    SegmentComponent::Terms,
    SegmentComponent::Postings,
    SegmentComponent::Positions,
    SegmentComponent::FieldNorms,
    SegmentComponent::FastFields,
    SegmentComponent::Store,
];

pub fn schema() -> Schema {
    let field = |detail| {
        let indexing = TextFieldIndexing::default().set_fieldnorms(false);
        TextOptions::default().set_indexing_options(indexing.set_index_option(detail))
    };
    let mut schema = Schema::builder();
    schema.add_text_field("words", field(IndexRecordOption::WithFreqsAndPositions));
    schema.add_text_field("trigrams", field(IndexRecordOption::Basic));
    schema.build()
}

pub fn settings() -> IndexSettings {
    IndexSettings {
        // Small, so that reading one piece seldom decompresses others.
        docstore_blocksize: 2048,
        docstore_compress_dedicated_thread: false,
        ..IndexSettings::default()
    }
}

/// Copies the parts of `segment` from `files` to `out`, and returns the CRC of all it wrote.
pub fn write(files: &RamDirectory, segment: &tantivy::Segment, mut out: &File) -> Result<u32> {
    let (mut crc, mut ends, mut end) = (crc32fast::Hasher::new(), Vec::new(), 0);
    for part in &PARTS {
        let path = segment.relative_path(part.clone());
        let bytes = files.open_read(&path).map_err(Error::other)?.read_bytes()?;
        out.write_all(&bytes)?;
        crc.update(&bytes);
        end += bytes.len() as u64;
        ends.extend(end.to_le_bytes());
    }
    out.write_all(&ends)?;
    crc.update(&ends);
    Ok(crc.finalize())
}

/// Opens a file that [`write`] made.
pub fn open(file: Arc<File>, length: u64, docs: u32) -> Result<tantivy::Segment> {
    let length = length as usize;
    let whole = FileSlice::new(Arc::new(Unmapped { file, length }));
    let mut ends = whole.slice_from_end(PARTS.len() * 8).read_bytes()?;
    let mut start = 0;
    let parts = PARTS.iter().map(|part| {
        let end = ends.read_u64() as usize;
        (
            part.to_string(),
            whole.slice(std::mem::replace(&mut start, end)..end),
        )
    });
    let index = tantivy::Index::open(Parts(parts.collect()))?;
    Ok(index.segment(index.new_segment_meta(SegmentId::generate_random(), docs)))
}

#[derive(Debug)]
struct Unmapped {
    file: Arc<File>,
    length: usize,
}

impl HasLen for Unmapped {
    fn len(&self) -> usize {
        self.length
    }
}

impl FileHandle for Unmapped {
    fn read_bytes(&self, range: Range<usize>) -> io::Result<OwnedBytes> {
        let mut bytes = vec![0; range.len()];
        self.file.read_exact_at(&mut bytes, range.start as u64)?;
        Ok(OwnedBytes::new(bytes))
    }
}

/// A read-only directory of one segment's parts, by their extensions.
#[derive(Clone, Debug)]
struct Parts(Arc<[(String, FileSlice)]>);

impl Directory for Parts {
    fn get_file_handle(&self, path: &Path) -> Result<Arc<dyn FileHandle>, OpenReadError> {
        let extension = path.extension().unwrap_or_default();
        match self.0.iter().find(|(name, _)| extension == name.as_str()) {
            Some((_, part)) => Ok(Arc::new(part.clone())),
            None => Err(OpenReadError::FileDoesNotExist(path.into())),
        }
    }

    fn exists(&self, path: &Path) -> Result<bool, OpenReadError> {
        Ok(self.get_file_handle(path).is_ok())
    }

    fn atomic_read(&self, path: &Path) -> Result<Vec<u8>, OpenReadError> {
        static META: LazyLock<Vec<u8>> = LazyLock::new(|| {
            serde_json::to_vec(&IndexMeta::with_schema(schema())).expect("a schema is plain data")
        });
        if path == Path::new("meta.json") {
            return Ok(META.clone());
        }
        Err(OpenReadError::FileDoesNotExist(path.into()))
    }

    fn delete(&self, path: &Path) -> Result<(), DeleteError> {
        Err(DeleteError::FileDoesNotExist(path.into()))
    }

    fn open_write(&self, path: &Path) -> Result<WritePtr, OpenWriteError> {
        Err(OpenWriteError::FileAlreadyExists(path.into()))
    }

    fn atomic_write(&self, _: &Path, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn sync_directory(&self) -> io::Result<()> {
        Ok(())
    }

    fn watch(&self, _: WatchCallback) -> tantivy::Result<WatchHandle> {
        Ok(WatchHandle::empty())
    }
}
