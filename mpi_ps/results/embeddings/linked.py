"""What the models of edges, pairs and triples share: the graph of their training, and examples to score them on."""

import logging
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.base.raw_config import Overrides
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.files.parquet import saved_frame
from mpi_ps.data.files.paths import MANIFEST, is_prepared
from mpi_ps.data.graph.adjacency import has_arcs
from mpi_ps.data.graph.examples import numbered
from mpi_ps.data.graph.from_objects import as_frame
from mpi_ps.data.prepared import Prepared, open_prepared
from mpi_ps.errors import DataError
from mpi_ps.results.embeddings.lists import RankedLists, ScoredIds
from mpi_ps.results.embeddings.model import Embeddings
from mpi_ps.results.embeddings.search import Ranker, constant_queries
from mpi_ps.results.embeddings.tables import RowNumbers

log = logging.getLogger(__name__)

HISTORY = "history"  # The kind of prepared data with all that an updated model has seen, and the fact that names it.


def training_graph(checkpoint: Checkpoint, kind: str) -> Prepared | None:
    """All that the model was trained on: an update's history, or else the run's data. None if it is gone."""
    run_dir = checkpoint.folder.parents[1]
    if HISTORY in checkpoint.facts:
        folder = run_dir / "prepared" / checkpoint.facts[HISTORY]["folder"]
        return open_prepared(folder, HISTORY) if is_prepared(folder) else None

    data_path = Path(str(checkpoint.config["data"]["path"]))  # It may be a prepared folder itself.
    manifests = [*run_dir.glob(f"prepared/{kind}-*/{MANIFEST}"), *data_path.glob(MANIFEST)]
    for manifest in manifests:
        graph = open_prepared(manifest.parent, kind)
        if graph.fingerprint in checkpoint.identity.values():
            return graph
    return None


