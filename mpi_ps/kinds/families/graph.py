"""What the kinds that train on edges, pairs or triples share: their data, and validation on some of it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import xxhash

from mpi_ps.base.arrays import Array
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.batches import shuffled
from mpi_ps.data.files.paths import matches
from mpi_ps.data.graph.adjacency import preparer
from mpi_ps.data.graph.examples import load_examples
from mpi_ps.data.graph.settings import GraphSettings, LinkSettings
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.contract import Engine
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.kinds.families.embedding import (
    EmbeddingConfig,
    EmbeddingJob,
    EmbeddingKind,
    EngineSettings,
    StepSettings,
    noise_from,
)
from mpi_ps.kinds.families.updates import history_facts, load_history
from mpi_ps.kinds.families.validation import Validating
from mpi_ps.results.embeddings.linked import HISTORY, Linked, training_graph
from mpi_ps.results.embeddings.links import NodeEmbeddings
from mpi_ps.results.embeddings.model import Origin
from mpi_ps.results.embeddings.tables import Live
from mpi_ps.results.workers import Workers
from mpi_ps.training.trainer import Course

log = logging.getLogger(__name__)

Scorer = Callable[[], dict[str, float]]

VALIDATIONS = 10
VALIDATED = 5000  # The most edges, triples or users in one validation.


class LinkTraining(Validating, StepSettings):
    pass


class GraphTraining(LinkTraining, EngineSettings):
    monitor: str = "link_auc"
    """The validation score that picks the best model."""


class LinkConfig(EmbeddingConfig):
    data: LinkSettings
    train: LinkTraining


C = TypeVar("C", bound=LinkConfig)


def some_of(count: int) -> Array:
    return shuffled(count, np.arange(min(count, VALIDATED)), "validation")


class LinkJob(EmbeddingJob):
    config: LinkConfig
    result: type[Linked] = NodeEmbeddings

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.graph = self.data  # All that the model has been trained on. An update's is its history.
        data = self._reading()
        tagged = self.facts.get("tagged", False)
        given = {"valid": data.valid, "test": data.test}
        self.files = {name: load_examples(path, data, tagged, self.inputs) for name, path in given.items() if path}
        self.splits: dict[str, Array] = {}
        if "valid" not in self.files and (held := self._held_for_validation()) is not None:
            self.splits["valid"] = held
        if "valid" not in self.files | self.splits:
            self.config.train.refuse_without_data(None, "data.valid or data.holdout")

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

    def settle(self, saved: Checkpoint | None) -> None:
        super().settle(saved)
        self.resumes = saved is not None
        if history := load_history(self, self.result, saved):
            self.graph = history
            self.facts[HISTORY] = history_facts(history)
            for task in self.tasks:
                task.noise = noise_from(history, "degree", task.rows, self.config.model.noise_power)
            length = self._train_on(history)
            log.info(f"the update trains on the old and the new data together; {length}")

    def _train_on(self, history: Prepared) -> str:
        """Draws samples from old and new data, as the new alone would make the model forget. Says for how long."""
        raise NotImplementedError

    def start(self, world: World) -> Engine:
        self.world, self.engine = world, super().start(world)
        return self.engine

    def _model(self) -> Linked:
        self.engine.settle()
        tables = Live(self.engine.pieces(), self.constants(), self.world.allgather)
        config, workers = self.config.model_dump(mode="json"), Workers(1, quiet=True)
        return self.result(Origin(tables, self.facts, config, 0, lambda: self.graph, workers))

    def _scorer(self, examples: Array) -> Scorer:
        """The trivial scores are computed once, when they are first needed."""
        trivial: dict[str, float] = {}

        def score() -> dict[str, float]:
            with self.world.alike():
                model = self._model()
                if not trivial:
                    trivial.update(model.measure_trivial(examples, self.k))
                return model.measure(examples, self.k) | trivial

        return score

    def _unseen(self, model: Linked, split: str) -> Array | None:
        """The examples of a split that are fit to score. Without any, a new run is refused, and a begun one goes on."""
        if split not in self.splits:
            return None
        if not len(self.splits[split]):
            raise ConfigError("data.holdout leaves nothing to validate on; raise it")
        try:
            return model.unseen(self.splits[split], f"data.{split}" if split in self.files else "data.holdout")
        except DataError as error:
            if not self.resumes:
                raise
            log.warning(f"going on without the {split} scores: {error}")
            return None

    def _heldout_scorer(self, model: Linked) -> Scorer | None:
        """For a sample of the held-out examples that validation does not use, if there are any."""
        examples = self._held_for_test()
        if examples is None:
            return None
        try:
            examples = self._sample(model.unseen(examples, "data.holdout"))
            model.measure_trivial(examples, self.k)
        except DataError as error:  # Nobody asked for this score, so a graph too small for it still trains.
            log.warning(f"the run will end without a score: {error}")
            return None
        return self._scorer(examples)

    @property
    def k(self) -> int:
        """The length of the lists that the monitored score is about."""
        digits = self.config.train.monitor.rpartition("_at_")[2]
        return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 8 else 20

    def constants(self) -> dict[str, Array]:
        return super().constants() | self.splits

    def _numbered_files(self, model: Linked) -> dict[str, Array]:
        splits = {name: model.examples(file["names"]) for name, file in self.files.items()}
        if "valid" in self.files and "disliked_names" in self.files["valid"]:
            splits["valid_disliked"] = model.examples(self.files["valid"]["disliked_names"])
        return splits

    def course(self, header: dict[str, Any]) -> Course:
        model = self._model()
        if self.files:
            self.splits |= self.inputs.on_root(partial(self._numbered_files, model))
            model = self._model()
        course = super().course(header)
        train = self.config.train
        evaluations = {}
        if (valid := self._unseen(model, "valid")) is not None:
            valid = self._sample(valid)
            train.watch(course, self.result.score_names(self.k), xxhash.xxh3_64_hexdigest(valid.tobytes()))
            every = train.validate_every or -(-self.total_steps // VALIDATIONS)
            evaluations["valid"] = every, self._scorer(valid)
        if (test := self._unseen(model, "test")) is not None:
            evaluations["test"] = self.total_steps, self._scorer(test)
        elif scorer := self._heldout_scorer(model):
            evaluations["test"] = self.total_steps, scorer
        return replace(course, evaluations=evaluations)


class LinkKind(EmbeddingKind[C]):
    def data_paths(self) -> list[Path]:
        data = self.config.data
        return [path for patterns in (data.path, data.valid, data.test) if patterns for path in matches(patterns)]

    def origin(self, checkpoint: Checkpoint, workers: Workers) -> Origin:
        find = partial(training_graph, checkpoint, preparer(self.config.data)[0])
        return replace(super().origin(checkpoint, workers), find_graph=find)

    def store(self, data: Any, folder: Path) -> None:
        from mpi_ps.data.graph.from_objects import store_graph

        assert isinstance(self.config.data, GraphSettings)
        store_graph(data, self.config.data, folder)
