"""word2vec: skip-gram and CBOW on text."""

from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import numpy as np
from pydantic import model_validator

from mpi_ps.base.settings import Count, Positive, Settings
from mpi_ps.data.corpus.tokens import WordTextSettings, load_corpus, point_to_rules, store_sentences
from mpi_ps.data.files.paths import matches
from mpi_ps.data.inputs import Inputs
from mpi_ps.engines.embedding.samples.windows import Epochs
from mpi_ps.kinds.families.embedding import EmbeddingJob, EmbeddingKind, EngineSettings
from mpi_ps.kinds.families.windows import WindowConfig, WindowSettings, window_task
from mpi_ps.results.embeddings.words import WordVectors

LARGE_MODEL_BYTES = 2 << 30
RATES = {"skipgram": 0.03, "cbow": 0.07}


class WordSettings(WindowSettings):
    kind: Literal["word2vec"]
    """word2vec (Mikolov et al. 2013) with negative sampling."""
    mode: Literal["skipgram", "cbow"] = "skipgram"
    """Skip-gram predicts a word from each neighbour, CBOW from their mean."""


class WordTraining(EngineSettings):
    engine: Literal["blocks", "columns"] | None = None  # type: ignore[assignment]
    """Unset, `blocks`, where CBOW trains on the ranks of one node; but `columns` for a CBOW model of over 2 GiB."""
    epochs: Count = 5
    """Passes over the text."""


class WordRate(Settings):
    lr: Positive | None = None
    """The learning rate before the schedule. Unset, 0.03 for skip-gram and 0.07 for CBOW."""


class WordConfig(WindowConfig):
    data: WordTextSettings
    model: WordSettings
    train: WordTraining
    optimizer: WordRate = WordRate()  # type: ignore[assignment]

    @model_validator(mode="after")
    def _settle_rate(self) -> Self:
        self.optimizer = WordRate(lr=self.optimizer.lr or RATES[self.model.mode])
        return self


class WordJob(EmbeddingJob):
    config: WordConfig

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        ids = self.id_lists["ids"]
        self.id_lists["ids"] = ids[: np.flatnonzero(ids == 10)[self.tasks[0].rows - 1] + 1]

    @property
    def bags(self) -> bool:
        return self.tasks[0].samples.bags

    def engine_for(self, ranks: int) -> str:
        large = self.bags and ranks > 1 and self.tasks[0].rows * self.tasks[0].dim * 8 > LARGE_MODEL_BYTES
        return self.config.train.engine or ("columns" if large or self.config.cluster.servers else "blocks")


C = TypeVar("C", bound=WordConfig)


class Word2vec(EmbeddingKind[C]):
    schema: Any = WordConfig
    result, job_type = WordVectors, WordJob

    def job(self, inputs: Inputs) -> WordJob:
        config, model = self.config, self.config.model
        corpus = load_corpus(config.data.path, config.data, inputs, config.data.rules)
        words, stream = config.data.vocabulary_size(corpus["counts"]), Epochs(corpus, config.train.epochs)
        inputs.on_root(lambda: point_to_rules(corpus, words, config.data.rules))
        task = window_task(config, "word", stream, words, corpus, "counts", bags=model.mode == "cbow")
        job = self.job_type(
            config, inputs, corpus, [task], "words", {"model.kind": model.kind, "model.mode": model.mode}
        )
        job.counted = 1 - corpus.facts["lines"] / corpus.facts["tokens"]
        return job

    def data_paths(self) -> list[Path]:
        return matches(self.config.data.path)

    def store(self, data: Any, folder: Path) -> None:
        store_sentences(data, folder, self.config.data.rules)
