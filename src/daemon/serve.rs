//! One mount, from its first request to its last write.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use crossbeam_channel::{Receiver, Sender};
use fuser::{Config, Filesystem, MountOption, Notifier, Session, SessionACL};
use rustix::process::{Resource, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::control::{self, MountStatus};
use super::event::Event;
use super::launch::Started;
use super::plan::Plan;
use super::request::{Mode, MountRequest, Options};
use super::{logging, release};
use crate::engine::{self, Engine};
use crate::fs::indexes::{Indexes, Placement};
use crate::fs::passthrough::{self, CacheUpdater, Passthrough};
use crate::fs::{ArchiveFs, busy_poll, threads};
use crate::mounts::{self, Mount};
use crate::projection::Projection;
use crate::service::socket::Listener;
use crate::service::{self, Address, Role, Server, Target};
use crate::source::Source;
use crate::workspace::INDEXES;
use crate::{Context, Error, ErrorKind, RelPath, Result};

/// A mount that is being served. Only one can run in a process, which then ends.
pub struct Daemon {
    plan: Plan,
    mount: Mount,
    server: Arc<Server>,
    background: Background,
    listener: Listener,
    is_temporary: bool,
    events: (Sender<Event>, Receiver<Event>),
}

/// What a filesystem does without a request, and must stop doing at the end.
enum Background {
    Directory(CacheUpdater),
    Archive(ArchiveFs),
}

impl Daemon {
    /// Returns once the mount is usable. With `to_file`, the log and stderr go to the state directory.
    pub fn start(request: &MountRequest, to_file: bool) -> Result<Self> {
        let events = crossbeam_channel::unbounded();
        stop_on_signals(events.0.clone())?;
        let _lock = control::lock_mounts()?;
        let mut plan = Plan::new(request)?;
        let address = Address::of_path(&plan.source)?;
        let source = Source::open(&plan.source)?;
        check_device()?;
        let log = logging::start(&source, to_file)?;
        plan.notes.extend(
            source
                .archive()
                .iter()
                .flat_map(|archive| archive.findings()),
        );
        // A daemon must not keep the directory that it was started in busy.
        std::env::set_current_dir("/")?;
        allow_many_files()?;
        engine::return_large_blocks();

        if let Some(tree) = source.dir().filter(|_| plan.mode == Mode::InPlace) {
            tree.pin(&RelPath::root().join(INDEXES))?;
        }
        service::take_over(&address);
        let engine = Engine::start(source, engine::Mode::Live);
        if let Some(history) = engine.history() {
            history.begin_mount(!request.options.no_history, plan.mode == Mode::Full);
        }
        let server = Server::new(Role::Mount);
        server.add(address.clone(), engine.clone());
        server.listen(&address)?;
        let (what, point) = (plan.source.display(), plan.point.path.display());
        let background = serve(&plan, request.options, &engine, &server, &events.0)
            .with_context(|| format!("cannot mount {what} on {point}"))
            .inspect_err(|_| server.close())?;
        let listening = mounts::ours().and_then(|mounts| {
            let mount = mounts
                .into_iter()
                .rfind(|mount| mount.point == plan.point.path);
            let mount = mount.ok_or_else(|| Error::other("the mount was removed at once"))?;
            if !mount.is_in_place() {
                let address = Address::of_mount(&mount);
                server.add_mount(address.clone(), engine.clone());
                server.listen(&address)?;
            }
            let (mode, options) = (plan.mode, request.options);
            let with = plan
                .others
                .iter()
                .map(|other| other.root.display().to_string());
            let with: Vec<_> = with.collect();
            let status = move || MountStatus {
                mode,
                options,
                with: with.clone(),
                pid: std::process::id(),
                log: log.as_ref().map(|log| log.display().to_string()),
                index: engine.status(),
            };
            Ok((control::listen(&mount, status, events.0.clone())?, mount))
        });
        let (listener, mount) = listening.inspect_err(|_| {
            let _ = release::detach(&plan.point.path);
            server.close();
        })?;
        log::info!("mounted {what} on {point} ({})", plan.mode);
        Ok(Self {
            plan,
            mount,
            server,
            background,
            listener,
            is_temporary: request.options.temporary,
            events,
        })
    }

    /// What there is to tell the user.
    pub fn started(&self) -> Started {
        Started {
            root: self.mount.root.clone().into(),
            point: self.mount.point.clone().into(),
            mode: self.plan.mode,
            notes: self.plan.notes.clone(),
        }
    }

    /// Serves until the mount is gone, and returns once all is written.
    pub fn run(self) -> Result<()> {
        if self.is_temporary {
            let events = self.events.0.clone();
            thread::spawn(move || {
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                events.send(Event::Launched)
            });
        }
        let mut leases = 0_usize;
        // Kept to the end, so that the next mount finds the mount point and the index free.
        let mut lock;
        let outcome = loop {
            let event = self.events.1.recv().expect("we hold a sender");
            lock = control::lock_mounts();
            match event {
                Event::Ended(outcome) => {
                    break outcome.context("the connection to the kernel failed");
                }
                Event::Stop => break self.unmount(true),
                Event::Launched if leases == 0 => break self.unmount(true),
                Event::Launched => {}
                Event::Hold(reply) => {
                    leases += 1;
                    let _ = reply.send(());
                }
                Event::Release(_) if leases == 1 && self.is_temporary => break self.unmount(true),
                Event::Release(reply) => {
                    leases -= 1;
                    let _ = reply.send(());
                }
                Event::Unmount(reply) => match self.unmount(false) {
                    // The asker learns of success from our exit.
                    Ok(()) => break Ok(()),
                    Err(error) => drop(reply.send(Err(error))),
                },
            }
            drop(lock);
        };
        if let Background::Archive(filesystem) = &self.background {
            filesystem.detach();
        }
        drop((self.listener, self.plan));
        self.server.close();
        log::info!("unmounted {}", self.mount.point.display());
        outcome
    }

    fn unmount(&self, even_if_busy: bool) -> Result<()> {
        let _paused = match &self.background {
            Background::Directory(updater) => Some(updater.pause()),
            Background::Archive(_) => None,
        };
        // The mount point may have been moved, or detached and given to another mount.
        let Some(Mount { point, .. }) = &self.mount.current()? else {
            return Ok(());
        };
        match release::release(point) {
            Err(error) if even_if_busy => {
                log::warn!("detaching {}: {error}", point.display());
                // Pages that were written through a mapping may not have reached us yet.
                if let Err(error) = File::open(point).and_then(|root| Ok(rustix::fs::syncfs(root)?))
                {
                    log::warn!("cannot flush {}: {error}", point.display());
                }
                release::detach(point)
            }
            done => done,
        }
    }
}

fn stop_on_signals(events: Sender<Event>) -> Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    thread::spawn(move || signals.forever().try_for_each(|_| events.send(Event::Stop)));
    Ok(())
}

