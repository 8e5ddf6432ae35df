"""What the models of edges, pairs and triples share: the graph of their training, and examples to score them on."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.base.raw_config import Overrides
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.attributes.features import AttributeFeatures
from mpi_ps.data.attributes.reader import AttributeTable
from mpi_ps.data.attributes.store import ATTRIBUTES
from mpi_ps.data.files.parquet import as_file
from mpi_ps.data.files.paths import MANIFEST, is_prepared
from mpi_ps.data.graph.adjacency import has_arcs
from mpi_ps.data.graph.examples import numbered
from mpi_ps.data.graph.from_objects import as_frame
from mpi_ps.data.prepared import Prepared, open_prepared
from mpi_ps.engines.regression import attribute_table
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.results.embeddings.lists import RankedLists, Recommendations, ScoredIds
from mpi_ps.results.embeddings.model import Embeddings, File
from mpi_ps.results.embeddings.newcomers import from_attributes
from mpi_ps.results.embeddings.search import Ranker, constant_queries
from mpi_ps.results.embeddings.serving import export_for_serving
from mpi_ps.results.embeddings.tables import Derived, DerivedTables, RowNumbers

log = logging.getLogger(__name__)

HISTORY = "history"  # The kind of prepared data with all that an updated model has seen, and the fact that names it.
STORED_SPLITS = ("valid", "valid_disliked", "test")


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


def training_attributes(checkpoint: Checkpoint) -> dict[str, Prepared]:
    """By list of ids. Those that are gone are left out."""
    found = {}
    for manifest in checkpoint.folder.parents[1].glob(f"prepared/{ATTRIBUTES}-*/{MANIFEST}"):
        table = open_prepared(manifest.parent, ATTRIBUTES)
        for ids_name, facts in checkpoint.facts.get(ATTRIBUTES, {}).items():
            if facts["fingerprint"] == table.fingerprint:
                found[ids_name] = table
    return found


class Linked(Embeddings):
    """A model of edges, pairs or triples.

    An example is a row of numbers: a source, a target and, in a triple, a relation.
    An unknown id has a number past the end of its table.
    """

    _examples_noun: str  # What scores and messages call the examples.
    _extensions: Sequence[str] = ()  # What `extended` takes.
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

    def _names_in(self, data: Any, overrides: Overrides) -> Array:
        """The joined names of the pairs or triples of a file, or of data in memory, to which the same rules apply."""
        source = data if isinstance(data, str | os.PathLike) else as_frame(data, self._column_names)
        with as_file(source) as pattern:
            return np.concatenate(list(self._read_names(pattern, self._file_settings(overrides))))

    def _read_examples(self, data: Any, overrides: Overrides) -> Array:
        return self.examples(self._names_in(data, overrides))

    # Ids that came after training

    def extended(
        self, *, items: Any = None, users: Any = None, nodes: Any = None, edges: Any = None, overrides: Overrides = ()
    ) -> Self:
        """The same model, with vectors for the new ids of some tables of attributes, or of a graph's new edges."""
        if self._list_rules.allowed is not None or self.origin.baskets:
            raise ConfigError("the filters and baskets do not know the new ids; call extended first")
        given = {"items": items, "users": users, "nodes": nodes, "edges": edges}
        given = {name: table for name, table in given.items() if table is not None}
        if unfit := [name for name in given if name not in self._extensions]:
            raise ConfigError(f"this kind of model has no {unfit[0]}; leave --new-{unfit[0]} out")
        return self._extended(given, overrides) if given else self

    def _extended(self, given: Mapping[str, Any], overrides: Overrides) -> Self:
        raise NotImplementedError

    def _described(
        self, vectors: Embeddings, given: Any, key: str, overrides: Overrides
    ) -> tuple[AttributeTable, Array, Array]:
        """Reads a table of attributes. Returns it, its ids that the vectors lack, and their directions."""
        ids_name = vectors.ids_name
        facts = self.origin.facts.get(ATTRIBUTES, {}).get(ids_name)
        if not facts:
            raise ConfigError(f"the run has learnt nothing about attributes of {key}; train it with data.{key}")
        arrays = [self._tables.whole(f"{ids_name}_{name}") for name in AttributeFeatures.ARRAYS]
        features = AttributeFeatures.from_json(facts, *arrays)
        table = self._read_attributes(given, key.removesuffix("s"), overrides, features)
        weights = self._tables.whole(attribute_table(facts["table"]))
        return table, *from_attributes(vectors.joined_ids, table, features, weights)

    def _with_rows(self, ids_name: str, ids: Array, rows: Mapping[str, Array], table: AttributeTable | None) -> Self:
        """With new ids, and their rows of some tables. `table` has their attributes."""
        origin = self.origin
        old_ids = self._tables.whole(ids_name)
        replaced = {ids_name: np.concatenate([old_ids, ids])}
        count = len(next(iter(rows.values())))
        for split in filter(self._tables.__contains__, STORED_SPLITS):
            # The numbers of unknown ids must stay past the end.
            replaced[split] = examples = self._tables.whole(split).copy()
            for column, vectors in enumerate(self._column_vectors()):
                if vectors.ids_name == ids_name:
                    examples[examples[:, column] >= len(vectors), column] += count
        tables = DerivedTables(self._tables, replaced, {name: Derived.appended(own) for name, own in rows.items()})
        later = dict(origin.later_attributes)
        if table:
            later[ids_name] = [*later.get(ids_name, []), table]
        log.info(f"{count:,} new ids have vectors")
        return self._from(origin.changed(tables=tables, later_attributes=later))

    # Which examples are fit to score

    def _are_known(self, examples: Array) -> Array:
        """Marks the examples that have no unknown id."""
        vectors = self._column_vectors()
        sizes = np.array([len(vectors[column]) for column in self._example_columns])
        return np.all(examples[:, : len(sizes)] < sizes, axis=1)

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

    _switches = ("seen",)

    def recommendation_lists(self) -> RankedLists:
        raise NotImplementedError

    def lists_for(self, user: object, basket: Iterable[object] | None) -> tuple[RankedLists, Array, str]:
        """For one user or one basket: lists, its row among their queries, and what its list rests on."""
        if basket is not None:
            raise ConfigError("baskets are for a run on users and items; a graph's new nodes take --new-edges")
        return self._lists, np.array([self.require(user)]), "user"

    def recommend(
        self, user: object = None, count: int = 20, *, basket: Iterable[object] | None = None
    ) -> Recommendations:
        """The best targets that the user has no link to yet, best first. `basket` has the items of any visitor."""
        if (user is None) == (basket is None):
            raise ConfigError("give either a user or a basket")
        lists, rows, basis = self.lists_for(user, basket)
        [(_, found)] = lists.each(count, rows)
        best = Recommendations(found)
        best.basis = basis
        return best

    def recommend_all(self, count: int = 20) -> Iterator[tuple[str, ScoredIds]]:
        """Each user, with what `recommend` gives."""
        return self._lists.each(count)

    def export(self, path: File, format: str | None = None) -> list[Path]:
        if format == "serving":
            return export_for_serving(self._lists, Path(path))
        return super().export(path, format)

    @cached_property
    def _lists(self) -> RankedLists:
        """Kept between calls, and with it the targets that its ranker has read."""
        return self.recommendation_lists()
