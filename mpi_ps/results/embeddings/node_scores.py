"""Classifies nodes by their vectors: to score the vectors, and to label the other nodes."""

import logging
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from mpi_ps.base.arrays import Array, unit_length
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.attributes.reader import column_name
from mpi_ps.data.files.head import summary
from mpi_ps.data.files.paths import files_of
from mpi_ps.data.files.rows import main_spellings, shown
from mpi_ps.data.graph.labels import SPLITS, label_head
from mpi_ps.data.graph.settings import SIDES, ScoringSettings
from mpi_ps.errors import DataError
from mpi_ps.results.embeddings.vectors import NamedVectors
from mpi_ps.results.parts import collect_parts

log = logging.getLogger(__name__)

RANDOM_SPLITS = 5  # The scores are means over this many random splits of the nodes.
INVERSE_PENALTY = 10  # C, as in liblinear.
INVERSE_PENALTIES = (10, 1, 100)  # Validation nodes choose among these. The first wins a tie.
MIN_LABELLED_NODES = 4
MAX_LABELS = 10_000


@dataclass
class NodeLabels:
    nodes: list[str]
    labels: list[set[str]]
    splits: Array | None  # For each node "train", "valid", "test" or "", if the file fixes that.

    def rows_in(self, split: str) -> Array:
        """Without a fixed split, all nodes train."""
        if self.splits is None:
            return np.arange(len(self.nodes) if split == "train" else 0)
        return np.flatnonzero(self.splits == split)


def read_labels(
    path: str | Path, model: NamedVectors, settings: ScoringSettings, features: Collection[str] = ()
) -> NodeLabels:
    """Of the nodes that the model knows. An id may come again, with more labels. `features` names the model's."""
    paths = files_of(str(path))
    head, id_column, label_columns, split_column = label_head(paths, settings, model)
    log.info(summary(paths, head.notes()))
    for column in label_columns or ():
        if column_name(head.name(column)) in features:
            raise head.error(
                f"the model had {head.label(column)} as a feature, so it has seen these labels; "
                "train it with that column in data.ignore"
            )
    last_column = max([id_column, split_column or 0, *(label_columns or [])])
    padding = [""] * last_column  # For a line that ends early.

    labels: dict[str, set[str]] = {}
    splits: dict[str, str] = {}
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
                if split_column is not None:
                    split = SPLITS.get(fields[split_column].lower(), "")
                    if splits.setdefault(node, split) != split:
                        raise rows.error(row, f"{shown(node)} is in another split above; put each node in one")

    if len(labels) < MIN_LABELLED_NODES:
        advice = "each line should be an id and its labels"
        if model.ids[0].startswith(SIDES):
            advice += f", where an id starts with {SIDES[0]} or {SIDES[1]}"
        raise DataError(f"{path}: only {len(labels)} nodes of this run have labels; {advice}")
    if unknown:
        log.warning(f"{path}: left out {len(unknown):,} rows whose id is not in the graph, such as {unknown[0]}")
    spellings = main_spellings(sorted(set().union(*labels.values())))
    spelled = [{spellings[label] for label in names} for names in labels.values()]
    if split_column is None:
        return NodeLabels(list(labels), spelled, None)
    if "train" not in splits.values():
        raise head.error(f'no labelled node has "train" in {head.label(split_column)}; correct that, or set data.split')
    return NodeLabels(list(labels), spelled, np.array([splits[node] for node in labels]))


def _truth_of(labels: list[set[str]]) -> tuple[list[str], Array]:
    """The distinct labels, and [node, label]: whether the node has it."""
    from sklearn.preprocessing import MultiLabelBinarizer  # A second to import, which only scoring should pay.

    distinct = len(set().union(*labels))
    if not 2 <= distinct <= MAX_LABELS:
        raise DataError(f"{distinct:,} distinct labels; give from 2 to {MAX_LABELS:,}, after an id on each line")
    binarizer = MultiLabelBinarizer()
    truth = binarizer.fit_transform(labels).astype(bool)
    return binarizer.classes_.tolist(), truth


def _features_of(vectors: Array) -> Array:
    """The bias is a feature, and so is penalised as in liblinear, whose solver takes three times as long."""
    return np.column_stack([unit_length(vectors), np.ones(len(vectors), np.float32)])


