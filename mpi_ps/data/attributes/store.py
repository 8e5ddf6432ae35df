"""A table of attributes as prepared data: its cells for filters, and its bags for training."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from mpi_ps.data.attributes.features import AttributeFeatures, FeatureBags
from mpi_ps.data.attributes.reader import AttributeReader, AttributeTable
from mpi_ps.data.files.paths import Patterns, files_of, named
from mpi_ps.data.inputs import Inputs, Recipe
from mpi_ps.data.prepared import Prepared
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.table.encoding import Encoding
from mpi_ps.data.table.settings import TableSettings

log = logging.getLogger(__name__)

ATTRIBUTES = "attributes"  # The kind of prepared data, and the fact of a checkpoint that describes it.


def _prepare(paths: list[Path], reading: TableSettings, side: str, staging: Staging) -> dict[str, Any]:
    def write() -> dict[str, Any]:
        reader = AttributeReader(paths, reading, side)
        table = reader.read()
        if reader.labels:
            log.info(f"{named(paths)}: {reader.head.listed(reader.labels)} would give labels away, and are no features")
        features = AttributeFeatures.of(table, reader.used)
        bags = features.bags(table)
        arrays = {name: getattr(table, name) for name in AttributeTable.ARRAYS}
        arrays |= {f"bag_{name}": values for name, values in vars(bags).items()}
        arrays |= {"vocabulary": features.encoding.vocabulary, "rarities": features.rarities}
        for name, values in arrays.items():
            out = staging.writer(name, values.dtype, values.shape[1:])
            out.append(values)
            staging.contribute(name, out.stored)
        log.info(f"{named(paths)}: {len(table):,} {side}s with {len(features) - 1:,} features")
        return features.as_json() | {"id": reader.name(reader.id_column)}

    return staging.ranks.on_root(write)


def load_attributes(patterns: Patterns, reading: TableSettings, side: str, inputs: Inputs) -> Prepared:
    options = reading.deciding() | {"path": patterns, "side": side}

    def locate() -> Recipe:
        paths = files_of(patterns)
        return Recipe(paths, options, partial(_prepare, paths, reading, side))

    return inputs.prepared(ATTRIBUTES, options, locate)


def table_in(prepared: Prepared) -> AttributeTable:
    encoding = Encoding.from_json(prepared.facts["encoding"])
    return AttributeTable(encoding, *(prepared[name] for name in AttributeTable.ARRAYS))


def bags_in(prepared: Prepared) -> FeatureBags:
    return FeatureBags(prepared["bag_offsets"], prepared["bag_features"], prepared["bag_weights"])
