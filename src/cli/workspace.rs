//! `init` and `health`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anstyle::{AnsiColor, Style};

use super::target::current_dir;
use super::{Exit, say};
use crate::escape::Escaped;
use crate::tree::DirTree;
use crate::workspace::{self, DIR_NAME, Health, Severity, Status};
use crate::{Context, Error, Result};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a Fleet Pi workspace, or fill in what one lacks; nothing is overwritten
    #[command(after_help = "Examples:
  workfs init             make ./agent-workspace
  workfs init --bridge    and let Pi load its skills, prompts and extensions")]
    Init {
        /// The workspace [default: the one around this directory, else ./agent-workspace]
        dir: Option<PathBuf>,
        /// Also list the workspace's pi/ directories in the project's .pi/settings.json
        #[arg(long)]
        bridge: bool,
    },
    /// Check a workspace against Fleet Pi's contract, changing nothing; exit 1 when degraded
    #[command(after_help = "Examples:
  workfs health
  workfs health ~/project --json | jq -r '.diagnostics[].code'")]
    Health {
        /// The workspace [default: the one around this directory, else ./agent-workspace]
        dir: Option<PathBuf>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub(super) fn run(self) -> Result<Exit> {
        let mut out = anstream::stdout().lock();
        let (health, printed) = match self {
            Self::Init { dir, bridge } => {
                let dir = choose(dir)?;
                let done = init(&dir, bridge)?;
                let health = check(&dir)?;
                let mut printed = done
                    .iter()
                    .try_for_each(|line| writeln!(out, "{}", Escaped(line.as_bytes())));
                if health.status == Status::Degraded {
                    printed = printed.and_then(|()| describe(&health, &mut out));
                }
                (health, printed)
            }
            Self::Health { dir, json } => {
                let health = check(&choose(dir)?)?;
                let printed = match json {
                    true => writeln!(out, "{}", serde_json::to_string_pretty(&health)?),
                    false => describe(&health, &mut out),
                };
                (health, printed)
            }
        };
        Exit::verdict(health.status == Status::Ok, printed)
    }
}

fn choose(dir: Option<PathBuf>) -> Result<PathBuf> {
    let dir = match dir {
        Some(dir) => dir,
        None => workspace::enclosing(&current_dir()?).unwrap_or_else(|| DIR_NAME.into()),
    };
    let found = workspace::contract_root(&dir);
    if found != dir {
        say(format_args!("using {}", found.display()));
    }
    Ok(found)
}

/// Gives a line for each thing that was done.
fn init(dir: &Path, bridge: bool) -> Result<Vec<String>> {
    let is_new = !dir.exists();
    let created = workspace::bootstrap(dir)?;
    let mut done = match &created[..] {
        _ if is_new => vec![format!("created a workspace in {}", dir.display())],
        [] => vec![format!("nothing to create in {}", dir.display())],
        paths => paths
            .iter()
            .map(|path| format!("created {}", dir.join(path.as_path()).display()))
            .collect(),
    };
    if bridge {
        let linked = workspace::link_settings(dir)?;
        done.extend(
            linked
                .iter()
                .map(|entry| format!("added {entry} to .pi/settings.json")),
        );
    }
    Ok(done)
}

fn check(dir: &Path) -> Result<Health> {
    let shown = dir.display();
    if !dir.is_dir() {
        return Err(Error::invalid(if dir.exists() {
            format!("{shown} is not a directory; for an archive, use `workfs inspect`")
        } else {
            format!("{shown} does not exist; name a workspace, or make one with `workfs init`")
        }));
    }
    let root = dir.canonicalize()?;
    let tree = DirTree::open(&root).with_context(|| format!("cannot open {shown}"))?;
    Ok(workspace::health(&tree, &root))
}

fn describe(health: &Health, out: &mut impl Write) -> io::Result<()> {
    let bold = |colour: AnsiColor| -> Style { colour.on_default().bold() };
    for found in &health.diagnostics {
        let (label, style) = match found.severity {
            Severity::Error => ("error", bold(AnsiColor::Red)),
            Severity::Warning => ("warning", bold(AnsiColor::Yellow)),
            Severity::Note => ("note", bold(AnsiColor::Cyan)),
        };
        let (path, remedy) = (&found.path, &found.remedy);
        let message = Escaped(found.message.as_bytes());
        writeln!(out, "{style}{label}{style:#}: {path}: {message}; {remedy}")?;
    }
    let (verdict, style) = match health.status {
        Status::Ok => ("ok", bold(AnsiColor::Green)),
        Status::Degraded => ("degraded", bold(AnsiColor::Red)),
    };
    writeln!(
        out,
        "{style}{verdict}{style:#}: {}",
        Escaped(health.root.as_bytes())
    )
}
