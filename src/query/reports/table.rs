//! The rows of a statement as CSV, JSON lines or aligned columns.

use std::collections::HashSet;
use std::io::Write;

use bstr::ByteSlice;
use rusqlite::Row;
use rusqlite::types::ValueRef;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::escape::Escaped;
use crate::query::Format;
use crate::{Error, Result};

/// One long cell pushes the rest of its own row aside, and not every row.
const WIDEST_COLUMN: usize = 64;

const HEADER: anstyle::Style = anstyle::Style::new().bold();

/// An answer that is being collected in memory.
pub(super) struct Table {
    columns: usize,
    body: Body,
}

enum Body {
    Csv(Box<csv::Writer<Vec<u8>>>),
    /// With each column's name as a JSON string.
    Json(Vec<String>, Vec<u8>),
    /// Cells that end in `\n`, which none holds, and the width of each column.
    Aligned(String, Vec<usize>),
}

impl Table {
    pub fn new(names: &[&str], format: Format) -> Result<Self> {
        let body = match format {
            Format::Json => Body::Json(distinct_keys(names), Vec::new()),
            Format::Terminal => Body::Aligned(String::new(), vec![0; names.len()]),
            Format::Text | Format::Paths => {
                Body::Csv(Box::new(csv::Writer::from_writer(Vec::new())))
            }
        };
        let mut table = Self {
            columns: names.len(),
            body,
        };
        if format != Format::Json {
            table.append(names.iter().map(|&name| name.into()))?;
        }
        Ok(table)
    }

    pub fn push(&mut self, row: &Row<'_>) -> Result<()> {
        self.append((0..self.columns).map(|column| row.get_ref_unwrap(column)))
    }

    fn append<'a>(&mut self, cells: impl Iterator<Item = ValueRef<'a>>) -> Result<()> {
        match &mut self.body {
            Body::Csv(csv) => csv
                .write_record(cells.map(csv_cell))
                .map_err(Error::other)?,
            Body::Json(keys, out) => {
                for (index, (key, cell)) in keys.iter().zip(cells).enumerate() {
                    write!(
                        out,
                        "{}{key}:{}",
                        if index == 0 { '{' } else { ',' },
                        json_value(cell)
                    )?;
                }
                out.extend(b"}\n");
            }
            Body::Aligned(text, widths) => {
                for (width, cell) in widths.iter_mut().zip(cells) {
                    let cell = one_line(cell).replace('\t', " ");
                    *width = cell.width().min(WIDEST_COLUMN).max(*width);
                    text.extend([&cell, "\n"]);
                }
            }
        }
        Ok(())
    }

    /// About how large the answer is so far.
    pub fn bytes(&self) -> usize {
        match &self.body {
            Body::Csv(csv) => csv.get_ref().len(),
            Body::Json(_, out) => out.len(),
            Body::Aligned(text, _) => text.len(),
        }
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        let (text, widths) = match self.body {
            Body::Csv(csv) => return csv.into_inner().map_err(Error::other),
            Body::Json(_, out) => return Ok(out),
            Body::Aligned(text, widths) => (text, widths),
        };
        let mut out = Vec::new();
        for (index, cell) in text.split_terminator('\n').enumerate() {
            let style = if index < self.columns {
                HEADER
            } else {
                anstyle::Style::new()
            };
            write!(out, "{style}{cell}{style:#}")?;
            match index % self.columns {
                last if last + 1 == self.columns => writeln!(out)?,
                column => write!(
                    out,
                    "{:1$}",
                    "",
                    widths[column].saturating_sub(cell.width()) + 2
                )?,
            }
        }
        Ok(out)
    }
}

/// In a join, two columns often share a name. As keys of one object, the second would hide the first.
fn distinct_keys(names: &[&str]) -> Vec<String> {
    let mut taken = HashSet::new();
    let distinct = |name: &&str| {
        let mut key = name.to_string();
        for number in 2.. {
            if taken.insert(key.clone()) {
                break;
            }
            key = format!("{name}:{number}");
        }
        Value::from(key).to_string()
    };
    names.iter().map(distinct).collect()
}

fn json_value(cell: ValueRef<'_>) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) if number.is_finite() => number.into(),
        ValueRef::Text(text) => text.to_str_lossy().into(),
        ValueRef::Real(_) | ValueRef::Blob(_) => one_line(cell).into(),
    }
}

fn one_line(cell: ValueRef<'_>) -> String {
    match cell {
        ValueRef::Null => String::new(),
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Real(number) => format!("{number:?}"),
        ValueRef::Text(text) => Escaped(text).to_string(),
        ValueRef::Blob(bytes) => faster_hex::hex_string(bytes),
    }
}

/// Text keeps its line breaks, and gets a `'` where a spreadsheet would take it for a formula.
fn csv_cell(cell: ValueRef<'_>) -> String {
    let ValueRef::Text(text) = cell else {
        return one_line(cell);
    };
    let lines: Vec<_> = text
        .split_str("\n")
        .map(|line| Escaped(line).to_string())
        .collect();
    let text = lines.join("\n");
    let is_formula = text.starts_with('\t') || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}") } else { text }
}
