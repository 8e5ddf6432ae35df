"""Writes tables into the docs. The README's headlines are read from the benchmark page, so the two cannot differ."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/benchmarks.md"
README = ROOT / "README.md"
PICTURE = ROOT / "docs/speed.svg"
HEADLINES = {  # The name of a table on the benchmark page, and the title of its row in the README.
    "node_vectors": "Node vectors",
    "graph_filter": "Recommendations",
    "next_item": "The next item",
    "wn18rr": "Triples, WN18RR",
    "codex": "Triples, CoDEx-M",
    "neighbours": "All neighbours",
    "skipgram": "Skip-gram",
    "cbow": "CBOW",
    "subwords": "Subwords",
    "logistic": "Logistic regression",
    "factors": "Factorisation machine",
    "deep_clicks": "DeepFM",
    "cooking": "Text classification",
    "mlp": "MLP",
    "cslm": "n-gram language model",
    "rnnlm": "Recurrent language model",
}
HEADLINE_HEADINGS = ["from file to model, 2 cores", "fastest peer", "sooner by", "quality", "ours", "theirs"]
TOOL, SECONDS, SCORE, SOONER_BY = range(4)  # The columns of a table that compares tools.
PICTURE_WIDTH = 8  # Inches, like the next two.
BAR_HEIGHT = 0.35
AXIS_HEIGHT = 0.8


class Headline(NamedTuple):
    title: str
    peer: str
    sooner_by: str
    score_name: str
    our_score: str
    peer_score: str


def _markdown_row(cells: Sequence[Any]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |\n"


def markdown(rows: Iterable[Sequence[Any]]) -> str:
    """The first row has the headings."""
    headings, *body = rows
    rule = ["---"] * len(headings)
    return "".join(_markdown_row(row) for row in [headings, rule, *body])


def _split_at_table(path: Path, name: str) -> tuple[str, str, str]:
    """The text before, in and after the table that follows the comment <!-- name -->."""
    before, marker, rest = path.read_text().partition(f"<!-- {name} -->\n")
    if not marker:
        raise LookupError(f"{path} has no place for the table {name}")
    end = re.match(r"(\|.*\n)*", rest).end()
    return before + marker, rest[:end], rest[end:]


def replace_table(path: Path, name: str, table: str) -> None:
    before, _, after = _split_at_table(path, name)
    path.write_text(before + table + after)


def read_table(path: Path, name: str) -> list[list[str]]:
    """The headings and the rows. A table that is not yet measured has neither."""
    _, table, _ = _split_at_table(path, name)
    lines = table.splitlines()
    without_rule = lines[:1] + lines[2:]
    return [_cells(line) for line in without_rule]


def _cells(line: str) -> list[str]:
    between_bars = line.split("|")[1:-1]
    return [cell.strip() for cell in between_bars]


def _median_seconds(row: list[str]) -> float:
    median = row[SECONDS].split()[0]  # The range follows it.
    return float(median)


def _measured_headlines() -> Iterator[Headline]:
    for name, title in HEADLINES.items():
        table = read_table(PAGE, name)
        if not table:
            continue
        headings, ours, *others = table
        peers = [row for row in others if row[SOONER_BY]]  # Our other rows leave that cell empty.
        fastest = min(peers, key=_median_seconds)
        yield Headline(
            title=title,
            peer=fastest[TOOL],
            sooner_by=fastest[SOONER_BY],
            score_name=headings[SCORE],
            our_score=ours[SCORE],
            peer_score=fastest[SCORE],
        )


def headlines() -> Iterator[list[str]]:
    """The README's table, with its headings."""
    yield HEADLINE_HEADINGS
    for headline in _measured_headlines():
        yield list(headline)


def draw_headlines() -> None:
    rows = list(_measured_headlines())
    rows.reverse()  # The first bar is drawn at the bottom.
    labels = [f"{row.title} / {row.peer}" for row in rows]
    ratios = [float(row.sooner_by.removesuffix("x")) for row in rows]

    # With a fixed salt and no date, the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed"})
    figure = Figure((PICTURE_WIDTH, BAR_HEIGHT * len(rows) + AXIS_HEIGHT), layout="constrained")
    axes = figure.add_subplot()
    bars = axes.barh(labels, ratios)
    axes.bar_label(bars, [row.sooner_by for row in rows], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("times sooner than the fastest peer, from file to model on 2 cores")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PICTURE, metadata={"Date": None, "Creator": None})
