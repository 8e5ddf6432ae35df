"""The settings that embeddings share."""

from typing import Annotated, Literal

from pydantic import Field

from mpi_ps.base.settings import Count, Settings
from mpi_ps.cluster.settings import ClusterSettings
from mpi_ps.data.files.text import EncodingName, TextSettings
from mpi_ps.training.config import Config
from mpi_ps.training.schedule import ScheduleSettings


class VectorSettings(Settings):
    dim: Annotated[Count, Field(le=1 << 14)] = 128
    """The length of a vector."""
    negatives: Annotated[Count, Field(le=1000)] = 5
    """Negatives for each sample. Groups of 16 samples share theirs."""
    noise_power: Annotated[float, Field(ge=0, le=1)] = 0.75
    """Negatives are drawn by degree or count to this power; 0 is uniform."""
    init_from: str | None = None
    """A run folder, a word2vec file (`.bin` is binary) or Parquet to start from. Ids that it lacks start fresh."""
    init_encoding: EncodingName = "utf-8"
    """The encoding of the ids in a file of vectors that `init_from` names."""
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
