"""Every feature on small, large and lopsided inputs, to show how its time grows. It has no peers."""

import re
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from .corpora import Corpora
from .harness import Arg, Row, forget_indexes, run, time_and_peak, timed, warm_mount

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


def on(name: str, source: Path, words: str) -> Iterator[Row]:
    def row(work: str, *command: Arg) -> Row:
        seconds: list[float] = []
        while len(seconds) < 3 and sum(seconds) < 1:
            # A change of any kind, so that no answer is remembered from the run before.
            marker.write_text(str(time.time_ns()))
            run("workfs", "index", "-C", source)
            seconds.append(timed(*command, allowed=(0, 1) if command[0] == "workfs" else (0,)).seconds)
        return Row(f"{work}|{name}", statistics.median(seconds))

    forget_indexes()
    run("sh", "-c", 'tar c "$0" | wc -c', source)  # Into the page cache.
    seconds, peak = time_and_peak("workfs", "index", "-C", source)
    yield Row(f"first index|{name}", seconds)
    yield Row(f"its peak memory|{name}", peak, unit="MB")
    unmounted = timed("workfs", "search", "-C", source, words, allowed=(0, 1))
    yield Row(f"`workfs search`, no mount|{name}", unmounted.seconds)

    marker, indexes = source / "marker.md", source / "indexes"
    with warm_mount(source):
        yield row("`workfs search`", "workfs", "search", "-C", source, words)
        yield row("`hits/`", "cat", indexes / f"hits/{words}.txt")
        yield row("`json/`", "cat", indexes / f"json/{words}.jsonl")
        yield row("`search/`, listed", "ls", indexes / f"search/{words}")
        yield row("`grep/`", "cat", indexes / rf"grep/(?i){words[:-2]}\w+.txt")
        yield row("`ask/`", "cat", indexes / f"ask/{words}.md")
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
    pairs = Counter(pair for text in corpora.paragraphs() for pair in re.findall(r"\b[a-z]{5,} [a-z]{5,}\b", text))
    ((commonest_pair, _),) = pairs.most_common(1)
    for make in (
        corpora.small,
        corpora.notes,
        corpora.tenfold,
        corpora.tree,
        corpora.trace,
        corpora.flat,
        corpora.deep,
    ):
        has_own_words = make in (corpora.tree, corpora.flat, corpora.deep)
        yield from on(make.__name__, make(), "kernel memory" if has_own_words else commonest_pair)
