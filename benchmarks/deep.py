"""The deep click model against PyTorch and LightGBM, between nodes, on servers, day by day, and when serving."""

import argparse
import json
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
from clicks import our_trial, split_log
from common import MPI_PS, PEERS, SEEDS, Rows, Trial, evaluate, json_output, output, race, spread, train
from network import across, two_nodes
from nodes import GIGABITS, steps_per_second
from scipy.special import expit
from sklearn.datasets import load_svmlight_files
from sklearn.metrics import log_loss, roc_auc_score

import mpi_ps

LAYER_WEIGHTS = 26 * 16 * 256 + 256 * 128 + 128
MATRIX_RATE = """
import time, numpy, threadpoolctl
threadpoolctl.threadpool_limits(1)
a = numpy.ones((2000, 2000), numpy.float32)
a @ a
start = time.perf_counter()
for _ in range(20):
    a @ a
print(20 * 2 * 2000**3 / (time.perf_counter() - start))
"""
TIMED_STEPS = 300
DAYS, DAY_ROWS = 10, 200_000


def _on_each_core(work: Callable[[int], float]) -> float:
    """The sum of two rates that are measured at the same time."""
    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(work, range(2)))


def deep_clicks(arguments: argparse.Namespace, scratch: Path) -> Rows:
    files = split_log(arguments.click_log.with_suffix(".csv"), scratch)
    shares = []

    def ours(seed: int) -> Trial:
        trial = our_trial("deepfm", files, 2, {}, seed)
        matrix_rate = _on_each_core(lambda core: float(output([sys.executable, "-c", MATRIX_RATE], 1, core)[0]))
        shares.append(6 * LAYER_WEIGHTS * (trial.rate or 0) / matrix_rate)
        return trial

    def theirs(seed: int) -> Trial:
        started = time.time()
        found = json_output([arguments.peer_python, PEERS / "torch_fields.py", *files, "click", seed], 2)
        return Trial(found["trained_at"] - started, found["scores"], found["rate"])

    headings, first, second = race("AUC / log loss", ".3f", "examples", {"mpi_ps": ours, "PyTorch": theirs})
    yield *headings, "share of the cores' matrix rate"
    yield *first, spread(shares, ".0%")
    yield *second, ""


def deep_nodes(arguments: argparse.Namespace, scratch: Path) -> Rows:
    data, test = split_log(arguments.click_log.with_suffix(".csv"), scratch)
    run = scratch / "run"
    whole = {"data.path": data}
    short = whole | {"run.stop_at_step": TIMED_STEPS}
    local = {"cluster.consistency": "local", "cluster.local_steps": 32}
    apart = {"cluster.ranks_per_node": 1}

    def on_cores(ranks: int, more: dict[str, Any], folder: Path = run, first_core: int = 0) -> float:
        return steps_per_second(train("deepfm", folder, ranks, short | more, True, first_core))

    def over_tcp(more: dict[str, Any]) -> float:
        across("deepfm", run, short | more, GIGABITS)
        return steps_per_second(json.loads((run / "status.json").read_text()))

    def auc(more: dict[str, Any]) -> str:
        train("deepfm", run, 2, whole | apart | more, keep_data=True)
        return f"{evaluate(run, '--data', test)['auc']:.3f}"

    exact_auc = auc({})
    shutil.copytree(run / "prepared", scratch / "other/prepared")
    folders = [run, scratch / "other"]
    layouts = {
        "One rank": (partial(on_cores, 1, {}), exact_auc),
        "Two jobs of one rank, together": (
            partial(_on_each_core, lambda core: on_cores(1, {}, folders[core], core)),
            "",
        ),
        "2 ranks of a node": (partial(on_cores, 2, {}), exact_auc),
        "2 nodes": (partial(on_cores, 2, apart), exact_auc),
        f"2 nodes, {GIGABITS} Gbit/s": (partial(over_tcp, {}), exact_auc),
        f"2 nodes, {GIGABITS} Gbit/s, `local` with 32 steps": (partial(over_tcp, local), auc(local)),
    }
    with two_nodes():
        turns = [{name: measure() for name, (measure, _) in layouts.items()} for _ in SEEDS]
    alone = median(turn["One rank"] for turn in turns)
    yield "layout", "steps a second", "against one rank", "AUC of the whole run"
    for name, (_, score) in layouts.items():
        rates = [turn[name] for turn in turns]
        yield name, spread(rates, ".0f"), f"{median(rates) / alone:.2f}x", score if "2 nodes" in name else ""


def frappe(arguments: argparse.Namespace, scratch: Path) -> Rows:
    from lightgbm import LGBMClassifier, early_stopping

    files = tuple(Path(shutil.copy(arguments.frappe / f"{name}.libsvm", scratch)) for name in ("valid", "test"))
    x, y, test_x, test_y = load_svmlight_files(files, zero_based=True)
    ids, test_ids = (rows.indices.reshape(rows.shape[0], -1) for rows in (x, test_x))

    def boosted(seed: int) -> list[float]:
        is_held = np.random.default_rng(seed).random(len(y)) < 0.04
        model = LGBMClassifier(n_estimators=5000, learning_rate=0.05, num_leaves=127, min_data_per_group=10, verbose=-1)
        stopping = {"eval_set": [(ids[is_held], y[is_held])], "callbacks": [early_stopping(50, verbose=False)]}
        model.fit(ids[~is_held], y[~is_held], categorical_feature=list(range(ids.shape[1])), **stopping)
        chances = model.predict_proba(test_ids)[:, 1]
        return [roc_auc_score(test_y, chances), log_loss(test_y, chances)]

    scores = {
        f"`{kind}.toml`": [our_trial(kind, files, 2, {}, seed).quality for seed in SEEDS] for kind in ("deepfm", "fm")
    }
    scores["LightGBM"] = [boosted(seed) for seed in SEEDS]
    yield "model", "AUC", "log loss"
    for name, by_seed in scores.items():
        yield name, *(spread(values, ".3f") for values in zip(*by_seed, strict=True))


