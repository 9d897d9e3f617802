"""Indexing and searching agents' logs."""

from collections.abc import Iterator

from . import draw
from .corpora import Corpora
from .harness import Row, Run, bytes_in, cache_dir, time_and_peak, timed, warm_mount
from .search import ask_mount, command, median_search


def measure(corpora: Corpora) -> Iterator[Row]:
    logs, few = corpora.sessions(), 8 * corpora.scaled(4)
    size = bytes_in(logs)
    took, peak = time_and_peak("workfs", "index", "-C", logs)
    work = f"First index of {size / 1e6:.0f} MB of sessions"
    yield Row(work, took, target=15, headline=work)
    yield Row("Its peak memory", peak, target=250, unit="MB")
    yield Row("The index on disk", bytes_in(cache_dir()) / size, target=0.7, unit="x logs")

    def cat(query: str) -> Run:
        return timed("cat", logs / "indexes/hits" / f"{query}.txt")

    queries = draw.queries(logs, 3 * few)
    yield Row("`workfs search`, no mount", median_search(queries[:few], lambda query: command(logs, query)))
    with warm_mount(logs):
        yield Row("`cat hits/…`, warm mount", median_search(queries[few:-few], cat), target=0.010)
        took = median_search(queries[-few:], lambda query: cat(f"{query} role:tool"))
        yield Row("`cat hits/…` with `role:tool`, warm mount", took, target=0.010)
        yield Row("`cat ask/…`, warm mount", ask_mount(logs, draw.questions(logs, few)))
