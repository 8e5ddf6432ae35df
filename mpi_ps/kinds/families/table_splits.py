"""Reads the splits of a table, in the terms of the run that this one goes on from, if there is one."""

import logging
from functools import partial
from pathlib import Path

from mpi_ps.base.raw_config import data_settings
from mpi_ps.checkpoint.reader import Checkpoint, newest_readable, open_run
from mpi_ps.data.batches import Dataset
from mpi_ps.data.files.paths import named
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.prepared import Prepared
from mpi_ps.data.table.examples import Preprocessing, TableDataset
from mpi_ps.data.table.readers import fingerprints_of, load_other_split, load_table
from mpi_ps.data.table.roles import TrainingSchema
from mpi_ps.data.table.settings import COLUMN_KEYS, TableSettings
from mpi_ps.data.table.unknown import described
from mpi_ps.kinds.families.table_job import PREPROCESSING, saved_preprocessing

log = logging.getLogger(__name__)

_SHAPING_KEYS = (*COLUMN_KEYS, "list_separator", "min_count", "hash_features", "scaling")


def _reads_alike(checkpoint: Checkpoint | None, data: TableSettings) -> bool:
    if not checkpoint or PREPROCESSING not in checkpoint.facts:
        return False
    then = data_settings(TableSettings, checkpoint.config["data"], [])
    return all(getattr(then, key) == getattr(data, key) for key in _SHAPING_KEYS)


def earlier_schema(run_dir: Path, init_from: str | None, data: TableSettings) -> TrainingSchema | None:
    """The weights that a run starts from keep their meaning only if the columns keep their types and scales."""
    saved = newest_readable(run_dir)
    source = saved or (open_run(Path(init_from)) if init_from else None)
    if not source or not _reads_alike(source, data):
        return None
    schema = saved_preprocessing(source).trained
    has_vocabulary = schema.encoding and schema.encoding.vocabulary is not None
    return None if has_vocabulary and not saved else schema


def resumed_classes(run_dir: Path, table: Prepared) -> list[str] | None:
    """Those of the run's checkpoint, if it was trained on this table."""
    saved = newest_readable(run_dir)
    if (
        not saved
        or PREPROCESSING not in saved.facts
        or not set(fingerprints_of(table)) & set(map(str, saved.identity.values()))
    ):
        return None
    return saved_preprocessing(saved, vocabulary=False).info.classes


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
