"""Timing, side by side."""

import os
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

TIMEOUT = 900


@dataclass
class Row:
    """One published figure: a median, in `unit`, and its peer's if it has one."""

    work: str
    ours: float
    peer: str = ""
    theirs: float = 0.0
    #: The least `theirs / ours` that meets the target or, without a peer, the most `ours` may be.
    target: float = 0.0
    unit: str = "s"


@dataclass
class Run:
    """One timed piece of work, and what shows that it was done."""

    seconds: float
    output: bytes = b""


def timed(*command: Arg, allowed: tuple[int, ...] = (0,)) -> Run:
    """Runs a whole process, as a shell would, and keeps its standard output."""
    program = shutil.which(command[0])
    if program is None:
        raise SystemExit(f"{command[0]} is not installed")
    with tempfile.TemporaryFile(dir="/dev/shm") as out, tempfile.TemporaryFile(dir="/dev/shm") as errors:
        files = [(os.POSIX_SPAWN_DUP2, out.fileno(), 1), (os.POSIX_SPAWN_DUP2, errors.fileno(), 2)]
        environment = dict(os.environb)
        began = time.perf_counter()
        child = os.posix_spawn(program, command, environment, file_actions=files)
        _, status = os.waitpid(child, 0)
        seconds = time.perf_counter() - began
        out.seek(0)
        errors.seek(0)
        if os.waitstatus_to_exitcode(status) not in allowed:
            raise SystemExit(f"{command} failed: {errors.read().decode(errors='replace')}")
        return Run(seconds, out.read())


def peak_megabytes(*command: Arg) -> float:
    """By GNU time, since a child of this process would start with this one's peak."""
    return int(run("time", "--format=%M", "--output=/dev/stdout", *command).split()[-1]) * 1024 / 1e6


def run(*command: Arg) -> str:
    """Runs a step that is not timed."""
    done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=TIMEOUT)
    if done.returncode != 0:
        raise SystemExit(f"{command} failed: {done.stderr}")
    return done.stdout


def race(
    contenders: Mapping[str, Callable[[int], Run]],
    rounds: int,
    work_done: Callable[[bytes], object] | None = None,
) -> dict[str, float]:
    """Each contender's median over `rounds`, in which they take turns at going first.

    A contender is given the round's number. In each round, `work_done` must make the same of every output.
    """
    names = list(contenders)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        runs = {name: contenders[name](number) for name in names[first:] + names[:first]}
        for name, result in runs.items():
            seconds[name].append(result.seconds)
        if work_done:
            done = {name: work_done(result.output) for name, result in runs.items()}
            if any(value != done[names[0]] for value in done.values()):
                raise SystemExit(f"round {number} was not the same work for all: {str(done)[:2000]}")
    medians = {name: statistics.median(values) for name, values in seconds.items()}
    print("  ", "  ".join(f"{name} {value * 1000:.2f} ms" for name, value in medians.items()), file=sys.stderr)
    return medians


def line_count(output: bytes) -> int:
    return output.count(b"\n")


def remove(*paths: Path) -> None:
    run("rm", "-rf", "--one-file-system", *paths)


def forget_indexes() -> None:
    """Leaves workfs as it is before its first use."""
    remove(Path(os.environ["XDG_CACHE_HOME"]), Path(os.environ["XDG_STATE_HOME"]))


@contextmanager
def mounted(source: Path, point: Path | None = None, *options: str) -> Iterator[Path]:
    """A workfs mount, in place without `point`. Gives the path at which the source's root is seen."""
    if point:
        point.mkdir(exist_ok=True)
    run("workfs", "mount", *options, source, *([point] if point else []))
    try:
        yield point or source
    finally:
        run("workfs", "unmount", point or source)


@contextmanager
def peer_mounted(point: Path, *command: Arg) -> Iterator[Path]:
    run(*command, point)
    try:
        yield point
    finally:
        run("fusermount3", "-u", point)
