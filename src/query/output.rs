//! Writes hits and notes in the form that was asked for.

use std::ffi::OsStr;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anstyle::AnsiColor;
use serde_json::json;

use super::{Format, Outcome, Style};
use crate::escape::Escaped;
use crate::{RelPath, Result};

/// A longer line is cut around its match.
const MAX_LINE: usize = 512;

/// How much of a cut line is kept before the match.
const LEAD: usize = 120;

pub const PATH_COLOR: anstyle::Style = AnsiColor::Magenta.on_default();
pub const LINE_COLOR: anstyle::Style = AnsiColor::Green.on_default();
pub const MATCH_COLOR: anstyle::Style = AnsiColor::Red.on_default().bold();
pub const ASIDE_COLOR: anstyle::Style = anstyle::Style::new().dimmed();

/// One line of a file, with the ranges in it that matched.
pub struct Hit<'a> {
    /// Counted from 1.
    pub line: u64,
    /// The byte of the file's line at which the match starts, counted from 1.
    pub column: usize,
    /// The whole line, without its ending.
    pub text: &'a [u8],
    /// Where that match starts in `text`.
    pub offset: usize,
    /// In order. Only a terminal needs them.
    pub matches: &'a [Range<usize>],
}

impl Hit<'_> {
    /// The part of the line that is shown, cut between characters.
    fn window(&self) -> Range<usize> {
        let length = self.text.len();
        if length <= MAX_LINE {
            return 0..length;
        }
        let boundary = |at: usize| {
            let is_inside_char =
                |at: &usize| self.text.get(*at).is_some_and(|byte| byte & 0xc0 == 0x80);
            (at.saturating_sub(3)..=at)
                .rev()
                .find(|at| !is_inside_char(at))
                .unwrap_or(at)
        };
        let start = self.offset.saturating_sub(LEAD).min(length - MAX_LINE);
        boundary(start)..boundary(start + MAX_LINE)
    }

    /// Writes the shown part of the line, passing its stretches through `write`.
    fn write_text(&self, out: &mut Vec<u8>, colored: bool, write: fn(&mut Vec<u8>, &[u8])) {
        let window = self.window();
        out.extend(if window.start > 0 { "…" } else { "" }.as_bytes());
        let mut at = window.start;
        for found in self.matches.iter().filter(|_| colored) {
            let (start, end) = (
                found.start.clamp(at, window.end),
                found.end.clamp(at, window.end),
            );
            if start < end {
                write(out, &self.text[at..start]);
                append(out, format_args!("{MATCH_COLOR}"));
                write(out, &self.text[start..end]);
                append(out, format_args!("{MATCH_COLOR:#}"));
                at = end;
            }
        }
        write(out, &self.text[at..window.end]);
        out.extend(
            if window.end < self.text.len() {
                "…"
            } else {
                ""
            }
            .as_bytes(),
        );
    }

    /// The shown part of the line, for JSON.
    pub fn shown_text(&self) -> String {
        let mut text = Vec::new();
        self.write_text(&mut text, false, Vec::extend_from_slice);
        String::from_utf8_lossy(&text).into_owned()
    }

    /// Appends `path:line:column:text`.
    pub fn write_line(&self, out: &mut Vec<u8>, shown_path: &[u8]) {
        out.extend_from_slice(shown_path);
        append(out, format_args!(":{}:{}:", self.line, self.column));
        self.write_text(out, false, escape_into);
        out.push(b'\n');
    }

    /// Appends the line as it stands below its file's name on a terminal.
    pub fn write_grouped(&self, out: &mut Vec<u8>) {
        append(
            out,
            format_args!("{LINE_COLOR}{}{LINE_COLOR:#}:", self.line),
        );
        self.write_text(out, true, escape_into);
        out.push(b'\n');
    }
}

/// Formats into memory, which cannot fail.
pub fn append(out: &mut Vec<u8>, text: std::fmt::Arguments<'_>) {
    out.write_fmt(text).expect("writing to memory cannot fail");
}

