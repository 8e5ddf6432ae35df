"""The text classifier."""

import logging
import math
import tempfile
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

import numpy as np
from pydantic import Field, model_validator

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.files import binary_output, require_uncompressed
from mpi_ps.base.settings import Count, Share, Whole
from mpi_ps.checkpoint.reader import Checkpoint, newest_readable, open_run
from mpi_ps.data.batches import Dataset, held_out, random_sample
from mpi_ps.data.files.paths import all_matches
from mpi_ps.data.files.rows import places_among
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.labelled.choosing import choose_vocabulary, label_counts, rows_in
from mpi_ps.data.labelled.settings import LabelledSettings
from mpi_ps.data.labelled.texts import COLUMNS, LabelledTexts, load_texts, store_texts
from mpi_ps.data.labelled.vocabulary import NgramHashing, TextVocabulary
from mpi_ps.data.prepared import Prepared
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.contract import Request
from mpi_ps.kinds.families import batch_size
from mpi_ps.kinds.families.fine_tuning import Succession
from mpi_ps.kinds.families.served import ServedKind, data_to_score, refuse_vector_scores
from mpi_ps.kinds.families.served_config import ModelSettings, ServedConfig
from mpi_ps.kinds.families.served_job import ServedJob
from mpi_ps.models.kernel_forms import SparseForm
from mpi_ps.models.scores import Sums, add_sums, means
from mpi_ps.models.text_classifier import (
    LABEL_BIAS,
    LABEL_ROWS,
    TEXT_ROWS,
    BagClassifier,
    likeliest,
    precision_and_recall,
)
from mpi_ps.results.formats import format_of
from mpi_ps.results.predictor import mean_scores
from mpi_ps.results.text.classifier import TextClassifier, sigmoids, softmax
from mpi_ps.results.text.fasttext_file import write_classifier
from mpi_ps.results.weights import TrainedModel

log = logging.getLogger(__name__)

TRAINED_TEXTS = 200_000  # A small data set gets the epochs that make so many.
EPOCHS = (2, 50)
MOST_DROPOUT = 0.65
SAMPLED_TEXTS = 2048  # That a run without validation or test data scores at its end.
MEASURED_TEXTS = 256  # For the number of entries in a text.
SCORED_COUNT = 5  # The k that `eval` takes besides 1.
Length = Annotated[Whole, Field(le=32)]


class ClassifySettings(ModelSettings):
    kind: Literal["classify"]
    """A text is the mean of the rows of its words and n-grams (Joulin et al. 2017)."""
    dim: Annotated[Count, Field(le=4096)] = 64
    """The length of a row. Multiples of 16 are quickest."""
    word_ngrams: Annotated[Count, Field(le=16)] = 2
    """The longest run of words that gets a bucket. With 1, there are only single words."""
    min_n: Length = 3
    """The characters of the shortest n-gram within a word."""
    max_n: Length = 5
    """Those of the longest. With 0, there are none."""
    buckets: Annotated[Count, Field(le=1 << 30)] = 2_000_000
    """N-grams are hashed into this many. With little text, only those that it uses take memory."""
    loss: Literal["softmax", "sigmoid"] = "softmax"
    """With `softmax` a text's chances add up to 1. With `sigmoid` each label has its own."""
    dropout: Share | None = None
    """The share of its vector's values that a training text does without. Unset, it grows with the epochs."""

    @model_validator(mode="after")
    def _require_lengths(self) -> Self:
        if self.max_n and not 1 <= self.min_n <= self.max_n:
            raise ValueError("model.min_n should be from 1 to model.max_n")
        return self

    @property
    def hashing(self) -> NgramHashing:
        buckets = self.buckets if self.max_n or self.word_ngrams > 1 else 0
        return NgramHashing(self.min_n if self.max_n else 0, self.max_n, self.word_ngrams, buckets)


class ClassifyConfig(ServedConfig):
    data: LabelledSettings
    model: ClassifySettings


def _saved_vocabulary(checkpoint: Checkpoint) -> TextVocabulary:
    if checkpoint.config.get("model", {}).get("kind") != "classify":
        raise ConfigError(f"{checkpoint.folder} is no text classifier; give the run of one, or choose a new run.dir")
    hashing = ClassifySettings(**checkpoint.config["model"]).hashing
    buckets = checkpoint.read("buckets") if hashing.buckets else np.empty(0, np.int32)
    return TextVocabulary(hashing, checkpoint.read("ids"), checkpoint.read("labels"), buckets)


