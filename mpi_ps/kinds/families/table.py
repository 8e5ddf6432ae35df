"""What models of table data share: their splits, scores and predictions."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field

from mpi_ps.base.files import require_writable
from mpi_ps.base.settings import Share
from mpi_ps.checkpoint.reader import Checkpoint, open_run
from mpi_ps.data.batches import DataInfo, Dataset, Subset
from mpi_ps.data.files.paths import matches, named
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.table.examples import Table, Terms
from mpi_ps.data.table.own_data import as_input, load_splits
from mpi_ps.data.table.readers import load_other_split, load_table
from mpi_ps.data.table.sources import TableSettings
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.contract import Request
from mpi_ps.kinds.families.served import (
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
from mpi_ps.results.predictor import Predictor, mean_scores, write_predictions
from mpi_ps.results.workers import Workers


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


def _read_splits(data: TableSettings, inputs: Inputs) -> tuple[Terms, dict[str, Dataset], str]:
    """The terms, the splits by name, and a fingerprint of the training data."""
    if data.format == "python":
        own = load_splits(name := named(data.path))
        return Terms(own["train"].info(), None, 0.0, 1.0), dict(own), name
    table = load_table(data.path, "train", data, None, inputs)
    terms = inputs.on_root(lambda: Terms.of(table, data))
    splits: dict[str, Dataset] = {"train": Table(table, terms, named(data.path))}
    for split, given in [("valid", data.valid), ("test", data.test)]:
        if given:
            splits[split] = Table(load_table(given, split, data, terms.trained, inputs), terms, named(given))
        elif beside := load_other_split(split, data, terms.trained, inputs):
            splits[split] = Table(beside, terms, named(data.path))
    return terms, splits, table.fingerprint


class TableJob(ServedJob):
    config: TableConfig
    load: Callable[[Checkpoint], Predictor]

    def finish(self) -> None:
        if outputs := self.config.train.outputs:
            write_predictions(
                self.load(open_run(Path(self.config.run.dir))), _most_held_out(self.splits), Path(outputs), Workers()
            )


class TableKind(ServedKind[C]):
    description = "a model of table data"
    needs_labels = True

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
        terms, splits, fingerprint = _read_splits(data, inputs)
        if "valid" not in splits and data.valid_share:
            examples = range(len(everything := splits["train"]))
            held = min(len(examples) - 1, max(1, round(data.valid_share * len(examples))))
            splits |= {"train": Subset(everything, examples[held:]), "valid": Subset(everything, examples[:held])}
        fixed = {"data.scaling": data.scaling, **self.fixed(), "the list of classes": terms.info.classes}
        job = TableJob(config, inputs, self.first_model(terms.info), splits, fingerprint, fixed)
        job.facts, job.load = {"terms": asdict(terms)}, self.load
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

    def load(self, checkpoint: Checkpoint) -> Predictor:
        terms = Terms.from_json(checkpoint.facts["terms"])
        convert = as_input if checkpoint.config["data"]["format"] == "python" else terms.as_input
        return Predictor(checkpoint, self.build(terms.info), self.config.model.params, terms.info.classes, convert)

    @contextmanager
    def _examples(
        self, checkpoint: Checkpoint, request: Request, labelled: bool
    ) -> Iterator[tuple[Predictor, Dataset]]:
        data = self.config.data
        if data.format == "python" and not (request.data and request.data.exists()):
            splits = load_splits(str(request.data or data.path))
            yield self.changed(request.set).load(checkpoint), _most_held_out(splits)
            return
        overrides = [f"data.path={request.data}", f"data.labels={request.labels or ''}"] if request.data else []
        kind = self.changed(["data.format=auto", *overrides, *request.set])
        terms = Terms.from_json(checkpoint.facts["terms"])
        model, reading = kind.load(checkpoint), kind.config.data
        path = data_to_score(request, data.test or data.valid, data.path)
        with tempfile.TemporaryDirectory() as scratch:
            prepared = load_table(path, "test", reading, terms.trained, Inputs(Path(scratch)))
            yield model, Table(prepared, terms, named(path), labelled)

    def score(self, checkpoint: Checkpoint, request: Request) -> dict[str, float]:
        refuse_vector_scores(request)
        if request.arpa:
            raise ConfigError(f"--arpa needs a language model, and {request.run} is a {self.config.model.kind} run")
        with self._examples(checkpoint, request, labelled=True) as (model, examples):
            return mean_scores(model, examples, request.workers) | {"examples": len(examples)}

    def predict(self, checkpoint: Checkpoint, request: Request, output: Path | None) -> None:
        with self._examples(checkpoint, request, labelled=False) as (model, examples):
            write_predictions(model, examples, output, request.workers)
