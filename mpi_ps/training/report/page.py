"""One self-contained HTML page about a run."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mpi_ps.base.raw_config import RawConfig
from mpi_ps.checkpoint.reader import Checkpoint, open_run
from mpi_ps.training.report import trivial
from mpi_ps.training.report.metrics import MODEL_STEP, read_metrics
from mpi_ps.training.report.outcome import Outcome, outcome_of
from mpi_ps.training.report.status import read_status

_STYLE = (
    "body{font:16px system-ui,sans-serif;max-width:70rem;margin:2rem auto;padding:0 1rem;color:#222}"
    "main{display:grid;grid-template-columns:repeat(auto-fit,minmax(22rem,1fr));gap:1rem}"
    "svg{width:100%;height:auto}pre{background:#f4f4f4;padding:1rem;overflow:auto}h2{font-size:1.1rem}"
    "th,td{padding:.15rem 1.5rem .15rem 0;text-align:left;font-weight:400;font-variant-numeric:tabular-nums}"
    "td{font-weight:600}td+td,thead th{font-weight:400;color:#666}main{margin-bottom:1rem}"
    ".problem{background:#fff3cd;padding:.75rem 1rem}"
)
_TIME_LABELS = {"compute": "compute", "wait": "waiting", "communication": "communication", "io": "saving"}


def _points(records: list[dict[str, Any]], name: str) -> list[tuple[int, float]]:
    by_step = {}
    for record in records:
        if record.get(name) is not None:
            step = record.get(MODEL_STEP, record["step"]) if name.startswith("test_") else record["step"]
            by_step[step] = record[name]
    return sorted(by_step.items())


def _curves(axes: Axes, records: list[dict[str, Any]], names: list[str]) -> None:
    for name in names:
        if points := _points(records, name):
            steps, values = zip(*points, strict=True)
            marker = "o" if len(points) < 30 else ""
            axes.plot(steps, values, marker=marker, label=name.replace("_", " "))
    axes.set_xlabel("step")
    axes.locator_params(axis="x", integer=True, nbins=6)
    if len(axes.lines) > 1:
        axes.figure.legend(ncols=3, frameon=False, loc="outside upper center")


def _times(axes: Axes, ranks: list[dict[str, Any]]) -> None:
    below = np.zeros(len(ranks))
    for key, label in _TIME_LABELS.items():
        values = [rank.get(f"{key}_seconds", 0) for rank in ranks]
        axes.bar(range(len(ranks)), values, bottom=below, label=label)
        below = below + values
    axes.set(xlabel="rank", ylabel="seconds", ylim=(0, 1.05 * below.max(initial=1e-3)))
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.figure.legend(ncols=4, fontsize=9, frameon=False, loc="outside upper center")


def _section(title: str, draw: Any, *arguments: Any) -> str:
    text = io.StringIO()
    with rc_context({"svg.fonttype": "none", "text.parse_math": False}), warnings.catch_warnings(action="ignore"):
        figure = Figure((6, 3.8), layout="constrained")  # The browser draws the text, in any script.
        axes = figure.add_subplot()
        axes.spines[["top", "right"]].set_visible(False)
        draw(axes, *arguments)
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    _, tag, rest = text.getvalue().partition("<svg")  # What comes before it is for a file of its own.
    return f"<section><h2>{escape(title)}</h2>{tag}{rest}</section>"


def _table(title: str, rows: Mapping[str, list[str]], headings: Sequence[str] = ()) -> str:
    if not rows:
        return ""
    html = "<thead><tr><th><th>" + "<th>".join(headings) + "<tbody>" if headings else ""
    for name, cells in rows.items():
        html += f"<tr><th>{escape(name)}" + "".join(f"<td>{escape(cell)}" for cell in cells)
    return f"<section><h2>{escape(title)}</h2><table>{html}</table></section>"


def _score_rows(outcome: Outcome) -> dict[str, list[str]]:
    rows = {}
    for name, value in outcome.scores.items():
        if value is None or trivial.PREFIX in name:
            continue
        label = "training loss" if name == "loss" else name.replace("_", " ")
        if name.startswith("test_") and outcome.test_step != outcome.step:
            label += f", at step {outcome.test_step}"
        split, _, score = name.partition("_")
        beside = outcome.scores.get(f"{split}_{trivial.PREFIX}{score}")
        rows[label] = [f"{number:,.4f}" for number in (value, beside) if number is not None]
    return rows


def _verdict(verdict: trivial.Verdict | None) -> str:
    def sentence(text: str) -> str:
        return escape(f"{text[0].upper()}{text[1:]}.")

    if not verdict:
        return ""
    problem = f'<p class="problem">{sentence(verdict.problem)}</p>' if verdict.problem else ""
    return f"<p>{sentence(verdict.summary)}</p>{problem}"


def _result(outcome: Outcome) -> str:
    total = sum(outcome.seconds.values())
    times = {}
    if total:
        times = {name: [f"{seconds:,.1f} s ({seconds / total:.0%})"] for name, seconds in outcome.seconds.items()}
    model = f"The {'best' if outcome.is_best else 'newest'} model, of step {outcome.step or 0:,}"
    headings = ["model", "trivial"] if outcome.verdict else []
    score_table = _table(model, _score_rows(outcome), headings)
    time_table = _table("Where the time went, for the mean rank", times)
    return f"{_verdict(outcome.verdict)}<main>{score_table}{time_table}</main>"


def _plotted_scores(records: list[dict[str, Any]]) -> list[str]:
    names = {name for record in records for name in record if name.startswith(("valid_", "test_"))}
    return sorted({name.partition("_")[2] for name in names if trivial.PREFIX not in name} - {"loss"})


def report_page(run_dir: Path, pictures: Callable[[Checkpoint], Mapping[str, Callable[[Axes], None]]]) -> str:
    status = read_status(run_dir)
    records = read_metrics(run_dir)
    checkpoint = open_run(run_dir) if status["last_checkpoint"] is not None else None
    sections = [
        _section("Loss", _curves, records, ["loss", "valid_loss", "test_loss"]),
        _section(f"Throughput ({status.get('unit', 'samples')}/s)", _curves, records, ["rate"]),
        _section("Time by rank, in the last job", _times, status["ranks"]),
    ]
    for score in _plotted_scores(records):
        heading = score.replace("_", " ").capitalize()
        sections.append(_section(heading, _curves, records, [f"valid_{score}", f"test_{score}"]))
    config = ""
    if checkpoint:
        sections += [_section(heading, draw) for heading, draw in pictures(checkpoint).items()]
        as_toml = tomli_w.dumps(RawConfig(checkpoint.config).values)
        config = f"<h2>Config</h2><pre>{escape(as_toml)}</pre>"
    title = escape(run_dir.resolve().name)
    line = f"{status['state'].capitalize()} at step {status.get('step', 0):,} of {status.get('total_steps', 0):,}."
    outcome = outcome_of(run_dir)
    failure = f"<pre>{escape(status['failure'])}</pre>" if status["failure"] else ""
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1><p>{escape(line)} {escape(outcome.ending)}</p>"
        f"{failure}{_result(outcome)}<main>{''.join(sections)}</main>{config}</html>\n"
    )
