import numpy as np
import pytest
from support import cli, python

COUNTING = """
import numpy as np
from mpi_ps.cluster.mpi.session import session
from mpi_ps.cluster.mpi.team import find_nodes, node_team
from mpi_ps.data.prepared import open_prepared
from mpi_ps.engines.embedding.blocks import BlockEngine
from mpi_ps.engines.embedding.cells import CellTrainer
from mpi_ps.engines.embedding.samples.edges import EdgeSamples
from mpi_ps.engines.embedding.task import Task
from pathlib import Path
import sys

class Counting(CellTrainer):


    def train(self, source, target, samples, rate, counter):
        for block, touched in [(source, samples[:, 0]), (target, samples[:, 1])]:
            np.add.at(block.layers[1], touched, 1)
            np.add.at(block.layers[2], touched, np.array(block.rows)[touched, None])
        return 0.0

graph = open_prepared(Path(sys.argv[1]), "graph")
with session() as world:
    task = Task("vertex", sys.argv[2], 600, 3, 5, None, EdgeSamples(graph, 50_000, 1000, 3, 0), 0)
    task.state = "visits", "rows"
    nodes = find_nodes(world, int(sys.argv[4]))
    engine = BlockEngine(task, node_team(world, nodes), nodes, trainer=Counting)
    samples = sum(world.allgather(engine.run(range(50), lambda step: 0).samples))
    engine.drain()
    arrays = {}
    for pieces in world.allgather(engine.pieces()):
        for piece in pieces:
            arrays.setdefault(piece.name, np.zeros(piece.shape))[list(piece.rows)] += piece.data
    if world.is_root:
        np.savez(sys.argv[3], samples=samples, **arrays)
"""


@pytest.mark.parametrize("target", ["vertex", "context"])
def test_optimiser_state_travels_with_its_rows_within_and_between_nodes(communities, tmp_path, target):
    cli("prepare", communities / "edges.txt", tmp_path / "graph")
    python("-c", COUNTING, tmp_path / "graph", target, tmp_path / "out.npz", 2, ranks=3)
    found, visits = np.load(tmp_path / "out.npz"), 0
    for table in {"vertex", target}:
        own = found[f"optimizer/{table}/visits"]
        np.testing.assert_array_equal(found[f"optimizer/{table}/rows"], own * np.arange(600)[:, None])
        visits += own[:, 0].sum()
    assert visits == 2 * found["samples"] == pytest.approx(100_000, rel=0.01)
