//! The commands that search and keep the index.

use std::ffi::{OsStr, OsString};
use std::io::{Write, stdout};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bytesize::ByteSize;

use super::ask::{print, text_format};
use super::target::{SourceArg, SourcesArg, Target};
use super::{Exit, count, say};
use crate::engine::{MeaningStatus, Status};
use crate::query::history::HistoryQuestion;
use crate::query::{Ask, Grep, Question, Search, gaps};
use crate::render::Format;
use crate::service::find_path;
use crate::source::Source;
use crate::{Result, index};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Answer a question in plain language with the best passages
    #[command(after_help = ASK_EXAMPLES)]
    Ask {
        /// Any words, and filters such as tag:NAME
        #[arg(required = true, value_name = "QUESTION")]
        words: Vec<OsString>,
        /// The most that the answer may cost, at four bytes a token [default: 1000]
        #[arg(long, value_name = "TOKENS")]
        budget: Option<usize>,
        /// Print one JSON object per passage
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        source: SourcesArg,
    },
    /// Find files by their words, best first
    #[command(after_help = SEARCH_EXAMPLES)]
    Search {
        /// Words, "phrases", a OR b, -without, prefix*, typo~ and filters such as tag:NAME
        #[arg(required = true, value_name = "QUERY")]
        words: Vec<String>,
        /// Match any of the words: for questions in plain language
        #[arg(long)]
        any: bool,
        /// Show this many files; 0 is all [default: 50]
        #[arg(short = 'n', long, value_name = "N")]
        limit: Option<usize>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Find every line that matches a regular expression
    #[command(after_help = GREP_EXAMPLES)]
    Grep {
        /// In ripgrep's syntax
        #[arg(value_name = "REGEX")]
        pattern: String,
        /// Look only in these files and directories
        #[arg(value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// What grep and rg need to be told, and workfs always does.
        #[arg(short = 'n', short_aliases = ['r', 'E', 'H'], action = clap::ArgAction::Count, hide = true)]
        _habits: u8,
        /// Match in any case
        #[arg(short, long)]
        ignore_case: bool,
        /// Take REGEX as plain text
        #[arg(short = 'F', long)]
        fixed_strings: bool,
        /// Match whole words only
        #[arg(short, long)]
        word_regexp: bool,
        /// Find lines that past versions had, and their files have no more
        #[arg(long)]
        history: bool,
        #[command(flatten)]
        listing: Listing,
    },
    /// Bring the index up to date, and embed every passage if the model is installed
    #[command(after_help = "Examples:\n  workfs index -C ~/notes\n  workfs index --rebuild")]
    Index {
        /// Throw the index away first
        #[arg(long)]
        rebuild: bool,
        #[command(flatten)]
        source: SourceArg,
    },
    /// Delete cached indexes, but never a history
    #[command(after_help = "Examples:\n  workfs clean\n  workfs clean team.work")]
    Clean {
        /// Only the index of this directory or .work file
        source: Option<PathBuf>,
    },
}

const ASK_EXAMPLES: &str = "Examples:
  workfs ask why did we choose sqlite
  workfs ask 'what broke the deploy?' modified:7d --budget 300
  workfs ask how do retries work --json -C team.work";

const SEARCH_EXAMPLES: &str = r#"Examples:
  workfs search memory recall
  workfs search '"memory recall" -draft section:plans'
  workfs search --any why did we choose sqlite
  workfs search task:open modified:7d -C team.work"#;

const GREP_EXAMPLES: &str = r"Examples:
  workfs grep 'ADR-\d+'
  workfs grep -- '- \[ \]' plans/
  workfs grep -iw todo -C team.work";

#[derive(clap::Args)]
pub struct Listing {
    /// Print one JSON object per line
    #[arg(long)]
    json: bool,
    /// Print only the paths of matching files
    #[arg(short = 'l', long, conflicts_with = "json")]
    files_with_matches: bool,
    #[command(flatten)]
    source: SourcesArg,
}

impl Listing {
    fn format(&self) -> Format {
        match self {
            Self { json: true, .. } => Format::Json,
            Self {
                files_with_matches: true,
                ..
            } => Format::Paths,
            _ => text_format(),
        }
    }
}

impl Command {
    pub(super) fn run(self) -> Result<Exit> {
        match self {
            Self::Ask {
                words,
                budget,
                json,
                source,
            } => {
                let question = words.join(OsStr::new(" ")).to_string_lossy().into();
                let format = if json { Format::Json } else { text_format() };
                print(
                    &source.resolve()?,
                    Question::Ask(Ask { question, budget }),
                    format,
                )
            }
            Self::Search {
                words,
                any,
                limit,
                listing,
            } => {
                let search = Search {
                    query: words.join(" "),
                    any,
                    limit,
                };
                print(
                    &listing.source.resolve()?,
                    Question::Search(search),
                    listing.format(),
                )
            }
            Self::Grep {
                pattern,
                ignore_case,
                fixed_strings: fixed,
                word_regexp: word,
                history,
                paths,
                listing,
                ..
            } => {
                let grep = Grep {
                    pattern,
                    ignore_case,
                    fixed,
                    word,
                    paths: Vec::new(),
                };
                grep_in(
                    &listing.source.resolve()?,
                    &paths,
                    grep,
                    history,
                    listing.format(),
                )
            }
            Self::Index { rebuild, source } => update(&source.resolve()?, rebuild),
            Self::Clean { source } => clean(source),
        }
    }
}

