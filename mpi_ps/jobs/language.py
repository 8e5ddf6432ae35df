"""Neural language models on the parameter server."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.batches import Dataset
from mpi_ps.data.corpus import END, UNKNOWN, CorpusSettings, text_files
from mpi_ps.data.prepared import Prepared, join_names, split_names
from mpi_ps.data.sentences import Corpora, Text, Vocabulary, features_path, prepare_features
from mpi_ps.data.text import require_file
from mpi_ps.errors import DataError
from mpi_ps.jobs.base import Inputs, whole
from mpi_ps.jobs.dense import DenseConfig, DenseJob, Training
from mpi_ps.jobs.words import load_corpus
from mpi_ps.models.language import CslmSettings, LanguageSettings
from mpi_ps.models.recurrent import RnnlmSettings
from mpi_ps.results.language_model import LanguageModel
from mpi_ps.settings import Count, Settings
from mpi_ps.trainer import Course

Resampling = Annotated[float, Field(gt=0, le=1000)]


class MoreText(Settings):
    path: str | list[str]
    """Like `data.path`."""
    share: Resampling = 1.0
    """Like `data.share`."""


class LanguageData(CorpusSettings):
    min_count: Count = 1
    """Rarer words become `<unk>`."""
    share: Resampling = 1.0
    """The share of this text that each epoch draws afresh; above 1 it repeats."""
    corpora: list[MoreText] = []
    """More training text, as `[[data.corpora]]` tables."""
    valid: str | None = None
    """Validation text. The best model by its perplexity is kept."""
    test: str | None = None
    """Test text."""
    features: str | None = None
    """A suffix such as `".aux"`: beside each text, the file with it added has a row of numbers for each sentence."""


class LanguageConfig(DenseConfig):
    data: LanguageData
    model: LanguageSettings
    train: Training


class CslmConfig(LanguageConfig):
    model: CslmSettings


class RnnlmConfig(LanguageConfig):
    model: RnnlmSettings


def _choose_vocabulary(corpora: list[Prepared], settings: CorpusSettings) -> Vocabulary:
    counts: Counter[str] = Counter()
    for corpus in corpora:
        counts.update(dict(zip(split_names(corpus["ids"]), corpus["counts"].tolist(), strict=True)))
    kept = Counter(dict(counts.most_common(settings.vocabulary_size(np.array(list(counts.values()))))))
    kept[UNKNOWN] += counts.total() - kept.total()
    kept[END] = sum(corpus.facts["lines"] for corpus in corpora)
    words, sizes = zip(*kept.most_common(), strict=True)
    return Vocabulary(list(words), np.array(sizes))


class LanguageJob(DenseJob):
    unit = "words"

    def __init__(self, config: LanguageConfig, inputs: Inputs) -> None:
        super().__init__(config, inputs)
        data, model = config.data, config.model
        if model.backoff:
            inputs.on_root(partial(require_file, Path(model.backoff)))
        sources = [MoreText(path=data.path, share=data.share), *data.corpora]
        corpora = [load_corpus(source.path, data.encoding, inputs) for source in sources]
        self.vocabulary: Vocabulary = inputs.on_root(lambda: _choose_vocabulary(corpora, data))
        self.width: int | None = None
        self.fingerprints = [corpus.fingerprint for corpus in corpora]
        texts = [self._text(corpus, source.path) for corpus, source in zip(corpora, sources, strict=True)]
        self.training, fingerprint = (
            Corpora(texts, [source.share for source in sources], model.context),
            " ".join(self.fingerprints),
        )
        splits: dict[str, Dataset] = {"train": self.training}
        for split, path in [("valid", data.valid), ("test", data.test)]:
            if path:
                splits[split] = Corpora(
                    [self._text(load_corpus(path, data.encoding, inputs), path)], [1], model.context
                )
        self.facts = {"features": self.width or 0}
        keys = ["model.softmax", *["model.activation"] * isinstance(model, CslmSettings)]
        self.settle(model.build(self.vocabulary, self.width or 0), splits, fingerprint, *keys)

    def _text(self, corpus: Prepared, patterns: str | list[str]) -> Text:
        numbers = self.inputs.on_root(lambda: self.vocabulary.numbers(split_names(corpus["ids"])))
        text = Text(corpus["tokens"], corpus["line_ends"], numbers, self.vocabulary.start)
        if suffix := self.config.data.features:
            paths = [features_path(path, suffix) for path in self.inputs.on_root(lambda: text_files(patterns))]
            features = self.inputs.prepared("features", paths, None, partial(prepare_features, paths))
            self.fingerprints.append(features.fingerprint)
            text.features = features["features"]
            self.width = self.width or text.features.shape[1]
            if text.features.shape != (len(text.line_ends), self.width):
                raise DataError(
                    f"{paths[0]}: {len(text.features)} rows of {text.features.shape[1]} features; "
                    f"give a row of {self.width} for each of the {len(text.line_ends)} sentences"
                )
        return text

    @property
    def units_per_step(self) -> float:
        return self.training.words_per_epoch / self.batches.steps_per_epoch

    def course(self, header: dict[str, Any]) -> Course:
        course = super().course(header)
        course.constants = [whole("ids", join_names(self.vocabulary.words)), whole("counts", self.vocabulary.counts)]
        return course

    @classmethod
    def load(cls, checkpoint: Checkpoint, config: Any) -> LanguageModel:
        return LanguageModel(checkpoint, config.model)