fn escape_into(out: &mut Vec<u8>, text: &[u8]) {
    // No early exit, so that this is vectorised.
    if text.iter().fold(true, |plain, byte| {
        plain & matches!(byte, b' '..=b'~' | b'\t')
    }) {
        return out.extend_from_slice(text);
    }
    append(out, format_args!("{}", Escaped(text)));
}

/// Turns paths in the source into those that the reader can open.
#[derive(Clone)]
pub struct Paths<'a> {
    style: &'a Style,
    /// The root as it is shown, if no path needs more care than being appended to it.
    prefix: Option<PathBuf>,
}

impl<'a> Paths<'a> {
    fn new(style: &'a Style) -> Self {
        let root = Path::new(&style.root);
        let prefix = match style.cwd.as_deref().map(Path::new) {
            None => Some(root.into()),
            Some(cwd) if cwd != root && cwd.starts_with(root) => None,
            Some(cwd) => pathdiff::diff_paths(root, cwd),
        };
        Self { style, prefix }
    }

    /// The absolute path of `path`.
    pub fn absolute(&self, path: &RelPath) -> PathBuf {
        Path::new(&self.style.root).join(path.as_path())
    }

    /// `path` as one line. Bytes that are not UTF-8 stay, but on a terminal, so that it opens.
    pub fn shown(&self, path: &RelPath) -> Vec<u8> {
        let shown = match (&self.prefix, &self.style.cwd) {
            (Some(prefix), _) => prefix.join(path.as_path()),
            (None, cwd) => {
                let cwd = cwd.as_deref().unwrap_or(OsStr::from_bytes(b"/"));
                pathdiff::diff_paths(self.absolute(path), cwd)
                    .unwrap_or_else(|| self.absolute(path))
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
    notes: Vec<String>,
    gaps: Vec<String>,
}

impl<'a> Output<'a> {
    pub(super) fn new(out: &'a mut dyn Write, style: &'a Style) -> Self {
        Self {
            out: BufWriter::with_capacity(64 << 10, out),
            paths: Paths::new(style),
            notes: Vec::new(),
            gaps: Vec::new(),
        }
    }

    /// The shape that was asked for.
    pub fn format(&self) -> Format {
        self.paths.style.format
    }

    /// How paths are shown.
    pub fn paths(&self) -> &Paths<'a> {
        &self.paths
    }

    /// `path` as the reader is to see it, on one line.
    pub fn shown(&self, path: &RelPath) -> Vec<u8> {
        self.paths.shown(path)
    }

    /// The absolute path at which the reader sees `path`.
    pub fn absolute(&self, path: &RelPath) -> PathBuf {
        self.paths.absolute(path)
    }

    /// Writes `path:line:column:text`. Lines and columns count from 1.
    pub fn hit(&mut self, path: &RelPath, line: u64, column: usize, text: &[u8]) -> Result<()> {
        let mut rendered = Vec::new();
        let hit = Hit {
            line,
            column,
            text,
            offset: column.saturating_sub(1),
            matches: &[],
        };
        hit.write_line(&mut rendered, &self.shown(path));
        Ok(self.write_all(&rendered)?)
    }

    /// Adds a remark: a last line starting with `#` in a virtual file, stderr on the command line.
    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// Says why the answer may lack something. No format leaves this out.
    pub fn note_gaps(&mut self, gaps: impl IntoIterator<Item = String>) {
        self.gaps.extend(gaps);
    }

    pub(super) fn finish(mut self, mut outcome: Outcome) -> Result<Outcome> {
        let gaps = self.gaps.iter().map(|gap| format!("incomplete: {gap}"));
        let notes = gaps.chain(self.notes);
        match (&self.paths.style.cwd, self.paths.style.format) {
            (None, Format::Text) => {
                for note in notes {
                    writeln!(self.out, "# {}", Escaped(note.as_bytes()))?;
                }
            }
            (None, Format::Json) if !self.gaps.is_empty() => {
                writeln!(self.out, "{}", json!({"incomplete": self.gaps}))?;
            }
            _ => outcome.notes.extend(notes),
        }
        self.out.flush()?;
        Ok(outcome)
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
