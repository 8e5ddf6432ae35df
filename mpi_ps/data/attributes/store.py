"""A table of attributes as prepared data: its cells for filters, and its bags for training."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from mpi_ps.data.attributes.features import AttributeFeatures, FeatureBags
from mpi_ps.data.attributes.reader import AttributeReader, AttributeTable
from mpi_ps.data.files.head import plain
from mpi_ps.data.files.paths import Patterns, files_of, named
from mpi_ps.data.inputs import Inputs, Recipe
from mpi_ps.data.prepared import Prepared
from mpi_ps.data.schema import names
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.table.encoding import Encoding
from mpi_ps.data.table.roles import picked
from mpi_ps.data.table.schema import TYPE_KEYS
from mpi_ps.data.table.settings import TableSettings

log = logging.getLogger(__name__)

ATTRIBUTES = "attributes"  # The kind of prepared data, and the fact of a checkpoint that describes it.


def _ignored(reader: AttributeReader) -> set[str]:
    """A file of nodes often has their labels, which would give the answer away. A type key makes one a feature."""
    head = reader.head
    ignored = set(picked(head, reader.settings, "ignore"))
    if reader.side == "node":
        told = {column for key in TYPE_KEYS for column in picked(head, reader.settings, key)}
        patterns = (names.LABEL, names.NODE_LABEL, names.SPLIT)
        answers = [i for i in reader.roles.inputs if any(p.fullmatch(plain(head.name(i))) for p in patterns)]
        if answers := [column for column in answers if column not in told | ignored]:
            log.info(f"{named(head.paths)}: {head.listed(answers)} would give labels away, and so are no features")
        ignored.update(answers)
    return {reader.name(column) for column in ignored}


def _prepare(paths: list[Path], reading: TableSettings, side: str, staging: Staging) -> dict[str, Any]:
    def write() -> dict[str, Any]:
        reader = AttributeReader(paths, reading, side, None)
        table = reader.read()
        features = AttributeFeatures.of(table, _ignored(reader))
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
