"""What the models of edges, pairs and triples share: the graph that they were trained on, and rows to score them on."""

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
from mpi_ps.results.embeddings.lists import Lists, Scored
from mpi_ps.results.embeddings.model import Embeddings
from mpi_ps.results.embeddings.search import Ranker
from mpi_ps.results.embeddings.tables import RowNumbers

log = logging.getLogger(__name__)

HISTORY = "history"  # A kind of prepared data, and the fact that names an update's.


def training_graph(checkpoint: Checkpoint, kind: str) -> Prepared | None:
    """All that the model was trained on: an update's history, or else the run's own data."""
    run_dir = checkpoint.folder.parents[1]
    if HISTORY in checkpoint.facts:
        folder = run_dir / "prepared" / checkpoint.facts[HISTORY]["folder"]
        return open_prepared(folder, HISTORY) if is_prepared(folder) else None
    folders = [path.parent for path in run_dir.glob(f"prepared/{kind}-*/{MANIFEST}")]
    folders += [path.parent for path in Path(str(checkpoint.config["data"]["path"])).glob(MANIFEST)]
    graphs = (open_prepared(folder, kind) for folder in folders)
    return next((graph for graph in graphs if graph.fingerprint in checkpoint.identity.values()), None)


class Linked(Embeddings):
    """Examples are rows of a source, a target and any relation. An unknown id has a number past its table's end."""

    _examples_are: str  # What the scores call them.

    @property
    def _graph(self) -> Prepared:
        if self.origin.graph is None:
            run = self.origin.config.get("run", {}).get("dir", "the model")
            fix = "restore its prepared folder" if HISTORY in self.origin.facts else "run mpi-ps prepare on its config"
            raise DataError(f"{run}: the prepared data that it was trained on is gone; {fix}")
        return self.origin.graph

    def examples(self, names: Array) -> Array:
        numbers = numbered(names, [self._tables.whole(side._ids) for side in self._sides()])  # noqa: SLF001
        return numbers[:, [0, -1, 1][: numbers.shape[1]]]

    def _are_known(self, examples: Array) -> Array:
        sides = self._sides()
        return np.all(examples < np.array([len(side) for side in (sides[0], sides[-1], *sides[1:-1])]), axis=1)

    def _split(self, name: str) -> Array:
        """`valid`, `valid_disliked`, `test` or `heldout`; it may be empty."""
        if name == "heldout" and self.origin.facts.get(name):
            return self._graph[name]
        return self._tables.whole(name) if name in self._tables else np.empty((0, len(self._columns)), np.int32)

    def held(self) -> Array:
        """The examples that this run or an earlier one set aside for validation. They are known, but not trained on."""
        parts = [self._split(name) for name in ("valid", "valid_disliked", "heldout")]
        if "held" in self._graph:
            parts.append(self._graph["held"])
        return np.concatenate(parts)

    def _degrees(self) -> Array:
        """Of every target. Those that the graph lacks have 0."""
        degrees = self._graph["degree"]
        return np.pad(degrees, (0, len(self) - len(degrees)))

    def _by_popularity(self, ranker: Ranker) -> Ranker:
        """The trivial model: it leaves out what this ranker does, and ranks the other targets by degree."""
        degrees = self._degrees()

        def targets(rows: RowNumbers) -> Array:
            return degrees[np.asarray(rows), None]

        return replace(ranker, queries=lambda queries: np.ones((len(queries), 1)), targets=targets)

    def _read(self, data: Any, overrides: Overrides) -> Array:
        settings = self._reading(overrides)
        if isinstance(data, str | os.PathLike):
            return self.examples(np.concatenate(list(self._named_rows(data, settings))))
        with (
            tempfile.TemporaryDirectory() as scratch,
            saved_frame(as_frame(data, self._columns), Path(scratch)) as path,
        ):
            return self._read(path, overrides)

    def _default_examples(self) -> Array:
        return next(filter(len, map(self._split, ["test", "valid"])), self._split("heldout"))

    def require_known(self, examples: Array, place: str = "the data to score") -> Array:
        """Which of them have no unknown id. Some must."""
        if not (known := self._are_known(examples)).any():
            columns = ", ".join(self._columns)
            raise DataError(
                f"{place}: no row of ({columns}) has only ids of this run; check the file, and data.columns"
            )
        return known

    def _are_seen(self, examples: Array) -> Array:
        """Which of them the model has met, so that finding them proves nothing."""
        if self.origin.graph is None:
            return np.zeros(len(examples), bool)
        return has_arcs(self.origin.graph, examples)

    def unseen(self, examples: Array, place: str = "the data to score") -> Array:
        """Those that are fit to score. There must be some, and the others are reported."""
        known = self.require_known(examples, place)
        seen = self._are_seen(examples)
        if seen[known].all():
            raise DataError(
                f"{place}: the model has already seen all {seen.sum():,} of the {self._examples_are} whose ids it "
                "knows, so a score would say nothing; give others, or train with data.holdout"
            )
        if seen.any():
            log.warning(
                f"{place}: left out {seen.sum():,} of {len(examples):,} {self._examples_are}, "
                "which the model has already seen"
            )
        return examples[~seen]

    @staticmethod
    def score_names(k: int) -> list[str]:
        """Those that `measure` gives."""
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

    def _measure_data(self, data: Any, k: int, overrides: Overrides, required: bool) -> dict[str, float]:
        if data is None and not required and self.origin.graph is None:
            return {}
        given = self._default_examples() if data is None else self._read(data, overrides)
        if not len(given):
            if data is not None or self.origin.facts.get("heldout"):
                raise DataError("there is nothing held out to score; check the file, or raise data.holdout")
            return {}
        examples = self.unseen(given)
        scores = self.measure(examples, k) | self.measure_trivial(examples, k) | self._details(examples)
        if self.origin.graph is not None:
            scores[f"{self._examples_are}_seen"] = len(given) - len(examples)
        return scores


class Recommending(Linked):
    def recommendation_lists(self) -> Lists:
        raise NotImplementedError

    @cached_property
    def _lists(self) -> Lists:
        return self.recommendation_lists()

    def row_to_recommend_for(self, user: object) -> Array:
        return np.array([self._sides()[0].require(user)])

    def recommend(self, user: object, count: int = 20) -> Scored:
        """The best targets that it has no link to yet, best first."""
        return next(self._lists.each(count, self.row_to_recommend_for(user)))[1]

    def recommend_all(self, count: int = 20) -> Iterator[tuple[str, Scored]]:
        return self._lists.each(count)
