"""`inspect`, `export`, `import` and `diff`, on the tree."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .archives import UNCOMPRESSED, packed_tree
from .corpora import Corpora
from .harness import Row, Run, median_of, race, remove, run, timed

#: A shell script that makes "$1" from "$0", that source, and one that fails unless "$1" holds the tree "$0".
Job = tuple[str, Path, str]

IS_ARCHIVE = 'workfs inspect "$1" && workfs diff "$0" "$1"'
IS_IMAGE = 'test "$(unsquashfs -l "$1" | wc -l)" = "$(find "$0" | wc -l)"'


def measure(corpora: Corpora) -> Iterator[Row]:
    packed, tree, out = packed_tree(corpora), corpora.tree(), corpora.scratch("packed")
    archive, rounds = packed / "tree.work", corpora.scaled(3)

    def write(job: Job, number: int) -> Run:
        script, source, check = job
        target = out / str(time.time_ns())
        run("sync")
        result = timed("sh", "-c", script, source, target)
        if number == 0:
            run("sh", "-c", check, tree, target)
        return result

    def against(work: str, ours: Job, peer: str, theirs: Job, target: float) -> Row:
        out.mkdir()
        took = race({"workfs": partial(write, ours), peer: partial(write, theirs)}, rounds)
        # Not sooner: ext4 is slow to make files where it has just freed inodes.
        remove(out)
        return Row(work, took["workfs"], peer, took[peer], target)

    def squash(options: str) -> Job:
        return f'mksquashfs "$0" "$1" -quiet -no-progress {options} && sync "$1"', tree, IS_IMAGE

    took = race(
        {
            "workfs": lambda _: timed("sh", "-c", """workfs inspect "$0" | awk '/^sha256/ {print $2}'""", archive),
            "openssl": lambda _: timed("sh", "-c", """openssl dgst -sha256 "$0" | awk '{print $NF}'""", archive),
        },
        rounds,
        bytes,
    )
    yield Row("`inspect`", took["workfs"], "openssl dgst", took["openssl"], 1 / 1.3)
    export = 'workfs export "$0" "$1"'
    yield against("`export`", (export, tree, IS_ARCHIVE), "mksquashfs", squash(" ".join(UNCOMPRESSED)), 2)
    compressed = squash("-comp zstd -Xcompression-level 3")
    yield against("`export --zstd`", (f"{export} --zstd", tree, IS_ARCHIVE), "mksquashfs, zstd 3", compressed, 1)
    unpack = ('workfs import "$0" "$1"', archive, 'diff -r --no-dereference "$0" "$1/workspace"')
    untar = 'mkdir "$1" && tar xf "$0" -C "$1" && sync -f "$1"'
    yield against("`import`", unpack, "tar x", (untar, packed / "tree.tar", 'diff -r --no-dereference "$0" "$1"'), 1.5)
    yield Row("`diff` of two archives", median_of(lambda _: timed("workfs", "diff", archive, archive), rounds))
