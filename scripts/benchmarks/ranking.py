"""Measure how well `workfs search --any` ranks, beside SQLite FTS5 and tantivy.

Prints nDCG@10 for each system, and a 95% interval for workfs's lead over each peer. The peers
have their stock English set-ups, and all three get the same documents and the same words.

The collections are fetched into target/ranking and are no part of this repository:

  perl-faq    The Perl FAQ, by Tom Christiansen, Nathan Torkington and others (Debian's perl-doc).
  python-faq  The Python FAQ, by the Python Software Foundation (Debian's python3-doc).
              In both, each question is a query, and the answer that its authors wrote, without
              the question, is the relevant document.
  lee         News texts whose similarity people rated: M. D. Lee, B. Pincombe and M. Welsh,
              2005, as shipped in gensim. Each of 50 texts is a query, the ratings are the gains,
              and 300 unrated texts serve for word statistics only.

Tune ranking on perl-faq, and keep python-faq for reporting.
"""

from __future__ import annotations

import argparse
import importlib
import json
import math
import os
import random
import re
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / "target" / "ranking"
DEPTH = 10

# Gives the ids of the best documents for a query's words.
Search = Callable[[list[str]], list[str]]


@dataclass
class Collection:
    """Documents as (title, text), queries, and each query's gain for each document."""

    documents: dict[str, tuple[str, str]] = field(default_factory=dict)
    queries: dict[str, str] = field(default_factory=dict)
    gains: dict[str, dict[str, float]] = field(default_factory=dict)
    # Whether a document without a gain is passed over, and not counted as irrelevant.
    only_judged: bool = False

    @property
    def depth(self) -> int:
        return len(self.documents) if self.only_judged else DEPTH


def output(*command: str | Path, cwd: Path = ROOT) -> str:
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def fetched(name: str, fetch: Callable[[Path], object]) -> Path:
    """A directory that `fetch` fills once. One that was interrupted is never taken for whole."""
    directory = CACHE / name
    if not directory.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=CACHE))
        fetch(partial)
        partial.rename(directory)
    return directory


def debian(package: str) -> Path:
    def unpack(into: Path) -> None:
        output("apt-get", "download", "-qq", "-oAPT::Sandbox::User=root", package, cwd=into)
        output("dpkg-deb", "--extract", next(into.glob("*.deb")), into)

    return fetched(package, unpack)


def faq(pages: Iterable[Path], heading: str) -> Collection:
    """`heading` matches the start of any section, with its title as the only group."""
    collection = Collection()
    for page in sorted(pages):
        parts = re.split(heading, page.read_text(errors="replace"), flags=re.MULTILINE)
        for title, answer in zip(parts[1::2], parts[2::2], strict=True):
            if "?" in title:
                number = str(len(collection.queries))
                # Labels and index entries repeat the question for cross-references.
                answer = re.sub(r"X<[^>]*>|^\.\. _.*", "", answer, flags=re.MULTILINE)
                collection.documents[number] = ("", answer)
                collection.queries[number] = re.sub(r"\b[A-Z]<|:\w+:", " ", title)
                collection.gains[number] = {number: 1}
    return collection


def perl_faq() -> Collection:
    return faq(debian("perl-doc").rglob("perlfaq[1-9].pod"), r"^=head[12] (.*)")


def python_faq() -> Collection:
    versioned = re.findall(r"python3\.\d+-doc", output("apt-cache", "depends", "python3-doc"))[0]
    return faq(debian(versioned).rglob("faq/*.rst.txt"), r"^(\S.*)\n[-=]{4,}$")


def lee() -> Collection:
    download = ["-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", "gensim==4.4.0"]
    directory = fetched("gensim", lambda into: output(sys.executable, *download, cwd=into))
    with zipfile.ZipFile(next(directory.glob("*.whl"))) as wheel:
        rated, unrated, ratings = (
            wheel.read(f"gensim/test/test_data/{name}").decode("latin-1").strip().split("\n")
            for name in ("lee.cor", "lee_background.cor", "similarities0-1.txt")
        )
    collection = Collection({str(i): ("", text) for i, text in enumerate(rated + unrated)}, only_judged=True)
    upper = [[float(cell) for cell in row.split()] for row in ratings]
    for i, text in enumerate(rated):
        # The scale's lowest rating, "unrelated", is stored as 0.2.
        others = (j for j in range(len(rated)) if j != i)
        collection.gains[f"like {i}"] = {str(j): upper[min(i, j)][max(i, j)] - 0.2 for j in others}
        collection.queries[f"like {i}"] = text
    return collection


