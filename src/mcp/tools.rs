//! What each tool does. A reply is text of a bounded size, and says so where it was cut.

use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::slice;

use bstr::ByteSlice;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::escape::Escaped;
use crate::query::history::{HistoryQuestion, LogQuestion};
use crate::query::reports::{Extent, Report};
use crate::query::{Ask, Grep, Question, Search};
use crate::render::{Format, Style};
use crate::service::{EngineCache, Selection, Target, find_path};
use crate::source::Sessions;
use crate::tree::{Kind, Reader, Tree};
use crate::workspace::INDEXES;
use crate::{Cancel, Context, Error, ErrorKind, RelPath, Request, Result, extract, mounts};

/// Clients cut or refuse a reply that is much longer.
const MAX_TOKENS: usize = 10_000;
const MAX_BYTES: usize = 4 * MAX_TOKENS;

/// An error can quote its input, which can be of any length.
const MAX_ERROR_BYTES: usize = 2000;

/// How much of a file tells its format.
const HEAD_BYTES: u64 = 64 << 10;

const DEFAULT_FILES: usize = 20;
const DEFAULT_CHANGES: usize = 50;

pub struct Tools {
    selection: Selection,
    engines: EngineCache,
}

impl Tools {
    pub fn new(selection: Selection) -> Self {
        let engines = EngineCache::new();
        Self { selection, engines }
    }

    /// The sources as they are now, with their engines started.
    pub fn targets(&self) -> Result<Vec<Target>> {
        let targets = self.selection.targets()?;
        self.engines.keep(&targets)?;
        Ok(targets)
    }

    pub fn describe_sources(&self) -> String {
        let roots = self
            .selection
            .named
            .iter()
            .map(|it| it.root.display().to_string());
        let sessions = self.selection.sessions.map(|sessions| match sessions {
            Sessions::OfProject => "the agents' past conversations in this project".into(),
            Sessions::All => "the agents' past conversations in all projects".into(),
        });
        roots.chain(sessions).collect::<Vec<_>>().join(" and ")
    }

    pub fn close(&self) {
        self.engines.close();
    }

    pub fn ask(&self, question: String, budget: Option<usize>, cancel: &Cancel) -> Result<String> {
        // A budget of 0 asks for the most.
        let budget = budget.map(|tokens| match tokens {
            1..MAX_TOKENS => tokens,
            _ => MAX_TOKENS,
        });
        self.answer(
            &self.targets()?,
            Question::Ask(Ask { question, budget }),
            cancel,
        )
    }

    pub fn search(&self, query: String, limit: Option<usize>, cancel: &Cancel) -> Result<String> {
        let default = (!query.contains("limit:")).then_some(DEFAULT_FILES);
        let search = Search {
            query,
            limit: limit.or(default),
            ..Search::default()
        };
        self.answer(&self.targets()?, Question::Search(search), cancel)
    }

    pub fn grep(&self, pattern: String, path: Option<PathBuf>, cancel: &Cancel) -> Result<String> {
        let all = self.targets()?;
        let (targets, paths) = match path.map(|path| find_path(&all, &path)).transpose()? {
            Some((target, path)) => (slice::from_ref(target), vec![path]),
            None => (&all[..], Vec::new()),
        };
        let grep = Grep {
            pattern,
            paths,
            ..Grep::default()
        };
        self.answer(targets, Question::Grep(grep), cancel)
    }

    pub fn log(
        &self,
        path: Option<PathBuf>,
        limit: Option<usize>,
        cancel: &Cancel,
    ) -> Result<String> {
        let all = self.targets()?;
        let (holder, path) = match path {
            Some(path) => find_path(&all, &path)?,
            None => (&all[0], RelPath::root()),
        };
        let limit = Some(limit.filter(|&limit| limit > 0).unwrap_or(DEFAULT_CHANGES));
        // A report is about the first source. Sessions among the others name its writers.
        let others = all.iter().filter(|other| !std::ptr::eq(*other, holder));
        let targets: Vec<_> = [holder].into_iter().chain(others).cloned().collect();
        let log = HistoryQuestion::Log(LogQuestion {
            path,
            limit,
            tool_calls: self.selection.sessions.is_some(),
            ..LogQuestion::default()
        });
        self.answer(&targets, Question::History(log), cancel)
    }

