"""One rank's part of a prepared table, and how the parts are joined."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.rows import MISSING, Rows, finite_numbers, name_spans
from mpi_ps.data.prepared import IMPLIED, join_names, split_names
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.spill.stored import NOTHING, ArrayWriter, Stored, checksum_of_ones, ones
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

MAX_CLASSES = 100_000
WAITING_BYTES = 1 << 18
WAITING_PARTS = 32


class NoExamples(DataError):
    pass


@dataclass
class RankOutput:
    arrays: dict[str, Stored]
    labels: list[str]  # In the order of this rank's numbers for them.
    features: int
    gaps: int  # Missing numbers.


class TableOutput:
    """Class labels are numbered as they come; `Table` puts them in order."""

    def __init__(self, staging: Staging, place: str, task: str) -> None:
        self.staging, self.place, self.task = staging, place, task
        self.writers: dict[str, ArrayWriter] = {}
        self.waiting: dict[str, list[Array]] = defaultdict(list)  # A write of a few rows would mostly open the file.
        self.names, self.features, self.entries, self.gaps = native.NameTable(), 0, 0, 0

    def append(self, name: str, values: Array, dtype: DTypeLike) -> None:
        if name not in self.writers:
            self.writers[name] = self.staging.writer(name, dtype, values.shape[1:])
        if (kept := self.writers[name].stored).shape[1:] != values.shape[1:] or kept.dtype != dtype:
            raise self._unalike()
        waiting = self.waiting[name]
        waiting.append(values)
        if len(waiting) * values.nbytes > WAITING_BYTES or len(waiting) > WAITING_PARTS:
            self._flush(name)

    def _flush(self, name: str) -> None:
        if waiting := self.waiting.pop(name, None):
            self.writers[name].append(waiting[0] if len(waiting) == 1 else np.concatenate(waiting))

    def _unalike(self) -> DataError:
        return DataError(
            f"{self.place}: the files' examples differ in shape or type, or only some have labels; "
            "give files of one form"
        )

    def add_sparse(self, ends: Array, columns: Array, values: Array | None, dtype: DTypeLike) -> None:
        """No values means that all are 1. None is stored until one is not."""
        self.append("offsets", self.entries + ends, np.int64)
        self.append("columns", columns, dtype)
        if values is not None and ("values" in self.writers or (values != 1).any()):
            for part in chain(ones(self.entries * ("values" not in self.writers)), [values]):
                self.append("values", part, np.float32)
        self.entries, self.features = self.entries + len(columns), max(self.features, int(columns.max(initial=0)) + 1)

    def _write(self, values: Array) -> None:
        self._count_classes(len(self.names))
        self.append("y", values, values.dtype)

    def _write_targets(self, values: Array) -> None:
        """`y_rest` has what float32 rounds off, which is all that differs among targets far from zero."""
        rounded = values.astype(np.float32)
        self._write(rounded)
        self.append("y_rest", values - rounded, np.float32)

    def _count_classes(self, count: int) -> None:
        if count > MAX_CLASSES:
            raise DataError(
                f'{self.place}: over {MAX_CLASSES:,} classes; check data.label, or set data.task = "regression"'
            )

    def add_label_fields(self, rows: Rows, spans: Array, column: str) -> None:
        if self.task == "regression":
            self._write_targets(finite_numbers(rows, spans, np.arange(len(rows)), ".", [column])[:, None])
        elif self.task == "classification":
            known, numbers = len(self.names), self.names.number(rows.text, spans, True)
            for number, name in enumerate(split_names(self.names.joined(np.arange(known, len(self.names)))), known):
                if name.lower() in MISSING:
                    raise rows.error(
                        int((numbers == number).argmax()),
                        f"column {column}: the label is missing; fill it in or remove the row",
                    )
            self._write(numbers)

    def add_labels(self, values: Array) -> None:
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise DataError(f"{self.place}: a label is NaN or infinite; remove that example")
        if self.task == "regression":
            if values.dtype.kind not in "biuf":
                raise DataError(f'{self.place}: the labels are not numbers; set data.task = "classification"')
            self._write_targets(values.reshape(len(values), -1).astype(np.float64))
        elif self.task == "classification":
            values = values.reshape(len(values), -1)
            distinct, which = np.unique(
                values.argmax(axis=1) if values.shape[1] > 1 else values[:, 0], return_inverse=True
            )
            texts = join_names(
                (name.decode(errors="replace") if isinstance(name, bytes) else str(name)).replace("\n", " ")
                for name in distinct
            )
            self._write(self.names.number(texts, name_spans(texts), True)[which])

    def share(self) -> RankOutput:
        for name in self.writers:
            self._flush(name)
        labels = split_names(self.names.joined(np.arange(len(self.names))))
        return RankOutput(
            {name: writer.stored for name, writer in self.writers.items()}, labels, self.features, self.gaps
        )

    def join(self, shares: list[RankOutput]) -> dict[str, Any]:
        """Collective. Returns the facts that the arrays show."""
        staging, filled = self.staging, [share for share in shares if share.arrays]
        valued = {"values": (np.dtype(np.float32), ())} if any("values" in share.arrays for share in shares) else {}
        forms = [
            {name: (part.dtype, part.shape[1:]) for name, part in share.arrays.items()} | valued for share in filled
        ]
        sizes = {
            name: [len(share.arrays.get(name, ())) for share in shares] for name in ("x", "offsets", "columns", "y")
        }
        if not (examples := sum(sizes["x"] + sizes["offsets"])):
            raise NoExamples(
                f"{self.place}: no examples found; give a file with one on each row, and check any data.split_at"
            )
        if forms != forms[:1] * len(forms) or sum(sizes["y"]) not in (0, examples):
            raise self._unalike()
        number = {
            label: i for i, label in enumerate(dict.fromkeys(label for share in shares for label in share.labels))
        }
        self._count_classes(len(number))

        def contribute() -> None:
            own = shares[staging.ranks.rank]
            first_entry = sum(sizes["columns"][: staging.ranks.rank])
            classes = np.array([number[label] for label in own.labels])
            if "offsets" in forms[0]:
                start = np.zeros(1 if staging.ranks.rank == 0 else 0)
                ends = (part + first_entry for part in own.arrays.get("offsets", NOTHING).parts())
                staging.contribute_rows("offsets", np.int64, chain([start], ends))
            if valued and "values" not in own.arrays:
                staging.contribute_rows("values", np.float32, ones(sizes["columns"][staging.ranks.rank]))
            for name, part in own.arrays.items():
                if name == "y" and number:
                    staging.contribute_rows(name, part.dtype, map(classes.take, part.parts()))
                elif name != "offsets":
                    staging.contribute(name, part)

        staging.ranks.on_all(contribute)
        staging.assemble()
        shape = list(forms[0]["x"][1]) if "x" in forms[0] else [max(share.features for share in shares)]
        gaps = {"gaps": count} if (count := sum(share.gaps for share in shares)) else {}
        facts = {"examples": examples, "shape": shape, "labels": list(number), "task": self.task} | gaps
        if "columns" in forms[0] and not valued:
            facts[IMPLIED] = {"values": staging.ranks.on_root(lambda: checksum_of_ones(sum(sizes["columns"])))}
        return facts
