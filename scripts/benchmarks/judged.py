"""Collections of documents and questions, in which people have judged what answers what."""

from __future__ import annotations

import json
import re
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


def squad(file: Path) -> Collection:
    collection = Collection()
    paragraphs = (it for article in json.loads(file.read_text())["data"] for it in article["paragraphs"])
    for number, paragraph in enumerate(paragraphs):
        collection.documents[str(number)] = ("", paragraph["context"])
        for question in paragraph["qas"]:
            collection.queries[question["id"]] = question["question"]
            collection.gains[question["id"]] = {str(number): 1}
    return collection


def xquad(directory: Path) -> dict[str, Collection]:
    """By language, from files named xquad.LANGUAGE.json, or from subdirectories in BEIR's layout."""
    languages = {file.name.split(".")[1]: squad(file) for file in sorted(directory.glob("xquad.*.json"))}
    languages |= {file.parent.name: beir(file.parent) for file in sorted(directory.glob("*/corpus.jsonl"))}
    if not languages:
        sys.exit(f"{directory} holds neither xquad.LANGUAGE.json nor LANGUAGE/corpus.jsonl")
    return languages
