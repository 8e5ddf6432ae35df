"""word2vec on text, and DeepWalk and node2vec on walks: one model over two kinds of stream."""

import logging
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from mpi_ps.cluster.world import World
from mpi_ps.core import Array, Engine
from mpi_ps.data.corpus import CorpusSettings, prepare_corpus, text_files
from mpi_ps.data.edge_readers import GraphSettings
from mpi_ps.data.prepared import Prepared
from mpi_ps.embedding.windows import Epochs, Stream, Walks, WindowSamples
from mpi_ps.jobs.base import Inputs
from mpi_ps.jobs.embedding import EmbeddingConfig, EmbeddingJob, EngineSettings, VectorSettings
from mpi_ps.jobs.line import load_graph
from mpi_ps.settings import Count, Positive, Settings, Share

log = logging.getLogger(__name__)

LARGE_MODEL_BYTES = 2 << 30
TOKENS_PER_STEP = 100_000
Bias = Annotated[float, Field(ge=1e-3, le=1e3)]


class WindowSettings(VectorSettings):
    window: Annotated[Count, Field(le=1000)] = 5
    """The most neighbours on each side; each token draws its width from 1 to this."""
    sample: Share = 1e-4
    """Tokens more frequent than this share are thinned out; 0 keeps all."""


class WordSettings(WindowSettings):
    kind: Literal["word2vec"]
    """word2vec (Mikolov et al. 2013) with negative sampling."""
    mode: Literal["skipgram", "cbow"] = "skipgram"
    """Skip-gram predicts a word from each neighbour, CBOW from their mean."""


class WordTraining(EngineSettings):
    engine: Literal["blocks", "columns"] | None = None  # type: ignore[assignment]
    """Unset, `blocks`, where CBOW trains on one rank; but `columns` for a CBOW model of over 2 GiB."""
    epochs: Count = 5
    """Passes over the text."""


class WordRate(Settings):
    lr: Positive | None = None
    """The learning rate before the schedule. Unset, 0.025 for skip-gram and 0.05 for CBOW."""


class WordConfig(EmbeddingConfig):
    data: CorpusSettings
    model: WordSettings
    train: WordTraining
    optimizer: WordRate = WordRate()  # type: ignore[assignment]


class WalkSettings(WindowSettings):
    kind: Literal["node2vec"]
    """Skip-gram on random walks: DeepWalk (Perozzi et al. 2014), or node2vec (Grover and Leskovec 2016)."""
    length: Annotated[Count, Field(ge=2, le=100_000)] = 80
    """Nodes in a walk."""
    p: Bias = 1.0
    """A step back is weighted by 1/p."""
    q: Bias = 1.0
    """A step to a node that is no neighbour of the last one is weighted by 1/q. With p = q = 1 this is DeepWalk."""


class WalkTraining(EngineSettings):
    walks: Count = 10
    """Walks from each node."""


class WalkConfig(EmbeddingConfig):
    data: GraphSettings
    model: WalkSettings
    train: WalkTraining


def load_corpus(patterns: str | list[str], encoding: str, inputs: Inputs) -> Prepared:
    paths: list[Path] = inputs.on_root(lambda: text_files(patterns))
    return inputs.prepared("corpus", paths, encoding, partial(prepare_corpus, paths, encoding))


class WindowJob(EmbeddingJob):
    def slide_over(self, stream: Stream, weights: str, counts: Array, bags: bool, table: str) -> None:
        config, model = self.config, self.config.model
        samples = WindowSamples(
            stream, counts, model.sample, model.window, bags, config.train.batch or TOKENS_PER_STEP, config.run.seed
        )
        self.tasks = [self.task(table, "context", weights, samples, len(counts))]
        self.tasks[0].spread = 1.0  # As in gensim.


class WordJob(WindowJob):
    unit = "words"

    def __init__(self, config: WordConfig, inputs: Inputs) -> None:
        super().__init__(config, inputs)
        self.bags = config.model.mode == "cbow"
        config.optimizer = WordRate(lr=config.optimizer.lr or (0.05 if self.bags else 0.025))
        self.data = load_corpus(config.data.path, config.data.encoding, inputs)
        counts = self.data["counts"][: config.data.vocabulary_size(self.data["counts"])]
        self.slide_over(Epochs(self.data, config.train.epochs), "counts", counts, self.bags, "word")
        self.settle("model.mode")
        self.units_per_step *= 1 - self.data.facts["lines"] / self.data.facts["tokens"]

    @property
    def ids(self) -> Array:
        joined = self.data["ids"]
        return joined[: np.flatnonzero(joined == 10)[self.tasks[0].rows - 1] + 1]

    def engine_for(self, ranks: int) -> str:
        large = self.bags and ranks > 1 and self.tasks[0].rows * self.tasks[0].dim * 8 > LARGE_MODEL_BYTES
        return self.config.train.engine or ("columns" if large or self.config.cluster.servers else "blocks")

    def start(self, world: World) -> Engine:
        if self.bags and world.size > 1 and self.engine_for(world.size) == "blocks":
            log.info(
                'CBOW trains on rank 0 alone, which is quickest; train.engine = "columns" spreads it over the ranks'
            )
        return super().start(world)


class WalkJob(WindowJob):
    unit = "nodes"

    def __init__(self, config: WalkConfig, inputs: Inputs) -> None:
        super().__init__(config, inputs)
        self.data, model = load_graph(config.data, inputs), config.model
        walks = Walks(self.data, config.train.walks, model.length, model.p, model.q, config.run.seed)
        self.slide_over(walks, "degree", self.data["degree"], False, "vertex")
        self.settle("model.length")
        # Every rank walks the whole graph.
        self.mapped_bytes = sum(self.data[name].nbytes for name in ("offsets", "targets"))
        self.extra_bytes = 8 * self.data.facts["arcs"] * ("weights" in self.data)
