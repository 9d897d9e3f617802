"""Ranked search and questions, with no model, on queries that are drawn afresh in each run."""

import os
import re
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

from . import draw, mcp
from .corpora import Corpora
from .draw import Query
from .harness import Round, Row, Run, median_of, medians, require, run, take_turns, timed, warm_mount
from .indexing import load_fts5

#: How many files a ranked list has, for workfs by default and for FTS5 by its query.
LISTED = 50


def fts5(database: Path, query: Query) -> Run:
    select = "SELECT path || ':' || replace(snippet(notes, 1, '', '', '', 16), char(10), ' ') FROM notes"
    return timed(
        "sqlite3", "-readonly", database, f"{select} WHERE notes MATCH '{query.fts5}' ORDER BY rank LIMIT {LISTED}"
    )


def command(source: Path, query: str, *options: str) -> Run:
    return timed("workfs", "search", "-C", source, *options, "--", query, allowed=(0, 1))


def files_named(output: bytes) -> set[bytes]:
    """The files at the starts of the lines. Commands name them from the current directory."""
    return set(map(os.path.abspath, re.findall(rb"^(?!# )(.*?\.md)(?::|$)", output, re.MULTILINE)))


def agreement(notes: Path, database: Path, query: Query, runs: Round) -> float:
    """The share of the files that either finds which both do. Each timed list must be a full page of its own."""
    every = f"SELECT path FROM notes WHERE notes MATCH '{query.fts5}'"
    theirs = files_named(timed("sqlite3", database, every).output)
    ours = files_named(command(notes, f"{query.ours} limit:0", "-l").output)
    for name, result in runs.items():
        listed, matching = files_named(result.output), theirs if name == "FTS5" else ours
        require(
            listed <= matching and len(listed) == min(LISTED, len(matching)),
            f"{name} lists the wrong files for {query}",
        )
    return len(ours & theirs) / max(1, len(ours | theirs))


def median_search(queries: list[Query], search: Callable[[str], Run]) -> float:
    runs = [search(query.ours) for query in queries]
    found = sum(bool(re.search(rb"\.(md|jsonl):\d", result.output)) for result in runs)
    require(found > len(runs) / 2, f"only {found} of {len(runs)} queries found a file")
    return statistics.median(result.seconds for result in runs)


def answered(result: Run) -> Run:
    require(result.output.startswith(b"## "), f"a question got no passage: {result.output!r}")
    return result


def ask_mount(root: Path, questions: list[str]) -> float:
    return median_of(lambda n: answered(timed("cat", root / "indexes/ask" / f"{questions[n]}.md")), len(questions))


def ask_command(source: Path, questions: list[str]) -> float:
    return median_of(lambda n: answered(timed("workfs", "ask", "-C", source, questions[n])), len(questions))


def with_mount(notes: Path, database: Path, queries: list[Query], questions: list[str]) -> Iterator[Row]:
    contenders: dict[str, Callable[[int], Run]] = {
        "cat": lambda n: timed("cat", notes / "indexes/hits" / f"{queries[n].ours}.txt"),
        "command": lambda n: command(notes, queries[n].ours),
        "FTS5": lambda n: fts5(database, queries[n]),
    }
    rounds = list(take_turns(contenders, len(queries)))
    shared = statistics.mean(agreement(notes, database, *pair) for pair in zip(queries, rounds, strict=True))
    require(shared > 0.5, f"workfs and FTS5 agree on only {shared:.0%} of the files")

    took, headline = medians(rounds), "Ranked search of the notes, by `cat` in a warm mount"
    yield Row("`cat hits/…`, warm mount", took["cat"], "sqlite3 FTS5", took["FTS5"], 4, headline=headline)
    for shape in dict.fromkeys(query.shape for query in queries):
        part = medians([runs for query, runs in zip(queries, rounds, strict=True) if query.shape == shape])
        yield Row(f"`cat hits/…`, warm mount: {shape}", part["cat"], "sqlite3 FTS5", part["FTS5"])
    yield Row("`workfs search`, warm mount", took["command"], "sqlite3 FTS5", took["FTS5"], 1)
    yield Row("Files that both find, of those that either finds", 100 * shared, unit="%")
    headline = "A question about the notes, by `cat` in a warm mount"
    yield Row("`cat ask/…`, warm mount", ask_mount(notes, questions), target=0.008, headline=headline)


def without_mount(notes: Path, database: Path, queries: list[Query], questions: list[str]) -> Iterator[Row]:
    contenders: dict[str, Callable[[int], Run]] = {
        "workfs": lambda n: command(notes, queries[n].ours),
        "FTS5": lambda n: fts5(database, queries[n]),
        # It prints nothing, and looks at each file as a check for changes must.
        "find": lambda _: timed("find", notes, "-size", "+1000G"),
    }
    rounds = list(take_turns(contenders, len(queries)))
    for query, runs in zip(queries, rounds, strict=True):
        agreement(notes, database, query, {name: runs[name] for name in ("workfs", "FTS5")})
    took = medians(rounds)
    work, headline = "`workfs search`, no mount", "Ranked search with no mount, after checking every file for changes"
    yield Row(work, took["workfs"], "sqlite3 FTS5", took["FTS5"], headline=headline)
    yield Row(work, took["workfs"], "`find -size`, which only checks", took["find"], 1 / 1.5)
    yield Row("`workfs ask`, no mount", ask_command(notes, questions))


def through_mcp(notes: Path, queries: list[Query], questions: list[str]) -> Iterator[Row]:
    with mcp.served(notes) as client:
        client.call("search", query="first")
        yield Row(
            "MCP `search`, running server", median_search(queries, lambda query: client.call("search", query=query))
        )
        took = median_of(lambda n: answered(client.call("ask", question=questions[n])), len(questions))
        yield Row("MCP `ask`, running server", took, target=0.008)


def measure(corpora: Corpora) -> Iterator[Row]:
    notes, database = corpora.notes(), corpora.scratch("fts5.sqlite")
    load_fts5(notes, database)
    run("sqlite3", database, "INSERT INTO notes (notes) VALUES ('optimize')")
    # Each way of asking gets queries of its own, in every shape.
    many, few = 8 * corpora.scaled(25), 8 * corpora.scaled(5)
    queries, questions = draw.queries(notes, many + 2 * few), draw.questions(notes, 3 * few)
    with warm_mount(notes):
        yield from with_mount(notes, database, queries[:many], questions[0::3])
    yield from without_mount(notes, database, queries[many:-few], questions[1::3])
    yield from through_mcp(notes, queries[-few:], questions[2::3])
