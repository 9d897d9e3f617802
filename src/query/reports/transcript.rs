//! A Pi session file, as its current branch and the abandoned ones.

use std::collections::HashMap;

use bstr::ByteSlice;
use serde::Deserialize;

use super::views;
use crate::extract::session;
use crate::index::Entry;
use crate::query::Context;
use crate::{Error, RelPath, Result};

/// A session, which is read as it is passed on.
pub struct Transcript<'a> {
    file: &'a Entry,
    context: &'a Context<'a>,
    abandoned: Vec<u64>,
}

impl<'a> Transcript<'a> {
    pub(super) fn read(path: &RelPath, context: &'a Context<'a>) -> Result<Self> {
        let file = context.snapshot.entry(path).ok_or_else(Error::not_found)?;
        let abandoned = abandoned_lines(file, context)?;
        Ok(Self {
            file,
            context,
            abandoned,
        })
    }

    /// The session's file.
    pub fn path(&self) -> &RelPath {
        &self.file.path
    }

    /// Its title.
    pub fn title(&self) -> &[u8] {
        views::title(self.file)
    }

    /// Whether any record is off the current branch.
    pub fn has_abandoned(&self) -> bool {
        !self.abandoned.is_empty()
    }

    /// Passes on the records that are `abandoned`, or those that are not, with their lines.
    pub fn each_record(
        &self,
        abandoned: bool,
        mut take: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        each_line(self.file, self.context, |line, text| {
            if self.abandoned.binary_search(&line).is_ok() == abandoned {
                take(line, text)?;
            }
            Ok(())
        })
    }
}

/// Passes on the lines that are not blank, with their numbers.
fn each_line(
    file: &Entry,
    context: &Context<'_>,
    mut take: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    for piece in context.snapshot.text(file) {
        context.cancel.check()?;
        let piece = piece?;
        for (line, text) in (piece.first_line..).zip(piece.bytes().lines()) {
            if !text.trim_ascii().is_empty() {
                take(line, text)?;
            }
        }
    }
    Ok(())
}

/// The lines form a tree, whose current branch runs from the last one back through its parents.
/// This gives the others, in order.
fn abandoned_lines(file: &Entry, context: &Context<'_>) -> Result<Vec<u64>> {
    #[derive(Deserialize)]
    struct Node {
        id: String,
        // Unlike a null one, a missing parent means that the line is no part of the tree.
        #[serde(rename = "parentId", deserialize_with = "Option::deserialize")]
        parent: Option<String>,
    }

    // For each node, its line and the index of its parent.
    let mut nodes: Vec<(u64, Option<usize>)> = Vec::new();
    let mut indexes = HashMap::new();
    each_line(file, context, |line, text| {
        if let Ok(Node { id, parent }) = session::parse_line(text) {
            // Where the parent's line is damaged, the talk goes on from the line before.
            let parent =
                parent.and_then(|id| indexes.get(&id).copied().or(nodes.len().checked_sub(1)));
            indexes.insert(id, nodes.len());
            nodes.push((line, parent));
        }
        Ok(())
    })?;
    let mut current = nodes.len().checked_sub(1);
    let mut abandoned = Vec::new();
    for (index, &(line, parent)) in nodes.iter().enumerate().rev() {
        if current == Some(index) {
            current = parent;
        } else {
            abandoned.push(line);
        }
    }
    abandoned.reverse();
    Ok(abandoned)
}
