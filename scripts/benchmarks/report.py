"""Rows as Markdown tables and as a chart."""

import re
from pathlib import Path

from .harness import Row

PAGE = Path("docs/performance.md")
CHART = Path("docs/performance.svg")


def figure(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = value * 1000, "ms"
    return (
        f"{value:.0f} {unit}" if value >= 100 else f"{float(f'{value:.2g}' if value < 1 else f'{value:.3g}'):g} {unit}"
    )


def is_met(row: Row) -> bool:
    return row.theirs / row.ours >= row.target if row.peer else row.ours <= row.target


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, ["---"] * len(header), *rows])


def comparison(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        peer = [f"{row.peer} {figure(row.theirs, row.unit)}", f"{row.theirs / row.ours:.2f}x"] if row.peer else ["", ""]
        target = f"{row.target:.3g}x" if row.peer else figure(row.target, row.unit)
        verdict = f"{target}, {'met' if is_met(row) else '**missed**'}" if row.target else ""
        return [row.work, figure(row.ours, row.unit), *peer, verdict]

    return table(["Work", "workfs", "Peer", "Speed-up", "Target"], [cells(row) for row in rows])


def grid(rows: list[Row]) -> str:
    """Rows named `work|input`, with one line for each work and one column for each input."""
    figures = {tuple(row.work.split("|")): figure(row.ours, row.unit) for row in rows}
    works, inputs = (list(dict.fromkeys(names)) for names in zip(*figures, strict=True))
    return table(["", *inputs], [[work, *(figures.get((work, name), "") for name in inputs)] for work in works])


def tables(rows: list[Row]) -> dict[str, str]:
    compared = [row for row in rows if "|" not in row.work]
    scaled = [row for row in rows if "|" in row.work]
    return ({"comparison": comparison(compared)} if compared else {}) | ({"growth": grid(scaled)} if scaled else {})


def draw(rows: list[Row]) -> None:
    from matplotlib import pyplot, ticker

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "workfs", "font.size": 9})
    rows = [row for row in reversed(rows) if row.peer and row.target]
    labels = [f"{row.work.replace('`', '')}, against {row.peer}" for row in rows]
    _, axes = pyplot.subplots(figsize=(10, 0.27 * len(rows) + 1), layout="constrained")
    colours = ["#2a7f62" if is_met(row) else "#c8553d" for row in rows]
    axes.barh(labels, [row.theirs / row.ours - 1 for row in rows], left=1, color=colours)
    axes.scatter([row.target for row in rows], labels, marker="|", color="black", label="target", zorder=3)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}x"))
    axes.set_xlabel("The peer's time divided by workfs's. Further right is faster; red misses its target.")
    axes.margins(y=0.01)
    axes.legend(loc="lower right")
    pyplot.savefig(CHART, metadata={"Date": None})


def publish(rows: list[Row]) -> None:
    """Replaces the tables between their markers in the page, and redraws the chart."""
    page = PAGE.read_text()
    for name, text in tables(rows).items():
        before, _, after = re.split(rf"<!-- /?{name} -->\n", page)
        page = f"{before}<!-- {name} -->\n{text}<!-- /{name} -->\n{after}"
    PAGE.write_text(page)
    draw(rows)
