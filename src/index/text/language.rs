//! Which language is a text in? Its stop words and its letters tell.
//!
//! English stands for all that is not clearly something else, such as code.

use std::ops::BitOr;
use std::sync::LazyLock;

use bstr::ByteSlice;
use frostem::Algorithm;
use rustc_hash::{FxHashMap, FxHashSet};
use unicode_normalization::UnicodeNormalization;

use super::words;

/// So many bytes from the middle of a text decide its language.
const SAMPLE: usize = 768;

/// Enough votes for a text of any length. A shorter text needs fewer, in proportion to its words.
const ENOUGH_VOTES: f32 = 3.5;
const VOTES_PER_WORD: f32 = 0.05;

/// A writing system.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Script {
    Latin,
    Greek,
    Cyrillic,
    Hebrew,
    Arabic,
    Devanagari,
    Thai,
    Cjk,
    Other,
}

impl Script {
    /// The script that `word` starts in.
    pub(super) fn of(word: &str) -> Self {
        match word.chars().next().map_or(0, u32::from) {
            0x41..=0x2af | 0x1e00..=0x1eff => Self::Latin,
            0x370..=0x3ff | 0x1f00..=0x1fff => Self::Greek,
            0x400..=0x52f => Self::Cyrillic,
            0x5d0..=0x5ff => Self::Hebrew,
            0x620..=0x6ff => Self::Arabic,
            0x900..=0x97f => Self::Devanagari,
            0xe00..=0xe7f => Self::Thai,
            0x3040..=0x9fff | 0xac00..=0xd7ff => Self::Cjk,
            _ => Self::Other,
        }
    }
}

pub(super) struct Rules {
    /// As in `stop_words.txt`.
    code: &'static str,
    pub script: Script,
    pub stemmer: Option<Algorithm>,
    /// Letters that few others of its script use.
    letters: &'static str,
}

const fn rules(
    code: &'static str,
    script: Script,
    stemmer: Option<Algorithm>,
    letters: &'static str,
) -> Rules {
    Rules {
        code,
        script,
        stemmer,
        letters,
    }
}

/// The index stores places in this table. Of languages with equal votes, the earlier one wins.
static RULES: [Rules; Language::COUNT] = {
    use {Algorithm as Stem, Script::*};
    [
        rules("en", Latin, Some(Stem::English), ""),
        rules("tr", Latin, Some(Stem::Turkish), "çğıöşü"),
        rules(
            "vi",
            Latin,
            None,
            "ăđơưạảấầẩẫậắằẳẵặẹẻẽếềểễệỉịọỏốồổỗộớờởỡợụủứừửữự",
        ),
        rules("ar", Arabic, None, "ةى"),
        rules("he", Hebrew, None, ""),
        rules("th", Thai, None, ""),
        rules("cjk", Cjk, None, ""),
        rules("de", Latin, Some(Stem::German), "äößü"),
        rules("es", Latin, Some(Stem::Spanish), "áéíñóú"),
        rules("fr", Latin, Some(Stem::French), "àâçèéêîôùû"),
        rules("pt", Latin, Some(Stem::Portuguese), "áâãçéêíóõú"),
        rules("it", Latin, Some(Stem::Italian), "àèéìòù"),
        rules("ro", Latin, Some(Stem::Romanian), "âăîşșţț"),
        rules("nl", Latin, Some(Stem::Dutch), "ë"),
        rules("sv", Latin, Some(Stem::Swedish), "åäö"),
        // And Norwegian.
        rules("da", Latin, Some(Stem::Danish), "åæø"),
        rules("fi", Latin, Some(Stem::Finnish), "äö"),
        rules("pl", Latin, Some(Stem::Polish), "ąćęłńóśźż"),
        rules("cs", Latin, Some(Stem::Czech), "áčéěířšůýž"),
        rules("hu", Latin, Some(Stem::Hungarian), "áéíóöőúüű"),
        rules("id", Latin, None, ""),
        rules("ru", Cyrillic, Some(Stem::Russian), "ёъыэ"),
        rules("uk", Cyrillic, Some(Stem::Ukrainian), "єіїґ"),
        rules("el", Greek, Some(Stem::Greek), ""),
        rules("hi", Devanagari, Some(Stem::Hindi), ""),
        rules("fa", Arabic, Some(Stem::Persian), "پچژکگی"),
    ]
};

