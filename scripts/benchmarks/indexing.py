"""Building the index and keeping it fresh."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .corpora import Corpora
from .harness import (
    Daemon,
    Row,
    Run,
    bytes_in,
    cache_dir,
    files_in,
    forget_indexes,
    median_of,
    race,
    remove,
    require,
    run,
    stopwatch,
    time_and_peak,
    timed,
    warm_mount,
)


def load_fts5(source: Path, database: Path) -> Run:
    """The least that SQLite can do: no digests, facts or trigrams, and no journal or sync."""
    remove(database)
    quoted = str(source).replace("'", "''")
    return timed(
        "sqlite3",
        database,
        f"""PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
        CREATE VIRTUAL TABLE notes USING fts5(path UNINDEXED, body, tokenize = 'porter unicode61');
        INSERT INTO notes SELECT name, CAST(data AS TEXT) FROM fsdir('{quoted}') WHERE mode & 0xf000 = 0x8000;
        SELECT count(*) FROM notes_docsize;""",
    )


def load_csearch(source: Path, corpora: Corpora) -> Run:
    os.environ["CSEARCHINDEX"] = str(corpora.scratch("csearchindex"))
    return timed("cindex", source)


def first_index(corpora: Corpora) -> Iterator[Row]:
    notes, database = corpora.notes(), corpora.scratch("fts5.sqlite")
    count = len(files_in(notes))

    def of_all_files(result: Run) -> Run:
        require(b"%d" % count in result.output.split(), f"not all {count} files were indexed: {result.output!r}")
        return result

    def ours(_: int) -> Run:
        forget_indexes()
        return of_all_files(timed("workfs", "index", "-C", notes))

    contenders: dict[str, Callable[[int], Run]] = {
        "workfs": ours,
        "FTS5": lambda _: of_all_files(load_fts5(notes, database)),
        "cindex": lambda _: load_csearch(notes, corpora),
    }
    took = race(contenders, corpora.scaled(9))
    headline = "The first index of the notes, for words and for regexes"
    both = took["FTS5"] + took["cindex"]
    yield Row("First index, notes", took["workfs"], "FTS5 load, then cindex", both, 2, headline=headline)
    yield Row("First index, notes", took["workfs"], "FTS5 load alone", took["FTS5"])
    forget_indexes()
    _, peak = time_and_peak("workfs", "index", "-C", notes)
    yield Row("First index, notes, peak memory", peak, target=200, unit="MB")
    yield Row("Index on disk, notes", bytes_in(cache_dir()) / bytes_in(notes), target=1.5, unit="x source")


def write_then_find(root: Path, name: Callable[[int], Path], line: str, rounds: int) -> float:
    def once(number: int) -> Run:
        word = f"fresh{time.time_ns()}"

        def write_and_read() -> bytes:
            with name(number).open("a") as file:
                file.write(line.replace("WORD", word))
            return (root / "indexes/hits" / f"{word}.txt").read_bytes()

        result = stopwatch(write_and_read)
        require(word.encode() in result.output, f"{word} was written and not found")
        return result

    return median_of(once, rounds)


@contextmanager
def indexing_all_along(source: Path) -> Iterator[None]:
    """Left alone, the indexer waits for a pause in the writes. A reader who never stops asking makes it work."""
    done = threading.Event()

    def ask() -> None:
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            (source / "indexes/hits" / f"absent{number}.txt").read_bytes()

    reader = threading.Thread(target=ask)
    reader.start()
    try:
        yield
    finally:
        done.set()
        reader.join()


def unpacking(corpora: Corpora) -> Iterator[Row]:
    notes, archive = corpora.notes(), corpora.scratch("notes.tar")
    plain, watched = corpora.scratch("plain"), corpora.scratch("watched")
    run("tar", "cf", archive, "-C", notes, ".")
    run("mkdir", plain, watched)

    def unpack(root: Path) -> Run:
        return timed("tar", "xf", archive, "-C", root, f"--one-top-level={time.time_ns()}")

    def at_rest() -> None:
        run("workfs", "index", "-C", watched)
        daemon.wait_until_idle()

    def while_indexing(_: int) -> Run:
        with indexing_all_along(watched):
            before = daemon.processor_seconds()
            result = unpack(watched)
            # The kernel counts in hundredths of a second.
            worked = daemon.processor_seconds() - before + 0.02
            require(worked > result.seconds / 4, "the indexer was not at work during the writes")
        at_rest()
        return result

    def until_indexed(_: int) -> Run:
        seconds = unpack(watched).seconds + timed("workfs", "index", "-C", watched).seconds
        at_rest()
        return Run(seconds)

    with warm_mount(watched):
        daemon = Daemon(watched)
        contenders = {"plain": lambda _: unpack(plain), "indexing": while_indexing, "indexed": until_indexed}
        took = race(contenders, corpora.scaled(5))
    yield Row("`tar x` of the notes in a mount in place, while it indexes", took["indexing"], "no mount", took["plain"])
    yield Row("`tar x` of the notes in a mount in place, until all is found", took["indexed"])
    remove(plain, watched)


def measure(corpora: Corpora) -> Iterator[Row]:
    yield from first_index(corpora)
    with warm_mount(corpora.copy_of(corpora.notes(), "written")) as root:
        took = write_then_find(root, lambda number: root / f"new{number}.md", "A WORD note.\n", corpora.scaled(200))
    headline = "Write a file, then find it"
    yield Row("Write a note, then find it, warm mount with history", took, target=0.010, headline=headline)
    with warm_mount(corpora.copy_of(corpora.trace(), "appended")) as root:
        message = '{"type":"message","id":"WORD","message":{"role":"user","content":"WORD"}}\n'
        took = write_then_find(root, lambda _: root / "trace.jsonl", message, corpora.scaled(15))
    yield Row("Append to a session of 100 MB, then find it, warm mount with history", took, target=0.150)
    yield from unpacking(corpora)
