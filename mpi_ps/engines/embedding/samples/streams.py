"""Streams of tokens: a text, or random walks on a graph. Any rank can read any stretch of one."""

from typing import Protocol

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, even_part
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.data.batches import shuffled
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.embedding.sizes import ALIAS_WORDS, ceil_div
from mpi_ps.kernels import native


class TokenStream(Protocol):
    length: int  # In tokens, for the whole run.

    def tokens(self, start: int, stop: int) -> Array:
        """Rows of the table, with a negative number at each end of a line."""

    def share_on(self, team: Team) -> None:
        """Collective. Builds, once on a node, the tables that making tokens needs."""


class Epochs:
    """A corpus, again and again."""

    def __init__(self, corpus: Prepared, epochs: int) -> None:
        self.corpus = corpus
        self.epoch_length = corpus.facts["tokens"]
        self.length = epochs * self.epoch_length

    def share_on(self, team: Team) -> None:
        """The ranks map one file, so there is nothing to build."""

    def tokens(self, start: int, stop: int) -> Array:
        tokens = self.corpus["tokens"]
        first_epoch_start = start - start % self.epoch_length
        parts = []
        for epoch_start in range(first_epoch_start, stop, self.epoch_length):
            parts.append(tokens[max(0, start - epoch_start) : stop - epoch_start])
        return np.concatenate(parts)


class Walks:
    """Epochs of one walk from each node, in a random order. Walk n is a function of n alone, so none is stored."""

    def __init__(self, graph: Prepared, walks: int, length: int, p: float, q: float, seed: int) -> None:
        """Makes so many `walks` from each node, of `length` nodes each. `p` and `q` are node2vec's."""
        self.graph = graph
        self.nodes = graph.facts["nodes"]
        self.walk_tokens = length + 1  # A walk is a line, and its end is a token too.
        self.length = walks * self.nodes * self.walk_tokens
        self.p = p
        self.q = q
        self.seed = seed
        self.offsets = graph["offsets"]
        self.targets = graph["targets"]
        self.alias: Array | None = None  # Until it is built, walks take no notice of weights.

    def share_on(self, team: Team) -> None:
        """Builds an alias table for the arcs of each node. Each rank takes nodes with about as many arcs."""
        if "weights" not in self.graph:
            return
        arcs = self.graph.facts["arcs"]
        self.alias = team.zeros((arcs, ALIAS_WORDS), np.uint32)
        part = even_part(arcs, team.index, team.size)
        first_node, last_node = np.searchsorted(self.offsets, [part.start, part.stop])
        if last_node > first_node:
            offsets = self.offsets[first_node : last_node + 1]
            native.build_row_aliases(offsets, self.graph["weights"], self.alias)
        team.barrier()

    def tokens(self, start: int, stop: int) -> Array:
        first_walk = start // self.walk_tokens
        last_walk = ceil_div(stop, self.walk_tokens)
        first_nodes = self._first_nodes(np.arange(first_walk, last_walk))
        walks = np.empty((len(first_nodes), self.walk_tokens), np.int32)
        key = rng.key(self.seed, "walks")
        native.walk(self.offsets, self.targets, self.alias, first_nodes, first_walk, self.p, self.q, key, walks)
        first_token = first_walk * self.walk_tokens
        return walks.ravel()[start - first_token : stop - first_token]

    def _first_nodes(self, walk_numbers: Array) -> Array:
        epochs, places = np.divmod(walk_numbers, self.nodes)
        parts = []
        for epoch in np.unique(epochs).tolist():
            parts.append(shuffled(self.nodes, places[epochs == epoch], self.seed, "starts", epoch))
        return np.concatenate(parts)
