"""The rows of a table from the earliest to the latest, so that validation can take the last."""

from collections.abc import Iterator

import numpy as np

from mpi_ps.base.arrays import chunks
from mpi_ps.data.spill.runs import KEYS, SortedRun, store_run
from mpi_ps.data.spill.shuffle import sort_together
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.spill.stored import Stored

RECORD_BYTES = 100  # At the worst moment.
EARLIEST = -1e300  # For a row without a time.


def write_time_order(staging: Staging, times: Stored | None, first_row: int) -> None:
    """Collective. Contributes `by_time`. Rows of one time keep their order."""

    def runs() -> Iterator[SortedRun]:
        if not times:
            return
        for part in chunks(len(times), 8):
            rows = first_row + np.arange(part.start, part.stop)
            # Complex numbers sort by their real part, and then by the other.
            yield store_run(staging, "times", times.read(part.start, part.stop).clip(EARLIEST) + 1j * rows)

    def merge() -> None:
        parts = (np.sort(share.read(bounds)[KEYS]).imag for bounds in share.ranges(RECORD_BYTES))
        staging.contribute_rows("by_time", np.int64, parts)
        share.drop()

    share = sort_together(staging, "times", runs)
    staging.ranks.on_all(merge)
