"""Timing, side by side."""

import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

Arg = str | Path

PROJECT = Path(__file__).resolve().parents[2]
TIMEOUT = 900


class BenchmarkError(Exception):
    """A command failed, or did other work than it was timed for."""


@dataclass
class Row:
    """One published figure: a median, in `unit`, and its peer's if it has one."""

    work: str
    ours: float
    peer: str = ""
    theirs: float = 0.0
    #: The least `theirs / ours` that is aimed for or, without a peer, the most `ours` should be. Never published.
    target: float = 0.0
    unit: str = "s"
    #: Its wording in the README, if it goes there.
    headline: str = ""


@dataclass
class Run:
    """One timed piece of work, and what shows that it was done."""

    seconds: float
    output: bytes = b""


#: What each contender did in one round.
Round = dict[str, Run]


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise BenchmarkError(otherwise[:2000])


def timed(*command: Arg, allowed: tuple[int, ...] = (0,)) -> Run:
    """Runs a whole process, as a shell would, and keeps its standard output."""
    program = shutil.which(command[0])
    if program is None:
        raise BenchmarkError(f"{command[0]} is not installed")
    with tempfile.TemporaryFile(dir="/dev/shm") as out, tempfile.TemporaryFile(dir="/dev/shm") as errors:
        files = [(os.POSIX_SPAWN_DUP2, out.fileno(), 1), (os.POSIX_SPAWN_DUP2, errors.fileno(), 2)]
        environment = dict(os.environb)
        began = time.perf_counter()
        child = os.posix_spawn(program, command, environment, file_actions=files)
        _, status = os.waitpid(child, 0)
        seconds = time.perf_counter() - began
        out.seek(0)
        errors.seek(0)
        code = os.waitstatus_to_exitcode(status)
        require(code in allowed, f"{command} exited with {code}: {errors.read().decode(errors='replace')}")
        return Run(seconds, out.read())


def stopwatch(work: Callable[[], object]) -> Run:
    began = time.perf_counter()
    output = work()
    return Run(time.perf_counter() - began, output if isinstance(output, bytes) else b"")


def time_and_peak(*command: Arg) -> tuple[float, float]:
    """Seconds and megabytes. By GNU time, since a child of this process would start with this one's peak."""
    result = timed("time", "--format=%M", "--append", "--output=/dev/stdout", *command)
    return result.seconds, int(result.output.split()[-1]) * 1024 / 1e6


def processor_seconds(*command: Arg) -> float:
    """The time that a command takes on all cores together."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def run(*command: Arg) -> str:
    """Runs a step that is not timed."""
    done = subprocess.run(command, check=False, capture_output=True, errors="replace", timeout=TIMEOUT)
    require(done.returncode == 0, f"{command} exited with {done.returncode}: {done.stderr}")
    return done.stdout


def take_turns(contenders: Mapping[str, Callable[[int], Run]], rounds: int) -> Iterator[Round]:
    """Runs each contender once in each round, with the round's number. They take turns at going first."""
    names = list(contenders)
    for number in range(rounds):
        first = number % len(names)
        yield {name: contenders[name](number) for name in names[first:] + names[:first]}


def medians(rounds: list[Round]) -> dict[str, float]:
    return {name: statistics.median(runs[name].seconds for runs in rounds) for name in rounds[0]}


def race(
    contenders: Mapping[str, Callable[[int], Run]],
    rounds: int,
    work_done: Callable[[bytes], object] = lambda _: None,
) -> dict[str, float]:
    """Each contender's median. In each round, `work_done` must make the same of every output."""
    results = list(take_turns(contenders, rounds))
    for runs in results:
        done = {name: work_done(result.output) for name, result in runs.items()}
        first = next(iter(done.values()))
        require(all(value == first for value in done.values()), f"the work was not the same for all: {done}")
    took = medians(results)
    print("  ", "  ".join(f"{name} {value * 1000:.2f} ms" for name, value in took.items()), file=sys.stderr)
    return took


def median_of(work: Callable[[int], Run], rounds: int) -> float:
    return race({"workfs": work}, rounds)["workfs"]


def sorted_lines(output: bytes) -> list[bytes]:
    return sorted(output.splitlines())


def files_in(directory: Path) -> list[Path]:
    """The regular files at any depth, in order."""
    listed = timed("find", directory, "-type", "f", "-print0").output
    return [Path(os.fsdecode(name)) for name in sorted(listed.split(b"\0")[:-1])]


def bytes_in(directory: Path) -> int:
    return sum(path.stat().st_size for path in files_in(directory))


def remove(*paths: Path) -> None:
    run("rm", "-rf", "--one-file-system", *paths)


def cache_dir() -> Path:
    return Path(os.environ["XDG_CACHE_HOME"])


def state_dir() -> Path:
    return Path(os.environ["XDG_STATE_HOME"])


def forget_indexes() -> None:
    """Leaves workfs as it is before its first use."""
    remove(cache_dir(), state_dir())


def git(repository: Path) -> tuple[Arg, ...]:
    """The start of a git command that leaves nothing running."""
    settings = ("user.name=bench", "user.email=bench@example.com", "gc.auto=0", "maintenance.auto=false")
    return ("git", "-C", repository, *(part for setting in settings for part in ("-c", setting)))


class Daemon:
    """The process behind the mount of `source`."""

    def __init__(self, source: Path) -> None:
        (mount,) = (row for row in json.loads(run("workfs", "status", "--json")) if row["source"] == str(source))
        self.process = Path("/proc", str(mount["pid"]))

    def processor_seconds(self) -> float:
        user, system = (self.process / "stat").read_text().split()[13:15]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, field: str) -> float:
        return int((self.process / "status").read_text().split(f"{field}:")[1].split()[0]) * 1024 / 1e6

    def wait_until_idle(self) -> None:
        """A new mount goes on to keep its history and tidy its index, which would slow all that is timed."""
        for _ in range(TIMEOUT):
            before = self.processor_seconds()
            time.sleep(0.3)
            if self.processor_seconds() - before < 0.02:
                return
        raise BenchmarkError("the mount never came to rest")


@contextmanager
def mounted(source: Path, point: Path | None = None) -> Iterator[Path]:
    """A workfs mount, in place without `point`. Gives the path at which the source's root is seen."""
    if point:
        point.mkdir(exist_ok=True)
    had_indexes = source.is_file() or (source / "indexes").exists()
    run("workfs", "mount", source, *([point] if point else []))
    try:
        yield point or source
    finally:
        run("workfs", "unmount", point or source)
        if not had_indexes:
            remove(source / "indexes")


@contextmanager
def warm_mount(source: Path, point: Path | None = None) -> Iterator[Path]:
    """A mount whose index is built."""
    with mounted(source, point) as root:
        run("workfs", "index", "-C", source)
        Daemon(source).wait_until_idle()
        yield root


@contextmanager
def peer_mounted(point: Path, *command: Arg) -> Iterator[Path]:
    run(*command, point)
    try:
        yield point
    finally:
        run("fusermount3", "-u", point)
