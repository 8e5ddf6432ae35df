"""Scores node vectors: classification of labelled nodes, and prediction of held-out links."""

import logging
import warnings
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.files.head import summary
from mpi_ps.data.files.paths import MANIFEST, files_of
from mpi_ps.data.files.rows import name_spans, shown, warn_of_lookalikes
from mpi_ps.data.graph.adjacency import arcs
from mpi_ps.data.graph.labels import label_head
from mpi_ps.data.graph.readers import edge_reader
from mpi_ps.data.graph.settings import SIDES, GraphSettings, ScoringSettings
from mpi_ps.data.prepared import Prepared, join_names, open_prepared
from mpi_ps.errors import DataError
from mpi_ps.kernels import native
from mpi_ps.results.embeddings.vectors import Embeddings, unit_length

log = logging.getLogger(__name__)

SPLITS = 5
INVERSE_PENALTY = 10  # C, as in liblinear.
MAX_LABELS = 10_000
MAX_LINKS = 200_000  # More would not move the third decimal.


def read_labels(path: Path, model: Embeddings, settings: ScoringSettings) -> dict[str, set[str]]:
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


def classify_nodes(vectors: Array, labels: list[set[str]], train_share: float) -> dict[str, float]:
    """One-vs-rest logistic regression on unit vectors, predicting as many labels as a node has."""
    from sklearn.linear_model import LogisticRegression  # A second to import, which only scoring should pay.
    from sklearn.metrics import f1_score
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import MultiLabelBinarizer

    if not 2 <= (classes := len(set().union(*labels))) <= MAX_LABELS:
        raise DataError(f"{classes:,} distinct labels; give from 2 to {MAX_LABELS:,}, after an id on each line")
    truth = MultiLabelBinarizer().fit_transform(labels).astype(bool)
    # The bias is a feature, and so is penalised as in liblinear, whose own solver takes three times as long.
    features, scores = np.column_stack([unit_length(vectors), np.ones(len(vectors), np.float32)]), []
    classifier = OneVsRestClassifier(LogisticRegression(C=INVERSE_PENALTY, solver="newton-cg", fit_intercept=False))
    for seed in range(SPLITS):
        order = np.random.default_rng(seed).permutation(len(labels))
        train, test = np.split(order, [max(1, int(train_share * len(labels)))])
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # A rare label may be absent from a split.
            chances = classifier.fit(features[train], truth[train]).predict_proba(features[test])
        predicted = (-chances).argsort(axis=1).argsort(axis=1) < truth[test].sum(axis=1, keepdims=True)
        scores.append([f1_score(truth[test], predicted, average=mean, zero_division=0) for mean in ("micro", "macro")])
    micro, macro = np.mean(scores, axis=0).tolist()
    return {"micro_f1": micro, "macro_f1": macro, "labelled_nodes": len(labels)}


def training_graph(checkpoint: Checkpoint) -> Prepared | None:
    folders = [path.parent for path in checkpoint.folder.parents[1].glob(f"prepared/graph-*/{MANIFEST}")]
    folders += [path.parent for path in Path(str(checkpoint.config["data"]["path"])).glob(MANIFEST)]
    graphs = (open_prepared(folder, "graph") for folder in folders)
    return next((graph for graph in graphs if graph.fingerprint in checkpoint.identity.values()), None)


def read_links(settings: GraphSettings, model: Embeddings, tagged: bool) -> Array:
    """`tagged` says that the run's ids start with the name of their side."""
    reader, names, ids = (
        edge_reader(paths := files_of(settings.path), settings),
        native.NameTable(),
        join_names(model.ids),
    )
    log.info(summary(paths, reader.notes()))
    names.number(ids, name_spans(ids), True)
    parts = (part for piece in reader.head.pieces() for part in reader.parts(piece))
    if tagged and not reader.head.body[0][0].startswith(SIDES):
        parts = (part.tagged(reader.users or 0) for part in parts)
    links = np.concatenate([part.edges(names.number(part.text, part.spans, False)) for part in parts])
    known = (links >= 0).all(axis=1)
    if not known.all():
        log.warning(f"{settings.path}: left out {(~known).sum():,} edges with a node that is not in the graph")
    return links[known]


def predict_links(checkpoint: Checkpoint, model: Embeddings, links: Array, graph: Prepared | None) -> dict[str, float]:
    """The area under the ROC curve of the links against as many random pairs that are not edges."""
    from sklearn.metrics import roc_auc_score

    if not len(links):
        raise DataError("no held-out edge joins two nodes of this run; check the file, or raise data.holdout")
    random, nodes = rng.generator("links"), len(model)
    known = links.astype(np.int64) @ [nodes, 1]
    links = random.permutation(links)[:MAX_LINKS]
    others = random.integers(nodes, size=(4 * len(links) + 100, 2))
    if checkpoint.facts.get("bipartite"):  # Two users would be no test.
        others = np.column_stack([random.choice(np.unique(end), len(others)) for end in links.T]).astype(np.int64)
    codes, reverse = others @ [nodes, 1], others @ [1, nodes]
    free = (others[:, 0] != others[:, 1]) & ~np.isin(codes, known) & ~np.isin(reverse, known)
    for pairs, _ in arcs(graph) if graph else ():
        free &= ~np.isin(codes, pairs.astype(np.int64) @ [nodes, 1])
    if not free.any():
        raise DataError("nearly every pair of nodes is an edge, so there are no others to compare links with")
    u, v = np.concatenate([links, others[free][: len(links)]]).T
    dots = np.zeros(len(u))
    for source, target in zip(checkpoint.facts["vectors"], checkpoint.facts["contexts"], strict=True):
        vectors, contexts = checkpoint.read(source), checkpoint.read(target)
        for a, b in [(u, v)] if graph and graph.facts["directed"] else [(u, v), (v, u)]:
            dots += np.einsum("ij,ij->i", vectors[a], contexts[b])
    cosines = np.einsum("ij,ij->i", unit_length(model.vectors[u]), unit_length(model.vectors[v]))
    auc, cosine_auc = (float(roc_auc_score(np.arange(len(u)) < len(links), scores)) for scores in (dots, cosines))
    return {"link_auc": auc, "link_auc_cosine": cosine_auc, "links": len(links)}
