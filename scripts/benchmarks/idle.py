"""What a mount costs while nobody uses it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

from . import draw
from .corpora import Corpora
from .harness import Daemon, Row, warm_mount
from .meaning import with_model
from .search import ask_mount

#: It spans two of the periodic sweeps, and the model is unloaded within it.
IDLE_SECONDS = 70


def measure(corpora: Corpora) -> Iterator[Row]:
    notes, small = corpora.notes(), corpora.some_notes()
    with ExitStack() as mounts:
        # Straight after its first index, a mount holds the most memory that it will.
        mounts.enter_context(warm_mount(notes))
        with with_model(corpora):
            mounts.enter_context(warm_mount(small))
        daemons = {"the notes": Daemon(notes), "some notes with the model, once it is unloaded": Daemon(small)}
        for root in (notes, small):
            ask_mount(root, draw.questions(root, 3))
        before = {name: daemon.processor_seconds() for name, daemon in daemons.items()}
        seconds = corpora.scaled(IDLE_SECONDS)
        time.sleep(seconds)
        for name, daemon in daemons.items():
            share = 100 * (daemon.processor_seconds() - before[name]) / seconds
            yield Row(f"Processor, {name}", share, target=0.1, unit="%")
            yield Row(f"Anonymous memory, {name}", daemon.megabytes("RssAnon"), target=50, unit="MB")
