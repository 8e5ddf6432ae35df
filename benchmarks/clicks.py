"""Click models against Vowpal Wabbit and xLearn, a table with text columns, and a table of weights on two servers."""

import argparse
import json
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from common import PEERS, Rows, Trial, evaluate, output, race, train
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

TRAIN_ROWS, TEST_ROWS = 2_000_000, 200_000
# These settings are the best that were found on the last 100,000 training rows.
OURS = {"train.epochs": 3, "optimizer.lr": 0.05, "optimizer.summed_epsilon": 2.5}
OUR_FACTORS = {"train.epochs": 1, "optimizer.lr": 0.06, "data.valid_share": 0}
VOWPAL = ["-b", 20, "--learning_rate", 0.1]
XLEARN = {"lr": 0.05, "lambda": 0.00002, "epoch": 1, "init": 0.1}


def split_log(source: Path, scratch: Path, rows: int = TRAIN_ROWS, others: int = TEST_ROWS) -> tuple[Path, Path]:
    paths = scratch / f"train{source.suffix}", scratch / f"test{source.suffix}"
    with source.open("rb") as lines:
        header = [next(lines)] if source.suffix == ".csv" else []
        for path, count in zip(paths, [rows, others], strict=True):
            with path.open("wb") as out:
                out.writelines(header)
                out.writelines(islice(lines, count))
    return paths


def _scores(test: Path, predictions: Path) -> list[float]:
    labels, chances = [line[0] == "1" for line in test.open()], np.loadtxt(predictions)
    return [roc_auc_score(labels, chances), log_loss(labels, chances)]


def our_trial(kind: str, files: tuple[Path, Path], ranks: int, settings: dict, seed: int) -> Trial:
    run = files[0].with_name("run")
    status = train(kind, run, ranks, {"data.path": files[0], "run.seed": seed} | settings)
    scores = evaluate(run, "--data", files[1])
    return Trial(status["process_seconds"], [scores["auc"], scores["log_loss"]], status["rate"])


def _logistic(ranks: int, arguments: argparse.Namespace, scratch: Path) -> Rows:
    libsvm, table, (data, test) = (
        split_log(arguments.click_log.with_suffix(suffix), scratch) for suffix in (".libsvm", ".csv", ".vw")
    )
    vowpal, model = [arguments.peer_python, PEERS / "vowpal.py"], scratch / "model.vw"

    def theirs(seed: int) -> Trial:
        options = ["--loss_function", "logistic", "--link", "logistic", "--passes", 3, "-c", "-k", *VOWPAL]
        seconds = output([*vowpal, "-d", data, "-f", model, *options], ranks)[1]
        output([*vowpal, "-d", test, "-i", model, "-t", "-p", scratch / "chances"], 2)
        return Trial(seconds, _scores(test, scratch / "chances"))

    tools = {
        name: partial(our_trial, "logreg", files, ranks, OURS)
        for name, files in [("mpi_ps", libsvm), ("mpi_ps, from CSV", table)]
    }
    return race("AUC / log loss", ".3f", "examples", tools | {"Vowpal Wabbit": theirs})


def logistic_one_core(arguments: argparse.Namespace, scratch: Path) -> Rows:
    return _logistic(1, arguments, scratch)


def logistic(arguments: argparse.Namespace, scratch: Path) -> Rows:
    return _logistic(2, arguments, scratch)


def factors(arguments: argparse.Namespace, scratch: Path) -> Rows:
    libsvm, table = (split_log(arguments.click_log.with_suffix(suffix), scratch) for suffix in (".libsvm", ".csv"))
    xlearn, model = [arguments.peer_python, PEERS / "xlearn_fm.py"], scratch / "model.xl"

    def theirs(seed: int) -> Trial:
        (scratch / "train.libsvm.bin").unlink(missing_ok=True)  # Its cache.
        seconds = output([*xlearn, "train", libsvm[0], model, json.dumps(XLEARN)], 2)[1]
        output([*xlearn, "predict", libsvm[1], model, scratch / "chances"], 2)
        return Trial(seconds, _scores(libsvm[1], scratch / "chances"))

    tools = {
        "mpi_ps, 1 epoch": partial(our_trial, "fm", libsvm, 2, OUR_FACTORS),
        "mpi_ps, as shipped, from CSV": partial(our_trial, "fm", table, 2, {}),
        "xLearn": theirs,
    }
    return race("AUC / log loss", ".3f", "examples", tools)


def adult(arguments: argparse.Namespace, scratch: Path) -> Rows:
    files = split_log(arguments.data / "tables/adult.csv", scratch, 24_000)
    data, test = map(pd.read_csv, files)
    labels, test_labels = data.pop("income"), test.pop("income")
    text = [name for name in data if not pd.api.types.is_numeric_dtype(data[name])]
    columns = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), text), remainder=StandardScaler())
    chances = make_pipeline(columns, LogisticRegression(max_iter=1000)).fit(data, labels).predict_proba(test)[:, 1]
    yield "model", "AUC"
    yield from (
        (f"`{kind}.toml`", f"{our_trial(kind, files, 2, {}, 0).quality[0]:.3f}")
        for kind in ("logreg", "fm", "mlp", "deepfm")
    )
    yield "scikit-learn's logistic regression, with one-hot columns", f"{roc_auc_score(test_labels, chances):.3f}"


def two_servers(arguments: argparse.Namespace, scratch: Path) -> Rows:
    data, test = split_log(arguments.click_log.with_suffix(".csv"), scratch, 200_000, 20_000)
    settings = {"data.path": data, "data.valid": test, "data.hash_features": 10**8, "train.epochs": 1}
    yield "servers", "peak MB of the worker", "of each server", "validation AUC"
    for servers in (1, 2):
        status = train("logreg", scratch / "run", 1 + servers, settings | {"cluster.servers": servers})
        worker, *others = (f"{rank['peak_memory'] / 1e6:,.0f}" for rank in status["ranks"])
        yield servers, worker, ", ".join(others), f"{status['last']['valid_auc']:.3f}"