def deep_servers(arguments: argparse.Namespace, scratch: Path) -> Rows:
    data, test = split_log(arguments.click_log.with_suffix(".csv"), scratch, 200_000, 20_000)
    settings = {"data.path": data, "data.valid": test, "data.hash_features": 15 * 10**6, "train.epochs": 1}
    statuses = [train("deepfm", scratch / "run", 3, settings | {"cluster.servers": 2}) for _ in SEEDS]
    by_rank = zip(*([rank["peak_memory"] / 1e6 for rank in status["ranks"]] for status in statuses), strict=True)
    worker, *servers = (f"{median(peaks):,.0f}" for peaks in by_rank)
    yield "peak MB of the worker", "of each server", "validation AUC"
    yield worker, ", ".join(servers), f"{statuses[0]['last']['valid_auc']:.3f}"


def write_days(folder: Path, seed: int) -> list[Path]:
    """Each day a twentieth of every field's values, common and rare alike, give way to new ones. One more day tests."""
    fields, values = 12, 5000
    random = np.random.default_rng(seed)
    ids = np.arange(fields * values).reshape(fields, values)
    linear = random.normal(0, 0.3, 2 * ids.size)
    factors = random.normal(0, 0.3, (2 * ids.size, 4))
    paths = []
    for day in range(DAYS + 1):
        is_replaced = random.random(ids.shape) < (0.05 if day < DAYS else 0)
        ids[is_replaced] = ids.max() + 1 + np.arange(is_replaced.sum())
        rows = ids[np.arange(fields), random.zipf(1.2, (DAY_ROWS, fields)) % values]
        pairs = (np.square(factors[rows].sum(axis=1)) - np.square(factors[rows]).sum(axis=1)).sum(axis=1) / 2
        table = pd.DataFrame(rows).map("v{:x}".format).add_prefix("c")
        table["time"] = pd.to_datetime((20_000 + day + random.random(DAY_ROWS)) * 86_400, unit="s").floor("s")
        table["click"] = (random.random(DAY_ROWS) < expit(linear[rows].sum(axis=1) + pairs - 1.5)).astype(int)
        paths.append(folder / f"day-{day}.csv")
        table.to_csv(paths[-1], index=False)
    return paths


def day_by_day(arguments: argparse.Namespace, scratch: Path) -> Rows:
    once = {"train.epochs": 1, "data.valid_share": 0}
    scores: dict[str, list[list[float]]] = {"deepfm": [], "fm": [], "logreg": []}
    for seed in SEEDS:
        *days, test = write_days(scratch, seed)
        for kind, found in scores.items():
            train(kind, scratch / "all", 2, once | {"data.path": json.dumps(list(map(str, days)))})
            source = {}
            for day in days:
                train(kind, scratch / day.stem, 2, once | source | {"data.path": day})
                source = {"model.init_from": scratch / day.stem}
            found.append([evaluate(scratch / run, "--data", test)["auc"] for run in (days[-1].stem, "all")])
    yield "model", "day by day", "one pass over all", "difference"
    for kind, found in scores.items():
        daily, together = np.array(found).T
        yield f"`{kind}.toml`", f"{median(daily):.3f}", f"{median(together):.3f}", spread(daily - together, "+.4f")


def _milliseconds(call: Callable[[Any], Any], rows: list[Any]) -> str:
    call(rows[0])
    means = []
    for _ in SEEDS:
        start = time.perf_counter()
        for row in rows:
            call(row)
        means.append(1e3 * (time.perf_counter() - start) / len(rows))
    return f"{median(means):.2f}"


def serving(arguments: argparse.Namespace, scratch: Path) -> Rows:
    import onnxruntime

    tables = {
        "Adult": (arguments.data / "tables/adult.csv", 24_000),
        "Clicks": (arguments.click_log.with_suffix(".csv"), 200_000),
    }
    yield "table", "model", "ms for a dict", "for a DataFrame", "with ONNX Runtime", "its largest difference"
    for name, (source, rows) in tables.items():
        data, test = split_log(source, scratch, rows, 2000)
        frame = pd.read_csv(test, keep_default_na=False)
        for kind in ("logreg", "fm", "mlp", "deepfm"):
            train(kind, scratch / "run", 2, {"data.path": data, "train.epochs": 1})
            output([*MPI_PS, "export", scratch / "run", scratch / "model.onnx"], 2)
            model = mpi_ps.load(scratch / "run")
            session = onnxruntime.InferenceSession(scratch / "model.onnx")
            types = {given.name: object if "string" in given.type else np.float64 for given in session.get_inputs()}
            feed = {column: frame[column].to_numpy(dtype) for column, dtype in types.items()}
            feeds = [{column: cells[i : i + 1] for column, cells in feed.items()} for i in range(300)]
            yield (
                name,
                f"`{kind}`",
                _milliseconds(model.predict, frame[:300].to_dict("records")),
                _milliseconds(model.predict, [frame[i : i + 1] for i in range(300)]),
                _milliseconds(partial(session.run, None), feeds),
                f"{np.abs(session.run(None, feed)[0] - model.predict(frame)).max():.0e}",
            )
