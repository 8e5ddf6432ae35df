"""Writes tables into the docs. The README's headlines are read off the benchmark page, so the two cannot differ."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]
PAGE, README = ROOT / "docs/benchmarks.md", ROOT / "README.md"
HEADLINES = {
    "second_order": "LINE",
    "deepwalk": "DeepWalk",
    "recommend": "Recommendations",
    "wn18rr": "Triples, WN18RR",
    "codex": "Triples, CoDEx-M",
    "neighbours": "All neighbours",
    "skipgram": "Skip-gram",
    "cbow": "CBOW",
    "subwords": "Subwords",
    "logistic": "Logistic regression",
    "factors": "Factorisation machine",
    "mlp": "MLP",
    "cslm": "n-gram language model",
    "rnnlm": "Recurrent language model",
}


def markdown(rows: Iterable[Sequence[Any]]) -> str:
    headings, *body = rows
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in [headings, ["---"] * len(headings), *body])


def _around(path: Path, name: str) -> tuple[str, str, str]:
    """The text before, in and after the table that follows the comment <!-- name -->."""
    before, mark, rest = path.read_text().partition(f"<!-- {name} -->\n")
    if not mark:
        raise LookupError(f"{path} has no place for the table {name}")
    end = re.match(r"(\|.*\n)*", rest).end()
    return before + mark, rest[:end], rest[end:]


def replace_table(path: Path, name: str, table: str) -> None:
    before, _, after = _around(path, name)
    path.write_text(before + table + after)


def read_table(path: Path, name: str) -> list[list[str]]:
    lines = _around(path, name)[1].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[:1] + lines[2:]]


def headlines() -> Iterator[list[str]]:
    yield ["from file to model, 2 cores", "fastest peer", "sooner by", "quality", "ours", "theirs"]
    for name, work in HEADLINES.items():
        if table := read_table(PAGE, name):
            headings, ours, *others = table
            peer = min((row for row in others if row[3]), key=lambda row: float(row[1].split()[0]))
            yield [work, peer[0], peer[3], headings[2], ours[2], peer[2]]


def draw_headlines() -> None:
    rows = list(headlines())[:0:-1]
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed"})
    figure = Figure((8, 0.35 * len(rows) + 0.8), layout="constrained")
    axes = figure.add_subplot()
    bars = axes.barh([f"{row[0]} / {row[1]}" for row in rows], [float(row[2].removesuffix("x")) for row in rows])
    axes.bar_label(bars, [row[2] for row in rows], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("times sooner than the fastest peer, from file to model on 2 cores")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs/speed.svg", metadata={"Date": None, "Creator": None})
