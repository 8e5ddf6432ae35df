"""Draws the summary table of docs/benchmarks.md as docs/speed.svg."""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"

summary = (DOCS / "benchmarks.md").read_text().split("\n## ")[1]
rows = re.findall(r"^\| (.+?) \| (.+?) \| ([\d.]+)x \|", summary, re.MULTILINE)[::-1]
matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed"})
figure = Figure((8, 0.35 * len(rows) + 0.8), layout="constrained")
axes = figure.add_subplot()
bars = axes.barh([f"{work} / {peer}" for work, peer, _ in rows], [float(ratio) for *_, ratio in rows])
axes.bar_label(bars, [f"{ratio}x" for *_, ratio in rows], padding=3)
axes.axvline(1, color="black", linewidth=0.8)
axes.set_xlabel("times the peer's speed, on 2 cores")
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})
