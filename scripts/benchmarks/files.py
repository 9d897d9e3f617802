"""Ordinary file work in a full mount, beside other FUSE filesystems and the plain directory."""

import os
import random
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from . import draw
from .corpora import Corpora
from .harness import Row, Run, git, peer_mounted, remove, require, run, sorted_lines, stopwatch, timed, warm_mount

ROUNDS = 3
LARGE_MIB = 256

Mount = Callable[[], AbstractContextManager[Path]]
Step = tuple[str, Callable[[Path], Run]]
#: Each work's median seconds for each contender.
Medians = dict[str, dict[str, float]]


def make_source(corpora: Corpora) -> Path:
    def make(source: Path) -> None:
        repository = source / "repository"
        run("cp", "-a", corpora.some_of_tree(), repository)
        for command in (["init"], ["add", "--force", "."], ["commit", "-m", "All"], ["gc"]):
            run(*git(repository), *command)
        run("dd", "if=/dev/urandom", f"of={source}/large", "bs=1M", f"count={corpora.scaled(LARGE_MIB)}")

    return corpora.made("files", make)


@contextmanager
def ours(source: Path, point: Path, passthrough: str) -> Iterator[Path]:
    os.environ["WORKFS_KERNEL_PASSTHROUGH"] = passthrough
    with warm_mount(source, point) as root:
        del os.environ["WORKFS_KERNEL_PASSTHROUGH"]
        yield root


def peers(corpora: Corpora, source: Path, point: Path) -> dict[str, Mount]:
    """Each caches all that it can, and so, unlike workfs, goes stale when the source changes."""
    lower, work = corpora.scratch("lower"), corpora.scratch("work")
    lower.mkdir()
    work.mkdir()
    bindfs = "big_writes,kernel_cache,entry_timeout=600,attr_timeout=600"
    mergerfs = "use_ino,cache.files=auto-full,cache.attr=600,cache.entry=600,cache.readdir=true,cache.writeback=true"
    overlay = f"lowerdir={lower},upperdir={source},workdir={work}"
    return {
        "bindfs": lambda: peer_mounted(point, "bindfs", "--multithreaded", "-o", bindfs, source),
        "mergerfs": lambda: peer_mounted(point, "mergerfs", "-o", mergerfs, source),
        "fuse-overlayfs": lambda: peer_mounted(point, "fuse-overlayfs", "-o", overlay),
    }


def read_at_random(root: Path) -> Run:
    pages = random.Random(1).choices(range((root / "large").stat().st_size // 4096), k=10_000)
    with (root / "large").open("rb", buffering=0) as file:
        return stopwatch(lambda: bytes(os.pread(file.fileno(), 4096, page * 4096)[0] for page in pages))


def sessions(corpora: Corpora, archive: Path) -> list[list[Step]]:
    """The steps of each session are taken in turn, in a new mount."""

    def inside(*command: str) -> Callable[[Path], Run]:
        return lambda root: timed("env", "-C", root / "repository", *command)

    # Peers number inodes in their own way, which would have git read every file.
    status = ("-c", "core.checkStat=minimal", "--no-optional-locks", "status", "--porcelain")
    (pattern,) = draw.patterns_with_literal(corpora.some_of_tree(), 1)
    large, count = f"{LARGE_MIB} MiB", f"count={corpora.scaled(LARGE_MIB)}"
    reads: list[Step] = [
        ("walk", inside("find", ".", "-type", "f", "-printf", "%p %s\n")),
        ("rg", inside("rg", "--no-ignore", "--hidden", "--glob=!.git", "--count", pattern, ".")),
        ("git status", inside("git", *status)),
        (f"{large} read", lambda root: timed("dd", f"if={root}/large", "of=/dev/null", "bs=1M")),
        ("random reads", read_at_random),
    ]
    return [
        *([(f"{work}, first", step), (f"{work}, repeated", step)] for work, step in reads),
        [
            ("tar x", lambda root: timed("tar", "xvf", archive, "-C", root, "--one-top-level=written")),
            ("rm -r", lambda root: timed("rm", "-r", root / "written")),
        ],
        [(f"{large} write", lambda root: timed("dd", "if=/dev/zero", f"of={root}/written", "bs=1M", count))],
    ]


def time_all(contenders: dict[str, Mount], source: Path, steps: list[Step], rounds: int) -> Medians:
    names = list(contenders)
    runs: dict[str, dict[str, list[Run]]] = {work: defaultdict(list) for work, _ in steps}
    # Memory that a virtual machine has not used lately is slow to get, which the first would pay for.
    for _, step in steps:
        step(source)
    remove(source / "written")
    for number in range(rounds):
        for name in names[number:] + names[:number]:
            # Nobody pays for writing back what the one before has left.
            run("sync")
            with contenders[name]() as root:
                for work, step in steps:
                    runs[work][name].append(step(root))
            remove(source / "written")
    medians: Medians = {}
    for work, by_name in runs.items():
        outputs = {tuple(sorted_lines(result.output)) for results in by_name.values() for result in results}
        require(len(outputs) == 1, f"{work} was not the same work for all")
        medians[work] = {name: statistics.median(result.seconds for result in by_name[name]) for name in names}
        print(f"   {work}:", *(f"{name} {it * 1000:.0f} ms " for name, it in medians[work].items()), file=sys.stderr)
    return medians


def mean_row(work: str, medians: Medians, name: str, peer: str, among: list[str], target: float) -> Row:
    """The geometric means over all of `medians` of `name`, and of the fastest of `among` at each work."""
    our_mean = statistics.geometric_mean(seconds[name] for seconds in medians.values())
    their_mean = statistics.geometric_mean(min(seconds[it] for it in among) for seconds in medians.values())
    return Row(f"{work}, geometric mean", our_mean, peer, their_mean, target)


def measure(corpora: Corpora) -> Iterator[Row]:
    source, point, archive = make_source(corpora), corpora.scratch("point"), corpora.scratch("notes.tar")
    point.mkdir()
    run("tar", "cf", archive, "-C", corpora.notes(), ".")
    others = peers(corpora, source, point)
    # Kernel passthrough is all that root's mount has and an ordinary user's has not.
    full: dict[str, Mount] = {"Unprivileged": lambda: ours(source, point, "off")}
    if os.geteuid() == 0:
        full["Root"] = lambda: ours(source, point, "on")
    plain: dict[str, Mount] = {"native": lambda: nullcontext(source)}
    medians: Medians = {}
    for steps in sessions(corpora, archive):
        medians |= time_all(plain | full | others, source, steps, corpora.scaled(ROUNDS))

    walks = {work: seconds for work, seconds in medians.items() if work.startswith(("walk", "rg"))}
    for name in full:
        for work, seconds in medians.items():
            best = min(others, key=seconds.__getitem__)
            yield Row(f"{name}: {work}", seconds[name], best, seconds[best])
        yield mean_row(f"{name}: all", medians, name, "bindfs", ["bindfs"], 2)
        yield mean_row(f"{name}: all", medians, name, "the best peer at each", list(others), 1.3)
        yield mean_row(f"{name}: all", medians, name, "no mount", ["native"], 0)
    if "Root" in full:
        yield mean_row(
            "Root: walks and rg", walks, "Root", "the better of bindfs and mergerfs", ["bindfs", "mergerfs"], 2
        )
