"""What words and walks share: one model over a stream of tokens."""

from typing import Annotated, ClassVar

from pydantic import Field

from mpi_ps.base.settings import Count, Share
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.embedding.capacity import largest_default_step
from mpi_ps.engines.embedding.samples.streams import TokenStream
from mpi_ps.engines.embedding.samples.windows import WindowSamples
from mpi_ps.engines.embedding.task import Task
from mpi_ps.kinds.families.embedding_config import EmbeddingConfig, VectorSettings
from mpi_ps.kinds.families.embedding_job import make_task

TOKENS_PER_STEP = 100_000


class WindowSettings(VectorSettings):
    window: Annotated[Count, Field(le=1000)] = 5
    """The most neighbours on each side; each token draws its width from 1 to this."""
    sample: Share = 1e-4
    """Tokens more frequent than this share are thinned out; 0 keeps all."""


class WindowConfig(EmbeddingConfig):
    model: WindowSettings
    fixed_step: ClassVar[int | None] = None  # The tokens of a default step, where they do not follow the data.


def window_task(
    config: WindowConfig, table: str, stream: TokenStream, rows: int, data: Prepared, counts: str, bags: bool
) -> Task:
    model = config.model
    frequencies = data[counts][:rows]
    samples = WindowSamples(stream, frequencies, model.sample, model.window, bags, TOKENS_PER_STEP, config.run.seed)
    task = make_task(config, (table, "context"), rows, data, counts, samples, spread=1.0)  # The spread is gensim's.
    default = config.fixed_step or TOKENS_PER_STEP
    if not config.fixed_step and not bags:
        default = largest_default_step(task, TOKENS_PER_STEP, samples.samples_per_token)
    # Written into the config, so that checkpoints record it and a resumed run keeps it.
    if config.train.batch is None:
        config.train.batch = default
    samples.batch = config.train.batch
    return task
