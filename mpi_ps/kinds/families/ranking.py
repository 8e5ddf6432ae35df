"""What recommenders and knowledge graphs share: a softmax over shared negatives, for some epochs."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, cast

import numpy as np
from pydantic import Field

from mpi_ps.base.arrays import Array
from mpi_ps.base.raw_config import flattened
from mpi_ps.base.settings import Count
from mpi_ps.checkpoint.reader import Checkpoint, Damaged, checkpoint_folders
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.embedding.capacity import largest_default_step
from mpi_ps.engines.embedding.ranking import RankingTask
from mpi_ps.engines.embedding.samples.epochs import EpochSamples
from mpi_ps.kinds.families.embedding_config import VectorSettings
from mpi_ps.kinds.families.embedding_job import noise_from
from mpi_ps.kinds.families.graph import LinkConfig, LinkJob, LinkKind, LinkTraining, some_of
from mpi_ps.kinds.families.updates import update_rounds
from mpi_ps.results.embeddings.model import Embeddings

LEAST_STEP = 1 << 10
LARGE_STEP = 1 << 20

Negatives = Annotated[Count, Field(le=1 << 14)]
Group = Annotated[Count, Field(le=1 << 14)]


class RankingSettings(VectorSettings):
    negatives: Negatives = 256
    """Negatives for each sample. The samples of a group share theirs."""
    ramp_epochs: Annotated[int, Field(ge=0)] = 16
    """The first half of these epochs has a quarter of the negatives, the second half. Early on, more do little good."""
    group: Group = 256
    """The most samples that share their negatives, and make one update."""


class RankingTraining(LinkTraining):
    epochs: Count = 30
    """Passes over the data."""
    passes: Annotated[Count, Field(le=1 << 20)] | None = None
    """How often the blocks go round. Fewer send less, more mix better. Unset, a few times in an epoch."""


class RankingConfig(LinkConfig):
    model: RankingSettings
    train: RankingTraining


C = TypeVar("C", bound=LinkConfig)


def _default_batch(task: RankingTask, arcs: int) -> int:
    """A power of two that makes 8 to 16 steps of an epoch, up to a limit."""
    wanted = max(LEAST_STEP, 1 << (arcs // 16).bit_length())
    return min(wanted, largest_default_step(task, LARGE_STEP))


def earlier_run(start: str | None) -> Checkpoint | None:
    """The run that an update starts from. Whatever is wrong with it is reported when its vectors are read."""
    if start is None:
        return None
    for folder in [*checkpoint_folders(Path(start)), Path(start)]:
        with suppress(Damaged, OSError):
            return Checkpoint(folder)
    return None


def fill_unset(config: LinkConfig, inputs: Inputs, suited: dict[str, Any], alike_in: tuple[str, ...] = ()) -> None:
    """Collective. Writes the settings that suit the data, such as "model.penalty", into the config where it has none.

    An update takes its run's instead, if the two models are alike in the given keys: one week is sparser than all.
    """
    model = config.model

    def config_of_earlier_run() -> dict[str, Any]:
        run = earlier_run(model.init_from)
        return dict(flattened(run.config)) if run else {}

    earlier = inputs.ranks.on_root(config_of_earlier_run)
    if any(earlier.get(f"model.{key}") != getattr(model, key) for key in ("kind", *alike_in)):
        earlier = {}
    for name, value in suited.items():
        section, key = name.split(".")
        settings = getattr(config, section)
        if getattr(settings, key) is None:
            setattr(settings, key, value if earlier.get(name) is None else earlier[name])


def ranking_task(
    config: RankingConfig, graph: Prepared, tables: tuple[str, str], rows: int, **more: Any
) -> RankingTask:
    """`tables` names the source and the target, and `rows` counts the targets."""
    model = config.model
    train = config.train
    arcs = graph.facts["arcs"]
    seed = config.run.seed
    samples = EpochSamples(graph, train.epochs * arcs, LEAST_STEP, model.dim, seed, fixed_passes=train.passes)
    noise = noise_from(graph, "degree", rows, model.noise_power)
    ramp = model.ramp_epochs * arcs
    task = RankingTask(
        *tables, rows, model.dim, model.negatives, noise, samples, seed, group=model.group, ramp=ramp, **more
    )
    # Written into the config, so that checkpoints record it and a resumed run keeps it.
    if train.batch is None:
        train.batch = _default_batch(task, arcs)
    samples.batch = train.batch
    return task


def some_users(examples: Array) -> Array:
    """All the examples of few enough users to score while the ranks wait."""
    users = np.unique(examples[:, 0])
    return examples[np.isin(examples[:, 0], users[some_of(len(users))])]


class RankingJob(LinkJob):
    config: RankingConfig

    def smaller_model(self) -> str:
        return "a smaller model.dim, model.negatives or model.group"

    def _held_for_validation(self) -> Array | None:
        return self.data["heldout"] if self.facts["heldout"] else None

    def _train_on(self, history: Prepared) -> str:
        task = cast(RankingTask, self.tasks[0])
        samples = cast(EpochSamples, task.samples)
        all_arcs = history.facts["arcs"]
        epochs = update_rounds(self.config.train.epochs, self.data.facts["arcs"], all_arcs)
        samples.graph = history
        samples.length = epochs * all_arcs
        task.ramp = 0  # Few negatives are enough only for vectors that are still random.
        return f"epochs: {epochs}"


class RankingKind(LinkKind[C]):
    columns: ClassVar[tuple[str, ...]]

    def load(self, checkpoint: Checkpoint) -> Embeddings:
        return self.load_whole(checkpoint)

    def store(self, data: Any, folder: Path) -> None:
        from mpi_ps.data.graph.from_objects import store_rows

        store_rows(data, self.columns, self.config.data, folder)