/// A full mount holds a descriptor for each file that any process has open in it.
fn allow_many_files() -> Result<()> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    Ok(setrlimit(Resource::Nofile, limit)?)
}

fn check_device() -> Result<()> {
    let Err(error) = File::options().read(true).write(true).open("/dev/fuse") else {
        return Ok(());
    };
    let way_out = match error.kind() {
        io::ErrorKind::PermissionDenied => "have it made mode 0666",
        _ => "run `modprobe fuse`, or start the container with `--device /dev/fuse`",
    };
    let error = Error::from(error);
    Err(Error::new(
        error.kind(),
        format!("cannot open /dev/fuse: {error}; {way_out} (`workfs search` needs no mount)"),
    ))
}

/// Builds the filesystem for `plan` and mounts it.
fn serve(
    plan: &Plan,
    options: Options,
    engine: &Arc<Engine>,
    server: &Arc<Server>,
    events: &Sender<Event>,
) -> Result<Background> {
    let (source, point) = (engine.source(), &plan.point.path);
    let whole_mount = plan.mode == Mode::InPlace;
    let root: PathBuf = if whole_mount { &plan.source } else { point }.clone();
    let placement = Placement {
        whole_mount,
        shared: options.allow_other,
    };
    let mut projection = Projection::new(engine.clone(), root);
    for other in &plan.others {
        projection.add_source(start_other(other, server)?, other.root.clone());
    }
    projection.take_requests_for(server.clone());
    let indexes = Indexes::new(projection, source.clone(), placement);
    let config = config(plan, options);

    if let Some(archive) = source.archive() {
        let filesystem = ArchiveFs::new(archive.clone(), indexes.clone());
        let notifier = spawn(filesystem.clone(), point, &config, events)?;
        indexes.attach(notifier.clone());
        filesystem.attach(notifier);
        return Ok(Background::Archive(filesystem));
    }
    let tree = source
        .dir()
        .expect("a source is an archive or a directory")
        .clone();
    let Options {
        strict,
        allow_other,
        ..
    } = options;
    let filesystem = Passthrough::new(
        tree,
        engine.clone(),
        indexes.clone(),
        passthrough::Options {
            strict,
            allow_other,
        },
    )?;
    let updater = filesystem.cache_updater();
    let notifier = spawn(filesystem, point, &config, events)?;
    indexes.attach(notifier.clone());
    updater
        .start(notifier, point)
        .inspect_err(|_| drop(release::detach(point)))?;
    Ok(Background::Directory(updater))
}

