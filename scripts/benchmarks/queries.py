"""Ranked search and grep, on questions that are drawn afresh in each run."""

import os
import random
import re
from collections.abc import Iterator
from pathlib import Path

from .corpora import Corpora
from .harness import Row, Run, line_count, mounted, race, run, timed
from .indexing import load_fts5

QUERIES = 150
PATTERNS = 60

#: Nothing in these gives a trigram.
NO_LITERAL = [r"^\s+\w{41,}\s", r"[A-Z]{24}\d", r"\d{7}[a-f]{7}", r"\w{19}\W\W\w{29}", r"[a-z]{5}\d{5}[A-Z]"]


def samples(source: Path, suffix: str, pattern: str, count: int) -> list[str]:
    """Distinct matches of `pattern`, each from a file picked at random."""
    files = sorted(source.rglob(f"*{suffix}"))
    found: dict[str, None] = {}
    while len(found) < count:
        if matches := re.findall(pattern, random.choice(files).read_text(errors="replace")):
            found[random.choice(matches)] = None
    return list(found)


def ranked(corpora: Corpora) -> Iterator[Row]:
    notes, database = corpora.notes(), corpora.scratch("fts5.sqlite")
    load_fts5(notes, database)
    run("sqlite3", database, "INSERT INTO notes (notes) VALUES ('optimize')")
    queries = samples(notes, ".rst.md", r"(?<= )[a-z]{4,}(?: [a-z]{4,}){0,2}(?= )", QUERIES)

    def fts5(number: int) -> Run:
        select = "SELECT path, snippet(notes, 1, '', '', '', 16) FROM notes WHERE notes MATCH"
        return timed("sqlite3", "-readonly", database, f"{select} '{queries[number]}' ORDER BY rank LIMIT 50")

    with mounted(notes):
        run("workfs", "index", "-C", notes)
        # The two stem differently, so their lists differ; each query is taken from a file, so none is empty.
        took = race(
            {
                "cat": lambda number: timed("cat", notes / "indexes/hits" / f"{queries[number]}.txt"),
                "workfs": lambda number: timed("workfs", "search", "-C", notes, queries[number]),
                "FTS5": fts5,
            },
            QUERIES,
            bool,
        )
    yield Row("Ranked search, notes, `cat hits/…`", took["cat"], "sqlite3 FTS5", took["FTS5"], 2)
    yield Row("Ranked search, notes, `workfs search`", took["workfs"], "sqlite3 FTS5", took["FTS5"], 1)


def exact(corpora: Corpora) -> Iterator[Row]:
    tree = corpora.tree()
    os.environ["CSEARCHINDEX"] = str(corpora.scratch("csearchindex"))
    run("cindex", tree)
    shapes = [r"{0}_{1}_{2}", r"{0}_{1}_\w+\(", r"(?i){0}_{1}_{2}", r"{0}_({1}|{2})_[a-z]+"]
    names = samples(tree, ".c", r"\b[a-z]{3,}_[a-z]{3,}_[a-z]{3,}(?=\()", PATTERNS)
    patterns = [shapes[number % len(shapes)].format(*name.split("_")) for number, name in enumerate(names)]

    def cat(pattern: str) -> Run:
        return timed("cat", tree / "indexes/grep" / f"{pattern}.txt")

    def rg(pattern: str) -> Run:
        return timed(
            "rg", "--no-ignore", "--hidden", "--glob=!indexes", "-n", "--column", pattern, tree, allowed=(0, 1)
        )

    with mounted(tree):
        run("workfs", "index", "-C", tree)
        took = race(
            {
                "cat": lambda number: cat(patterns[number]),
                "workfs": lambda number: timed("workfs", "grep", "-C", tree, patterns[number]),
                "rg": lambda number: rg(patterns[number]),
            },
            PATTERNS // 3,
            line_count,
        )
        yield Row("Regex, tree, `workfs grep`", took["workfs"], "rg", took["rg"], 1)
        # csearch leaves out files with long lines or many trigrams, so it may find fewer lines.
        rest = patterns[PATTERNS // 3 :]
        took = race(
            {
                "cat": lambda number: cat(rest[number]),
                "csearch": lambda number: timed("csearch", "-n", rest[number], allowed=(0, 1)),
            },
            len(rest),
        )
        yield Row("Regex, tree, `cat grep/…`", took["cat"], "csearch", took["csearch"], 2)
        took = race(
            {"cat": lambda number: cat(NO_LITERAL[number]), "rg": lambda number: rg(NO_LITERAL[number])},
            len(NO_LITERAL),
            line_count,
        )
        yield Row("Regex with no literal, tree", took["cat"], "rg", took["rg"], 1)


def measure(corpora: Corpora) -> Iterator[Row]:
    yield from ranked(corpora)
    yield from exact(corpora)
