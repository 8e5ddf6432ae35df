"""Reads the splits of a table, in the terms of the run that this one goes on from, if there is one."""

import logging
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from mpi_ps.base.raw_config import data_settings
from mpi_ps.checkpoint.reader import Checkpoint, newest_readable, open_run
from mpi_ps.data.batches import Dataset
from mpi_ps.data.files.paths import named
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.prepared import Prepared
from mpi_ps.data.table.classes import classes_of
from mpi_ps.data.table.examples import Preprocessing, TableDataset
from mpi_ps.data.table.growth import IDLE_UPDATES
from mpi_ps.data.table.readers import EarlierTable, fingerprints_of, load_other_split, load_table
from mpi_ps.data.table.roles import TrainingSchema
from mpi_ps.data.table.settings import COLUMN_KEYS, TableSettings
from mpi_ps.data.table.unknown import described
from mpi_ps.kinds.families.table_job import PREPROCESSING, saved_preprocessing

log = logging.getLogger(__name__)

_SHAPING_KEYS = (*COLUMN_KEYS, "list_separator", "hash_features", "scaling")


def _reads_alike(checkpoint: Checkpoint, data: TableSettings, *more_keys: str) -> bool:
    then = data_settings(TableSettings, checkpoint.config["data"], [])
    return all(getattr(then, key) == getattr(data, key) for key in (*_SHAPING_KEYS, *more_keys))


class EarlierRun:
    """The run's own checkpoint, or else that of model.init_from. Only rank 0 looks at it."""

    def __init__(self, run_dir: Path, init_from: str | None, data: TableSettings) -> None:
        self.run_dir = run_dir
        self.init_from = init_from
        self.data = data

    @cached_property
    def _resumed(self) -> Checkpoint | None:
        return newest_readable(self.run_dir)

    @cached_property
    def _checkpoint(self) -> Checkpoint | None:
        source = self._resumed or (open_run(Path(self.init_from)) if self.init_from else None)
        return source if source and PREPROCESSING in source.facts else None

    def _schema(self) -> TrainingSchema | None:
        """The weights that a run starts from keep their meaning only if the columns keep their types and scales."""
        source = self._checkpoint
        fixed_keys = ["min_count"] if self._resumed else []
        if not source or not _reads_alike(source, self.data, *fixed_keys):
            return None
        schema = saved_preprocessing(source).trained
        idle = source.read(IDLE_UPDATES) if IDLE_UPDATES in source.arrays else None
        return replace(schema, idle_updates=idle, is_updated=not self._resumed)

    def for_reading(self) -> EarlierTable:
        return EarlierTable(self._schema, self.init_from)

    def preprocessing_for(self, table: Prepared) -> Preprocessing | None:
        """That of the run that is updated, or of this run's checkpoint if it was trained on this table."""
        source = self._checkpoint
        if not source or (self._resumed and set(fingerprints_of(table)).isdisjoint(map(str, source.identity.values()))):
            return None
        return saved_preprocessing(source, vocabulary=False)

    def classes_for(self, table: Prepared, earlier: Preprocessing | None) -> list[str] | None:
        """A day's data may lack some of the classes."""
        classes = earlier.info.classes if earlier else None
        if self._resumed or set(classes_of(table.facts["labels"])) <= set(classes or ()):
            return classes
        return None


def later_table(table: Prepared, preprocessing: Preprocessing, place: str) -> TableDataset:
    dataset = TableDataset(table, preprocessing, place)
    if dataset.unknown:
        log.info(f"{place}: {described(dataset.unknown)}")
    return dataset


def other_splits(data: TableSettings, preprocessing: Preprocessing, inputs: Inputs) -> dict[str, Dataset]:
    splits: dict[str, Dataset] = {}
    whole = data.for_other_files()
    load = partial(load_table, trained=preprocessing.trained, inputs=inputs)
    for split, given in [("valid", data.valid), ("test", data.test)]:
        table: Prepared | None
        if given:
            table = load(given, split, whole)
        elif split == "test" and data.split_at:
            table = load(data.path, "train", data.after_split())
        else:
            table = load_other_split(split, whole, preprocessing.trained, inputs)
        if table:
            splits[split] = later_table(table, preprocessing, named(given or data.path))
    return splits