/// The languages of each stop word, in the form of [`Language::normal_form`].
static STOP_WORDS: LazyLock<FxHashMap<String, Languages>> = LazyLock::new(|| {
    let mut stop_words = FxHashMap::<_, Languages>::default();
    for line in include_str!("stop_words.txt").lines() {
        let (code, list) = line.split_once(' ').unwrap_or_default();
        for language in Language::all().filter(|language| language.rules().code == code) {
            for word in list.split(' ') {
                let languages = stop_words
                    .entry(language.normal_form(word.as_bytes()))
                    .or_default();
                *languages = *languages | language.into();
            }
        }
    }
    stop_words
});

/// The languages of each of their own letters.
static LETTERS: LazyLock<FxHashMap<char, Languages>> = LazyLock::new(|| {
    let having = |letter| {
        let languages = Language::all().filter(|it| it.rules().letters.contains(letter));
        (letter, languages.collect())
    };
    let letters = RULES.iter().flat_map(|rules| rules.letters.chars());
    letters.map(having).collect()
});

/// A language whose stop words and inflections are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Language(u8);

impl Language {
    /// How many there are.
    pub const COUNT: usize = 26;
    /// Also for text in no known language.
    pub const ENGLISH: Self = Self(0);
    /// Its stemmer leaves many suffixes on.
    pub const TURKISH: Self = Self(1);
    /// It puts spaces between the syllables of a word.
    pub const VIETNAMESE: Self = Self(2);
    pub(super) const ARABIC: Self = Self(3);
    pub(super) const HEBREW: Self = Self(4);
    /// Its characters are letters, where those of other unspaced text are syllables or words.
    pub const THAI: Self = Self(5);

    /// Every language.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }

    /// The language with that [`Self::number`].
    pub fn numbered(number: usize) -> Self {
        Self::all().nth(number).unwrap_or(Self::ENGLISH)
    }

    /// Its place among all.
    pub fn number(self) -> usize {
        self.0.into()
    }

    pub(super) fn rules(self) -> &'static Rules {
        &RULES[self.number()]
    }

    /// The language of some text of a file.
    pub fn of_text(text: &[u8]) -> Self {
        let start = text.len().saturating_sub(SAMPLE) / 2;
        let votes = Votes::count(&text[start..text.len().min(start + SAMPLE)], Languages::ALL);
        let needed = (votes.words as f32 * VOTES_PER_WORD).min(ENOUGH_VOTES);
        let winner = votes
            .winner()
            .filter(|it| votes.shares[it.number()] >= needed);
        winner.unwrap_or(Self::ENGLISH)
    }

    /// The language of a query, if it is clearly English or one of `among`.
    pub fn of_query(query: &str, among: Languages) -> Option<Self> {
        Votes::count(query.as_bytes(), among | Self::ENGLISH.into()).winner()
    }

    /// This language if `word` is in its script, and otherwise the commonest language of that script.
    pub fn for_word(self, word: &str) -> Self {
        let is_written_so = |language: &Self| language.rules().script == Script::of(word);
        let mut candidates = [self].into_iter().chain(Self::all());
        candidates.find(is_written_so).unwrap_or(Self::ENGLISH)
    }

    /// Whether a word, as it is written, says nothing about the subject of a question.
    pub fn is_stop_word(self, word: &[u8]) -> bool {
        (STOP_WORDS.get(&self.normal_form(word))).is_some_and(|its| its.contains(self))
    }

    /// The form in which words are told apart. Folding would drop the tones of Vietnamese, without
    /// which many of its short syllables are the same.
    pub(super) fn normal_form(self, word: &[u8]) -> String {
        match self {
            Self::VIETNAMESE => word.chars().flat_map(char::to_lowercase).nfc().collect(),
            _ => words::fold(word),
        }
    }
}

/// A set of languages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Languages(u32);

impl Languages {
    /// Every language.
    pub const ALL: Self = Self((1 << Language::COUNT) - 1);

    /// Whether `language` is one of them.
    pub fn contains(self, language: Language) -> bool {
        self.intersects(language.into())
    }

    /// Whether any of `other` is one of them.
    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Each of them.
    pub fn iter(self) -> impl Iterator<Item = Language> {
        Language::all().filter(move |&language| self.contains(language))
    }
}

impl From<Language> for Languages {
    fn from(language: Language) -> Self {
        Self(1 << language.0)
    }
}

