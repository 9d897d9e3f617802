//! `inspect`, `export`, `import`, `draft`, `apply` and `diff`.

mod changes;
mod describe;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;
use signal_hook::iterator::Signals;

use self::changes::Patches;
use super::{Exit, progress, say};
use crate::archive::{self, Depth, ExportOptions, Fault, Job, Pending};
use crate::{Cancel, Context, Error, ErrorKind, Result, mounts};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a .work archive's integrity and structure, and summarise it; exit 1 when invalid
    #[command(
        visible_alias = "verify",
        after_help = "Examples:
  workfs inspect team.work
  workfs inspect team.work --quick --json | jq .counts"
    )]
    Inspect {
        /// The archive
        file: PathBuf,
        /// Print piwork's summary as one JSON object
        #[arg(long)]
        json: bool,
        /// Check only the manifest, trees and history, and skip the content
        #[arg(long)]
        quick: bool,
    },
    /// Write a directory or an imported Work to a new .work archive
    #[command(after_help = "Examples:
  workfs export team team-fixed.work                  an imported Work, with your edits
  workfs export notes notes.work --zstd               any directory, for workfs to read
  workfs export notes notes.work --base team.work     for piwork too: all else is from team.work

Set SOURCE_DATE_EPOCH to get the same bytes from the same directory each time.")]
    Export {
        /// A plain directory, or one that `workfs import` made
        dir: PathBuf,
        /// The archive to create; it must not exist
        file: PathBuf,
        /// Compress (format V2, which older piwork releases cannot read)
        #[arg(long)]
        zstd: bool,
        /// Take contexts, services, images, the private volume and history from this archive
        #[arg(long, value_name = "OTHER.work")]
        base: Option<PathBuf>,
        /// Accept edits to captured contexts, as when taking a secret out of one
        #[arg(long, conflicts_with = "base")]
        rewrite_contexts: bool,
    },
    /// Check a .work archive, then unpack it as a new stopped Work; exit 1 when invalid
    #[command(after_help = "Examples:
  workfs import team.work team
  $EDITOR team/workspace/README.md && workfs export team team-fixed.work")]
    Import {
        /// The archive
        file: PathBuf,
        /// The directory to create; it must not exist, or be empty
        dir: PathBuf,
    },
    /// Start a pending change: copy an imported Work's desired context to a new, editable one
    #[command(after_help = "Examples:
  workfs draft team
  $EDITOR team/contexts/desired/AGENTS.md")]
    Draft {
        /// A directory that `workfs import` made
        dir: PathBuf,
    },
    /// Show how an imported Work's desired context differs from the active one, and make it active
    #[command(after_help = "Examples:
  workfs apply team --dry-run
  workfs apply team")]
    Apply {
        /// A directory that `workfs import` made
        dir: PathBuf,
        /// Show the change, and leave it pending
        #[arg(long)]
        dry_run: bool,
    },
    /// Show what differs between two archives or directories; exit 1 when something does
    #[command(after_help = "Examples:
  workfs diff monday.work friday.work
  workfs diff team.work team -p           your edits to an imported Work, line by line
  workfs diff team.work notes --json      a plain directory against the archive's workspace")]
    Diff {
        /// An archive, an imported Work or a plain directory
        a: PathBuf,
        /// Another one
        b: PathBuf,
        /// Show the patches of text files too, in git's format
        #[arg(short, long)]
        patch: bool,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub(super) fn run(self) -> Result<Exit> {
        match self {
            Self::Inspect { file, json, quick } => inspect(&file, json, quick),
            Self::Export {
                dir,
                file,
                zstd,
                base,
                rewrite_contexts,
            } => {
                let options = ExportOptions {
                    zstd,
                    base,
                    rewrite_contexts,
                };
                export(&dir, &file, &options)
            }
            Self::Import { file, dir } => import(&file, &dir),
            Self::Draft { dir } => draft(&dir),
            Self::Apply { dir, dry_run } => apply(&dir, dry_run),
            Self::Diff { a, b, patch, json } => diff(&a, &b, patch, json),
        }
    }
}