/// Starts the engine of a source that is not mounted, and serves it unless another mount does.
fn start_other(other: &Target, server: &Arc<Server>) -> Result<Arc<Engine>> {
    let (address, source) = (other.address()?, other.open()?);
    service::take_over(&address);
    let engine = Engine::start(source, engine::Mode::Live);
    server.add(address.clone(), engine.clone());
    if !service::is_served(&address) {
        server.listen(&address)?;
    }
    Ok(engine)
}

fn config(plan: &Plan, options: Options) -> Config {
    let chosen = [
        (
            MountOption::RO,
            options.read_only || plan.mode == Mode::Archive,
        ),
        (MountOption::NoExec, options.no_exec),
        (MountOption::DefaultPermissions, options.allow_other),
    ];
    let mut config = Config::default();
    config.mount_options = vec![
        MountOption::FSName(mounts::name_of(&plan.source, plan.mode == Mode::InPlace)),
        MountOption::Subtype(mounts::SUBTYPE.into()),
        MountOption::NoSuid,
        MountOption::NoDev,
    ];
    config.mount_options.extend(
        chosen
            .into_iter()
            .filter_map(|(option, is_on)| is_on.then_some(option)),
    );
    config.acl = if options.allow_other {
        SessionACL::All
    } else {
        SessionACL::Owner
    };
    config.n_threads = Some(threads());
    config
}

fn spawn(
    filesystem: impl Filesystem,
    point: &Path,
    config: &Config,
    events: &Sender<Event>,
) -> Result<Notifier> {
    let session = Session::new(filesystem, point, config).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound if point.exists() => Error::new(
            ErrorKind::NotFound,
            "an ordinary user needs fusermount3; install the fuse3 package",
        ),
        // The helper's own words end with a newline.
        _ => {
            let said = error.to_string().trim().replace('\n', "; ");
            // fusermount3 refuses some filesystems, such as 9P, and AppArmor some directories.
            let way_out = match said.contains("fuse.conf") {
                true => "",
                false => "; give a mount point on a local disk in your home or /tmp, or use `workfs shell`",
            };
            Error::other(format!("{said}{way_out}"))
        }
    })?;
    busy_poll::attach(&session)?;
    let (notifier, events) = (session.notifier(), events.clone());
    thread::Builder::new()
        .name("session".into())
        .spawn(move || events.send(Event::Ended(session.run())))?;
    Ok(notifier)
}
