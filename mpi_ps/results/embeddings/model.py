"""What can be asked of any embedding."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.base.raw_config import Overrides, data_settings
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.files.paths import files_of
from mpi_ps.data.graph.examples import named_rows
from mpi_ps.data.graph.settings import LinkSettings, ScoringSettings
from mpi_ps.data.prepared import Prepared, split_names
from mpi_ps.errors import ConfigError, DataError, suggestion
from mpi_ps.results.embeddings import node_scores, word_scores
from mpi_ps.results.embeddings.export import export_vectors
from mpi_ps.results.embeddings.lists import Lists, Scored
from mpi_ps.results.embeddings.search import Ranker, leaving_out
from mpi_ps.results.embeddings.tables import Tables
from mpi_ps.results.embeddings.vectors import NamedVectors, dots
from mpi_ps.results.listing import NamedColumns, write_listing

File = str | os.PathLike[str]


@dataclass
class ModelSource:
    """Where a model's tables come from, and what is known of them."""

    tables: Tables
    facts: Mapping[str, Any]
    config: Mapping[str, Any] = field(default_factory=dict)
    step: int = 0
    find_graph: Callable[[], Prepared | None] = lambda: None
    ranks: Ranks = field(default_factory=Ranks)

    @cached_property
    def graph(self) -> Prepared | None:
        """That it was trained on, if that is still there."""
        return self.find_graph()


class Embeddings(NamedVectors):
    _columns: Sequence[str] = ("first", "second")  # Of a row that it scores.

    def __init__(self, origin: ModelSource, names: Sequence[str] | None = None, ids: str = "ids") -> None:
        super().__init__(origin.tables, names or origin.facts["vectors"], ids)
        self.origin, self.step, self._ranks = origin, origin.step, origin.ranks

    @cached_property
    def tables(self) -> dict[str, "Embeddings"]:
        """By name, all that the model has; its own vectors come first."""
        return {"vectors": self, "context": Embeddings(self.origin, self.origin.facts["contexts"])}

    def table(self, name: str | None) -> "Embeddings":
        if name and name not in self.tables:
            raise ConfigError(f"this model has no table called {name!r}; {suggestion(name, self.tables)}")
        return self.tables[name] if name else self

    def export(self, path: File, format: str | None = None) -> list[Path]:
        """Returns the files written."""
        return export_vectors(self.stream(), Path(path), format)

    def neighbour_lists(self) -> Lists:
        unit, table = self.unit_rows, self._names[0]
        ranker = Ranker(self._tables, table, unit, unit, lambda rows: leaving_out(rows, rows, rows), self._ranks)
        return Lists(ranker, ("id", "neighbour", "cosine"), self.ids, self.ids)

    def write_neighbours(self, name: str, count: int, path: Path) -> None:
        def columns(own: str) -> NamedColumns:
            found = dict(self.neighbours(own, count))
            positions, cosines = np.arange(len(found)) + 1, np.array(list(found.values()), np.float32)
            return {"id": [own] * len(found), "rank": positions, "neighbour": list(found), "cosine": cosines}

        write_listing(path, columns, [name], "ranking", self._ranks)

    def all_neighbours(self, count: int = 10) -> Iterator[tuple[str, Scored]]:
        """Each id with its `neighbours`."""
        return self.neighbour_lists().each(count)

    all_neighbors = all_neighbours

    def _sides(self) -> Sequence[NamedVectors]:
        """The ids of each column."""
        return self, self

    def _score_rows(self, rows: Array) -> Array:
        return dots(self.unit_rows(rows[:, 0]), self.unit_rows(rows[:, 1]))

    def _score_columns(self, columns: Sequence[Sequence[object]]) -> Array:
        rows = np.column_stack([side.rows_of(own) for side, own in zip(self._sides(), columns, strict=True)])
        known, scores = (rows >= 0).all(axis=1), np.full(len(rows), np.nan, np.float32)
        scores[known] = self._score_rows(rows[known])
        return scores

    def score(self, rows: Iterable[Sequence[object]]) -> Array:
        """Of each pair of ids, or each triple; NaN where an id is unknown."""
        rows = np.asarray(rows, object).tolist() if hasattr(rows, "shape") else list(rows)
        if any(isinstance(row, str) or len(row) != len(self._columns) for row in rows):
            raise DataError(f"each row should be ({', '.join(self._columns)})")
        return self._score_columns([[row[i] for row in rows] for i in range(len(self._columns))])

    def _reading(self, overrides: Overrides) -> LinkSettings:
        """For files of the rows that it scores."""
        return data_settings(ScoringSettings, {"path": ""}, overrides)

    def _named_rows(self, path: File, settings: LinkSettings) -> Iterator[Array]:
        return named_rows(files_of(str(path)), settings, self.origin.facts.get("tagged", False))

    def prepare_to_score(self) -> None:
        """Collective. Does what the ranks must do together, before each scores rows of its own."""

    def write_scores(self, data: Path, output: Path | None, overrides: Overrides) -> None:
        def scored(names: Array) -> NamedColumns:
            fields, width = split_names(names), len(self._columns)
            columns = [fields[i::width] for i in range(width)]
            return dict(zip(self._columns, columns, strict=True)) | {"score": self._score_columns(columns)}

        self.prepare_to_score()
        settings = self._reading(overrides).model_copy(update={"weighted": False})
        write_listing(output, scored, self._named_rows(data, settings), "scoring", self._ranks)

    def _measure_data(self, data: Any, k: int, overrides: Overrides, required: bool) -> dict[str, float]:
        if data is not None:
            raise ConfigError(
                "these vectors are not a model of edges, pairs or triples; give the file as --similarity, "
                "--analogies or --labels (in Python: similarity=, analogies= or labels=)"
            )
        return {}

    def evaluate(
        self,
        data: Any = None,
        *,
        k: int = 20,
        labels: File | None = None,
        train_share: float = 0.5,
        similarity: File | None = None,
        analogies: File | None = None,
        restrict: int = 30_000,
        overrides: Overrides = (),
    ) -> dict[str, float]:
        """The scores of `mpi-ps eval`. `data` has edges, pairs or triples: a file, or rows as `fit` takes them."""
        scores, reading = dict[str, float](), data_settings(ScoringSettings, {"path": ""}, overrides)
        if labels:
            if not 0 < train_share < 1:
                raise ConfigError("--train-share should be between 0 and 1")
            found = node_scores.read_labels(Path(labels), self, reading)
            vectors = self._rows(self.rows_of(found))
            scores |= node_scores.classify_nodes(vectors, list(found.values()), train_share, self._ranks)
        if similarity:
            scores |= word_scores.similarity(self, Path(similarity), reading)
        if analogies:
            scores |= word_scores.analogies(self, Path(analogies), reading, restrict, self._ranks)
        scores |= self._measure_data(data, k, overrides, required=not scores)
        if not scores:
            raise ConfigError(
                "nothing to score; give --data, --labels, --edges, --similarity or --analogies, "
                "or train with data.holdout"
            )
        return scores