/// Keeps what is no option of `ask`, such as `--force` or `-5`, from being refused as one.
pub fn protect_question(mut arguments: Vec<OsString>) -> Vec<OsString> {
    if arguments.get(1).is_none_or(|command| command != "ask") {
        return arguments;
    }
    let mut commands =
        <Command as clap::Subcommand>::augment_subcommands(clap::Command::new("workfs"));
    commands.build();
    let ask = commands
        .find_subcommand("ask")
        .expect("it is defined above");
    let is_option = |word: &str| {
        let long = word.strip_prefix("--").and_then(|it| it.split('=').next());
        ask.get_arguments().any(|option| {
            let takes_value = option.get_action().takes_values();
            let rest = option
                .get_short()
                .and_then(|it| word.strip_prefix(['-', it].map(String::from).concat().as_str()));
            (long.is_some() && long == option.get_long())
                || rest.is_some_and(|rest| takes_value || rest.is_empty())
        })
    };
    for argument in arguments.iter_mut().take_while(|it| *it != "--") {
        let word = argument.to_string_lossy();
        if word.starts_with('-') && !is_option(&word) {
            *argument = OsString::from_iter([OsStr::new(" "), argument]);
        }
    }
    arguments
}

/// Keeps `-word` in a search from being taken for options, by putting a space before it.
pub fn protect_exclusions(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let is_exclusion = |argument: &[u8]| {
        let options = argument.strip_prefix(b"-l").or(argument.strip_prefix(b"-"));
        match options {
            // One letter is a mistyped option, and must not silently become a word.
            None | Some([] | [_] | [b'-' | b'C', ..]) => false,
            Some([b'n', number @ ..]) => {
                !number.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'='))
            }
            Some(_) => true,
        }
    };
    if arguments.get(1).is_some_and(|command| command == "search") {
        for argument in arguments
            .iter_mut()
            .filter(|argument| is_exclusion(argument.as_bytes()))
        {
            *argument = OsString::from_iter([OsStr::new(" "), argument]);
        }
    }
    arguments
}

/// Runs `grep` on all `targets`, or on `paths` in each target that holds some. Each has its own `history`.
fn grep_in(
    targets: &[Target],
    paths: &[PathBuf],
    grep: Grep,
    history: bool,
    format: Format,
) -> Result<Exit> {
    if paths.is_empty() && !history {
        return print(targets, Question::Grep(grep), format);
    }
    let found = paths.iter().map(|path| find_path(targets, path));
    let found = found.collect::<Result<Vec<_>>>()?;
    let mut any_matched = false;
    for target in targets {
        let inside = found
            .iter()
            .filter(|(holder, _)| std::ptr::eq(*holder, target));
        let inside: Vec<_> = inside.map(|(_, path)| path.clone()).collect();
        if paths.is_empty() || !inside.is_empty() {
            let grep = Grep {
                paths: inside,
                ..grep.clone()
            };
            let question = match history {
                true => Question::History(HistoryQuestion::Grep(grep)),
                false => Question::Grep(grep),
            };
            let exit = print(std::slice::from_ref(target), question, format)?;
            any_matched |= matches!(exit, Exit::Success);
        }
    }
    Ok(Exit::success_if(any_matched))
}

fn update(target: &Target, rebuild: bool) -> Result<Exit> {
    let mut answer = Vec::new();
    let outcome = target.ask(Question::Index { rebuild }, Format::Json, &mut answer)?;
    let Status {
        files,
        skipped,
        unreadable,
        index_bytes,
        meaning,
        error,
        ..
    } = serde_json::from_slice(&answer)?;
    writeln!(
        stdout(),
        "{} indexed, {skipped} skipped; the index takes {}",
        count(files, "file", "files"),
        ByteSize(index_bytes)
    )?;
    if let Some(MeaningStatus { passages, embedded }) = meaning {
        writeln!(
            stdout(),
            "{embedded} of {} embedded",
            count(passages as u64, "passage", "passages")
        )?;
    }
    gaps::unreadable(unreadable)
        .into_iter()
        .chain(outcome.notes)
        .chain(error)
        .for_each(say);
    Ok(Exit::Success)
}

fn clean(source: Option<PathBuf>) -> Result<Exit> {
    let cleaned = match source {
        None => index::clean(|_, _| true)?,
        Some(path) if path.exists() => {
            let source = Source::open(&Target::at(&path)?.source)?;
            let wanted = source.key();
            index::clean(|key, indexed| key == wanted || indexed == source.path())?
        }
        // The index of something that was deleted is the likeliest to be unwanted.
        Some(path) => {
            let path = std::path::absolute(path)?;
            index::clean(|_, indexed| indexed.starts_with(&path))?
        }
    };
    for source in &cleaned.in_use {
        say(format_args!(
            "kept the index of {}, which is in use; unmount it first",
            source.display()
        ));
    }
    writeln!(stdout(), "freed {}", ByteSize(cleaned.bytes))?;
    Ok(Exit::Success)
}
