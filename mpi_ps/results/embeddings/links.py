"""Node vectors rank links by their dot products and the degrees of both ends.

Negative sampling leaves popularity out of the dot products, and makes them overconfident. So the two terms get
weights, which are fitted on other edges than those that are scored.
"""

import logging
from functools import cached_property, partial

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, chunks
from mpi_ps.data.prepared import Prepared
from mpi_ps.errors import DataError
from mpi_ps.kernels import native
from mpi_ps.models.scores import auc
from mpi_ps.results.embeddings.linked import Recommending
from mpi_ps.results.embeddings.lists import Lists
from mpi_ps.results.embeddings.search import Excluded, Ranker, arcs_from, leaving_out
from mpi_ps.results.embeddings.tables import RowNumbers
from mpi_ps.results.embeddings.vectors import dots
from mpi_ps.results.parts import collect_parts

log = logging.getLogger(__name__)

MAX_LINKS = 200_000  # More would not move the third decimal.
FEWEST_TO_FIT = 20


def _link_auc(links: Array, others: Array) -> float:
    scores = np.concatenate([links, others])
    is_link = np.arange(len(scores)) < len(links)
    return auc(scores, is_link)


def _fit(links: Array, others: Array) -> Array:
    """The weights of the dot product and the degrees, and the bias, in the log odds that a pair is a link."""
    from sklearn.linear_model import LogisticRegression  # A second to import, which only scoring should pay.

    features = np.concatenate([links, others])[:, :2]
    scale = np.maximum(features.std(axis=0), 1e-12)
    model = LogisticRegression().fit(features / scale, np.arange(len(features)) < len(links))
    return np.append(model.coef_[0] / scale, model.intercept_)


def _neighbours(graph: Prepared) -> tuple[Array, Array]:
    """Offsets and targets, whichever way an arc runs."""
    if not graph.facts["directed"]:
        return graph["offsets"], graph["targets"]
    from scipy import sparse  # A fifth of a second to import, which training should not pay.

    arcs = np.ones(graph.facts["arcs"], bool), graph["targets"], graph["offsets"]
    matrix = sparse.csr_array(arcs, (graph.facts["nodes"],) * 2)
    both = (matrix + matrix.T).sorted_indices()
    return both.indptr.astype(np.int64), both.indices.astype(np.int32)


