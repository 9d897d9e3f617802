"""Queries, questions and patterns, drawn from an input's own text."""

import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from .harness import BenchmarkError, files_in

T = TypeVar("T")

WORD = re.compile(r"(?<= )[a-z]{4,}(?= )")
SENTENCE = re.compile(r"(?<= )[a-z]{3,}(?: [a-z]+){4,11}(?=[ .,])")
#: Long enough for a name in `indexes/`, and free of what would need an escape there.
CODE_LINE = re.compile(r"^[ -$&-.0-~\t]{24,120}$", re.MULTILINE)


@dataclass(frozen=True)
class Query:
    shape: str
    ours: str
    fts5: str


def texts(source: Path) -> Iterator[str]:
    """The start of one file after another, picked at random."""
    files = files_in(source)
    while True:
        with random.choice(files).open(errors="replace") as file:
            yield file.read(200_000)


def distinct(source: Path, makers: list[Callable[[str], T | None]], count: int) -> list[T]:
    """`count` different things, by each of `makers` in turn. A maker gives `None` if a text does not suit it."""
    found: dict[T, None] = {}
    for attempt, text in enumerate(texts(source)):
        if len(found) == count:
            break
        if attempt > 200 * count:
            raise BenchmarkError(f"{source} has too little text to draw {count} different queries from")
        if made := makers[len(found) % len(makers)](text):
            found[made] = None
    return list(found)


def one_of(pattern: re.Pattern[str] | str, text: str) -> str:
    return str(random.choice(re.findall(pattern, text) or [""]))


def queries(notes: Path, count: int) -> list[Query]:
    """The words of each are from one file, and are picked as often as they occur there."""

    def shape(name: str, size: int, ours: str, fts5: str = "") -> Callable[[str], Query | None]:
        def make(text: str) -> Query | None:
            found = WORD.findall(text)
            words = list(dict.fromkeys(random.sample(found, min(len(found), 3 * size))))
            return Query(name, ours.format(*words), (fts5 or ours).format(*words)) if len(words) >= size else None

        return make

    def phrase(text: str) -> Query | None:
        words = one_of(r"(?<= )[a-z]{3,}(?: [a-z]{2,}){1,2}(?= )", text)
        return Query("phrase", f'"{words}"', f'"{words}"') if words else None

    def exclusion(text: str) -> Query | None:
        word, other = one_of(WORD, text), one_of(WORD, next(others))
        is_absent = other and other[:3] not in text.lower()
        return Query("exclusion", f"{word} -{other}", f"{word} NOT {other}") if word and is_absent else None

    others = texts(notes)
    makers = [
        shape("one word", 1, "{}"),
        shape("two words", 2, "{} {}"),
        shape("three words", 3, "{} {} {}"),
        shape("six words", 6, "{} {} {} {} {} {}"),
        shape("alternatives", 3, "{} OR {} OR {}"),
        shape("prefix", 2, "{} {:.4}*"),
        phrase,
        exclusion,
    ]
    return distinct(notes, makers, count)


def questions(notes: Path, count: int) -> list[str]:
    """Stretches of five to twelve words, in the form of a question."""

    def make(text: str) -> str | None:
        words = one_of(SENTENCE, text)
        return f"{random.choice(['How do I', 'What is', 'Why does', 'When should'])} {words}?" if words else None

    return distinct(notes, [make], count)


def patterns_with_literal(tree: Path, count: int) -> list[str]:
    """What people look for in code, in ten shapes."""

    def of_name(shape: str) -> Callable[[str], str | None]:
        def make(text: str) -> str | None:
            parts = one_of(r"\b[a-z]{3,}_[a-z]{3,}_[a-z]{3,}\b", text).split("_")
            return shape.format(*parts) if len(parts) == 3 else None

        return make

    def stretch(text: str) -> str | None:
        words = one_of(CODE_LINE, text).split()[:3]
        return r"[ \t]+".join(map(escaped, words)) if re.search("[a-z]{4}", " ".join(words)) else None

    def either(text: str) -> str | None:
        names = set(re.findall(r"\b[a-zA-Z]\w{9,}\b", text, re.ASCII))
        return "|".join(random.sample(sorted(names), 3)) if len(names) >= 3 else None

    def two_on_a_line(text: str) -> str | None:
        words = re.findall(r"[a-zA-Z]{4,}", one_of(CODE_LINE, text))
        return f"{words[0]}.*{words[-1]}" if len(words) > 1 else None

    def word(text: str) -> str | None:
        found = one_of(r"\b[a-z]{5,}\b", text)
        return found and rf"\b{found}\b"

    shapes = ["{0}_{1}_{2}", r"{0}_{1}_\w+", "(?i){0}_{1}_{2}", "{0}_({1}|{2})_[a-z]+", r"\w+_{1}_{2}", "^.*{0}_{1}.*$"]
    return distinct(tree, [*map(of_name, shapes), stretch, either, two_on_a_line, word], count)


def patterns_without_literal(tree: Path, count: int) -> list[str]:
    """Stretches of real lines, with each run of like characters turned into a class, in five ways."""

    def outline(classes: dict[str, str], repeat: Callable[[int], str], before: str = "") -> Callable[[str], str | None]:
        def make(text: str) -> str | None:
            runs = list(re.finditer("|".join(f"({form}+)" for form in classes) + "|.", one_of(CODE_LINE, text)))
            start = 0 if before else random.randrange(len(runs) // 2 + 1)
            parts = [
                list(classes.values())[run.lastindex - 1] + repeat(len(run[0])) if run.lastindex else r"\W"
                for run in runs[start : start + random.randint(4, 9)]
            ]
            return before + "".join(parts) if len(parts) >= 4 else None

        return make

    cases = {"[a-z]": "[a-z]", "[A-Z]": "[A-Z]", "[0-9]": r"\d", "_": "_"}
    words = {r"\w": r"\w", r"\s": r"\s"}
    exactly, at_least = "{{{}}}".format, "{{{},}}".format
    makers = [
        outline(cases, exactly),
        outline(words, exactly),
        outline(cases, at_least),
        outline(words, exactly, before="^"),
        outline({"[0-9a-f]": "[0-9a-f]", r"[^\W0-9a-f]": "[g-zA-Z_]"}, lambda length: f"{{{length},{length + 1}}}"),
    ]
    return distinct(tree, makers, count)


def escaped(text: str) -> str:
    """Python's own escapes include some that the peers refuse."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)
