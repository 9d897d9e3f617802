//! The format's JSON: strict when read, canonical when written.

mod parser;
pub mod shape;

use std::borrow::Cow;
use std::fmt;

pub use parser::{MAX_INTEGER, Parser};
use serde_json::Value;

use super::defect::{Brief, Checked};

/// The text of one well-formed value, which is read again on each access and so takes no memory.
///
/// Accessors never fail: what is absent or of another type reads as null, empty or zero. Check the
/// document against a [`shape::Shape`] first where that matters.
#[derive(Clone, Copy, Debug)]
pub struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    pub const NULL: Self = Json("null");

    /// Checks that `bytes` are one strict JSON value.
    pub fn parse(bytes: &'a [u8]) -> Checked<Self> {
        let mut parser = Parser::new(bytes)?;
        let value = parser.value()?;
        parser.end()?;
        parser.odd_number.map_or(Ok(value), Err)
    }

    /// Views text that was put together from values that a [`Parser`] accepted.
    pub fn of_checked(text: &'a str) -> Self {
        Self(text)
    }

    pub fn text(self) -> &'a str {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    pub fn as_int(self) -> Option<i64> {
        self.0.parse().ok()
    }

    pub fn int(self) -> i64 {
        self.as_int().unwrap_or(0)
    }

    pub fn as_str(self) -> Option<Cow<'a, str>> {
        Parser::of_text(self.0).string().ok()
    }

    pub fn str(self) -> Cow<'a, str> {
        self.as_str().unwrap_or_default()
    }

    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Self)> {
        self.contents(b'{', b'}', |parser| {
            let name = parser.string().ok()?;
            parser.eat(b':');
            Some((name, parser.value().ok()?))
        })
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        self.contents(b'[', b']', |parser| parser.value().ok())
    }

    fn contents<T>(
        self,
        open: u8,
        close: u8,
        read: fn(&mut Parser<'a>) -> Option<T>,
    ) -> impl Iterator<Item = T> {
        let mut parser = Parser::of_text(self.0);
        let mut more = parser.open(open, close, "").unwrap_or(false);
        std::iter::from_fn(move || {
            let next = more.then(|| read(&mut parser))??;
            more = parser.proceed(close).unwrap_or(false);
            Some(next)
        })
    }

    /// The member `name`, or null.
    pub fn get(self, name: &str) -> Self {
        let found = self.members().find(|(candidate, _)| candidate == name);
        found.map_or(Self::NULL, |(_, value)| value)
    }

    /// The items of the member `name`.
    pub fn list(self, name: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.get(name).items()
    }

    /// The string in the member `name` of each item.
    pub fn column(self, name: &'static str) -> impl Iterator<Item = Cow<'a, str>> {
        self.items().map(move |item| item.get(name).str())
    }

    /// A copy that can be changed.
    pub fn to_value(self) -> Value {
        match self.0.as_bytes()[0] {
            b'{' => self
                .members()
                .map(|(name, value)| (name, value.to_value()))
                .collect(),
            b'[' => self.items().map(Self::to_value).collect(),
            b'"' => self.str().into(),
            _ => match self.as_int() {
                Some(integer) => integer.into(),
                None => self.0.parse().unwrap_or_default(),
            },
        }
    }
}

/// The value's text as it may appear in a message.
impl fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Brief(self.0.as_bytes()).fmt(f)
    }
}

/// The one text for `value`: members in byte order, no whitespace and only the escapes that JSON
/// demands, which are the ones that serde_json writes.
pub fn canonical(value: &Value) -> String {
    sorted(value).to_string()
}

/// `value` as a text file for people to read and edit.
pub fn pretty(value: &Value) -> Vec<u8> {
    format!("{:#}\n", sorted(value)).into_bytes()
}

fn sorted(value: &Value) -> Value {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        Json::parse(text.as_bytes()).unwrap_err().explanation()
    }

    #[test]
    fn names_collide_after_unescaping() {
        let text = r#"{"x":[{"a":1,"b":2,"\u0061":3}]}"#;
        assert_eq!(refusal(text), "x[0]: repeats the member 'a'");
    }

    #[test]
    fn a_value_may_lie_inside_128_containers() {
        let nested = |depth| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
        assert!(Json::parse(nested(128).as_bytes()).is_ok());
        assert!(refusal(&nested(129)).ends_with("nests deeper than 128 levels"));
    }

    #[test]
    fn only_safe_integers_in_plain_digits_are_numbers() {
        assert!(Json::parse(b"[9007199254740991, -9007199254740991, 0]").is_ok());
        for bad in ["9007199254740992", "1.0", "1e3", "01", "-", "+1", "1."] {
            assert!(Json::parse(bad.as_bytes()).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_lone_surrogate_reads_as_the_replacement_character() {
        let text = Json::parse(br#""\ud800 \ud83d\ude00\n\/""#).unwrap().str();
        assert_eq!(text, "\u{fffd} 😀\n/");
    }

    #[test]
    fn canonical_text_escapes_only_what_it_must() {
        let value = serde_json::json!({"b": "\u{1f}\u{7f}\u{2028}/<\u{8}", "a": [null]});
        let expected = "{\"a\":[null],\"b\":\"\\u001f\u{7f}\u{2028}/<\\b\"}";
        assert_eq!(canonical(&value), expected);
    }
}
