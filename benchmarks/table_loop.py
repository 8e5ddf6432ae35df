"""Matrix factorisation through `Table`, and the same loop on local arrays. Prints each one's seconds for a step.

usage: table_loop.py SERVERS
"""

import json
import sys
import time
from collections.abc import Callable

import numpy as np

import mpi_ps
from mpi_ps.base.arrays import Array

ROWS = 100_000
RANK = 32
BATCH = 1024
STEPS = 300
TURNS = 3
RATE = 0.01


class LocalTable:
    """As in `Table.push`, the values of a repeated row add up."""

    def __init__(self) -> None:
        self.values = np.random.default_rng(0).normal(0, 0.1, (ROWS, RANK)).astype(np.float32)

    def pull(self, rows: Array) -> Array:
        return self.values[rows]

    def push(self, values: Array, rows: Array) -> None:
        np.add.at(self.values, rows, values)


class CarelessTable(LocalTable):
    """Of a repeated row it keeps one value, which is wrong but quicker."""

    def push(self, values: Array, rows: Array) -> None:
        self.values[rows] += values


def seconds_per_step(users: LocalTable, items: LocalTable, start: Callable[[], None]) -> float:
    random = np.random.default_rng(1)
    pairs = random.integers(ROWS, size=(STEPS, 2, BATCH))
    ratings = random.random((STEPS, BATCH), np.float32)
    start()
    began = time.perf_counter()
    for (user_rows, item_rows), rating in zip(pairs, ratings, strict=True):
        user_vectors = users.pull(user_rows)
        item_vectors = items.pull(item_rows)
        errors = RATE * (rating - (user_vectors * item_vectors).sum(axis=1))[:, None]
        users.push(errors * item_vectors, user_rows)
        items.push(errors * user_vectors, item_rows)
    return (time.perf_counter() - began) / STEPS


def work(client: mpi_ps.Client) -> None:
    tables = {
        "served": [client.table(name, (ROWS, RANK), "gaussian", 0.1) for name in ("users", "items")],
        "local": [LocalTable(), LocalTable()],
        "careless": [CarelessTable(), CarelessTable()],
    }
    seconds = dict.fromkeys(tables, 0.0)
    for _ in range(TURNS):
        for name, (users, items) in tables.items():
            seconds[name] += seconds_per_step(users, items, client.barrier) / TURNS
    if client.worker == 0:
        print(json.dumps(seconds))


if __name__ == "__main__":
    mpi_ps.serve(work, servers=int(sys.argv[1]))
