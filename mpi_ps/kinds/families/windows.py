"""What words and walks share: one model over a stream of tokens."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from mpi_ps.base.settings import Count, Share
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.embedding.samples.windows import Stream, WindowSamples
from mpi_ps.engines.embedding.task import Task
from mpi_ps.kinds.families.embedding import EmbeddingConfig, VectorSettings, make_task

TOKENS_PER_STEP = 100_000


class WindowSettings(VectorSettings):
    window: Annotated[Count, Field(le=1000)] = 5
    """The most neighbours on each side; each token draws its width from 1 to this."""
    sample: Share = 1e-4
    """Tokens more frequent than this share are thinned out; 0 keeps all."""


class WindowConfig(EmbeddingConfig):
    model: WindowSettings


def window_task(
    config: WindowConfig, table: str, stream: Stream, rows: int, data: Prepared, counts: str, bags: bool
) -> Task:
    model = config.model
    # Written into the config, so that checkpoints record it and a resumed run keeps it.
    batch = config.train.batch = config.train.batch or TOKENS_PER_STEP
    samples = WindowSamples(stream, data[counts][:rows], model.sample, model.window, bags, batch, config.run.seed)
    return replace(make_task(config, (table, "context"), rows, data, counts, samples), spread=1.0)  # As in gensim.
