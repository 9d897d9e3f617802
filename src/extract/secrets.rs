//! Text that looks like a credential.

use std::sync::LazyLock;

use bstr::ByteSlice;
use encoding_rs::Encoding;
use regex::bytes::{Regex, RegexBuilder};

use crate::RelPath;

/// Tokens that their issuers made recognisable.
const TOKENS: [(&str, &str); 14] = [
    (
        "private key",
        r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY|AGE-SECRET-KEY-1[A-Z0-9]{58}",
    ),
    ("AWS access key", r"(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    (
        "GitHub token",
        r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{40,}",
    ),
    ("GitLab token", r"glpat-[\w-]{20,}"),
    ("Anthropic key", r"sk-ant-[\w-]{20,}"),
    ("API key", r"sk-[\w-]{20,}"),
    ("Stripe key", r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}"),
    (
        "Slack token",
        r"xox[abeprs]-[\w-]{10,}|hooks\.slack\.com/services/[\w/]{30,}",
    ),
    ("Google API key", r"AIza[\w-]{35}"),
    ("npm token", r"npm_[A-Za-z0-9]{36}"),
    ("PyPI token", r"pypi-AgE[\w-]{50,}"),
    ("Hugging Face token", r"hf_[A-Za-z0-9]{34,}"),
    ("SendGrid key", r"SG\.[\w-]{22}\.[\w-]{43}"),
    (
        "JSON web token",
        r"eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}",
    ),
];

/// Values that only their surroundings give away. Inside JSON, quotes are escaped.
const IN_CONTEXT: [(&str, &str); 3] = [
    (
        "password in a URL",
        r#"://[\w.%+-]*:([^\s/@"'`\\]{3,})@[\w\[]"#,
    ),
    ("bearer token", r"Bearer ([\w.+/=~-]{20,})"),
    (
        "assigned secret",
        r#"(?i:secret|passw(?:or)?d|token|api[_-]?key|access[_-]?key)(?i:[_-]?key)?\\?["']?[ \t]*[:=][ \t]*\\?["']?([\w+/=.~!@#%^&*-]{8,})"#,
    ),
];

const ENV_LINE: &str =
    r#"(?m)^[ \t]*(?:export[ \t]+)?([A-Za-z_]\w{0,63})[ \t]*=[ \t]*["']?([^\s"'#][^\r\n"']*)"#;

