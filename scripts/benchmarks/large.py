"""Archives at the format's limits: a million entries, and blobs of a gibibyte."""

import base64
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from .archives import mount_and_list, packed_tree
from .corpora import Corpora
from .harness import Daemon, Row, Run, median_of, mounted, remove, require, run, stopwatch

GIB = 1 << 30
MIB = 1 << 20


def fabricate(file: Path, trees: list[list[tuple[str, bytes | None]]], layers: list[bytes]) -> None:
    """Writes a V1 archive with two volumes and two contexts' skills, from paths and contents."""
    blobs: dict[str, tuple[bytes, str]] = {}

    def add(content: object, kind: str) -> str:
        data = content if isinstance(content, bytes) else json.dumps(content, separators=(",", ":")).encode()
        digest = hashlib.sha256(data).hexdigest()
        blobs[digest] = (data, kind)
        return digest

    def entry(path: str, content: bytes | None) -> dict[str, object]:
        names = [base64.b64encode(name.encode()).decode() for name in path.split("/") if name]
        common = {"segmentsBase64": names, "uid": 1, "gid": 1, "mode": 0o755, "mtimeNs": "1700000000000000000"}
        if content is None:
            return {**common, "type": "directory"}
        return {**common, "type": "file", "blob": add(content, "file"), "size": len(content)}

    # The smallest Work, as workfs writes it, is the pattern.
    empty = file.with_suffix(".empty")
    empty.mkdir()
    run("workfs", "export", empty, file)
    run("workfs", "import", file, empty)
    manifest, control, identities, config = (
        json.loads((empty / name).read_bytes())
        for name in (
            "manifest.json",
            "history/control.json",
            "history/identity-map.json",
            "images/i-000001/config.json",
        )
    )
    remove(empty)

    manifest["contexts"].append({**manifest["contexts"][0], "key": "c-000002", "agentsBlob": add(b"", "file")})
    control["configurationRevisions"].append({"revision": 2, "contextKey": "c-000002"})
    identities["contexts"].append({"sourceId": "context-the-second", "key": "c-000002"})
    manifest["history"] = {
        "control": add(control, "control-history"),
        "sourceIdentityMap": add(identities, "identity-map"),
    }
    for holder, tree in zip(manifest["volumes"] + manifest["contexts"], trees, strict=True):
        entries = [entry(*item) for item in [("", None), *sorted(tree)]]
        holder["tree" if "role" in holder else "skillsTree"] = add({"entries": entries, "version": 1}, "tree")
    digests = [add(layer, "image-layer") for layer in layers]
    config["rootfs"]["diff_ids"] = [f"sha256:{digest}" for digest in digests]
    image = add(config, "image-config")
    manifest["images"][0].update(layers=digests, config=image, imageId=f"sha256:{image}")

    rows = sorted(blobs.items())
    manifest["blobs"] = [{"digest": digest, "size": len(data), "kinds": [kind]} for digest, (data, kind) in rows]
    text = json.dumps(manifest, separators=(",", ":")).encode()
    with file.open("wb") as out:
        out.writelines([b"PIWORK1\n", len(text).to_bytes(8, "big"), text, *(data for _, (data, _) in rows)])


def million(corpora: Corpora) -> Path:
    """Exactly the most entries that the format allows, in four trees, with 300,000 different contents."""

    def tree(number: int) -> list[tuple[str, bytes | None]]:
        directories: list[tuple[str, bytes | None]] = [(str(n), None) for n in range(999)]
        contents = (b"%d\n" % ((number * 249_000 + n) % 300_000) for n in range(corpora.scaled(249_000)))
        return directories + [(f"{n % 999}/{n}", content) for n, content in enumerate(contents)]

    return corpora.made("million", lambda into: fabricate(into / "million.work", list(map(tree, range(4))), []))


def large(corpora: Corpora) -> Path:
    """A gibibyte of source text as one zstd blob, five such files as a V1 archive, and the tree as a layer."""

    def make(into: Path) -> None:
        tar, files = packed_tree(corpora) / "tree.tar", into / "files"
        files.mkdir()
        run("sh", "-c", f'while cat "$0"; do :; done | head -c {corpora.scaled(GIB)} > "$1"', tar, files / "0")
        run("workfs", "export", files, into / "gibibyte.work", "--zstd")
        for number in range(1, 5):
            run("sh", "-c", f'cd "$0"; (echo {number}; cat 0) > {number}', files)
        run("workfs", "export", files, into / "five.work")
        (files / "0").rename(into / "gibibyte")
        remove(files)
        fabricate(into / "image.work", [[]] * 4, [tar.read_bytes()])

    return corpora.made("large", make)


def mounting(corpora: Corpora, point: Path) -> Iterator[Row]:
    entries = million(corpora) / "million.work"
    for work, archive, target in (
        ("5 GiB in five files", large(corpora) / "five.work", 0.1),
        ("a million entries", entries, 2),
    ):
        took = median_of(partial(mount_and_list, archive, point), corpora.scaled(5))
        yield Row(f"Mount and first `ls`, {work}", took, target=target)
    with mounted(entries, point):
        last = (point / "contexts/c-000002/skills/1/1000").read_text()
        require(last == "148000\n", "the last tree of a million entries reads wrongly")
        yield Row("Peak memory, a million entries", Daemon(entries).megabytes("VmHWM"), target=300, unit="MB")


def large_reads(corpora: Corpora, point: Path) -> Iterator[Row]:
    files, blob = large(corpora), point / "workspace/0"

    def compare(offsets: range) -> None:
        with blob.open("rb") as ours, (files / "gibibyte").open("rb") as original:
            same = (os.pread(ours.fileno(), MIB, at) == os.pread(original.fileno(), MIB, at) for at in offsets)
            require(all(same), "a gibibyte blob reads wrongly")

    forwards, twice = range(0, corpora.scaled(GIB), MIB), 'cmp "$0" "$1" & cmp "$0" "$1" && wait $!'
    readings: list[tuple[str, Path, Callable[[], object]]] = [
        ("1 GiB of a 5 GiB archive", files / "five.work", partial(compare, forwards)),
        ("1 GiB zstd blob, forwards", files / "gibibyte.work", partial(compare, forwards)),
        ("1 GiB zstd blob, backwards", files / "gibibyte.work", partial(compare, forwards[::-1])),
        (
            "1 GiB zstd blob, two readers",
            files / "gibibyte.work",
            partial(run, "sh", "-c", twice, blob, files / "gibibyte"),
        ),
        (
            "`ls rootfs/`, the tree as a layer",
            files / "image.work",
            partial(run, "ls", point / "images/i-000001/rootfs"),
        ),
    ]

    def once(archive: Path, read: Callable[[], object], _: int) -> Run:
        with mounted(archive, point):
            return stopwatch(read)

    for work, archive, read in readings:
        yield Row(f"First read: {work}", median_of(partial(once, archive, read), corpora.scaled(3)))


def measure(corpora: Corpora) -> Iterator[Row]:
    point = corpora.scratch("archive-mount")
    point.mkdir()
    yield from mounting(corpora, point)
    yield from large_reads(corpora, point)
