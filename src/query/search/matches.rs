//! Which files does a query match?

use rustc_hash::FxHashMap;

use super::clause::Clause;
use super::languages::QueryLanguages;
use super::parse::{Expr, Query};
use super::roles::Roles;
use crate::Result;
use crate::query::Context;

/// The files that match, and what made them.
pub struct Matches<'a> {
    /// By id.
    pub is_match: Vec<bool>,
    /// Each distinct phrase that is asked for, in the query's order.
    pub clauses: Vec<Clause<'a>>,
    /// The query's supporting phrases.
    pub supporting: Vec<Clause<'a>>,
    /// The lines of tags, tasks and links that filters asked for, by file.
    pub filter_lines: FxHashMap<u32, Vec<u32>>,
    /// Remarks on filters that name nothing.
    pub hints: Vec<String>,
    /// Why filters may have left out files that should pass.
    pub gaps: Vec<String>,
    languages: QueryLanguages,
}

impl<'a> Matches<'a> {
    pub fn find(query: &'a Query, context: &Context<'a>) -> Result<Self> {
        let mut matches = Self::of_expr(&query.expr, query.languages, context)?;
        let find = |phrase| Clause::find(phrase, query.expr.roles(), query.languages, context);
        matches.supporting = query.supporting.iter().map(find).collect::<Result<_>>()?;
        Ok(matches)
    }

    pub fn of_expr(
        expr: &'a Expr,
        languages: QueryLanguages,
        context: &Context<'a>,
    ) -> Result<Self> {
        let mut matches = Self {
            is_match: Vec::new(),
            clauses: Vec::new(),
            supporting: Vec::new(),
            filter_lines: FxHashMap::default(),
            hints: Vec::new(),
            gaps: Vec::new(),
            languages,
        };
        matches.is_match = matches.evaluate(expr, true, Roles::ANY, context)?;
        Ok(matches)
    }

    /// All that adds to a score.
    pub fn scoring(&self) -> impl Iterator<Item = &Clause<'a>> {
        self.clauses.iter().chain(&self.supporting)
    }

    /// The ids of the matching files.
    pub fn ids(&self) -> impl Iterator<Item = u32> {
        (0..)
            .zip(&self.is_match)
            .filter_map(|(id, is_match)| is_match.then_some(id))
    }

    fn evaluate(
        &mut self,
        expr: &'a Expr,
        wanted: bool,
        roles: Roles,
        context: &Context<'a>,
    ) -> Result<Vec<bool>> {
        let snapshot = context.snapshot;
        let mut set = vec![false; snapshot.id_limit()];
        let mut add = |id: u32| set[id as usize] = true;
        match expr {
            Expr::Text(phrase) => {
                match self
                    .clauses
                    .iter_mut()
                    .find(|clause| clause.phrase == phrase && clause.roles == roles)
                {
                    Some(known) => {
                        known.repeats += u32::from(wanted);
                        known.files.iter().for_each(|&(id, _)| add(id));
                    }
                    None => {
                        let clause = Clause::find(phrase, roles, self.languages, context)?;
                        clause.files.iter().for_each(|&(id, _)| add(id));
                        self.clauses.extend(wanted.then_some(clause));
                    }
                }
            }
            Expr::Filter(filter) => {
                let passed = filter.files(context, &mut self.gaps)?;
                if passed.is_empty() {
                    self.hints.extend(filter.hint(context));
                }
                for (id, line) in passed {
                    add(id);
                    if let Some(line) = line.filter(|_| wanted) {
                        self.filter_lines.entry(id).or_default().push(line);
                    }
                }
            }
            // `-role:tool` excludes words, and not the files that have such words.
            Expr::Not(_) if let Some(roles) = expr.as_roles() => {
                let files = snapshot.files().filter(|file| roles.can_be_in(file));
                files.for_each(|file| add(file.id));
            }
            Expr::Not(excluded) => {
                let excluded = self.evaluate(excluded, !wanted, roles, context)?;
                snapshot
                    .files()
                    .filter(|file| !excluded[file.id as usize])
                    .for_each(|file| add(file.id));
            }
            Expr::All(parts) => {
                let Some((first, rest)) = parts.split_first() else {
                    snapshot.files().for_each(|file| add(file.id));
                    return Ok(set);
                };
                let roles = roles.within(parts);
                set = self.evaluate(first, wanted, roles, context)?;
                for part in rest {
                    set.iter_mut()
                        .zip(self.evaluate(part, wanted, roles, context)?)
                        .for_each(|(all, one)| *all &= one);
                }
            }
            Expr::Any(parts) => {
                for part in parts {
                    set.iter_mut()
                        .zip(self.evaluate(part, wanted, roles, context)?)
                        .for_each(|(any, one)| *any |= one);
                }
            }
        }
        Ok(set)
    }
}