def _trivial_scores(data: Dataset, counts: Array, scored_counts: Sequence[int]) -> dict[str, float]:
    """Of giving every text the commonest labels."""
    commonest = likeliest(counts[None], max(scored_counts))
    sums: Sums = {"size": len(data)}
    for part in chunks(len(data), 4096):
        texts, examples = data.stored(np.arange(part.start, part.stop))
        assert isinstance(texts, LabelledTexts)
        best = commonest.repeat(len(examples), axis=0)
        add_sums(sums, precision_and_recall(best, texts.labels(examples), scored_counts))
    return {f"trivial_{name}": value for name, value in means([sums]).items()}


class ClassifyJob(ServedJob):
    unit = "texts"

    def __init__(
        self,
        config: ClassifyConfig,
        inputs: Inputs,
        model: BagClassifier,
        splits: dict[str, Dataset],
        corpus: Prepared,
        vocabulary: TextVocabulary,
    ) -> None:
        model_keys = ("word_ngrams", "min_n", "max_n", "buckets", "loss")
        fixed = {f"model.{key}": getattr(config.model, key) for key in model_keys}
        fixed |= {f"data.{key}": getattr(config.data, key) for key in ("min_count", "max_vocabulary")}
        self.vocabulary = vocabulary
        self.label_counts = inputs.ranks.on_root(partial(label_counts, corpus, vocabulary))
        model.start_from_shares(self.label_counts.clip(1) / corpus.facts["lines"])
        super().__init__(config, inputs, model, splits, corpus.fingerprint, fixed)
        self.facts = {COLUMNS: corpus.facts[COLUMNS]}

    def kernel_form(self) -> SparseForm:
        return cast(BagClassifier, self.model).kernel_form()

    def data_sizes(self) -> dict[str, int]:
        return super().data_sizes() | {"words": self.vocabulary.word_count, "labels": len(self.label_counts)}

    def smaller_model(self) -> str:
        return "a lower model.dim or model.buckets"

    def succession(self, source: Checkpoint) -> Succession:
        earlier = _saved_vocabulary(source)
        label_rows = places_among(earlier.labels, self.vocabulary.labels)
        rows = {TEXT_ROWS: rows_in(earlier, self.vocabulary), LABEL_ROWS: label_rows, LABEL_BIAS: label_rows}
        return Succession(rows, keeps_state=source.identity["model.loss"] == self.identity["model.loss"])

    def training_sample(self) -> Dataset:
        return random_sample(self.splits["train"], SAMPLED_TEXTS)

    def trivial_scores(self, data: Dataset, names: Iterable[str]) -> dict[str, float]:
        return _trivial_scores(data, self.label_counts, [1])

    def constants(self) -> dict[str, Array]:
        vocabulary = self.vocabulary
        constants = {"ids": vocabulary.words, "labels": vocabulary.labels, "label_counts": self.label_counts}
        return constants | ({"buckets": vocabulary.used_buckets} if vocabulary.hashing.buckets else {})


