"""One self-contained HTML page about a run, or about several side by side."""

import io
import json
import warnings
from collections.abc import Callable, Container, Mapping, Sequence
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
from mpi_ps.errors import DataError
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
    ".problem{background:#fff3cd;padding:.75rem 1rem}.runs{overflow:auto}.runs td{font-weight:400;color:#222}"
)
Pictures = Callable[[Checkpoint], Mapping[str, Callable[[Axes], None]]]
MOST_CURVES = 10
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
            axes.plot(steps, values, marker=marker, label=_score_label(name))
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
    html = "<thead><tr><th><th>" + "<th>".join(map(escape, headings)) + "<tbody>" if headings else ""
    for name, cells in rows.items():
        html += f"<tr><th>{escape(name)}" + "".join(f"<td>{escape(cell)}" for cell in cells)
    return f"<section><h2>{escape(title)}</h2><table>{html}</table></section>"


def _score_label(name: str) -> str:
    return (
        "training loss" if name == "loss" else name.replace("_", " ").replace("pr auc", "PR-AUC").replace("auc", "AUC")
    )


def _is_repeated(name: str, names: Container[str]) -> bool:
    """A classifier's loss is also its log loss."""
    return name.endswith("_loss") and name.removesuffix("loss") + "log_loss" in names


def _heading(name: str) -> str:
    label = _score_label(name)
    return label[0].upper() + label[1:]


def _score_rows(outcome: Outcome) -> dict[str, list[str]]:
    rows = {}
    for name, value in sorted(outcome.scores.items(), key=lambda item: not item[0].startswith("test_")):
        if value is None or trivial.PREFIX in name or _is_repeated(name, outcome.scores):
            continue
        label = _score_label(name)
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


def _result(outcome: Outcome, sizes: Mapping[str, int]) -> str:
    total = sum(outcome.seconds.values())
    times = {}
    if total:
        times = {name: [f"{seconds:,.1f} s ({seconds / total:.0%})"] for name, seconds in outcome.seconds.items()}
    model = f"The {'best' if outcome.is_best else 'newest'} model, of step {outcome.step or 0:,}"
    headings = ["model", "trivial"] if outcome.verdict else []
    score_table = _table(model, _score_rows(outcome), headings)
    time_table = _table("Where the time went, for the mean rank", times)
    size_table = _table("Sizes", {name: [f"{count:,}"] for name, count in sizes.items()})
    return f"{_verdict(outcome.verdict)}<main>{score_table}<div>{size_table}{time_table}</div></main>"


def _plotted_scores(records: list[dict[str, Any]]) -> list[str]:
    names = {name for record in records for name in record if name.startswith(("valid_", "test_"))}
    curves = [name for name in names if trivial.PREFIX not in name and len(_points(records, name)) > 1]
    return sorted({name.partition("_")[2] for name in curves} - {"loss", "log_loss"})


def _document(title: str, body: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>{body}</html>\n"
    )


def _pictures(checkpoint: Checkpoint, pictures: Pictures) -> list[str]:
    try:
        return [_section(heading, draw) for heading, draw in pictures(checkpoint).items()]
    except DataError as error:
        return [f'<p class="problem">{escape(f"The pictures that need the data are left out: {error}.")}</p>']


def report_page(run_dir: Path, pictures: Pictures) -> str:
    status = read_status(run_dir)
    records = read_metrics(run_dir)
    checkpoint = open_run(run_dir) if status["last_checkpoint"] is not None else None
    sections = _pictures(checkpoint, pictures) if checkpoint else []
    sections.append(_section("Loss", _curves, records, ["loss", "valid_loss", "test_loss"]))
    for score in _plotted_scores(records):
        sections.append(_section(_heading(score), _curves, records, [f"valid_{score}", f"test_{score}"]))
    sections.append(_section(f"Throughput ({status.get('unit', 'samples')}/s)", _curves, records, ["rate"]))
    sections.append(_section("Time by rank, in the last job", _times, status["ranks"]))
    config = ""
    if checkpoint and checkpoint.config:
        config = f"<h2>Config</h2><pre>{escape(tomli_w.dumps(RawConfig(checkpoint.config).values))}</pre>"
    line = f"{status['state'].capitalize()} at step {status.get('step', 0):,} of {status.get('total_steps', 0):,}."
    outcome = outcome_of(run_dir)
    failure = f"<pre>{escape(status['failure'])}</pre>" if status["failure"] else ""
    result = _result(outcome, checkpoint.facts.get("sizes", {}) if checkpoint else {})
    body = f"<p>{escape(line)} {escape(outcome.ending)}</p>{failure}{result}<main>{''.join(sections)}</main>{config}"
    return _document(run_dir.resolve().name, body)


def _curves_by_run(axes: Axes, points_by_run: Mapping[str, list[tuple[int, float]]]) -> None:
    for run, points in points_by_run.items():
        axes.plot(*zip(*points, strict=True), marker="o" if len(points) < 30 else "", label=run)
    axes.set_xlabel("step")
    axes.locator_params(axis="x", integer=True, nbins=6)
    axes.figure.legend(ncols=4, fontsize=9, frameon=False, loc="outside upper center")


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.4f}"
    return "" if value is None else str(value)


def comparison_page(title: str, runs: list[dict[str, Any]]) -> str:
    """`runs` are as `compare` gives them. Each has a column, and the first few have curves."""
    folders = [Path(run["run"]) for run in runs]
    names = [folder.name for folder in folders]
    if len(set(names)) < len(names):
        names = list(map(str, folders))
    rows = {}
    for key in dict.fromkeys(key for run in runs for key in run["settings"]):
        rows[key] = [json.dumps(run["settings"].get(key), ensure_ascii=False).strip('"') for run in runs]
    rows |= {"state": [run["state"] for run in runs], "step": [_cell(run["step"]) for run in runs]}
    all_scores = dict.fromkeys(name for run in runs for name in run["scores"])
    scores = [name for name in all_scores if not _is_repeated(name, all_scores)]
    trivial_scores = outcome_of(folders[0]).scores
    for name in scores:
        split, _, score = name.partition("_")
        values = [*(run["scores"].get(name) for run in runs), trivial_scores.get(f"{split}_{trivial.PREFIX}{score}")]
        rows[_score_label(name)] = list(map(_cell, values))
    table = _table("The settings that differ, and the scores", rows, [*names, f"trivial, for {names[0]}"])

    records = {name: read_metrics(folder) for name, folder in zip(names[:MOST_CURVES], folders, strict=False)}
    sections = []
    for name in scores:
        points = {run: found for run, own in records.items() if (found := _points(own, name))}
        if any(len(found) > 1 for found in points.values()):
            sections.append(_section(_heading(name), _curves_by_run, points))
    return _document(title, f'<div class="runs">{table}</div><main>{"".join(sections)}</main>')
