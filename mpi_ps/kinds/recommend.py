"""A recommender: vectors for users and items, from the pairs that were seen."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from mpi_ps.base.arrays import Array
from mpi_ps.checkpoint.reader import Checkpoint, Damaged, checkpoint_folders
from mpi_ps.data.graph.adjacency import load_graph
from mpi_ps.data.graph.settings import PairSettings
from mpi_ps.data.inputs import Inputs
from mpi_ps.engines.contract import RateSettings
from mpi_ps.kinds.families.graph import some_of
from mpi_ps.kinds.families.ranking import (
    Negatives,
    RankingConfig,
    RankingJob,
    RankingKind,
    RankingSettings,
    RankingTraining,
    ranking_task,
)
from mpi_ps.results.embeddings.recommender import Recommender
from mpi_ps.training.schedule import ScheduleSettings

FIRST_BOUND = 0.1  # Only angles count, so this and the rate together set the size of a step.


class RecommendSettings(RankingSettings):
    kind: Literal["recommend"]
    """A softmax over the cosines of users and items."""
    negatives: Negatives = 512
    """Negatives for each sample. The samples of a group share theirs."""
    temperature: Annotated[float, Field(ge=1e-3, le=1e3)] = 0.09
    """Cosines are divided by this. A lower one fits the seen pairs more closely."""
    noise_power: Annotated[float, Field(ge=0, le=1)] = 0.5
    """Negatives are drawn by the number of an item's users to this power, and count so much less; 0 is uniform."""
    popularity: Annotated[float, Field(ge=-1, le=1)] = 0.02
    """An item's score is its cosine, plus this times the log of its number of users. Training does not use it."""


class RecommendTraining(RankingTraining):
    monitor: str = "recall_at_20"
    """The validation score that picks the best model: `recall_at_K` or `ndcg_at_K`."""


class RecommendConfig(RankingConfig):
    data: PairSettings
    model: RecommendSettings
    train: RecommendTraining
    optimizer: RateSettings = RateSettings(lr=0.1)
    schedule: ScheduleSettings = ScheduleSettings()


class RecommendJob(RankingJob):
    config: RecommendConfig
    result = Recommender
    unit = "pairs"

    def __init__(self, config: RecommendConfig, inputs: Inputs) -> None:
        model = config.model
        # One week's few values may look like anything, so an update reads them as its run did.
        earlier_facts = inputs.ranks.on_root(partial(_facts_of, model.init_from))
        config.data = config.data.like(earlier_facts)
        pairs = load_graph(config.data, inputs)
        task = ranking_task(
            config,
            pairs,
            tables=("user", "item"),
            rows=pairs.facts["items"],
            sizes={"user": pairs.facts["users"]},
            scale=1 / model.temperature,
            first_bound=FIRST_BOUND,
        )
        super().__init__(config, inputs, pairs, [task], fixed={"model.kind": model.kind})
        self.facts["vectors"] = ["item"]
        self.facts |= {key: pairs.facts[key] for key in ("values", "liked_above") if key in pairs.facts}

    def _reading(self) -> PairSettings:
        return self.config.data.like(self.data.facts)

    def _sample(self, examples: Array) -> Array:
        users = np.unique(examples[:, 0])
        chosen = users[some_of(len(users))]
        return examples[np.isin(examples[:, 0], chosen)]


def _facts_of(start: str | None) -> dict[str, Any]:
    """Of the run that an update starts from. Whatever is wrong with that is reported when its vectors are read."""
    if start is None:
        return {}
    for folder in [*checkpoint_folders(Path(start)), Path(start)]:
        with suppress(Damaged, OSError):
            return Checkpoint(folder).facts
    return {}


class Recommend(RankingKind[RecommendConfig]):
    schema = RecommendConfig
    result = Recommender
    columns = ("user", "item")

    def store(self, data: Any, folder: Path) -> None:
        self.config.data = self.config.data.like(_facts_of(self.config.model.init_from))
        super().store(data, folder)

    def job(self, inputs: Inputs) -> RecommendJob:
        return RecommendJob(self.config, inputs)
