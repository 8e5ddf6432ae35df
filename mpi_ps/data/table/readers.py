"""Reads tables of examples into prepared form: `x`, or sparse `offsets`, `columns` and any `values`; and `y`."""

import logging
from collections.abc import Callable
from copy import copy
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

from mpi_ps.data.files.head import summary
from mpi_ps.data.files.paths import Patterns, named
from mpi_ps.data.inputs import Inputs, Recipe
from mpi_ps.data.prepared import Prepared
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.table.arrays import Arrays
from mpi_ps.data.table.categories import Categories
from mpi_ps.data.table.columns import ColumnReader
from mpi_ps.data.table.libsvm import Libsvm
from mpi_ps.data.table.output import RankOutput, TableOutput
from mpi_ps.data.table.sources import Source, TableSettings, TrainingSchema, any_split, find_sources
from mpi_ps.errors import DataError

log = logging.getLogger(__name__)

OPTIONAL_ARRAYS = ("ids", "y_rest")  # Prepared data is the same data with these or without them.


def table_reader(sources: list[Source], settings: TableSettings, trained: TrainingSchema | None = None) -> Any:
    """Decides, from the first rows, how all are read."""
    paths = [source.path for source in sources]
    if sources[0].format != "csv" and trained and trained.encoding:
        raise DataError(
            f"{named(paths)}: the model was trained on a table with categories; give one with those columns"
        )
    if (
        sources[0].format != "csv"
        and not trained
        and (settings.categorical or settings.weight or settings.names_a_column)
    ):
        raise DataError(f"{named(paths)}: this is no table of columns; unset the keys that give columns a role")
    if sources[0].format == "libsvm":
        return Libsvm(paths, settings)
    return ColumnReader(paths, settings, trained) if sources[0].format == "csv" else Arrays(sources)


def prepare_table(
    sources: list[Source], settings: TableSettings, trained: TrainingSchema | None, staging: Staging
) -> dict[str, Any]:
    paths, reader = (
        [source.path for source in sources],
        staging.ranks.on_root(lambda: table_reader(sources, settings, trained)),
    )
    if not sources[0].arrays:
        log.info(summary(paths, reader.notes()))
        staging.fit_to(paths)
    return read_pieces(
        reader,
        lambda: reader.file_ranges(staging.ranks.rank, staging.ranks.size),
        named(paths),
        settings,
        bool(trained),
        staging,
    )


def read_pieces(
    reader: Any,
    own: Callable[[], list[Any]],
    place: str,
    settings: TableSettings,
    fixed_encoding: bool,
    staging: Staging,
) -> dict[str, Any]:
    out, encoding = TableOutput(staging, place, settings.task), getattr(reader, "encoding", None)
    reader.categories = [Categories(staging, encoding, fixed_encoding)] if encoding else []

    def read() -> RankOutput:
        for file_range in own():
            reader.write(file_range, out)
        return out.share()

    facts = out.join(shares := staging.ranks.on_all(read)) | {"csv": False} | reader.facts
    if facts.get("gaps") and not fixed_encoding:
        log.info(f"{place}: {facts['gaps']:,} numbers are missing, and count as 0 once their column is scaled")
    for categories in reader.categories:
        facts |= categories.join([len(share.arrays.get("x", ())) for share in shares], settings, place)
    return facts


def _reading(settings: TableSettings) -> dict[str, Any]:
    return settings.deciding("path", "valid", "test", "valid_share")


def _recipe(sources: list[Source], settings: TableSettings, trained: TrainingSchema | None) -> Recipe:
    options = [
        _reading(settings),
        sources[0].keys,
        trained and trained.features,
        *(trained.columns or () if trained else ()),
        *([trained.encoding.as_json(), trained.encoding.digest] if trained and trained.encoding else ()),
    ]
    paths = [path for source in sources for path in source.paths]
    return Recipe(paths, options, partial(prepare_table, sources, settings, trained), settings.memory)


def load_table(
    patterns: Patterns, split: str, settings: TableSettings, trained: TrainingSchema | None, inputs: Inputs
) -> Prepared:
    """What the user named as data of this split."""
    request = [str(Path(patterns)) if isinstance(patterns, str) else patterns, split, _reading(settings)]
    return inputs.prepared("table", request, lambda: _recipe(any_split(patterns, settings, split), settings, trained))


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
