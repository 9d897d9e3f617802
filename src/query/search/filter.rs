//! Filters: conditions on a file other than its words.

use std::ops::Range;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use globset::{GlobBuilder, GlobSet};
use jiff::{Span, ZonedDateTime};

use super::comparison::{Condition, moment, split_relation};
use super::lex::bad;
use super::roles::Roles;
use crate::index::Entry;
use crate::query::{Context, gaps};
use crate::workspace::{Category, DIR_NAME, is_section};
use crate::{RelPath, Result, extract};

pub enum Filter {
    Path(GlobSet),
    Section(String),
    Category(Category),
    Temporary(bool),
    Extension(String),
    /// In nanoseconds since 1970.
    Modified(Range<i128>),
    Tag(String),
    /// A key of the front matter, and what its value must be.
    Meta(String, Condition),
    Task {
        done: bool,
    },
    LinksTo(RelPath),
    Agent(&'static str),
    Role(Roles),
    /// A file that a tool call wrote, by its whole path or the end of that.
    Touched(PathBuf),
}

/// A file that passes, with the line that makes it.
pub type Passed = (u32, Option<u32>);

impl Filter {
    pub fn parse(key: &str, value: &str) -> Result<Self> {
        Ok(match (key, value) {
            ("path", _) => {
                Self::Path(globs(value).map_err(|error| bad(format!("path: {}", error.kind())))?)
            }
            ("section", _) => Self::Section(value.trim_matches('/').into()),
            ("category", _) => {
                let names = || {
                    Category::ALL
                        .iter()
                        .map(|category| category.as_str())
                        .collect::<Vec<_>>()
                        .join(", ")
                };
                let found = Category::ALL
                    .iter()
                    .find(|category| category.as_str().eq_ignore_ascii_case(value));
                Self::Category(
                    *found.ok_or_else(|| bad(format!("category: takes one of {}", names())))?,
                )
            }
            ("kind", "canonical" | "temporary") => Self::Temporary(value == "temporary"),
            ("kind", _) => return Err(bad("kind: takes canonical or temporary")),
            ("ext", _) => Self::Extension(value.trim_start_matches('.').into()),
            ("modified", _) => Self::Modified(period(value).ok_or_else(|| {
                bad("modified: takes an age such as 7d, or a date such as >2026-01-01")
            })?),
            ("tag", _) => Self::Tag(extract::tag_name(value)),
            ("task", "open" | "done") => Self::Task {
                done: value == "done",
            },
            ("task", _) => return Err(bad("task: takes open or done")),
            ("links-to", _) => Self::LinksTo(
                RelPath::new(value.trim_start_matches("./").trim_matches('/')).map_err(bad)?,
            ),
            ("agent", _) => {
                let agents = extract::conversation::agents();
                let found = agents
                    .iter()
                    .find(|agent| agent.eq_ignore_ascii_case(value));
                Self::Agent(
                    found
                        .ok_or_else(|| bad(format!("agent: takes one of {}", agents.join(", "))))?,
                )
            }
            ("role", _) => Self::Role(Roles::parse(value)?),
            ("touched", _) => Self::Touched(value.trim_start_matches("./").into()),
            _ => Self::Meta(key.trim_prefix("meta.").into(), Condition::parse(value)),
        })
    }

    /// Why a filter that no file passes was probably mistyped.
    pub fn hint(&self, context: &Context<'_>) -> Option<String> {
        match self {
            Self::Path(_) => Some("no file has that path:, which is from the source's root".into()),
            Self::Section(name) if !is_section(name.as_bytes()) => Some(format!(
                "no top-level directory '{name}' holds a file; path: looks deeper"
            )),
            Self::LinksTo(path) if find_target(path, context).is_none() => Some(format!(
                "links-to: finds no single file '{path}'; give its path from the source's root"
            )),
            Self::Meta(key, Condition::Text(text)) if text.starts_with(['<', '>', '=']) => Some(
                format!("meta.{key}: compares only with a number, or a date such as 2026-01-31"),
            ),
            Self::Agent(_) | Self::Role(_) | Self::Touched(_) => no_sessions(context),
            _ => None,
        }
    }