class NodeEmbeddings(Recommending):
    _columns = "source", "target"
    _examples_are = "links"

    @cached_property
    def _table_pairs(self) -> list[tuple[str, str]]:
        """The dot products that are added up."""
        facts, graph = self.origin.facts, self.origin.graph
        pairs = list(zip(facts["vectors"], facts["contexts"], strict=True))
        return pairs if graph and graph.facts["directed"] else pairs + [pair[::-1] for pair in pairs]

    @cached_property
    def _log_degrees(self) -> Array:
        """Above that of a node with half the least degree, which those with none are given."""
        if self.origin.graph is None:
            return np.zeros(len(self))
        degrees = self._degrees()
        least = degrees[degrees > 0].min() / 2
        return np.log(np.maximum(degrees, least) / least)

    def _vectors(self, end: int, rows: RowNumbers) -> Array:
        return np.hstack([self._tables.take(pair[end], rows) for pair in self._table_pairs])

    def _features(self, pairs: Array) -> Array:
        """The dot product, the sum of the log degrees, and the cosine."""

        def of(part: slice) -> Array:
            u, v = pairs[part].T
            products = dots(self._vectors(0, u), self._vectors(1, v))
            return np.column_stack([products, self._log_degrees[u] + self._log_degrees[v], super_scores(pairs[part])])

        super_scores = super()._score_rows
        return np.concatenate(collect_parts(self._ranks, of, list(chunks(len(pairs), self.dim)), "scoring links"))

    def _with_others(self, links: Array) -> tuple[Array, Array]:
        """Some of the links, and as many random pairs that are not edges."""
        random, graph = rng.generator("links"), self.origin.graph
        nodes = graph.facts["nodes"] if graph else len(self)
        known = links.astype(np.int64) @ [len(self), 1]
        links = random.permutation(links)[:MAX_LINKS].astype(np.int64)
        others = random.integers(nodes, size=(4 * len(links) + 100, 2))
        if self.origin.facts.get("bipartite"):  # Two users would be no test.
            others = np.column_stack([random.choice(np.unique(end), len(others)) for end in links.T])
        free = (others[:, 0] != others[:, 1]) & ~np.isin(others @ [[len(self), 1], [1, len(self)]], known).any(axis=1)
        if graph:
            free &= native.look_up_pairs(graph["offsets"], graph["targets"], others, False) == 0
        if not free.any():
            raise DataError("nearly every pair of nodes is an edge, so there are no others to compare links with")
        return links, others[free][: len(links)]

    @property
    def _plain_weights(self) -> Array:
        """With no edges to fit on, what negative sampling implies."""
        return np.array(
            [1 / len(self._table_pairs), (1 + self.origin.config.get("model", {}).get("noise_power", 0)) / 2, 0]
        )

    def _weights_from(self, links: Array) -> Array | None:
        links = links[self._are_known(links) & ~self._are_seen(links)]
        return _fit(*map(self._features, self._with_others(links))) if len(links) >= FEWEST_TO_FIT else None

    def _edges_to_fit_on(self) -> Array:
        valid = self._split("valid")
        return valid if len(valid) or self.origin.graph is None else self._split("heldout")

    def _default_examples(self) -> Array:
        """Held-out edges that no validation has seen."""
        test, valid = self._split("test"), self._split("valid")
        held = self._split("heldout")[1::2] if self.origin.facts.get("validated_on_heldout") else self._split("heldout")
        return next(filter(len, [test, held]), valid)

    def _full_auc(self, examples: Array, links: Array, others: Array) -> float:
        spare, codes = self._edges_to_fit_on(), [[len(self), 1], [1, len(self)]]
        weights = self._weights_from(
            spare[~np.isin(spare @ np.array(codes), examples @ np.array(codes[0])).any(axis=1)]
        )
        if weights is None and min(len(links), len(others)) >= 2 * FEWEST_TO_FIT:  # Each half is fitted on the other.
            fits = [_fit(links[1 - half :: 2], others[1 - half :: 2])[:2] for half in range(2)]
            return float(
                np.mean([_link_auc(links[i::2, :2] @ fit, others[i::2, :2] @ fit) for i, fit in enumerate(fits)])
            )
        weights = self._plain_weights if weights is None else weights
        return _link_auc(links[:, :2] @ weights[:2], others[:, :2] @ weights[:2])

    @staticmethod
    def score_names(k: int) -> list[str]:
        return ["link_auc", "link_auc_cosine"]

    def measure(self, examples: Array, k: int = 20) -> dict[str, float]:
        """Areas under the ROC curve, of the links against random pairs that are not edges."""
        known = examples[self._are_known(examples)]
        links, others = map(self._features, self._with_others(known))
        return {
            "link_auc": self._full_auc(known, links, others),
            "link_auc_cosine": _link_auc(links[:, 2], others[:, 2]),
        }

    def measure_trivial(self, examples: Array, k: int = 20) -> dict[str, float]:
        """Of the product of the two degrees."""
        if self.origin.graph is None:
            return {}
        both = self._with_others(examples[self._are_known(examples)])
        # Rounded, so that equal products tie.
        links, others = (self._log_degrees[pairs].sum(axis=1).round(9) for pairs in both)
        return {"trivial_link_auc": _link_auc(links, others)}

    def _details(self, examples: Array) -> dict[str, float]:
        known = self._are_known(examples)
        if not known.all():
            log.warning(f"left out {(~known).sum():,} edges with a node that is not in the graph")
        links, others = self._with_others(examples[known])
        details: dict[str, float] = {}
        if self.origin.graph:
            common = partial(native.look_up_pairs, *_neighbours(self.origin.graph))
            details["link_auc_common_neighbours"] = _link_auc(common(links, True), common(others, True))
        elif "holdout" in self.origin.config.get("data", ()):
            log.warning(
                "without the prepared graph that the run was trained on, links are ranked without degrees, "
                "and those that were trained on cannot be left out"
            )
        return details | {"links": len(links)}

    @cached_property
    def _weights(self) -> Array:
        weights = self._weights_from(self._edges_to_fit_on())
        return self._plain_weights if weights is None else weights

    def prepare_to_score(self) -> None:
        _ = self._weights

    def _ends(self, end: int, rows: RowNumbers) -> Array:
        """Vectors whose dot product is the full score."""
        by_dot, by_degree, bias = self._weights
        own = by_degree * self._log_degrees[np.asarray(rows)] + bias / 2
        terms = [own, np.ones(len(own))][:: 1 - 2 * end]
        return np.column_stack([self._vectors(end, rows) * (1 if end else by_dot), *terms]).astype(np.float32)

    def _score_rows(self, rows: Array) -> Array:
        return dots(self._ends(0, rows[:, 0]), self._ends(1, rows[:, 1]))

    def recommendation_lists(self) -> Lists:
        graph = self._graph
        held = self.held()
        held = held if graph.facts["directed"] else np.concatenate([held, held[:, ::-1]])

        def linked(rows: Array) -> Excluded:
            (owners, arcs), own = arcs_from(graph, rows), held[np.isin(held[:, 0], rows)]
            targets = np.concatenate([graph["targets"][arcs], rows, own[:, 1]])
            return leaving_out(rows, np.concatenate([owners, rows, own[:, 0]]), targets)

        self.prepare_to_score()
        ranker = Ranker(
            self._tables, self._names[0], partial(self._ends, 0), partial(self._ends, 1), linked, self._ranks
        )
        return Lists(ranker, ("source", "target", "score"), self.ids, self.ids)
