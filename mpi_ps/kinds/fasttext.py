"""Word vectors with character n-grams."""

from typing import Annotated, Any, Literal, Self, cast

from pydantic import Field, model_validator

from mpi_ps.base.arrays import Array
from mpi_ps.base.settings import Count
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.contract import Engine, Forecast
from mpi_ps.engines.embedding.samples.windows import WindowSamples
from mpi_ps.engines.embedding.subwords import Ngrams, SubwordEngine
from mpi_ps.engines.embedding.task import SideBySide, padded
from mpi_ps.kinds.word2vec import Word2vec, WordConfig, WordJob, WordSettings
from mpi_ps.results.embeddings.model import Embeddings
from mpi_ps.results.embeddings.subwords import SubwordVectors

Length = Annotated[Count, Field(le=32)]


class SubwordSettings(WordSettings):
    kind: Literal["fasttext"]  # type: ignore[assignment]
    """Skip-gram or CBOW with character n-grams (Bojanowski et al. 2017)."""
    min_n: Length = 3
    """The characters of the shortest n-gram."""
    max_n: Length = 6
    """Those of the longest."""
    buckets: Annotated[Count, Field(le=1 << 30)] = 2_000_000
    """N-grams are hashed into this many. Only those that the vocabulary uses take memory."""

    @model_validator(mode="after")
    def _require_ngrams(self) -> Self:
        if self.min_n > self.max_n:
            raise ValueError("model.min_n should be at most model.max_n")
        if self.init_from or self.keep_missing or self.freeze_old:
            raise ValueError(
                "a word's n-grams cannot be told from its vector, so this kind has no warm start; unset it"
            )
        return self


class SubwordConfig(WordConfig):
    model: SubwordSettings
    steps_follow_data = False  # N-grams move once in a step, so a longer one learns less.


class SubwordJob(WordJob):
    config: SubwordConfig
    limits_ranks = "the vocabulary or a step (train.batch)"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        model, samples = self.config.model, cast(WindowSamples, self.tasks[0].samples)
        samples.batch, samples.pass_a_step = min(samples.batch, self.data.facts["tokens"]), True
        samples.length = self.total_steps * samples.batch
        self.ngrams = Ngrams.of(self.id_lists["ids"], model.min_n, model.max_n, model.buckets)
        self.identity |= {f"model.{key}": getattr(model, key) for key in ("min_n", "max_n", "buckets")}
        self.rows = self.tasks[0].rows + len(self.ngrams.buckets)
        self.node_bytes = 4 * padded(model.dim) * (self.rows + min(self.tasks[0].rows, samples.batch))

    def constants(self) -> dict[str, Array]:
        return super().constants() | {
            "buckets": self.ngrams.buckets,
            "counts": self.data["counts"][: self.tasks[0].rows],
        }

    def _build_engine(self, engine: str, nodes: list[int], world: World) -> Engine:
        words = cast(SideBySide, super()._build_engine(engine, nodes, world))
        return SubwordEngine(words, self.tasks[0], self.ngrams)

    def compute_seconds(self, ranks: int, ranks_per_node: int) -> float | None:
        return None

    def forecast(self, ranks: int, ranks_per_node: int) -> Forecast:
        forecast = super().forecast(ranks, ranks_per_node)
        task = self.tasks[0]
        training, _ = self.training_ranks(ranks, ranks_per_node)
        nodes = -(-training // ranks_per_node)
        forecast.checkpoint_bytes += 4 * task.dim * self.rows
        for first in range(0, training, ranks_per_node):  # At most: as if no word came twice in a step.
            forecast.send(first, 8 * padded(task.dim) * min(task.rows, task.samples.batch) * (1 - 1 / nodes), 1)
        return forecast


class Fasttext(Word2vec[SubwordConfig]):
    schema = SubwordConfig
    result, job_type = SubwordVectors, SubwordJob

    def load(self, checkpoint: Checkpoint) -> Embeddings:
        return self.load_whole(checkpoint)
