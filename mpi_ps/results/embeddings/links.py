"""Node vectors rank links by their dot products and the degrees of both ends.

Negative sampling leaves popularity out of the dot products, and makes them overconfident. So the two terms get
weights, which are fitted on other edges than those that are scored.
"""

import logging
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, chunks, unit_length
from mpi_ps.base.raw_config import Overrides
from mpi_ps.data.files.rows import name_spans
from mpi_ps.data.graph.arcs import pack
from mpi_ps.data.graph.examples import numbered_with_new
from mpi_ps.data.prepared import Prepared
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.kernels import native
from mpi_ps.models.scores import auc
from mpi_ps.results.embeddings.linked import Recommending
from mpi_ps.results.embeddings.lists import RankedLists
from mpi_ps.results.embeddings.newcomers import from_neighbours
from mpi_ps.results.embeddings.search import Exclusions, Ranker, arcs_from, exclude_by_key, exclude_itself
from mpi_ps.results.embeddings.tables import RowNumbers
from mpi_ps.results.embeddings.vectors import dots
from mpi_ps.results.parts import collect_parts

log = logging.getLogger(__name__)

MAX_LINKS = 200_000  # More would not move the third decimal.
FEWEST_TO_FIT = 20
SMOOTHED_WEIGHT = 7  # Smoothed vectors have the length 1. Fits on held-out edges give their product about this.
MIN_DEVIATION = 1e-12  # A constant feature is divided by this.
TIE_DECIMALS = 9  # Sums of log degrees are rounded, so that equal products of degrees tie.

# Some random pairs turn out to be edges, so more are drawn than are needed.
DRAWS_PER_LINK = 4
EXTRA_DRAWS = 100

# The features of a pair are its dot product, the sum of its log degrees, and its cosine.
# The weights of the link score are one for each of the first two, and a bias.
WEIGHTED = slice(0, 2)
COSINE = 2

# What `native.look_up_pairs` does with each pair.
FIND_ARCS = False
COUNT_COMMON_TARGETS = True


def _link_auc(link_scores: Array, non_link_scores: Array) -> float:
    scores = np.concatenate([link_scores, non_link_scores])
    is_link = np.arange(len(scores)) < len(link_scores)
    return auc(scores, is_link)


def _weighted_auc(link_features: Array, non_link_features: Array, weights: Array) -> float:
    """The AUC of the link score. The bias does not change it."""
    link_scores = link_features[:, WEIGHTED] @ weights[WEIGHTED]
    non_link_scores = non_link_features[:, WEIGHTED] @ weights[WEIGHTED]
    return _link_auc(link_scores, non_link_scores)


def _fit_weights(link_features: Array, non_link_features: Array) -> Array:
    """The weights that make the link score the log odds that a pair is a link."""
    from sklearn.linear_model import LogisticRegression  # A second to import, which only scoring should pay.

    features = np.concatenate([link_features, non_link_features])[:, WEIGHTED]
    is_link = np.arange(len(features)) < len(link_features)
    deviations = np.maximum(features.std(axis=0), MIN_DEVIATION)
    regression = LogisticRegression().fit(features / deviations, is_link)
    return np.append(regression.coef_[0] / deviations, regression.intercept_)


def _cross_validated_auc(link_features: Array, non_link_features: Array) -> float:
    """The mean AUC of the even and the odd pairs. Each half is scored with weights that are fitted on the other."""
    even = slice(0, None, 2)
    odd = slice(1, None, 2)
    aucs = []
    for scored, fitted in [(even, odd), (odd, even)]:
        weights = _fit_weights(link_features[fitted], non_link_features[fitted])
        aucs.append(_weighted_auc(link_features[scored], non_link_features[scored], weights))
    return float(np.mean(aucs))


def _are_among(pairs: Array, links: Array) -> Array:
    """Marks the pairs that are one of the links, in either direction."""
    sources, targets = pairs.T
    both_ways = np.column_stack([pack(sources, targets), pack(targets, sources)])
    forward, backward = np.isin(both_ways, pack(links[:, 0], links[:, 1])).T
    return forward | backward


