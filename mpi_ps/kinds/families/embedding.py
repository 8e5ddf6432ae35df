"""What embeddings share: their engines, warm start, forecast, scores and export."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import Field

from mpi_ps.base.arrays import Array, as_slice
from mpi_ps.base.draft import Draft
from mpi_ps.base.pieces import Piece
from mpi_ps.base.settings import Count, Settings
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.cluster.mpi.team import find_nodes, node_team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.cluster.nodes import shared_memory_limit
from mpi_ps.cluster.settings import ClusterSettings
from mpi_ps.data.files.text import TextSettings
from mpi_ps.data.graph.settings import ScoringSettings
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.contract import Engine, Forecast
from mpi_ps.engines.embedding.bags import BagEngine
from mpi_ps.engines.embedding.blocks import BlockEngine, choose_layout
from mpi_ps.engines.embedding.cells import NegativeSampling
from mpi_ps.engines.embedding.columns import ColumnEngine
from mpi_ps.engines.embedding.forecast import add_bags, add_blocks, add_columns
from mpi_ps.engines.embedding.task import Samples, SideBySide, Task, padded
from mpi_ps.engines.embedding.timing import compute_seconds
from mpi_ps.engines.embedding.warm_start import copy_rows, match_rows
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.kinds.contract import Job, Kind, Request
from mpi_ps.results.embeddings import node_scores, word_scores
from mpi_ps.results.embeddings.export import export_vectors
from mpi_ps.results.embeddings.picture import draw_vectors
from mpi_ps.results.embeddings.vectors import Embeddings, stored_vectors
from mpi_ps.training.config import Config
from mpi_ps.training.schedule import ScheduleSettings
from mpi_ps.training.trainer import Course

log = logging.getLogger(__name__)


class VectorSettings(Settings):
    dim: Annotated[Count, Field(le=1 << 14)] = 128
    """The length of a vector."""
    negatives: Annotated[Count, Field(le=1000)] = 5
    """Negatives for each sample. Groups of 16 samples share theirs."""
    noise_power: Annotated[float, Field(ge=0, le=1)] = 0.75
    """Negatives are drawn by degree or count to this power; 0 is uniform."""
    init_from: str | None = None
    """A run folder, a word2vec file (`.bin` is binary) or Parquet to start from. Ids that it lacks start fresh."""


class EngineSettings(Settings):
    engine: Literal["blocks", "columns"] = "blocks"
    """`blocks` gives each rank some rows; `columns` gives each server some columns of every row."""
    batch: Annotated[Count, Field(le=1 << 27)] | None = None
    """Samples (LINE) or tokens in a step, over all ranks. Unset, it follows from the size of the data."""
    column_batch: Annotated[Count, Field(le=1 << 16)] = 1024
    """For `columns`: samples in one exchange. Larger hides a network's latency, and is staler."""


class EmbeddingCluster(ClusterSettings):
    wire: Literal["float32", "bfloat16"] = "float32"
    """How `blocks` sends vectors between nodes. `bfloat16` halves the bytes, and rounds a block each time it leaves."""


class EmbeddingConfig(Config):
    cluster: EmbeddingCluster = EmbeddingCluster()
    schedule: ScheduleSettings = ScheduleSettings(kind="linear", final=1e-4)
    data: TextSettings
    model: VectorSettings
    train: EngineSettings


C = TypeVar("C", bound=EmbeddingConfig)


def make_task(
    config: EmbeddingConfig, tables: tuple[str, str], rows: int, data: Prepared, counts: str, samples: Samples
) -> Task:
    """`counts` names the array of the data by which negatives are drawn."""
    model = config.model

    def noise(part: range) -> Array:
        return data[counts][as_slice(part)].astype(np.float64) ** model.noise_power

    return Task(*tables, rows, model.dim, model.negatives, noise, samples, config.run.seed)


