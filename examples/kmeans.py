"""k-means on the servers' tables. Each worker has some of the points. Run it with mpirun."""

import numpy as np

import mpi_ps

CLUSTERS = 4
ROUNDS = 10


def all_points() -> np.ndarray:
    random = np.random.default_rng(0)
    centres = 10 * random.normal(size=(CLUSTERS, 2))
    return centres[np.arange(20_000) % CLUSTERS] + random.normal(size=(20_000, 2))


def divide(centres: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> None:
    """It runs on the servers. A cluster without points stays where it is."""
    np.divide(sums, counts, out=centres, where=counts > 0)


def work(client: mpi_ps.Client) -> None:
    points = all_points()
    own = points[client.worker :: client.workers]
    centres = client.table("centres", (CLUSTERS, 2), init=points[:CLUSTERS], dtype="float64")
    sums = client.table("sums", centres.shape, dtype="float64")
    counts = client.table("counts", centres.shape, dtype="int64")
    for _ in range(ROUNDS):
        nearest = np.linalg.norm(own[:, None] - centres.pull(), axis=2).argmin(axis=1)
        sums.start_push(own, rows=nearest)
        counts.start_push(1, rows=nearest)
        client.barrier()  # It waits for the pushes too.
        if client.worker == 0:
            centres.call("divide", sums, counts)
            sums.fill(0)
            counts.fill(0)
        client.barrier()
    if client.worker == 0:
        print(centres.pull().tolist())


if __name__ == "__main__":
    mpi_ps.serve(work, functions={"divide": divide})
