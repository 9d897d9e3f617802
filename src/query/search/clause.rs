//! Where does one phrase occur? Pieces are joined here, so all that follows speaks of whole files.

use super::languages::QueryLanguages;
use super::phrase::Phrase;
use super::punctuation;
use super::roles::Roles;
use super::word::Word;
use crate::extract::Role;
use crate::index::text::terms::Zone;
use crate::index::text::{Languages, Term};
use crate::index::{Owner, Shard, Snapshot};
use crate::query::Context;
use crate::{Error, ErrorKind, Result, parallel};

/// Fewer files than this are not worth waking another thread for.
pub const FILES_PER_TASK: usize = 32;

/// So many occurrences of a word in one piece are enough to choose its lines. All of them could take
/// twenty times the memory of the text.
const MAX_PER_PIECE: usize = 512;

/// Each occurrence of a phrase's rarest word is in memory while the other words are compared.
const MAX_PHRASE_STARTS: usize = 8_000_000;

/// The start of one match.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Occurrence {
    pub file: u32,
    pub zone: Zone,
    pub position: u32,
    /// Whose message it stands in.
    pub role: Option<Role>,
}

impl Occurrence {
    pub fn is_in_tool(&self) -> bool {
        self.role == Some(Role::Tool)
    }
}

/// How often something occurs in each zone of a file, and apart from that, in tools' calls and results.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Counts {
    zones: [u32; Zone::ALL.len()],
    pub in_tools: u32,
}

impl Counts {
    pub fn of(&self, zone: Zone) -> u32 {
        self.zones[zone as usize - 1]
    }

    pub fn is_only_in_tools(&self) -> bool {
        self.zones == [0; _]
    }

    fn add(&mut self, zone: Zone, role: Option<Role>, count: u32) {
        match role {
            Some(Role::Tool) => self.in_tools += count,
            _ => self.zones[zone as usize - 1] += count,
        }
    }
}

/// A phrase, looked up.
pub struct Clause<'a> {
    pub phrase: &'a Phrase,
    /// In whose messages it was looked for.
    pub roles: Roles,
    /// The files that have it, by rising id.
    pub files: Vec<(u32, Counts)>,
    /// How often the query asks for it.
    pub repeats: u32,
    found: Found<'a>,
}

enum Found<'a> {
    /// One word. Its positions are read only for the files that are shown.
    Word(Terms<'a>),
    Occurrences(Vec<Occurrence>),
}

/// The terms that one word of a query stands for.
struct Terms<'a>(Vec<WordTerm<'a>>);

struct WordTerm<'a> {
    snapshot: &'a Snapshot,
    shard: &'a Shard,
    zone: Zone,
    role: Option<Role>,
    term: Term,
    /// The languages in which it is a form of the word.
    languages: Languages,
}

impl WordTerm<'_> {
    /// The owner of a document, if the term counts in that file.
    fn owner(&self, doc: u32) -> Option<Owner> {
        let is_in_language = |owner: &Owner| {
            let file = self.snapshot.by_id(owner.entry);
            file.is_some_and(|file| file.languages.intersects(self.languages))
        };
        self.shard
            .owner(doc)
            .filter(|owner| self.languages == Languages::ALL || is_in_language(owner))
    }
}

impl<'a> Clause<'a> {
    pub fn find(
        phrase: &'a Phrase,
        roles: Roles,
        languages: QueryLanguages,
        context: &Context<'a>,
    ) -> Result<Self> {
        let ids = context.snapshot.id_limit();
        let mut words = Vec::new();
        for word in &phrase.words {
            context.cancel.check()?;
            let mut terms = Terms::find(word, phrase.zone, languages, context.snapshot)?;
            // `title:` says itself where its words stand.
            terms
                .0
                .retain(|term| phrase.zone.is_some() || roles.contains(term.role));
            words.push(terms);
        }
        if words.len() == 1 && phrase.literals.is_empty() {
            let word = words.remove(0);
            return Ok(Self {
                phrase,
                roles,
                repeats: 1,
                files: word.counts(ids)?,
                found: Found::Word(word),
            });
        }
        let occurrences = confirm(in_sequence(&words, context)?, phrase, context)?;
        let count = |in_file: &[Occurrence]| {
            let mut counts = Counts::default();
            in_file
                .iter()
                .for_each(|found| counts.add(found.zone, found.role, 1));
            (in_file[0].file, counts)
        };
        let files = occurrences
            .chunk_by(|a, b| a.file == b.file)
            .map(count)
            .collect();
        Ok(Self {
            phrase,
            roles,
            repeats: 1,
            files,
            found: Found::Occurrences(occurrences),
        })
    }

    /// Its occurrences in the files whose ids are marked, in order.
    pub fn occurrences(&self, wanted: &[bool]) -> Result<Vec<Occurrence>> {
        match &self.found {
            Found::Word(terms) => {
                let mut found = Vec::new();
                terms.each_occurrence(wanted, MAX_PER_PIECE, |it| found.push(it))?;
                Ok(in_order(found))
            }
            Found::Occurrences(all) => Ok(all
                .iter()
                .filter(|found| wanted[found.file as usize])
                .copied()
                .collect()),
        }
    }
}

