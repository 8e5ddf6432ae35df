"""What models of table data share: their splits, scores and predictions."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field

from mpi_ps.base.compression import plain_name
from mpi_ps.base.files import require_writable
from mpi_ps.base.pieces import Piece
from mpi_ps.base.plugins import require_allowed
from mpi_ps.base.settings import Share
from mpi_ps.checkpoint.reader import Checkpoint, open_run
from mpi_ps.data.batches import DataInfo, Dataset, Subset
from mpi_ps.data.files.parquet import is_frame
from mpi_ps.data.files.paths import matches, named
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.table.examples import Table, Terms
from mpi_ps.data.table.own_data import as_input, load_splits
from mpi_ps.data.table.readers import fingerprints_of, load_other_split, load_table
from mpi_ps.data.table.sources import TableSettings
from mpi_ps.data.table.streams import Stream, frame_input
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.kinds.contract import Request
from mpi_ps.kinds.families.served import (
    DATA_IDENTITY,
    ModelSettings,
    ServedConfig,
    ServedJob,
    ServedKind,
    Training,
    Widths,
    data_to_score,
    refuse_vector_scores,
)
from mpi_ps.models import layers
from mpi_ps.models.contract import Model
from mpi_ps.models.linear import Linear
from mpi_ps.results.formats import format_of
from mpi_ps.results.predictor import Predictor, mean_scores, write_predictions
from mpi_ps.results.weights import write_named_weights
from mpi_ps.results.workers import Workers
from mpi_ps.training.trainer import Course


class HiddenSettings(ModelSettings):
    hidden: Widths = [512, 256]
    """The sizes of the fully connected hidden layers."""
    activation: layers.ActivationName = "relu"
    """After each hidden layer."""
    dropout: Share = 0.0
    """The share of each fully connected hidden layer's units that a training example does without."""

    def head(self, inputs: int, info: DataInfo) -> list[layers.Layer]:
        stack = layers.hidden_layers("hidden", inputs, self.hidden, self.activation, self.dropout)
        return [*stack, layers.Dense("output", [inputs, *self.hidden][-1], info.outputs)]


class EncoderSettings(ModelSettings):
    hidden: Annotated[Widths, Field(min_length=1)] = [1000, 500, 250, 30]
    """The encoder's layers. The last is the linear code."""


class TableTraining(Training):
    outputs: str | None = None
    """A CSV or `.parquet` file for the predictions at the end: of the test data, else validation, else training."""


class TableConfig(ServedConfig):
    data: TableSettings
    train: TableTraining


C = TypeVar("C", bound=TableConfig)


def _most_held_out(splits: Mapping[str, Dataset]) -> Dataset:
    return splits.get("test") or splits.get("valid") or splits["train"]


def _read_splits(data: TableSettings, inputs: Inputs, sparse: bool) -> tuple[Terms, dict[str, Dataset], list[str]]:
    """The terms, the splits by name, and the fingerprints of the training data."""
    if data.format == "python":
        own = load_splits(name := named(data.path))
        return Terms(own["train"].info(), None, 0.0, 1.0), dict(own), [name]
    table = load_table(data.path, "train", data, None, inputs)
    terms = inputs.on_root(lambda: Terms.of(table, data, sparse))
    splits: dict[str, Dataset] = {"train": Table(table, terms, named(data.path))}
    for split, given in [("valid", data.valid), ("test", data.test)]:
        if given:
            splits[split] = Table(load_table(given, split, data, terms.trained, inputs), terms, named(given))
        elif beside := load_other_split(split, data, terms.trained, inputs):
            splits[split] = Table(beside, terms, named(data.path))
    return terms, splits, inputs.on_root(lambda: fingerprints_of(table))


def _saved_terms(checkpoint: Checkpoint) -> Terms:
    if "terms" not in checkpoint.facts:
        raise ConfigError(f"{checkpoint.folder} is no model of table data; give the run of one")
    vocabulary = checkpoint.read("vocabulary") if "vocabulary" in checkpoint.arrays else None
    return Terms.from_json(checkpoint.facts["terms"], vocabulary)


class TableJob(ServedJob):
    config: TableConfig
    load: Callable[[Checkpoint], Predictor]
    terms: Terms
    fingerprints: list[str]  # A checkpoint may know the training data by any of these.

    def settle(self, saved: Checkpoint | None) -> None:
        if saved and saved.identity.get(DATA_IDENTITY) in self.fingerprints:
            self.identity[DATA_IDENTITY] = saved.identity[DATA_IDENTITY]

    def course(self, header: dict[str, Any]) -> Course:
        course, encoding = super().course(header), self.terms.encoding
        course.constants = {"vocabulary": encoding.vocabulary} if encoding and encoding.vocabulary is not None else {}
        return course

    def warm_start(self, pieces: list[Piece]) -> None:
        if (run := self.config.model.init_from) and (encoding := self.terms.encoding):
            theirs = self.inputs.on_root(lambda: _saved_terms(open_run(Path(run))).encoding)
            if not theirs or (theirs.names, theirs.gaps, theirs.digest) != (
                encoding.names,
                encoding.gaps,
                encoding.digest,
            ):
                with self.engine.world.alike():
                    raise ConfigError(
                        f"model.init_from: {run} numbers its categories otherwise; train both runs with "
                        "data.hash_features, on the same columns"
                    )
        super().warm_start(pieces)

    def finish(self) -> None:
        if outputs := self.config.train.outputs:
            write_predictions(
                self.load(open_run(Path(self.config.run.dir))), _most_held_out(self.splits), Path(outputs), Workers()
            )


