"""Building the index and keeping it fresh."""

import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from .corpora import Corpora
from .harness import Row, Run, forget_indexes, mounted, peak_megabytes, race, remove, run, timed

IDLE_SECONDS = 90


def load_fts5(source: Path, database: Path) -> Run:
    """The least that SQLite can do: no digests, facts or trigrams, and no journal or sync."""
    remove(database)
    return timed(
        "sqlite3",
        database,
        f"""PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
        CREATE VIRTUAL TABLE notes USING fts5(path UNINDEXED, body, tokenize = 'porter unicode61');
        INSERT INTO notes SELECT name, CAST(data AS TEXT) FROM fsdir('{source}') WHERE mode & 0xf000 = 0x8000;
        SELECT count(*) FROM notes_docsize;""",
    )


def bytes_in(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def first_number(output: bytes) -> bytes:
    return next(word for word in output.split() if word.isdigit())


def write_then_find(root: Path, name: Callable[[int], Path], rounds: int) -> float:
    def once(number: int) -> Run:
        word = f"fresh{time.time_ns()}"
        began = time.perf_counter()
        with name(number).open("a") as file:
            file.write(f'{{"note":"{word}"}}\n')
        hits = (root / "indexes/hits" / f"{word}.txt").read_bytes()
        seconds = time.perf_counter() - began
        if word.encode() not in hits:
            raise SystemExit(f"{word} was written and not found")
        return Run(seconds)

    run("workfs", "index", "-C", root)
    return race({"workfs": once}, rounds)["workfs"]


def idle(notes: Path) -> Iterator[Row]:
    with mounted(notes):
        run("workfs", "search", "kernel", "-C", notes)
        (mount,) = json.loads(run("workfs", "status", "--json"))
        process = Path("/proc", str(mount["pid"]))

        def cpu_seconds() -> float:
            user, system = process.joinpath("stat").read_text().split()[13:15]
            return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

        before = cpu_seconds()
        time.sleep(IDLE_SECONDS)
        yield Row("Idle mount of notes, processor", 100 * (cpu_seconds() - before) / IDLE_SECONDS, target=0.1, unit="%")
        anonymous = process.joinpath("status").read_text().split("RssAnon:")[1].split()[0]
        yield Row("Idle mount of notes, anonymous memory", int(anonymous) * 1024 / 1e6, target=50, unit="MB")


def measure(corpora: Corpora) -> Iterator[Row]:
    notes, database = corpora.notes(), corpora.scratch("fts5.sqlite")

    def first_index(_: int) -> Run:
        forget_indexes()
        return timed("workfs", "index", "-C", notes)

    took = race({"workfs": first_index, "FTS5": lambda _: load_fts5(notes, database)}, 15, first_number)
    yield Row("First index, notes", took["workfs"], "FTS5 load", took["FTS5"], 1)
    forget_indexes()
    yield Row("First index, notes, peak memory", peak_megabytes("workfs", "index", "-C", notes), target=200, unit="MB")
    share = bytes_in(Path(os.environ["XDG_CACHE_HOME"])) / bytes_in(notes)
    yield Row("Index on disk, notes", share, target=1.5, unit="x source")

    took = race(
        {"workfs": lambda _: timed("workfs", "index", "-C", notes), "find": lambda _: timed("find", notes, "-ls")}, 15
    )
    yield Row("Restart with nothing changed, notes", took["workfs"], "find -ls", took["find"], 0.5)

    copy = corpora.scratch("written")
    run("cp", "-r", notes, copy)
    with mounted(copy) as root:
        yield Row("Write, then find it", write_then_find(root, lambda n: root / f"new{n}.md", 200), target=0.010)
    remove(copy)
    run("cp", "-r", corpora.trace(), copy)
    with mounted(copy) as root:
        took_one = write_then_find(root, lambda _: root / "trace.jsonl", 15)
        yield Row("Append to a 100 MB trace, then find it", took_one, target=0.150)

    # Straight after its first index, a mount holds the most memory that it will.
    forget_indexes()
    yield from idle(notes)