impl<'a> Terms<'a> {
    fn find(
        word: &Word,
        zone: Option<Zone>,
        languages: QueryLanguages,
        snapshot: &'a Snapshot,
    ) -> Result<Self> {
        let mut patterns = vec![(Languages::ALL, word.patterns(languages.main()))];
        patterns.extend(
            languages
                .possible()
                .map(|it| (it.into(), word.inflections(it))),
        );
        patterns.retain(|(_, patterns)| !patterns.is_empty());
        let mut terms: Vec<WordTerm<'_>> = Vec::new();
        for shard in snapshot.shards() {
            let first = terms.len();
            for &(languages, ref patterns) in &patterns {
                let earlier = first..terms.len();
                let found = shard.segment.terms(patterns)?.into_iter();
                for (zone, role, term) in
                    found.filter(|(found, ..)| zone.is_none_or(|it| it == *found))
                {
                    match terms[earlier.clone()]
                        .iter_mut()
                        .find(|known| known.term == term)
                    {
                        Some(known) => known.languages = known.languages | languages,
                        None => terms.push(WordTerm {
                            snapshot,
                            shard,
                            zone,
                            role,
                            term,
                            languages,
                        }),
                    }
                }
            }
        }
        Ok(Self(terms))
    }

    fn counts(&self, ids: usize) -> Result<Vec<(u32, Counts)>> {
        let mut counts = vec![Counts::default(); ids];
        for found in &self.0 {
            found.shard.segment.frequencies(&found.term, |doc, count| {
                if let Some(owner) = found.owner(doc) {
                    counts[owner.entry as usize].add(found.zone, found.role, count);
                }
            })?;
        }
        Ok((0..)
            .zip(counts)
            .filter(|(_, counts)| *counts != Counts::default())
            .collect())
    }

    /// Visits up to `per_piece` occurrences in each piece of the `wanted` files, in sorted runs.
    fn each_occurrence(
        &self,
        wanted: &[bool],
        per_piece: usize,
        mut visit: impl FnMut(Occurrence),
    ) -> Result<()> {
        for term in &self.0 {
            let owner = |doc| term.owner(doc).filter(|owner| wanted[owner.entry as usize]);
            let (segment, zone) = (&term.shard.segment, term.zone);
            segment.positions(&term.term, owner, |owner, positions| {
                let start = if zone == Zone::Body {
                    owner.position
                } else {
                    0
                };
                for position in positions.iter().take(per_piece) {
                    visit(Occurrence {
                        file: owner.entry,
                        zone,
                        position: start + position,
                        role: term.role,
                    });
                }
            })?;
        }
        Ok(())
    }

    /// Visits where a phrase would start that has this word at `offset`.
    fn each_start(
        &self,
        offset: u32,
        wanted: &[bool],
        mut visit: impl FnMut(Occurrence),
    ) -> Result<()> {
        self.each_occurrence(wanted, usize::MAX, |found| {
            if let Some(position) = found.position.checked_sub(offset) {
                visit(Occurrence { position, ..found });
            }
        })
    }

    fn documents(&self) -> u64 {
        self.0
            .iter()
            .map(|found| u64::from(found.term.documents()))
            .sum()
    }
}

fn in_order(mut found: Vec<Occurrence>) -> Vec<Occurrence> {
    // It is made of sorted runs, which the stable sort merges.
    found.sort();
    found.dedup();
    found
}

/// Where the words follow one another. The rarest goes first, and narrows down the files for the next.
fn in_sequence(words: &[Terms<'_>], context: &Context<'_>) -> Result<Vec<Occurrence>> {
    let mut rarest_first: Vec<_> = (0_u32..).zip(words).collect();
    rarest_first.sort_by_key(|(_, word)| word.documents());
    let Some(((offset, rarest), others)) = rarest_first.split_first() else {
        return Ok(Vec::new());
    };
    let mut wanted = vec![true; context.snapshot.id_limit()];
    let mut starts = Vec::new();
    rarest.each_start(*offset, &wanted, |start| {
        if starts.len() <= MAX_PHRASE_STARTS {
            starts.push(start);
        }
    })?;
    if starts.len() > MAX_PHRASE_STARTS {
        let millions = MAX_PHRASE_STARTS / 1_000_000;
        let message = format!(
            "the rarest word of a phrase occurs over {millions} million times; \
             add a rarer one to it, or use grep"
        );
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    let mut starts = in_order(starts);
    for (offset, word) in others {
        context.cancel.check()?;
        if starts.is_empty() {
            break;
        }
        wanted.fill(false);
        for start in &starts {
            wanted[start.file as usize] = true;
        }
        let mut has_word = vec![false; starts.len()];
        word.each_start(*offset, &wanted, |start| {
            if let Ok(index) = starts.binary_search(&start) {
                has_word[index] = true;
            }
        })?;
        let mut has_word = has_word.into_iter();
        starts.retain(|_| has_word.next() == Some(true));
    }
    Ok(starts)
}

/// Keeps the occurrences that have the phrase's punctuation.
fn confirm(
    occurrences: Vec<Occurrence>,
    phrase: &Phrase,
    context: &Context<'_>,
) -> Result<Vec<Occurrence>> {
    if phrase.literals.is_empty() {
        return Ok(occurrences);
    }
    let in_file = |found: &&[Occurrence]| {
        context.cancel.check()?;
        let file = context
            .snapshot
            .by_id(found[0].file)
            .expect("a living document has a file");
        punctuation::confirm(file, found.to_vec(), phrase, context.snapshot)
    };
    let by_file: Vec<_> = occurrences.chunk_by(|a, b| a.file == b.file).collect();
    Ok(parallel::map(&by_file, FILES_PER_TASK, in_file)?.concat())
}
