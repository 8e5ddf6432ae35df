"""PageRank on the servers' tables. Each worker has some of the edges.

mpirun -n 3 python examples/pagerank.py
"""

import numpy as np

import mpi_ps

NODES, DEGREE, DAMPING = 100_000, 5, 0.85


def edges() -> tuple[np.ndarray, np.ndarray]:
    return np.repeat(np.arange(NODES), DEGREE), np.random.default_rng(0).zipf(1.3, NODES * DEGREE) % NODES


def work(client: mpi_ps.Client) -> None:
    sources, targets = (ends[client.worker :: client.workers] for ends in edges())
    rank, fresh = client.table("rank", (NODES,), scale=1 / NODES), client.table("fresh", (NODES,))
    for _ in range(20):
        fresh.push(rank.pull(sources) / DEGREE, rows=targets)
        client.barrier()
        if client.worker == 0:  # These run on the servers; no vector travels.
            rank.fill((1 - DAMPING) / NODES)
            rank.axpy(DAMPING, fresh)
            fresh.fill(0)
        client.barrier()
    if client.worker == 0:
        print(f"ranks sum to {rank.sum():.4f}; the highest is {rank.max():.4f}")


if __name__ == "__main__":
    mpi_ps.serve(work, servers=1)
