"""Models that learn from a table of examples: the built-in ones and the user's own."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from mpi_ps import rng
from mpi_ps.checkpoint.reader import Checkpoint, open_run
from mpi_ps.data.batches import Dataset, Subset
from mpi_ps.data.objects import load_splits
from mpi_ps.data.prepared import Prepared
from mpi_ps.data.table import Table, Terms
from mpi_ps.data.table_readers import prepare_table
from mpi_ps.data.table_sources import Source, TableSettings, any_split, find_source
from mpi_ps.errors import ConfigError
from mpi_ps.jobs.base import Inputs
from mpi_ps.jobs.dense import DenseConfig, DenseJob, Training
from mpi_ps.models.linear import LinearSettings
from mpi_ps.models.networks import ConvnetSettings, MlpSettings
from mpi_ps.models.rbm import AutoencoderSettings, RbmSettings
from mpi_ps.models.settings import OwnModelSettings, TableModelSettings
from mpi_ps.results.predictor import Predictor


class TableTraining(Training):
    outputs: str | None = None
    """A CSV file for each example's prediction at the end: of the test data, else validation, else training."""


class TableConfig(DenseConfig):
    data: TableSettings
    model: TableModelSettings
    train: TableTraining


class LinearConfig(TableConfig):
    model: LinearSettings


class MlpConfig(TableConfig):
    model: MlpSettings


class ConvnetConfig(TableConfig):
    model: ConvnetSettings


class AutoencoderConfig(TableConfig):
    model: AutoencoderSettings


class RbmConfig(TableConfig):
    model: RbmSettings


class OwnConfig(TableConfig):
    model: OwnModelSettings


def prepared_table(source: Source, settings: TableSettings, features: int | None, inputs: Inputs) -> Prepared:
    options = [settings.model_dump(exclude={"path", "valid", "test", "valid_share"}), source.keys, features]
    return inputs.prepared("table", source.paths, options, partial(prepare_table, source, settings, features))


class TableJob(DenseJob):
    def __init__(self, config: TableConfig, inputs: Inputs) -> None:
        super().__init__(config, inputs)
        data = config.data
        if data.task == "unlabelled" and config.model.kind in ("linear", "mlp", "convnet"):
            raise ConfigError(
                f'a {config.model.kind} model needs labels; set data.task to "classification" or "regression"'
            )
        terms, splits, fingerprint = self._own_data() if data.format == "python" else self._files()
        if "valid" not in splits and data.valid_share:
            examples = range(len(everything := splits["train"]))
            held = min(len(examples) - 1, max(1, round(data.valid_share * len(examples))))
            splits |= {"train": Subset(everything, examples[held:]), "valid": Subset(everything, examples[:held])}
        self.facts = {"terms": asdict(terms)}
        shape_keys = [f"model.{key}" for key in ("activation",) if hasattr(config.model, key)]
        if isinstance(config.model, OwnModelSettings):
            config.model.model_class()  # Imported first, so that its framework is among those seeded.
            rng.seed_globals(config.run.seed, "build")
        self.settle(config.model.build(terms.info), splits, fingerprint, "data.scaling", *shape_keys)
        self.identity["the list of classes"] = terms.info.classes

    def _own_data(self) -> tuple[Terms, dict[str, Dataset], str]:
        splits = load_splits(self.config.data.path)
        return Terms(splits["train"].info(), None, 0.0, 1.0), dict(splits), self.config.data.path

    def _files(self) -> tuple[Terms, dict[str, Dataset], str]:
        data, path, inputs = self.config.data, Path(self.config.data.path), self.inputs
        table = prepared_table(inputs.on_root(lambda: any_split(path, data, "train")), data, None, inputs)
        terms = inputs.on_root(lambda: Terms.of(table, data))
        splits: dict[str, Dataset] = {"train": Table(table, terms, path)}
        for split, given in [("valid", data.valid), ("test", data.test)]:
            find = partial(any_split, Path(given), data, split) if given else partial(find_source, path, split, data)
            if source := inputs.on_root(find):
                splits[split] = Table(prepared_table(source, data, terms.info.features, inputs), terms, source.path)
        return terms, splits, table.fingerprint

    @classmethod
    def load(cls, checkpoint: Checkpoint, config: Any) -> Predictor:
        terms = Terms.from_json(checkpoint.facts["terms"])
        return Predictor(checkpoint, config.model.build(terms.info), config.model.params, terms)

    def finish(self) -> None:
        if self.config.train.outputs:
            data = self.splits.get("test") or self.splits.get("valid") or self.splits["train"]
            self.load(open_run(Path(self.config.run.dir)), self.config)._write(data, Path(self.config.train.outputs))