/// In git's own files, whatever stands at these places is a credential.
const GIT_CREDENTIAL: &str = r#"(?imx)
      ://([\w%-]{20,})(?::[^\s/@]*)?@                         # a token as the user name
    | ^[\ \t]*\w*(?:pass|password|token)[\ \t]*=[\ \t]*"?([^\s"]+)
    | authorization:\ \w+\ ([^\s"]+)                          # http.extraHeader
    | \bpassword[\ \t=]+([^\s";]+)                            # .netrc, or a helper's output
"#;

/// What documentation writes where a secret would go.
const PLACEHOLDERS: [&str; 9] = [
    "xxxx",
    "your",
    "changeme",
    "redacted",
    "placeholder",
    "***",
    "...",
    "<",
    "${",
];

struct Patterns {
    any_token: Regex,
    tokens: [Regex; TOKENS.len()],
    in_context: [Regex; IN_CONTEXT.len()],
    env_line: Regex,
    git_credential: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let compile = |pattern: &str| {
        RegexBuilder::new(pattern)
            .unicode(false)
            .build()
            .expect("it is tested")
    };
    Patterns {
        any_token: compile(&TOKENS.map(|(_, pattern)| pattern).join("|")),
        tokens: TOKENS.map(|(_, pattern)| compile(&format!("^(?:{pattern})"))),
        in_context: IN_CONTEXT.map(|(_, pattern)| compile(pattern)),
        env_line: compile(ENV_LINE),
        git_credential: compile(GIT_CREDENTIAL),
    }
});

/// A likely credential.
#[derive(Debug, PartialEq, Eq)]
pub struct Secret {
    /// Counted from 1.
    pub line: u64,
    /// In bytes, from 1.
    pub column: usize,
    /// What it seems to be, with none of it but an issuer's prefix.
    pub description: String,
}

/// The secrets in `text`, which is whole lines of the file at `path` from `first_line` on.
pub fn find(path: &RelPath, text: &[u8], first_line: u64) -> Vec<Secret> {
    // The most specific come first, and win where two overlap.
    let mut found: Vec<_> = tokens(text).collect();
    if is_env_file(path.name()) {
        found.extend(env_values(text));
    }
    found.extend(in_context(text));
    if is_git_file(path) {
        found.extend(git_credentials(text));
    }
    found.sort_by_key(|found| found.start);

    let (mut line, mut line_start, mut counted, mut covered) = (first_line, 0, 0, 0);
    let mut secrets = Vec::new();
    for Candidate {
        start,
        length,
        description,
    } in found
    {
        if start < covered {
            continue;
        }
        for newline in memchr::memchr_iter(b'\n', &text[counted..start]) {
            (line, line_start) = (line + 1, counted + newline + 1);
        }
        (counted, covered) = (start, start + length);
        secrets.push(Secret {
            line,
            column: start - line_start + 1,
            description,
        });
    }
    secrets
}

/// Tells whether a file holds a secret, from pieces that may end anywhere.
pub struct Screen<'a> {
    path: &'a RelPath,
    /// `None` until the first piece.
    form: Option<Form>,
    /// The end of the last piece, where a secret may have begun.
    tail: Vec<u8>,
    description: Option<String>,
}

#[derive(Clone, Copy)]
enum Form {
    Bytes,
    Marked(&'static Encoding),
    /// Text is not to be expected in it.
    Binary,
}

impl<'a> Screen<'a> {
    /// More than it takes to recognise any secret.
    const OVERLAP: usize = 4096;

    /// Starts on the file at `path`.
    pub fn new(path: &'a RelPath) -> Self {
        Self {
            path,
            form: None,
            tail: Vec::new(),
            description: None,
        }
    }

    /// Takes the next bytes of the file.
    pub fn feed(&mut self, piece: &[u8]) {
        let decoded;
        let text = match *self.form.get_or_insert_with(|| Form::of(self.path, piece)) {
            _ if self.description.is_some() => return,
            Form::Binary => return,
            Form::Bytes => piece,
            Form::Marked(encoding) => {
                decoded = encoding.decode(piece).0;
                decoded.as_bytes()
            }
        };
        let first = |text| find(self.path, text, 1).into_iter().next();
        let mut secret = None;
        if !self.tail.is_empty() {
            self.tail.extend(&text[..text.len().min(Self::OVERLAP)]);
            secret = first(&self.tail);
        }
        self.description = secret
            .or_else(|| first(text))
            .map(|found| found.description);
        self.tail = text[text.len().saturating_sub(Self::OVERLAP)..].to_vec();
    }

    /// What the first secret seems to be.
    pub fn finish(self) -> Option<String> {
        self.description
    }
}

impl Form {
    fn of(path: &RelPath, start: &[u8]) -> Self {
        let head = &start[..start.len().min(8192)];
        // A database, or its log, stores text as it is.
        let is_sqlite = matches!(start, [0x37, 0x7f, 0x06, 0x82 | 0x83, ..])
            || start.starts_with(b"SQLite format 3\0");
        match Encoding::for_bom(start) {
            Some((encoding, _)) => Self::Marked(encoding),
            None if !is_sqlite && head.contains(&0) && super::format_of(path, head).is_none() => {
                Self::Binary
            }
            None => Self::Bytes,
        }
    }
}

struct Candidate {
    start: usize,
    length: usize,
    description: String,
}

impl Candidate {
    fn new(value: regex::bytes::Match<'_>, description: String) -> Self {
        Self {
            start: value.start(),
            length: value.len(),
            description,
        }
    }
}

fn tokens(text: &[u8]) -> impl Iterator<Item = Candidate> {
    PATTERNS.any_token.find_iter(text).filter_map(|token| {
        // `task-...` holds `sk-`, but in JSON a token may follow `\n`.
        let inside_word = match text[..token.start()] {
            [.., b'\\', b'n' | b'r' | b't'] | [] => false,
            [.., before] => before.is_ascii_alphanumeric(),
        };
        let bytes = token.as_bytes();
        let (kind, _) = TOKENS[PATTERNS
            .tokens
            .iter()
            .position(|pattern| pattern.is_match(bytes))?];
        let is_prose = bytes.starts_with(b"sk-")
            && bytes.iter().all(|b| b.is_ascii_lowercase() || *b == b'-')
            && bytes[8..].contains(&b'-');
        let prefix = if kind == "private key" {
            "".into()
        } else {
            bytes[..3].to_str_lossy()
        };
        (!inside_word && !is_prose)
            .then(|| Candidate::new(token, format!("{kind}: {prefix}********")))
    })
}

fn in_context(text: &[u8]) -> impl Iterator<Item = Candidate> {
    IN_CONTEXT
        .iter()
        .zip(&PATTERNS.in_context)
        .flat_map(move |(&(kind, _), pattern)| {
            pattern.captures_iter(text).filter_map(move |found| {
                let value = found.get(1)?;
                let is_likely = match found[0].starts_with(b"://") {
                    true => !matches!(
                        value.as_bytes(),
                        b"password" | b"pass" | [b'$' | b'{' | b'[', ..]
                    ),
                    false => {
                        looks_random(value.as_bytes()) && !text[value.end()..].starts_with(b"(")
                    }
                };
                (is_likely && !is_placeholder(value.as_bytes()))
                    .then(|| Candidate::new(value, format!("{kind}: ********")))
            })
        })
}

fn env_values(text: &[u8]) -> impl Iterator<Item = Candidate> {
    PATTERNS.env_line.captures_iter(text).filter_map(|found| {
        let value = found.get(2)?;
        let bytes = value.as_bytes().trim_ascii();
        let is_setting = matches!(bytes, b"true" | b"false")
            || (bytes.len() <= 5 && bytes.iter().all(u8::is_ascii_digit));
        let description = format!(".env value: {}=********", found[1].as_bstr());
        (!is_setting && !is_placeholder(bytes)).then(|| Candidate::new(value, description))
    })
}

fn git_credentials(text: &[u8]) -> impl Iterator<Item = Candidate> {
    PATTERNS
        .git_credential
        .captures_iter(text)
        .filter_map(|found| {
            let value = found.iter().skip(1).flatten().next()?;
            (!value.as_bytes().starts_with(b"$") && !is_placeholder(value.as_bytes()))
                .then(|| Candidate::new(value, "git credential: ********".into()))
        })
}

/// Whether git takes its configuration or credentials from a file at this path.
pub fn is_git_file(path: &RelPath) -> bool {
    let in_repository = || path.names().any(|name| name.ends_with(b".git"));
    match path.name() {
        b".gitconfig" | b".gitmodules" | b".git-credentials" | b".netrc" | b"_netrc" => true,
        b"config" | b"config.worktree" | b"credentials" => in_repository(),
        _ => false,
    }
}

/// `.env`, `.env.local`, `.envrc`, `prod.env` and their backups, but not the templates for them.
pub(super) fn is_env_file(name: &[u8]) -> bool {
    let is_template = ["example", "sample", "template"]
        .iter()
        .any(|word| name.contains_str(word));
    (name.starts_with(b".env") || name.ends_with(b".env")) && !is_template
}

fn is_placeholder(value: &[u8]) -> bool {
    let value = value.to_ascii_lowercase();
    PLACEHOLDERS
        .iter()
        .any(|word| value.starts_with(word.as_bytes()))
        || value.ends_with(b"...")
}

/// Tells `hunter2abc` from what code assigns: `self.token`, `MAX_TOKEN_32`, `0x12345678`.
fn looks_random(value: &[u8]) -> bool {
    let is_name = value.contains(&b'_')
        && (!value.iter().any(u8::is_ascii_lowercase) || !value.iter().any(u8::is_ascii_uppercase))
        && value.split_str("_").all(|word| word.len() < 16);
    value.iter().any(u8::is_ascii_digit)
        && value.iter().any(u8::is_ascii_alphabetic)
        && !is_name
        && !value.starts_with(b"0x")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(name: &str, text: &str) -> Vec<String> {
        let secrets = find(&RelPath::new(name).unwrap(), text.as_bytes(), 1).into_iter();
        secrets
            .map(|s| format!("{}:{}:{}", s.line, s.column, s.description))
            .collect()
    }

    #[test]
    fn tokens_are_found_once_and_masked() {
        let token = format!("ghp_{}", "a1B2".repeat(9));
        let text = format!("x\ntoken = \"{token}\"\n{{\"text\":\"key:\\n{token}\"}}");
        let expected = [
            "2:10:GitHub token: ghp********",
            "3:16:GitHub token: ghp********",
        ];
        assert_eq!(found("a.md", &text), expected);
    }

    #[test]
    fn surroundings_give_a_value_away() {
        let text = "postgres://app:s3cret@db/x\n{\"c\":\"{\\\"apiKey\\\": \\\"q8Zr71LmPa\\\"}\"}";
        assert_eq!(
            found("a", text),
            [
                "1:16:password in a URL: ********",
                "2:22:assigned secret: ********"
            ]
        );
    }

    #[test]
    fn env_values_count_only_in_env_files() {
        let text = "# note\nexport DB='plain words'\r\nPORT=8080\nEMPTY=\nKEY=<yours>\n";
        assert_eq!(found(".env.local", text), ["2:12:.env value: DB=********"]);
        assert!(found(".env.example", text).is_empty());
    }

    #[test]
    fn gits_files_give_away_any_credential() {
        let text = "[remote \"a\"]\n\turl = https://0123456789abcdef0123@host/a.git\n\
                    \turl = https://me@host/a.git\n\tsmtpPass = plain\n\
                    \textraheader = AUTHORIZATION: basic eC1hY2Nlc3MtdG9rZW46MTIz\n\
                    \thelper = \"!echo password=$TOKEN\"\n";
        let expected = [
            "2:16:git credential: ********",
            "4:13:git credential: ********",
            "5:37:git credential: ********",
        ];
        assert_eq!(found(".git/modules/a/config", text), expected);
        assert_eq!(found("app/config", text), [""; 0]);
        assert_eq!(found(".netrc", "machine a login b password c").len(), 1);
    }

    #[test]
    fn a_screen_sees_across_pieces_and_encodings() {
        let screened = |name: &str, pieces: &[&[u8]]| {
            let path = RelPath::new(name).unwrap();
            let mut screen = Screen::new(&path);
            pieces.iter().for_each(|piece| screen.feed(piece));
            screen.finish().is_some()
        };
        let rest = "a1B2".repeat(9);
        assert!(screened("a", &[b"key gh", format!("p_{rest}").as_bytes()]));
        assert!(screened(".env", &[b"\xff\xfeA\0=\0b\0"]));
        assert!(screened(".env", &[b"\xef\xbb\xbfA=b"]));
        let token = format!("ghp_{rest}");
        assert!(screened("db", &[b"SQLite format 3\0", token.as_bytes()]));
        assert!(screened("a.md", &[b"# Note\n\0", token.as_bytes()]));
        assert!(!screened("a.png", &[b"\0", token.as_bytes()]));
    }

    #[test]
    fn code_and_documentation_are_left_alone() {
        let text = "task-list-of-all-the-things-to-do sk-learn-compatible-estimators\n\
                    token = self.next_token\ntoken = MAX_TOKEN_32\nsecret = sha256sum(x)\n\
                    api_key: your-key-1234\nhttps://user:password@host http://host:8080/a@b";
        assert_eq!(found("a.py", text), [""; 0]);
    }
}
