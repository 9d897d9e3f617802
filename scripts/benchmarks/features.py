"""Every feature on small, large and lopsided inputs, to show how its time grows. It has no peers."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from .corpora import Corpora
from .harness import Arg, Row, forget_indexes, mounted, peak_megabytes, run, timed

VIEWS = [
    "files",
    "recent",
    "tasks",
    "skills",
    "changes",
    "broken-links",
    "orphans",
    "skipped",
    "secrets",
    "conversations",
]


def on(name: str, source: Path) -> Iterator[Row]:
    def row(work: str, *command: Arg) -> Row:
        seconds: list[float] = []
        while len(seconds) < 3 and sum(seconds) < 1:
            # A change of any kind, so that no answer is remembered from the run before.
            marker.write_text(str(time.time_ns()))
            run("workfs", "index", "-C", source)
            seconds.append(timed(*command, allowed=(0, 1) if command[0] == "workfs" else (0,)).seconds)
        return Row(f"{work}|{name}", statistics.median(seconds))

    forget_indexes()
    # This also reads the input into the page cache.
    peak = peak_megabytes("workfs", "index", "-C", source)
    forget_indexes()
    yield Row(f"first index|{name}", timed("workfs", "index", "-C", source).seconds)
    yield Row(f"its peak memory|{name}", peak, unit="MB")
    yield Row(f"`workfs search`, not mounted|{name}", timed("workfs", "search", "-C", source, "kernel memory").seconds)

    marker, indexes = source / "marker.md", source / "indexes"
    with mounted(source):
        yield row("`workfs search`", "workfs", "search", "-C", source, "kernel memory")
        yield row("`hits/`", "cat", indexes / "hits/kernel memory.txt")
        yield row("`json/`", "cat", indexes / "json/kernel memory.jsonl")
        yield row("`search/`, listed", "ls", indexes / "search/kernel memory")
        yield row("`grep/`", "cat", indexes / r"grep/[Kk]ernel mem\w+.txt")
        yield row("`sql/`", "cat", indexes / "sql/select depth, count(*) from sections group by 1.csv")
        yield row("`about/`", "cat", indexes / "about/marker.md.md")
        for view in VIEWS:
            yield row(f"`views/{view}.txt`", "cat", indexes / "views" / f"{view}.txt")
        yield row("`views/tags/`, listed", "ls", indexes / "views/tags")
        yield row("`catalog.sqlite`", "cat", indexes / "catalog.sqlite")
        yield row("`workfs log`", "workfs", "log", "-C", source)
        if name == "trace":
            yield row("`conversations/ID.md`", "cat", indexes / "conversations/trace.md")
    marker.unlink()


def measure(corpora: Corpora) -> Iterator[Row]:
    for make in (
        corpora.small,
        corpora.notes,
        corpora.tenfold,
        corpora.tree,
        corpora.trace,
        corpora.flat,
        corpora.deep,
    ):
        yield from on(make.__name__, make())
