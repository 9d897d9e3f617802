"""Embedding, and questions that are ranked by meaning too."""

import importlib
import json
import os
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import draw
from .corpora import Corpora
from .harness import (
    Row,
    Run,
    bytes_in,
    files_in,
    forget_indexes,
    median_of,
    processor_seconds,
    require,
    run,
    stopwatch,
    warm_mount,
)
from .search import ask_command, ask_mount

MODEL = "intfloat/e5-small-v2"
PATIENCE = 60


@contextmanager
def with_model(corpora: Corpora) -> Iterator[None]:
    """Commands and mounts that start meanwhile have the model."""
    without, installed = os.environ["XDG_DATA_HOME"], corpora.root / "with-model"
    os.environ["XDG_DATA_HOME"] = str(installed)
    try:
        if not any(installed.glob("workfs/*/*")):
            run("workfs", "model", "install", *(["--from", str(corpora.model)] if corpora.model else []))
        yield
    finally:
        os.environ["XDG_DATA_HOME"] = without


def tokens_in(source: Path, corpora: Corpora) -> int:
    """Of the notes' own text. The model is also given each passage's title, which is not counted."""
    tokenizer = importlib.import_module("tokenizers").Tokenizer
    local = corpora.model and tokenizer.from_file(str(corpora.model / "tokenizer.json"))
    encoder = (local or tokenizer.from_pretrained(MODEL)).compile()
    return sum(len(encoder.encode(file.read_text(errors="replace"))) for file in files_in(source))


def embedded(root: Path) -> tuple[int, int]:
    meaning = json.loads((root / "indexes/status.json").read_text())["meaning"]
    return meaning["embedded"], meaning["passages"]


def write_until_embedded(root: Path, words: list[str]) -> Run:
    """Writes 2 KB that are in no other note, and waits until each of its passages has a vector."""
    lines = (" ".join(random.choices(words, k=12)) + "." for _ in range(40))
    text, (_, before) = "\n\n".join(lines)[:2000], embedded(root)

    def write_and_wait() -> None:
        (root / f"new{time.time_ns()}.md").write_text(f"# A new note\n\n{text}\n")
        deadline = time.monotonic() + PATIENCE
        while not before < (counts := embedded(root))[0] == counts[1]:
            require(time.monotonic() < deadline, "a new note was never embedded")
            time.sleep(0.005)

    return stopwatch(write_and_wait)


def measure(corpora: Corpora) -> Iterator[Row]:
    notes, few = corpora.copy_of(corpora.some_notes(), "embedded"), corpora.scaled(20)
    size, tokens = f"{bytes_in(notes) / 1e6:.1f} MB of the notes", tokens_in(notes, corpora)
    questions = draw.questions(corpora.notes(), 4 * few)
    words = [word for file in files_in(notes) for word in draw.WORD.findall(file.read_text(errors="replace"))]
    lexical = processor_seconds("workfs", "index", "-C", notes)
    forget_indexes()
    with with_model(corpora):
        seconds = processor_seconds("workfs", "index", "-C", notes) - lexical
        yield Row("Embedding, processor time for 1,000 tokens", 1000 * seconds / tokens, target=0.2)
        yield Row(f"`workfs ask`, no mount, {size}", ask_command(notes, questions[:few]), target=0.2)
        with warm_mount(notes):
            done, passages = embedded(notes)
            require(0 < done == passages, f"{done} of {passages} passages are embedded")
            yield Row(f"`cat ask/…`, warm mount, {size}", ask_mount(notes, questions[few:]), target=0.015)
            took = median_of(lambda _: write_until_embedded(notes, words), corpora.scaled(10))
            yield Row("Write a note of 2 KB, until it is embedded", took, target=0.3)
