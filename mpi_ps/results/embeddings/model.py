"""What can be asked of any embedding."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.raw_config import Overrides, data_settings
from mpi_ps.data.attributes.conditions import Condition
from mpi_ps.data.attributes.features import AttributeFeatures
from mpi_ps.data.attributes.reader import AttributeReader, AttributeTable
from mpi_ps.data.attributes.settings import AttributeKeys, attribute_reading
from mpi_ps.data.attributes.store import ATTRIBUTES, table_in
from mpi_ps.data.files.parquet import as_file
from mpi_ps.data.files.paths import files_of
from mpi_ps.data.graph.examples import named_rows
from mpi_ps.data.graph.settings import DescribedGraph, LinkSettings, ScoringSettings
from mpi_ps.data.prepared import split_names
from mpi_ps.data.table.settings import TableSettings
from mpi_ps.errors import ConfigError, DataError, suggestion
from mpi_ps.results.embeddings import node_scores, word_scores
from mpi_ps.results.embeddings.export import export_vectors
from mpi_ps.results.embeddings.filters import ListRules, ids_that_meet, listed_ids
from mpi_ps.results.embeddings.lists import RankedLists, ScoredIds
from mpi_ps.results.embeddings.search import NO_ROW, Ranker, exclude_itself
from mpi_ps.results.embeddings.source import ModelSource
from mpi_ps.results.embeddings.vectors import NamedVectors, dots
from mpi_ps.results.listing import NamedColumns, write_listing

File = str | os.PathLike[str]

LIST_LENGTH = 20


def _scoring_settings(overrides: Overrides) -> ScoringSettings:
    return data_settings(ScoringSettings, {"path": ""}, overrides)


class Embeddings(NamedVectors):
    """A trained embedding, as `load` returns it. It scores a pair of ids by their cosine, unless a subclass does."""

    _column_names: Sequence[str] = ("first", "second")  # Of the pairs or triples that it scores.
    _side = "node"  # What a table of attributes calls its ids.
    _switches: Sequence[str] = ()  # Those of `filtered` that mean something for this model.
    list_length = LIST_LENGTH  # That is scored, unless the user names another.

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
        self._list_rules = origin.rules.get(ids_name, ListRules())
        self._allowed = self._list_rules.allowed
        if ids_name == "user_ids":
            self._side = "user"

    def _from(self, origin: ModelSource) -> Self:
        """The same table of another model. Only a model's main table has a class of its own."""
        if type(self) is Embeddings:
            return type(self)(origin, self._table_names, self.ids_name)
        return type(self)(origin)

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
        if format == "serving":
            raise ConfigError("--format serving is for the lists of recommend; give a run on pairs or on a graph")
        if self._list_rules.are_set:
            raise ConfigError("filters choose what lists hold, so only --format serving can heed them")
        return export_vectors(self.stream(), Path(path), format)

    # Filters

    def filtered(
        self,
        *,
        allow: File | Iterable[object] | None = None,
        deny: File | Iterable[object] | None = None,
        where: str | Iterable[str] = (),
        attributes: Any = None,
        seen: bool = False,
        typed: bool = False,
        overrides: Overrides = (),
    ) -> Self:
        """The same model, whose lists hold only the ids that pass. `evaluate` then scores those lists.

        `allow` and `deny` are ids, or files of them. `where` has conditions such as "price<20", on the run's attributes
        or on the table `attributes`. `seen` lets lists hold what a user has seen. `typed` keeps a triple's answers to
        the entities that its relation has been seen with.
        """
        for switch, is_set, meaning in [("seen", seen, "recommend"), ("typed", typed, "complete")]:
            if is_set and switch not in self._switches:
                raise ConfigError(f"--{switch} is for the lists of {meaning}, which this model lacks; leave it out")
        conditions = [Condition.of(text) for text in ([where] if isinstance(where, str) else where)]
        if attributes is not None and not conditions:
            raise ConfigError("--attributes is the table that --where looks at; add a condition")
        rules = replace(self._list_rules, seen=seen or self._list_rules.seen, typed=typed or self._list_rules.typed)
        list_reading = _scoring_settings(overrides)
        if allow is not None:
            rules = rules.narrowed(listed_ids(allow, self, self._side, list_reading, "allow"))
        if deny is not None:
            rules = rules.narrowed(~listed_ids(deny, self, self._side, list_reading, "deny"))
        if conditions:
            tables = self._attribute_tables(required=attributes is None)
            if attributes is not None:
                tables.append(self._read_attributes(attributes, self._side, overrides))
            for condition in conditions:
                rules = rules.narrowed(ids_that_meet(condition, tables, self))
        return self._from(self.origin.changed(rules={**self.origin.rules, self.ids_name: rules}))

    def _attribute_tables(self, required: bool) -> list[AttributeTable]:
        """Of this table's ids, the oldest first."""
        origin = self.origin
        later = origin.later_attributes.get(self.ids_name, [])
        if self.ids_name in origin.attributes:
            return [table_in(origin.attributes[self.ids_name]), *later]
        if required and self.ids_name in origin.facts.get(ATTRIBUTES, {}):
            raise DataError("the run's prepared attributes are gone; give their table as --attributes")
        return list(later)

    def _attribute_reading(self, overrides: Overrides) -> TableSettings:
        """Another file may be saved in another way, so only what the run says about columns carries over."""
        stored = self.origin.config.get("data", {})
        keys = {key: stored[key] for key in (*AttributeKeys.model_fields, "encoding") if key in stored}
        return attribute_reading(data_settings(DescribedGraph, {"path": "", **keys}, overrides))

    def _read_attributes(
        self, table: Any, side: str, overrides: Overrides, features: AttributeFeatures | None = None
    ) -> AttributeTable:
        with as_file(table) as pattern:
            paths = files_of(pattern)
            reading = self._attribute_reading(overrides)
            if features is None:
                return AttributeReader(paths, reading, side).read()
            return AttributeReader(paths, reading, side, features.encoding, features.used).read()

    # Neighbours

    def neighbour_lists(self) -> RankedLists:
        ranker = Ranker(
            tables=self._tables,
            table=self._table_names[0],
            query_vectors=self.unit_rows,
            target_vectors=self.unit_rows,
            exclusions=exclude_itself,
            ranks=self._ranks,
            allowed=self._allowed,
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
        k: int | None = None,
        labels: Any = None,
        train_share: float = 0.5,
        similarity: File | None = None,
        analogies: File | None = None,
        restrict: int = 30_000,
        overrides: Overrides = (),
    ) -> dict[str, float]:
        """The scores of `mpi-ps eval`. `data` has edges, pairs or triples: a file, or rows as `fit` takes them."""
        settings = _scoring_settings(overrides)
        scores: dict[str, float] = {}
        if labels is not None:
            scores |= self._measure_labels(labels, settings, train_share)
        if similarity:
            scores |= word_scores.similarity(self, Path(similarity), settings)
        if analogies:
            scores |= word_scores.analogies(self, Path(analogies), settings, restrict, self._ranks)
        scores |= self._measure_data(data, k or self.list_length, overrides, required=not scores)
        if not scores:
            raise ConfigError(
                "nothing to score; give --data, --labels, --edges, --similarity or --analogies, "
                "or train with data.holdout"
            )
        return scores

    def _read_labels(self, labels: Any, settings: ScoringSettings) -> node_scores.NodeLabels:
        features = self.origin.facts.get(ATTRIBUTES, {}).get(self.ids_name, {}).get("used", ())
        with as_file(labels) as pattern:
            return node_scores.read_labels(pattern, self, settings, features)

    def _measure_labels(self, labels: Any, settings: ScoringSettings, train_share: float) -> dict[str, float]:
        if not 0 < train_share < 1:
            raise ConfigError("--train-share should be between 0 and 1")
        found = self._read_labels(labels, settings)
        vectors = self._take(self.rows_of(found.nodes))
        if found.splits is not None:
            return node_scores.score_fixed_split(vectors, found)
        return node_scores.classify_nodes(vectors, found.labels, train_share, self._ranks)

    def _label_columns(self, labels: Any, overrides: Overrides) -> Callable[[range], NamedColumns]:
        """Collective. Fits a classifier, and returns what labels some rows with it."""
        found = self._read_labels(labels, _scoring_settings(overrides))
        vectors = self._take(self.rows_of(found.nodes))
        classifier = self._ranks.on_root(lambda: node_scores.NodeClassifier.of(vectors, found))

        def make_columns(rows: range) -> NamedColumns:
            places, names, chances = classifier.predict(self._take(rows))
            return {"id": [self.ids[rows[place]] for place in places.tolist()], "label": names, "chance": chances}

        return make_columns

    def _row_parts(self) -> list[range]:
        return [range(len(self))[part] for part in chunks(len(self), self.dim)]

    def predict_labels(self, labels: Any, overrides: Overrides = ()) -> dict[str, ScoredIds]:
        """For every id, its likeliest labels with their chances. `labels` is a file or a table that labels some ids."""
        predicted: dict[str, ScoredIds] = {}
        for columns in map(self._label_columns(labels, overrides), self._row_parts()):
            for name, label, chance in zip(columns["id"], columns["label"], columns["chance"].tolist(), strict=True):
                predicted.setdefault(name, []).append((label, chance))
        return predicted

    def write_labels(self, labels: Path, output: Path | None, overrides: Overrides) -> None:
        """Collective. Writes what `predict_labels` gives."""
        write_listing(output, self._label_columns(labels, overrides), self._row_parts(), "labelling", self._ranks)

    def _measure_data(self, data: Any, k: int, overrides: Overrides, required: bool) -> dict[str, float]:
        """The scores on edges, pairs or triples. `required` says that the user asked for no other scores."""
        if data is not None:
            raise ConfigError(
                "these vectors are not a model of edges, pairs or triples; give the file as --similarity, "
                "--analogies or --labels (in Python: similarity=, analogies= or labels=)"
            )
        return {}
