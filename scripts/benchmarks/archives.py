"""Mounting, reading, checking, writing and unpacking `.work` archives."""

import base64
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from .corpora import Corpora
from .harness import Row, Run, line_count, mounted, peer_mounted, race, remove, run, timed

GIB = 1 << 30
MIB = 1 << 20
UNCOMPRESSED = ("-noI", "-noD", "-noF", "-noX")


def packed_tree(corpora: Corpora) -> Path:
    """The tree as an archive in both versions, a squashfs image and a tar, and as the layer of an image."""

    def make(packed: Path) -> None:
        tree = corpora.tree()
        run("workfs", "export", tree, packed / "tree.work")
        run("workfs", "export", tree, packed / "tree-v2.work", "--zstd")
        run("mksquashfs", tree, packed / "tree.squashfs", *UNCOMPRESSED, "-quiet")
        run("tar", "cf", packed / "tree.tar", "-C", tree, ".")
        fabricate(packed / "image.work", [[]] * 4, [(packed / "tree.tar").read_bytes()])

    return corpora.made("packed-tree", make)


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
        contents = (b"%d\n" % ((number * 249_000 + n) % 300_000) for n in range(249_000))
        return directories + [(f"{n % 999}/{n}", content) for n, content in enumerate(contents)]

    return corpora.made("million", lambda into: fabricate(into / "million.work", list(map(tree, range(4))), []))


def large(corpora: Corpora) -> Path:
    """A gibibyte of source text as one zstd blob, and five such files as a V1 archive."""

    def make(into: Path) -> None:
        tar, files = packed_tree(corpora) / "tree.tar", into / "files"
        files.mkdir()
        run("sh", "-c", f"cat '{tar}' '{tar}' '{tar}' | head -c {GIB} > '{files}/0'")
        run("workfs", "export", files, into / "gibibyte.work", "--zstd")
        for number in range(1, 5):
            run("sh", "-c", f"cd '{files}'; (echo {number}; cat 0) > {number}")
        run("workfs", "export", files, into / "five.work")
        (files / "0").rename(into / "gibibyte")
        remove(files)

    return corpora.made("large", make)


def stopwatch(work: Callable[[], object]) -> Run:
    began = time.perf_counter()
    work()
    return Run(time.perf_counter() - began)


def walks(packed: Path, point: Path) -> Iterator[Row]:
    def read(command: tuple[str, ...], repeated: bool, ours: bool, _: int) -> Run:
        squashfuse = peer_mounted(point, "squashfuse_ll", packed / "tree.squashfs")
        with mounted(packed / "tree.work", point) if ours else squashfuse:
            root = point / "workspace" if ours else point
            if repeated:
                timed(*command, root)
            return timed(*command, root)

    find = ("sh", "-c", 'find "$0" -ls')
    for name, command in (("walk", find), ("rg", ("rg", "-uuu", "-c", "spin_lock_irqsave"))):
        for repeated in (False, True):
            reading = partial(read, command, repeated)
            times = race({"workfs": partial(reading, True), "peer": partial(reading, False)}, 3, line_count)
            work = f"Archive {name}, {'repeated' if repeated else 'first'}"
            yield Row(work, times["workfs"], "squashfuse_ll", times["peer"], target=2)


def mount_and_list(archive: Path, point: Path, _: int) -> Run:
    try:
        return timed("sh", "-c", 'workfs mount "$0" "$1" && ls "$1/workspace"', archive, point)
    finally:
        run("workfs", "unmount", point)


