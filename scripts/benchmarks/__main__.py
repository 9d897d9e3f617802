"""Times workfs beside its peers, and prints ratios of medians."""

import argparse
import importlib
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from . import report
from .corpora import Corpora
from .harness import Row

#: Each is a module with `measure(corpora) -> Iterator[Row]`.
GROUPS = ["indexing", "queries", "files", "archives", "features"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("--dir", type=Path, default=Path("/var/tmp/workfs-bench"), help="for corpora and results")
    parser.add_argument("--publish", action="store_true", help="write each group's last results into docs/")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")

    root = arguments.dir.resolve()
    root.mkdir(exist_ok=True)
    os.environ.update(XDG_CACHE_HOME=str(root / "cache"), XDG_STATE_HOME=str(root / "state"))
    for group in arguments.groups or ([] if arguments.publish else GROUPS):
        rows = []
        for row in importlib.import_module(f"{__package__}.{group}").measure(Corpora(root)):
            print(f"{row.work}: {report.figure(row.ours, row.unit)}", file=sys.stderr)
            rows.append(row)
        (root / f"{group}.json").write_text(json.dumps([asdict(row) for row in rows]))
        print(*report.tables(rows).values(), sep="\n")
    if arguments.publish:
        report.publish([Row(**row) for group in GROUPS for row in json.loads((root / f"{group}.json").read_text())])


main()