class Linked(Embeddings):
    """A model of edges, pairs or triples.

    An example is a row of numbers: a source, a target and, in a triple, a relation.
    An unknown id has a number past the end of its table.
    """

    _examples_noun: str  # What scores and messages call the examples.
    _example_columns: tuple[int, ...] = (0, 1)  # Where an example's numbers stand among `_column_names`.

    # Each subclass has these.

    @staticmethod
    def score_names(k: int) -> list[str]:
        """The names of the scores that `measure` gives."""
        raise NotImplementedError

    def measure(self, examples: Array, k: int = 20) -> dict[str, float]:
        """The model's scores on examples that `unseen` has passed."""
        raise NotImplementedError

    def measure_trivial(self, examples: Array, k: int = 20) -> dict[str, float]:
        """The same for a model that knows only the degrees. It does not change while the vectors train."""
        raise NotImplementedError

    def _details(self, examples: Array) -> dict[str, float]:
        """What `eval` shows besides the scores."""
        raise NotImplementedError

    # The graph

    @property
    def _graph(self) -> Prepared:
        """The graph of training, for work that cannot do without it."""
        if self.origin.graph is not None:
            return self.origin.graph
        run = self.origin.config.get("run", {}).get("dir", "the model")
        advice = "run mpi-ps prepare on its config"
        if HISTORY in self.origin.facts:
            advice = "restore its prepared folder"
        raise DataError(f"{run}: the prepared data that it was trained on is gone; {advice}")

    def _degrees(self) -> Array:
        """The degree of every target. Those that the graph lacks have 0."""
        degrees = self._graph["degree"]
        return np.pad(degrees, (0, len(self) - len(degrees)))

    def _by_popularity(self, ranker: Ranker) -> Ranker:
        """The trivial model: it leaves out what this ranker does, and ranks the other targets by degree."""
        degrees = self._degrees()

        def target_vectors(rows: RowNumbers) -> Array:
            return degrees[np.asarray(rows), None]

        return replace(ranker, query_vectors=constant_queries, target_vectors=target_vectors)

    # Where examples come from

    def examples(self, names: Array) -> Array:
        """Turns the joined names of some pairs or triples into examples."""
        ids = [vectors.joined_ids for vectors in self._column_vectors()]
        numbers = numbered(names, ids)
        return numbers[:, list(self._example_columns)]

    def validation_examples(self) -> Array:
        """The examples that this run or an earlier one set aside for validation. No run trained on them."""
        parts = [self._split(name) for name in ("valid", "valid_disliked", "heldout")]
        if "held" in self._graph:
            parts.append(self._graph["held"])
        return np.concatenate(parts)

    def _split(self, name: str) -> Array:
        """The examples of `valid`, `valid_disliked`, `test` or `heldout`. There may be none."""
        if name == "heldout" and self.origin.facts.get("heldout"):
            return self._graph["heldout"]
        if name in self._tables:
            return self._tables.whole(name)
        return np.empty((0, len(self._column_names)), np.int32)

    def _default_examples(self) -> Array:
        """What `eval` scores when it is given no data."""
        heldout = self._split("heldout")
        for name in ("test", "valid"):
            examples = self._split(name)
            if len(examples):
                return examples
        return heldout

    def _read_examples(self, data: Any, overrides: Overrides) -> Array:
        settings = self._file_settings(overrides)
        if isinstance(data, str | os.PathLike):
            names = list(self._read_names(data, settings))
            return self.examples(np.concatenate(names))
        # Data in memory goes through a file, so that the same rules apply to both.
        frame = as_frame(data, self._column_names)
        with tempfile.TemporaryDirectory() as scratch, saved_frame(frame, Path(scratch)) as path:
            return self._read_examples(path, overrides)

    # Which examples are fit to score

    def _are_known(self, examples: Array) -> Array:
        """Marks the examples that have no unknown id."""
        vectors = self._column_vectors()
        sizes = np.array([len(vectors[column]) for column in self._example_columns])
        return np.all(examples < sizes, axis=1)

    def _are_seen(self, examples: Array) -> Array:
        """Marks the examples that the model has met. Finding those proves nothing."""
        if self.origin.graph is None:
            return np.zeros(len(examples), bool)
        return has_arcs(self.origin.graph, examples)

    def require_known(self, examples: Array, place: str = "the data to score") -> Array:
        """Marks the examples that have no unknown id. There must be some."""
        known = self._are_known(examples)
        if not known.any():
            columns = ", ".join(self._column_names)
            raise DataError(
                f"{place}: no row of ({columns}) has only ids of this run; check the file, and data.columns"
            )
        return known

    def unseen(self, examples: Array, place: str = "the data to score") -> Array:
        """The examples that the model has not met. There must be some, and a warning counts the others."""
        known = self.require_known(examples, place)
        seen = self._are_seen(examples)
        if seen[known].all():
            raise DataError(
                f"{place}: the model has already seen all {seen.sum():,} of the {self._examples_noun} whose ids it "
                "knows, so a score would say nothing; give others, or train with data.holdout"
            )
        if seen.any():
            log.warning(
                f"{place}: left out {seen.sum():,} of {len(examples):,} {self._examples_noun}, "
                "which the model has already seen"
            )
        return examples[~seen]

    def _measure_data(self, data: Any, k: int, overrides: Overrides, required: bool) -> dict[str, float]:
        if data is None and not required and self.origin.graph is None:
            return {}
        given = self._default_examples() if data is None else self._read_examples(data, overrides)
        if not len(given):
            if data is not None or self.origin.facts.get("heldout"):
                raise DataError("there is nothing held out to score; check the file, or raise data.holdout")
            return {}

        examples = self.unseen(given)
        scores = self.measure(examples, k)
        scores |= self.measure_trivial(examples, k)
        scores |= self._details(examples)
        if self.origin.graph is not None:
            scores[f"{self._examples_noun}_seen"] = len(given) - len(examples)
        return scores


class Recommending(Linked):
    """A model that lists new targets for a source: items for a user, or links for a node."""

    def recommendation_lists(self) -> RankedLists:
        raise NotImplementedError

    def row_to_recommend_for(self, user: object) -> Array:
        """The user's row, as an array of one query."""
        sources, _ = self._column_vectors()
        return np.array([sources.require(user)])

    def recommend(self, user: object, count: int = 20) -> ScoredIds:
        """The best targets that the user has no link to yet, best first."""
        lists = self._lists.each(count, self.row_to_recommend_for(user))
        _, best = next(lists)
        return best

    def recommend_all(self, count: int = 20) -> Iterator[tuple[str, ScoredIds]]:
        """Each user, with what `recommend` gives."""
        return self._lists.each(count)

    @cached_property
    def _lists(self) -> RankedLists:
        """Kept between calls, and with it the targets that its ranker has read."""
        return self.recommendation_lists()
