from support import python

SUMS = """
import numpy as np
from mpi_ps.cluster.mpi.session import session
from mpi_ps.engines.active import release, split_off
from mpi_ps.cluster.mpi.sums import sum_pairwise

with session() as world:
    for ranks in range(1, world.size + 1):
        part = split_off(world, range(ranks))
        if not part:
            continue
        for shape in [(0,), (1,), (3, 7)]:
            values = np.random.default_rng(0).normal(size=(ranks, *shape)).astype(np.float32)
            total = sum_pairwise(part, values[part.rank])
            np.testing.assert_allclose(total, values.sum(axis=0), atol=1e-5)
            assert len(set(part.allgather(total.tobytes()))) == 1
        release(part, world)
"""


def test_every_rank_gets_the_same_bits_of_the_sum_on_any_number_of_ranks():
    python("-c", SUMS, ranks=5)
