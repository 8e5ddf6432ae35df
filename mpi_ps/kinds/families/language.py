"""What neural language models share: their texts, vocabulary, output layers and scores."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import Field

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.settings import Count, Settings, Share
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.batches import Dataset, random_sample
from mpi_ps.data.corpus.sentences import Corpora, Text, Vocabulary, features_path, prepare_features
from mpi_ps.data.corpus.settings import CorpusSettings
from mpi_ps.data.corpus.tokens import END, UNKNOWN, load_corpus, store_sentences
from mpi_ps.data.files.paths import files_of, require_file
from mpi_ps.data.inputs import Inputs, Recipe
from mpi_ps.data.prepared import Prepared, join_names, split_names
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.kinds.contract import Request
from mpi_ps.kinds.families import batch_size
from mpi_ps.kinds.families.served import ServedKind, data_to_score, refuse_vector_scores
from mpi_ps.kinds.families.served_config import ModelSettings, ServedConfig, Width
from mpi_ps.kinds.families.served_job import ServedJob
from mpi_ps.models.language.network import LanguageNetwork
from mpi_ps.models.language.softmax import ClassSoftmax, Softmax
from mpi_ps.results.language.model import LanguageModel
from mpi_ps.results.language.scorer import ScoringOptions, TextScorer, unigram_losses
from mpi_ps.results.weights import TrainedModel

SAMPLED_WORDS = 4096  # That a run without validation or test text scores at its end.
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


class LanguageSettings(ModelSettings):
    dim: Width = 128
    """The length of a word's row in the projection table."""
    dropout: Share = 0.0
    """Applied to the projected words and to each hidden layer."""
    softmax: Literal["full", "class", "shortlist"] = "class"
    """`class` factors the softmax by frequency classes; `shortlist` leaves all but the commonest words to `backoff`."""
    classes: Count | None = None
    """For `class`. Unset, a third of the root of the vocabulary's size."""
    shortlist: Count = 8192
    """For `shortlist`: how many words the network predicts."""
    backoff: str | None = None
    """For `shortlist`: the ARPA model that scores the other words. Training does not need it."""

    @property
    def context(self) -> int | None:
        """The words that an example looks back on; None where an example is a sentence."""
        raise NotImplementedError

    def output(self, vocabulary: Vocabulary, state_size: int) -> Softmax:
        words = len(vocabulary.words)
        if self.softmax == "class":
            classes = self.classes or round(words**0.5 / 3) + 1
            return ClassSoftmax(state_size, vocabulary.counts, min(words, classes))
        listed = self.shortlist if self.softmax == "shortlist" else words
        return Softmax("output", state_size, words, listed)


class LanguageConfig(ServedConfig):
    data: LanguageData
    model: LanguageSettings


C = TypeVar("C", bound=LanguageConfig)


def _choose_vocabulary(corpora: list[Prepared], settings: CorpusSettings) -> Vocabulary:
    counts: Counter[str] = Counter()
    for corpus in corpora:
        by_word = zip(split_names(corpus["ids"]), corpus["counts"].tolist(), strict=True)
        counts.update(dict(by_word))
    size = settings.vocabulary_size(np.array(list(counts.values())))
    kept = Counter(dict(counts.most_common(size)))
    kept[UNKNOWN] += counts.total() - kept.total()
    kept[END] = sum(corpus.facts["lines"] for corpus in corpora)
    words, sizes = zip(*kept.most_common(), strict=True)
    return Vocabulary(list(words), np.array(sizes))


class Texts:
    """A job's splits, in the vocabulary of its training text."""

    def __init__(self, data: LanguageData, context: int | None, inputs: Inputs) -> None:
        self.data = data
        self.inputs = inputs
        sources = [MoreText(path=data.path, share=data.share), *data.corpora]
        corpora = [load_corpus(source.path, data, inputs) for source in sources]
        self.vocabulary: Vocabulary = inputs.ranks.on_root(lambda: _choose_vocabulary(corpora, data))
        self.width = 0  # Of a sentence's features.
        self.fingerprints = [corpus.fingerprint for corpus in corpora]
        texts = [self._text(corpus, source.path) for corpus, source in zip(corpora, sources, strict=True)]
        self.training = Corpora(texts, [source.share for source in sources], context)
        self.fingerprint = " ".join(self.fingerprints)
        self.splits: dict[str, Dataset] = {"train": self.training}
        for split, path in [("valid", data.valid), ("test", data.test)]:
            if path:
                corpus = load_corpus(path, data, inputs)
                self.splits[split] = Corpora([self._text(corpus, path)], [1], context)
                self.splits[split].fingerprint = corpus.fingerprint

    def _text(self, corpus: Prepared, patterns: str | list[str]) -> Text:
        numbers = self.inputs.ranks.on_root(lambda: self.vocabulary.numbers(split_names(corpus["ids"])))
        text = Text(corpus["tokens"], corpus["line_ends"], numbers, self.vocabulary.start)
        if self.data.features:
            text.features = self._features(patterns, self.data.features, sentences=len(text.line_ends))
        return text

    def _features(self, patterns: str | list[str], suffix: str, sentences: int) -> Array:
        text_paths = self.inputs.ranks.on_root(lambda: files_of(patterns))
        paths = [features_path(path, suffix) for path in text_paths]
        recipe = Recipe(paths, None, partial(prepare_features, paths))
        prepared = self.inputs.prepared("features", [patterns, suffix], lambda: recipe)
        self.fingerprints.append(prepared.fingerprint)
        features = prepared["features"]
        rows, width = features.shape
        self.width = self.width or width
        if rows != sentences or width != self.width:
            raise DataError(
                f"{paths[0]}: {rows} rows of {width} features; "
                f"give a row of {self.width} for each of the {sentences} sentences"
            )
        return features


