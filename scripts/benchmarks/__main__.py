"""Times workfs beside its peers, and prints medians and their ratios."""

import argparse
import importlib
import json
import os
import random
import sys
import time
from dataclasses import asdict
from pathlib import Path

from . import report
from .corpora import Corpora
from .harness import BenchmarkError, Row, forget_indexes

#: Each is a module with `measure(corpora) -> Iterator[Row]`, and a section of the page.
GROUPS = {
    "indexing": "Indexing",
    "search": "Ranked search and questions",
    "grep": "Regular expressions",
    "meaning": "Questions with the model",
    "sessions": "Conversations",
    "history": "History",
    "idle": "An idle mount",
    "files": "File work in a full mount",
    "archives": "Reading archives",
    "packing": "Checking, writing and unpacking archives",
    "large": "The largest archives",
    "growth": "Growth",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)} (default: all)")
    add("--dir", type=Path, default=Path("/var/tmp/workfs-bench"), help="for inputs and results")
    add("--notes", type=Path, help="a directory or tar of Markdown; remembered in --dir")
    add("--tree", type=Path, help="a directory or tar of source code (default: Linux 6.1); remembered too")
    add("--model", type=Path, help="a directory with the embedding model's files (default: download them)")
    add("--size", type=float, default=1, help="the share of the rounds and generated inputs to use (default: 1)")
    add("--seed", type=int, default=random.randrange(1 << 32), help="to draw an earlier run's queries again")
    add("--publish", action="store_true", help="write each group's last results into the manual and the README")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")
    if arguments.publish and arguments.groups:
        parser.error("--publish runs no group; run those first")
    return arguments


def run_group(group: str, corpora: Corpora) -> None:
    results, began = corpora.results(group), time.monotonic()
    results.unlink(missing_ok=True)
    # Unless a group says otherwise there is no model, and never the user's own files or settings.
    home = corpora.root / "home"
    home.mkdir(exist_ok=True)
    os.environ.update(
        HOME=str(home),
        XDG_CACHE_HOME=str(home / "cache"),
        XDG_STATE_HOME=str(home / "state"),
        XDG_DATA_HOME=str(home / "data"),
        XDG_CONFIG_HOME=str(home / "config"),
    )
    forget_indexes()
    rows = []
    for row in importlib.import_module(f"{__package__}.{group}").measure(corpora):
        print(f"{row.work}: {report.figure(row.ours, row.unit)}", file=sys.stderr)
        rows.append(row)
    results.write_text(json.dumps([asdict(row) for row in rows]))
    print(f"\n{GROUPS[group]}, in {time.monotonic() - began:.0f} s\n\n{report.table_of(rows, with_targets=True)}")


def publish(corpora: Corpora) -> None:
    sections = {}
    for group, title in GROUPS.items():
        if corpora.results(group).exists():
            sections[title] = [Row(**row) for row in json.loads(corpora.results(group).read_text())]
        else:
            print(f"{group} has not run on these inputs, and is left out", file=sys.stderr)
    report.publish(sections, corpora.describe())


def main() -> None:
    arguments = parse_arguments()
    corpora = Corpora(arguments.dir.resolve(), arguments.notes, arguments.tree, arguments.model, arguments.size)
    if arguments.publish:
        return publish(corpora)
    failed = []
    for group in arguments.groups or GROUPS:
        print(f"{group}, with --seed {arguments.seed}", file=sys.stderr)
        random.seed(arguments.seed)
        try:
            run_group(group, corpora)
        except BenchmarkError as error:
            print(f"{group} failed: {error}", file=sys.stderr)
            failed.append(group)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


main()