def _fitted(features: Array, truth: Array, inverse_penalty: float) -> Any:
    """One-vs-rest logistic regression."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier

    regression = LogisticRegression(C=inverse_penalty, solver="newton-cg", fit_intercept=False)
    # A rare label may be absent from a split, and scikit-learn would warn of it.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        return OneVsRestClassifier(regression).fit(features, truth)


def _f1_scores(chances: Array, truth: Array, trained_truth: Array) -> dict[str, float]:
    """Each node is given as many labels as it has."""
    from sklearn.metrics import f1_score

    label_counts = truth.sum(axis=1)
    predicted = _likeliest(chances, label_counts)
    commonest = _likeliest(trained_truth.mean(axis=0, keepdims=True), label_counts)
    return {
        "micro_f1": float(f1_score(truth, predicted, average="micro", zero_division=0)),
        "macro_f1": float(f1_score(truth, predicted, average="macro", zero_division=0)),
        "trivial_micro_f1": float(f1_score(truth, commonest, average="micro", zero_division=0)),
    }


@dataclass
class NodeClassifier:
    regression: Any
    names: list[str]  # Of the labels.
    truth: Array  # Of all the labelled nodes.

    @classmethod
    def of(cls, vectors: Array, found: NodeLabels) -> "NodeClassifier":
        """It learns from the training nodes alone. Any validation nodes choose its penalty."""
        names, truth = _truth_of(found.labels)
        features = _features_of(vectors)
        train = found.rows_in("train")
        valid = found.rows_in("valid")
        if not len(valid):
            return cls(_fitted(features[train], truth[train], INVERSE_PENALTY), names, truth)

        def validation_score(regression: Any) -> float:
            return _f1_scores(regression.predict_proba(features[valid]), truth[valid], truth[train])["micro_f1"]

        candidates = [_fitted(features[train], truth[train], value) for value in INVERSE_PENALTIES]
        return cls(max(candidates, key=validation_score), names, truth)

    @property
    def has_one_label(self) -> bool:
        """Whether every node has."""
        return bool((self.truth.sum(axis=1) == 1).all())

    def chances(self, vectors: Array) -> Array:
        chances = self.regression.predict_proba(_features_of(vectors))
        return chances / chances.sum(axis=1, keepdims=True) if self.has_one_label else chances

    def predict(self, vectors: Array) -> tuple[Array, list[str], Array]:
        """Each vector's likeliest label, and others that are likelier than not: its place, the label, the chance."""
        chances = self.chances(vectors)
        is_predicted = _likeliest(chances, np.maximum(1, (chances > 0.5).sum(axis=1)))
        places, labels = np.nonzero(is_predicted)
        order = np.lexsort([-chances[is_predicted], places])
        return places[order], [self.names[label] for label in labels[order].tolist()], chances[is_predicted][order]


def score_fixed_split(vectors: Array, found: NodeLabels) -> dict[str, float]:
    test = found.rows_in("test")
    if not len(test):
        raise DataError('no labelled node is in the split "test"; add some, or set data.split = "none"')
    classifier = NodeClassifier.of(vectors, found)
    trained_truth = classifier.truth[found.rows_in("train")]
    scores = _f1_scores(classifier.chances(vectors[test]), classifier.truth[test], trained_truth)
    if classifier.has_one_label:
        scores = {"accuracy": scores["micro_f1"]} | scores
    if len(valid := found.rows_in("valid")):
        of_valid = _f1_scores(classifier.chances(vectors[valid]), classifier.truth[valid], trained_truth)
        scores["valid_micro_f1"] = of_valid["micro_f1"]
    return scores | {"labelled_nodes": len(found.nodes), "test_nodes": len(test)}


def classify_nodes(
    vectors: Array,
    labels: list[set[str]],
    train_share: float,
    ranks: Ranks | None = None,
) -> dict[str, float]:
    """The mean scores of some random splits."""
    _, truth = _truth_of(labels)
    features = _features_of(vectors)
    train_size = max(1, int(train_share * len(labels)))

    def score_split(seed: int) -> dict[str, float]:
        order = np.random.default_rng(seed).permutation(len(labels))
        train, test = np.split(order, [train_size])
        regression = _fitted(features[train], truth[train], INVERSE_PENALTY)
        return _f1_scores(regression.predict_proba(features[test]), truth[test], truth[train])

    splits = collect_parts(ranks or Ranks(), score_split, range(RANDOM_SPLITS), "classifying")
    means = {name: float(np.mean([scores[name] for scores in splits])) for name in splits[0]}
    return means | {"labelled_nodes": len(labels)}


def _likeliest(chances: Array, label_counts: Array) -> Array:
    """[node, label]: marks each node's `label_counts` likeliest labels. One row of chances may serve all nodes."""
    likeliest_first = (-chances).argsort(axis=1)
    positions = likeliest_first.argsort(axis=1)
    return positions < label_counts[:, None]
