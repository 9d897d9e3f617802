//! The rows of a statement as CSV, JSON lines or aligned columns.

use std::collections::HashSet;
use std::io::Write;

use bstr::ByteSlice;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::{Format, Output};
use crate::Result;
use crate::escape::Escaped;
use crate::query::reports::{Cell, Table};

/// One long cell pushes the rest of its own row aside, and not every row.
const WIDEST_COLUMN: usize = 64;

const HEADER: anstyle::Style = anstyle::Style::new().bold();

pub fn write(table: &Table, out: &mut Output<'_>) -> Result<()> {
    match out.format() {
        Format::Json => write_json(table, out),
        Format::Terminal => write_aligned(table, out),
        Format::Text | Format::Paths => write_csv(table, out),
    }
}

fn header_and_rows(table: &Table) -> impl Iterator<Item = Vec<Cell<'_>>> {
    let header = table.columns.iter().map(|name| Cell::Text(name.as_bytes()));
    std::iter::once(header.collect()).chain(table.rows())
}

fn write_csv(table: &Table, out: &mut Output<'_>) -> Result<()> {
    let mut csv = csv::Writer::from_writer(out);
    for row in header_and_rows(table) {
        let written = csv.write_record(row.into_iter().map(csv_cell));
        // A closed pipe or a full file must keep its kind.
        written.map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error.into(),
            other => crate::Error::other(format!("{other:?}")),
        })?;
    }
    Ok(csv.flush()?)
}

fn write_json(table: &Table, out: &mut Output<'_>) -> Result<()> {
    let keys = distinct_keys(&table.columns);
    for row in table.rows() {
        for (index, (key, cell)) in keys.iter().zip(row).enumerate() {
            let before = if index == 0 { '{' } else { ',' };
            write!(out, "{before}{key}:{}", json_value(cell))?;
        }
        writeln!(out, "}}")?;
    }
    Ok(())
}

fn write_aligned(table: &Table, out: &mut Output<'_>) -> Result<()> {
    let text = |cell| one_line(cell).replace('\t', " ");
    let mut widths = vec![0; table.columns.len()];
    for row in header_and_rows(table) {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = text(cell).width().min(WIDEST_COLUMN).max(*width);
        }
    }
    let mut style = HEADER;
    for row in header_and_rows(table) {
        let mut padding = 0;
        for (width, cell) in widths.iter().zip(row.into_iter().map(text)) {
            write!(out, "{:padding$}{style}{cell}{style:#}", "")?;
            padding = width.saturating_sub(cell.width()) + 2;
        }
        writeln!(out)?;
        style = anstyle::Style::new();
    }
    Ok(())
}

/// In a join, two columns often share a name. As keys of one object, the second would hide the first.
fn distinct_keys(names: &[String]) -> Vec<String> {
    let mut taken = HashSet::new();
    let distinct = |name: &String| {
        let mut key = name.clone();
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

fn json_value(cell: Cell<'_>) -> Value {
    match cell {
        Cell::Null => Value::Null,
        Cell::Integer(number) => number.into(),
        Cell::Real(number) if number.is_finite() => number.into(),
        Cell::Text(text) => text.to_str_lossy().into(),
        Cell::Real(_) | Cell::Blob(_) => one_line(cell).into(),
    }
}

fn one_line(cell: Cell<'_>) -> String {
    match cell {
        Cell::Null => String::new(),
        Cell::Integer(number) => number.to_string(),
        Cell::Real(number) => format!("{number:?}"),
        Cell::Text(text) => Escaped(text).to_string(),
        Cell::Blob(bytes) => faster_hex::hex_string(bytes),
    }
}

/// Text keeps its line breaks, and gets a `'` where a spreadsheet would take it for a formula.
fn csv_cell(cell: Cell<'_>) -> String {
    let Cell::Text(text) = cell else {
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