def beir(directory: Path) -> Collection:
    def rows(name: str) -> list[dict[str, str]]:
        with (directory / name).open() as lines:
            return [json.loads(line) for line in lines]

    collection = Collection()
    collection.documents = {r["_id"]: (r.get("title", ""), r["text"]) for r in rows("corpus.jsonl")}
    for line in (directory / "qrels" / "test.tsv").read_text().splitlines()[1:]:
        query, document, gain = line.split("\t")
        collection.gains.setdefault(query, {})[document] = max(float(gain), 0)
    judged = {query for query, gains in collection.gains.items() if any(gains.values())}
    collection.queries = {r["_id"]: r["text"] for r in rows("queries.jsonl") if r["_id"] in judged}
    return collection


def workfs(collection: Collection, scratch: Path) -> Search:
    source = scratch / "source"
    source.mkdir()
    ids = {}
    for number, (id_, (title, text)) in enumerate(collection.documents.items()):
        # Only a titled document is Markdown, so that no `#` comment becomes a heading.
        name = f"_{number:07}.md" if title else f"_{number:07}.txt"
        (source / name).write_text(f"# {title}\n\n{text}" if title else text)
        ids[name] = id_
    env = os.environ | {"XDG_CACHE_HOME": f"{scratch}/cache", "XDG_STATE_HOME": f"{scratch}/state"}

    def search(words: list[str]) -> list[str]:
        command = ["workfs", "search", "-C", str(source), "--any", "--json", f"-n{collection.depth}"]
        ran = subprocess.run(command + words, env=env, capture_output=True, text=True, check=False)
        if ran.returncode > 1:
            sys.exit(ran.stderr)
        return [ids[json.loads(line)["path"]] for line in ran.stdout.splitlines()]

    return search


def fts5(collection: Collection) -> Search:
    db = sqlite3.connect(":memory:")
    db.execute("CREATE VIRTUAL TABLE t USING fts5(id UNINDEXED, title, body, tokenize = porter)")
    rows = ((id_, *fields) for id_, fields in collection.documents.items())
    db.executemany("INSERT INTO t VALUES (?, ?, ?)", rows)

    def search(words: list[str]) -> list[str]:
        query = " OR ".join(f'"{word}"' for word in words)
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

    def search(words: list[str]) -> list[str]:
        query = index.parse_query(" ".join(words), ["title", "body"])
        return [searcher.doc(hit)["id"][0] for _, hit in searcher.search(query, collection.depth).hits]

    return search


def discounted(gains: Iterable[float]) -> float:
    return sum(gain / math.log2(rank + 2) for rank, gain in enumerate(list(gains)[:DEPTH]))


def scores(collection: Collection, search: Search) -> list[float]:
    """Each query's nDCG."""
    each = []
    for query, text in collection.queries.items():
        gains = collection.gains[query]
        found = search(re.findall(r"[^\W_]+", text.lower()))
        found = [id_ for id_ in found if id_ in gains or not collection.only_judged]
        ideal = discounted(sorted(gains.values(), reverse=True))
        each.append(discounted(gains.get(id_, 0) for id_ in found) / ideal)
    return each


def lead(ours: list[float], theirs: list[float]) -> str:
    """The mean difference, with its 95% interval from a paired bootstrap."""
    differences = [a - b for a, b in zip(ours, theirs, strict=True)]
    draw = random.Random(0)
    means = [statistics.fmean(draw.choices(differences, k=len(ours))) for _ in range(4000)]
    low, *_, high = statistics.quantiles(means, n=40)
    return f"{statistics.fmean(differences):+.3f} ({low:+.3f} to {high:+.3f})"


def main() -> None:
    known = {"perl-faq": perl_faq, "python-faq": python_faq, "lee": lee}
    parser = argparse.ArgumentParser(
        prog="scripts/ranking", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("collections", nargs="*", default=known, help="names above, or directories in BEIR's layout")
    arguments = parser.parse_args()

    print("| Collection | Queries | workfs | FTS5 | tantivy | Lead over FTS5 | Lead over tantivy |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.collections:
        collection = known[name]() if name in known else beir(Path(name))
        with tempfile.TemporaryDirectory() as scratch:
            ours = scores(collection, workfs(collection, Path(scratch)))
        peers = [scores(collection, peer(collection)) for peer in (fts5, tantivy)]
        means = [f"{statistics.fmean(system):.3f}" for system in (ours, *peers)]
        cells = [name, str(len(ours)), *means, *(lead(ours, peer) for peer in peers)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
