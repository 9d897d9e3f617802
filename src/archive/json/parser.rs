//! A pull parser for the format's strict JSON.
//!
//! serde_json differs from the format in repeated names, lone surrogates and depth, and a document
//! tree would take over thirty times the memory of hostile input. This keeps nothing but names.

use std::borrow::Cow;

use super::Json;
use crate::archive::defect::{Brief, Checked, Defect, Locate, require};

/// The largest whole number that every JSON reader holds exactly.
pub const MAX_INTEGER: i64 = (1 << 53) - 1;
const MAX_DEPTH: usize = 128;

#[derive(Clone)]
pub struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    /// The member names met so far in each open object.
    names: Vec<Cow<'a, str>>,
    /// The first skipped number that was not a safe integer. It does not hinder reading.
    pub odd_number: Option<Defect>,
}

impl<'a> Parser<'a> {
    pub fn new(bytes: &'a [u8]) -> Checked<Self> {
        require!(
            !bytes.starts_with("\u{feff}".as_bytes()),
            "starts with a byte-order mark"
        );
        match str::from_utf8(bytes) {
            Ok(text) => Ok(Self::of_text(text)),
            Err(error) => Err(Defect::invalid(format_args!(
                "is not UTF-8 at byte {}",
                error.valid_up_to()
            ))),
        }
    }

    pub fn of_text(text: &'a str) -> Self {
        Self {
            text,
            at: 0,
            depth: 0,
            names: Vec::new(),
            odd_number: None,
        }
    }

    /// Requires that only whitespace is left.
    pub fn end(&mut self) -> Checked {
        match self.peek() {
            None => Ok(()),
            Some(_) => Err(self.expected("the end of the text")),
        }
    }

