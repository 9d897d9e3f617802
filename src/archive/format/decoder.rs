//! Turns a blob's stored bytes into its content, and verifies that content against the blob's row.

use parking_lot::Mutex;
use zstd::zstd_safe::{self, DCtx, InBuffer, OutBuffer, ResetDirective};

use super::limits;
use super::rows::BlobRow;
use crate::Hasher;
use crate::archive::defect::{Checked, Defect, Fault, Locate, require};

/// Receives content piece by piece.
pub type Sink<'a> = dyn FnMut(&[u8]) -> Result<(), Fault> + 'a;

/// All that `stream` passes to its sink, in one piece.
pub fn gather(stream: impl FnOnce(&mut Sink<'_>) -> Result<(), Fault>) -> Result<Vec<u8>, Fault> {
    let mut content = Vec::new();
    stream(&mut |piece| {
        content.extend_from_slice(piece);
        Ok(())
    })?;
    Ok(content)
}

/// Setting up a zstd context costs more than decoding a small blob, so a few are kept.
static IDLE: Mutex<Vec<Zstd>> = Mutex::new(Vec::new());
const MAX_IDLE: usize = 4;

/// Takes the stored bytes in order. The first piece must hold all of a zstd frame's header.
pub struct Decoder {
    row: BlobRow,
    /// `None` if the caller vouches for the bytes.
    hasher: Option<Hasher>,
    produced: u64,
    zstd: Option<Zstd>,
    frame_ended: bool,
}

struct Zstd {
    context: DCtx<'static>,
    output: Vec<u8>,
}

impl Decoder {
    pub fn new(row: &BlobRow) -> Self {
        Self {
            hasher: Some(Hasher::default()),
            ..Self::without_digest(row)
        }
    }

    /// For a caller who knows in another way that the stored bytes match the digest.
    pub fn without_digest(row: &BlobRow) -> Self {
        Self {
            row: *row,
            hasher: None,
            produced: 0,
            zstd: None,
            frame_ended: false,
        }
    }

    /// Passes what `stored` decodes to on to `sink`. It is unverified until [`Decoder::finish`].
    pub fn feed(&mut self, stored: &[u8], sink: &mut Sink<'_>) -> Result<(), Fault> {
        if !self.row.is_compressed() {
            self.hasher
                .iter_mut()
                .for_each(|hasher| hasher.update(stored));
            self.produced += stored.len() as u64;
            return sink(stored);
        }
        let mut input = InBuffer::around(stored);
        loop {
            let row = self.row;
            let (content, drained) = self.inflate(&mut input).within(|| row)?;
            sink(content)?;
            if drained {
                return Ok(());
            }
        }
    }

    /// Decodes one buffer's worth, and tells whether that was all that `input` gives.
    fn inflate(&mut self, input: &mut InBuffer<'_>) -> Checked<(&[u8], bool)> {
        let size = self.row.size;
        if self.zstd.is_none() {
            check_frame_header(input.src, size)?;
        }
        require!(!self.frame_ended, "has bytes after its zstd frame");
        let Zstd { context, output } = self.zstd.get_or_insert_with(|| {
            IDLE.lock().pop().unwrap_or_else(|| Zstd {
                context: DCtx::create(),
                output: vec![0; 256 << 10],
            })
        });
        let mut out = OutBuffer::around(&mut output[..]);
        let wanted = context.decompress_stream(&mut out, input).map_err(|code| {
            let cause = zstd_safe::get_error_name(code);
            Defect::invalid(format_args!("is not a valid zstd frame: {cause}"))
        })?;
        let length = out.pos();
        self.frame_ended = wanted == 0;
        self.produced += length as u64;
        require!(self.produced <= size, "decodes to more than {size} bytes");
        self.hasher
            .iter_mut()
            .for_each(|hasher| hasher.update(&output[..length]));
        let drained = input.pos() == input.src.len() && (self.frame_ended || length < output.len());
        Ok((&output[..length], drained))
    }

    /// Succeeds if all that was fed makes exactly the content that the row names.
    pub fn finish(self) -> Checked {
        let row = self.row;
        self.verify().within(|| row)
    }

    fn verify(self) -> Checked {
        let (size, produced) = (self.row.size, self.produced);
        if let Some(mut zstd) = self.zstd {
            require!(self.frame_ended, "ends inside its zstd frame");
            let mut idle = IDLE.lock();
            if idle.len() < MAX_IDLE && zstd.context.reset(ResetDirective::SessionOnly).is_ok() {
                idle.push(zstd);
            }
        }
        require!(produced == size, "decodes to {produced} bytes, not {size}");
        require!(
            self.hasher
                .is_none_or(|hasher| hasher.finish() == self.row.digest),
            "its content does not match its digest"
        );
        Ok(())
    }
}

/// Applies what the format demands beyond RFC 8878 (section 3.1.1.1), before zstd allocates.
fn check_frame_header(frame: &[u8], size: u64) -> Checked {
    let [0x28, 0xb5, 0x2f, 0xfd, descriptor, next, ..] = *frame else {
        return Err(Defect::invalid("does not start with a zstd frame"));
    };
    let declared = zstd_safe::get_frame_content_size(frame).ok().flatten();
    let single_segment = descriptor & 0x20 != 0;
    let base = 1_u64 << (10 + (next >> 3));
    limits::WINDOW.check(match single_segment {
        true => declared.unwrap_or(0),
        false => base + base / 8 * u64::from(next & 7),
    })?;
    require!(
        zstd_safe::get_dict_id_from_frame(frame).is_none(),
        "needs a zstd dictionary"
    );
    require!(
        declared.is_none_or(|declared| declared == size),
        "its zstd frame declares another size than {size}"
    );
    Ok(())
}