impl BitOr for Languages {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<Language> for Languages {
    fn from_iter<I: IntoIterator<Item = Language>>(languages: I) -> Self {
        (languages.into_iter().map(Self::from)).fold(Self::default(), Self::bitor)
    }
}

/// Each distinct word has one vote, which it shares among the languages that it may be in.
#[derive(Default)]
struct Votes {
    shares: [f32; Language::COUNT],
    /// How many words speak for each language. A short ASCII word counts once, and any other twice.
    witnesses: [u32; Language::COUNT],
    words: u32,
}

impl Votes {
    fn count<'a>(text: &'a [u8], among: Languages) -> Self {
        let (mut votes, mut seen, mut folded) =
            (Self::default(), FxHashSet::default(), String::new());
        let mut count = |word: &'a [u8]| {
            votes.words += 1;
            // A single letter is as likely a variable, and capitals an abbreviation.
            if word.get(1).is_none_or(u8::is_ascii_uppercase) {
                return;
            }
            words::surface_into(word, &mut folded);
            let voted = Languages(speaks_for(word, &folded).0 & among.0);
            if voted.0 == 0 || !seen.insert(word) {
                return;
            }
            // Several characters of unspaced text make one word.
            let vote = if words::is_unspaced(&folded) {
                0.5
            } else {
                1.0
            };
            for language in voted.iter() {
                votes.shares[language.number()] += vote / voted.0.count_ones() as f32;
                votes.witnesses[language.number()] += if word.is_ascii() && word.len() < 4 {
                    1
                } else {
                    2
                };
            }
        };
        for stretch in text
            .split(u8::is_ascii_whitespace)
            .filter(|it| !it.is_empty())
        {
            // Taking ASCII whole is quick, and gives no vote to `de->name` or `die(…)`.
            if stretch.is_ascii() {
                count(stretch.trim_suffix(b"?"));
            } else {
                words::words(stretch).for_each(|word| count(&stretch[word]));
            }
        }
        votes
    }

    /// One short word proves no other language than English: `die` and `os` may be names in code.
    fn winner(&self) -> Option<Language> {
        let share = |language: Language| self.shares[language.number()];
        let best = Language::all().reduce(|best, next| {
            if share(next) > share(best) {
                next
            } else {
                best
            }
        })?;
        let needed = if best == Language::ENGLISH { 1 } else { 2 };
        (self.witnesses[best.number()] >= needed).then_some(best)
    }
}

/// The languages that `word` is a sign of.
fn speaks_for(word: &[u8], folded: &str) -> Languages {
    let stopping = |form: &str| STOP_WORDS.get(form).copied().unwrap_or_default();
    if word.is_ascii() {
        return stopping(folded);
    }
    let by_stop_word = stopping(folded) | stopping(&word.to_str_lossy());
    let script = Script::of(folded);
    // A name keeps its letters in any language.
    if script == Script::Latin && by_stop_word.0 == 0 && word.chars().any(char::is_uppercase) {
        return Languages::default();
    }
    let by_script: Languages = Language::all()
        .filter(|it| it.rules().script == script)
        .collect();
    let by_letters = word
        .chars()
        .filter_map(|letter| LETTERS.get(&letter).copied());
    // Each sign narrows the choice, unless it would leave nothing.
    let narrow = |all: Languages, sign: Languages| match all.0 & sign.0 {
        0 => all,
        both => Languages(both),
    };
    let languages = by_letters.chain([by_stop_word]).fold(by_script, narrow);
    if script == Script::Latin && languages == by_script {
        return Languages::default();
    }
    languages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentence_tells_its_language() {
        for (code, text) in [
            ("en", "The report by Müller and Çelik is on the wiki."),
            ("en", "de = os.die(el); if (de) return de->se;"),
            ("de", "Die Sicherung läuft jede Nacht und wird geprüft."),
            (
                "es",
                "La copia se hace cada noche en el servidor de la oficina.",
            ),
            ("tr", "Yedekleme her gece çalışır ve sabah denetlenir."),
            ("vi", "Bản sao lưu được tạo mỗi đêm."),
            ("ru", "Резервная копия базы создаётся каждую ночь."),
            ("uk", "Резервна копія створюється щоночі."),
            ("ar", "يتم النسخ الاحتياطي كل ليلة"),
            ("he", "הגיבוי רץ בכל לילה"),
            ("th", "สำรองข้อมูลทุกคืน"),
            ("cjk", "数据库 backup 每天晚上运行"),
        ] {
            assert_eq!(
                Language::of_text(text.as_bytes()).rules().code,
                code,
                "{text}"
            );
        }
    }

    #[test]
    fn the_named_languages_have_their_places() {
        use Language as L;
        let named = [
            L::ENGLISH,
            L::TURKISH,
            L::VIETNAMESE,
            L::ARABIC,
            L::HEBREW,
            L::THAI,
        ];
        assert_eq!(
            named.map(|it| it.rules().code),
            ["en", "tr", "vi", "ar", "he", "th"]
        );
    }
}
