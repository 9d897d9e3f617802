//! Which records of a log did the user back out of?

use std::collections::HashMap;

use super::model::Place;

/// The records of a log as a tree. The current branch runs from its tip back through the parents.
#[derive(Default)]
pub struct Branches {
    /// For each record, its number and the index of its parent.
    nodes: Vec<(usize, Option<usize>)>,
    /// What a record follows if it names this id or key.
    parents: HashMap<String, Option<usize>>,
    /// What each prompt of the current branch follows.
    before_prompts: Vec<Option<usize>>,
    tip: Option<usize>,
}

impl Branches {
    /// Adds the record that has this number. Numbers must rise.
    pub fn add(&mut self, number: usize, place: Place) {
        let (index, tip) = (self.nodes.len(), self.tip);
        let parent = match place {
            Place::Outside => return,
            Place::Next => tip,
            Place::Node { id, parent } => {
                // Where the parent's line is damaged, the talk goes on from the line before.
                let parent = parent.and_then(|id| self.parents.get(&id).copied().unwrap_or(tip));
                self.parents.insert(id, Some(index));
                parent
            }
            Place::Marked(key) => {
                self.parents.entry(key).or_insert(tip);
                tip
            }
            Place::Rewind(key) => self.parents.get(&key).copied().unwrap_or(tip),
            Place::Retry(key) => *self.parents.entry(key).or_insert(tip),
            Place::Prompt => {
                self.before_prompts.push(tip);
                tip
            }
            Place::Undo(count) => {
                let kept = self.before_prompts.len().saturating_sub(count);
                self.before_prompts.drain(kept..).next().unwrap_or(tip)
            }
        };
        self.nodes.push((number, parent));
        self.tip = Some(index);
    }

    /// The numbers of the records that are off the current branch, in order.
    pub fn abandoned(&self) -> Vec<usize> {
        let mut current = self.tip;
        let mut abandoned = Vec::new();
        for (index, &(number, parent)) in self.nodes.iter().enumerate().rev() {
            if current == Some(index) {
                current = parent;
            } else {
                abandoned.push(number);
            }
        }
        abandoned.reverse();
        abandoned
    }
}