class TableKind(ServedKind[C]):
    description = "a model of table data"
    needs_labels = True
    sparse_categories = False  # Whether even a few come in sparse form.
    sparse_numbers = False  # Whether dense data does too.

    def build(self, info: DataInfo) -> Model:
        raise NotImplementedError

    def first_model(self, info: DataInfo) -> Model:
        """The model that training starts from."""
        return self.build(info)

    def fixed(self) -> dict[str, Any]:
        """The kind's own settings that a resume cannot change, and that no parameter's shape shows."""
        return {}

    def data_paths(self) -> list[Path]:
        data = self.config.data
        given = [] if data.format == "python" else [data.path, data.valid, data.test, data.labels]
        return [path for patterns in given if patterns for path in matches(patterns)]

    def require_outputs(self) -> None:
        if outputs := self.config.train.outputs:
            require_writable(Path(outputs), "train.outputs")
            if Path(outputs).resolve() in map(Path.resolve, self.data_paths()):
                raise ConfigError(f"train.outputs would overwrite the data in {outputs}; name another file")

    def job(self, inputs: Inputs) -> TableJob:
        config, data = self.config, self.config.data
        if data.task == "unlabelled" and self.needs_labels:
            raise ConfigError(
                f'a {config.model.kind} model needs labels; set data.task to "classification" or "regression"'
            )
        terms, splits, fingerprints = _read_splits(data, inputs, self.sparse_categories)
        terms.info.sparse |= self.sparse_numbers
        if "valid" not in splits and data.valid_share:
            examples = range(len(everything := splits["train"]))
            held = min(len(examples) - 1, max(1, round(data.valid_share * len(examples))))
            splits |= {"train": Subset(everything, examples[held:]), "valid": Subset(everything, examples[:held])}
        fixed = {"data.scaling": data.scaling, **self.fixed(), "the list of classes": terms.info.classes}
        job = TableJob(config, inputs, self.first_model(terms.info), splits, fingerprints[0], fixed)
        job.fingerprints = fingerprints
        job.facts, job.load, job.terms = {"terms": terms.as_json()}, partial(self.load, whole=False), terms
        if data.weight and not job.model.uses_weights:
            raise ConfigError(
                f"{type(job.model).__name__} takes no notice of data.weight; unset it, or see Model.uses_weights"
            )
        if terms.info.sparse:
            job.smaller = f"fewer than its {terms.info.features:,} features, by data.hash_features"
        if config.train.outputs and type(job.model).predict is Model.predict:
            raise ConfigError(f"train.outputs needs {type(job.model).__name__}.predict; write it, or unset the key")
        return job

    def store(self, data: Any, folder: Path) -> None:
        from mpi_ps.data.table.from_objects import store_table

        store_table(data, self.config.data, folder)

    def saved_model(self, checkpoint: Checkpoint) -> Model:
        return self.build(Terms.from_json(checkpoint.facts["terms"]).info)

    def load(self, checkpoint: Checkpoint, whole: bool = True) -> Predictor:
        terms = _saved_terms(checkpoint)

        def convert(x: Any) -> Any:
            if checkpoint.config["data"]["format"] == "python":
                return as_input(x)
            if terms.encoding and not is_frame(x):
                raise DataError("the model was trained on a table with categories; give a pandas or Arrow table")
            return (
                frame_input(x, self.changed(["data.format=auto"]).config.data, terms)
                if terms.encoding
                else terms.as_input(x)
            )

        return Predictor(
            checkpoint, self.build(terms.info), self.config.model.params, terms.info.classes, convert, whole
        )

    @contextmanager
    def _examples(self, checkpoint: Checkpoint, request: Request, labelled: bool) -> Iterator[tuple[Predictor, Any]]:
        """The model, and a data set or, without labels, perhaps a stream."""
        data = self.config.data
        if data.format == "python" and not (request.data and request.data.exists()):
            if not request.data:
                require_allowed(str(data.path), "data.path")
            splits = load_splits(str(request.data or data.path))
            yield self.changed(request.set).load(checkpoint, whole=False), _most_held_out(splits)
            return
        overrides = [f"data.path={request.data}", f"data.labels={request.labels or ''}"] if request.data else []
        kind, terms = self.changed(["data.format=auto", *overrides, *request.set]), _saved_terms(checkpoint)
        model, reading = kind.load(checkpoint, whole=False), kind.config.data
        path = data_to_score(request, data.test or data.valid, data.path)
        if not labelled:
            yield model, Stream(path, reading, terms)
            return
        with tempfile.TemporaryDirectory() as scratch:
            prepared = load_table(path, "test", reading, terms.trained, Inputs(Path(scratch)))
            yield model, Table(prepared, terms, named(path))

    def export(self, checkpoint: Checkpoint, path: Path, form: str | None, table: str | None = None) -> list[Path]:
        listed = not form and (format_of(path) in ("tsv", "parquet") or plain_name(path).suffix.lower() == ".csv")
        if table or not listed or not isinstance(self.saved_model(checkpoint), Linear):
            return super().export(checkpoint, path, form, table)
        write_named_weights(self.trained(checkpoint, whole=False), _saved_terms(checkpoint), path)
        return [path]

    def score(self, checkpoint: Checkpoint, request: Request) -> dict[str, float]:
        refuse_vector_scores(request)
        if request.arpa:
            raise ConfigError(f"--arpa needs a language model, and {request.run} is a {self.config.model.kind} run")
        with self._examples(checkpoint, request, labelled=True) as (model, examples):
            return mean_scores(model, examples, request.workers) | {"examples": len(examples)}

    def predict(self, checkpoint: Checkpoint, request: Request, output: Path | None) -> None:
        with self._examples(checkpoint, request, labelled=False) as (model, examples):
            write_predictions(model, examples, output, request.workers)
