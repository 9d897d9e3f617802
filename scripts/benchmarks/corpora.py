"""The inputs. Each is made once, under the benchmark's directory."""

import json
import math
import random
import shutil
import uuid
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from .harness import PROJECT, BenchmarkError, bytes_in, files_in, remove, run

LINUX_SOURCE = Path("/usr/src/linux-source-6.1.tar.xz")
MB = 1_000_000


class Corpora:
    def __init__(self, root: Path, notes: Path | None, tree: Path | None, model: Path | None, size: float) -> None:
        """Keeps the inputs and results under `root` for as long as they come from the same places."""
        self.root, self.model, self.size = root, model, size
        self.inputs = root / ("inputs" if size == 1 else f"inputs-{size:g}")
        record = self.inputs / "origins.json"
        before: dict[str, str] = json.loads(record.read_text()) if record.exists() else {}
        self.origins = before | {name: str(path.resolve()) for name, path in (("notes", notes), ("tree", tree)) if path}
        if any(self.origins[name] != before.get(name) and (self.inputs / name).exists() for name in self.origins):
            remove(self.inputs)
        self.inputs.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(self.origins))

    def scaled(self, count: int) -> int:
        """A number of rounds, files or bytes, as `--size` leaves it."""
        return math.ceil(count * self.size)

    def results(self, group: str) -> Path:
        return self.inputs / f"{group}.json"

    def scratch(self, name: str) -> Path:
        """A path at which nothing is."""
        path = self.root / "scratch" / name
        path.parent.mkdir(exist_ok=True)
        remove(path)
        return path

    def copy_of(self, source: Path, name: str) -> Path:
        """A copy that may be changed."""
        copy = self.scratch(name)
        run("cp", "-r", source, copy)
        return copy

    def describe(self) -> str:
        def size(name: str) -> str:
            return f"{len(files_in(self.inputs / name)):,} files ({bytes_in(self.inputs / name) / MB:.0f} MB)"

        return " ".join(f"*{name.title()}* is {size(name)}." for name in ("notes", "tree") if self.has(name))

    def has(self, name: str) -> bool:
        return (self.inputs / name).exists()

    def notes(self) -> Path:
        """The Markdown files of `--notes`."""

        def make(notes: Path) -> None:
            if "notes" not in self.origins:
                raise BenchmarkError("give some Markdown with --notes; docs/performance.md names a public source")
            unpack(Path(self.origins["notes"]), notes)
            for file in files_in(notes):
                if file.suffix != ".md":
                    file.unlink()
            if not files_in(notes):
                raise BenchmarkError(f"{self.origins['notes']} has no .md file")

        return self.made("notes", make)

    def tree(self) -> Path:
        """The files of `--tree`, or Linux's source without its drivers."""

        def make(tree: Path) -> None:
            if "tree" in self.origins:
                unpack(Path(self.origins["tree"]), tree)
            else:
                run("tar", "xf", LINUX_SOURCE, "--strip-components=1", "--exclude=linux-source-6.1/drivers", "-C", tree)

        return self.made("tree", make)

    def some_notes(self) -> Path:
        """Half a megabyte of the notes, which a model embeds in well under a minute."""
        return self.made("some-notes", lambda into: copy_some(self.notes(), into, self.scaled(MB // 2)))

    def some_of_tree(self) -> Path:
        """Whole directories of the tree, with about 100 MB in all."""
        return self.made("some-of-tree", lambda into: copy_some(self.tree(), into, self.scaled(100 * MB), by_dir=True))

    def small(self) -> Path:
        """The sample workspace, filled up to 70 files with notes."""

        def make(small: Path) -> None:
            run("cp", "-rT", PROJECT / "examples/agent-workspace", small)
            for number, note in enumerate(files_in(self.notes())[: 70 - len(files_in(small))]):
                shutil.copy(note, small / "memory" / f"{number}.md")

        return self.made("small", make)

    def tenfold(self) -> Path:
        """Ten copies of the notes."""
        return self.made("tenfold", lambda ten: [run("cp", "-r", self.notes(), ten / str(n)) for n in range(10)])

    def paragraphs(self) -> list[str]:
        notes = (note.read_text(errors="replace") for note in files_in(self.notes()))
        return [paragraph for note in notes for paragraph in note.split("\n\n") if paragraph]

    def trace(self) -> Path:
        """One Pi session of 100 MB, whose messages are paragraphs of the notes."""

        def make(directory: Path) -> None:
            paragraphs, chance = self.paragraphs(), random.Random(1)
            with (directory / "trace.jsonl").open("w") as trace:
                print(json.dumps({"type": "session", "version": 3, "id": "trace"}), file=trace)
                number = 0
                while trace.tell() < self.scaled(100 * MB):
                    number += 1
                    message = {"role": "user", "content": "\n\n".join(chance.choices(paragraphs, k=5))}
                    line = {"type": "message", "id": str(number), "parentId": str(number - 1), "message": message}
                    print(json.dumps(line), file=trace)

        return self.made("trace", make)

    def sessions(self) -> Path:
        """500 MB of Claude Code's logs. Their talk is from the notes, and their tools read the tree."""

        def make(directory: Path) -> None:
            paragraphs, sources, chance = self.paragraphs(), files_in(self.tree()), random.Random(1)
            written = 0
            while written < self.scaled(500 * MB):
                session = str(uuid.UUID(int=chance.getrandbits(128)))
                log = "".join(f"{json.dumps(line)}\n" for line in session_log(session, paragraphs, sources, chance))
                written += (directory / f"{session}.jsonl").write_text(log)

        return self.made("sessions", make)

    def flat(self) -> Path:
        """100,000 small notes in one directory, each with a tag, a task and a link."""

        def make(flat: Path) -> None:
            for number in range(self.scaled(100_000)):
                text = f"# Note {number}\n\nKernel memory #tag{number % 100}\n\n- [ ] read [[{number // 2}]]\n"
                (flat / f"{number}.md").write_text(text)

        return self.made("flat", make)

    def deep(self) -> Path:
        """Twenty chains of 500 directories, with a note in each."""

        def make(deep: Path) -> None:
            for chain in range(20):
                directory = deep / str(chain)
                for depth in range(self.scaled(500)):
                    directory.mkdir()
                    (directory / "note.md").write_text(f"# Depth {depth}\n\nKernel memory, [up](../note.md)\n")
                    directory /= "d"

        return self.made("deep", make)

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        """The directory `name`, which `make` fills if it is not there yet."""
        path, partial = self.inputs / name, self.inputs / f"{name}.partial"
        if not path.exists():
            remove(partial)
            partial.mkdir()
            make(partial)
            partial.rename(path)
            run("sync")
        return path


def unpack(origin: Path, into: Path) -> None:
    """Copies a directory or unpacks a tar, without what workfs leaves out and its peers would not."""
    if origin.is_dir():
        run("cp", "-rT", "--no-preserve=mode", origin, into)
    else:
        run("tar", "xf", origin, "-C", into)
    skipped = ("-name", ".git", "-o", "-name", "node_modules", "-o", "-name", "__pycache__", "-o", "-name", ".ignore")
    run("find", into, "(", *skipped, "-o", "-name", "*~", ")", "-prune", "-exec", "rm", "-r", "{}", "+")


def copy_some(source: Path, into: Path, size: int, by_dir: bool = False) -> None:
    """Copies files picked at random, or whole directories of them, until they have `size` bytes."""
    groups: dict[Path, list[Path]] = {}
    for file in files_in(source):
        groups.setdefault(file.parent if by_dir else file, []).append(file)
    for group in random.Random(1).sample(list(groups.values()), len(groups)):
        for file in group:
            if size <= 0:
                return
            copy = into / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            size -= shutil.copyfile(file, copy).stat().st_size


def session_log(
    session: str, paragraphs: list[str], sources: list[Path], chance: random.Random
) -> Iterator[dict[str, object]]:
    """Up to 40 exchanges: a prompt, a few files read, and a reply. The log holds each file twice, as real ones do."""
    parent, moment = None, datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=chance.randrange(500_000))

    def line(role: str, content: object, **more: object) -> dict[str, object]:
        nonlocal parent, moment
        before, parent, moment = parent, str(uuid.UUID(int=chance.getrandbits(128))), moment + timedelta(seconds=7)
        place = {
            "parentUuid": before,
            "isSidechain": False,
            "cwd": "/project",
            "sessionId": session,
            "version": "2.1.0",
        }
        stamp = {"uuid": parent, "timestamp": moment.isoformat().replace("+00:00", ".000Z")}
        return {**place, "type": role, "message": {"role": role, "content": content}, **stamp, **more}

    for _ in range(chance.randint(1, 40)):
        yield line("user", chance.choice(paragraphs))
        for source in chance.choices(sources, k=chance.randint(0, 5)):
            call, path = f"toolu_{chance.getrandbits(96):024x}", f"/project/{source.name}"
            text = source.read_bytes()[:20_000].decode(errors="replace")
            yield line("assistant", [{"type": "tool_use", "id": call, "name": "Read", "input": {"file_path": path}}])
            result = [{"type": "tool_result", "tool_use_id": call, "content": text}]
            yield line("user", result, toolUseResult={"type": "text", "file": {"filePath": path, "content": text}})
        yield line("assistant", [{"type": "text", "text": "\n\n".join(chance.choices(paragraphs, k=4))}])