class LanguageJob(ServedJob):
    unit = "words"
    suits_local_steps = True

    def __init__(
        self, config: LanguageConfig, inputs: Inputs, model: LanguageNetwork, texts: Texts, fixed: dict[str, Any]
    ) -> None:
        super().__init__(config, inputs, model, texts.splits, texts.fingerprint, fixed)
        self.texts = texts
        self.facts = {"features": texts.width}
        self.listed = model.output.listed

    @property
    def units_per_step(self) -> float:
        return self.texts.training.words_per_epoch / self.batches.steps_per_epoch

    def training_sample(self) -> Dataset:
        training = self.texts.training
        examples = math.ceil(SAMPLED_WORDS * training.epoch_size / training.words_per_epoch)
        return random_sample(training, examples)

    def trivial_scores(self, data: Dataset, names: Iterable[str]) -> dict[str, float]:
        counts = self.texts.vocabulary.counts
        if self.listed < len(counts):  # In training, all words off the short list are one.
            counts = np.append(counts[: self.listed], counts[self.listed :].sum())
        losses = unigram_losses(counts)
        total = 0.0
        size = 0
        for part in chunks(len(data), 4096):
            words = data.take(np.arange(part.start, part.stop)).y
            total += losses[np.minimum(words, self.listed)].sum()
            size += len(words)
        return {"trivial_perplexity": math.exp(total / size)}

    def constants(self) -> dict[str, Array]:
        vocabulary = self.texts.vocabulary
        return {"ids": join_names(vocabulary.words), "counts": vocabulary.counts}


def _saved_vocabulary(checkpoint: Checkpoint) -> Vocabulary:
    return Vocabulary(split_names(checkpoint.read("ids")), checkpoint.read("counts"))


class LanguageKind(ServedKind[C]):
    description = "a language model"

    def build(self, vocabulary: Vocabulary, features: int) -> LanguageNetwork:
        raise NotImplementedError

    def fixed(self) -> dict[str, Any]:
        """The settings that a resume cannot change, and that no parameter's shape shows."""
        return {"model.softmax": self.config.model.softmax}

    def data_paths(self) -> list[Path]:
        data = self.config.data
        texts = [data.path, *(corpus.path for corpus in data.corpora), data.valid, data.test]
        paths = [path for patterns in texts if patterns for path in files_of(patterns)]
        if data.features:
            paths += [features_path(path, data.features) for path in paths]
        return paths

    def other_paths(self) -> list[Path]:
        paths = super().other_paths()
        if self.config.model.backoff:
            paths.append(Path(self.config.model.backoff))
        return paths

    def job(self, inputs: Inputs) -> LanguageJob:
        if backoff := self.config.model.backoff:
            inputs.ranks.on_root(partial(require_file, Path(backoff)))
        texts = Texts(self.config.data, self.config.model.context, inputs)
        if self.config.train.batch is None:
            rule = batch_size.WORDS if self.config.model.context else batch_size.SENTENCES
            self.config.train.batch = rule.batch_for(texts.training.epoch_size)
        network = self.build(texts.vocabulary, texts.width)
        return LanguageJob(self.config, inputs, network, texts, self.fixed())

    def store(self, data: Any, folder: Path) -> None:
        store_sentences(data, folder, self.config.data)

    def saved_model(self, checkpoint: Checkpoint) -> LanguageNetwork:
        return self.build(_saved_vocabulary(checkpoint), checkpoint.facts["features"])

    def plain_scorer(self, checkpoint: Checkpoint) -> TextScorer:
        data = self.config.data
        model = self.config.model
        vocabulary = _saved_vocabulary(checkpoint)
        width = checkpoint.facts["features"]
        network = self.build(vocabulary, width)
        weights = TrainedModel(checkpoint, network, model.params).weights
        reading = ScoringOptions(
            model.context or 1, data.encoding, width, data.features or "", model.backoff, data.valid, data.text
        )
        return TextScorer(network, weights, vocabulary, reading)

    def load(self, checkpoint: Checkpoint) -> LanguageModel:
        return LanguageModel(self.plain_scorer(checkpoint), checkpoint.step)

    def scorer(self, checkpoint: Checkpoint, request: Request) -> TextScorer:
        """With the request's overrides and back-off model."""
        kind = self.changed(request.set)
        scorer = kind.plain_scorer(checkpoint)
        asks_to_mix = request.arpa or request.tune or request.weight is not None
        if asks_to_mix:
            arpa = request.arpa or kind.config.model.backoff
            if not arpa:
                raise ConfigError("--tune and --weight need a back-off model; give --arpa")
            scorer.interpolate(arpa, request.weight, request.tune)
        return scorer

    def score(self, checkpoint: Checkpoint, request: Request) -> dict[str, float]:
        refuse_vector_scores(request)
        data = self.config.data
        scorer = self.scorer(checkpoint, request)
        text = data_to_score(request, data.test or data.valid, data.path)
        return scorer.evaluate(str(text))
