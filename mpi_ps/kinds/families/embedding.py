"""What embeddings share: their engines, warm start, forecast, scores and export."""

import logging
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast

import numpy as np
from pydantic import Field

from mpi_ps.base.arrays import Array, as_slice
from mpi_ps.base.pieces import Piece
from mpi_ps.base.settings import Count, Settings
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.cluster.mpi.team import find_nodes, node_team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.cluster.nodes import shared_memory_limit
from mpi_ps.cluster.settings import ClusterSettings
from mpi_ps.data.files.text import TextSettings
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.contract import Engine, Forecast
from mpi_ps.engines.embedding.active import OnSomeRanks
from mpi_ps.engines.embedding.bags import BagEngine
from mpi_ps.engines.embedding.blocks import BlockEngine, choose_layout
from mpi_ps.engines.embedding.capacity import most_ranks
from mpi_ps.engines.embedding.columns import ColumnEngine
from mpi_ps.engines.embedding.forecast import add_bags, add_blocks, add_columns
from mpi_ps.engines.embedding.task import Samples, SideBySide, Task, padded
from mpi_ps.engines.embedding.timing import compute_seconds
from mpi_ps.engines.embedding.warm_start import Match, copy_rows, ids_of, match_rows
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.contract import Job, Kind, Request
from mpi_ps.results.embeddings.links import NodeEmbeddings
from mpi_ps.results.embeddings.model import Embeddings, Origin
from mpi_ps.results.embeddings.picture import draw_vectors
from mpi_ps.results.embeddings.tables import Saved
from mpi_ps.results.workers import Workers
from mpi_ps.training.config import Config
from mpi_ps.training.schedule import ScheduleSettings
from mpi_ps.training.trainer import Course

log = logging.getLogger(__name__)

FROZEN = "frozen/"


class VectorSettings(Settings):
    dim: Annotated[Count, Field(le=1 << 14)] = 128
    """The length of a vector."""
    negatives: Annotated[Count, Field(le=1000)] = 5
    """Negatives for each sample. Groups of 16 samples share theirs."""
    noise_power: Annotated[float, Field(ge=0, le=1)] = 0.75
    """Negatives are drawn by degree or count to this power; 0 is uniform."""
    init_from: str | None = None
    """A run folder, a word2vec file (`.bin` is binary) or Parquet to start from. Ids that it lacks start fresh."""
    keep_missing: bool = False
    """Keeps the ids of `init_from` that the data lacks, with their vectors."""
    freeze_old: bool = False
    """Trains only the rows that `init_from` lacks, so that the old vectors stay as they are."""


class StepSettings(Settings):
    batch: Annotated[Count, Field(le=1 << 27)] | None = None
    """Samples or tokens in a step, over all ranks. Unset, it follows from the size of the data."""


class EngineSettings(StepSettings):
    engine: Literal["blocks", "columns"] = "blocks"
    """`blocks` gives each rank some rows; `columns` gives each server some columns of every row."""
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
    train: StepSettings


C = TypeVar("C", bound=EmbeddingConfig)


def noise_from(data: Prepared, counts: str, rows: int, power: float) -> Callable[[range | Array], Array]:
    """Weights for negatives from an array of the data. Later rows, which a warm start may add, have none."""
    mapped = cache(lambda: data[counts])

    def noise(wanted: range | Array) -> Array:
        if isinstance(wanted, range):
            weights = data[counts][:rows][as_slice(wanted)].astype(np.float64) ** power
            return np.pad(weights, (0, len(wanted) - len(weights)))
        return mapped().take(wanted, mode="clip") ** power

    return noise


def make_task(
    config: EmbeddingConfig, tables: tuple[str, str], rows: int, data: Prepared, counts: str, samples: Samples
) -> Task:
    model = config.model
    noise = noise_from(data, counts, rows, model.noise_power)
    return Task(*tables, rows, model.dim, model.negatives, noise, samples, config.run.seed)