def mounts(corpora: Corpora, packed: Path, point: Path) -> Iterator[Row]:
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
    times = race(contenders, 5, bytes)
    best = min(("archivemount", "ratarmount"), key=times.__getitem__)
    yield Row("Archive mount and first `ls`", times["workfs"], best, times[best], target=2)

    entries = million(corpora) / "million.work"
    for work, archive, target in (
        ("tree", packed / "tree.work", 0.1),
        ("5 GiB in five files", large(corpora) / "five.work", 0.1),
        ("a million entries", entries, 2),
    ):
        seconds = race({"workfs": partial(mount_and_list, archive, point)}, 5)["workfs"]
        yield Row(f"Archive mount and first `ls`, {work}", seconds, target=target)
    with mounted(entries, point):
        if (point / "contexts/c-000002/skills/1/1000").read_text() != "148000\n":
            raise SystemExit("the last tree of a million entries reads wrongly")
        (mount,) = (mount for mount in json.loads(run("workfs", "status", "--json")) if mount["source"] == str(entries))
        peak = Path(f"/proc/{mount['pid']}/status").read_text().split("VmHWM:")[1].split()[0]
        yield Row("Archive mount, a million entries, peak memory", int(peak) * 1024 / 1e6, target=300, unit="MB")


def large_reads(corpora: Corpora, packed: Path, point: Path) -> Iterator[Row]:
    files, blob = large(corpora), point / "workspace/0"

    def compare(offsets: range) -> None:
        with blob.open("rb") as ours, (files / "gibibyte").open("rb") as original:
            if any(os.pread(ours.fileno(), MIB, at) != os.pread(original.fileno(), MIB, at) for at in offsets):
                raise SystemExit("a gibibyte blob reads wrongly")

    forwards, twice = range(0, GIB, MIB), 'cmp "$0" "$1" & cmp "$0" "$1" && wait $!'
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
            packed / "image.work",
            partial(run, "ls", point / "images/i-000001/rootfs"),
        ),
    ]

    def once(archive: Path, read: Callable[[], object], _: int) -> Run:
        with mounted(archive, point):
            return stopwatch(read)

    for work, archive, read in readings:
        yield Row(f"Archive, first read: {work}", race({"workfs": partial(once, archive, read)}, 3)["workfs"])


def commands(corpora: Corpora, packed: Path) -> Iterator[Row]:
    archive, tree, out = packed / "tree.work", corpora.tree(), corpora.scratch("archives")

    def writing(script: str, source: Path, _: int) -> Run:
        # Earlier output stays until the end: ext4 is slow to make files where it has just freed inodes.
        target = out / str(time.time_ns())
        run("sync")
        return timed("sh", "-c", script, source, target)

    def against(work: str, ours: str, peer: str, theirs: str, sources: tuple[Path, Path], target: float) -> Row:
        out.mkdir()
        times = race({"workfs": partial(writing, ours, sources[0]), peer: partial(writing, theirs, sources[1])}, 5)
        remove(out)
        return Row(work, times["workfs"], peer, times[peer], target)

    inspect, openssl = 'workfs inspect "$0"', 'openssl dgst -sha256 "$0"'
    yield against("`inspect`, tree", inspect, "openssl dgst", openssl, (archive, archive), 1 / 1.3)
    export, squash = 'workfs export "$0" "$1"', 'mksquashfs "$0" "$1" -quiet -no-progress {} && sync "$1"'
    yield against("`export`, tree", export, "mksquashfs", squash.format(" ".join(UNCOMPRESSED)), (tree, tree), 2)
    compressed = squash.format("-comp zstd -Xcompression-level 3")
    yield against("`export --zstd`, tree", f"{export} --zstd", "mksquashfs, zstd 3", compressed, (tree, tree), 1)
    unpack, untar = 'workfs import "$0" "$1"', 'mkdir "$1" && tar xf "$0" -C "$1" && sync -f "$1"'
    yield against("`import`, tree", unpack, "tar x", untar, (archive, packed / "tree.tar"), 1.5)
    differences = race({"workfs": lambda _: timed("workfs", "diff", archive, packed / "tree-v2.work")}, 5)
    yield Row("`diff` of two archives, tree", differences["workfs"])


def measure(corpora: Corpora) -> Iterator[Row]:
    packed, point = packed_tree(corpora), corpora.scratch("archive-mount")
    point.mkdir()
    yield from walks(packed, point)
    yield from mounts(corpora, packed, point)
    yield from large_reads(corpora, packed, point)
    yield from commands(corpora, packed)
