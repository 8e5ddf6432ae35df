"""A table to predict on, a share at a time, so that neither memory nor the disk need hold all of it."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from mpi_ps.data.files.head import summary
from mpi_ps.data.files.paths import Patterns, named
from mpi_ps.data.prepared import open_prepared, write_prepared
from mpi_ps.data.table.examples import Preprocessing, TableDataset
from mpi_ps.data.table.output import NoExamples
from mpi_ps.data.table.readers import read_pieces, table_reader
from mpi_ps.data.table.settings import TableSettings
from mpi_ps.data.table.sources import any_split

log = logging.getLogger(__name__)

SHARE_BYTES = 16 << 20


class TableStream:
    def __init__(
        self, patterns: Patterns, settings: TableSettings, preprocessing: Preprocessing, is_in_memory: bool = False
    ) -> None:
        sources, self.preprocessing, self.place = any_split(patterns, settings, "test"), preprocessing, named(patterns)
        self.settings, self.paths = settings.model_copy(update={"task": "unlabelled"}), [own.path for own in sources]
        self.reader = (
            None if sources[0].format == "prepared" else table_reader(sources, settings, preprocessing.trained)
        )
        if self.reader and not is_in_memory:
            log.info(summary(self.paths, self.reader.notes()))
        self.is_in_memory = is_in_memory
        self.unknown: Counter[str] = Counter()  # In the shares that this rank has read.
        self.shares = range(1 + sum(path.stat().st_size for path in self.paths) // SHARE_BYTES)

    @contextmanager
    def share(self, number: int) -> Iterator[TableDataset | None]:
        """None where it has no row."""
        if not self.reader:
            yield TableDataset(open_prepared(self.paths[0], "table"), self.preprocessing, self.place, labelled=False)
            return
        file_ranges = partial(self.reader.file_ranges, number, len(self.shares))
        with tempfile.TemporaryDirectory() as scratch:
            try:
                # A few rows that a program passes may well all be new.
                refuses = not self.is_in_memory
                build = partial(
                    read_pieces, self.reader, file_ranges, self.place, self.settings, refuses_unknown=refuses
                )
                prepared = write_prepared(Path(scratch, "share"), "table", build)
                table = TableDataset(prepared, self.preprocessing, self.place, labelled=False)
                self.unknown.update(table.unknown)
            except NoExamples:
                if len(self.shares) == 1:
                    raise
                table = None
            yield table
