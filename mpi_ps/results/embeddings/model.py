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
from mpi_ps.results.embeddings.lists import RankedLists, ScoredIds
from mpi_ps.results.embeddings.search import NO_ROW, Ranker, exclude_itself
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
        """The graph that the model was trained on, if it is still there."""
        return self.find_graph()


def _scoring_settings(overrides: Overrides) -> ScoringSettings:
    return data_settings(ScoringSettings, {"path": ""}, overrides)


class Embeddings(NamedVectors):
    """A trained embedding, as `load` returns it. It scores a pair of ids by their cosine, unless a subclass does."""

    _column_names: Sequence[str] = ("first", "second")  # Of the pairs or triples that it scores.

    def __init__(
        self,
        origin: ModelSource,
        table_names: Sequence[str] | None = None,
        ids_name: str = "ids",
    ) -> None:
        super().__init__(origin.tables, table_names or origin.facts["vectors"], ids_name)
        self.origin = origin
        self.step = origin.step
        self._ranks = origin.ranks

    @cached_property
    def tables(self) -> dict[str, "Embeddings"]:
        """All the model's tables by name. The first is this one."""
        contexts = Embeddings(self.origin, self.origin.facts["contexts"])
        return {"vectors": self, "context": contexts}

    def table(self, name: str | None) -> "Embeddings":
        if not name:
            return self
        if name not in self.tables:
            raise ConfigError(f"this model has no table called {name!r}; {suggestion(name, self.tables)}")
        return self.tables[name]

    def export(self, path: File, format: str | None = None) -> list[Path]:
        """Writes the vectors, and returns the files written."""
        return export_vectors(self.stream(), Path(path), format)

    # Neighbours

    def neighbour_lists(self) -> RankedLists:
        ranker = Ranker(
            tables=self._tables,
            table=self._table_names[0],
            query_vectors=self.unit_rows,
            target_vectors=self.unit_rows,
            exclusions=exclude_itself,
            ranks=self._ranks,
        )
        return RankedLists(ranker, ("id", "neighbour", "cosine"), self.ids, self.ids)

    def all_neighbours(self, count: int = 10) -> Iterator[tuple[str, ScoredIds]]:
        """Each id with its `neighbours`."""
        return self.neighbour_lists().each(count)

    all_neighbors = all_neighbours

    def write_neighbours(self, name: str, count: int, path: Path) -> None:
        """Collective. Writes the `neighbours` of one name, with the columns of `neighbour_lists`."""

        def make_columns(query: str) -> NamedColumns:
            cosines = dict(self.neighbours(query, count))
            return {
                "id": [query] * len(cosines),
                "rank": np.arange(len(cosines)) + 1,
                "neighbour": list(cosines),
                "cosine": np.array(list(cosines.values()), np.float32),
            }

        write_listing(path, make_columns, [name], "ranking", self._ranks)

    # The scores of single pairs or triples

    def score(self, rows: Iterable[Sequence[object]]) -> Array:
        """The score of each pair of ids, or of each triple. It is NaN where an id is unknown."""
        # Iterating over a data frame would give the names of its columns.
        rows = np.asarray(rows, object).tolist() if hasattr(rows, "shape") else list(rows)
        width = len(self._column_names)
        if any(isinstance(row, str) or len(row) != width for row in rows):
            raise DataError(f"each row should be ({', '.join(self._column_names)})")
        columns = [[row[i] for row in rows] for i in range(width)]
        return self._score_columns(columns)

    def prepare_to_score(self) -> None:
        """Collective. Does what the ranks must do together, before each scores its part of the rows."""

    def write_scores(self, data: Path, output: Path | None, overrides: Overrides) -> None:
        """Collective. Writes each pair or triple of a file, with its score."""
        width = len(self._column_names)

        def make_columns(joined_names: Array) -> NamedColumns:
            names = split_names(joined_names)
            columns = [names[i::width] for i in range(width)]
            named_columns = dict(zip(self._column_names, columns, strict=True))
            return named_columns | {"score": self._score_columns(columns)}

        self.prepare_to_score()
        settings = self._file_settings(overrides).model_copy(update={"weighted": False})
        write_listing(output, make_columns, self._read_names(data, settings), "scoring", self._ranks)

    def _column_vectors(self) -> Sequence[NamedVectors]:
        """For each of `_column_names`, the vectors that its ids name."""
        return self, self

    def _score_columns(self, columns: Sequence[Sequence[object]]) -> Array:
        """Scores pairs or triples that are given as columns of names."""
        pairs = zip(self._column_vectors(), columns, strict=True)
        rows = np.column_stack([vectors.rows_of(names) for vectors, names in pairs])
        known = (rows != NO_ROW).all(axis=1)
        scores = np.full(len(rows), np.nan, np.float32)
        scores[known] = self._score_rows(rows[known])
        return scores

    def _score_rows(self, rows: Array) -> Array:
        """Scores pairs or triples that are given as row numbers, in the order of `_column_names`."""
        return dots(self.unit_rows(rows[:, 0]), self.unit_rows(rows[:, 1]))

    def _file_settings(self, overrides: Overrides) -> LinkSettings:
        """How to read a file of pairs or triples."""
        return _scoring_settings(overrides)

    def _read_names(self, path: File, settings: LinkSettings) -> Iterator[Array]:
        tagged = self.origin.facts.get("tagged", False)
        return named_rows(files_of(str(path)), settings.for_other_files(), tagged)

    # The scores of the whole model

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
        settings = _scoring_settings(overrides)
        scores: dict[str, float] = {}
        if labels:
            scores |= self._measure_labels(Path(labels), settings, train_share)
        if similarity:
            scores |= word_scores.similarity(self, Path(similarity), settings)
        if analogies:
            scores |= word_scores.analogies(self, Path(analogies), settings, restrict, self._ranks)
        scores |= self._measure_data(data, k, overrides, required=not scores)
        if not scores:
            raise ConfigError(
                "nothing to score; give --data, --labels, --edges, --similarity or --analogies, "
                "or train with data.holdout"
            )
        return scores

    def _measure_labels(self, path: Path, settings: ScoringSettings, train_share: float) -> dict[str, float]:
        if not 0 < train_share < 1:
            raise ConfigError("--train-share should be between 0 and 1")
        labels_by_id = node_scores.read_labels(path, self, settings)
        vectors = self._take(self.rows_of(labels_by_id))
        labels = list(labels_by_id.values())
        return node_scores.classify_nodes(vectors, labels, train_share, self._ranks)

    def _measure_data(self, data: Any, k: int, overrides: Overrides, required: bool) -> dict[str, float]:
        """The scores on edges, pairs or triples. `required` says that the user asked for no other scores."""
        if data is not None:
            raise ConfigError(
                "these vectors are not a model of edges, pairs or triples; give the file as --similarity, "
                "--analogies or --labels (in Python: similarity=, analogies= or labels=)"
            )
        return {}