def _undirected_adjacency(graph: Prepared) -> tuple[Array, Array]:
    """The offsets and the targets of the graph with every arc in both directions."""
    if not graph.facts["directed"]:
        return graph["offsets"], graph["targets"]
    from scipy import sparse  # A fifth of a second to import, which training should not pay.

    nodes = graph.facts["nodes"]
    values = np.ones(graph.facts["arcs"], bool)
    matrix = sparse.csr_array((values, graph["targets"], graph["offsets"]), shape=(nodes, nodes))
    both_ways = (matrix + matrix.T).sorted_indices()
    return both_ways.indptr.astype(np.int64), both_ways.indices.astype(np.int32)


def _common_neighbours_auc(graph: Prepared, links: Array, non_links: Array) -> float:
    offsets, targets = _undirected_adjacency(graph)
    link_counts = native.look_up_pairs(offsets, targets, links, COUNT_COMMON_TARGETS)
    non_link_counts = native.look_up_pairs(offsets, targets, non_links, COUNT_COMMON_TARGETS)
    return _link_auc(link_counts, non_link_counts)


class NodeEmbeddings(Recommending):
    """The vectors of a graph's nodes. A pair's score is the link score."""

    _column_names = ("source", "target")
    _examples_noun = "links"
    _extensions = ("nodes", "edges")

    def _extended(self, given: Mapping[str, Any], overrides: Overrides) -> Self:
        facts = self.origin.facts
        table = None
        ids = np.empty(0, np.uint8)
        described = np.empty((0, self.dim), np.float32)
        if "nodes" in given:
            table, ids, described = self._described(self, given["nodes"], "nodes", overrides)
        edges = np.empty((0, 2), np.int32)
        if "edges" in given:
            names = self._names_in(given["edges"], overrides)
            edges, ids = numbered_with_new(names, self.joined_ids, ids)

        rows = {}
        for name in dict.fromkeys([*facts["vectors"], *facts["contexts"]]):
            own = np.zeros((len(name_spans(ids)), self._tables.shape(name)[1]), np.float32)
            if name in facts["vectors"] and len(described):
                own[: len(described)] = described
            rows[name] = from_neighbours(self._tables, name, edges, own)
            if "unsmoothed" in facts:
                rows[name] = unit_length(rows[name])
        extended = self._with_rows(self.ids_name, ids, rows, table)
        extended.origin.later_links = np.concatenate([self.origin.later_links, edges])
        return extended

    # The features of a pair

    @cached_property
    def _table_pairs(self) -> list[tuple[str, str]]:
        """A source's table and a target's, for each of the dot products that are added up."""
        facts = self.origin.facts
        graph = self.origin.graph
        pairs = list(zip(facts["vectors"], facts["contexts"], strict=True))
        if graph and graph.facts["directed"]:
            return pairs
        return pairs + [(target, source) for source, target in pairs]

    def _source_rows(self, rows: RowNumbers) -> Array:
        return np.hstack([self._tables.take(table, rows) for table, _ in self._table_pairs])

    def _target_rows(self, rows: RowNumbers) -> Array:
        return np.hstack([self._tables.take(table, rows) for _, table in self._table_pairs])

    @cached_property
    def _log_degrees(self) -> Array:
        """The log of each degree over half the least degree. A node without edges gets 0."""
        if self.origin.graph is None:
            return np.zeros(len(self))
        degrees = self._degrees()
        floor = degrees[degrees > 0].min() / 2
        return np.log(np.maximum(degrees, floor) / floor)

    def _features(self, pairs: Array) -> Array:
        """Collective. [pair, feature]."""
        parts = [pairs[part] for part in chunks(len(pairs), self.dim)]
        features = collect_parts(self._ranks, self._features_of_part, parts, "scoring links")
        return np.concatenate(features)

    def _features_of_part(self, pairs: Array) -> Array:
        sources, targets = pairs.T
        products = dots(self._source_rows(sources), self._target_rows(targets))
        log_degrees = self._log_degrees[sources] + self._log_degrees[targets]
        cosines = dots(self.unit_rows(sources), self.unit_rows(targets))
        return np.column_stack([products, log_degrees, cosines])

    def _sample_with_non_links(self, links: Array) -> tuple[Array, Array]:
        """Some of the links, and as many random pairs that are not edges. Every call draws the same."""
        random = rng.generator("links")
        graph = self.origin.graph
        nodes = graph.facts["nodes"] if graph else len(self)
        sample = random.permutation(links)[:MAX_LINKS].astype(np.int64)

        draws = DRAWS_PER_LINK * len(sample) + EXTRA_DRAWS
        pairs = random.integers(nodes, size=(draws, 2))
        if self.origin.facts.get("bipartite"):  # A pair of two users would be too easy to tell from a link.
            sources = random.choice(np.unique(sample[:, 0]), draws)
            targets = random.choice(np.unique(sample[:, 1]), draws)
            pairs = np.column_stack([sources, targets])

        is_non_link = (pairs[:, 0] != pairs[:, 1]) & ~_are_among(pairs, links)
        if graph:
            is_arc = native.look_up_pairs(graph["offsets"], graph["targets"], pairs, FIND_ARCS)
            is_non_link &= is_arc == 0
        if not is_non_link.any():
            raise DataError("nearly every pair of nodes is an edge, so there are no others to compare links with")
        return sample, pairs[is_non_link][: len(sample)]

    def _sampled_features(self, links: Array) -> tuple[Array, Array]:
        """Collective. The features of some of the links, and those of as many non-links."""
        sample, non_links = self._sample_with_non_links(links)
        return self._features(sample), self._features(non_links)

    # The weights of the link score

    @property
    def _default_weights(self) -> Array:
        """The weights that negative sampling implies, for when there are no edges to fit on."""
        noise_power = self.origin.config.get("model", {}).get("noise_power", 0)
        product_weight = (SMOOTHED_WEIGHT if "unsmoothed" in self.origin.facts else 1) / len(self._table_pairs)
        degree_weight = (1 + noise_power) / 2
        return np.array([product_weight, degree_weight, 0])

    def _edges_to_fit_on(self) -> Array:
        valid = self._split("valid")
        if len(valid) or self.origin.graph is None:
            return valid
        return self._split("heldout")

    def _fit_on(self, links: Array) -> Array | None:
        """Collective. The weights, or None if too few of the links are new to the model."""
        links = links[self._are_known(links) & ~self._are_seen(links)]
        if len(links) < FEWEST_TO_FIT:
            return None
        link_features, non_link_features = self._sampled_features(links)
        return _fit_weights(link_features, non_link_features)

    @cached_property
    def _weights(self) -> Array:
        """Collective at its first use. The weights for `score` and `recommend`."""
        weights = self._fit_on(self._edges_to_fit_on())
        return self._default_weights if weights is None else weights

    def prepare_to_score(self) -> None:
        _ = self._weights

    # The link score as one dot product, of (weighted source rows, source term, 1) and (target rows, 1, target term)

    def _node_terms(self, rows: RowNumbers) -> Array:
        """What each node adds to a link score by itself: its weighted log degree, and half of the bias."""
        _, degree_weight, bias = self._weights
        return degree_weight * self._log_degrees[np.asarray(rows)] + bias / 2

    def _source_vectors(self, rows: RowNumbers) -> Array:
        product_weight, _, _ = self._weights
        columns = [self._source_rows(rows) * product_weight, self._node_terms(rows), np.ones(len(rows))]
        return np.column_stack(columns).astype(np.float32)

    def _target_vectors(self, rows: RowNumbers) -> Array:
        columns = [self._target_rows(rows), np.ones(len(rows)), self._node_terms(rows)]
        return np.column_stack(columns).astype(np.float32)

    def _score_rows(self, rows: Array) -> Array:
        return dots(self._source_vectors(rows[:, 0]), self._target_vectors(rows[:, 1]))

    def recommendation_lists(self) -> RankedLists:
        graph = self._graph
        held = np.concatenate([self.validation_examples(), self.origin.later_links])
        if not graph.facts["directed"]:
            held = np.concatenate([held, held[:, ::-1]])

        def exclusions(nodes: Array) -> Exclusions:
            """A node leaves out its links of training, itself, and its links of validation."""
            if self._list_rules.seen:
                return exclude_itself(nodes)
            arc_sources, arcs = arcs_from(graph["offsets"], nodes)
            held_links = held[np.isin(held[:, 0], nodes)]
            sources = np.concatenate([arc_sources, nodes, held_links[:, 0]])
            targets = np.concatenate([graph["targets"][arcs], nodes, held_links[:, 1]])
            return exclude_by_key(nodes, sources, targets)

        self.prepare_to_score()
        ranker = Ranker(
            tables=self._tables,
            table=self._table_names[0],
            query_vectors=self._source_vectors,
            target_vectors=self._target_vectors,
            exclusions=exclusions,
            ranks=self._ranks,
            allowed=self._allowed,
        )
        return RankedLists(ranker, ("source", "target", "score"), self.ids, self.ids)

    # The scores of the whole model

    def _default_examples(self) -> Array:
        """Edges that no validation has seen, if there are any."""
        test = self._split("test")
        heldout = self._split("heldout")
        if self.origin.facts.get("validated_on_heldout"):
            heldout = heldout[1::2]  # Validation took the even ones.
        if len(test):
            return test
        if len(heldout):
            return heldout
        return self._split("valid")

    def _are_seen(self, examples: Array) -> Array:
        return super()._are_seen(examples) | _are_among(examples, self.origin.later_links)

    @staticmethod
    def score_names(k: int) -> list[str]:
        return ["link_auc", "link_auc_cosine"]

    def measure(self, examples: Array, k: int = 20) -> dict[str, float]:
        """Areas under the ROC curve, of the links against random pairs that are not edges."""
        if self._list_rules.are_set:
            raise ConfigError("filters choose what lists hold, and a graph's links are scored without lists")
        links = examples[self._are_known(examples)]
        link_features, non_link_features = self._sampled_features(links)
        return {
            "link_auc": self._link_score_auc(links, link_features, non_link_features),
            "link_auc_cosine": _link_auc(link_features[:, COSINE], non_link_features[:, COSINE]),
        }

    def _link_score_auc(self, links: Array, link_features: Array, non_link_features: Array) -> float:
        """No link is scored with weights that were fitted on it."""
        edges = self._edges_to_fit_on()
        weights = self._fit_on(edges[~_are_among(edges, links)])
        if weights is not None:
            return _weighted_auc(link_features, non_link_features, weights)
        if min(len(link_features), len(non_link_features)) >= 2 * FEWEST_TO_FIT:
            return _cross_validated_auc(link_features, non_link_features)
        return _weighted_auc(link_features, non_link_features, self._default_weights)

    def measure_trivial(self, examples: Array, k: int = 20) -> dict[str, float]:
        """The AUC of the product of the two degrees."""
        if self.origin.graph is None:
            return {}

        def log_products(pairs: Array) -> Array:
            return self._log_degrees[pairs].sum(axis=1).round(TIE_DECIMALS)

        links, non_links = self._sample_with_non_links(examples[self._are_known(examples)])
        return {"trivial_link_auc": _link_auc(log_products(links), log_products(non_links))}

    def _details(self, examples: Array) -> dict[str, float]:
        known = self._are_known(examples)
        if not known.all():
            log.warning(f"left out {(~known).sum():,} edges with a node that is not in the graph")
        links, non_links = self._sample_with_non_links(examples[known])
        graph = self.origin.graph
        details: dict[str, float] = {}
        if graph:
            details["link_auc_common_neighbours"] = _common_neighbours_auc(graph, links, non_links)
        elif "holdout" in self.origin.config.get("data", ()):  # Vectors from another tool never had a graph.
            log.warning(
                "without the prepared graph that the run was trained on, links are ranked without degrees, "
                "and those that were trained on cannot be left out"
            )
        details["links"] = len(links)
        return details
