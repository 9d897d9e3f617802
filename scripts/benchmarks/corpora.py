"""The inputs. Each is made once, under the benchmark's directory."""

import gzip
import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .harness import remove, run

DOCUMENTATION = Path("/usr/share/doc/linux-doc-6.1/Documentation")
LINUX_SOURCE = Path("/usr/src/linux-source-6.1.tar.xz")


@dataclass
class Corpora:
    root: Path

    def scratch(self, name: str) -> Path:
        """A path at which nothing is."""
        path = self.root / "scratch" / name
        path.parent.mkdir(exist_ok=True)
        remove(path)
        return path

    def notes(self) -> Path:
        """Linux's documentation as about 9,000 Markdown files."""

        def make(notes: Path) -> None:
            for source in DOCUMENTATION.rglob("*"):
                if source.is_file():
                    text = source.read_bytes()
                    note = notes / f"{str(source.relative_to(DOCUMENTATION)).removesuffix('.gz')}.md"
                    note.parent.mkdir(parents=True, exist_ok=True)
                    note.write_bytes(gzip.decompress(text) if source.suffix == ".gz" else text)

        return self.made("notes", make)

    def tree(self) -> Path:
        """Linux's source without its drivers: about 47,000 files."""
        unpack = ("tar", "xf", LINUX_SOURCE, "--strip-components=1", "--exclude=linux-source-6.1/drivers/*")
        return self.made("tree", lambda tree: run(*unpack, "-C", tree))

    def small(self) -> Path:
        """The sample workspace, filled up to 70 files with notes."""

        def make(small: Path) -> None:
            run("cp", "-rT", "examples/agent-workspace", small)
            wanted = 70 - sum(path.is_file() for path in small.rglob("*"))
            run("cp", *sorted((self.notes() / "filesystems").glob("*.md"))[:wanted], small / "memory")

        return self.made("small", make)

    def tenfold(self) -> Path:
        """Ten copies of the notes."""
        return self.made("tenfold", lambda ten: [run("cp", "-r", self.notes(), ten / str(n)) for n in range(10)])

    def trace(self) -> Path:
        """One session of 100 MB, whose messages are paragraphs of the notes."""

        def make(directory: Path) -> None:
            notes = sorted(self.notes().rglob("*.md"))
            paragraphs = [part for note in notes for part in note.read_text(errors="replace").split("\n\n")]
            chance = random.Random(1)
            with (directory / "trace.jsonl").open("w") as trace:
                print(json.dumps({"type": "session", "version": 3, "id": "trace"}), file=trace)
                number = 0
                while trace.tell() < 100_000_000:
                    number += 1
                    message = {"role": "user", "content": "\n\n".join(chance.choices(paragraphs, k=5))}
                    line = {"type": "message", "id": str(number), "parentId": str(number - 1), "message": message}
                    print(json.dumps(line), file=trace)

        return self.made("trace", make)

    def flat(self) -> Path:
        """100,000 small notes in one directory, each with a tag, a task and a link."""

        def make(flat: Path) -> None:
            for number in range(100_000):
                text = f"# Note {number}\n\nKernel memory #tag{number % 100}\n\n- [ ] read [[{number // 2}]]\n"
                (flat / f"{number}.md").write_text(text)

        return self.made("flat", make)

    def deep(self) -> Path:
        """Twenty chains of 500 directories, with a note in each."""

        def make(deep: Path) -> None:
            for chain in range(20):
                directory = deep / str(chain)
                for depth in range(500):
                    directory.mkdir()
                    (directory / "note.md").write_text(f"# Depth {depth}\n\nKernel memory, [up](../note.md)\n")
                    directory /= "d"

        return self.made("deep", make)

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        """The directory `name`, which `make` fills if it is not there yet."""
        path, partial = self.root / name, self.root / f"{name}.partial"
        if not path.exists():
            remove(partial)
            partial.mkdir()
            make(partial)
            partial.rename(path)
            run("sync")
        return path
