"""Reads tables of examples into prepared form: `x`, or sparse `offsets`, `columns` and any `values`; and `y`."""

import logging
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

from mpi_ps.data.files.head import summary
from mpi_ps.data.files.paths import Patterns, named
from mpi_ps.data.inputs import Inputs, Recipe
from mpi_ps.data.prepared import Prepared
from mpi_ps.data.schema.types import is_text
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.table.arrays import Arrays
from mpi_ps.data.table.columns import ColumnReader
from mpi_ps.data.table.libsvm import Libsvm
from mpi_ps.data.table.output import RankOutput, TableOutput
from mpi_ps.data.table.passes import ColumnPreparer
from mpi_ps.data.table.roles import TrainingSchema
from mpi_ps.data.table.settings import TableSettings
from mpi_ps.data.table.sources import Source, any_split, find_sources
from mpi_ps.errors import DataError

log = logging.getLogger(__name__)

OPTIONAL_ARRAYS = ("ids", "y_rest", "fields", "by_time")  # Prepared data is the same data with these or without them.


@dataclass(frozen=True)
class EarlierTable:
    """The run that this one goes on from."""

    schema: Callable[[], TrainingSchema | None]
    source: str | None  # The run that it updates.


def _reader_like(paths: list[Path], settings: TableSettings, schema: TrainingSchema) -> ColumnReader | None:
    """None for training data with other columns, which gets a schema of its own."""
    with suppress(DataError):
        reader = ColumnReader(paths, settings, schema, is_training=True)
        is_renamed = reader.facts["columns"] != schema.columns
        has_text = any(is_text(reader.head.profile[column]) for column in reader.roles.inputs)
        if not reader.roles.unused and not (is_renamed and has_text):
            return reader
    return None


def table_reader(
    sources: list[Source],
    settings: TableSettings,
    trained: TrainingSchema | None = None,
    earlier: EarlierTable | None = None,
) -> Any:
    """Decides, from the first rows, how all are read."""
    paths = [source.path for source in sources]
    if sources[0].format == "csv":
        schema = earlier.schema() if earlier and not trained else None
        if schema and (reader := _reader_like(paths, settings, schema)):
            return reader
        return ColumnReader(paths, settings, trained, is_training=not trained)
    if trained and trained.encoding:
        raise DataError(f"{named(paths)}: the model was trained on a table of columns; give one with those columns")
    if settings.split_at or (not trained and (settings.categorical or settings.weight or settings.names_a_column)):
        raise DataError(f"{named(paths)}: this is no table of columns; unset the keys that give columns a role")
    return Libsvm(paths, settings) if sources[0].format == "libsvm" else Arrays(sources)


def prepare_table(
    sources: list[Source],
    settings: TableSettings,
    trained: TrainingSchema | None,
    staging: Staging,
    earlier: EarlierTable | None = None,
) -> dict[str, Any]:
    paths = [source.path for source in sources]
    reader = staging.ranks.on_root(lambda: table_reader(sources, settings, trained, earlier))
    if not sources[0].arrays:
        log.info(summary(paths, reader.notes()))
        staging.fit_to(paths)
    file_ranges = partial(reader.file_ranges, staging.ranks.rank, staging.ranks.size)
    return read_pieces(reader, file_ranges, named(paths), settings, staging)


def read_pieces(
    reader: Any,
    file_ranges: Callable[[], list[Any]],
    place: str,
    settings: TableSettings,
    staging: Staging,
    refuses_unknown: bool = True,
) -> dict[str, Any]:
    if isinstance(reader, ColumnReader):
        return ColumnPreparer(reader, file_ranges, place, staging).prepare(refuses_unknown)
    out = TableOutput(staging, place, settings.task)

    def read() -> RankOutput:
        for file_range in file_ranges():
            reader.write(file_range, out)
        return out.share()

    return out.join(staging.ranks.on_all(read)) | {"csv": False} | reader.facts


def _reading(settings: TableSettings) -> dict[str, Any]:
    return settings.deciding("path", "valid", "test", "valid_share")


def _recipe(
    sources: list[Source], settings: TableSettings, trained: TrainingSchema | None, earlier: EarlierTable | None = None
) -> Recipe:
    options = [
        _reading(settings),
        sources[0].keys,
        trained and trained.features,
        *(trained.columns or () if trained else ()),
        *([trained.encoding.as_json(), trained.encoding.digest] if trained and trained.encoding else ()),
        *([earlier.source] if earlier and earlier.source else ()),
    ]
    if settings.split_at and sources[0].format == "prepared":
        raise DataError(f"{sources[0].path}: data.split_at cuts files, and this is prepared data; name the files")
    paths = [path for source in sources for path in source.paths]
    return Recipe(paths, options, partial(prepare_table, sources, settings, trained, earlier=earlier), settings.memory)


def load_table(
    patterns: Patterns,
    split: str,
    settings: TableSettings,
    trained: TrainingSchema | None,
    inputs: Inputs,
    earlier: EarlierTable | None = None,
) -> Prepared:
    """What the user named as data of this split."""
    request = [str(Path(patterns)) if isinstance(patterns, str) else patterns, split, _reading(settings)]
    return inputs.prepared(
        "table", request, lambda: _recipe(any_split(patterns, settings, split), settings, trained, earlier)
    )


def fingerprints_of(table: Prepared) -> list[str]:
    """Its fingerprint, and then those that it would have without some of its optional arrays."""
    found = []
    for count in range(len(OPTIONAL_ARRAYS) + 1):
        for left_out in combinations(OPTIONAL_ARRAYS, count):
            lean = copy(table)
            lean.checksums = {name: value for name, value in table.checksums.items() if name not in left_out}
            found.append(lean.fingerprint)
    return found


def load_other_split(split: str, settings: TableSettings, trained: TrainingSchema, inputs: Inputs) -> Prepared | None:
    """The split that lies beside the training data, if there is one."""

    def locate() -> Recipe | None:
        sources = find_sources(settings.path, split, settings)
        return _recipe(sources, settings, trained) if sources else None

    return inputs.optional("table", [settings.path, f"its {split}", _reading(settings)], locate)
