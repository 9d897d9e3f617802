//! The rows of a statement, in the compact form in which its worker sends them.

use std::io::Write;

use rusqlite::types::ValueRef;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Error, Result};

/// One value of a row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cell<'a> {
    /// `NULL`.
    Null,
    /// A whole number.
    Integer(i64),
    /// Any other number.
    Real(f64),
    /// Text, which need not be UTF-8.
    Text(#[serde(serialize_with = "as_bytes")] &'a [u8]),
    /// Bytes.
    Blob(#[serde(serialize_with = "as_bytes")] &'a [u8]),
}

/// By default serde would write a slice one byte at a time.
fn as_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl<'a> From<ValueRef<'a>> for Cell<'a> {
    fn from(value: ValueRef<'a>) -> Self {
        match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Real(number) => Self::Real(number),
            ValueRef::Text(text) => Self::Text(text),
            ValueRef::Blob(bytes) => Self::Blob(bytes),
        }
    }
}

/// The rows of a statement.
pub struct Table {
    /// The names of the columns. There is at least one.
    pub columns: Vec<String>,
    cells: Vec<u8>,
}

impl Table {
    /// Each row, in order.
    pub fn rows(&self) -> impl Iterator<Item = Vec<Cell<'_>>> {
        let mut rest = &self.cells[..];
        let mut next_cell = move || {
            let cell;
            (cell, rest) = postcard::take_from_bytes(rest).ok()?;
            Some(cell)
        };
        std::iter::from_fn(move || self.columns.iter().map(|_| next_cell()).collect())
    }

    pub(super) fn new(columns: Vec<String>) -> Self {
        let cells = Vec::new();
        Self { columns, cells }
    }

    /// Adds the next cell, and gives the size of all so far.
    pub(super) fn push(&mut self, cell: Cell<'_>) -> Result<usize> {
        postcard::to_extend(&cell, &mut self.cells).map_err(Error::other)?;
        Ok(self.cells.len())
    }

    /// Writes the error, or else the names of the columns and then the cells.
    pub(super) fn encode(table: Result<Self>, out: &mut impl Write) -> Result<()> {
        let head = table.as_ref().map(|table| &table.columns);
        out.write_all(&postcard::to_vec(&head).map_err(Error::other)?)?;
        out.write_all(table.as_ref().map_or(&[], |table| &table.cells))?;
        Ok(out.flush()?)
    }

    pub(super) fn decode(mut bytes: Vec<u8>) -> Result<Self> {
        let (head, cells): (Result<_>, _) =
            postcard::take_from_bytes(&bytes).map_err(Error::other)?;
        let head_length = bytes.len() - cells.len();
        bytes.drain(..head_length);
        head.map(|columns| Self {
            columns,
            cells: bytes,
        })
    }
}
