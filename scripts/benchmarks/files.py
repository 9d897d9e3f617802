"""Ordinary file work: in place beside a plain directory, and in a full mount beside other FUSE filesystems."""

import os
import random
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from .corpora import Corpora
from .harness import Row, Run, line_count, mounted, peer_mounted, remove, run, timed

ROUNDS = 5
GIB = 1 << 30
#: The directories of Linux's source that are read, about 11,000 files, and those that are unpacked.
READ = ["fs", "net", "include", "kernel", "mm", "lib"]
UNPACKED = ["fs", "net"]

Mount = Callable[[], AbstractContextManager[Path]]
Step = tuple[str, Callable[[Path], Run]]
#: Each work's median seconds for each contender.
Medians = dict[str, dict[str, float]]


def make_source(corpora: Corpora) -> Path:
    def make(source: Path) -> None:
        repository = source / "repository"
        repository.mkdir()
        run("cp", "-a", *(corpora.tree() / name for name in READ), repository)
        settings = ("user.name=bench", "user.email=bench@example.com", "gc.auto=0", "maintenance.auto=false")
        for command in (["init"], ["add", "--force", "."], ["commit", "-m", "All"], ["gc"]):
            run("git", "-C", repository, *(part for setting in settings for part in ("-c", setting)), *command)
        run("dd", "if=/dev/urandom", f"of={source}/large", "bs=1M", "count=1024")

    return corpora.made("files", make)


@contextmanager
def ours(source: Path, point: Path | None, passthrough: str = "on") -> Iterator[Path]:
    os.environ["WORKFS_KERNEL_PASSTHROUGH"] = passthrough
    with mounted(source, point) as root:
        del os.environ["WORKFS_KERNEL_PASSTHROUGH"]
        run("workfs", "index", "-C", source)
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
    offsets = [page * 4096 for page in random.Random(1).choices(range(GIB // 4096), k=20_000)]
    began = time.perf_counter()
    with (root / "large").open("rb", buffering=0) as file:
        firsts = bytes(os.pread(file.fileno(), 4096, offset)[0] for offset in offsets)
    return Run(time.perf_counter() - began, firsts)


def sessions(archive: Path) -> list[list[Step]]:
    """The steps of each session are taken in turn, in a new mount."""
    # Peers number inodes in their own way, which would have git read every file.
    status = ("-c", "core.checkStat=minimal", "--no-optional-locks", "status", "--porcelain")
    reads: list[Step] = [
        ("walk", lambda root: timed("find", root / "repository", "-type", "f", "-printf", "%s\n")),
        ("rg", lambda root: timed("rg", "--count", "spin_lock", root / "repository")),
        ("git status", lambda root: timed("git", "-C", root / "repository", *status)),
        ("1 GiB read", lambda root: timed("dd", f"if={root}/large", "of=/dev/null", "bs=1M")),
        ("random reads", read_at_random),
    ]
    return [
        *([(f"{work}, first", step), (f"{work}, repeated", step)] for work, step in reads),
        [
            ("tar x", lambda root: timed("tar", "xvf", archive, "-C", root, "--one-top-level=written")),
            ("rm -r", lambda root: timed("rm", "-r", root / "written")),
        ],
        [("1 GiB write", lambda root: timed("dd", "if=/dev/zero", f"of={root}/written", "bs=1M", "count=1024"))],
    ]


def time_all(contenders: dict[str, Mount], source: Path, steps: list[Step]) -> Medians:
    names = list(contenders)
    runs: dict[str, dict[str, list[Run]]] = {work: defaultdict(list) for work, _ in steps}
    # Memory that a virtual machine has not used lately is slow to get, which the first would pay for.
    for _, step in steps:
        step(source)
    remove(source / "written")
    for number in range(ROUNDS):
        for name in names[number:] + names[:number]:
            # Nobody pays for writing back what the one before has left.
            run("sync")
            with contenders[name]() as root:
                for work, step in steps:
                    runs[work][name].append(step(root))
            remove(source / "written")
    medians: Medians = {}
    for work, by_name in runs.items():
        if len({line_count(result.output) for results in by_name.values() for result in results}) != 1:
            raise SystemExit(f"{work} was not the same work for all")
        medians[work] = {name: statistics.median(result.seconds for result in by_name[name]) for name in names}
        print(f"   {work}:", *(f"{name} {it * 1000:.0f} ms " for name, it in medians[work].items()), file=sys.stderr)
    return medians


def mean_row(work: str, medians: Medians, name: str, peer: str, among: list[str], target: float) -> Row:
    """The geometric means over all of `medians` of `name`, and of the fastest of `among` at each work."""
    our_mean = statistics.geometric_mean(seconds[name] for seconds in medians.values())
    their_mean = statistics.geometric_mean(min(seconds[it] for it in among) for seconds in medians.values())
    return Row(f"{work}, geometric mean", our_mean, peer, their_mean, target)


def measure(corpora: Corpora) -> Iterator[Row]:
    source, point, archive = make_source(corpora), corpora.scratch("point"), corpora.scratch("part.tar")
    point.mkdir()
    run("tar", "cf", archive, "-C", source / "repository", *UNPACKED)
    others = peers(corpora, source, point)
    # Kernel passthrough is all that root's mount has and an ordinary user's has not.
    full: dict[str, Mount] = {"unprivileged": lambda: ours(source, point, "off")}
    if os.geteuid() == 0:
        full["root"] = lambda: ours(source, point)
    plain: dict[str, Mount] = {"native": lambda: nullcontext(source), "in place": lambda: ours(source, None)}
    medians: Medians = {}
    for steps in sessions(archive):
        medians |= time_all(plain | full | others, source, steps)

    writes = {work: medians[work] for work in ("tar x", "rm -r", "1 GiB write")}
    reads = {work: seconds for work, seconds in medians.items() if work not in writes}
    yield mean_row("In place: reads", reads, "in place", "native", ["native"], 1 / 1.1)
    yield mean_row("In place: writes while indexing", writes, "in place", "native", ["native"], 1 / 1.25)
    for name in full:
        for work, seconds in medians.items():
            best = min(others, key=seconds.__getitem__)
            yield Row(f"Full mount, {name}: {work}", seconds[name], best, seconds[best])
        yield mean_row(f"Full mount, {name}: all", medians, name, "bindfs", ["bindfs"], 2)
        yield mean_row(f"Full mount, {name}: all", medians, name, "the best peer at each", list(others), 1.3)
    if "root" in full:
        for work in ("1 GiB read, first", "1 GiB write"):
            yield Row(f"Full mount, root: {work}", medians[work]["root"], "native", medians[work]["native"], 1 / 1.15)
