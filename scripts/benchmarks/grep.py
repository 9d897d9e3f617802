"""Regular expressions over the tree, drawn afresh in each run."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from . import draw
from .corpora import Corpora
from .harness import Round, Row, Run, medians, require, take_turns, timed, warm_mount
from .indexing import load_csearch

#: With more matching lines than this, a pattern times printing and not searching.
MOST_LINES = 20_000

#: A file's path and a line's number.
Hit = tuple[bytes, int]


def rg(tree: Path, pattern: str, *options: str) -> Run:
    return timed("rg", "--no-ignore", "--hidden", "--one-file-system", *options, "-e", pattern, tree, allowed=(0, 1))


def csearch(tree: Path, pattern: str) -> Run:
    """It prints a file's last line as it is, so the next hit can follow with no line break."""
    result, top = timed("csearch", "-n", "--", pattern, allowed=(0, 1)), os.fsencode(tree) + b"/"
    return Run(result.seconds, result.output.replace(top, b"\n" + top))


def hits(result: Run) -> set[Hit]:
    """Commands name files from the current directory."""
    found = re.findall(rb"^(?!# )(.*?):(\d+):", result.output, re.MULTILINE)
    return {(os.path.abspath(path), int(line)) for path, line in found}


def line_of(hit: Hit) -> bytes | None:
    """`None` in a file that is binary, not UTF-8 or has carriage returns, where tools rightly differ."""
    content = Path(os.fsdecode(hit[0])).read_bytes()
    is_text = not re.search(b"[\0\r]", content) and content.decode(errors="ignore").encode() == content
    return content.split(b"\n")[hit[1] - 1] if is_text else None


def compare(pattern: str, runs: Round, in_csearch: set[bytes]) -> None:
    """Everyone must give rg's lines. csearch leaves some files out of its index, and its classes are ASCII."""
    expected = hits(runs["rg"])
    for name, result in runs.items():
        for hit in hits(result) ^ expected:
            line = line_of(hit)
            is_excused = line is None or name == "csearch" and not (hit[0] in in_csearch and line.isascii())
            require(is_excused, f"{name} and rg differ on {pattern} at {hit}")


def selective(tree: Path, patterns: list[str], count: int) -> list[str]:
    def is_selective(pattern: str) -> bool:
        return sum(map(int, rg(tree, pattern, "--count", "--no-filename").output.split())) <= MOST_LINES

    chosen = list(itertools.islice(filter(is_selective, patterns), count))
    require(chosen, "every pattern that was drawn matches too many lines")
    return chosen


def contest(tree: Path, patterns: list[str], names: list[str], in_csearch: set[bytes]) -> list[Round]:
    contenders: dict[str, Callable[[int], Run]] = {
        "cat": lambda n: timed("cat", tree / "indexes/grep" / f"{patterns[n]}.txt"),
        "command": lambda n: timed("workfs", "grep", "-C", tree, "--", patterns[n], allowed=(0, 1)),
        "csearch": lambda n: csearch(tree, patterns[n]),
        "rg": lambda n: rg(tree, patterns[n], "--line-number", "--column"),
    }
    rounds = list(take_turns({name: contenders[name] for name in names}, len(patterns)))
    for pattern, runs in zip(patterns, rounds, strict=True):
        compare(pattern, runs, in_csearch)
    return rounds


def worst(work: str, patterns: list[str], rounds: list[Round], peer: str, target: float = 0) -> Row:
    pairs = zip(patterns, rounds, strict=True)
    pattern, runs = min(pairs, key=lambda pair: pair[1][peer].seconds / pair[1]["cat"].seconds)
    print(f"   worst beside {peer}: {pattern}")
    return Row(f"{work}: the worst of {len(rounds)} patterns", runs["cat"].seconds, peer, runs[peer].seconds, target)


def measure(corpora: Corpora) -> Iterator[Row]:
    tree, many, few = corpora.tree(), 10 * corpora.scaled(6), 5 * corpora.scaled(4)
    load_csearch(tree, corpora)
    in_csearch = set(timed("csearch", "-l", ".").output.splitlines())
    literal = selective(tree, draw.patterns_with_literal(tree, 2 * (many + few)), many + few)
    classes = selective(tree, draw.patterns_without_literal(tree, 2 * few), few)
    literal, unmounted = literal[:-few], literal[-few:]

    with warm_mount(tree):
        rounds = contest(tree, literal, ["cat", "command", "csearch", "rg"], in_csearch)
        took, work = medians(rounds), "With a literal, `cat grep/…`, warm mount"
        headline = "A regex with a literal over the tree, by `cat` in a warm mount"
        yield Row(work, took["cat"], "csearch", took["csearch"], 6, headline=headline)
        yield worst(work, literal, rounds, "csearch")
        yield Row("With a literal, `workfs grep`, warm mount", took["command"], "rg", took["rg"], 1)

        rounds = contest(tree, classes, ["cat", "rg"], in_csearch)
        took, work = medians(rounds), "With no literal, `cat grep/…`, warm mount"
        yield Row(work, took["cat"], "rg", took["rg"], 2, headline="The same with no literal")
        yield worst(work, classes, rounds, "rg", 1)
    took = medians(contest(tree, unmounted, ["command", "rg"], in_csearch))
    yield Row("With a literal, `workfs grep`, no mount", took["command"], "rg", took["rg"])
