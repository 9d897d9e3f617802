//! Where an answer goes, and what all answers share: paths and notes.

use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::{Format, Style};
use crate::escape::Escaped;
use crate::query::Notes;
use crate::{RelPath, Result};

/// Formats into memory, which cannot fail.
pub fn append(out: &mut Vec<u8>, text: std::fmt::Arguments<'_>) {
    out.write_fmt(text).expect("writing to memory cannot fail");
}

pub fn escape_into(out: &mut Vec<u8>, text: &[u8]) {
    // No early exit, so that this is vectorised.
    if text.iter().fold(true, |plain, byte| {
        plain & matches!(byte, b' '..=b'~' | b'\t')
    }) {
        return out.extend_from_slice(text);
    }
    append(out, format_args!("{}", Escaped(text)));
}

/// Turns paths in the sources into those that the reader can open.
#[derive(Clone)]
pub struct Paths<'a> {
    style: &'a Style,
    /// Each root as it is shown, if no path needs more care than being appended to it.
    prefixes: Vec<Option<PathBuf>>,
}

impl<'a> Paths<'a> {
    fn new(style: &'a Style) -> Self {
        let prefix = |root: &Path| match style.cwd.as_deref().map(Path::new) {
            None => Some(root.into()),
            Some(cwd) if cwd != root && cwd.starts_with(root) => None,
            Some(cwd) => pathdiff::diff_paths(root, cwd),
        };
        let prefixes = style.roots.iter().map(Path::new).map(prefix).collect();
        Self { style, prefixes }
    }

    /// The absolute path at which the reader sees `path`.
    pub fn absolute(&self, source: usize, path: &RelPath) -> PathBuf {
        Path::new(&self.style.roots[source]).join(path.as_path())
    }

    /// `path` as one line. Bytes that are not UTF-8 stay, so that it opens, except on a terminal.
    pub fn shown(&self, source: usize, path: &RelPath) -> Vec<u8> {
        let shown = match &self.prefixes[source] {
            Some(prefix) => prefix.join(path.as_path()),
            None => {
                let (absolute, cwd) = (self.absolute(source, path), self.style.cwd.as_ref());
                cwd.and_then(|cwd| pathdiff::diff_paths(&absolute, cwd))
                    .unwrap_or(absolute)
            }
        };
        let mut line = Vec::new();
        for chunk in shown.into_os_string().into_vec().utf8_chunks() {
            escape_into(&mut line, chunk.valid().as_bytes());
            match self.style.format {
                Format::Terminal => escape_into(&mut line, chunk.invalid()),
                _ => line.extend(chunk.invalid()),
            }
        }
        line
    }
}

/// Where an answer goes.
pub struct Output<'a> {
    out: BufWriter<&'a mut dyn Write>,
    paths: Paths<'a>,
}

impl<'a> Output<'a> {
    pub fn new(out: &'a mut dyn Write, style: &'a Style) -> Self {
        Self {
            out: BufWriter::with_capacity(64 << 10, out),
            paths: Paths::new(style),
        }
    }

    pub fn format(&self) -> Format {
        self.paths.style.format
    }

    /// Whether this is a virtual file, which has no stderr for its notes.
    pub fn is_virtual(&self) -> bool {
        self.paths.style.cwd.is_none()
    }

    pub fn paths(&self) -> &Paths<'a> {
        &self.paths
    }

    /// Ends a virtual file with the notes that its format can hold. Returns those that are left
    /// for stderr.
    pub fn finish(mut self, notes: Notes) -> Result<Vec<String>> {
        let gaps = notes.gaps.iter().map(|gap| format!("incomplete: {gap}"));
        let lines = gaps.chain(notes.remarks);
        let mut left = Vec::new();
        match (&self.paths.style.cwd, self.format()) {
            (None, Format::Text) => {
                for line in lines {
                    writeln!(self.out, "# {}", Escaped(line.as_bytes()))?;
                }
            }
            (None, Format::Json) if !notes.gaps.is_empty() => {
                writeln!(self.out, "{}", json!({"incomplete": notes.gaps}))?;
            }
            _ => left.extend(lines),
        }
        self.out.flush()?;
        Ok(left)
    }
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
