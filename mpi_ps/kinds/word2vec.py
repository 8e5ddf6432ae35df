"""word2vec: skip-gram and CBOW on text."""

from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import numpy as np
from pydantic import model_validator

from mpi_ps.base.settings import Count, Positive, Settings
from mpi_ps.data.corpus.settings import WordTextSettings
from mpi_ps.data.corpus.tokens import load_corpus, store_sentences
from mpi_ps.data.files.paths import matches
from mpi_ps.data.inputs import Inputs
from mpi_ps.engines.embedding.samples.streams import Epochs
from mpi_ps.kinds.families.embedding import EmbeddingKind
from mpi_ps.kinds.families.embedding_config import EngineSettings
from mpi_ps.kinds.families.embedding_job import NEWLINE, EmbeddingJob
from mpi_ps.kinds.families.windows import WindowConfig, WindowSettings, window_task
from mpi_ps.results.embeddings.words import WordVectors

RATES = {"skipgram": 0.03, "cbow": 0.07}


class WordSettings(WindowSettings):
    kind: Literal["word2vec"]
    """word2vec (Mikolov et al. 2013) with negative sampling."""
    mode: Literal["skipgram", "cbow"] = "skipgram"
    """Skip-gram predicts a word from each neighbour, CBOW from their mean."""


class WordTraining(EngineSettings):
    engine: Literal["blocks", "columns"] | None = None  # type: ignore[assignment]
    """Unset, `blocks`, where CBOW trains a replica on each node; but `columns` for a CBOW model of over 2 GiB."""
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
    def _default_rate(self) -> Self:
        self.optimizer = WordRate(lr=self.optimizer.lr or RATES[self.model.mode])
        return self


class WordJob(EmbeddingJob):
    config: WordConfig
    unit = "words"

    def __init__(self, config: WordConfig, inputs: Inputs) -> None:
        model = config.model
        corpus = load_corpus(config.data.path, config.data, inputs)
        words = config.data.vocabulary_size(corpus["counts"])
        stream = Epochs(corpus, config.train.epochs)
        task = window_task(config, "word", stream, words, corpus, "counts", bags=model.mode == "cbow")
        super().__init__(config, inputs, corpus, [task], fixed={"model.kind": model.kind, "model.mode": model.mode})

        # The corpus lists its words by count, and the vocabulary is the first of them.
        word_ends = np.flatnonzero(corpus["ids"] == NEWLINE)
        self.id_lists["ids"] = corpus["ids"][: word_ends[words - 1] + 1]

    @property
    def units_per_step(self) -> float:
        share_of_words = 1 - self.data.facts["lines"] / self.data.facts["tokens"]  # The end of a line is a token too.
        return share_of_words * super().units_per_step


C = TypeVar("C", bound=WordConfig)


class Word2vec(EmbeddingKind[C]):
    schema: Any = WordConfig
    result = WordVectors

    def job(self, inputs: Inputs) -> WordJob:
        return WordJob(self.config, inputs)

    def data_paths(self) -> list[Path]:
        return matches(self.config.data.path)

    def store(self, data: Any, folder: Path) -> None:
        store_sentences(data, folder, self.config.data)
