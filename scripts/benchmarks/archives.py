"""Mounting and reading a `.work` archive."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import draw
from .corpora import Corpora
from .harness import Arg, Row, Run, medians, mounted, peer_mounted, race, require, run, sorted_lines, timed

UNCOMPRESSED = ("-noI", "-noD", "-noF", "-noX")


def packed_tree(corpora: Corpora) -> Path:
    """The tree as an archive, a squashfs image and a tar, none of them compressed."""

    def make(packed: Path) -> None:
        tree = corpora.tree()
        run("workfs", "export", tree, packed / "tree.work")
        run("mksquashfs", tree, packed / "tree.squashfs", *UNCOMPRESSED, "-quiet")
        run("tar", "cf", packed / "tree.tar", "-C", tree, ".")

    return corpora.made("packed-tree", make)


def walks(corpora: Corpora, packed: Path, point: Path) -> Iterator[Row]:
    repeats: dict[bool, list[Run]] = {}

    def read_twice(command: tuple[Arg, ...], is_ours: bool, _: int) -> Run:
        squashfuse = peer_mounted(point, "squashfuse_ll", packed / "tree.squashfs")
        with mounted(packed / "tree.work", point) if is_ours else squashfuse:
            root = point / "workspace" if is_ours else point
            first, again = (timed("env", "-C", root, *command) for _ in range(2))
        require(sorted_lines(first.output) == sorted_lines(again.output), f"{command} differs when it is repeated")
        repeats[is_ours].append(again)
        return first

    (pattern,) = draw.patterns_with_literal(corpora.tree(), 1)
    for name, command in (
        ("Walk", ("find", ".", "-type", "f", "-printf", "%p %s %m\n")),
        ("rg", ("rg", "-uuu", "--count", pattern, ".")),
    ):
        repeats.update({True: [], False: []})
        contenders = {"workfs": partial(read_twice, command, True), "peer": partial(read_twice, command, False)}
        first = race(contenders, corpora.scaled(3), sorted_lines)
        again = medians([{"workfs": a, "peer": b} for a, b in zip(repeats[True], repeats[False], strict=True)])
        headline = "The first `rg` in a mounted archive of the tree, digests checked" if name == "rg" else ""
        yield Row(f"{name} of the tree, first", first["workfs"], "squashfuse_ll", first["peer"], 4, headline=headline)
        yield Row(f"{name} of the tree, repeated", again["workfs"], "squashfuse_ll", again["peer"], 4)


def mount_and_list(archive: Path, point: Path, _: int) -> Run:
    try:
        return timed("sh", "-c", 'workfs mount "$0" "$1" && ls "$1/workspace"', archive, point)
    finally:
        run("workfs", "unmount", point)


def mounting(corpora: Corpora, packed: Path, point: Path) -> Iterator[Row]:
    def peer(command: str, _: int) -> Run:
        try:
            return timed("sh", "-c", f'{command} "$0" "$1" >/dev/null && ls "$1"', packed / "tree.tar", point)
        finally:
            run("fusermount3", "-uz", point)

    contenders = {
        "workfs": partial(mount_and_list, packed / "tree.work", point),
        "archivemount": partial(peer, "archivemount -o readonly"),
        "ratarmount": partial(peer, "ratarmount --index-file :memory:"),
    }
    took = race(contenders, corpora.scaled(5), bytes)
    best = min(("archivemount", "ratarmount"), key=took.__getitem__)
    yield Row("Mount and first `ls`, tree", took["workfs"], best, took[best], target=2)


def measure(corpora: Corpora) -> Iterator[Row]:
    packed, point = packed_tree(corpora), corpora.scratch("archive-mount")
    point.mkdir()
    yield from walks(corpora, packed, point)
    yield from mounting(corpora, packed, point)
