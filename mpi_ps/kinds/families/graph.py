"""What the kinds that train on edges, pairs or triples share: their data, and validation on some of it."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import xxhash

from mpi_ps.base.arrays import Array
from mpi_ps.base.settings import NonNegative, Settings
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.cluster.mpi.world import World
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.attributes.store import ATTRIBUTES
from mpi_ps.data.batches import shuffled
from mpi_ps.data.files.paths import all_matches
from mpi_ps.data.graph.adjacency import preparer
from mpi_ps.data.graph.examples import load_examples
from mpi_ps.data.graph.settings import GraphSettings, LinkSettings
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.attributes import AttributeEngine
from mpi_ps.engines.contract import Allocation, Engine, Strategy
from mpi_ps.engines.embedding.task import Task
from mpi_ps.engines.embedding.warm_start import ids_of
from mpi_ps.engines.regression import DescribedTable
from mpi_ps.engines.wrappers import WrappedStrategy
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.kinds.families.described import TABLES, described_tables, load_descriptions
from mpi_ps.kinds.families.embedding import EmbeddingKind
from mpi_ps.kinds.families.embedding_config import EmbeddingConfig, EngineSettings, StepSettings
from mpi_ps.kinds.families.embedding_job import EmbeddingJob, noise_from
from mpi_ps.kinds.families.updates import history_facts, load_history
from mpi_ps.kinds.families.validation import Validating
from mpi_ps.results.embeddings.linked import HISTORY, Linked, training_attributes, training_graph
from mpi_ps.results.embeddings.links import NodeEmbeddings
from mpi_ps.results.embeddings.source import ModelSource
from mpi_ps.results.embeddings.tables import LiveTables
from mpi_ps.training.options import Evaluation, TrainerOptions

log = logging.getLogger(__name__)

VALIDATIONS = 10
VALIDATED = 5000  # The most edges, triples or users in one validation.


class LinkTraining(Validating, StepSettings):
    pass


class GraphTraining(LinkTraining, EngineSettings):
    monitor: str = "link_auc"
    """The validation score that picks the best model."""


class AttributeSettings(Settings):
    attribute_worth: NonNegative = 1.0
    """An id's attributes weigh as much as so many of its links. With 0, they only give untouched ids their vectors."""


class LinkConfig(EmbeddingConfig):
    data: LinkSettings
    train: LinkTraining


C = TypeVar("C", bound=LinkConfig)


def some_of(count: int) -> Array:
    return shuffled(count, np.arange(min(count, VALIDATED)), "validation")