class EmbeddingJob(Job):
    config: EmbeddingConfig
    smaller = "a smaller model.dim or model.negatives"
    limits_ranks = "the data"
    mapped_bytes = node_bytes = 0  # Of the data that every rank maps, and of tables built once on a node.
    counted = 1.0  # The share of the samples' units that the reported rate counts.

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

        self.id_lists = {name: data[name] for name in dict.fromkeys(ids_of(table) for table in task.tables)}
        self.match: Match | None = None

    @property
    def total_steps(self) -> int:  # type: ignore[override]
        return self.tasks[0].total_steps

    @property
    def column_batch(self) -> int:
        return cast(EngineSettings, self.config.train).column_batch

    def engine_for(self, ranks: int) -> str:
        return getattr(self.config.train, "engine", "blocks")

    def settle(self, saved: Checkpoint | None) -> None:
        model, on_root = self.config.model, self.inputs.on_root
        self.identity |= {f"model.{key}": getattr(model, key) for key in ("keep_missing", "freeze_old")}
        if model.freeze_old and self.config.cluster.wire != "float32":
            raise ConfigError("cluster.wire would round the rows that model.freeze_old keeps as they are; unset one")
        if not saved and not model.init_from and (model.keep_missing or model.freeze_old):
            raise ConfigError("model.keep_missing and model.freeze_old are for a warm start; set model.init_from")
        if saved and (model.keep_missing or model.freeze_old):
            self._carry_over(*on_root(partial(self._carried_by, saved)))
        elif not saved and model.init_from:
            arguments = self.id_lists, self.tasks, model.keep_missing, self.inputs.scratch, self.config.data.encoding
            self.match = match = on_root(partial(match_rows, Path(model.init_from), *arguments))
            self._carry_over(match.kept, match.old_rows() if model.freeze_old else {})

    def _carried_by(self, saved: Checkpoint) -> tuple[dict[str, Array], dict[str, Array]]:
        kept = {
            name: saved.read(name, slice(len(ids), None)) for name, ids in self.id_lists.items() if name in saved.arrays
        }
        frozen = {name[len(FROZEN) :]: saved.read(name) for name in saved.arrays if name.startswith(FROZEN)}
        return kept, {table: np.flatnonzero(flags) for table, flags in frozen.items()}

    def _carry_over(self, kept: dict[str, Array], frozen: dict[str, Array]) -> None:
        """Adds rows for the ids that are kept, and flags the rows that are frozen."""
        added = {name: int(np.count_nonzero(ids == 10)) for name, ids in kept.items()}
        self.id_lists |= {name: np.concatenate([self.id_lists[name], kept[name]]) for name in kept if added[name]}
        for task in self.tasks:
            task.rows += added.get("ids", 0)
            task.sizes = {table: rows + added.get(ids_of(table), 0) for table, rows in task.sizes.items()}
            for table in frozen.keys() & task.tables:
                task.frozen[table] = np.isin(np.arange(task.rows_of(table)), frozen[table]).view(np.uint8)
            if task.frozen.keys() == set(task.tables) and all(flags.all() for flags in task.frozen.values()):
                raise ConfigError("the run would train nothing, as the data has no new id; unset model.freeze_old")

    def constants(self) -> dict[str, Array]:
        return self.id_lists | {FROZEN + table: flags for task in self.tasks for table, flags in task.frozen.items()}

    def require_samples(self) -> None:
        self.tasks[0].samples.require_some()

    def _check_roles(self, ranks: int) -> None:
        servers = self.config.cluster.servers
        if servers and self.engine_for(ranks) == "blocks":
            other = ' or set train.engine = "columns"' * isinstance(self.config.train, EngineSettings)
            raise ConfigError(f"cluster.servers is set, but the blocks engine has none; unset it{other}")
        if servers >= ranks:
            raise ConfigError(
                f"cluster.servers = {servers} leaves no worker among {ranks} ranks; start more ranks or fewer servers"
            )

    def training_ranks(self, ranks: int, on_first_node: int) -> tuple[int, str]:
        """How many of the ranks train; and, where that is not all, a sentence that says why."""
        if self.engine_for(ranks) == "columns":
            return ranks, ""
        most = min(most_ranks(task) for task in self.tasks)
        if self.tasks[0].samples.bags and on_first_node < ranks and on_first_node <= most:
            return on_first_node, 'CBOW trains on the first node alone; train.engine = "columns" spreads it over all'
        if ranks <= most:
            return ranks, ""
        return most, (
            f"training on {most:,} of the {ranks:,} ranks, as {self.limits_ranks} is too small for more without a loss "
            f"of quality or speed; a job of {most:,} would free the rest"
        )

    def _nodes(self, world: World) -> list[int]:
        """Where shared memory is too small for the tables, each rank is a node of its own."""
        nodes = find_nodes(world, self.config.cluster.ranks_per_node)
        training, _ = self.training_ranks(world.size, nodes.count(nodes[0]))
        share = 2 if self.tasks[0].samples.bags else nodes[:training].count(nodes[world.rank]) / training
        needed = self.node_bytes + share * sum(
            task.rows * (4 * padded(task.dim) * (1 + len(task.state)) + 8) for task in self.tasks
        )
        if world.first_where(1.2 * needed > shared_memory_limit()) is None or len(set(nodes)) == world.size:
            return nodes
        log.warning(f"/dev/shm has no room for {needed / 1e6:,.0f} MB, so ranks share no memory; enlarge it for speed")
        return list(range(world.size))

    def start(self, world: World) -> Engine:
        nodes = self._nodes(world)
        first_node = [rank for rank, node in enumerate(nodes) if node == nodes[0]]
        count, reason = self.training_ranks(world.size, len(first_node))
        if reason:
            log.info(reason)
        engine = self.engine_for(world.size)
        shares_tables = engine == "blocks" and self.tasks[0].samples.bags
        members = first_node[:count] if shares_tables else range(count)
        build = partial(self._build_engine, engine, [nodes[rank] for rank in members])
        return OnSomeRanks(world, members, self.total_steps, build)

    def _build_engine(self, engine: str, nodes: list[int], world: World) -> Engine:
        """`world` has only the ranks that train, and `nodes` the node of each."""
        cluster = self.config.cluster
        team = node_team(world, nodes)
        engines: list[Engine] = []
        for task in self.tasks:
            task.samples.share_on(team)
            if engine == "columns":
                engines.append(ColumnEngine(task, world, cluster.servers, self.column_batch))
            elif task.samples.bags:
                engines.append(BagEngine(task, team))
            else:
                engines.append(BlockEngine(task, team, nodes, cluster.wire == "bfloat16"))
        return SideBySide(engines, team)

    def warm_start(self, pieces: list[Piece]) -> None:
        if self.match:
            copy_rows(self.match, pieces, self.inputs.crew)
            self.match = None

    def course(self, header: dict[str, Any]) -> Course:
        return Course(
            header, self.unit, self.counted * self.tasks[0].samples.length / self.total_steps, self.constants()
        )

    def compute_seconds(self, ranks: int, ranks_per_node: int) -> float | None:
        if self.engine_for(ranks) == "columns" or self.tasks[0].samples.bags:
            return None
        training, _ = self.training_ranks(ranks, ranks_per_node)
        return sum(compute_seconds(task, training, training > ranks_per_node) for task in self.tasks)

    def forecast(self, ranks: int, ranks_per_node: int) -> Forecast:
        self._check_roles(ranks)
        forecast = Forecast.empty(ranks, sum(own.nbytes for own in self.constants().values()))
        cluster = self.config.cluster
        training, forecast.why_idle = self.training_ranks(ranks, ranks_per_node)
        forecast.mapped[:training] = [self.mapped_bytes + self.node_bytes] * training
        for first in range(0, training, ranks_per_node):
            forecast.memory[first] += self.node_bytes
            forecast.mapped[first] -= self.node_bytes
        for task in self.tasks:
            forecast.checkpoint_bytes += sum(map(task.rows_of, task.tables)) * task.dim * 4 * (1 + len(task.state))
            if self.engine_for(ranks) == "columns":
                add_columns(forecast, task, cluster.servers, self.column_batch, ranks_per_node)
            elif task.samples.bags:
                add_bags(forecast, task, training)
            else:
                layout = choose_layout(task, training, training > ranks_per_node)
                add_blocks(forecast, task, layout, ranks_per_node, cluster.wire == "bfloat16")
        return forecast


