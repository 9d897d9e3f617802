//! How much may be said, and which passages fit in that?

use super::{Excerpt, Results};

/// In tokens.
const DEFAULT_BUDGET: usize = 1000;

/// A larger budget, or 0, stands for this.
const MAX_BUDGET: usize = 250_000;

const BYTES_PER_TOKEN: usize = 4;

/// Once this many better passages have not fitted, a worse one is not worth its bytes.
pub(super) const MAX_LEFT_OUT: usize = 3;

/// The question without `budget:N`, and the budget in bytes. `given` wins over the question's.
pub(super) fn take_from(question: &str, given: Option<usize>) -> (String, usize) {
    let (mut words, mut tokens) = (Vec::new(), DEFAULT_BUDGET);
    for word in question.split_whitespace() {
        let number = word.strip_prefix("budget:").unwrap_or_default();
        if !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit()) {
            tokens = number.parse().unwrap_or(MAX_BUDGET);
        } else {
            words.push(word);
        }
    }
    let tokens = match given.unwrap_or(tokens) {
        0 | MAX_BUDGET.. => MAX_BUDGET,
        tokens => tokens,
    };
    (words.join(" "), tokens * BYTES_PER_TOKEN)
}

/// What an answer shows, and what it has no room for. Both are best first.
pub struct Selection<'r, 'a> {
    /// Passages that touch are joined, at the place of the best of them.
    pub shown: Vec<Excerpt<'a>>,
    /// The next best.
    pub left_out: Vec<&'r Excerpt<'a>>,
    /// The cost of what is shown.
    pub bytes: usize,
}

impl<'a> Results<'a> {
    /// The best passages whose `cost` adds up to no more than `room`.
    pub fn select(&self, room: usize, cost: impl Fn(&Excerpt<'a>) -> usize) -> Selection<'_, 'a> {
        let (mut shown, mut left_out, mut bytes) = (Vec::<Excerpt<'a>>::new(), Vec::new(), 0);
        for passage in &self.ranked {
            let before = shown.iter().position(|other| passage.follows(other));
            let after = shown.iter().position(|other| other.follows(passage));
            let mut joined = passage.clone();
            if let Some(before) = before {
                joined = shown[before].clone().join(&joined);
            }
            if let Some(after) = after {
                joined = joined.join(&shown[after]);
            }
            let mut replaced: Vec<_> = before.into_iter().chain(after).collect();
            replaced.sort_unstable();
            let saved: usize = replaced.iter().map(|&at| cost(&shown[at])).sum();
            let total = bytes - saved + cost(&joined);
            if total > room {
                left_out.push(passage);
                if left_out.len() == MAX_LEFT_OUT {
                    break;
                }
                continue;
            }
            bytes = total;
            let place = replaced.first().copied().unwrap_or(shown.len());
            for &at in replaced.iter().rev() {
                shown.remove(at);
            }
            shown.insert(place, joined);
        }
        Selection {
            shown,
            left_out,
            bytes,
        }
    }
}

impl Excerpt<'_> {
    fn follows(&self, other: &Self) -> bool {
        let part = |it: &Self| (it.source, it.file.id, it.origin.0);
        self.gap.is_some()
            && part(self) == part(other)
            && *self.origin.1.start() == other.origin.1.end() + 1
    }

    fn join(mut self, next: &Self) -> Self {
        self.text
            .extend([next.gap.as_deref().unwrap_or_default(), &next.text]);
        self.lines = *self.lines.start()..=*next.lines.end();
        self.origin.1 = *self.origin.1.start()..=*next.origin.1.end();
        self.score = self.score.max(next.score);
        self.shares_words |= next.shares_words;
        self
    }
}
