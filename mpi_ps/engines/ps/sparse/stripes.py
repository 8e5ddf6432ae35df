"""Which server holds which features. A pure function of the data and the servers. No MPI here.

Stripe s has the features s, s + n, s + 2n and so on. The number n is a prime, since the commonest value of each field
often stands at a multiple of a round number. Stripes are dealt so that the servers get equally many entries.
"""

import heapq
import math
from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array, runs_from
from mpi_ps.engines.ps.sparse.examples import ExampleReader
from mpi_ps.kernels import native

# More stripes balance better, and each is a box in every checkpoint.
WANTED_STRIPES = 256
STRIPES_PER_SERVER = (4, 16)  # The least and the most.
SAMPLED_EXAMPLES = 4096
SAMPLED_VALUES = 1 << 22  # Of a data set that is stored densely.


@dataclass(frozen=True)
class Sample:
    """The entries of some training examples."""

    examples: int
    features: Array
    example_of: Array

    @classmethod
    def of(cls, reader: ExampleReader, features: int) -> "Sample":
        is_sparse = reader.table or reader.texts
        count = SAMPLED_EXAMPLES if is_sparse else min(SAMPLED_EXAMPLES, SAMPLED_VALUES // features + 1)
        spread = np.linspace(0, len(reader.data) - 1, count).astype(np.int64)
        examples = reader.read(spread[np.diff(spread, prepend=-1) > 0])
        lengths = examples.stops - examples.starts
        columns = examples.columns[runs_from(examples.starts, lengths)]
        return cls(len(examples), columns, np.repeat(np.arange(len(examples)), lengths))

    @property
    def entries_per_example(self) -> float:
        return len(self.features) / self.examples

    def parts_per_example(self, destination_of: Array) -> float:
        """At how many destinations an example has entries, given the destination of each stripe."""
        destinations = destination_of[self.features % len(destination_of)]
        parts = np.unique(self.example_of * (destination_of.max() + 1) + destinations)
        return len(parts) / self.examples


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, math.isqrt(number) + 1))


def _stripe_count(servers: int) -> int:
    if servers == 1:
        return 1
    least, most = STRIPES_PER_SERVER
    limit = servers * min(most, max(least, WANTED_STRIPES // servers))
    return next(count for count in range(limit, 1, -1) if _is_prime(count))


@dataclass(frozen=True)
class FeatureStripes:
    features: int
    server_of: Array  # By stripe.
    place_of: Array  # By stripe, its place among those of its server.
    loads: Array  # By server, its share of the entries.

    @classmethod
    def dealt(cls, features: int, servers: int, sample: Sample) -> "FeatureStripes":
        """The fullest stripe that is left goes to the server with the fewest entries that has room."""
        count = _stripe_count(servers)
        entries = 1 + np.bincount(sample.features % count, minlength=count)
        room = -(-count // servers)
        server_of = np.empty(count, np.int64)
        place_of = np.empty(count, np.int64)
        open_servers = [(0, 0, server) for server in range(servers)]  # A heap of (entries, stripes, server).
        for stripe in np.argsort(-entries, kind="stable").tolist():
            load, held, server = heapq.heappop(open_servers)
            server_of[stripe] = server
            place_of[stripe] = held
            if held + 1 < room:
                heapq.heappush(open_servers, (load + int(entries[stripe]), held + 1, server))
        loads = np.bincount(server_of, entries, servers) / entries.sum()
        return cls(features, server_of, place_of, loads)

    def __len__(self) -> int:
        return len(self.server_of)

    @property
    def length(self) -> int:
        """The rows that a server sets aside for each of its stripes."""
        return -(-(self.features + native.SPARSE_SPECIAL_ROWS) // len(self))

    def first_row(self, stripe: int) -> int:
        """Where it starts in its server's table."""
        return int(self.place_of[stripe]) * self.length

    def held_by(self, server: int) -> Array:
        return np.flatnonzero(self.server_of == server)

    def features_in(self, stripe: int) -> range:
        return range(stripe, self.features, len(self))

    def special_row(self, number: int, server: int) -> int | None:
        """Where a server has one of the rows that follow the features. None if another has it."""
        place, stripe = divmod(self.features + number, len(self))
        if self.server_of[stripe] != server:
            return None
        return self.first_row(stripe) + place
