"""The systems whose rankings are compared."""

from __future__ import annotations

import importlib
import json
import os
import re
import sqlite3
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from .judged import ROOT, Collection

# Gives the ids of the best documents for a question.
Search = Callable[[str], list[str]]

# Enough for the passages of each ranked document, and of some that are not listed.
TOKENS_PER_DOCUMENT = 600


class Workfs:
    """A directory that holds some collections, each in a subdirectory, and a binary that searches it."""

    def __init__(self, binary: str, collections: dict[str, Collection], scratch: Path, data: Path | None) -> None:
        """`data` is a data directory that holds the model."""
        self.binary, self.source = binary, scratch / "source"
        homes = {"CACHE": scratch / "cache", "STATE": scratch / "state", "DATA": data or scratch}
        self.env = os.environ | {f"XDG_{name}_HOME": str(home) for name, home in homes.items()}
        self.documents: dict[str, tuple[str, str]] = {}
        for place, (name, collection) in enumerate(collections.items()):
            (self.source / f"_{place}").mkdir(parents=True)
            for number, (id_, (title, text)) in enumerate(collection.documents.items()):
                # Only a titled document is Markdown, so that no `#` comment becomes a heading.
                path = f"_{place}/_{number:07}.{'md' if title else 'txt'}"
                (self.source / path).write_text(f"# {title}\n\n{text}" if title else text)
                self.documents[path] = (name, id_)

    @contextmanager
    def indexed(self) -> Iterator[Workfs]:
        """A mount only makes the questions quicker, so it may fail."""
        self.run("index")
        mounted = subprocess.run([self.binary, "mount", self.source], env=self.env, check=False).returncode == 0
        try:
            yield self
        finally:
            if mounted:
                subprocess.run([self.binary, "unmount", self.source], env=self.env, check=True)

    def run(self, command: str, *arguments: str) -> str:
        line = [self.binary, command, "-C", str(self.source), *arguments]
        ran = subprocess.run(line, env=self.env, capture_output=True, text=True, check=False)
        # A refused question counts as a miss, but a ranking that lacks its vectors must not count at all.
        if (ran.returncode not in (0, 1) and "bad query" not in ran.stderr) or "incomplete" in ran.stderr:
            sys.exit(f"{line}: {ran.stderr}")
        return ran.stdout

    def ids(self, name: str, paths: Iterable[str]) -> list[str]:
        """Each document once. One of another collection keeps its place, under an id that has no gain."""
        documents = dict.fromkeys(self.documents[path] for path in paths)
        return [id_ if owner == name else f"{owner}/{id_}" for owner, id_ in documents]

    def rows(self, name: str, output: str) -> list[str]:
        return self.ids(name, (json.loads(line)["path"] for line in output.split("\n") if line))

    def search(self, name: str, depth: int) -> Search:
        return lambda question: self.rows(name, self.run("search", "--any", "--json", f"-n{depth}", "--", question))

    def ask(self, name: str, depth: int) -> Search:
        options = ("--json", "--budget", str(depth * TOKENS_PER_DOCUMENT))
        return lambda question: self.rows(name, self.run("ask", *options, "--", question))

    def answer(self, name: str) -> Search:
        """The documents of which an answer shows a passage, within the default budget."""
        heading = re.compile(r"^## .*(_\d+/_\d+\.\w+):\d", re.MULTILINE)
        return lambda question: self.ids(name, heading.findall(self.run("ask", "--", question)))


def has_ask(binary: str) -> bool:
    return subprocess.run([binary, "ask", "--help"], capture_output=True, check=False).returncode == 0


def install_model(binary: str, data: Path) -> None:
    env = os.environ | {"XDG_DATA_HOME": str(data)}
    if subprocess.run([binary, "model", "install"], env=env, stdout=sys.stderr, check=False).returncode:
        sys.exit("the model could not be installed; --no-model does without it")


@cache
def stop_words() -> set[str]:
    lines = (line.split() for line in (ROOT / "src/index/text/stop_words.txt").read_text().splitlines())
    return {word for code, *listed in lines if code == "en" for word in listed}


def words(question: str) -> list[str]:
    """What the peers are given: the words without workfs's stop words, unless nothing else is left."""
    every = re.findall(r"[^\W_]+", question.lower())
    return [word for word in every if word not in stop_words()] or every


def fts5(collection: Collection) -> Search:
    db = sqlite3.connect(":memory:")
    db.execute("CREATE VIRTUAL TABLE t USING fts5(id UNINDEXED, title, body, tokenize = porter)")
    rows = ((id_, *fields) for id_, fields in collection.documents.items())
    db.executemany("INSERT INTO t VALUES (?, ?, ?)", rows)

    def search(question: str) -> list[str]:
        query = " OR ".join(f'"{word}"' for word in words(question))
        best = db.execute("SELECT id FROM t(?) ORDER BY rank LIMIT ?", (query, collection.depth))
        return [id_ for (id_,) in best]

    return search


def tantivy(collection: Collection) -> Search:
    # By name, so that type checking needs no such package.
    library = importlib.import_module("tantivy")
    schema = library.SchemaBuilder()
    schema.add_text_field("id", stored=True, tokenizer_name="raw")
    schema.add_text_field("title", tokenizer_name="en_stem")
    schema.add_text_field("body", tokenizer_name="en_stem")
    index = library.Index(schema.build())
    writer = index.writer(num_threads=1)
    for id_, (title, text) in collection.documents.items():
        writer.add_document(library.Document(id=id_, title=title, body=text))
    writer.commit()
    index.reload()
    searcher = index.searcher()

    def search(question: str) -> list[str]:
        query = index.parse_query(" ".join(words(question)), ["title", "body"])
        return [searcher.doc(hit)["id"][0] for _, hit in searcher.search(query, collection.depth).hits]

    return search
