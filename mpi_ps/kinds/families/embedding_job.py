"""What the jobs that train embeddings share: their tasks, their ids, and a warm start."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from mpi_ps.base.arrays import Array, as_slice
from mpi_ps.base.pieces import Piece
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.files.text import RAW
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.contract import Allocation, Engine, Strategy
from mpi_ps.engines.embedding.samples.contract import Samples
from mpi_ps.engines.embedding.strategy import Workload, choose_strategy
from mpi_ps.engines.embedding.task import Task
from mpi_ps.engines.embedding.warm_start import Match, copy_rows, ids_of, match_rows
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.contract import Job
from mpi_ps.kinds.families.embedding_config import EmbeddingConfig, EngineSettings
from mpi_ps.training.options import TrainerOptions

FROZEN = "frozen/"  # In a checkpoint, before a table's name: a flag for each row that must not change.
NEWLINE = ord("\n")  # It ends each id in a list of ids.


def noise_from(data: Prepared, counts: str, rows: int, power: float) -> Callable[[range | Array], Array]:
    """Weights for negatives from an array of the data. Later rows, which a warm start may add, have none."""
    mapped = cache(lambda: data[counts])

    def noise(wanted: range | Array) -> Array:
        if not isinstance(wanted, range):
            return mapped().take(wanted, mode="clip") ** power
        known = data[counts][:rows][as_slice(wanted)]
        weights = known.astype(np.float64) ** power
        return np.pad(weights, (0, len(wanted) - len(weights)))

    return noise


def make_task(
    config: EmbeddingConfig,
    tables: tuple[str, str],
    rows: int,
    data: Prepared,
    counts: str,
    samples: Samples,
    **more: Any,
) -> Task:
    """`tables` names the source and the target, and `counts` the array of `data` by which negatives are drawn."""
    model = config.model
    noise = noise_from(data, counts, rows, model.noise_power)
    return Task(*tables, rows, model.dim, model.negatives, noise, samples, config.run.seed, **more)


class EmbeddingJob(Job):
    config: EmbeddingConfig
    unit: ClassVar[str] = "samples"  # What the reported rate counts.

    def __init__(
        self, config: EmbeddingConfig, inputs: Inputs, data: Prepared, tasks: list[Task], fixed: dict[str, Any]
    ) -> None:
        """`fixed` has the kind's own settings that a resume cannot change."""
        self.config = config
        self.inputs = inputs
        self.data = data
        self.tasks = tasks
        task = tasks[0]
        self.id_lists = {ids_of(table): data[ids_of(table)] for table in task.tables}
        self.match: Match | None = None  # Of the rows of model.init_from to ours, until they are copied.
        self.identity = fixed | {
            "model.dim": task.dim,
            "the number of ids": task.rows,
            "the data (data.path and how it is read)": data.fingerprint,
            "train.batch": task.samples.batch,
            "model.keep_missing": config.model.keep_missing,
            "model.freeze_old": config.model.freeze_old,
        }
        self.facts = {
            "heldout": "heldout" in data,
            "vectors": [task.source for task in tasks],
            "contexts": [task.target for task in tasks],
        }
        self.facts |= {key: data.facts[key] for key in ("bipartite", "tagged") if key in data.facts}

    @property
    def total_steps(self) -> int:
        return self.tasks[0].total_steps

    def data_sizes(self) -> dict[str, int]:
        counts = {name: self.data.facts[name] for name in ("arcs", "tokens", "lines") if name in self.data.facts}
        return {"ids": self.tasks[0].rows} | counts

    def inherit(self, saved: Checkpoint | None) -> None:
        model = self.config.model
        carries_over = model.keep_missing or model.freeze_old
        if model.freeze_old and self.config.cluster.wire != "float32":
            raise ConfigError("cluster.wire would round the rows that model.freeze_old keeps as they are; unset one")
        if saved:
            if carries_over:
                kept, frozen = self.inputs.ranks.on_root(partial(self._carried_by, saved))
                self._carry_over(kept, frozen)
        elif model.init_from:
            self.match = self.inputs.ranks.on_root(partial(self.match_rows, Path(model.init_from), model.keep_missing))
            frozen = self.match.old_rows() if model.freeze_old else {}
            self._carry_over(self.match.kept, frozen)
        elif carries_over:
            raise ConfigError("model.keep_missing and model.freeze_old are for a warm start; set model.init_from")

    def match_rows(self, source: Path, keep_missing: bool) -> Match:
        encoding = RAW if self.config.data.encoding == RAW else self.config.model.init_encoding
        return match_rows(source, self.id_lists, self.tasks, keep_missing, self.inputs.scratch, encoding)

    def _carried_by(self, saved: Checkpoint) -> tuple[dict[str, Array], dict[str, Array]]:
        """What `_carry_over` was given when the run began."""
        kept = {}
        for name, ids in self.id_lists.items():
            if name in saved.arrays:
                kept[name] = saved.read(name, slice(len(ids), None))
        frozen = {}
        for name in saved.arrays:
            if name.startswith(FROZEN):
                frozen[name.removeprefix(FROZEN)] = np.flatnonzero(saved.read(name))
        return kept, frozen

    def _carry_over(self, kept: dict[str, Array], frozen: dict[str, Array]) -> None:
        """Adds rows for the ids that are kept, by list of ids; and flags the rows that are frozen, by table."""
        added = {}
        for name, ids in kept.items():
            added[name] = int(np.count_nonzero(ids == NEWLINE))
            if added[name]:
                self.id_lists[name] = np.concatenate([self.id_lists[name], ids])

        for task in self.tasks:
            task.rows += added.get("ids", 0)
            task.sizes = {table: rows + added.get(ids_of(table), 0) for table, rows in task.sizes.items()}
            for table in task.tables:
                if table in task.frozen:
                    task.frozen[table] = np.pad(task.frozen[table], (0, added.get(ids_of(table), 0)))
                if table in frozen:
                    is_frozen = np.isin(np.arange(task.rows_of(table)), frozen[table])
                    task.frozen[table] = is_frozen.view(np.uint8)
            if all(table in task.frozen and task.frozen[table].all() for table in task.tables):
                raise ConfigError("the run would train nothing, as the data has no new id; unset model.freeze_old")

    def constants(self) -> dict[str, Array]:
        """What each checkpoint holds besides the tables."""
        constants = dict(self.id_lists)
        for task in self.tasks:
            for table, flags in task.frozen.items():
                constants[FROZEN + table] = flags
        return constants

    def workload(self) -> Workload:
        train = self.config.train
        return Workload(
            self.tasks,
            engine=train.engine if isinstance(train, EngineSettings) else "blocks",
            column_batch=train.column_batch if isinstance(train, EngineSettings) else None,
            servers=self.config.cluster.servers,
            sends_bfloat16=self.config.cluster.wire == "bfloat16",
            constant_bytes=sum(values.nbytes for values in self.constants().values()),
        )

    def strategy(self, allocation: Allocation) -> Strategy:
        return choose_strategy(self.workload(), allocation)

    def smaller_model(self) -> str:
        return "a smaller model.dim or model.negatives"

    def require_samples(self) -> None:
        self.tasks[0].samples.require_some()

    def warm_start(self, pieces: list[Piece]) -> None:
        if self.match:
            copy_rows(self.match, pieces, self.inputs.ranks)
            self.match = None

    @property
    def units_per_step(self) -> float:
        return self.tasks[0].samples.length / self.total_steps

    def trainer_options(self, engine: Engine, world: World) -> TrainerOptions:
        return TrainerOptions(self.header(), self.unit, self.units_per_step, self.constants())
