"""Small tables with no key but the task and the label, against scikit-learn and against each other."""

import argparse
from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from common import SEEDS, Rows, evaluate, train
from orders import hand_parsed, orders
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import mpi_ps

TEST_ROWS = 10_000
Maker = Callable[[np.random.Generator, int], pd.DataFrame]


def _houses(random: np.random.Generator, rows: int) -> pd.DataFrame:
    """Prices near 300,000 that are linear in the columns. Two of those are nearly the same."""
    area = random.lognormal(4.7, 0.4, rows)
    plot = 3 * area + random.normal(0, 10, rows)
    age = random.uniform(0, 100, rows)
    district = random.integers(30, size=rows)
    price = 2000 * area + 200 * plot - 700 * age + 30_000 * np.sin(district) + random.normal(0, 20_000, rows)
    return pd.DataFrame({"area": area, "plot": plot, "age": age, "district": [f"d{d}" for d in district], "y": price})


def _curved(random: np.random.Generator, rows: int) -> pd.DataFrame:
    """Friedman's first function (1991), in millionths. Half of the columns are noise."""
    x = random.random((rows, 10))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    return pd.DataFrame(x).add_prefix("x").assign(y=1e-6 * (y + random.normal(size=rows)))


def _rare_clicks(random: np.random.Generator, rows: int) -> pd.DataFrame:
    site, ad, hour = random.integers([200, 50, 24], size=(rows, 3)).T
    chance = expit(-7.3 + np.sin(site) + 0.7 * np.cos(ad))
    table = pd.DataFrame({"site": [f"s{s}" for s in site], "ad": [f"a{a}" for a in ad], "hour": hour})
    return table.assign(y=(random.random(rows) < chance).astype(int))


def _churn(random: np.random.Generator, rows: int) -> pd.DataFrame:
    months, plan, region = random.integers([72, 4, 40], size=(rows, 3)).T
    charges = random.normal(65, 25, rows)
    chance = expit(-0.04 * months + 0.015 * charges - 0.5 * plan + 0.3 * np.sin(region))
    categories = {"plan": [f"p{p}" for p in plan], "region": [f"r{r}" for r in region]}
    table = pd.DataFrame({"months": months, "charges": charges, **categories})
    return table.assign(y=(random.random(rows) < chance).astype(int))


def _split(make: Maker, rows: int, test_rows: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = make(np.random.default_rng(seed), rows + test_rows)
    return table[:rows], table[rows:]


def _diabetes(seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = load_diabetes(as_frame=True, scaled=False).frame.rename(columns={"target": "y"})
    table = table.sample(frac=1, random_state=seed)
    return table[:300], table[300:]


def _scores(kind: str, tables: tuple[pd.DataFrame, pd.DataFrame], task: str, scratch: Path) -> dict[str, float]:
    files = scratch / "train.csv", scratch / "test.csv"
    for table, path in zip(tables, files, strict=True):
        table.to_csv(path, index=False)
    train(kind, scratch / "run", 2, {"data.path": files[0], "data.label": "y", "data.task": task})
    return evaluate(scratch / "run", "--data", files[1])


def _ridge_rmse(data: pd.DataFrame, test: pd.DataFrame) -> float:
    text = [name for name in data if not pd.api.types.is_numeric_dtype(data[name])]
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((one_hot, text), remainder=StandardScaler())
    ridge = make_pipeline(columns, RidgeCV(np.logspace(-4, 4, 33))).fit(data.drop(columns="y"), data["y"])
    return root_mean_squared_error(test["y"], ridge.predict(test.drop(columns="y")))


def regression(arguments: argparse.Namespace, scratch: Path) -> Rows:
    kinds = "logreg", "fm", "mlp"
    cases = {
        (name, rows): [_split(make, rows, TEST_ROWS, seed) for seed in SEEDS]
        for (name, make), rows in product({"Linear": _houses, "Curved": _curved}.items(), (400, 40_000))
    }
    cases["Diabetes", 300] = [_diabetes(seed) for seed in SEEDS]
    yield "table", "rows", "RMSE of ridge regression", *(f"`{kind}.toml`" for kind in kinds)
    for (name, rows), splits in cases.items():
        ridge = np.array([_ridge_rmse(*tables) for tables in splits])
        ours = [[_scores(kind, tables, "regression", scratch)["rmse"] for tables in splits] for kind in kinds]
        yield name, f"{rows:,}", f"{np.median(ridge):.3g}", *(f"{np.median(own / ridge):.3f}x" for own in ours)


def calibration(arguments: argparse.Namespace, scratch: Path) -> Rows:
    yield "table", "rows", "share of positives", "model", "mean chance", "log loss", "trivial log loss"
    cases = [("Rare clicks", _rare_clicks, 40_000), ("Churn", _churn, 5000)]
    for (name, make, rows), kind in product(cases, ("logreg", "fm")):
        found = []
        for seed in SEEDS:
            data, test = _split(make, rows, 20 * TEST_ROWS, seed)
            scores = _scores(kind, (data, test), "classification", scratch)
            chance = mpi_ps.load(scratch / "run").predict(test)[:, 1].mean()
            found.append([test["y"].mean(), chance, scores["log_loss"], scores["trivial_loss"]])
        share, *others = (f"{value:.3g}" for value in np.median(found, axis=0))
        yield name, f"{rows:,}", share, f"`{kind}.toml`", *others


def typed_columns(arguments: argparse.Namespace, scratch: Path) -> Rows:
    yield "rows", "`logreg.toml`", "scikit-learn, on columns parsed by hand"
    for rows in (2000, 50_000):
        found = []
        for seed in SEEDS:
            data, test = _split(orders, rows, 5 * TEST_ROWS, seed)
            data, test = (table.rename(columns={"returned": "y"}) for table in (data, test))
            x = hand_parsed(pd.concat([data, test]))
            peer = LogisticRegression(max_iter=1000).fit(x[:rows], data["y"])
            ours = _scores("logreg", (data, test), "classification", scratch)["auc"]
            found.append([ours, roc_auc_score(test["y"], peer.decision_function(x[rows:]))])
        yield f"{rows:,}", *(f"{auc:.3f}" for auc in np.median(found, axis=0))