fn inspect(file: &Path, json: bool, quick: bool) -> Result<Exit> {
    let depth = if quick {
        Depth::Metadata
    } else {
        Depth::Content
    };
    let inspection = match with_job(|job| archive::inspect(file, depth, job))? {
        Ok(inspection) => inspection,
        Err(fault) => return refuse("inspect", file, fault),
    };
    if json {
        writeln!(stdout(), "{}", serde_json::to_string(&inspection.summary)?)?;
    } else {
        describe::summary(&inspection.summary, &mut stdout())?;
    }
    if quick {
        note("--quick skipped the content, so damage to a file would not have been seen");
    }
    inspection.notes.iter().for_each(note);
    Ok(Exit::Success)
}

fn export(dir: &Path, file: &Path, options: &ExportOptions) -> Result<Exit> {
    let exported = require_unmounted(dir)
        .and_then(|()| with_job(|job| archive::export(dir, file, options, job))?)
        .with_context(|| format!("cannot export {}", dir.display()))?;
    let remnants = exported.remnants.iter().map(describe::remnant);
    for warning in remnants.chain(describe::secrets(&exported.secrets)) {
        say(format_args!("warning: {warning}"));
    }
    exported.refusals.iter().for_each(note);
    let size = bytesize::ByteSize(exported.size);
    writeln!(stdout(), "wrote {} ({size})", file.display())?;
    Ok(Exit::Success)
}

/// A mount in place shows this program the real `indexes/`, and leaves all else as it is. Any other
/// mount stands for a running Work.
fn require_unmounted(dir: &Path) -> Result<()> {
    let dir = dir.canonicalize()?;
    let overlaps = |other: &Path| dir.starts_with(other) || other.starts_with(&dir);
    let in_the_way = |mount: &mounts::Mount| {
        mount.root != mount.source
            && (overlaps(&mount.root) || overlaps(&mount.source) && mount.source.is_dir())
    };
    let Some(mount) = mounts::ours()?.into_iter().find(in_the_way) else {
        return Ok(());
    };
    let (source, point) = (mount.source.display(), mount.root.display());
    let message = format!(
        "{source} is mounted, and an export needs a stopped Work; run `workfs unmount {point}` first"
    );
    Err(Error::new(ErrorKind::Busy, message))
}

fn import(file: &Path, dir: &Path) -> Result<Exit> {
    let report = match with_job(|job| archive::import(file, dir, job))? {
        Ok(report) => report,
        Err(fault) => return refuse("import", file, fault),
    };
    describe::imported(&report, dir, &mut stdout())?;
    if !report.owners_restored {
        note("the files are yours; their owners are recorded, and an export gives them back");
    }
    if report.disarmed > 0 {
        note(
            "setuid and setgid bits are not live; they are recorded, and an export gives them back",
        );
    }
    report.inspection.notes.iter().for_each(note);
    Ok(Exit::Success)
}

fn draft(dir: &Path) -> Result<Exit> {
    let drafted = with_job(|job| archive::draft(dir, job))?
        .with_context(|| format!("cannot draft a context in {}", dir.display()))?;
    let (new, from) = (drafted.dir.display(), &drafted.from);
    writeln!(stdout(), "{new} is a copy of {from}, and is now desired")?;
    let then = match drafted.has_started {
        true => "`workfs apply` makes it active",
        false => "piwork makes it active when this Work first starts",
    };
    note(format_args!(
        "edit its AGENTS.md, skills/ and configuration.json; {then}"
    ));
    Ok(Exit::Success)
}