    /// The files that pass. `gaps` gets the reasons why others might too.
    pub fn files(&self, context: &Context<'_>, gaps: &mut Vec<String>) -> Result<Vec<Passed>> {
        if matches!(self, Self::Tag(_) | Self::Task { .. } | Self::LinksTo(_)) {
            gaps.extend(gaps::in_facts(std::slice::from_ref(context)));
        }
        let (layout, facts) = (context.snapshot.layout(), context.facts);
        let each = |passes: &dyn Fn(&Entry) -> bool| {
            Ok(context
                .snapshot
                .files()
                .filter(|file| passes(file))
                .map(|file| (file.id, None))
                .collect())
        };
        match self {
            Self::Path(globs) => each(&|file| {
                let (path, workspace) = (file.path.as_path(), &layout.contract_root);
                globs.is_match(path)
                    || (!workspace.is_root()
                        && path
                            .strip_prefix(workspace.as_path())
                            .is_ok_and(|path| globs.is_match(path)))
            }),
            Self::Section(name) => {
                each(&|file| layout.section(&file.path) == Some(name.as_bytes()))
            }
            Self::Category(category) => each(&|file| file.class.category == *category),
            Self::Temporary(temporary) => each(&|file| file.class.temporary == *temporary),
            Self::Extension(wanted) => each(&|file| {
                file.path
                    .extension()
                    .is_some_and(|found| found.eq_ignore_ascii_case(wanted.as_bytes()))
            }),
            Self::Modified(period) => each(&|file| period.contains(&file.mtime_ns.into())),
            Self::Tag(tag) => Ok(at_lines(facts.tag_uses(tag)?, context)),
            Self::Meta(key, condition) => {
                let (mut passed, mut unreadable) = (Vec::new(), 0);
                for (id, value) in facts.metadata_values(key)? {
                    match condition.holds_for(&value) {
                        Some(holds) => passed.extend(holds.then_some((id, None))),
                        None => unreadable += 1,
                    }
                }
                gaps.extend((unreadable > 0).then(|| {
                    let form = condition.form();
                    format!("{unreadable} of the values of meta.{key} could not be read as {form}")
                }));
                Ok(passed)
            }
            Self::Agent(agent) => each(&|file| {
                file.format
                    .as_log()
                    .is_some_and(|log| log.agent() == *agent)
            }),
            Self::Role(roles) => each(&|file| roles.can_be_in(file)),
            Self::Touched(path) => {
                let writes =
                    facts.writes_to(&path.file_name().unwrap_or_default().to_string_lossy())?;
                // Not every log says where its agent worked.
                let is_meant = |file: &Path| {
                    file.ends_with(path) || (path.is_absolute() && path.ends_with(file))
                };
                let meant = writes
                    .iter()
                    .filter(|(_, write)| is_meant(Path::new(&write.file)));
                Ok(meant.map(|(log, write)| (*log, Some(write.line))).collect())
            }
            Self::Task { done } => {
                let tasks = facts.all_tasks(*done)?.into_iter();
                Ok(at_lines(tasks.map(|(path, line, _)| (path, line)), context))
            }
            Self::LinksTo(path) => match find_target(path, context) {
                Some(path) => Ok(at_lines(facts.backlinks(&path)?, context)),
                None => Ok(Vec::new()),
            },
        }
    }
}

/// The hint for a question about sessions, if the source has none.
fn no_sessions(context: &Context<'_>) -> Option<String> {
    let has_none = context
        .snapshot
        .files()
        .all(|file| file.format.as_log().is_none());
    has_none.then(|| "no session log is included; --sessions adds this project's".into())
}

/// What `links-to:` means: a path from any root, or the name of just one file.
fn find_target(path: &RelPath, context: &Context<'_>) -> Option<RelPath> {
    let snapshot = context.snapshot;
    let text = path.as_bytes().to_str_lossy();
    let inside = RelPath::new(in_workspace(&text).unwrap_or(&text)).ok()?;
    let paths = [path.clone(), snapshot.layout().contract_root.join(inside)];
    paths
        .into_iter()
        .find(|path| snapshot.entry(path).is_some())
        .or_else(|| {
            let mut named = snapshot
                .files()
                .filter(|file| file.path.name() == path.as_bytes());
            named
                .next()
                .filter(|_| named.next().is_none())
                .map(|file| file.path.clone())
        })
}

fn at_lines(lines: impl IntoIterator<Item = (RelPath, u32)>, context: &Context<'_>) -> Vec<Passed> {
    let passed = |(path, line)| Some((context.snapshot.entry(&path)?.id, Some(line)));
    lines.into_iter().filter_map(passed).collect()
}

/// As in `.gitignore`: without a slash a glob matches at any depth, and a directory holds all below it.
fn globs(glob: &str) -> Result<GlobSet, globset::Error> {
    let glob = glob.trim_end_matches('/');
    let inside = in_workspace(glob).map(String::from);
    let glob = if glob.contains('/') {
        glob.trim_start_matches("./")
            .trim_start_matches('/')
            .to_string()
    } else {
        format!("**/{glob}")
    };
    let mut set = GlobSet::builder();
    for glob in inside.into_iter().chain([glob]) {
        for glob in [format!("{glob}/**"), glob] {
            set.add(GlobBuilder::new(&glob).literal_separator(true).build()?);
        }
    }
    set.build()
}

/// The end of a path that was given from the project's root or from `/`, as hits are shown.
fn in_workspace(path: &str) -> Option<&str> {
    let (above, inside) = path.rsplit_once(DIR_NAME)?;
    inside
        .strip_prefix('/')
        .filter(|_| above.is_empty() || above.ends_with('/'))
}

/// `7d` and `<7d` are the last week, `>7d` is all before it, and a date is that day in local time.
fn period(value: &str) -> Option<Range<i128>> {
    let (relation, time) = split_relation(value);
    if let Ok(age) = time.parse::<Span>() {
        let then = ZonedDateTime::now()
            .checked_sub(age)
            .ok()?
            .timestamp()
            .as_nanosecond();
        return match relation {
            ">" | ">=" => Some(i128::MIN..then),
            "" | "<" | "<=" => Some(then..i128::MAX),
            _ => None,
        };
    }
    let Range { start, end } = moment(time)?;
    match relation {
        // As with `find -newermt`, a date here means the midnight that begins it.
        ">" | ">=" => Some(start..i128::MAX),
        "<" => Some(i128::MIN..start),
        "<=" => Some(i128::MIN..end),
        "" | "=" => Some(start..end),
        _ => None,
    }
}
