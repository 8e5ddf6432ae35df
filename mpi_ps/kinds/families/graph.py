"""What the kinds that train on edges, pairs or triples share: their data, and validation on some of it."""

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
from mpi_ps.engines.contract import Engine
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.families.embedding import EmbeddingConfig, EmbeddingJob, EmbeddingKind, EngineSettings, StepSettings
from mpi_ps.kinds.families.validation import Validating
from mpi_ps.results.embeddings.linked import Linked, training_graph
from mpi_ps.results.embeddings.links import NodeEmbeddings
from mpi_ps.results.embeddings.model import Origin
from mpi_ps.results.embeddings.tables import Live
from mpi_ps.results.workers import Workers
from mpi_ps.training.trainer import Course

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
        data, tagged = self.config.data, self.facts.get("tagged", False)
        given = {"valid": data.valid, "test": data.test}
        self.files = {name: load_examples(path, data, tagged, self.inputs) for name, path in given.items() if path}
        self.splits: dict[str, Array] = {}
        if "valid" not in self.files and (held := self._held_for_validation()) is not None:
            self.splits["valid"] = held
        if "valid" not in self.files | self.splits:
            self.config.train.refuse_without_data(None, "data.valid or data.holdout")

    def _held_for_validation(self) -> Array | None:
        """Held-out edges are for `eval`, unless validation is asked for; then it has every second."""
        train = self.config.train
        if "heldout" not in self.data or not (train.patience or train.validate_every):
            return None
        self.facts["validated_on_heldout"] = True
        return self.data["heldout"][::2]

    def _to_validate_on(self, examples: Array) -> Array:
        return examples[some_of(len(examples))]

    def start(self, world: World) -> Engine:
        self.world, self.engine = world, super().start(world)
        return self.engine

    def _model(self) -> Linked:
        self.engine.settle()
        tables = Live(self.engine.pieces(), self.constants(), self.world.allgather)
        config, workers = self.config.model_dump(mode="json"), Workers(1, quiet=True)
        return self.result(Origin(tables, self.facts, config, 0, lambda: self.data, workers))

    def _measure(self, examples: Array) -> dict[str, float]:
        with self.world.alike():
            return self._model().measure(examples, self.k)

    @property
    def k(self) -> int:
        """The length of the lists that the monitored score is about."""
        digits = self.config.train.monitor.rpartition("_at_")[2]
        return int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 8 else 20

    def constants(self) -> dict[str, Array]:
        return super().constants() | self.splits

    def course(self, header: dict[str, Any]) -> Course:
        if self.files:
            model = self._model()
            self.splits |= self.inputs.on_root(
                lambda: {name: model.examples(own["names"]) for name, own in self.files.items()}
            )
        course, train, evaluations = super().course(header), self.config.train, {}
        if "valid" in self.splits:
            if not len(valid := self._to_validate_on(self.splits["valid"])):
                raise ConfigError("data.holdout leaves nothing to validate on; raise it")
            train.watch(course, self.result.score_names(self.k), xxhash.xxh3_64_hexdigest(valid.tobytes()))
            every = train.validate_every or -(-self.total_steps // VALIDATIONS)
            evaluations["valid"] = every, partial(self._measure, valid)
        if "test" in self.splits:
            evaluations["test"] = self.total_steps, partial(self._measure, self.splits["test"])
        for name, examples in self.splits.items():
            self._model().require_known(examples, f"data.{name}")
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
