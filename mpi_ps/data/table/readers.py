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
from mpi_ps.data.spill.workshop import Workshop
from mpi_ps.data.table.arrays import Arrays
from mpi_ps.data.table.categories import Categories
from mpi_ps.data.table.columns import Columns
from mpi_ps.data.table.libsvm import Libsvm
from mpi_ps.data.table.output import Share, TableOutput
from mpi_ps.data.table.sources import Source, TableSettings, Trained, any_split, find_sources
from mpi_ps.errors import DataError

log = logging.getLogger(__name__)

OPTIONAL_ARRAYS = ("ids", "y_rest")  # Prepared data is the same data with these or without them.


def table_reader(sources: list[Source], settings: TableSettings, trained: Trained | None = None) -> Any:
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
    return Columns(paths, settings, trained) if sources[0].format == "csv" else Arrays(sources)


def prepare_table(
    sources: list[Source], settings: TableSettings, trained: Trained | None, shop: Workshop
) -> dict[str, Any]:
    paths, reader = [source.path for source in sources], shop.on_root(lambda: table_reader(sources, settings, trained))
    if not sources[0].arrays:
        log.info(summary(paths, reader.notes()))
        shop.fit_to(paths)
    return read_pieces(reader, lambda: reader.pieces(shop.rank, shop.size), named(paths), settings, bool(trained), shop)


def read_pieces(
    reader: Any, own: Callable[[], list[Any]], place: str, settings: TableSettings, settled: bool, shop: Workshop
) -> dict[str, Any]:
    out, encoding = TableOutput(shop, place, settings.task), getattr(reader, "encoding", None)
    reader.categories = [Categories(shop, encoding, settled)] if encoding else []

    def read() -> Share:
        for piece in own():
            reader.write(piece, out)
        return out.share()

    facts = out.join(shares := shop.each(read)) | {"csv": False} | reader.facts
    if facts.get("gaps") and not settled:
        log.info(f"{place}: {facts['gaps']:,} numbers are missing, and count as 0 once their column is scaled")
    for categories in reader.categories:
        facts |= categories.join([len(share.arrays.get("x", ())) for share in shares], settings, place)
    return facts


def _reading(settings: TableSettings) -> dict[str, Any]:
    return settings.deciding("path", "valid", "test", "valid_share")


def _recipe(sources: list[Source], settings: TableSettings, trained: Trained | None) -> Recipe:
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
    patterns: Patterns, split: str, settings: TableSettings, trained: Trained | None, inputs: Inputs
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


def load_other_split(split: str, settings: TableSettings, trained: Trained, inputs: Inputs) -> Prepared | None:
    """The split that lies beside the training data, if there is one."""

    def locate() -> Recipe | None:
        sources = find_sources(settings.path, split, settings)
        return _recipe(sources, settings, trained) if sources else None

    return inputs.optional("table", [settings.path, f"its {split}", _reading(settings)], locate)
