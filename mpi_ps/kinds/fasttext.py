"""Word vectors with character n-grams."""

from dataclasses import replace
from typing import Annotated, Literal, Self, cast

from pydantic import Field, model_validator

from mpi_ps.base.arrays import Array
from mpi_ps.base.settings import Count
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.inputs import Inputs
from mpi_ps.engines.embedding.samples.windows import WindowSamples
from mpi_ps.engines.embedding.sizes import padded
from mpi_ps.engines.embedding.strategy import Workload
from mpi_ps.engines.embedding.subwords import Ngrams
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
    fixed_step = 25_000  # N-grams move once in a step, so a longer one learns less.


class SubwordJob(WordJob):
    config: SubwordConfig

    def __init__(self, config: SubwordConfig, inputs: Inputs) -> None:
        super().__init__(config, inputs)
        model = config.model
        samples = cast(WindowSamples, self.tasks[0].samples)
        samples.batch = min(samples.batch, self.data.facts["tokens"])
        samples.one_pass_per_step = True
        samples.length = self.total_steps * samples.batch
        self.ngrams = Ngrams.of(self.id_lists["ids"], model.min_n, model.max_n, model.buckets)
        self.identity |= {"model.min_n": model.min_n, "model.max_n": model.max_n, "model.buckets": model.buckets}

    def constants(self) -> dict[str, Array]:
        counts = self.data["counts"][: self.tasks[0].rows]
        return super().constants() | {"buckets": self.ngrams.buckets, "counts": counts}

    def workload(self) -> Workload:
        """Each node holds a row for each word and n-gram, and one for the change of each word in a step."""
        task = self.tasks[0]
        rows = task.rows + len(self.ngrams.buckets) + min(task.rows, task.samples.batch)
        return replace(super().workload(), ngrams=self.ngrams, node_bytes=4 * padded(task.dim) * rows)


class Fasttext(Word2vec[SubwordConfig]):
    schema = SubwordConfig
    result = SubwordVectors

    def job(self, inputs: Inputs) -> SubwordJob:
        return SubwordJob(self.config, inputs)

    def load(self, checkpoint: Checkpoint) -> Embeddings:
        return self.load_whole(checkpoint)