class Classify(ServedKind[ClassifyConfig]):
    schema = ClassifyConfig
    description = "a text classifier"

    def data_paths(self) -> list[Path]:
        data = self.config.data
        return all_matches(data.path, data.valid, data.test)

    def _build(self, vocabulary: TextVocabulary) -> BagClassifier:
        model = self.config.model
        labels = len(vocabulary.label_words)
        return BagClassifier(vocabulary.row_count, labels, model.dim, model.loss == "sigmoid", model.dropout or 0)

    def _vocabulary(self, corpus: Prepared) -> TextVocabulary:
        """On rank 0. A resumed run keeps its own."""
        config = self.config
        if saved := newest_readable(Path(config.run.dir)):
            return _saved_vocabulary(open_run(saved.folder.parents[1], best=False))
        earlier = _saved_vocabulary(open_run(Path(config.model.init_from))) if config.model.init_from else None
        if earlier and earlier.hashing != config.model.hashing:
            raise ConfigError(
                f"model.init_from: {config.model.init_from} has other n-grams; "
                "give model.word_ngrams, min_n, max_n and buckets the values that they have there"
            )
        return choose_vocabulary(corpus, config.data, config.model.hashing, earlier)

    def _splits(self, corpus: Prepared, vocabulary: TextVocabulary, inputs: Inputs) -> dict[str, Dataset]:
        data = self.config.data
        splits: dict[str, Dataset] = {"train": LabelledTexts(corpus, vocabulary)}
        for split, patterns in [("valid", data.valid), ("test", data.test)]:
            if patterns:
                splits[split] = LabelledTexts(load_texts(patterns, data, inputs, corpus.facts[COLUMNS]), vocabulary)
        if data.valid_share and not data.valid:
            splits["train"], splits["valid"] = held_out(splits["train"], data.valid_share)
        return splits

    def job(self, inputs: Inputs) -> ClassifyJob:
        config = self.config
        if config.data.allow_unlabelled and config.model.loss != "sigmoid":
            raise ConfigError('a softmax learns nothing from a text without a label; set model.loss = "sigmoid"')
        corpus = load_texts(config.data.path, config.data, inputs)
        vocabulary = inputs.ranks.on_root(partial(self._vocabulary, corpus))
        splits = self._splits(corpus, vocabulary, inputs)
        texts = len(splits["train"])
        if config.train.batch is None:
            sample = random_sample(splits["train"], MEASURED_TEXTS)
            entries = len(sample.take(np.arange(len(sample))).x.places) / len(sample)
            config.train.batch = batch_size.TEXTS.batch_for(texts, entries)
        if config.train.epochs is None:
            config.train.epochs = int(np.clip(math.ceil(TRAINED_TEXTS / texts), *EPOCHS))
        if config.model.dropout is None:
            config.model.dropout = round(MOST_DROPOUT * max(0.0, 1 - EPOCHS[0] / config.train.epochs), 2)
        return ClassifyJob(config, inputs, self._build(vocabulary), splits, corpus, vocabulary)

    def store(self, data: Any, folder: Path) -> None:
        store_texts(data, self.config.data, folder)

    def saved_model(self, checkpoint: Checkpoint) -> BagClassifier:
        return self._build(_saved_vocabulary(checkpoint))

    def load(self, checkpoint: Checkpoint) -> TextClassifier:
        rule = sigmoids if self.config.model.loss == "sigmoid" else softmax
        weights = {name: checkpoint.read(f"weights/{name}") for name in (TEXT_ROWS, LABEL_ROWS, LABEL_BIAS)}
        return TextClassifier(_saved_vocabulary(checkpoint), weights, rule, self.config.data.rules, checkpoint.step)

    def score(self, checkpoint: Checkpoint, request: Request) -> dict[str, float]:
        refuse_vector_scores(request)
        data = self.changed(request.set).config.data
        patterns = data_to_score(request, data.test or data.valid, data.path)
        vocabulary = _saved_vocabulary(checkpoint)
        model = self._build(vocabulary)
        model.scored_counts = sorted({1, min(request.count or SCORED_COUNT, len(vocabulary.label_words))})
        with tempfile.TemporaryDirectory() as scratch:
            corpus = load_texts(patterns, data, Inputs(Path(scratch)), checkpoint.facts[COLUMNS])
            texts = LabelledTexts(corpus, vocabulary)
            scores = mean_scores(TrainedModel(checkpoint, model, self.config.model.params), texts, request.ranks)
            counts = checkpoint.read("label_counts")
            scores |= request.ranks.on_root(partial(_trivial_scores, texts, counts, model.scored_counts))
        scores["examples"] = len(texts)
        if texts.unknown_labels:
            scores["unknown_labels"] = texts.unknown_labels
        return scores

    def export(self, checkpoint: Checkpoint, path: Path, form: str | None, table: str | None = None) -> list[Path]:
        if table or (form or format_of(path)) not in ("fasttext", "binary"):
            return super().export(checkpoint, path, form, table)
        require_uncompressed(path, "fastText")
        with binary_output(path) as out:
            write_classifier(self.load(checkpoint), checkpoint.read("label_counts"), out)
        if self.config.data.rules.changes_text:
            keys = ", ".join(f"data.{key}" for key in self.config.data.rules.changed if key != "errors")
            log.warning(f"{path} cannot record {keys}; give fastText text that was changed in the same way")
        return [path]