class EmbeddingJob(Job):
    config: EmbeddingConfig
    mapped_bytes = node_bytes = 0  # Of the data that every rank maps, and of tables built once on a node.

    def __init__(
        self,
        config: EmbeddingConfig,
        inputs: Inputs,
        data: Prepared,
        tasks: list[Task],
        unit: str,
        fixed: dict[str, Any],
    ) -> None:
        """`fixed` has the kind's own settings that a resume cannot change."""
        self.config, self.inputs, self.data, self.tasks, self.unit = config, inputs, data, tasks, unit
        task = tasks[0]
        self.total_steps, self.units_per_step = task.total_steps, task.samples.length / task.total_steps
        self.identity = fixed | {
            "model.dim": task.dim,
            "the number of ids": task.rows,
            "the data (data.path and how it is read)": data.fingerprint,
            "train.batch": task.samples.batch,
        }
        self.facts = {
            "heldout": "heldout" in data,
            "vectors": [task.source for task in tasks],
            "contexts": [task.target for task in tasks],
        } | {key: data.facts[key] for key in ("bipartite", "tagged") if key in data.facts}

    @property
    def ids(self) -> Array:
        return self.data["ids"]

    def engine_for(self, ranks: int) -> str:
        return self.config.train.engine

    def require_samples(self) -> None:
        self.tasks[0].samples.require_some()

    def _check_roles(self, ranks: int) -> None:
        servers = self.config.cluster.servers
        if servers and self.engine_for(ranks) == "blocks":
            raise ConfigError(
                'cluster.servers is set, but the blocks engine has none; unset it or set train.engine = "columns"'
            )
        if servers >= ranks:
            raise ConfigError(
                f"cluster.servers = {servers} leaves no worker among {ranks} ranks; start more ranks or fewer servers"
            )

    def _nodes(self, world: World) -> list[int]:
        """Where shared memory is too small for the tables, each rank is a node of its own."""
        nodes = find_nodes(world, self.config.cluster.ranks_per_node)
        share = 2 if self.tasks[0].samples.bags else nodes.count(nodes[world.rank]) / world.size
        needed = self.node_bytes + share * sum(task.rows * (4 * padded(task.dim) + 8) for task in self.tasks)
        if world.first_where(1.2 * needed > shared_memory_limit()) is None or len(set(nodes)) == world.size:
            return nodes
        log.warning(f"/dev/shm has no room for {needed / 1e6:,.0f} MB, so ranks share no memory; enlarge it for speed")
        return list(range(world.size))

    def start(self, world: World) -> Engine:
        cluster, nodes = self.config.cluster, self._nodes(world)
        team, engines = node_team(world, nodes), list[Engine]()
        for task in self.tasks:
            task.samples.share_on(team)
            if self.engine_for(world.size) == "columns":
                engines.append(ColumnEngine(task, world, cluster.servers, self.config.train.column_batch))
            elif task.samples.bags:
                engines.append(BagEngine(task, team))
                if team.size < world.size:
                    log.info('CBOW trains on the first node alone; train.engine = "columns" spreads it over all')
            else:
                engines.append(BlockEngine(task, team, nodes, NegativeSampling, cluster.wire == "bfloat16"))
        return SideBySide(engines, team)

    def warm_start(self, pieces: list[Piece]) -> None:
        if source := self.config.model.init_from:
            cache, encoding = self.inputs.cache, self.config.data.encoding
            match = self.inputs.on_root(lambda: match_rows(Path(source), self.ids, self.tasks, cache, encoding))
            copy_rows(match, pieces)

    def course(self, header: dict[str, Any]) -> Course:
        return Course(header, self.unit, self.units_per_step, {"ids": self.ids})

    def compute_seconds(self, ranks: int, ranks_per_node: int) -> float | None:
        if self.engine_for(ranks) == "columns" or self.tasks[0].samples.bags:
            return None
        return sum(compute_seconds(task, ranks, ranks > ranks_per_node) for task in self.tasks)

    def forecast(self, ranks: int, ranks_per_node: int) -> Forecast:
        self._check_roles(ranks)
        forecast = Forecast.empty(ranks, self.ids.nbytes)
        forecast.mapped, cluster = [self.mapped_bytes + self.node_bytes] * ranks, self.config.cluster
        for first in range(0, ranks, ranks_per_node):
            forecast.memory[first] += self.node_bytes
            forecast.mapped[first] -= self.node_bytes
        for task in self.tasks:
            forecast.checkpoint_bytes += len({task.source, task.target}) * task.rows * task.dim * 4
            if self.engine_for(ranks) == "columns":
                add_columns(forecast, task, cluster.servers, self.config.train.column_batch, ranks_per_node)
            elif task.samples.bags:
                add_bags(forecast, task, min(ranks, ranks_per_node))
            else:
                layout = choose_layout(task, ranks, ranks > ranks_per_node)
                add_blocks(forecast, task, layout, ranks_per_node, cluster.wire == "bfloat16")
        return forecast


class _Reading(Settings):
    data: ScoringSettings


class EmbeddingKind(Kind[C]):
    description = "embeddings"

    def other_paths(self) -> list[Path]:
        return [Path(path) for path in [self.config.model.init_from] if path]

    def load(self, checkpoint: Checkpoint) -> Embeddings:
        return Embeddings(stored_vectors(checkpoint), checkpoint.step)

    def export(self, checkpoint: Checkpoint, path: Path, form: str | None) -> list[Path]:
        return export_vectors(stored_vectors(checkpoint), path, form)

    def pictures(self, checkpoint: Checkpoint) -> dict[str, Callable[[Any], None]]:
        return {"The commonest ids, by their first two principal components": partial(draw_vectors, checkpoint)}

    def score(self, checkpoint: Checkpoint, request: Request) -> dict[str, float]:
        model, scores = self.load(checkpoint), dict[str, float]()
        reading = Draft({"data": {"path": str(request.edges)}}, request.set).check(_Reading).data
        if request.labels:
            if not 0 < request.train_share < 1:
                raise ConfigError("--train-share should be between 0 and 1")
            labels = node_scores.read_labels(request.labels, model, reading)
            vectors = model.vectors[[model.index[name] for name in labels]]
            scores |= node_scores.classify_nodes(vectors, list(labels.values()), request.train_share)
        if request.similarity:
            scores |= word_scores.similarity(model, request.similarity, reading)
        if request.analogies:
            scores |= word_scores.analogies(model, request.analogies, reading, request.restrict)
        if request.edges or checkpoint.facts["heldout"]:
            graph = node_scores.training_graph(checkpoint)
            if request.edges:
                links = node_scores.read_links(reading, model, checkpoint.facts.get("tagged", False))
                scores |= node_scores.predict_links(checkpoint, model, links, graph)
            elif graph:
                scores |= node_scores.predict_links(checkpoint, model, graph["heldout"], graph)
            elif not scores:
                raise DataError(
                    f"{request.run}: the prepared graph with the held-out edges is gone; run mpi-ps prepare"
                )
        if not scores:
            raise ConfigError(
                "nothing to score; give --labels, --edges, --similarity or --analogies, or train with data.holdout"
            )
        return scores
