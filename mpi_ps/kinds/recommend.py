"""A recommender: vectors for users and items, from the pairs that were seen."""

import math
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from pydantic import Field

from mpi_ps.base.arrays import Array
from mpi_ps.base.settings import Formerly
from mpi_ps.data.graph.adjacency import load_graph
from mpi_ps.data.graph.settings import DescribedPairs, PairSettings
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.contract import RateSettings
from mpi_ps.kinds.families.graph import AttributeSettings
from mpi_ps.kinds.families.ranking import (
    Group,
    Negatives,
    RankingConfig,
    RankingJob,
    RankingKind,
    RankingSettings,
    RankingTraining,
    earlier_run,
    fill_unset,
    ranking_task,
    some_users,
)
from mpi_ps.results.embeddings.recommender import Recommender
from mpi_ps.training.schedule import ScheduleSettings

FIRST_BOUND = 0.1  # Only angles count, so this and the rate together set the size of a step.
COORDINATE_SIZE = 0.088  # The root mean square within a vector of fixed length.
# The temperature that suits data with this share of all pairs, and the power by which it follows that share.
SPARSE_TEMPERATURE = 0.09
SPARSE_DENSITY = 7e-4
DENSITY_POWER = 0.17
TEMPERATURES = (0.08, 0.25)
POPULARITY_PER_TEMPERATURE = 0.25


class RecommendSettings(AttributeSettings, RankingSettings):
    kind: Literal["recommend"]
    """A softmax over the cosines of users and items."""
    negatives: Negatives = 512
    """Negatives for each sample. The samples of a group share theirs."""
    temperature: Annotated[float, Field(ge=1e-3, le=1e3)] | None = None
    """Cosines are divided by this. A lower one fits the seen pairs more closely. Unset, it rises with the share of all
    pairs that the data has."""
    group: Group = 128
    """The most samples that share their negatives, and make one update."""
    fixed_length: Annotated[bool, Formerly(False)] = True
    """Holds the vectors at one length. Otherwise they grow, which slows their learning."""
    noise_power: Annotated[float, Field(ge=0, le=1)] = 0.5
    """Negatives are drawn by the number of an item's users to this power, and count so much less; 0 is uniform."""
    popularity: Annotated[float, Field(ge=-1, le=1)] | None = None
    """An item's score is its cosine, plus this times the log of its number of users. Training does not use it. Unset,
    a quarter of the temperature."""


class RecommendTraining(RankingTraining):
    monitor: str = "recall_at_20"
    """The validation score that picks the best model: `recall_at_K` or `ndcg_at_K`."""


class RecommendConfig(RankingConfig):
    data: DescribedPairs
    model: RecommendSettings
    train: RecommendTraining
    optimizer: RateSettings = RateSettings(lr=0.16)
    schedule: ScheduleSettings = ScheduleSettings(kind="linear", final=0.2)


def _default_temperature(pairs: Prepared) -> float:
    """Dense data has few items for each of a user's, so a sharp softmax would learn them by heart."""
    density = pairs.facts["arcs"] / (pairs.facts["users"] * pairs.facts["items"])
    lowest, highest = TEMPERATURES
    return round(min(highest, max(lowest, SPARSE_TEMPERATURE * (density / SPARSE_DENSITY) ** DENSITY_POWER)), 3)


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
        fill_unset(config, inputs, {"model.temperature": _default_temperature(pairs)})
        temperature = cast(float, model.temperature)
        popularity = round(min(1, POPULARITY_PER_TEMPERATURE * temperature), 3)
        fill_unset(config, inputs, {"model.popularity": popularity}, alike_in=("temperature",))
        task = ranking_task(
            config,
            pairs,
            tables=("user", "item"),
            rows=pairs.facts["items"],
            sizes={"user": pairs.facts["users"]},
            scale=1 / temperature,
            first_bound=FIRST_BOUND,
            length=COORDINATE_SIZE * math.sqrt(model.dim) if model.fixed_length else 0,
        )
        super().__init__(config, inputs, pairs, [task], fixed={"model.kind": model.kind})
        self.facts["vectors"] = ["item"]
        self.facts |= {key: pairs.facts[key] for key in ("values", "liked_above") if key in pairs.facts}

    def _reading(self) -> PairSettings:
        return self.config.data.like(self.data.facts)

    def _sample(self, examples: Array) -> Array:
        return some_users(examples)


def _facts_of(start: str | None) -> dict[str, Any]:
    run = earlier_run(start)
    return run.facts if run else {}


class Recommend(RankingKind[RecommendConfig]):
    schema = RecommendConfig
    result = Recommender
    columns = ("user", "item")

    def store(self, data: Any, folder: Path) -> None:
        self.config.data = self.config.data.like(_facts_of(self.config.model.init_from))
        super().store(data, folder)

    def job(self, inputs: Inputs) -> RecommendJob:
        return RecommendJob(self.config, inputs)