class LinkJob(EmbeddingJob):
    config: LinkConfig
    result: type[Linked] = NodeEmbeddings

    def __init__(
        self, config: LinkConfig, inputs: Inputs, data: Prepared, tasks: list[Task], fixed: dict[str, Any]
    ) -> None:
        super().__init__(config, inputs, data, tasks, fixed)
        self.graph = data  # All that the model has been trained on. An update's is its history.
        self.resumes = False
        self.files: dict[str, Prepared] = {}  # By split, examples that name their ids.
        self.splits: dict[str, Array] = {}  # By split, examples as numbers of rows.

        self.descriptions = load_descriptions(config.data, inputs)
        fingerprints = {description.key: description.prepared.fingerprint for description in self.descriptions}
        for key in TABLES.keys() & type(config.data).model_fields.keys():
            self.identity[f"the data (data.{key} and how it is read)"] = fingerprints.get(key)
        if self.descriptions:
            self.facts[ATTRIBUTES] = {ids_of(own.table): own.facts for own in self.descriptions}

        reading = self._reading()
        tagged = self.facts.get("tagged", False)
        for split, path in [("valid", reading.valid), ("test", reading.test)]:
            if path:
                self.files[split] = load_examples(path, reading.for_other_files(), tagged, inputs)
        if reading.split_at and not reading.test:
            self.files["test"] = load_examples(reading.path, reading.after_split(), tagged, inputs)
        if "valid" not in self.files:
            held = self._held_for_validation()
            if held is None:
                config.train.refuse_without_data(None, "data.valid or data.holdout")
            else:
                self.splits["valid"] = held

    def _reading(self) -> LinkSettings:
        """For the files to validate and to test on."""
        return self.config.data

    def _held_for_validation(self) -> Array | None:
        """Held-out edges are for `eval`, unless validation is asked for; then it has every second."""
        train = self.config.train
        if "heldout" not in self.data or not (train.patience or train.validate_every):
            return None
        self.facts["validated_on_heldout"] = True
        return self.data["heldout"][::2]

    def _held_for_test(self) -> Array | None:
        if "heldout" not in self.data or not len(self.data["heldout"]):
            return None
        if self.facts.get("validated_on_heldout"):
            return self.data["heldout"][1::2]
        all_validate = "valid" in self.splits and "valid" not in self.files
        return None if all_validate else self.data["heldout"]

    def _sample(self, examples: Array) -> Array:
        """Few enough to score while the ranks wait."""
        return examples[some_of(len(examples))]

    def inherit(self, saved: Checkpoint | None) -> None:
        super().inherit(saved)
        self.resumes = saved is not None
        if history := self._history(saved):
            self.graph = history
            self.facts[HISTORY] = history_facts(history)
            for task in self.tasks:
                task.noise = noise_from(history, "degree", task.rows, self.config.model.noise_power)
            length = self._train_on(history)
            log.info(f"the update trains on the old and the new data together; {length}")
        for description in self.descriptions:
            ids_name = ids_of(description.table)
            untouched, description.bag_of = self.inputs.ranks.on_root(
                partial(description.match, self.id_lists[ids_name])
            )
            self._carry_over({ids_name: untouched}, {})

    def _history(self, saved: Checkpoint | None) -> Prepared | None:
        return load_history(self, self.result, saved)

    def _engine_strategy(self, allocation: Allocation) -> Strategy:
        """Of the engine that takes the steps."""
        return super().strategy(allocation)

    def strategy(self, allocation: Allocation) -> Strategy:
        tables = described_tables(self.descriptions, self.tasks[0], self.graph)
        return self._wrapped(self._engine_strategy(allocation), tables, allocation.size)

    def _wrapped(self, strategy: Strategy, tables: list[DescribedTable], ranks: int) -> Strategy:
        """With what the attributes add to the engine."""
        if not tables:
            return strategy
        wrap = partial(AttributeEngine, tables, cast(AttributeSettings, self.config.model).attribute_worth)
        rank_bytes = sum(table.working_bytes(ranks) for table in tables)
        return WrappedStrategy(strategy, wrap, rank_bytes, sum(table.saved_bytes for table in tables))

    def _train_on(self, history: Prepared) -> str:
        """Draws samples from old and new data, as the new alone would make the model forget. Says for how long."""
        raise NotImplementedError

    def constants(self) -> dict[str, Array]:
        constants = super().constants() | self.splits
        for description in self.descriptions:
            constants |= description.arrays
        return constants

    def trainer_options(self, engine: Engine, world: World) -> TrainerOptions:
        live_model = partial(self._live_model, engine, world)
        if self.files:
            self.splits |= self.inputs.ranks.on_root(partial(self._numbered_files, live_model()))
        model = live_model()
        train = self.config.train
        evaluations = {}
        monitor = None

        valid = self._unseen(model, "valid")
        if valid is not None:
            valid = self._sample(valid)
            fingerprint = xxhash.xxh3_64_hexdigest(valid.tobytes())
            monitor = train.monitor_for(self.result.score_names(self.k), fingerprint)
            every = train.validate_every or math.ceil(self.total_steps / VALIDATIONS)
            evaluations["valid"] = self._evaluation(every, valid, live_model, world)

        test = self._unseen(model, "test")
        if test is None:
            test = self._heldout_sample(model)
        if test is not None:
            evaluations["test"] = self._evaluation(self.total_steps, test, live_model, world)
        return replace(super().trainer_options(engine, world), evaluations=evaluations, monitor=monitor)

    def _live_model(self, engine: Engine, world: World) -> Linked:
        """Collective. The model as it is now, which reads its rows from the ranks that train them."""
        engine.drain()
        tables = LiveTables(engine.pieces(), self.constants(), world.allgather)
        config = self.config.model_dump(mode="json")
        alone = Ranks(threads=1, quiet=True)  # Each rank scores every example, against the rows that it holds.
        return self.result(ModelSource(tables, self.facts, config, 0, lambda: self.graph, alone))

    def _evaluation(self, every: int, examples: Array, live_model: Callable[[], Linked], world: World) -> Evaluation:
        trivial: dict[str, float] = {}  # Computed once, when it is first needed.

        def score() -> dict[str, float]:
            with world.alike():
                model = live_model()
                if not trivial:
                    trivial.update(model.measure_trivial(examples, self.k))
                return model.measure(examples, self.k) | trivial

        return Evaluation(every, score)

    def _numbered_files(self, model: Linked) -> dict[str, Array]:
        splits = {split: model.examples(file["names"]) for split, file in self.files.items()}
        if "valid" in self.files and "disliked_names" in self.files["valid"]:
            splits["valid_disliked"] = model.examples(self.files["valid"]["disliked_names"])
        return splits

    def _unseen(self, model: Linked, split: str) -> Array | None:
        """The examples of a split that are fit to score. Without any, a new run is refused, and a begun one goes on."""
        if split not in self.splits:
            return None
        if not len(self.splits[split]):
            raise ConfigError("data.holdout leaves nothing to validate on; raise it")
        key = f"data.{split}" if split in self.files else "data.holdout"
        try:
            return model.unseen(self.splits[split], key)
        except DataError as error:
            if not self.resumes:
                raise
            log.warning(f"going on without the {split} scores: {error}")
            return None

    def _heldout_sample(self, model: Linked) -> Array | None:
        """Some of the held-out examples that validation does not use, if there are any."""
        examples = self._held_for_test()
        if examples is None:
            return None
        try:
            examples = self._sample(model.unseen(examples, "data.holdout"))
            model.measure_trivial(examples, self.k)
        except DataError as error:  # Nobody asked for this score, so a graph too small for it still trains.
            log.warning(f"the run will end without a score: {error}")
            return None
        return examples

    @property
    def k(self) -> int:
        """The length of the lists that the monitored score is about, as in recall_at_20."""
        _, _, digits = self.config.train.monitor.rpartition("_at_")
        if digits.isascii() and digits.isdigit() and len(digits) < 8:
            return int(digits)
        return self.result.list_length


class LinkKind(EmbeddingKind[C]):
    def data_paths(self) -> list[Path]:
        data = self.config.data
        return all_matches(data.path, data.valid, data.test, *(getattr(data, key, None) for key in TABLES))

    def origin(self, checkpoint: Checkpoint, ranks: Ranks) -> ModelSource:
        data_kind, _ = preparer(self.config.data)
        find = partial(training_graph, checkpoint, data_kind)
        return replace(
            super().origin(checkpoint, ranks), find_graph=find, find_attributes=partial(training_attributes, checkpoint)
        )

    def store(self, data: Any, folder: Path) -> None:
        from mpi_ps.data.graph.from_objects import store_graph

        assert isinstance(self.config.data, GraphSettings)
        store_graph(data, self.config.data, folder)
