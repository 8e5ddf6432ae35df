"""Cuts parameters into slices and gives each to a server. A pure function, so every rank computes the same."""

from collections.abc import Iterator, Mapping

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.models.contract import Param

SLICE_VALUES = 1 << 16  # 256 KiB
MAX_VALUES = 1 << 38  # Of a model or a table. Every rank lists all the slices.


class Slices:
    """Slices of whole rows, numbered across the parameters: dense ones first. They do not depend on the rank count."""

    def __init__(self, params: Mapping[str, Param]) -> None:
        self.params = dict(sorted(params.items(), key=lambda item: item[1].sparse))
        self.rows_per_slice = {
            name: param.shape[0] if param.whole else max(1, SLICE_VALUES // param.width)
            for name, param in self.params.items()
        }
        self.of: dict[str, range] = {}
        self.names: list[str] = []
        self.rows: list[range] = []
        for name, param in self.params.items():
            rows, step = range(param.shape[0]), self.rows_per_slice[name]
            self.rows += [rows[start : start + step] for start in rows[::step]]
            self.of[name] = range(len(self.names), len(self.rows))
            self.names += [name] * len(self.of[name])
        self.sizes = np.array(
            [len(rows) * self.params[name].width for name, rows in zip(self.names, self.rows, strict=True)]
        )
        self.dense = np.flatnonzero([not self.params[name].sparse for name in self.names])
        self.sparse_names = [name for name, param in self.params.items() if param.sparse]
        self.optional = [name for name, param in self.params.items() if param.optional and not param.frozen]

    def __len__(self) -> int:
        return len(self.names)

    def offsets(self, held: Array) -> tuple[Array, int]:
        """Where each of these slices starts when they are packed in order (-1 for the others), and their extent."""
        sizes = self.sizes[held]
        ends_param = np.array([i + 1 == self.of[self.names[i]].stop for i in held], bool)
        ends = np.cumsum(sizes)[ends_param]
        sizes[ends_param] += -np.diff(ends, prepend=0) % 16  # The next parameter starts on a cache line.
        starts, offsets = starts_of(sizes), np.full(len(self), -1)
        offsets[held] = starts[:-1]
        return offsets, int(starts[-1])

    def adjacent(self, numbers: Array) -> Iterator[range]:
        """Groups sorted slices into runs of neighbours within one parameter."""
        start = 0
        for i, number in enumerate(numbers.tolist()):
            if i + 1 == len(numbers) or numbers[i + 1] != number + 1 or self.names[number + 1] != self.names[number]:
                yield range(numbers[start], number + 1)
                start = i + 1

    def place(self, servers: int) -> Array:
        """Rendezvous hashing: a slice goes to the first server, in its own order, that it leaves within the mean."""
        owners, loads = np.zeros(len(self), np.int64), np.zeros(servers, np.int64)
        salts = np.array([rng.key("server", server) for server in range(servers)], np.uint64)
        mean = self.sizes.sum() / servers
        for i in np.argsort(-self.sizes, kind="stable") if servers > 1 else ():
            scores = (salts ^ np.uint64(rng.key(self.names[i], self.rows[i].start))) * np.uint64(0x9E3779B97F4A7C15)
            scores = (scores ^ scores >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9) | np.uint64(1)
            fits = loads + self.sizes[i] <= mean
            owners[i] = (scores * fits).argmax() if fits.any() else loads.argmin()
            loads[owners[i]] += self.sizes[i]
        return owners
