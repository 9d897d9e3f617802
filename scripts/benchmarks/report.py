"""Rows as Markdown tables and as a chart."""

import os
import platform
import re
from pathlib import Path

from .harness import PROJECT, Row, require

README = PROJECT / "README.md"
PAGE = PROJECT / "docs/performance.md"
CHART = PROJECT / "docs/performance.svg"


def figure(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = value * 1000, "ms"
    return (
        f"{value:.0f} {unit}" if value >= 100 else f"{float(f'{value:.2g}' if value < 1 else f'{value:.3g}'):g} {unit}"
    )


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, ["---"] * len(header), *rows])


def verdict(row: Row) -> str:
    target = f"{row.target:.3g}x" if row.peer else figure(row.target, row.unit)
    is_met = row.theirs / row.ours >= row.target if row.peer else row.ours <= row.target
    return f"{target}, {'met' if is_met else 'MISSED'}" if row.target else ""


def comparison(rows: list[Row], with_targets: bool) -> str:
    columns = {"Work": [row.work for row in rows], "workfs": [figure(row.ours, row.unit) for row in rows]}
    if any(row.peer for row in rows):
        columns["Beside it"] = [row.peer and f"{row.peer}: {figure(row.theirs, row.unit)}" for row in rows]
        columns["Speed-up"] = [row.peer and f"{row.theirs / row.ours:.2f}x" for row in rows]
    if with_targets:
        columns["Target"] = [verdict(row) for row in rows]
    return table(list(columns), [list(cells) for cells in zip(*columns.values(), strict=True)])


def grid(rows: list[Row]) -> str:
    """Rows named `work|input`, with one line for each work and one column for each input."""
    figures = {tuple(row.work.split("|")): figure(row.ours, row.unit) for row in rows}
    works, inputs = (list(dict.fromkeys(names)) for names in zip(*figures, strict=True))
    return table(["", *inputs], [[work, *(figures.get((work, name), "") for name in inputs)] for work in works])


def table_of(rows: list[Row], with_targets: bool = False) -> str:
    return grid(rows) if "|" in rows[0].work else comparison(rows, with_targets)


def headlines(rows: list[Row]) -> str:
    def beside(row: Row) -> str:
        ratio = row.theirs / row.ours
        return f"{ratio:.1f}x as fast as {row.peer}" if ratio >= 1 else f"{1 / ratio:.1f}x the time of {row.peer}"

    cells = [[row.headline, figure(row.ours, row.unit), row.peer and beside(row)] for row in rows]
    return table(["Work", "workfs", "Beside it"], cells)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    linux = ".".join(platform.release().split(".")[:2])
    cores = f"{os.cpu_count()} cores ({model[1] if model else platform.machine()})"
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return f"Measured on {cores} with {memory:.0f} GiB, Linux {linux} and {system}."


def draw(rows: list[Row]) -> None:
    from matplotlib import pyplot, ticker

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "workfs", "font.size": 9})
    rows = [row for row in reversed(rows) if row.peer and (row.target or row.headline)]
    labels = [f"{row.work}, beside {row.peer}".replace("`", "") for row in rows]
    _, axes = pyplot.subplots(figsize=(11, 0.27 * len(rows) + 1), layout="constrained")
    axes.barh(labels, [row.theirs / row.ours - 1 for row in rows], left=1, color="#2a7f62")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}x"))
    axes.set_xlabel("The peer's time divided by workfs's. Further right is faster.")
    axes.margins(y=0.01)
    pyplot.savefig(CHART, metadata={"Date": None})


def replace_figures(page: Path, text: str) -> None:
    parts = re.split(r"<!-- /?figures -->\n", page.read_text())
    require(len(parts) == 3, f"{page} needs the lines <!-- figures --> and <!-- /figures -->")
    page.write_text(f"{parts[0]}<!-- figures -->\n{text}<!-- /figures -->\n{parts[2]}")


def publish(sections: dict[str, list[Row]], inputs: str) -> None:
    """Writes every row into the manual and the headlines into the README, and redraws the chart."""
    rows = [row for section in sections.values() for row in section]
    tables = "".join(f"\n### {title}\n\n{table_of(section)}" for title, section in sections.items())
    replace_figures(PAGE, f"{machine()}\n{inputs}\n\n![The main speed-ups]({CHART.name})\n{tables}")
    replace_figures(README, f"{headlines([row for row in rows if row.headline])}\n{inputs}\n")
    draw(rows)
