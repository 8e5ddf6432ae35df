"""Prepares a table of columns on all ranks.

The first pass reads the training data as its first rows suggest, and profiles all of it. Only if the profile gives
another schema, or a cell had no value, is there a second pass.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mpi_ps.data.files.head import summary
from mpi_ps.data.files.paths import FileRange
from mpi_ps.data.files.profile import Profile
from mpi_ps.data.files.rows import first_true
from mpi_ps.data.files.tabular import AnyRows
from mpi_ps.data.schema.types import CATEGORY_TYPES, DATE, NUMBER, VALUE_TYPES
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.table import scales
from mpi_ps.data.table.categories import Categories
from mpi_ps.data.table.columns import ColumnReader
from mpi_ps.data.table.encoding import Encoding
from mpi_ps.data.table.features import Features, staged
from mpi_ps.data.table.growth import IDLE_UPDATES
from mpi_ps.data.table.output import RankOutput, TableOutput
from mpi_ps.data.table.roles import TrainingSchema, picked
from mpi_ps.data.table.schema import Schema, ask_if_codes
from mpi_ps.data.table.time_order import write_time_order
from mpi_ps.data.table.unknown import count_unknown, refuse_mostly_unknown
from mpi_ps.kernels import native

log = logging.getLogger(__name__)

MOST_PROFILED = 1000  # The columns whose profile is stored.


class _Pass:
    """One rank's reading of its share."""

    def __init__(self, reader: ColumnReader, staging: Staging, place: str, profile: Profile | None) -> None:
        self.reader = reader
        self.staging = staging
        self.profile = profile
        self.out = TableOutput(staging, place, reader.settings.task)
        self.has_bad_cells = False
        self.category_fields = reader.schema.of_types(*CATEGORY_TYPES)
        settled = reader.trained and reader.trained.encoding
        self.encoding = settled or reader.schema.encoding(list(map(reader.name, reader.roles.inputs)), reader.settings)
        self.categories = None
        if self.category_fields:
            is_settled = bool(settled and reader.trained and not reader.trained.grows)
            # An update matched spellings too, so its data gives the same rows when it is prepared again.
            was_update = bool(reader.trained and reader.trained.idle_updates is not None)
            self.categories = Categories(staging, self.encoding, is_settled, was_update or not reader.is_training)

    def _add_roles(self, rows: AnyRows) -> None:
        reader, roles, out = self.reader, self.reader.roles, self.out
        if roles.label is not None and out.task == "regression":
            out.add_labels(reader.finite_values(rows, roles.label))
        elif roles.label is not None and out.task == "classification":
            labels = rows.texts([roles.label])
            out.add_label_fields(labels, labels.column(0), reader.name(roles.label))
        if roles.weight is not None:
            weights = reader.finite_values(rows, roles.weight)
            if (bad := first_true(weights < 0)) is not None:
                cause = "the weight is negative; correct or remove the row"
                raise rows.error(bad, f"column {reader.name(roles.weight)}: {cause}")
            out.append("weights", weights, np.float32)
        if roles.id is not None:
            ids = rows.texts([roles.id])
            out.append("ids", native.join_spans(ids.text, ids.column(0))[0], np.uint8)

    def _add(self, rows: AnyRows) -> None:
        reader = self.reader
        values = reader.values(rows, self.profile)
        self.has_bad_cells |= bool(np.isinf(values).any())
        self.out.append("x", values, np.float64 if reader.schema.precise else np.float32)
        self.out.gaps += int(np.isnan(values).sum())
        if self.categories:
            fields = [field for field in self.category_fields if not self.categories.profiles(field.type)]
            if self.profile and fields:
                rows.observe([field.column for field in fields], [field.notation for field in fields], self.profile)
            self.categories.add(rows, [field.column for field in self.category_fields])
        self._add_roles(rows)
        if reader.is_training and reader.roles.time is not None:
            self.out.append("times", reader.times(rows, values), np.float64)

    def read(self, file_ranges: list[FileRange]) -> tuple[RankOutput, bool]:
        for file_range in file_ranges:
            for rows in self.reader.rows(file_range, self.staging.memory // 3):
                self._add(rows)
        if self.categories:
            self.categories.finish(self.category_fields, self.profile)
        return self.out.share(), self.has_bad_cells


class ColumnPreparer:
    """Its methods are collective."""

    def __init__(
        self, reader: ColumnReader, file_ranges: Callable[[], list[FileRange]], place: str, staging: Staging
    ) -> None:
        self.reader = reader
        self.file_ranges = file_ranges
        self.place = place
        self.staging = staging
        self.ranks = staging.ranks
        self.facts: dict[str, Any] = {}

    def _read(self, profile: Profile | None) -> tuple[_Pass, list[RankOutput], bool]:
        reading = _Pass(self.reader, self.staging, self.place, profile)
        shares, has_bad_cells = zip(*self.ranks.on_all(lambda: reading.read(self.file_ranges())), strict=True)
        return reading, list(shares), any(has_bad_cells)

    def _judge(self, profile: Profile) -> tuple[Schema, dict[str, Any]]:
        """On rank 0, which has the whole profile."""
        reader = self.reader
        if not profile.counts.any():
            return reader.schema, {}
        schema = reader.maker.for_training(profile)
        reader.maker.ask_about(schema, profile)
        fields = schema.fields[:MOST_PROFILED]
        return schema, {reader.name(f.column): {"type": f.type} | profile[f.column].summary() for f in fields}

    def _read_and_profile(self) -> tuple[_Pass, list[RankOutput]]:
        reader = self.reader
        profile = Profile(reader.width)
        reading, shares, has_bad_cells = self._read(profile)
        profile.add_on_root(self.ranks)
        schema, self.facts["profile"] = self.ranks.on_root(lambda: self._judge(profile))
        if schema == reader.schema and not has_bad_cells:
            return reading, shares
        del reading
        if schema != reader.schema:
            reader.adopt(schema)
            log.info(f"{summary(reader.head.paths, reader.notes())}; so says the whole data, which is read again")
        return self._read(None)[:2]

    def _with_scales(self, encoding: Encoding) -> Encoding:
        """On rank 0."""
        reader, settings = self.reader, self.reader.settings
        fields = reader.schema.of_types(*VALUE_TYPES)
        dates = [place for place, field in enumerate(fields) if field.type == DATE]
        numbers = [place for place, field in enumerate(fields) if field.type == NUMBER]
        may_scale = settings.scaling == "auto" and not settings.numbers_stay and "y" in self.staging.checksums
        numbers = numbers if may_scale and len(numbers) <= scales.MOST_NUMBERS else []
        if not dates + numbers:
            return encoding
        x = scales.sampled(staged(self.staging, "x"))
        found = scales.Scales()
        if numbers:
            found = scales.find_scales(x, scales.sampled(staged(self.staging, "y")), numbers, settings.min_count)
        told = picked(reader.head, settings, "numeric")
        if codes := [fields[place].column for place in found.codes if fields[place].column not in told]:
            head = reader.head
            raise ask_if_codes(self.place, head.listed(codes), list(map(head.reference, codes)), settings)
        encoding = replace(
            encoding, logs=found.logs, levels=found.levels + scales.date_levels(x, dates, settings.min_count)
        )
        if found.logs:
            log.info(f"{self.place}: a logarithm scales {reader.head.listed([fields[i].column for i in found.logs])}")
        if encoding.levels:
            log.info(f"{self.place}: each value has a feature too in {', '.join(encoding.level_names)}")
        return encoding

    def _hold_against_training(self, categories: Categories, rows: int, refuses: bool) -> None:
        parts = self.ranks.on_all(lambda: categories.unknown)
        if refuses:
            self.ranks.on_root(lambda: refuse_mostly_unknown(parts, rows, self.reader, categories.encoding))
        self.facts["unknown"] = count_unknown(parts, categories.encoding)

    def _keep_vocabulary(self, trained: TrainingSchema) -> None:
        if trained.encoding and trained.encoding.vocabulary is not None:
            self.staging.save(vocabulary=trained.encoding.vocabulary)
        if trained.idle_updates is not None:
            self.staging.save(**{IDLE_UPDATES: trained.idle_updates})

    def prepare(self, refuses_unknown: bool = True) -> dict[str, Any]:
        reader, staging = self.reader, self.staging
        reading, shares = self._read(None)[:2] if reader.trained else self._read_and_profile()
        times = [share.arrays.pop("times", None) for share in shares]
        facts = reading.out.join(shares) | reader.facts
        rows_by_rank = [len(share.arrays.get("x", ())) for share in shares]
        if facts.get("gaps") and reader.is_training:
            log.info(f"{self.place}: {facts['gaps']:,} numbers are missing, and count as 0 once their column is scaled")
        if any(times):
            rank = self.ranks.rank
            write_time_order(staging, times[rank] if rank < len(times) else None, sum(rows_by_rank[:rank]))
        if reading.categories and not reader.is_training:
            self._hold_against_training(reading.categories, facts["examples"], refuses_unknown)

        encoding = reading.encoding
        if reader.trained:
            is_dense = not reader.trained.encoding
        else:
            encoding = self.ranks.on_root(lambda: self._with_scales(reading.encoding))
            is_dense = reader.schema.is_dense and not (encoding.logs or encoding.levels)
        if is_dense:
            return facts | self.facts
        features = Features(staging, reading.categories, rows_by_rank, self.place)
        if reader.trained and reader.trained.is_updated and not reader.settings.numbers_stay:
            encoding = features.widen_dates(encoding)
        if not reader.trained:
            encoding = features.settle(encoding, reader.settings)
        elif reader.trained.grows:
            encoding = features.grow(replace(reader.trained, encoding=encoding), reader.settings)
        elif reader.is_training:
            self.ranks.on_root(partial(self._keep_vocabulary, reader.trained))
        return facts | features.write(encoding) | self.facts
