"""The next item from a user's last ones. Its examples need any rows at once, so it runs on the parameter server."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from mpi_ps.base.arrays import Array
from mpi_ps.base.pieces import Piece
from mpi_ps.base.settings import Count, Share
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.batches import Batches
from mpi_ps.data.files.paths import named
from mpi_ps.data.graph.adjacency import load_graph
from mpi_ps.data.graph.histories import HistoryDataset
from mpi_ps.data.graph.settings import SequenceSettings
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.contract import Allocation, RateSettings, Strategy
from mpi_ps.engines.embedding.ranking import RankingTask
from mpi_ps.engines.embedding.samples.epochs import EpochSamples
from mpi_ps.engines.embedding.warm_start import Match
from mpi_ps.engines.ps.exchange import Setup
from mpi_ps.engines.ps.optimizers import OptimizerSettings
from mpi_ps.engines.ps.placement import Slices
from mpi_ps.engines.ps.settings import ServerSettings
from mpi_ps.engines.ps.strategy import choose_strategy
from mpi_ps.engines.ps.topology import arrange
from mpi_ps.engines.ps.workload import ServedWorkload
from mpi_ps.engines.wrappers import AsEmbedding, WrappedStrategy
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.kinds.families import batch_size
from mpi_ps.kinds.families.embedding_config import VectorSettings
from mpi_ps.kinds.families.embedding_job import noise_from
from mpi_ps.kinds.families.graph import AttributeSettings, LinkConfig, LinkJob, LinkTraining
from mpi_ps.kinds.families.ranking import Negatives, RankingKind, some_users
from mpi_ps.models.next_item import ITEMS, PLACES, HistoryDesign, HistoryModel
from mpi_ps.results.embeddings.next_item import NextItem, left_out_examples
from mpi_ps.training.schedule import ScheduleSettings

GROUP = 1024  # Examples that share their negatives.
FEW_REPEATS = 0.01  # With a smaller share of the events, users are taken never to return to an item.


class NextItemSettings(AttributeSettings, VectorSettings):
    kind: Literal["next-item"]
    """A softmax over the cosines of items with a weighted sum of the user's last ones."""
    last: Annotated[Count, Field(le=1024)] = 10
    """How many of a user's last items count."""
    negatives: Negatives = 256
    """Negatives for each example. Groups of 1,024 examples share theirs."""
    temperature: Annotated[float, Field(ge=1e-3, le=1e3)] = 0.085
    """Cosines are divided by this. A lower one fits the seen events more closely."""
    dropout: Share = 0.2
    """The share of the coordinates of its last items' sum that a training example does without."""
    noise_power: Annotated[float, Field(ge=0, le=1)] = 0.3
    """Negatives are drawn by the number of an item's users to this power, and count so much less; 0 is uniform."""
    popularity: Annotated[float, Field(ge=-1, le=1)] = 0.0
    """An item's score is its cosine, plus this times the log of its number of users. Training does not use it."""


class NextItemTraining(LinkTraining):
    epochs: Count = 12
    """Passes over the data."""
    monitor: str = "ndcg_at_10"
    """The validation score that picks the best model: `hit_rate_at_K` or `ndcg_at_K`."""


class NextItemConfig(LinkConfig):
    data: SequenceSettings
    model: NextItemSettings
    train: NextItemTraining
    optimizer: RateSettings = RateSettings(lr=0.1)
    schedule: ScheduleSettings = ScheduleSettings(kind="linear", final=0.05)


