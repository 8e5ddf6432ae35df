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
from mpi_ps.data.files.rows import main_spellings, shown
from mpi_ps.data.graph.labels import label_head
from mpi_ps.data.graph.settings import SIDES, ScoringSettings
from mpi_ps.errors import DataError
from mpi_ps.results.embeddings.vectors import NamedVectors, unit_length
from mpi_ps.results.parts import collect_parts

log = logging.getLogger(__name__)

SPLITS = 5  # The scores are means over this many random splits of the nodes.
INVERSE_PENALTY = 10  # C, as in liblinear.
MIN_LABELLED_NODES = 4
MAX_LABELS = 10_000


def read_labels(path: Path, model: NamedVectors, settings: ScoringSettings) -> dict[str, set[str]]:
    """The labels of each node that the model knows. An id may come again, with more labels."""
    paths = files_of(str(path))
    head, id_column, label_columns = label_head(paths, settings, model)
    log.info(summary(paths, head.notes()))
    last_column = max([id_column, *(label_columns or [])])
    padding = [""] * last_column  # For a line that ends early.

    labels: dict[str, set[str]] = {}
    unknown = []
    for rows in head.all_rows():
        for row in range(len(rows)):
            fields = rows.strings(row) + padding
            node = fields[id_column]
            if node not in model:
                if labels:  # Lines before the first labelled node may be a header.
                    unknown.append(f"{shown(node)} on line {rows.lines[row]}")
                continue
            cells = fields[1:] if label_columns is None else [fields[i] for i in label_columns]
            if any(cells):
                labels.setdefault(node, set()).update(filter(None, cells))

    if len(labels) < MIN_LABELLED_NODES:
        advice = "each line should be an id and its labels"
        if model.ids[0].startswith(SIDES):
            advice += f", where an id starts with {SIDES[0]} or {SIDES[1]}"
        raise DataError(f"{path}: only {len(labels)} nodes of this run have labels; {advice}")
    if unknown:
        log.warning(f"{path}: left out {len(unknown):,} rows whose id is not in the graph, such as {unknown[0]}")
    spellings = main_spellings(sorted(set().union(*labels.values())))
    return {node: {spellings[label] for label in names} for node, names in labels.items()}


def classify_nodes(
    vectors: Array,
    labels: list[set[str]],
    train_share: float,
    ranks: Ranks | None = None,
) -> dict[str, float]:
    """One-vs-rest logistic regression on unit vectors. It predicts as many labels as a node has."""
    from sklearn.linear_model import LogisticRegression  # A second to import, which only scoring should pay.
    from sklearn.metrics import f1_score
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import MultiLabelBinarizer

    distinct = len(set().union(*labels))
    if not 2 <= distinct <= MAX_LABELS:
        raise DataError(f"{distinct:,} distinct labels; give from 2 to {MAX_LABELS:,}, after an id on each line")
    truth = MultiLabelBinarizer().fit_transform(labels).astype(bool)
    # The bias is a feature, and so is penalised as in liblinear, whose solver takes three times as long.
    features = np.column_stack([unit_length(vectors), np.ones(len(vectors), np.float32)])
    regression = LogisticRegression(C=INVERSE_PENALTY, solver="newton-cg", fit_intercept=False)
    classifier = OneVsRestClassifier(regression)
    train_size = max(1, int(train_share * len(labels)))

    def score_split(seed: int) -> list[float]:
        order = np.random.default_rng(seed).permutation(len(labels))
        train, test = np.split(order, [train_size])
        # A rare label may be absent from a split, and scikit-learn would warn of it.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            classifier.fit(features[train], truth[train])
            chances = classifier.predict_proba(features[test])
        label_counts = truth[test].sum(axis=1)
        predicted = _likeliest(chances, label_counts)
        frequencies = truth[train].mean(axis=0, keepdims=True)
        commonest = _likeliest(frequencies, label_counts)
        return [
            f1_score(truth[test], predicted, average="micro", zero_division=0),
            f1_score(truth[test], predicted, average="macro", zero_division=0),
            f1_score(truth[test], commonest, average="micro", zero_division=0),
        ]

    scores = collect_parts(ranks or Ranks(), score_split, range(SPLITS), "classifying")
    micro, macro, trivial = np.mean(scores, axis=0).tolist()
    return {
        "micro_f1": micro,
        "macro_f1": macro,
        "trivial_micro_f1": trivial,
        "labelled_nodes": len(labels),
    }


def _likeliest(chances: Array, label_counts: Array) -> Array:
    """[node, label]: marks each node's `label_counts` likeliest labels. One row of chances may serve all nodes."""
    likeliest_first = (-chances).argsort(axis=1)
    positions = likeliest_first.argsort(axis=1)
    return positions < label_counts[:, None]