    /// Reads an object. `member` gets each name and must read its value.
    pub fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, &Cow<'a, str>) -> Checked,
    ) -> Checked {
        let first = self.names.len();
        let mut ascending = true;
        let mut more = self.open(b'{', b'}', "an object")?;
        while more {
            let name = self.string()?;
            if !self.eat(b':') {
                return Err(self.expected("':'"));
            }
            member(self, &name).at(&name)?;
            ascending &= self.names[first..]
                .last()
                .is_none_or(|last| precedes(last, &name));
            self.names.push(name);
            more = self.proceed(b'}')?;
        }
        if !ascending {
            let names = &mut self.names[first..];
            names.sort_unstable();
            if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
                let name = Brief(pair[0].as_bytes());
                return Err(Defect::invalid(format_args!("repeats the member '{name}'")));
            }
        }
        self.names.truncate(first);
        Ok(())
    }

    /// Reads an array. `item` must read one value each time.
    pub fn array(&mut self, mut item: impl FnMut(&mut Self) -> Checked) -> Checked {
        let mut more = self.open(b'[', b']', "an array")?;
        let mut index = 0;
        while more {
            item(self).at_index(index)?;
            index += 1;
            more = self.proceed(b']')?;
        }
        Ok(())
    }

    /// Enters a container, and tells whether there is anything in it.
    #[inline]
    pub(super) fn open(&mut self, open: u8, close: u8, what: &str) -> Checked<bool> {
        if !self.eat(open) {
            return Err(self.expected(what));
        }
        if self.eat(close) {
            return Ok(false);
        }
        self.depth += 1;
        require!(
            self.depth <= MAX_DEPTH,
            "nests deeper than {MAX_DEPTH} levels"
        );
        Ok(true)
    }

    /// Steps past a comma (true) or out of the container (false).
    #[inline(always)]
    pub(super) fn proceed(&mut self, close: u8) -> Checked<bool> {
        if self.eat(b',') {
            return Ok(true);
        }
        if !self.eat(close) {
            return Err(self.expected(if close == b']' {
                "',' or ']'"
            } else {
                "',' or '}'"
            }));
        }
        self.depth -= 1;
        Ok(false)
    }

    /// Checks any one value and gives its text.
    pub fn value(&mut self) -> Checked<Json<'a>> {
        let first = self.peek();
        let start = self.at;
        match first {
            Some(b'{') => self.object(|parser, _| parser.value().map(drop))?,
            Some(b'[') => self.array(|parser| parser.value().map(drop))?,
            Some(b'"') => drop(self.string()?),
            Some(b'-' | b'0'..=b'9') => {
                if self.number()?.is_none() && self.odd_number.is_none() {
                    self.odd_number = Some(Defect::invalid(format_args!(
                        "the number at byte {start} is not a plain whole number within ±(2^53 - 1)"
                    )));
                }
            }
            _ => {
                let mut words = ["true", "false", "null"].into_iter();
                let word = words.find(|word| self.rest().starts_with(word.as_bytes()));
                self.at += word.ok_or_else(|| self.expected("a value"))?.len();
            }
        }
        Ok(Json(&self.text[start..self.at]))
    }

    /// Reads a whole number from 0 to `max`.
    #[inline]
    pub fn count(&mut self, max: u64) -> Checked<u64> {
        self.peek();
        let number = self.number()?.and_then(|number| u64::try_from(number).ok());
        number
            .filter(|&number| number <= max)
            .ok_or_else(|| Defect::invalid(format_args!("must be a whole number from 0 to {max}")))
    }

    /// Reads a number, and gives it if it is a safe integer in plain digits.
    #[inline]
    fn number(&mut self) -> Checked<Option<i64>> {
        let negative = self.skip_one_of(b"-");
        let digits = self.digits()?;
        if digits.len() > 1 && digits[0] == b'0' {
            return Err(self.expected("a number with no leading zero"));
        }
        let end = self.at;
        if self.skip_one_of(b".") {
            self.digits()?;
        }
        if self.skip_one_of(b"eE") {
            self.skip_one_of(b"+-");
            self.digits()?;
        }
        if self.at != end || digits.len() > 16 {
            return Ok(None);
        }
        let size = digits
            .iter()
            .fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
        Ok((size <= MAX_INTEGER).then_some(if negative { -size } else { size }))
    }

    #[inline]
    fn digits(&mut self) -> Checked<&'a [u8]> {
        let rest = self.rest();
        let count = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        if count == 0 {
            return Err(self.expected("a number"));
        }
        self.at += count;
        Ok(&rest[..count])
    }

    #[inline(always)]
    pub fn string(&mut self) -> Checked<Cow<'a, str>> {
        if !self.eat(b'"') {
            return Err(self.expected("a string"));
        }
        let plain = self.plain_run();
        if self.skip_one_of(b"\"") {
            return Ok(Cow::Borrowed(plain));
        }
        self.unescape(plain.to_owned()).map(Cow::Owned)
    }

    /// Reads up to a quote, backslash or control character, eight bytes at a time.
    #[inline(always)]
    fn plain_run(&mut self) -> &'a str {
        const ONES: u64 = u64::MAX / 255;
        let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
        let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let (words, tail) = self.rest().as_chunks();
        let in_words = words.iter().enumerate().find_map(|(index, word)| {
            let word = u64::from_le_bytes(*word);
            let stops = (below(word, b' ') | equal(word, b'"') | equal(word, b'\\')) & (ONES << 7);
            (stops != 0).then(|| index * 8 + stops.trailing_zeros() as usize / 8)
        });
        let is_plain = |byte: &&u8| !matches!(byte, ..b' ' | b'"' | b'\\');
        let start = self.at;
        self.at +=
            in_words.unwrap_or_else(|| words.len() * 8 + tail.iter().take_while(is_plain).count());
        &self.text[start..self.at]
    }

    #[cold]
    fn unescape(&mut self, mut text: String) -> Checked<String> {
        while !self.skip_one_of(b"\"") {
            let units: Vec<u16> = std::iter::from_fn(|| self.escape()).collect();
            if units.is_empty() {
                return Err(self.expected("a character, an escape or the end of the string"));
            }
            text.push_str(&String::from_utf16_lossy(&units));
            text.push_str(self.plain_run());
        }
        Ok(text)
    }

    /// Reads one escape, if one is next, as a UTF-16 code unit.
    fn escape(&mut self) -> Option<u16> {
        let (unit, length) = match self.rest().strip_prefix(b"\\")? {
            [b'u', rest @ ..] => {
                let mut digits = rest.get(..4)?.iter().map(|&b| char::from(b).to_digit(16));
                let unit = digits.try_fold(0, |unit, digit| Some(unit * 16 + digit? as u16))?;
                (unit, 6)
            }
            rest => {
                let index = memchr::memchr(*rest.first()?, br#""\/bfnrt"#)?;
                (b"\"\\/\x08\x0c\n\r\t"[index].into(), 2)
            }
        };
        self.at += length;
        Some(unit)
    }

    #[inline(always)]
    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    #[inline(always)]
    fn skip_one_of(&mut self, bytes: &[u8]) -> bool {
        let found = self.rest().first().is_some_and(|next| bytes.contains(next));
        self.at += usize::from(found);
        found
    }

    /// The next byte that is not whitespace.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        while matches!(self.rest().first(), Some(b' ' | b'\t' | b'\r' | b'\n')) {
            self.at += 1;
        }
        self.rest().first().copied()
    }

    #[inline(always)]
    pub(super) fn eat(&mut self, byte: u8) -> bool {
        let found = self.rest().first() == Some(&byte) || self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[cold]
    fn expected(&self, what: &str) -> Defect {
        Defect::invalid(format_args!("expected {what} at byte {}", self.at))
    }
}

/// Most neighbouring names differ in their first byte, which spares a call to `memcmp`.
#[inline]
fn precedes(a: &str, b: &str) -> bool {
    a.as_bytes().first() < b.as_bytes().first() || a < b
}
