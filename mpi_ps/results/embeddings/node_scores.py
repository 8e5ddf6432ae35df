"""Scores node vectors by classifying labelled nodes."""

import logging
import warnings
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.files.head import summary
from mpi_ps.data.files.paths import files_of
from mpi_ps.data.files.rows import shown, warn_of_lookalikes
from mpi_ps.data.graph.labels import label_head
from mpi_ps.data.graph.settings import SIDES, ScoringSettings
from mpi_ps.errors import DataError
from mpi_ps.results.embeddings.vectors import NamedVectors, unit_length
from mpi_ps.results.parts import collect_parts

log = logging.getLogger(__name__)

SPLITS = 5
INVERSE_PENALTY = 10  # C, as in liblinear.
MAX_LABELS = 10_000


def read_labels(path: Path, model: NamedVectors, settings: ScoringSettings) -> dict[str, set[str]]:
    """An id may come again, with more labels."""
    head, key, columns = label_head(paths := files_of(str(path)), settings, model)
    log.info(summary(paths, head.notes()))
    labels, unknown = dict[str, set[str]](), []
    for rows in head.all_rows():
        for row in range(len(rows)):
            fields = rows.strings(row) + [""] * max([key, *(columns or ())])
            own = fields[1:] if columns is None else [fields[i] for i in columns]
            if fields[key] not in model:
                unknown += [f"{shown(fields[key])} on line {rows.lines[row]}"] * bool(labels)
            elif any(own):
                labels.setdefault(fields[key], set()).update(filter(None, own))
    if len(labels) < 4:
        sides = f", where an id starts with {SIDES[0]} or {SIDES[1]}" * model.ids[0].startswith(SIDES)
        raise DataError(
            f"{path}: only {len(labels)} nodes of this run have labels; each line should be an id and its labels{sides}"
        )
    warn_of_lookalikes(set().union(*labels.values()), path)
    if unknown:
        log.warning(f"{path}: left out {len(unknown):,} rows whose id is not in the graph, such as {unknown[0]}")
    return labels


def _likeliest(chances: Array, label_counts: Array) -> Array:
    """[node, label]: whether it is among the node's so many likeliest. One row of chances serves every node."""
    places = (-chances).argsort(axis=1).argsort(axis=1)
    return places < label_counts[:, None]


def classify_nodes(
    vectors: Array, labels: list[set[str]], train_share: float, ranks: Ranks | None = None
) -> dict[str, float]:
    """One-vs-rest logistic regression on unit vectors, predicting as many labels as a node has."""
    from sklearn.linear_model import LogisticRegression  # A second to import, which only scoring should pay.
    from sklearn.metrics import f1_score
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import MultiLabelBinarizer

    if not 2 <= (classes := len(set().union(*labels))) <= MAX_LABELS:
        raise DataError(f"{classes:,} distinct labels; give from 2 to {MAX_LABELS:,}, after an id on each line")
    truth = MultiLabelBinarizer().fit_transform(labels).astype(bool)
    # The bias is a feature, and so is penalised as in liblinear, whose own solver takes three times as long.
    features = np.column_stack([unit_length(vectors), np.ones(len(vectors), np.float32)])
    classifier = OneVsRestClassifier(LogisticRegression(C=INVERSE_PENALTY, solver="newton-cg", fit_intercept=False))

    def score(seed: int) -> list[float]:
        order = np.random.default_rng(seed).permutation(len(labels))
        train, test = np.split(order, [max(1, int(train_share * len(labels)))])
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # A rare label may be absent from a split.
            chances = classifier.fit(features[train], truth[train]).predict_proba(features[test])
        label_counts = truth[test].sum(axis=1)
        predicted = _likeliest(chances, label_counts)
        commonest = _likeliest(truth[train].mean(axis=0, keepdims=True), label_counts)
        return [
            f1_score(truth[test], predicted, average="micro", zero_division=0),
            f1_score(truth[test], predicted, average="macro", zero_division=0),
            f1_score(truth[test], commonest, average="micro", zero_division=0),
        ]

    scores = collect_parts((ranks or Ranks()), score, range(SPLITS), "classifying")
    micro, macro, trivial = np.mean(scores, axis=0).tolist()
    return {"micro_f1": micro, "macro_f1": macro, "trivial_micro_f1": trivial, "labelled_nodes": len(labels)}
