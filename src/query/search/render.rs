//! Writes a ranked list in each format.

use std::borrow::Cow;
use std::io::Write;

use bstr::ByteSlice;
use rusqlite::OptionalExtension;
use serde::Serialize;

use super::rank::Ranked;
use super::snippet::Snippet;
use crate::Result;
use crate::escape::Escaped;
use crate::index::Entry;
use crate::query::output::{ASIDE_COLOR, PATH_COLOR, append};
use crate::query::{Context, Format, Output};
use crate::workspace::ParserKind;

#[derive(Serialize)]
struct Row<'a> {
    rank: usize,
    score: f32,
    path: Cow<'a, str>,
    abs: Cow<'a, str>,
    title: Option<&'a str>,
    category: &'static str,
    kind: &'static str,
    total: usize,
    matches: Vec<Match>,
}

#[derive(Serialize)]
struct Match {
    line: u32,
    column: usize,
    text: String,
    heading: Option<String>,
}

/// A list that is being written.
pub struct List<'a, 'o> {
    context: &'a Context<'a>,
    out: &'a mut Output<'o>,
    written: usize,
    total: usize,
}

impl<'a, 'o> List<'a, 'o> {
    pub fn new(context: &'a Context<'a>, out: &'a mut Output<'o>, total: usize) -> Self {
        Self {
            context,
            out,
            written: 0,
            total,
        }
    }

    /// Writes the next file.
    pub fn write(&mut self, ranked: &Ranked<'_>, snippets: Vec<Snippet>) -> Result<()> {
        self.written += 1;
        let (mut text, path) = (Vec::new(), self.out.shown(&ranked.file.path));
        match self.out.format() {
            Format::Paths => text = [path, b"\n".into()].concat(),
            Format::Text => snippets
                .iter()
                .for_each(|snippet| snippet.hit().write_line(&mut text, &path)),
            Format::Json => self.json(&mut text, ranked, &snippets)?,
            Format::Terminal => self.group(&mut text, ranked.file, &path, snippets)?,
        }
        Ok(self.out.write_all(&text)?)
    }

    fn json(&self, text: &mut Vec<u8>, ranked: &Ranked<'_>, snippets: &[Snippet]) -> Result<()> {
        let file = ranked.file;
        let as_match = |snippet: &Snippet| {
            let heading = self.heading(file, snippet.line)?;
            Ok(Match {
                line: snippet.line,
                column: snippet.column,
                text: snippet.hit().shown_text(),
                heading,
            })
        };
        let absolute = self.out.absolute(&file.path);
        let row = Row {
            rank: self.written,
            score: ranked.score,
            path: file.path.as_bytes().to_str_lossy(),
            abs: absolute.to_string_lossy(),
            title: file.title.as_deref(),
            category: file.class.category.as_str(),
            kind: file.class.kind(),
            total: self.total,
            matches: snippets.iter().map(as_match).collect::<Result<_>>()?,
        };
        serde_json::to_writer(&mut *text, &row)?;
        text.push(b'\n');
        Ok(())
    }

    fn group(
        &self,
        text: &mut Vec<u8>,
        file: &Entry,
        path: &[u8],
        mut snippets: Vec<Snippet>,
    ) -> Result<()> {
        let gap = if self.written > 1 { "\n" } else { "" };
        let title = Escaped(file.title.as_deref().unwrap_or_default().as_bytes());
        append(
            text,
            format_args!(
                "{gap}{PATH_COLOR}{}{PATH_COLOR:#}  {title}\n",
                path.as_bstr()
            ),
        );
        snippets.sort_by_key(|snippet| snippet.line);
        let mut section = file.title.as_deref().map(String::from);
        for snippet in snippets {
            let heading = self.heading(file, snippet.line)?;
            if let Some(new) = heading.as_ref().filter(|_| heading != section) {
                append(
                    text,
                    format_args!(
                        "{ASIDE_COLOR}§ {}{ASIDE_COLOR:#}\n",
                        Escaped(new.as_bytes())
                    ),
                );
            }
            section = heading;
            snippet.hit().write_grouped(text);
        }
        Ok(())
    }

    /// The title of the section that holds a line.
    fn heading(&self, file: &Entry, line: u32) -> Result<Option<String>> {
        if file.class.parser != ParserKind::Markdown {
            return Ok(None);
        }
        let catalog = self.context.snapshot.catalog()?;
        let mut select = catalog.prepare_cached(
            "SELECT title FROM entry_sections
             WHERE entry = (SELECT id FROM entries WHERE path = ?) AND line <= ?
             ORDER BY ordinal DESC LIMIT 1",
        )?;
        Ok(select
            .query_row((&file.path, line), |row| row.get(0))
            .optional()?)
    }
}