    /// Reads through the source's tree, which follows no symlink and has no way out.
    pub fn read(
        &self,
        path: &Path,
        line: Option<usize>,
        limit: Option<usize>,
        cancel: &Cancel,
    ) -> Result<String> {
        let all = self.targets()?;
        let (target, inner) = find_path(&all, path)?;
        let source = target.open()?;
        let kind = source.tree().stat(&inner).map(|meta| meta.kind);
        // `log` names an exchange as a mount has it.
        if kind.is_err() && path.starts_with("conversations") {
            let report = Report::NamedView(path.to_string_lossy().into());
            return self.answer(&all, Question::Report(report), cancel);
        }
        let read = || match kind? {
            _ if is_in_a_mount(source.tree(), &inner)? => Err(Error::invalid(
                "a workfs mount serves it, from sources of its own",
            )),
            Kind::File if is_session_log(source.tree(), &inner)? => {
                let report = Report::Conversation {
                    source: 0,
                    path: inner.clone(),
                    extent: line.map_or(Extent::Brief, |line| Extent::Around(line as u64)),
                };
                self.answer(slice::from_ref(target), Question::Report(report), cancel)
            }
            Kind::File => {
                let file = Reader::new(source.tree().open(&inner)?);
                // An invalid byte grows to three, so it is replaced before the bytes are counted.
                let mut decoder = DecodeReaderBytesBuilder::new();
                decoder
                    .encoding(Some(encoding_rs::UTF_8))
                    .bom_override(true);
                lines(decoder.build(file), line, limit)
            }
            // The names of an agent's directories tell of other projects.
            Kind::Dir if source.dir().is_none() && source.archive().is_none() => {
                Err(Error::invalid("sessions are found with ask or search"))
            }
            Kind::Dir => lines(list(source.tree(), &inner)?.as_bytes(), line, limit),
            Kind::Symlink | Kind::Special => Err(Error::invalid("it is not a regular file")),
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn answer(&self, targets: &[Target], question: Question, cancel: &Cancel) -> Result<String> {
        let style = Style {
            format: Format::Text,
            roots: Vec::from_iter(targets.iter().map(|target| target.root.clone().into())),
            cwd: None,
        };
        let request = Request { question, style };
        let (Bounded(bytes), outcome) = self.engines.answer(targets, &request, cancel);
        match outcome {
            Ok(_) if bytes.is_empty() => Ok("Nothing found.".into()),
            Ok(_) => Ok(bytes.to_str_lossy().into()),
            Err(error) if error.kind() == ErrorKind::TooLarge && bytes.len() == MAX_BYTES => {
                let whole_lines = bytes.rsplit_once_str("\n").map_or(&bytes[..], |it| it.0);
                let text = whole_lines.to_str_lossy();
                Ok(format!(
                    "{text}\n# incomplete: cut at {MAX_BYTES} bytes; ask for less\n"
                ))
            }
            Err(error) => Err(error),
        }
    }
}

pub fn error_text(error: Error) -> String {
    let mut text = error.to_string();
    text.truncate(text.floor_char_boundary(MAX_ERROR_BYTES));
    text
}

/// Whether `path` is in a mount's `indexes/`, or in a mount below the source. Either can show
/// other projects' sessions.
fn is_in_a_mount(tree: &dyn Tree, path: &RelPath) -> Result<bool> {
    let device = tree.stat(path)?.dev;
    let is_own = tree.stat(&RelPath::root())?.dev == device
        && path.names().all(|name| name != INDEXES.as_bytes());
    Ok(!is_own && mounts::is_workfs(device))
}

fn is_session_log(tree: &dyn Tree, file: &RelPath) -> Result<bool> {
    let text = extract::decompressed(file, Reader::new(tree.open(file)?))?;
    let mut head = Vec::new();
    text.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(extract::format_of(file, &head).is_some_and(|format| format.as_log().is_some()))
}

fn list(tree: &dyn Tree, dir: &RelPath) -> Result<String> {
    let mut entries = tree.list(dir)?;
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    let lines = entries.iter().map(|entry| {
        let slash = if entry.meta.kind == Kind::Dir {
            "/"
        } else {
            ""
        };
        format!("{}{slash}\n", Escaped(&entry.name))
    });
    Ok(lines.collect())
}

/// At most `limit` lines of `text` from line `first` on, and where to go on if there are more.
fn lines(text: impl Read, first: Option<usize>, limit: Option<usize>) -> Result<String> {
    let mut text = BufReader::new(text);
    if text.fill_buf()?.contains(&0) {
        return Err(Error::invalid("it is not text"));
    }
    let first = first.unwrap_or(1).max(1);
    for line in 1..first {
        text.skip_until(b'\n')?;
        if text.fill_buf()?.is_empty() {
            return Err(Error::invalid(format!("it ends at line {line}")));
        }
    }
    let mut bytes = Vec::new();
    text.by_ref()
        .take(MAX_BYTES as u64)
        .read_to_end(&mut bytes)?;
    let is_cut = !text.fill_buf()?.is_empty();
    let all: Vec<_> = bytes.lines_with_terminator().collect();
    // A line that was cut is given only if it is the first, or nothing would be.
    let is_partial = is_cut && !bytes.ends_with(b"\n");
    let whole = all.len() - usize::from(is_partial && all.len() > 1);
    let count = whole.min(limit.filter(|&limit| limit > 0).unwrap_or(whole));
    let mut reply: String = all[..count]
        .iter()
        .map(|line| line.to_str_lossy())
        .collect();
    if is_partial && all.len() == 1 {
        let next = first + 1;
        let _ = writeln!(
            reply,
            "\n# incomplete: line {first} is cut at {MAX_BYTES} bytes; any more starts at line {next}"
        );
    } else if is_cut || count < all.len() {
        let _ = writeln!(reply, "# more: read on from line {}", first + count);
    }
    Ok(reply)
}

/// Takes [`MAX_BYTES`], and then fails, which stops the question.
#[derive(Default)]
struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = MAX_BYTES - self.0.len();
        if room == 0 && !bytes.is_empty() {
            return Err(Error::new(ErrorKind::TooLarge, "the reply is full").into());
        }
        self.0.write(&bytes[..bytes.len().min(room)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
