"""Measure how well `workfs search --any` and `workfs ask` rank, beside SQLite FTS5 and tantivy.

Prints nDCG@10 with each collection in a directory of its own, and with all in one. Then come
the share of questions for which `ask` shows a relevant document within its default budget, and
95% intervals for the lead over the better peer. The peers have their stock English set-ups, the
same documents, and the question without workfs's stop words.

With --xquad it prints how often the right paragraph comes first, in each language.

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
import math
import os
import random
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from . import judged, rankers
from .judged import CACHE, DEPTH, Collection
from .rankers import Search, Workfs

# Scores the ids that were found for a query, given each document's gain.
Metric = Callable[[list[str], dict[str, float]], float]

LAYOUTS = ("apart", "together")


@dataclass
class Setup:
    """What is measured, and how."""

    binary: str
    # The data directory with which to run each variant of `ask`. Empty if the binary has no `ask`.
    asks: dict[str, Path | None]
    layouts: list[str]

    def sources(self, collections: dict[str, Collection]) -> Iterator[tuple[str, str, list[Workfs]]]:
        """Each layout and collection, with a directory that holds it so: without the model, and with it."""
        for layout in self.layouts:
            for group in [collections] if layout == "together" else [{k: v} for k, v in collections.items()]:
                with ExitStack() as stack:
                    variants = []
                    for data in self.asks.values() or [None]:
                        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                        variants.append(stack.enter_context(Workfs(self.binary, group, scratch, data).indexed()))
                    yield from ((layout, name, variants) for name in group)


def scores(collection: Collection, search: Search, metric: Metric) -> list[float]:
    each = []
    for query, text in collection.queries.items():
        gains, found = collection.gains[query], search(text)
        each.append(metric([id_ for id_ in found if id_ in gains or not collection.only_judged], gains))
    return each


def discounted(gains: Iterable[float]) -> float:
    return sum(gain / math.log2(rank + 2) for rank, gain in enumerate(list(gains)[:DEPTH]))


def ndcg(found: list[str], gains: dict[str, float]) -> float:
    return discounted(gains.get(id_, 0) for id_ in found) / discounted(sorted(gains.values(), reverse=True))


def any_relevant(found: list[str], gains: dict[str, float]) -> float:
    return any(gains.get(id_, 0) > 0 for id_ in found)


def first_relevant(found: list[str], gains: dict[str, float]) -> float:
    return any_relevant(found[:1], gains)


def lead(ours: list[float], theirs: list[float]) -> str:
    """The mean difference, with its 95% interval from a paired bootstrap."""
    differences = [a - b for a, b in zip(ours, theirs, strict=True)]
    draw = random.Random(0)
    means = [statistics.fmean(draw.choices(differences, k=len(ours))) for _ in range(4000)]
    low, *_, high = statistics.quantiles(means, n=40)
    return f"{statistics.fmean(differences):+.3f} ({low:+.3f} to {high:+.3f})"


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def percent(each: list[float]) -> str:
    return f"{statistics.fmean(each):.1%}"


def report_collections(setup: Setup, collections: dict[str, Collection]) -> None:
    ours = ["search", *setup.asks]
    header("nDCG@10", "Layout", "Queries", *ours, "FTS5", "tantivy")
    leads, budgets = [], []
    for layout, name, variants in setup.sources(collections):
        collection, workfs, asking = collections[name], variants[0], variants[: len(setup.asks)]
        depth = len(workfs.documents) if collection.only_judged else DEPTH
        searches = [workfs.search(name, depth), *(it.ask(name, depth) for it in asking)]
        measured = [scores(collection, search, ndcg) for search in searches]
        # The peers get the same documents, under the same ids.
        ids = workfs.ids(name, workfs.documents)
        texts = (collections[owner].documents[id_] for owner, id_ in workfs.documents.values())
        same = Collection(dict(zip(ids, texts, strict=True)), only_judged=collection.only_judged)
        peers = [scores(collection, peer(same), ndcg) for peer in (rankers.fts5, rankers.tantivy)]
        row(name, layout, len(collection.queries), *(f"{statistics.fmean(it):.3f}" for it in measured + peers))
        leads.append([name, layout, *(lead(it, max(peers, key=sum)) for it in measured)])
        # Graded ratings make nearly every document somewhat relevant.
        if setup.asks and not collection.only_judged:
            answers = (it.answer(name) for it in asking)
            budgets.append([name, layout, *(percent(scores(collection, it, any_relevant)) for it in answers)])
    for titles, rows in (
        (("Answer within the budget", "Layout", *setup.asks), budgets),
        (("Lead over the better peer", "Layout", *ours), leads),
    ):
        if rows:
            header(*titles)
        for cells in rows:
            row(*cells)


def report_languages(setup: Setup, languages: dict[str, Collection]) -> None:
    asks = (f"{ask}: {measure}" for ask in setup.asks for measure in ("first", "within the budget"))
    header("XQuAD", "Layout", "Queries", "search: first", *asks)
    for layout, name, variants in setup.sources(languages):
        collection = languages[name]
        cells = [percent(scores(collection, variants[0].search(name, 1), first_relevant))]
        for workfs in variants[: len(setup.asks)]:
            answer = cache(workfs.answer(name))
            cells += [percent(scores(collection, answer, metric)) for metric in (first_relevant, any_relevant)]
        row(name, layout, len(collection.queries), *cells)


def variants_of_ask(binary: str, data: Path | None) -> dict[str, Path | None]:
    if not rankers.has_ask(binary):
        return {}
    if data is None:
        return {"ask": None}
    rankers.install_model(binary, data)
    return {"ask": None, "ask, model": data}


def main() -> None:
    known = {"perl-faq": judged.perl_faq, "python-faq": judged.python_faq, "lee": judged.lee}
    parser = argparse.ArgumentParser(
        prog="scripts/ranking", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("collections", nargs="*", help="names above, or directories in BEIR's layout; all names unless --xquad")
    add("--xquad", type=Path, metavar="DIR", help="a clone of google-deepmind/xquad, or a BEIR directory a language")
    add("--layout", choices=LAYOUTS, help="measure only this one")
    add("--data", type=Path, default=CACHE / "data", metavar="DIR", help="the XDG_DATA_HOME that gets the model")
    add("--no-model", action="store_true", help="measure nothing with the model")
    arguments = parser.parse_args()

    binary = os.environ.get("WORKFS") or "workfs"
    asks = variants_of_ask(binary, None if arguments.no_model else arguments.data.resolve())
    setup = Setup(binary, asks, [arguments.layout] if arguments.layout else list(LAYOUTS))
    if names := arguments.collections or ([] if arguments.xquad else list(known)):
        loaded = {Path(name).name: known[name]() if name in known else judged.beir(Path(name)) for name in names}
        report_collections(setup, loaded)
    if arguments.xquad:
        report_languages(setup, judged.xquad(arguments.xquad))


if __name__ == "__main__":
    main()
