"""Keeping contents, looking back and undoing, beside git and an archive."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path

from .corpora import Corpora
from .harness import (
    Row,
    Run,
    bytes_in,
    files_in,
    forget_indexes,
    git,
    mounted,
    race,
    remove,
    require,
    run,
    sorted_lines,
    state_dir,
    timed,
    warm_mount,
)


def commit(repository: Path) -> Run:
    added = timed(*git(repository), "add", "-A")
    return Run(added.seconds + timed(*git(repository), "commit", "-qm", "All").seconds)


def first_contents(corpora: Corpora, ours: Path, theirs: Path) -> Iterator[Row]:
    def mark(_: int) -> Run:
        forget_indexes()
        return timed("workfs", "mark", "first", "-C", ours)

    def first_commit(_: int) -> Run:
        remove(theirs / ".git")
        run(*git(theirs), "init")
        return commit(theirs)

    took = race({"workfs": mark, "git": first_commit}, corpora.scaled(5))
    yield Row("First `workfs mark`, notes, no mount", took["workfs"], "`git add -A && git commit`", took["git"], 1)


def undo(corpora: Corpora, ours: Path, theirs: Path) -> Iterator[Row]:
    names = [file.relative_to(ours) for file in files_in(ours)]
    names = random.sample(names, min(100, len(names)))

    def undoing(root: Path, *command: str | Path) -> Callable[[int], Run]:
        def once(_: int) -> Run:
            before = [(root / name).read_bytes() for name in names]
            for name in names:
                (root / name).write_text("Spoiled.\n")
            result = timed(*command)
            require(before == [(root / name).read_bytes() for name in names], f"{command} did not undo all")
            return result

        return once

    contenders = {
        "workfs": undoing(ours, "workfs", "restore", "--at", "first", "-C", ours),
        "git": undoing(theirs, *git(theirs), "restore", "."),
    }
    took = race(contenders, corpora.scaled(5))
    yield Row(f"`workfs restore` of {len(names)} notes, no mount", took["workfs"], "`git restore`", took["git"])


def looking_back(corpora: Corpora, notes: Path) -> Iterator[Row]:
    archive, point = corpora.scratch("notes.work"), corpora.scratch("history-mount")
    run("workfs", "export", notes, archive)

    def walk(top: Path) -> Run:
        return timed("find", top, "-type", "f", "-printf", "%P %s\n")

    def past(_: int) -> Run:
        with warm_mount(notes):
            return walk(notes / "indexes/at/first/")

    def archived(_: int) -> Run:
        with mounted(archive, point):
            return walk(point / "workspace")

    took = race({"at": past, "archive": archived}, corpora.scaled(5), sorted_lines)
    yield Row("First walk of `at/WHEN/`, notes", took["at"], "a mounted archive of them", took["archive"], 1)


def appending(corpora: Corpora) -> Iterator[Row]:
    source, paragraphs = corpora.scratch("appended"), corpora.paragraphs()
    source.mkdir()

    def append(size: int, mark: str) -> int:
        with (source / "log.md").open("a") as log:
            written = log.write("\n\n".join(random.choices(paragraphs, k=size // 10))[:size])
        run("workfs", "mark", mark, "-C", source)
        return written

    forget_indexes()
    append(corpora.scaled(2_000_000), "start")
    before = bytes_in(state_dir())
    appended = sum(append(2000, f"after{number}") for number in range(corpora.scaled(200)))
    stored = (bytes_in(state_dir()) - before) / appended
    yield Row("Stored for each append of 2 KB to 2 MB, with its mark", stored, target=1.5, unit="x appended")


def measure(corpora: Corpora) -> Iterator[Row]:
    ours, theirs = corpora.copy_of(corpora.notes(), "marked"), corpora.copy_of(corpora.notes(), "committed")
    yield from first_contents(corpora, ours, theirs)
    yield from looking_back(corpora, ours)
    yield from undo(corpora, ours, theirs)
    yield from appending(corpora)