class EmbeddingKind(Kind[C]):
    description = "embeddings"
    result: type[Embeddings] = NodeEmbeddings

    def other_paths(self) -> list[Path]:
        return [Path(path) for path in [self.config.model.init_from] if path]

    def origin(self, checkpoint: Checkpoint, workers: Workers) -> Origin:
        config = self.config.model_dump(mode="json")
        return Origin(Saved(checkpoint), checkpoint.facts, config, checkpoint.step, workers=workers)

    def open(self, checkpoint: Checkpoint, workers: Workers | None = None) -> Embeddings:
        """The model, which reads from the checkpoint what it needs, when it needs it."""
        return self.result(self.origin(checkpoint, workers or Workers()))

    def load(self, checkpoint: Checkpoint) -> Embeddings:
        model = self.open(checkpoint)
        _ = model.ids, model.vectors
        return model

    def load_whole(self, checkpoint: Checkpoint) -> Embeddings:
        model = self.open(checkpoint)
        model.origin.tables.hold()
        _ = model.origin.graph
        return model

    def export(self, checkpoint: Checkpoint, path: Path, form: str | None, table: str | None = None) -> list[Path]:
        return self.open(checkpoint).table(table).export(path, form)

    def pictures(self, checkpoint: Checkpoint) -> dict[str, Callable[[Any], None]]:
        return {"The commonest ids, by their first two principal components": partial(draw_vectors, checkpoint)}

    def score(self, checkpoint: Checkpoint, request: Request) -> dict[str, float]:
        return score_vectors(self.open(checkpoint, request.workers), request)


def score_vectors(model: Embeddings, request: Request) -> dict[str, float]:
    if request.data and request.edges:
        raise ConfigError("--data and --edges both name the rows to score; give one")
    keys = "labels", "train_share", "similarity", "analogies", "restrict"
    options = {key: getattr(request, key) for key in keys}
    return model.evaluate(request.data or request.edges, k=request.count, overrides=request.set, **options)
