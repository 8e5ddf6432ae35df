"""Holds the categories of a later file against those of training."""

import numpy as np

from mpi_ps.data.files.rows import shown
from mpi_ps.data.questions import Reading, question
from mpi_ps.data.schema.types import CATEGORY_TYPES, SINGLE_TYPES
from mpi_ps.data.table.categories import Unknown
from mpi_ps.data.table.columns import ColumnReader
from mpi_ps.data.table.encoding import Encoding
from mpi_ps.data.table.roles import picked
from mpi_ps.data.table.schema import with_column

LEAST_ROWS = 10
MOSTLY = 0.5  # Of the rows, beyond those whose value was too rare in training itself.


def count_unknown(parts: list[Unknown], encoding: Encoding) -> dict[str, int]:
    counts = np.sum([part.counts for part in parts], axis=0).tolist()
    return {name: count for name, count in zip(encoding.category_columns, counts, strict=True) if count}


def refuse_mostly_unknown(parts: list[Unknown], rows: int, reader: ColumnReader, encoding: Encoding) -> None:
    head, settings = reader.head, reader.settings
    allowed = picked(head, settings, "allow_unknown", optional=True)
    counts = np.sum([part.counts for part in parts], axis=0)
    fields = reader.schema.of_types(*CATEGORY_TYPES)
    for place, (field, known_share) in enumerate(zip(fields, encoding.known_shares, strict=False)):
        share = counts[place] / rows
        if rows < LEAST_ROWS or field.type not in SINGLE_TYPES or field.column in allowed:
            continue
        if share > MOSTLY + 1 - known_share:
            here = next(part.examples[place] for part in parts if place in part.examples)
            keys = with_column(settings, "allow_unknown", head.reference(field.column))
            raise question(
                str(head.sample.path),
                f"{share:.0%} of the values in {head.label(field.column)} are new to the model: this file has "
                f"{shown(here)}, and the training data {shown(encoding.commonest(place))}; spell them alike",
                [Reading("They are new, and the model does without them", keys)],
            )


def described(unknown: dict[str, int]) -> str:
    most = sorted(unknown, key=lambda name: -unknown[name])[:3]
    columns = ", ".join(f"{unknown[name]:,} in {shown(name)}" for name in most)
    return f"{sum(unknown.values()):,} values are unknown to the model, and are left out ({columns})"
