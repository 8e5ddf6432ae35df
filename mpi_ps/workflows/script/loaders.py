"""What a script gets in place of its `DataLoader`."""

from collections.abc import Callable, Iterator
from typing import Any

from mpi_ps.data.items.split_loader import SplitBatches


class JobLoader:
    def __init__(self, batches: SplitBatches, iterate: Callable[["JobLoader"], Iterator[Any]]) -> None:
        self.batches = batches
        self.iterate = iterate
        self.passes = 0  # Those that do not train.
        # Of a resumed epoch. The length leaves them out, so that a script which counts still finds its last batch.
        self.skipped = 0

    def __iter__(self) -> Iterator[Any]:
        return self.iterate(self)

    def __len__(self) -> int:
        return len(self.batches) - self.skipped

    def __getattr__(self, name: str) -> Any:
        return getattr(self.batches.loader, name)