fn apply(dir: &Path, dry_run: bool) -> Result<Exit> {
    let doing = || format!("cannot apply in {}", dir.display());
    let pending = with_job(|job| Pending::find(dir, job))?.with_context(doing)?;
    let (active, desired) = (pending.active.clone(), pending.desired.clone());
    if active == desired {
        writeln!(
            stdout(),
            "nothing is pending: {active} is active and desired"
        )?;
        return Ok(Exit::Success);
    }
    let shown = changes::pending(&pending, &mut stdout());
    if dry_run {
        shown?;
        writeln!(
            stdout(),
            "{desired} would replace {active} as the active context"
        )?;
        return Ok(Exit::Success);
    }
    // A closed pipe ends the command with success, which must not leave the change pending.
    pending.apply().with_context(doing)?;
    shown?;
    writeln!(stdout(), "{desired} is now active, in place of {active}")?;
    Ok(Exit::Success)
}

fn diff(a: &Path, b: &Path, patch: bool, json: bool) -> Result<Exit> {
    let difference = with_job(|job| archive::diff(&unmounted(a), &unmounted(b), job))??;
    let patches = match patch {
        false => Patches::Omitted,
        true if io::stdout().is_terminal() => Patches::ForTerminal,
        true => Patches::Exact,
    };
    let mut out = io::BufWriter::<Box<dyn Write>>::new(match patches {
        // `stdout` would strip escape sequences out of the files' own text.
        Patches::Exact => Box::new(io::stdout().lock()),
        _ => Box::new(stdout()),
    });
    let written = match json {
        true => writeln!(out, "{}", changes::to_json(&difference, patch)?),
        false => changes::list(&difference, patches, &mut out),
    };
    let is_same = difference.paths.is_empty() && difference.subjects.is_empty();
    Exit::verdict(is_same, written.and_then(|()| out.flush()))
}

/// The archive that is mounted on `path`, or else `path` itself.
fn unmounted(path: &Path) -> PathBuf {
    let root = path.canonicalize().ok();
    let mount = root.and_then(|root| mounts::at(&root));
    let archive = mount
        .map(|mount| mount.source)
        .filter(|source| source.is_file());
    archive.unwrap_or_else(|| path.into())
}

/// Runs `work` under a progress bar. A signal lets it clean up, and then ends the process;
/// a second one does so at once.
fn with_job<T>(work: impl FnOnce(&Job) -> T) -> Result<T> {
    let job = Job {
        bar: progress::bytes("reading"),
        cancel: Cancel::default(),
    };
    const SIGNALS: [i32; 3] = [SIGINT, SIGTERM, SIGHUP];
    // Handlers stay installed. Once this is set, they end the process as if there were none.
    let is_fatal = Arc::new(AtomicBool::new(false));
    for signal in SIGNALS {
        flag::register_conditional_default(signal, is_fatal.clone())?;
        flag::register(signal, is_fatal.clone())?;
    }
    let mut signals = Signals::new(SIGNALS)?;
    let (listening, cancel) = (signals.handle(), job.cancel.clone());
    let listener =
        std::thread::spawn(move || signals.forever().next().inspect(|_| cancel.cancel()));
    let outcome = work(&job);
    job.bar.finish_and_clear();
    is_fatal.store(true, Ordering::SeqCst);
    listening.close();
    if let Ok(Some(signal)) = listener.join() {
        signal_hook::low_level::emulate_default_handler(signal)?;
    }
    Ok(outcome)
}

/// An archive that breaks a rule is a negative answer. Any other failure is an error.
fn refuse(verb: &str, file: &Path, fault: Fault) -> Result<Exit> {
    let file = file.display();
    match fault {
        Fault::Refused(defect) => {
            say(format_args!("{file}: {defect}"));
            Ok(Exit::Negative)
        }
        Fault::Failed(error) => Err(error).context(format_args!("cannot {verb} {file}")),
    }
}

fn stdout() -> impl Write {
    anstream::stdout().lock()
}

fn note(text: impl std::fmt::Display) {
    say(format_args!("note: {text}"));
}