class NextItemJob(LinkJob):
    config: NextItemConfig
    result = NextItem
    unit = "examples"

    def __init__(self, config: NextItemConfig, inputs: Inputs) -> None:
        model = config.model
        train = config.train
        if model.freeze_old:
            raise ConfigError("model.freeze_old would not keep the lists, as a user is made of its items; unset it")
        sequences = load_graph(config.data, inputs)
        self.examples = sequences.facts["examples"]
        if not self.examples:
            raise DataError(f"{named(config.data.path)}: no user has two items to train on; give longer histories")
        if train.batch is None:
            train.batch = batch_size.HISTORIES.batch_for(self.examples)

        # The task describes the table of items, for its ids and for a warm start.
        items = sequences.facts["items"]
        samples = EpochSamples(sequences, train.epochs * self.examples, train.batch, model.dim, config.run.seed)
        noise = noise_from(sequences, "degree", items, model.noise_power)
        task = RankingTask(ITEMS, ITEMS, items, model.dim, model.negatives, noise, samples, config.run.seed)
        super().__init__(config, inputs, sequences, [task], {"model.kind": model.kind, "model.last": model.last})
        self.id_lists["user_ids"] = sequences["user_ids"]
        self.facts |= {key: sequences.facts[key] for key in ("values", "liked_above") if key in sequences.facts}

    @property
    def total_steps(self) -> int:
        steps_per_epoch = -(-self.examples // self.tasks[0].samples.batch)
        return self.config.train.epochs * steps_per_epoch

    def _reading(self) -> SequenceSettings:
        return self.config.data.like(self.data.facts)

    def _left_out(self, split: str) -> Array | None:
        if not self.data.facts["left_out"]:
            return None
        examples = self.inputs.ranks.on_root(
            lambda: some_users(left_out_examples(self.data["offsets"], self.data["targets"], split))
        )
        return examples if len(examples) else None

    def _held_for_validation(self) -> Array | None:
        return self._left_out("valid")

    def _held_for_test(self) -> Array | None:
        return self._left_out("test")

    def _sample(self, examples: Array) -> Array:
        return some_users(examples)

    def _history(self, saved: Checkpoint | None) -> Prepared | None:
        """An update takes the whole log as its data."""
        return None

    def match_rows(self, source: Path, keep_missing: bool) -> Match:
        match = super().match_rows(source, keep_missing)
        if isinstance(match.source, Checkpoint) and PLACES not in match.source.arrays:
            raise ConfigError(f"model.init_from: {source} is a run of another kind; start from its exported vectors")
        return match

    def warm_start(self, pieces: list[Piece]) -> None:
        source = self.match.source if self.match else None
        if isinstance(source, Checkpoint) and source.shape(PLACES)[0] == self.config.model.last:
            source.fill([piece for piece in pieces if piece.name in (PLACES, f"optimizer/{PLACES}/squares")])
        super().warm_start(pieces)

    def _workload(self) -> ServedWorkload:
        settings = self.config.model
        task = self.tasks[0]
        has_repeats = self.data.facts["repeats"] > FEW_REPEATS * self.examples
        design = HistoryDesign(settings.dim, settings.last, settings.temperature, settings.dropout, has_repeats)
        noise = task.noise(range(task.rows))
        data = HistoryDataset(self.data, settings.last, noise, settings.negatives, GROUP, task.seed)
        batches = Batches(data, task.samples.batch, self.config.train.epochs, task.seed)
        return ServedWorkload(HistoryModel(task.rows, design), None, batches, [], suits_local_steps=False)

    def _engine_strategy(self, allocation: Allocation) -> Strategy:
        config = self.config
        workload = self._workload()
        cluster = ServerSettings(**config.cluster.model_dump())
        optimizer = OptimizerSettings(kind="adagrad", lr=config.optimizer.lr)
        topology = arrange(cluster, allocation.nodes)
        setup = Setup(Slices(workload.model.params), topology, cluster, optimizer, config.run.seed, allocation.threads)
        strategy = choose_strategy(workload, setup, allocation, self.inputs.ranks)
        return WrappedStrategy(strategy, lambda engine, _: AsEmbedding(engine))


class NextItemKind(RankingKind[NextItemConfig]):
    schema = NextItemConfig
    result = NextItem
    columns = ("user", "item")

    def job(self, inputs: Inputs) -> NextItemJob:
        return NextItemJob(self.config, inputs)
