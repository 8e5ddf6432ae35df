"""The next item against PyTorch, baskets and dense data against EASE, and new items against their genres."""

import argparse
import gzip
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from common import PEERS, SEEDS, Rows, Trial, evaluate, json_output, race, spread, train
from scipy import sparse

LIST_LENGTH = 20
BASKET_SIZE = 10
NEW_ITEMS = 250
LEAST_LIKED = 3  # Stars.
LEAST_BUYERS = 25  # Of a product in the grocery log. EASE inverts a matrix with a row for each.
EASE_PENALTIES = (300, 1000, 3000, 10_000)
COLUMNS = ["user", "item"]


def next_item(arguments: argparse.Namespace, scratch: Path) -> Rows:
    sequences = arguments.data / "sequences/beauty.txt.gz"
    attributes = arguments.data / "sequences/beauty.attributes.json.gz"
    described = json.loads(gzip.decompress(attributes.read_bytes()))
    lines = [f"{item},{'|'.join(map(str, tags))}\n" for item, tags in described.items()]
    (scratch / "items.csv").write_text("item,tags\n" + "".join(lines))
    settings = {"data.path": sequences, "data.items": scratch / "items.csv", "data.leave_one_out": "true"}

    def ours(seed: int) -> Trial:
        status = train("next-item", scratch / "run", 2, settings | {"run.seed": seed})
        scores = evaluate(scratch / "run")
        return Trial(status["process_seconds"], [scores["hit_rate_at_10"], scores["ndcg_at_10"]], status["rate"])

    def pytorch(seed: int) -> Trial:
        found = json_output([sys.executable, PEERS / "torch_histories.py", sequences, attributes, seed], 2)
        return Trial(found["train"], found["quality"])

    return race("hit rate / NDCG at 10", ".3f", "examples", {"mpi_ps": ours, "PyTorch": pytorch})


def _matrix(pairs: pd.DataFrame, users: pd.Index, items: pd.Index) -> sparse.csr_array:
    known = pairs[pairs.user.isin(users) & pairs.item.isin(items)]
    places = users.get_indexer(known.user), items.get_indexer(known.item)
    return sparse.csr_array((np.ones(len(known), np.float32), places), (len(users), len(items)))


def _recall(scores: np.ndarray, users: pd.Index, items: pd.Index, wanted: pd.DataFrame) -> float:
    """As `eval` does, it counts an unknown user or item as a miss."""
    lists = dict(zip(users, items.to_numpy()[np.argsort(-scores, axis=1)[:, :LIST_LENGTH]], strict=True))
    return float(np.mean([own.isin(lists.get(user, [])).mean() for user, own in wanted.groupby("user").item]))


def _ease(trained: pd.DataFrame, known: pd.DataFrame, wanted: pd.DataFrame) -> float:
    """EASE (Steck 2019), with the penalty that does best on the wanted pairs themselves."""
    items = pd.Index(trained.item.unique())
    users = pd.Index(known.user.unique())
    seen = _matrix(trained, pd.Index(trained.user.unique()), items)
    given = _matrix(known, users, items)
    products = (seen.T @ seen).toarray()
    recalls = []
    for penalty in EASE_PENALTIES:
        inverse = np.linalg.inv(products + penalty * np.eye(len(items), dtype=np.float32))
        scores = given @ (inverse / -inverse.diagonal())
        scores[given.nonzero()] = -np.inf
        recalls.append(_recall(scores, users, items, wanted))
    return max(recalls)


def _ours(scratch: Path, trained: pd.DataFrame, wanted: pd.DataFrame, settings: dict, *options: object) -> float:
    trained.to_csv(scratch / "train.csv", index=False)
    wanted.to_csv(scratch / "wanted.csv", index=False)
    train("recommend", scratch / "run", 2, settings | {"data.path": scratch / "train.csv"})
    return evaluate(scratch / "run", "--data", scratch / "wanted.csv", *options)[f"recall_at_{LIST_LENGTH}"]


def _liked_films(folder: Path) -> pd.DataFrame:
    ratings = pd.read_csv(folder / "ml-100k.inter", sep="\t", names=[*COLUMNS, "stars", "time"], header=0)
    return ratings.loc[ratings.stars >= LEAST_LIKED, COLUMNS]


def _baskets(folder: Path, scratch: Path, seed: int) -> tuple[float, float]:
    pairs = _liked_films(folder).sample(frac=1, random_state=seed)
    is_visitor = pairs.user % 5 == 0
    is_early = pairs.groupby("user").cumcount() < BASKET_SIZE
    trained = pairs[~is_visitor]
    baskets = pairs[is_visitor & is_early]
    wanted = pairs[is_visitor & ~is_early]
    baskets.to_csv(scratch / "baskets.csv", index=False)
    ours = _ours(scratch, trained, wanted, {"run.seed": seed}, "--baskets", scratch / "baskets.csv")
    return ours, _ease(trained, baskets, wanted)


def _new_films(folder: Path, scratch: Path, seed: int) -> tuple[float, float]:
    films = pd.read_csv(folder / "ml-100k.item", sep="\t", names=["item", "title", "year", "genres"], header=0)
    films = films.set_index("item")
    new = pd.Index(np.random.default_rng(0).permutation(films.index)[:NEW_ITEMS])
    pairs = _liked_films(folder)
    trained = pairs[~pairs.item.isin(new)]
    wanted = pairs[pairs.item.isin(new)]
    np.savetxt(scratch / "new.txt", new, "%d")
    settings = {"data.items": folder / "ml-100k.item", "data.ignore": "movie_title", "run.seed": seed}
    ours = _ours(scratch, trained, wanted, settings, "--allow-list", scratch / "new.txt")

    features = pd.concat([films.genres.str.get_dummies(" "), pd.get_dummies(films.year)], axis=1).astype(float)
    recalls = []
    for own in (features, features.div(np.linalg.norm(features, axis=1), axis=0)):
        means = own.loc[trained.item].groupby(trained.user.to_numpy()).mean()
        recalls.append(_recall((means @ own.loc[new].T).to_numpy(), means.index, new, wanted))
    return ours, max(recalls)


def _groceries(path: Path, scratch: Path) -> list[tuple[float, float]]:
    log = pd.read_parquet(path).rename(columns={"household_id": "user", "product_id": "item"})
    is_early = log.transaction_timestamp < log.transaction_timestamp.quantile(0.9)
    trained = log.loc[is_early, COLUMNS].drop_duplicates()
    trained = trained[trained.groupby("item").user.transform("size") >= LEAST_BUYERS]
    later = log.loc[~is_early & log.item.isin(trained.item), COLUMNS].drop_duplicates()
    wanted = later.merge(trained, how="left", indicator=True).query("_merge == 'left_only'")[COLUMNS]
    theirs = _ease(trained, trained, wanted)
    return [(_ours(scratch, trained, wanted, {"run.seed": seed}), theirs) for seed in SEEDS]


def shop_lists(arguments: argparse.Namespace, scratch: Path) -> Rows:
    folder = arguments.movielens
    tasks = [
        ("MovieLens, a basket of 10", "EASE", [_baskets(folder, scratch, seed) for seed in SEEDS]),
        ("MovieLens, 250 new films", "Genres and years", [_new_films(folder, scratch, seed) for seed in SEEDS]),
        ("Groceries, products new to a household", "EASE", _groceries(arguments.groceries, scratch)),
    ]
    yield "task", "recall@20 of mpi_ps", "peer", "its recall@20"
    for task, peer, recalls in tasks:
        ours, theirs = zip(*recalls, strict=True)
        yield task, spread(ours, ".4f"), peer, spread(theirs, ".4f")
