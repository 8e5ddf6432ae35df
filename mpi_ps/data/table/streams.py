"""A table to predict on, a share at a time, so that neither memory nor the disk need hold all of it."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.data.files.head import summary
from mpi_ps.data.files.parquet import saved_frame
from mpi_ps.data.files.paths import Patterns, named
from mpi_ps.data.prepared import open_prepared, write_prepared
from mpi_ps.data.table.examples import Preprocessing, TableDataset
from mpi_ps.data.table.output import NoExamples
from mpi_ps.data.table.readers import read_pieces, table_reader
from mpi_ps.data.table.sources import TableSettings, any_split

log = logging.getLogger(__name__)

SHARE_BYTES = 16 << 20


class TableStream:
    def __init__(
        self, patterns: Patterns, settings: TableSettings, preprocessing: Preprocessing, quiet: bool = False
    ) -> None:
        sources, self.preprocessing, self.place = any_split(patterns, settings, "test"), preprocessing, named(patterns)
        self.settings, self.paths = settings.model_copy(update={"task": "unlabelled"}), [own.path for own in sources]
        self.reader = (
            None if sources[0].format == "prepared" else table_reader(sources, settings, preprocessing.trained)
        )
        if self.reader and not quiet:
            log.info(summary(self.paths, self.reader.notes()))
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
                build = partial(read_pieces, self.reader, file_ranges, self.place, self.settings, True)
                table = TableDataset(
                    write_prepared(Path(scratch, "share"), "table", build),
                    self.preprocessing,
                    self.place,
                    labelled=False,
                )
            except NoExamples:
                if len(self.shares) == 1:
                    raise
                table = None
            yield table


def frame_input(frame: Any, settings: TableSettings, preprocessing: Preprocessing) -> Any:
    """A pandas or Arrow table with categories, as the model had them in training."""
    with tempfile.TemporaryDirectory() as scratch, saved_frame(frame, Path(scratch)) as path:
        stream = TableStream(str(path), settings, preprocessing, quiet=True)
        stream.shares = range(1)
        with stream.share(0) as table:
            assert table
            return table.take(np.arange(len(table))).x
